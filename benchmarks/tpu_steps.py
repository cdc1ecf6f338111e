"""The course's own steps at size `full`, traced from shapes alone for absent devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from transformers import BertConfig, GPT2Config, Qwen2Config, Qwen3Config

import helpers
from helpers.blocks import FIELDS
from helpers.decoding import Rules, decode, prefill, tokens_to_rank
from helpers.toolbox.data.examples import Examples
from helpers.toolbox.runs.planning import lower_step
from helpers.toolbox.runs.prepared import Prepared
from helpers.toolbox.sizes import SIZES
from helpers.toolbox.text.generators import BY_ROW, WHOLE, compiled

FULL = SIZES["full"]
# Written out, so that the check needs no network. DistilGPT-2 has lesson 3's vocabulary.
DISTILGPT2 = GPT2Config(n_layer=6, vocab_size=FULL.vocab_size, bos_token_id=0, eos_token_id=0)
GPT2_XL = GPT2Config(n_layer=48, n_embd=1600, n_head=25)
BERT = BertConfig(vocab_size=28_996, num_labels=5)  # bert-base-cased, for Yelp's stars
CHINESE_BERT = BertConfig(vocab_size=21_128)  # bert-base-chinese, for DRCD
QWEN2 = Qwen2Config(  # Qwen2.5-0.5B-Instruct
    hidden_size=896,
    intermediate_size=4864,
    num_hidden_layers=24,
    num_attention_heads=14,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
QWEN3 = Qwen3Config(  # Qwen3-0.6B, which needs more memory than that default
    hidden_size=1024,
    intermediate_size=3072,
    num_hidden_layers=28,
    num_attention_heads=16,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
PROMPTS, NEW_TOKENS = 64, 64  # a batch of questions to answer


class Lowered(NamedTuple):
    step: Any
    beside: int  # bytes on the fullest device that are not the step's: `train` keeps your model


def training(config: Any, strategy: str | None, **options: Any) -> Callable[[list[Any]], Lowered]:
    """What `train` compiles: bfloat16, dropout, AdamW, and the longest batch."""
    is_bert = isinstance(config, BertConfig)

    def lower(devices: list[Any]) -> Lowered:
        kind = helpers.BertClassifier if is_bert else helpers.GPT2
        model = nnx.eval_shape(lambda: kind(config, rngs=nnx.Rngs(0)))
        loss = helpers.classifier_loss if is_bert else helpers.lm_loss
        batch = _labelled_batch() if is_bert else _text_batch()
        optimizer = helpers.make_optimizer(FULL.learning_rate, FULL.max_steps)
        rest = {name: value for name, value in options.items() if name != "dtype"}
        ready = Prepared(model, strategy, devices, options.get("dtype"))
        step = lower_step(ready, loss, batch, optimizer, **rest)
        return Lowered(step, _bytes_each(ready.where.outline(ready.params)))

    return lower


def answering(devices: list[Any], config: Any = CHINESE_BERT) -> Lowered:
    """Lesson 10a's training step, in the parts that `train` would take it in on a small chip."""
    model = nnx.eval_shape(lambda: helpers.BertAnswerer(config, rngs=nnx.Rngs(0)))
    size, ready = FULL.answerer, Prepared(model, None, devices)
    tokens = np.zeros((size.batch_size, size.max_length), np.int32)
    batch: Any = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), tokens)
    batch |= dict.fromkeys(("starts", "ends", "weights"), tokens[:, 0])
    optimizer = helpers.make_optimizer(size.learning_rate, 1000)
    step = lower_step(ready, helpers.span_loss, batch, optimizer, accumulate=8)
    return Lowered(step, _bytes_each(ready.where.outline(ready.params)))


def chatting(devices: list[Any], config: Any = QWEN3) -> Lowered:
    """Training with LoRA, a block at a time. The frozen weights are float32, as on a T4."""
    model = nnx.eval_shape(lambda: helpers.add_lora(helpers.Llama(config, rngs=nnx.Rngs(0))))
    size, ready = FULL.chat, Prepared(model, None, devices, trainable=nnx.LoRAParam)
    batch = dict.fromkeys(FIELDS, np.zeros((size.batch_size, size.block_size), np.int32))
    optimizer = helpers.make_optimizer(size.learning_rate, size.max_steps)
    step = lower_step(ready, helpers.lm_loss, batch, optimizer, accumulate=size.batch_size)
    return Lowered(step, _bytes_each(ready.where.outline((ready.params, ready.frozen))))


def replying(devices: list[Any], config: Any = QWEN3, rows: int = 8) -> Lowered:
    """The prefill of `chat`, for a batch of the longest of DRCD's questions."""
    graph, weights = nnx.split(nnx.eval_shape(lambda: helpers.Llama(config, rngs=nnx.Rngs(0))))
    mesh = Mesh(np.array(devices), "rows")
    weights = _shapes(weights, NamedSharding(mesh, WHOLE))
    prompts = _shape(np.zeros((rows, 1024), np.int32), NamedSharding(mesh, BY_ROW))
    step = compiled(prefill, graph, mesh, room=NEW_TOKENS).lower(weights, prompts, (), ())
    return Lowered(step, _bytes_each(weights))  # a model is often there twice: merged, and not


def reading_prompts(devices: list[Any]) -> Lowered:
    graph, weights, mesh, prompts = _generation(devices)
    return Lowered(
        compiled(prefill, graph, mesh, room=NEW_TOKENS).lower(weights, prompts, (), ()), 0
    )


def decoding(devices: list[Any]) -> Lowered:
    """With sampling from the 50 likeliest tokens."""
    graph, weights, mesh, prompts = _generation(devices)
    rows = compiled(prefill, graph, mesh, room=NEW_TOKENS).eval_shape(weights, prompts, (), ())
    rows, keys = _shapes((rows, np.zeros((PROMPTS, 2), np.uint32)), NamedSharding(mesh, BY_ROW))
    whole, real = np.int32(0), np.float32(0)
    rules = Rules(whole, np.zeros(1, np.int32), real, real, whole, real, real)
    rules = _shapes(rules, NamedSharding(mesh, WHOLE))
    step = compiled(decode, graph, mesh, ranked=tokens_to_rank(50, 1.0, FULL.vocab_size))
    return Lowered(step.lower(weights, rows, [rules], [keys]), 0)


def _generation(devices: list[Any]) -> tuple[Any, Any, Mesh, Any]:
    graph, weights = nnx.split(nnx.eval_shape(lambda: helpers.GPT2(DISTILGPT2, rngs=nnx.Rngs(0))))
    mesh, prompts = Mesh(np.array(devices), "rows"), np.zeros((PROMPTS, FULL.block_size), np.int32)
    weights = _shapes(weights, NamedSharding(mesh, WHOLE))
    return graph, weights, mesh, _shape(prompts, NamedSharding(mesh, BY_ROW))


def _text_batch() -> Any:
    sample = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    tokenizer = helpers.train_tokenizer(helpers.tokenizer_texts(sample), 300)
    blocks = helpers.training_blocks(sample, tokenizer, FULL.block_size)
    return helpers.shuffled_batches(blocks, FULL.batch_size)(0)


def longest_examples() -> Examples:
    length = FULL.classifier.max_length
    row = np.zeros(length, np.int32)
    return Examples([row], [row], np.zeros(1, np.int32), length, truncated=0)


def _labelled_batch() -> Any:
    return helpers.grouped_batches(longest_examples(), FULL.classifier.batch_size)(0)


def _shape(array: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)


def _shapes(tree: Any, sharding: NamedSharding) -> Any:
    return jax.tree.map(lambda array: _shape(array, sharding), tree)


def _bytes_each(tree: Any) -> int:
    pieces = ((x.sharding.shard_shape(x.shape), x.dtype) for x in jax.tree.leaves(tree))
    return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in pieces)

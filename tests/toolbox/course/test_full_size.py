"""Each lesson's own step at size `full`: it has to fit a small GPU, and to lower for a TPU.

The code is taken from the lesson's cells, and given models that have only shapes. The memory is
the CPU compiler's plan in float32, in which a T4 also computes. `pytest -s` prints the table of
docs/scaling.md.
"""

import runpy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx
from jax import export
from transformers import GPT2Config

import helpers
from helpers.toolbox.runs.memory import memory_of
from helpers.toolbox.runs.prepared import Prepared
from helpers.toolbox.sizes import FULL_MEMORY, SIZES
from tests.support import defined_in_lesson

pytestmark = pytest.mark.slow

FULL = SIZES["full"]
DISTILGPT2 = GPT2Config(n_layer=6)  # with its own vocabulary
USABLE = 0.9 * FULL_MEMORY  # free memory is seldom in one piece


class Reached(Exception):
    """Raised in place of a long run, with the arguments that would have started it."""


def stop(*arguments, **options):
    raise Reached(arguments, options)


class StoppingSaver:
    def __init__(self, folder, step, inputs, steps):
        self.resume = lambda state, *_: stop(step, state, *inputs(0))


def reached_by(function, *arguments, **options):
    with pytest.raises(Reached) as caught:
        function(*arguments, **options)
    return caught.value.args


@pytest.fixture(scope="module")
def known(pytestconfig):
    """The configs of the Hub's models, written out."""
    return SimpleNamespace(**runpy.run_path(pytestconfig.rootpath / "benchmarks/tpu_steps.py"))


@pytest.fixture
def cells(course, monkeypatch):
    """`defined_in_lesson` at size `full`, where training stops before its first step."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")  # the models' layers ask
    monkeypatch.setattr(helpers, "Saver", StoppingSaver)
    monkeypatch.setattr(helpers, "train", stop)
    return partial(defined_in_lesson, course=replace(course, size=FULL))


def outline(make):
    return nnx.eval_shape(make)


def of_zeros(make):
    """For code that copies its parameters. Zeros take no time to make."""
    graph, shapes = nnx.split(outline(make))
    return nnx.merge(graph, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def bytes_of(*trees):
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trees))


def check(name, step, *arguments, beside=0, **named):
    """`beside` is the bytes of the other models that the lesson holds by then."""
    arguments = jax.eval_shape(lambda *arrays: arrays, *arguments)
    jitted = step if hasattr(step, "eval_shape") else jax.jit(step)  # a pmap has to be inside a jit
    assert export.export(jitted, platforms=["tpu"])(*arguments, **named).platforms == ("tpu",)
    check_memory(name, step.lower(*arguments, **named), beside)


def check_memory(name, lowered, beside):
    memory = memory_of(lowered.compile())
    figures = memory.held, beside, memory.working, memory.total + beside
    print("\n|", " | ".join([name, *(f"{x / 2**30:.1f}" for x in figures)]), "|")
    assert memory.total + beside < USABLE


def check_train(name, call, parts, beside):
    """`train` would find the number of parts by itself, with a compilation for each try."""
    (model, loss, batch_at, optimizer, _), options = call
    ready = Prepared(model, None, None, trainable=options.get("trainable", nnx.Param))
    seed = 0 if options.get("dropout", True) else None
    step = ready.train_step(loss, optimizer, dropout_seed=seed, accumulate=parts)
    batch = batch_at(0)
    name += ", {} x {} in {} parts".format(*batch["input_ids"].shape, parts)
    check(name, step, ready.state_shapes(optimizer), batch, frozen=ready.frozen, beside=beside)


LOOP = "make_blocks batch_at lm_loss make_schedule make_optimizer train_step parallel shard train"


@pytest.mark.parametrize("is_exercise", [False, True])
def test_lesson_4b(cells, known, is_exercise):
    """Its first exercise keeps GPT-2's own vocabulary, with three times as many logits."""
    lesson = cells("4b", f"size T B pirate_B {LOOP}")
    config = DISTILGPT2 if is_exercise else known.DISTILGPT2
    model = of_zeros(lambda: helpers.GPT2(config, rngs=nnx.Rngs(0)))
    blocks = lesson.make_blocks([[1] * lesson.T] * lesson.B, lesson.T)
    given = {"untuned": model, "english": model, "blocks": blocks, "old_blocks": blocks}
    given |= {"learning_rate": FULL.learning_rate, "steps": FULL.max_steps}
    given |= {"size": FULL, "B": lesson.B, "pirate_B": lesson.pirate_B, "train": lesson.train}
    call, _ = reached_by(cells, "4b", "kept" if is_exercise else "saves tuned", **given)
    name = "4b: DistilGPT-2 of {:,} tokens, {} x {}"
    name = name.format(config.vocab_size, *call[2]["input_ids"].shape[1:])
    english = outline(lambda: helpers.GPT2(DISTILGPT2, rngs=nnx.Rngs(0)))
    check(name, *call, beside=2 * bytes_of(english))  # and `untuned`. The others are on the host


def test_lesson_4c(cells):
    model = "attend split_heads join_heads Config Attention MLP Block GPT2"
    corpus = SimpleNamespace(is_sample=False)
    plan = cells("4c", "Plan plan", corpus=corpus).plan
    blocks = {}
    lesson = cells(
        "4c", f"{model} {LOOP} T B new_model", plan=plan, V=plan.vocab_size, blocks=blocks
    )
    blocks |= lesson.make_blocks([[1] * lesson.T] * lesson.B, lesson.T)
    poet = lesson.new_model(plan.width, plan.layers)
    call, _ = reached_by(lesson.train, poet, 6e-3, plan.steps, keep=[])
    check(f"4c: the poet, {lesson.B} x {lesson.T}", *call, beside=6 * bytes_of(poet))


def test_lesson_5(cells, known):
    model = "split_heads join_heads attend Block Bert Classifier"
    lesson = cells("5", f"settings {model} classifier_loss make_optimizer fine_tune")
    bert = outline(lambda: lesson.Classifier(lesson.Bert(known.BERT, nnx.Rngs(0)), 5, nnx.Rngs(0)))
    call = reached_by(lesson.fine_tune, bert, known.longest_examples(), 3, 5e-5)
    check_train("5: `bert-base-cased`", call, parts=8, beside=3 * bytes_of(bert))


def test_lesson_7(cells, known):
    model = outline(lambda: helpers.GPT2(DISTILGPT2, rngs=nnx.Rngs(0)))
    graph, params = nnx.split(model)
    names = "S COUNT H K empty_cache attend read decode greedy batch_sizes"
    lesson = cells("7", names, model=model, graph=graph, is_trained=True)
    ids = np.zeros((max(lesson.batch_sizes), 1), np.int32)
    decode = jax.jit(lambda params, ids: lesson.decode(params, ids, lesson.greedy, lesson.COUNT))
    check(f"7: decoding {len(ids)} prompts", decode, params, ids, beside=2 * bytes_of(model))


def test_lesson_9a(cells):
    names = "size random shapes L V config graph optimizer state ids loss train_step"
    lesson = cells("9a", names)
    side = cells("9a", "size side").side
    matrices = 4 * (side**2 + cells("9a", "size F").F ** 2)  # those that its roofline measures
    name = f"9a: a GPT-2, {lesson.sequences} x {lesson.T}"
    check(name, lesson.train_step, lesson.state, lesson.ids, beside=matrices)


def test_lesson_9b(cells):
    model = "shapes layers H V config graph optimizer start ids lengths weights batch"
    lesson = cells("9b", f"{model} summed_cross_entropy summed_loss make_step step")
    name = f"9b: a GPT-2, {lesson.B} x {lesson.T}"
    check(name, lesson.step, lesson.start, lesson.batch, beside=2 * bytes_of(lesson.start))


def test_lesson_10a(cells, known):
    settings = FULL.answerer
    N = settings.batch_size
    tokens = np.zeros((N, settings.max_length), np.int32)
    examples = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), tokens)
    examples |= dict.fromkeys(("starts", "ends", "weights"), tokens[:, 0])
    given = {"settings": settings, "N": N, "examples": examples}
    answerer = cells("10a", "Answerer").Answerer
    model = outline(
        lambda: answerer(helpers.Bert(known.CHINESE_BERT, rngs=nnx.Rngs(0)), nnx.Rngs(0))
    )
    names = "span_loss is_trained batch_at steps optimizer saves bar run"
    call = reached_by(cells, "10a", names, model=model, **given)
    check_train("10a: `bert-base-chinese`", call, parts=8, beside=bytes_of(model))


def test_lesson_11b(cells, known):
    names = "T B chat_loss steps optimizer step fit LoRA projections with_lora"
    ids = np.zeros((4, 128), np.int32)
    batch = {"input_ids": ids, "targets": ids, "weights": np.float32(ids)}
    lesson = cells("11b", names, is_real=True, batch_at=lambda *_: batch)
    assert ids.shape == (lesson.B, lesson.T)
    adapted = of_zeros(lambda: lesson.with_lora(helpers.Llama(known.QWEN2, rngs=nnx.Rngs(0)), 8))
    call, _ = reached_by(lesson.fit, adapted, nnx.LoRAParam, [], "a run")
    name = f"11b: Qwen2.5-0.5B with LoRA, {lesson.B} x {lesson.T}"
    check(name, *call, beside=2 * bytes_of(adapted))  # two merged models, in the exercises


def adapted_qwen3(known):
    model = of_zeros(lambda: helpers.add_lora(helpers.Llama(known.QWEN3, rngs=nnx.Rngs(0)), 8))
    parts = nnx.split(model, nnx.LoRAParam, ...)
    return dict(zip(("graph", "adapter_off", "frozen"), parts, strict=True))


def test_lesson_12(cells, known):
    names = "B BETA preference_loss margins_of dpo_loss rows_of reply_log_probs"
    names += " steps optimizer mixed_loss step fit"
    lesson = cells("12", names, training=range(96), **adapted_qwen3(known))
    ids = np.zeros((4, 2, 64), np.int32)  # longer than any of the sample's
    data = {"input_ids": ids, "targets": ids, "weights": np.float32(ids)}
    call, _ = reached_by(lesson.fit, "a run", data | {"reference": np.zeros((4, 2), np.float32)})
    name = f"12: Qwen3-0.6B with LoRA, {lesson.B} pairs of 64"
    check(name, *call, beside=bytes_of(lesson.frozen))  # a merged model


def test_lesson_13(cells, known):
    names = "G P N BETA clipped_objective kl_estimate read prefill log_prob_of sample"
    names += " token_log_probs grpo_loss steps optimizer update"
    lesson = cells("13", names, is_tiny=False, **adapted_qwen3(known))
    prompts = np.zeros((lesson.P, 80), np.int32)  # twelve numbers take 48 tokens
    replies = np.zeros((lesson.P * lesson.G, lesson.N), np.int32)
    batch = dict.fromkeys(("mask", "old_log_probs", "reference_log_probs"), np.float32(replies))
    batch |= {"prompts": prompts, "replies": replies, "advantages": np.float32(replies[:, 0])}
    adapter = lesson.adapter_off
    name = f"13: Qwen3-0.6B with LoRA, {lesson.P} groups of {lesson.G}"
    check(name, lesson.update, (adapter, lesson.optimizer.init(adapter)), lesson.frozen, batch)
    check("13: sampling them", lesson.sample, adapter, lesson.frozen, prompts, 0, False)

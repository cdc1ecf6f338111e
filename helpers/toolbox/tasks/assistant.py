"""From a file of conversations to a saved chat model: lesson 11 without the pictures."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from flax import nnx

from helpers._errors import CourseError
from helpers.blocks import Tokens, pack
from helpers.loaders import shuffled_batches
from helpers.lora import add_lora
from helpers.losses import lm_loss
from helpers.optimizer import make_optimizer
from helpers.toolbox.course.setup import setup
from helpers.toolbox.course.sizes import SIZES
from helpers.toolbox.data.chats import Chat, read_chats
from helpers.toolbox.data.examples import padded_length
from helpers.toolbox.data.templates import Template, chat_sequences
from helpers.toolbox.hub.adapters import save_adapter
from helpers.toolbox.hub.find import short_name
from helpers.toolbox.hub.load import load_config, load_model, load_tokenizer
from helpers.toolbox.hub.record import WRITES_TEXT
from helpers.toolbox.hub.save import check_destination
from helpers.toolbox.hub.vocabulary import check_fit, ending_also_at
from helpers.toolbox.notices import notice
from helpers.toolbox.runs.devices import compute_dtype
from helpers.toolbox.runs.processes import say
from helpers.toolbox.tasks.starts import base_chat_model
from helpers.toolbox.tasks.training import (
    LEAST_STEPS,
    Card,
    Judge,
    describe_hardware,
    off_the_devices,
    source_name,
    train_in_folder,
)
from helpers.toolbox.text.languages import is_chinese
from helpers.toolbox.text.reply_scores import score_replies

RATE_WITHOUT_LORA = 5e-5  # LoRA's rate would wreck what the model knows


class Usable(NamedTuple):
    """A conversation that fits a block."""

    opening: str
    sequences: list[Tokens]


def train_chat(
    data: list[str],
    eval_data: list[str] | None,
    out: str,
    base: str | None,
    size_name: str | None,
    block_size: int | None,
    batch_size: int | None,
    epochs: int | None,
    steps: int | None,
    **options: Any,  # two for `read_chats`, two changes to the size, and those of `train_in_folder`
) -> None:
    """Render, split, score, train, score again and save. Every check comes before the training."""
    encoding, split = options.pop("encoding"), options.pop("split")
    given = {x: n for x in ("lora_rank", "learning_rate") if (n := options.pop(x)) is not None}
    chats = read_chats(data, encoding=encoding, split=split)
    others = read_chats(eval_data, encoding=encoding) if eval_data else []
    folder, course = check_destination(out), setup(size_name, simulate=False)
    size, devices = replace(course.size.chat, **given), course.devices
    seed, strategy, rank = options["seed"], options["strategy"], size.lora_rank
    rate = given.get("learning_rate", size.learning_rate if rank else RATE_WITHOUT_LORA)
    if not base and course.size.name == "laptop" and is_chinese(list(map(_opening, chats))):
        notice(f"{size.model} knows little Chinese. Try --model {SIZES['full'].chat.model}.")
    base = base or base_chat_model(course.size)
    if Path(base).expanduser().resolve() == folder.resolve():
        raise CourseError(
            f"{out} is the model to start from, and would be lost. Use another --out."
        )
    config, tokenizer = load_config(base, WRITES_TEXT), load_tokenizer(base)
    check_fit(config, tokenizer)
    end_id, positions = Template(tokenizer).end_id, config.max_position_embeddings
    if (limit := block_size or min(size.largest_block, positions)) > positions:
        raise CourseError(f"--block-size {limit} is more than the {positions} positions of {base}.")

    usable = _usable(chats, source := source_name(data), tokenizer, limit)
    parts = (
        (usable, _usable(others, source_name(eval_data), tokenizer, limit))
        if eval_data
        else _split(usable, source)
    )
    to_train, held_out = parts[0], parts[1][: None if eval_data else size.scored_chats]
    if shared := len({x.opening for x in to_train} & {x.opening for x in held_out}):
        notice(f"{shared:,} evaluation prompt(s) are also trained on, which flatters the score.")
    trained, scored = (
        [tokens for x in part for tokens in x.sequences] for part in (to_train, held_out)
    )
    longest = max(len(tokens.ids) - 1 for tokens in trained + scored)
    block_size = block_size or padded_length(longest, limit, size.block_size)
    blocks = pack(trained, block_size)
    count = len(blocks["input_ids"])
    batch_size = min(batch_size or max(size.batch_size * size.block_size // block_size, 1), count)
    by_size = max(min(math.ceil(size.epochs * count / batch_size), size.max_steps), LEAST_STEPS)
    steps = steps or (math.ceil(epochs * count / batch_size) if epochs else by_size)

    # Frozen weights stay in bfloat16 if they are stored and multiplied in it, so nothing is lost.
    dtypes = config.dtype, options["dtype"] or compute_dtype(devices)
    is_narrow = rank and all("bfloat16" in str(dtype) for dtype in dtypes)
    with off_the_devices(strategy):
        changes = ending_also_at(config, end_id)
        model = load_model(base, param_dtype="bfloat16" if is_narrow else "float32", **changes)
        model = add_lora(model, rank, seed=seed) if rank else model
    facts = {
        "Start": f"{short_name(base)}, {f'with LoRA of rank {rank}' if rank else 'all trained'}",
        "Data": f"{source}: {len(to_train):,} conversations, {len(held_out):,} more scored",
        "Training": f"{steps:,} steps of {batch_size} x {block_size} tokens "
        f"({steps * batch_size / count:.2f} epochs), peak learning rate {rate:g}, seed {seed}, on "
        f"{describe_hardware(model, strategy, devices)}",
    }
    rows = -(-batch_size // options["accumulate"])

    def score(model: Any, stride: int) -> tuple[Any, dict[str, float]]:
        x = score_replies(model, pack(scored[::stride], block_size), rows, devices, strategy)
        return x, {"loss": x.loss, "exact_replies": x.exact}

    def baseline() -> dict[str, object]:
        return {"The most common reply": f"{_by_habit(trained, scored):.1%} exact"}

    judge = Judge(
        score, math.ceil(4 * len(held_out) / size.scored_chats), "conversations", baseline
    )
    card = Card(facts, base, [x.opening for x in to_train], WRITES_TEXT, source)
    loss = partial(lm_loss, most_scored=int((blocks["weights"] != 0).sum(axis=1).max()))
    job = (
        model,
        loss,
        shuffled_batches(blocks, batch_size, seed),
        make_optimizer(rate, steps),
        steps,
    )
    options |= {"devices": devices, "trainable": nnx.LoRAParam if rank else nnx.Param}
    model, _ = train_in_folder(out, tokenizer, card, judge, {"LoRA's rank": rank}, *job, **options)
    if rank:
        say(f"The adapter alone is in {save_adapter(model, folder / 'adapter', base=base)}")
    elif (folder / "adapter").exists():
        notice(f"{folder / 'adapter'} is from an earlier run, and does not belong to this model.")


def _opening(chat: Chat) -> str:
    return next((message["content"] for message in chat if message["role"] == "user"), "")


def _usable(chats: Sequence[Chat], file: str, tokenizer: Any, limit: int) -> list[Usable]:
    try:
        each = chat_sequences(chats, tokenizer, limit, lambda text: notice(f"{file}: {text}"))
    except CourseError as error:
        raise CourseError(f"{file}: {error}") from None
    return [Usable(_opening(chat), own) for chat, own in zip(chats, each, strict=True) if own]


def _split(chats: list[Usable], file: str) -> tuple[list[Usable], list[Usable]]:
    """A tenth of the first prompts are held out, by their hash. So no prompt is on both sides."""
    hashes = {x.opening: hashlib.sha256(x.opening.encode()).digest() for x in chats}
    if len(hashes) < 2:
        raise CourseError(
            f"All conversations in {file} begin alike, so none can be held out for scoring. Add "
            "others, or give --eval-data."
        )
    drawn = set(sorted(hashes, key=hashes.__getitem__)[: max(len(hashes) // 10, 1)])
    held_out = sorted((x for x in chats if x.opening in drawn), key=lambda x: hashes[x.opening])
    return [x for x in chats if x.opening not in drawn], held_out


def _by_habit(trained: Sequence[Tokens], scored: Sequence[Tokens]) -> float:
    """The share of exact replies for always giving the one that training has most often."""

    def replies(sequences: Sequence[Tokens]) -> Counter[tuple[Any, ...]]:
        runs = (groupby(zip(*tokens, strict=True), lambda pair: pair[1]) for tokens in sequences)
        return Counter(tuple(run) for some in runs for is_reply, run in some if is_reply)

    ((usual, _),), held_out = replies(trained).most_common(1), replies(scored)
    return held_out[usual] / held_out.total()

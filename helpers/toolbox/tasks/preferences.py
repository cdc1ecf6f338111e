"""From a file of preferences to a saved chat model: lesson 12 without the pictures."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import helpers
from helpers import option, toolbox
from helpers.toolbox.options import columns_argument, rate, weight
from helpers.toolbox.sizes import Size

FIELDS = "messages, system, history, prompt, input, context, chosen, rejected"
SCORES = "loss", "reward_accuracy", "chosen_is_likelier", "chosen_log_prob", "rejected_log_prob"


@dataclass(frozen=True, kw_only=True)
class Options(helpers.TrainingOptions):
    """Teach a chat model which of two replies is better, with DPO and LoRA.

    The data is prompts, each with a chosen and a rejected reply, as TRL, Alpaca or ShareGPT has
    them, or in a table. The model needs a chat template, and the default goes by size.
    """

    columns: list[str] | None = option(**columns_argument(FIELDS))
    beta: float = option(
        "the larger, the closer the model stays to its start", default=0.1, type=rate, metavar="X"
    )
    sft_weight: float = option(
        "of the chosen reply's own loss; 0 is plain DPO", default=1.0, type=weight, metavar="X"
    )
    lora_rank: int = option("default: 8", least=1, metavar="R")
    block_size: int = option(
        "the most tokens of a prompt and both its replies (default: by size)", least=2
    )
    narrow: bool = option(
        "learn only from the data, and let the model forget the rest",
        default=False,
        action="store_true",
    )
    own_replies: dict[str, str] = option(None)  # recorded, since another device might write others


def prepare(
    options: Options,
    course: helpers.Course,
    training: helpers.Source,
    evaluation: helpers.Source | None,
) -> helpers.Job:
    preferences = toolbox.preferences_of(training.records(toolbox.PREFERENCES))
    options = _with_defaults(options, course.size, preferences)
    size = course.size.chat
    positions = toolbox.load_positions(options.base, "text-generation")
    options = options.with_defaults(block_size=min(size.largest_block, positions))
    options.check_at_most("block_size", positions, f"positions of {options.base}")

    tokenizer = helpers.load_tokenizer(options.base)
    end_id = toolbox.Template(tokenizer).end_id
    toolbox.prompt_as_trained(tokenizer)
    to_train = toolbox.encode_preferences(preferences, training, tokenizer, options.block_size)
    given = None
    if evaluation:
        others = toolbox.preferences_of(evaluation.records(toolbox.PREFERENCES))
        given = toolbox.encode_preferences(others, evaluation, tokenizer, options.block_size)
    to_train, held_out = toolbox.split_chats(to_train, given, training.name, "pairs")
    if not evaluation:
        held_out = held_out[: size.scored_chats]

    rank = options.lora_rank
    model, trainable = toolbox.load_chat_model(
        options.base, end_id, rank, options.seed, options.dtype, course.devices
    )
    whole_on = [toolbox.host_device()] if toolbox.is_sharded(options.strategy) else course.devices
    keeping = toolbox.Keeping(tokenizer, [each.opening for each in to_train + held_out], whole_on)
    replayed = []
    replay = "none, as --narrow asks"
    if not options.narrow:
        options = replace(options, own_replies=options.own_replies or keeping.own_replies(model))
        replayed = toolbox.replay_sequences(options.own_replies, tokenizer, options.block_size)
        replay = f"each batch also has some of its own replies to {len(replayed)} ordinary prompts"

    pairs = [each.pair for each in to_train + held_out]
    length = max([pair.length for pair in pairs] + [len(each.ids) - 1 for each in replayed])
    scored = [sum(pair.chosen.scored + pair.rejected.scored) for pair in pairs]
    scored += [sum(each.scored) for each in replayed]
    loss = partial(
        helpers.dpo_loss, beta=options.beta, sft_weight=options.sft_weight, most_scored=max(scored)
    )
    # For longer pairs, a step has fewer.
    batch_size = size.batch_size * size.block_size // max(length, size.block_size)
    options = options.with_batch_size(max(batch_size, 2), len(to_train))
    rows = helpers.pair_rows([each.pair for each in to_train], length)
    batch_at = helpers.shuffled_batches(rows, options.batch_size, options.seed)
    if replayed:
        batch_at = toolbox.with_replay(batch_at, toolbox.lone_rows(replayed, length), options.seed)

    return helpers.Job(
        options=options,
        model=model,
        tokenizer=tokenizer,
        loss=loss,
        trainable=trainable,
        may_scan=True,
        batch_at=batch_at,
        rows=len(to_train),
        epochs=size.epochs,
        max_steps=size.max_steps,
        scoring=_scoring(options, course, loss, length, held_out, keeping),
        texts=[each.opening for each in to_train],
        facts={
            "Start": f"{toolbox.short_name(options.base)}, with LoRA of rank {rank}",
            "Data": f"{len(to_train):,} pairs, {len(held_out):,} more scored",
            "Loss": f"DPO with beta {options.beta:g}, and {options.sft_weight:g} times SFT's",
            "Replay": replay,
        },
        unit="pairs",
        settings={
            "LoRA's rank": rank,
            "--beta": options.beta,
            "--sft-weight": options.sft_weight,
            "--narrow": options.narrow,
        },
    )


def _with_defaults(options: Options, size: Size, preferences: list[Any]) -> Options:
    prompts = [preference.prompt for preference in preferences]
    return options.with_defaults(
        base=options.base or toolbox.chat_model_for(size, prompts),
        lora_rank=size.chat.lora_rank,
        learning_rate=size.chat.preference_rate,
        dropout=False,
    )


def _scoring(
    options: Options,
    course: helpers.Course,
    loss: Any,
    length: int,
    held_out: list[Any],
    keeping: toolbox.Keeping,
) -> helpers.Scoring:
    def score(model: Any, some: list[Any]) -> dict[str, float]:
        rows = helpers.pair_rows([each.pair for each in some], length)
        batches = helpers.ordered_batches(rows, options.rows_at_once)
        where: dict[str, Any] = {"devices": course.devices, "strategy": options.strategy}
        sums = helpers.evaluate(model, loss, batches, **where)
        return {name: sums[name] / sums["count"] for name in SCORES}

    def baselines() -> dict[str, object]:
        """People and judges like long replies, so length alone often gets most pairs right."""
        gaps = [sum(x.pair.chosen.scored) - sum(x.pair.rejected.scored) for x in held_out]
        longer = sum(0.5 if gap == 0 else gap > 0 for gap in gaps) / len(gaps)
        which = "longer" if longer >= 0.5 else "shorter"
        return {f"Always choosing the {which} reply": f"{max(longer, 1 - longer):.1%} right"}

    return helpers.Scoring(
        held_out=held_out,
        score=score,
        lower_is_better=True,
        baselines=baselines,
        compare=partial(keeping.compare, held_out=held_out, thing="pair"),
        things="pairs",
        stride=math.ceil(4 * len(held_out) / course.size.chat.scored_chats),
    )


TASK = helpers.Task("train-preferences", Options, prepare)

"""From a file of conversations to a saved chat model: lesson 11b without the pictures."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import helpers
from helpers import option, toolbox
from helpers.toolbox.options import columns_argument
from helpers.toolbox.sizes import Size

FIELDS = "messages, system, history, prompt, input, context, reply, label"
RATE_WITHOUT_LORA = 5e-5  # LoRA's rate would wreck what the model knows


@dataclass(frozen=True, kw_only=True)
class Options(helpers.TrainingOptions):
    """Train a chat model with LoRA.

    The data is conversations as Alpaca, ShareGPT or OpenAI has them, or a table of prompt and
    reply. The model needs a chat template, and the default goes by size.
    """

    columns: list[str] | None = option(**columns_argument(FIELDS))
    lora_rank: int = option("default: 8; 0 trains every parameter", least=0, metavar="R")
    block_size: int | None = option(
        "tokens in a block (default: by the longest conversation, up to the size's limit)", least=2
    )
    narrow: bool = option(
        "learn only from the data, and let the model forget the rest",
        default=False,
        action="store_true",
    )
    own_replies: dict[str, str] = option(None)  # recorded, since another device might write others
    shortest_block: int = option(None)
    largest_block: int = option(None)


def prepare(
    options: Options,
    course: helpers.Course,
    training: helpers.Source,
    evaluation: helpers.Source | None,
) -> helpers.Job:
    chats = toolbox.chats_of(training.records(toolbox.CHATS))
    options = _with_defaults(options, course.size, chats)
    size = course.size.chat
    positions = toolbox.load_positions(options.base, "text-generation")
    options.check_at_most("block_size", positions, f"positions of {options.base}")
    limit = options.block_size or min(options.largest_block, positions)

    tokenizer = helpers.load_tokenizer(options.base)
    end_id = toolbox.Template(tokenizer).end_id
    toolbox.prompt_as_trained(tokenizer)
    to_train = toolbox.encode_chats(chats, training, tokenizer, limit)
    given = None
    if evaluation:
        others = toolbox.chats_of(evaluation.records(toolbox.CHATS))
        given = toolbox.encode_chats(others, evaluation, tokenizer, limit)
    to_train, held_out = toolbox.split_chats(to_train, given, training.name, "conversations")
    if not evaluation:
        held_out = held_out[: size.scored_chats]
    trained = [tokens for chat in to_train for tokens in chat.sequences]
    scored = [tokens for chat in held_out for tokens in chat.sequences]

    # For longer conversations, a step has fewer and larger blocks.
    longest = max(len(tokens.ids) - 1 for tokens in trained + scored)
    block_size = options.block_size or toolbox.padded_length(longest, limit, options.shortest_block)
    blocks = helpers.pack(trained, block_size)
    rows = len(blocks["input_ids"])
    batch_size = max(size.batch_size * options.shortest_block // block_size, 1)
    options = options.with_batch_size(batch_size, rows)

    rank = options.lora_rank
    model, trainable = toolbox.load_chat_model(
        options.base, end_id, rank, options.seed, options.dtype, course.devices
    )
    whole_on = [toolbox.host_device()] if toolbox.is_sharded(options.strategy) else course.devices
    keeping = toolbox.Keeping(tokenizer, [chat.opening for chat in to_train + held_out], whole_on)
    batch_at = helpers.shuffled_batches(blocks, options.batch_size, options.seed)
    most_scored = _most_scored(blocks)
    replay = "none, as --narrow asks"
    if not options.narrow:
        options = replace(options, own_replies=options.own_replies or keeping.own_replies(model))
        sequences = toolbox.replay_sequences(options.own_replies, tokenizer, block_size)
        ordinary = helpers.pack(sequences, block_size)
        batch_at = toolbox.with_replay(batch_at, ordinary, options.seed)
        most_scored = max(most_scored, _most_scored(ordinary))
        replay = f"each batch also has some of its own replies to {len(sequences)} ordinary prompts"

    how = f"with LoRA of rank {rank}" if rank else "all trained"
    return helpers.Job(
        options=options,
        model=model,
        tokenizer=tokenizer,
        loss=partial(helpers.lm_loss, most_scored=most_scored),
        trainable=trainable,
        may_scan=True,
        batch_at=batch_at,
        rows=rows,
        epochs=size.epochs,
        max_steps=size.max_steps,
        scoring=_scoring(options, course, block_size, trained, held_out, keeping),
        texts=[chat.opening for chat in to_train],
        facts={
            "Start": f"{toolbox.short_name(options.base)}, {how}",
            "Data": f"{len(to_train):,} conversations, {len(held_out):,} more scored",
            "Replay": replay,
        },
        unit=f"x {block_size} tokens",
        settings={"LoRA's rank": rank, "--narrow": options.narrow},
    )


def _most_scored(blocks: dict[str, Any]) -> int:
    return int((blocks["weights"] != 0).sum(axis=1).max())


def _with_defaults(options: Options, size: Size, chats: list[Any]) -> Options:
    return options.with_defaults(
        base=options.base or toolbox.chat_model_for(size, chats),
        lora_rank=size.chat.lora_rank,
        learning_rate=RATE_WITHOUT_LORA if options.lora_rank == 0 else size.chat.learning_rate,
        shortest_block=size.chat.block_size,
        largest_block=size.chat.largest_block,
    )


def _scoring(
    options: Options,
    course: helpers.Course,
    block_size: int,
    trained: list[helpers.Tokens],
    held_out: list[Any],
    keeping: toolbox.Keeping,
) -> helpers.Scoring:
    scored = [tokens for chat in held_out for tokens in chat.sequences]
    choices = toolbox.fixed_choices(trained, scored)

    def score(model: Any, sequences: list[helpers.Tokens]) -> Any:
        blocks = helpers.pack(sequences, block_size)
        return toolbox.score_replies(
            model, blocks, choices, options.rows_at_once, course.devices, options.strategy
        )

    def baselines() -> dict[str, object]:
        share = toolbox.commonest_reply_share(trained, scored)
        return {"The most common reply": f"{share:.1%} exact"}

    return helpers.Scoring(
        held_out=scored,
        score=score,
        lower_is_better=True,
        baselines=baselines,
        compare=partial(keeping.compare, held_out=held_out, thing="conversation"),
        things="conversations",
        stride=math.ceil(4 * len(held_out) / course.size.chat.scored_chats),
    )


TASK = helpers.Task("train-chat", Options, prepare)

"""From paragraphs to a saved language model: lesson 04 without the pictures."""

from helpers.checkpoints.hub import short_name
from helpers.checkpoints.load import load_config
from helpers.checkpoints.save import check_destination, save_model
from helpers.data.bpe import tokenizer_texts
from helpers.data.loader import shuffled_batches
from helpers.data.packing import training_blocks
from helpers.data.paragraphs import Corpus, first_characters, split_by_article
from helpers.display.progress import progress_bar
from helpers.errors import CourseError
from helpers.models.trigram import Trigram
from helpers.recipes.runs import (
    checkpoints_in,
    describe_hardware,
    end_if_interrupted,
    off_the_devices,
    say,
)
from helpers.recipes.starts import STARTS, base_model, starting_point
from helpers.runtime.devices import Devices, chosen_devices
from helpers.runtime.folders import PathLike
from helpers.runtime.sizes import Size
from helpers.training.fingerprint import digest
from helpers.training.language_model import Scores, lm_loss, score_texts
from helpers.training.loop import train
from helpers.training.optimizer import make_optimizer
from helpers.training.resuming import Restart

BASELINE_CHARACTERS = 5_000_000  # bounds the memory that the trigram's counts take


def train_language_model(
    corpus: Corpus,
    out: PathLike,
    size: Size,
    *,
    base: PathLike | None = None,
    start: str = "new-tokenizer",
    block_size: int | None = None,
    steps: int | None = None,
    layout: str = "windows",
    answers_only: bool = False,
    seed: int = 0,
    devices: Devices | None = None,
    strategy: str | None = None,
    accumulate: int = 1,
    remat: bool = False,
    dtype: str | None = None,
    save_every: int | None = None,
    restart: Restart = False,
) -> Scores:
    """Split, tokenize, train, score and save. Every check comes before the training."""
    check_destination(out)
    base, devices = base or base_model(size), chosen_devices(devices)
    positions = load_config(base, "gpt2").n_positions
    block_size = block_size or min(size.block_size, positions)
    if block_size > positions:
        raise CourseError(
            f"A block of {block_size} tokens is longer than the {positions} positions of {base}. "
            f"Use a block size of {positions} at most."
        )

    paragraphs, held_out = split_by_article(corpus.paragraphs)
    texts = tokenizer_texts(paragraphs)
    with off_the_devices(strategy):
        model, tokenizer = starting_point(start, base, texts, size.vocab_size, seed=seed)
    try:
        blocks = training_blocks(
            paragraphs, tokenizer, block_size, layout=layout, answers_only=answers_only
        )
        batches = shuffled_batches(blocks, size.batch_size, seed)
    except CourseError as error:
        raise CourseError(f"{corpus.source}: {error}") from None
    tokenizer.model_max_length = block_size  # so that whoever loads it knows what it has read
    count = len(blocks["input_ids"])
    steps = steps or size.steps(count)
    plan = (
        f"{steps:,} steps of {size.batch_size} x {block_size} tokens "
        f"({steps * size.batch_size / count:.2f} epochs), peak learning rate "
        f"{size.learning_rate:g}, seed {seed}, on {describe_hardware(model, strategy, devices)}"
    )
    say(f"{len(paragraphs):,} paragraphs to train on, {len(held_out):,} held out.\n{plan}.")

    facts = {
        "Start": STARTS[start].format(short_name(base)),
        "Data": f"{corpus.source}: {len(paragraphs):,} paragraphs, {len(held_out):,} more held out",
        "Training": plan + (", loss on answers only" if answers_only else ""),
    }
    settings = {
        "the start": start,
        "the block size": block_size,
        "the layout": layout,
        "answers only": answers_only,
        "the text": digest({"text": text} for text in tokenizer_texts(corpus.paragraphs)),
    }
    run = train(
        model,
        lm_loss,
        batches,
        make_optimizer(size.learning_rate, steps),
        steps,
        devices=devices,
        strategy=strategy,
        seed=seed,
        dropout=size.dropout,
        accumulate=accumulate,
        remat=remat,
        dtype=dtype,
        on_step=progress_bar(),
        checkpoints=checkpoints_in(out, save_every, restart, settings),
    )
    end_if_interrupted(run, out, tokenizer, facts)

    unseen = first_characters(held_out, size.scored_characters)
    scores = score_texts(
        run.model,
        tokenizer,
        unseen,
        block_size=block_size,
        batch_size=-(-size.batch_size // accumulate),
        devices=devices,
        strategy=strategy,
    )
    trigram = Trigram(first_characters(paragraphs, BASELINE_CHARACTERS))
    results = {
        "Held-out text": scores,
        "Character trigram": f"{trigram.bits_per_character(unseen):.2f} bits per character",
    }
    save_model(run.model, out, tokenizer=tokenizer, facts=facts | results)
    say(*(f"{name}: {value}" for name, value in results.items()), f"Saved in {out}")
    return scores

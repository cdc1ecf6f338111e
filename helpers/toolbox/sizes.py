"""The one switch, COURSE_SIZE, and the settings behind each of its positions."""

import math
import os
from dataclasses import dataclass

from helpers._errors import CourseError

FULL_MEMORY = 11 * 2**30  # the bytes of one device that size `full` is planned for, as on a T4


@dataclass(frozen=True)
class ClassifierSize:
    """The settings for BERT."""

    model: str | None  # for the lesson's masked words and pairs; None: a small untrained stand-in
    own_data_model: str | None  # for its reviews and the reader's data: slower, and better
    review_sets: tuple[str, ...]  # the first that can be had; none means the bundled sample
    training_rows: int | None  # the most that a lesson takes of a data set; None takes it all
    scored_rows: int | None
    max_length: int  # tokens in a text or a pair
    batch_size: int  # over all devices together
    learning_rate: float
    epochs: int
    pad_to: int = 16  # the shortest batch of a lesson


@dataclass(frozen=True)
class AnswererSize:
    """The settings for a BERT that answers questions. The defaults are the published recipe."""

    max_length: int = 512  # tokens in a window
    crop: int = 0  # train on this many tokens around each answer; 0 trains on every window
    layers: int | None = None  # the first ones are kept; None keeps them all
    frozen_layers: int | None = None  # these and the embeddings; None freezes nothing
    batch_size: int = 64
    learning_rate: float = 3e-5
    epochs: int = 2
    max_steps: int = 100_000
    dropout: bool = True
    scored_questions: int | None = None  # the most that a final score reads


@dataclass(frozen=True)
class ChatSize:
    """The settings for a chat model with LoRA. The defaults are those of `full`."""

    # None means a small untrained stand-in. Not Qwen 3, whose folders Ollama cannot import.
    model: str | None = "Qwen/Qwen2.5-0.5B-Instruct"
    block_size: int = 768
    largest_block: int = 1024  # for longer conversations, a step has fewer and larger blocks
    batch_size: int = 8
    lora_rank: int = 8
    learning_rate: float = 2e-4
    preference_rate: float = 1e-4  # the learning rate of DPO
    epochs: int = 2
    max_steps: int = 400
    scored_chats: int = 400  # the most that a score reads


@dataclass(frozen=True)
class Size:
    """How big a run is. Change one setting with `dataclasses.replace(size, epochs=3)`."""

    name: str
    drcd_splits: tuple[str, ...]  # none means the bundled sample
    vocab_size: int
    block_size: int  # tokens in a block
    batch_size: int  # blocks in a step, over all devices together
    learning_rate: float
    epochs: int
    max_steps: int
    dropout: bool
    scored_characters: int  # the most held-out text that a final score reads
    classifier: ClassifierSize
    answerer: AnswererSize = AnswererSize()
    chat: ChatSize = ChatSize()

    def steps(self, blocks: int) -> int:
        """The steps to take on this many blocks: `epochs` passes, but `max_steps` at most."""
        return min(self.max_steps, math.ceil(self.epochs * blocks / self.batch_size))


SIZES = {
    "tiny": Size(
        name="tiny",
        drcd_splits=(),
        vocab_size=1024,
        block_size=128,
        batch_size=8,
        learning_rate=3e-3,
        epochs=2,
        max_steps=30,
        dropout=True,
        scored_characters=5_000,
        classifier=ClassifierSize(
            model=None,
            own_data_model=None,
            review_sets=(),
            training_rows=None,
            scored_rows=None,
            max_length=64,
            batch_size=8,
            learning_rate=3e-3,
            epochs=4,
        ),
        answerer=AnswererSize(128, crop=64, batch_size=8, learning_rate=3e-3, max_steps=30),
        chat=ChatSize(
            None,
            128,
            batch_size=4,
            learning_rate=1e-2,
            preference_rate=1e-2,
            epochs=10,
            max_steps=40,
        ),
    ),
    "laptop": Size(
        name="laptop",
        drcd_splits=("dev",),  # five minutes on a CPU do not get through even this one
        vocab_size=8192,
        block_size=128,
        batch_size=4,
        learning_rate=3e-4,
        epochs=2,
        max_steps=200,
        dropout=False,  # text that is seen once cannot be overfitted, and the masks take time
        scored_characters=60_000,
        classifier=ClassifierSize(
            model="google/bert_uncased_L-2_H-128_A-2",
            own_data_model="sentence-transformers/all-MiniLM-L6-v2",
            review_sets=("SST-5",),  # Yelp's reviews are whole paragraphs, too slow for a CPU
            training_rows=None,
            scored_rows=None,
            max_length=128,
            batch_size=32,
            learning_rate=3e-4,
            epochs=3,
        ),
        answerer=AnswererSize(  # what ten minutes on two cores allow
            crop=80,
            layers=10,
            frozen_layers=4,
            batch_size=8,
            learning_rate=1.5e-4,
            max_steps=250,
            dropout=False,
            scored_questions=400,
        ),
        chat=ChatSize(
            model="HuggingFaceTB/SmolLM2-135M-Instruct",
            block_size=128,
            largest_block=512,
            batch_size=4,
            learning_rate=5e-4,
            preference_rate=3e-4,
            max_steps=80,
            scored_chats=200,
        ),
    ),
    "full": Size(
        name="full",
        drcd_splits=("training", "dev", "test"),
        vocab_size=16_384,  # in GPT-2's 50,257, most tokens would be too rare to learn
        block_size=512,
        batch_size=16,
        learning_rate=3e-4,
        epochs=10,
        max_steps=10_000,
        dropout=True,
        scored_characters=1_000_000,
        classifier=ClassifierSize(
            model="google-bert/bert-base-cased",
            own_data_model="google-bert/bert-base-cased",
            review_sets=("Yelp", "SST-5"),
            training_rows=30_000,
            scored_rows=5_000,
            max_length=512,
            batch_size=32,
            learning_rate=5e-5,
            epochs=3,
            pad_to=128,  # on an accelerator, one more shape to compile costs more than the padding
        ),
    ),
}


def named_size(name: str | None = None) -> Size | None:
    """The size that `name` or else COURSE_SIZE asks for, or None if neither does."""
    name = name or os.environ.get("COURSE_SIZE", "").strip()
    if not name:
        return None
    if name.lower() not in SIZES:
        raise CourseError(f"There is no size {name!r}. Set COURSE_SIZE to {', '.join(SIZES)}.")
    return SIZES[name.lower()]

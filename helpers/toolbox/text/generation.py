"""From prompts to text: all at once, or piece by piece."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tokenizers import decoders
from transformers import PreTrainedTokenizerFast

from helpers._checks import check_causal_lm
from helpers._errors import CourseError
from helpers.layers import CausalLM
from helpers.toolbox.data.tokenizing import LiteralTokenizer, encode, end_id, start_ids
from helpers.toolbox.devices import Devices
from helpers.toolbox.hub.vocabulary import check_fit, separator_ends
from helpers.toolbox.text.generators import Ids, checked_options, in_batches

BROKEN = "\ufffd"  # what decoding gives for bytes that are not a whole character
# WordPiece puts a space between any two words, and takes each Chinese character for a word.
WIDE = "[\u2014-\u2026\u2e80-\u9fff\uf900-\ufaff\ufe30-\uffef\U00020000-\U0003ffff]"
WORDPIECE_MARKS = re.compile(f"^##|(?<={WIDE}) | (?={WIDE})")
FILE_KINDS = "txt|md|rst|jsonl?|csv|tsv|parquet|xlsx?|pdf|docx?|odt|rtf|epub|html?"
# A mistyped path does not exist. It is told from prose, Chinese too, by being one word of ASCII.
PLAINLY_A_PATH = re.compile(
    rf"(~?/|\.\.?[/\\]|[a-z]:\\)[!-~]*|[!-~]+(\.({FILE_KINDS})|[/\\])", re.IGNORECASE
)


def generate(
    model: CausalLM,
    tokenizer: PreTrainedTokenizerFast,
    prompts: str | Sequence[str],
    *,
    batch_size: int = 32,
    devices: Devices | None = None,
    **options: Any,
) -> list[str]:
    """The text that follows each prompt, up to an EOS token. An empty prompt starts a new text.

    A prompt is in the model's own format: `<|endoftext|>` or `[問題]` in it is that token. For text
    from other people, use `ask` or `chat`, which keep it text.

    Prompts are sorted by length, and each batch of `batch_size` is dealt to the `devices`: by
    default, every accelerator. The `options`, with their defaults:

    - `max_new_tokens=40`: with the prompt, they have to fit the model's positions.
    - `repetition_penalty=1`: above 1, lowers the score of every token in the prompt or the text so
      far.
    - `do_sample=False`: draw each token, and not take the likeliest.
    - `temperature=1`, `top_k=50`, `top_p=1`: applied in that order. `top_k=0` keeps every token.
    - `seed=None`: a new one each time. A text depends on the seed and its prompt, and not on the
      rest of the list, but copies of a prompt in one list get different texts.
    - `num_beams=1`: above 1, beam search, which does not sample.
    - `length_penalty=1`: a finished beam's log-probability is divided by its length to this power.
    - `early_stopping=False`: once `num_beams` texts have ended, True stops, False goes on while the
      best beam beats the worst of them, and "never" while it still could.

    An option of sampling or of beams is refused unless `do_sample` or `num_beams` is given too.

    >>> name = "distilbert/distilgpt2"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> helpers.generate(model, tokenizer, "The sea", do_sample=True, seed=0)
    """
    ids = encode_prompts(model, tokenizer, [prompts] if isinstance(prompts, str) else prompts)
    options = {"ends": separator_ends(tokenizer)} | options
    new_ids = generate_ids(model, ids, batch_size=batch_size, devices=devices, **options)
    return [continuation(tokenizer, *both) for both in zip(ids, new_ids, strict=True)]


def stream(
    model: CausalLM,
    tokenizer: PreTrainedTokenizerFast,
    prompt: str,
    *,
    devices: Devices | None = None,
    **options: Any,
) -> Iterator[str]:
    """What `generate` gives for one prompt, as it is written, in whole characters.

    As there, a special token in the prompt is that token.

    >>> name = "distilbert/distilgpt2"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> for piece in helpers.stream(model, tokenizer, "The sea", do_sample=True):
    ...     print(piece, end="")
    """
    (ids,) = encode_prompts(model, tokenizer, [prompt])
    options = {"ends": separator_ends(tokenizer)} | options
    return stream_ids(model, tokenizer, ids, after=ids, devices=devices, **options)


def stream_ids(
    model: CausalLM,
    tokenizer: PreTrainedTokenizerFast,
    prompt: Ids,
    *,
    after: Ids,  # for `continuation`
    devices: Devices | None = None,
    ends: Sequence[int] = (),
    **options: Any,
) -> Iterator[str]:
    checked = checked_options(options)
    if checked.num_beams > 1:
        raise CourseError("Beam search knows its text only at the end. num_beams must be 1.")
    ((_, writer),) = in_batches(model, [prompt], checked, 1, devices, ends)

    def pieces() -> Iterator[str]:
        shown = 0
        while not writer.is_done:
            # All of it again, since a token may complete a character that an earlier one began.
            text = continuation(tokenizer, after, writer.advance(1)[0]).replace(BROKEN, "")
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)

    return pieces()  # so that a mistake is reported now, and not at the first piece


def generate_ids(
    model: CausalLM,
    prompts: Sequence[Ids],
    *,
    batch_size: int = 32,
    devices: Devices | None = None,
    ends: Sequence[int] = (),
    **options: Any,
) -> list[Ids]:
    """As `generate`, from ids to ids. The EOS token is not included."""
    checked = checked_options(options)
    new_ids: dict[int, Ids] = {}
    for numbers, writer in in_batches(model, prompts, checked, batch_size, devices, ends):
        new_ids.update(zip(numbers, writer.advance(checked.max_new_tokens), strict=True))
    return [new_ids[number] for number in range(len(prompts))]


def continuation(tokenizer: PreTrainedTokenizerFast, after: Ids, new: Ids) -> str:
    """The text that `new` adds. Some tokenizers would drop its first space if it stood alone."""
    before, whole = (tokenizer.backend_tokenizer.decode(ids) for ids in (after, after + new))
    if isinstance(tokenizer.backend_tokenizer.decoder, decoders.WordPiece):
        before, whole = (WORDPIECE_MARKS.sub("", text) for text in (before, whole))
    return whole[len(before) :].rstrip(BROKEN)  # the last token may stop inside a character


def check_generator(model: Any, tokenizer: PreTrainedTokenizerFast) -> None:
    check_causal_lm(model, "empty_cache")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CourseError(f"Give a tokenizer from load_tokenizer, not {tokenizer!r:.50}.")
    check_fit(model.config, tokenizer)


def check_text(name: str, text: Any) -> None:
    if not isinstance(text, str):
        raise CourseError(f"The {name} has to be one text, not {text!r:.50}.")


def check_contents(name: str, text: Any, advice: str = "") -> None:
    """A file's name in the place of its contents would be read as a very short text."""
    check_text(name, text)
    line = text.strip()
    # `Path` would raise an error for a text that is long, or starts with "~5".
    path = os.path.expanduser(line.replace("\0", " "))  # noqa: PTH111
    if os.path.exists(path) or PLAINLY_A_PATH.fullmatch(line):  # noqa: PTH110
        raise CourseError(
            f"The {name} {line!r:.80} is the name of a file or a folder. Pass the text itself: "
            f"for a file, its contents. {advice}".strip()
        )


def encode_prompts(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    texts: Any,
    literal: LiteralTokenizer | None = None,  # for prompts that hold a user's text
) -> list[Ids]:
    """After the start token, if there is one. Otherwise an empty prompt becomes the EOS token."""
    check_generator(model, tokenizer)
    if isinstance(texts, Mapping) or not isinstance(texts, Iterable):
        raise CourseError(f"Give the prompts as a list of texts, not as {texts!r:.50}.")
    texts = list(texts)
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise CourseError(f"Prompt {number} is {text!r:.50}. A prompt has to be a text.")
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise CourseError(f"Prompt {number} is not valid Unicode. Check its source's encoding.")
    start = start_ids(tokenizer)
    encoded = literal.encode(texts) if literal else encode(tokenizer, texts)
    return [(ids if ids[:1] == start else start + ids) or [end_id(tokenizer)] for ids in encoded]

"""The commands that do one thing with a saved model, and print the result."""

from typing import Any

from transformers import PreTrainedTokenizerFast

from helpers.toolbox.data.files import read_text
from helpers.toolbox.data.readers import TEXTS, paragraphs_of
from helpers.toolbox.data.records import read_records, reading_of, tables_in
from helpers.toolbox.data.sources import PROSE_SUFFIXES, data_files, within_limit
from helpers.toolbox.hub.convert import convert
from helpers.toolbox.hub.load import load_model, load_tokenizer
from helpers.toolbox.runs.setup import start_jax
from helpers.toolbox.text.chatting import Conversation
from helpers.toolbox.text.generation import generate, stream
from helpers.toolbox.text.generators import checked_options
from helpers.toolbox.text.perplexity import sliding_perplexity


def load_both(folder: str) -> tuple[Any, PreTrainedTokenizerFast]:
    """A saved model and its tokenizer, on a JAX that is started as suits a command."""
    start_jax(simulate=False)
    return load_model(folder), load_tokenizer(folder)


def print_continuation(folder: str, prompt: str, **options: Any) -> None:
    given = _given(options)
    write = generate if given.get("num_beams", 1) > 1 else stream
    pieces = write(*load_both(folder), prompt, **given)
    print(prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()


def print_replies(folder: str, message: str | None, system: str | None, **options: Any) -> None:
    given = _given(options)
    checked_options(given)  # now, and not after each message that is typed
    talk = Conversation(*load_both(folder), system, **given)
    if message is None:
        talk.in_terminal()
    else:
        talk.reply_to(message)


def print_perplexity(
    folder: str,
    data: str,
    window: int | None,
    stride: int | None,
    max_tokens: int | None,
    **options: Any,
) -> None:
    reading = reading_of(options)
    files = data_files(data, reading, suffixes=PROSE_SUFFIXES, to_score=True)
    texts = []
    for path in within_limit(files):
        first = next(tables_in(path, reading, one_column=True, is_prose=True, in_pieces=True), None)
        if first and first.unit == "paragraph":  # plain text is scored with its own line ends
            texts.append(read_text(path, reading.encoding))
        else:
            records = read_records(path, TEXTS, reading._replace(subset=None))
            texts += [paragraph.context for paragraph in paragraphs_of(records, "unanswerable")]
    model, tokenizer = load_both(folder)
    limits: dict[str, Any] = {"window": window, "stride": stride, "max_tokens": max_tokens}
    print(sliding_perplexity(model, tokenizer, "\n\n".join(texts), **limits))


def print_conversion(**options: Any) -> None:
    print(f"Saved in {convert(**options)}")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """A flag that was left out arrives as None, or as False if it takes no value."""
    return {name: x for name, x in options.items() if x is not None and x is not False}

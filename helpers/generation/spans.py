"""Letting a model write only what stands in a given text.

It goes by bytes and not by the text's own tokens: an answer may begin or end inside one of those.
"""

import numpy as np
from transformers import PreTrainedTokenizerFast

from helpers.data.bpe import token_bytes
from helpers.generation.batches import Batch


class Speller:
    """A vocabulary, as the bytes of each token."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        ordinary = set(range(len(tokenizer))) - set(tokenizer.all_special_ids)
        self.bytes_of = {number: token_bytes(tokenizer, number) for number in ordinary}
        self.token_of = {piece: number for number, piece in self.bytes_of.items()}
        self.longest = max(map(len, self.token_of))

    def choices(self, text: bytes, written: bytes) -> tuple[set[int], bool]:
        """The tokens that keep `written` a span of `text`, and whether it may end here."""

        def is_boundary(place: int) -> bool:
            # In UTF-8, only a character's later bytes are 10xxxxxx.
            return place == len(text) or text[place] >> 6 != 0b10

        starts = [i for i in range(len(text)) if text.startswith(written, i) and is_boundary(i)]
        ends = [start + len(written) for start in starts]
        pieces = {
            text[end:stop]
            for end in ends
            for stop in range(end + 1, min(end + self.longest, len(text)) + 1)
        }
        tokens = {self.token_of[piece] for piece in pieces & self.token_of.keys()}
        return tokens, not tokens or (bool(written) and any(map(is_boundary, ends)))


def copy_spans(batch: Batch, texts: list[str], speller: Speller) -> list[str]:
    """Continue each prompt of `batch` with a span of its text, one likeliest token at a time."""
    sources, written = [text.encode() for text in texts], [b""] * len(texts)
    while not batch.is_done:
        permitted = np.zeros((len(texts), batch.vocabulary), bool)
        for row, source in enumerate(sources):
            tokens, may_end = speller.choices(source, written[row])
            permitted[row, list(tokens)], permitted[row, batch.end_ids] = True, may_end
        written = [
            b"".join(speller.bytes_of[x] for x in ids) for ids in batch.advance(1, permitted)
        ]
    return [span.decode(errors="ignore") for span in written]  # the limit may cut a character

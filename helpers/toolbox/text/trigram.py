"""The baseline: guess each character from the two before it, by counting."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from helpers.toolbox.data.fields import checked_texts

DISCOUNT = 0.75  # taken off each count, and given to characters not yet seen in that context
CHARACTERS = 0x110000  # all of Unicode, so that nothing has probability zero


class Trigram:
    """A character trigram model with Kneser-Ney smoothing."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for context, character in _with_contexts(texts):
            # A shorter context counts in how many different longer ones the character was met.
            for start in range(3):
                self.counts[context[start:]][character] += 1
                if self.counts[context[start:]][character] > 1:
                    break
        self.totals = {context: seen.total() for context, seen in self.counts.items()}

    def probability(self, context: str, character: str) -> float:
        """The chance of `character` after the two characters in `context`."""
        probability = 1 / CHARACTERS
        for suffix in ("", context[-1:], context[-2:]):
            if seen := self.counts.get(suffix):
                spare = DISCOUNT * len(seen) * probability
                probability = (max(seen[character] - DISCOUNT, 0) + spare) / self.totals[suffix]
        return probability

    def bits_per_character(self, texts: Sequence[str]) -> float:
        bits = -sum(math.log2(self.probability(*pair)) for pair in _with_contexts(texts))
        return bits / sum(map(len, texts))


def _with_contexts(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    for text in checked_texts(texts):
        padded = "\0\0" + text
        for index, character in enumerate(text):
            yield padded[index : index + 2], character

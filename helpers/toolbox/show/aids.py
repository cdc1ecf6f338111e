"""Two small things that the lessons' cells use: the TPU's figures, and a guard for exercises."""

from typing import NamedTuple

from helpers.toolbox.editions import gettext


class Chip(NamedTuple):
    """One chip: not one core (v2 to v4, v5p and Ironwood have two), and not one board."""

    name: str
    memory_gb: int
    bf16_tflops: int
    bandwidth_gb_s: int  # from the chip's memory to its arithmetic, not between chips


# From cloud.google.com/tpu/docs, which calls Ironwood TPU7x. It gives no bandwidth for v2, so that
# one is from JAX's "TPU Hardware Reference".
# Google's figures for each TPU chip: `.name`, `.memory_gb`, `.bf16_tflops` and `.bandwidth_gb_s`.
TPU_CHIPS = (
    Chip("v2", 16, 46, 716),
    Chip("v3", 32, 123, 900),
    Chip("v4", 32, 275, 1200),
    Chip("v5e", 16, 197, 819),
    Chip("v5p", 95, 459, 2765),
    Chip("v6e", 32, 918, 1638),
    Chip("Ironwood", 192, 2307, 7380),
)


def attempted(*answers: object) -> bool:
    """Whether the reader has replaced every `...` with an answer. Says so if not."""
    if any(answer is ... for answer in answers):
        print(gettext("Not tried yet: replace the ... in the cell above, then run both cells."))
        return False
    return True

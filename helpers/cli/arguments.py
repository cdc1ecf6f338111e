"""What several commands need to declare their arguments."""

import argparse
import math
from collections.abc import Callable

Add = Callable[..., object]  # a command's `add_argument`
Command = Callable[[str, str, Callable[..., None]], Add]  # from a name, a summary and a function

SIZE_HELP = "default: COURSE_SIZE, or else laptop on a CPU and full on a TPU or GPU"
MODEL_HELP = "a model's folder, or its name on the Hub"


def whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number above 0, such as 0.001, not {text!r}")
    return float(text)

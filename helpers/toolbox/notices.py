"""How the toolbox talks to its user."""

import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

Report = Callable[[str], None]


def notice(message: str) -> None:
    """Say something that the user should know, and carry on."""
    print(f"Note: {message}", file=sys.stderr, flush=True)


def notice_of_sample(wanted: str, reason: str) -> None:
    """Say, so that it cannot be missed, that the course's sample stands in for a real data set."""
    rule = "=" * 78
    headline = f"THIS RUN USES A SMALL SAMPLE, NOT {wanted}. Its scores say little."
    notice(f"\n{rule}\n{headline}\n{reason}\n{rule}")


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def waiting(items: Any, doing: str, **options: Any) -> Any:
    """The items, under a progress bar that appears only if they take a while."""
    options.setdefault("bar_format", "{desc} |{bar:20}| {percentage:.0f}% {elapsed}<{remaining}")
    # A notebook shows standard error in red, like an error.
    file, delay = (sys.stdout, 10) if in_notebook() else (sys.stderr, 2)
    return tqdm(
        items, doing, file=file, delay=delay, mininterval=1, leave=False, position=0, **options
    )


def first_few(items: Sequence[str], separator: str = ", ", limit: int = 10) -> str:
    """A list for a message, which stays short however many there are."""
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


def skipped_because(places: Mapping[str, Sequence[str]], thing: str) -> str:
    """A sentence for each reason, with the first few places."""
    return " ".join(
        f"{len(some):,} {thing}(s) {reason}, and are skipped: {first_few(some, '; ', 3)}."
        for reason, some in places.items()
    )


def option(name: str, value: object) -> str:
    """How to give an option, for readers in a notebook and at the command line alike."""
    return f"{name}={value!r} (on the command line, --{name} {shlex.quote(str(value))})"


def status_of(error: BaseException | None) -> int | None:
    """The server's answer behind an error. The Hub's libraries wrap a refusal in other errors."""
    while error is not None:
        response = getattr(error, "response", None)
        if response is not None:
            return response.status_code
        error = error.__cause__ or error.__context__
    return None


def server_trouble(error: BaseException) -> str | None:
    """In words, if the fault is the server's and will pass."""
    status = status_of(error) or 0
    if status == 429:
        return "the server answered 429, too many requests from this address, so wait a few minutes"
    if status >= 500:
        return f"the server answered {status}, a fault on its side, so wait a few minutes"
    return None

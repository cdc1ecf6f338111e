"""The map of the course, in the READMEs and once for each lesson with that lesson marked."""

from functools import partial

from tools.diagrams.kit import BLUE, DIAGRAMS, ORANGE, STRONG, Sheet

STOPS = {
    "01": "JAX",
    "02": "text",
    "03": "tokens",
    "04a": "GPT-2",
    "04b": "training",
    "04c": "a poet",
    "05": "BERT",
    "06": "saving",
    "07": "inference",
    "08": "scaling",
    "09a": "the TPU",
    "09b": "speed",
    "09c": "kernels",
    "10a": "answers",
    "10b": "search",
    "11a": "Llama",
    "11b": "chat",
    "12": "DPO",
    "13": "GRPO",
}
ROADS = {"the machine": (8, 9), "answers": (10,), "assistants": (11, 12, 13)}


def course_map(here: str = "") -> Sheet:
    """Lessons 1 to 7 in a row, and below them three roads that may be taken in any order."""
    s = Sheet(17)

    def row(numbers: list[str], left: float, step: float, y: float) -> None:
        for n, number in enumerate(numbers):
            x = left + (n + 0.5) * step
            plain = {"fill": BLUE if not here and number < "08" else "white"}
            look = {"fill": ORANGE, "edge": STRONG} if number == here else plain
            s.box(x, y, step - 1, 5.6, f"{number.lstrip('0')}\n{STOPS[number]}", size=8, **look)
            if n:
                s.arrow((x - step / 2 - 0.5, y), (x - step / 2 + 0.5, y), head=False)

    row([number for number in STOPS if number < "08"], 0.5, 11, 3.4)
    step = 93 / sum(number >= "08" for number in STOPS)
    left = 0.5
    for name, lessons in ROADS.items():
        numbers = [number for number in STOPS if int(number[:2]) in lessons]
        row(numbers, left, step, 13.6)
        s.arrow((94, 6.2), (94, 7.4), (left + 2, 7.4), (left + 2, 10.8))
        s.text(left + 3, 9.3, name, 8, ha="left")
        left += len(numbers) * step + 3
    return s


DIAGRAMS["map"] = course_map
for number, topic in STOPS.items():
    draw = DIAGRAMS[f"map_{number}"] = partial(course_map, number)
    draw.__doc__ = f"A map of the course. You are at lesson {number.lstrip('0')}: {topic}."

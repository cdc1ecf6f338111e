"""The map of the course, in the READMEs and once for each lesson with that lesson marked."""

from functools import partial

from tools.diagrams.kit import BLUE, DIAGRAMS, GREEN, GREY, ORANGE, PAPER, STRONG, Sheet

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
PARTS = [(GREY, 3), (BLUE, 4), (GREEN, 6), (ORANGE, 6)]  # a colour, and how many lessons
ENGLISH = ["Prepare", "Build and train", "Make it practical", "Put it to work"], [*STOPS.values()]
CHINESE = (
    ["打好基礎", "打造與訓練", "實務技巧", "派上用場"],
    [
        "JAX",
        "文本",
        "詞元",
        "GPT-2",
        "訓練",
        "寫詩",
        "BERT",
        "存檔",
        "推論",
        "多裝置",
        "TPU 內部",
        "速度",
        "核心函式",
        "問答",
        "檢索",
        "Llama",
        "聊天",
        "DPO",
        "GRPO",
    ],
)


def whole_map(words: tuple[list[str], list[str]]) -> Sheet:
    """A column for each part. `words` are the parts' titles, and the lessons' topics."""
    s, stops = Sheet(27), zip(STOPS, words[1], strict=True)
    for n, (title, (colour, count)) in enumerate(zip(words[0], PARTS, strict=True)):
        x, height = 11.5 + n * 25.66, 21.4 / count
        s.box(x, 13.5, 22, 26.4, fill=PAPER)
        s.title(x, 2.6, title)
        for row in range(count):
            number, topic = next(stops)
            text = f"{number.lstrip('0')}  {topic}"
            s.box(x, 4.8 + (row + 0.5) * height, 19, height - 0.6, text, colour)
        if n:
            s.arrow((x - 14.6, 13.5), (x - 11, 13.5))
    return s


def course_map(here: str) -> Sheet:
    """Lessons 1 to 7 in a row, and below them three roads that may be taken in any order."""
    s = Sheet(17)

    def row(numbers: list[str], left: float, step: float, y: float) -> None:
        for n, number in enumerate(numbers):
            x = left + (n + 0.5) * step
            look = {"fill": ORANGE, "edge": STRONG} if number == here else {"fill": "white"}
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


for number, topic in STOPS.items():
    draw = DIAGRAMS[f"map_{number}"] = partial(course_map, number)
    draw.__doc__ = f"A map of the course. You are at lesson {number.lstrip('0')}: {topic}."

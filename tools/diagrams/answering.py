"""Answering a question by pointing at its paragraph."""

from tools.diagrams.kit import BLUE, GREEN, GREY, ORANGE, PINK, STRONG, Sheet, diagram

WORDS = ["Jade", "Mountain", "is", "3952", "metres", "high"]


@diagram
def write_or_point() -> Sheet:
    """GPT-2 writes an answer, and chooses each token among thousands. BERT points at the first and
    the last token of the answer in the paragraph."""
    s = Sheet(31)
    s.title(2, 2.5, "Writing: one choice among thousands, for every token", ha="left")
    s.chain(9.5, [(16, 28, "paragraph and question", BLUE), (42, 12, "GPT-2", GREY)], 5.5)
    for x, token in (58, "39"), (72, "25"), (86, "miles"):
        s.arrow((x - 10, 9.5), (x - 4, 9.5))
        s.box(x, 9.5, 8, 5.5, token, PINK)
    s.note(79, 14.2, "it can copy wrongly")
    s.title(2, 17.5, "Pointing: two choices among the paragraph's tokens", ha="left")
    s.cells(2, 23, WORDS, [BLUE] * 3 + [GREEN] * 2 + [BLUE], 12, 5)
    for x, name in (44, "start"), (56, "end"):
        s.arrow((x, 28), (x, 25.7), colour=STRONG)
        s.text(x, 29.3, name, color=STRONG)
    s.note(76, 23, "the answer is always\nthe paragraph's own text", ha="left")
    return s


@diagram
def offsets() -> Sheet:
    """Nine characters become six tokens. The four digits of 1985 are one token, whose offsets are
    3 and 7. So the answer's last character is number 7, but its last token is number 4."""
    s, text, w = Sheet(29), "成立於1985年。", 8
    spans = [(0, 1), (1, 2), (2, 3), (3, 7), (7, 8), (8, 9)]
    for y, name in (
        (3, "position"),
        (8, "character"),
        (17, "token"),
        (22, "position"),
        (26, "offsets"),
    ):
        (s.text if y in (8, 17) else s.note)(19, y, name, ha="right")
    s.cells(22, 8, text, [BLUE] * 3 + [GREEN] * 5 + [BLUE], w, 5, 12)
    for n in range(len(text)):
        s.note(22 + (n + 0.5) * w, 3, str(n))
    for n, (start, end) in enumerate(spans):
        x, fill = 22 + (start + end) / 2 * w, GREEN if n in (3, 4) else BLUE
        s.arrow((x, 10.5), (x, 14.5))
        s.box(x, 17, (end - start) * w - 1, 5, text[start:end], fill, size=12)
        s.note(x, 22, str(n))
        s.note(x, 26, f"{start}, {end}")
    return s


@diagram
def span_head() -> Sheet:
    """The encoder reads the question and the paragraph. One linear layer turns each token's hidden
    state into a start logit and an end logit."""
    s, tokens = Sheet(36), ["[CLS]", "how", "high", "[SEP]", "it", "is", "3952", "metres", "[SEP]"]
    s.cells(17, 4, tokens, [GREY, ORANGE, ORANGE, GREY] + [BLUE] * 4 + [GREY], 9, 5)
    s.box(57.5, 12, 81, 5, "the encoder: a hidden state [D] for each token", "white")
    s.box(57.5, 19.5, 81, 5, "the head: the same linear layer [D, 2] for each token", PINK)
    for n in range(len(tokens)):
        for y in (6.5, 14.5, 22):
            s.arrow((21.5 + 9 * n, y), (21.5 + 9 * n, y + (2.5 if y == 14.5 else 3)))
    for y, name, logits in [
        (27.5, "start logits s", [0, -4, -5, -6, 1, -1, 7, 0, -5]),
        (32.5, "end logits e", [0, -5, -3, -6, -2, -3, 3, 8, -4]),
    ]:
        s.text(15.5, y, name, ha="right")
        s.cells(17, y, logits, [GREEN if x == max(logits) else "white" for x in logits], 9, 5)
    return s


@diagram
def span_table() -> Sheet:
    """A table of start logit plus end logit, for every start and end. Pairs that end before they
    start, or that are too long, are left out. The largest of the rest is the answer."""
    s, start, end = Sheet(39), [1, 0, 0, 5, 2, 0], [0, 6, 0, 2, 4, 1]
    s.note(42, 2, "end token j, and its logit")
    s.note(3, 23, "start token i, and its logit", rotation=90)
    s.cells(18, 6, end, ORANGE, 8, 4)
    for i, logit in enumerate(start):
        y, allowed = 11.5 + 4.7 * i, [i <= j < i + 3 for j in range(6)]
        sums = [logit + x for x in end]
        fills = [
            GREEN if (i, j) == (3, 4) else PINK if (i, j) == (3, 1) else BLUE if ok else "white"
            for j, ok in enumerate(allowed)
        ]
        s.cells(8, y, [logit], ORANGE, 8, 4.7)
        shown = ["" if fill == "white" else x for x, fill in zip(sums, fills, strict=True)]
        s.cells(18, y, shown, fills, 8, 4.7)
    for y, fill, text in [
        (12, BLUE, "allowed (here, M = 3)"),
        (20, GREEN, "the best allowed pair"),
        (28, PINK, "the best start and the\nbest end: in the wrong order"),
    ]:
        s.cells(69, y, [""], fill, 3.5, 3.5)
        s.text(74, y, text, ha="left")
    return s


@diagram
def reading_windows() -> Sheet:
    """A long paragraph is read in two windows that overlap, each after the question. The first
    window cuts the answer, and the second holds all of it."""
    s = Sheet(23)
    for y, name, first, stop in [
        (4, "paragraph", 0, 16),
        (12, "window 1", 0, 10),
        (19, "window 2", 6, 16),
    ]:
        s.text(12, y, name, ha="right")
        fills = [GREEN if n in (9, 10) else BLUE for n in range(first, stop)]
        s.cells(26 + 4.5 * first, y, [""] * len(fills), fills, 4.5, 4.5)
        if y > 4:
            s.cells(14 + 4.5 * first, y, ["question"], ORANGE, 12, 4.5)
    s.note(73, 12, "the answer is cut", ha="left")
    s.note(39, 19, "here it is whole", ha="right")
    return s


@diagram
def window_squares() -> Sheet:
    """In the paragraph's table, each of two windows fills a square. The squares overlap, and the
    spans there have a margin from both windows."""
    s, colours = Sheet(31), {(1, 0): BLUE, (0, 1): ORANGE, (1, 1): GREEN, (0, 0): "white"}
    fills = [[colours[max(i, j) < 6, min(i, j) >= 4] for j in range(10)] for i in range(10)]
    s.grid(22, 5, fills, 2.5)
    s.note(34.5, 2.5, "end token j")
    s.note(19.5, 17.5, "start token i", rotation=90)
    names = "window 1", "window 2", "both: keep the higher margin", "in no window: never chosen"
    for n, (fill, name) in enumerate(zip(colours.values(), names, strict=True)):
        s.cells(54, 8.5 + 6 * n, [""], fill, 3.5, 3.5)
        s.text(59, 8.5 + 6 * n, name, ha="left")
    return s


@diagram
def crops_and_layers() -> Sheet:
    """Two savings for a CPU. Training reads only a short crop around the answer. And of BERT's
    layers, the lowest are frozen, the next are trained, and the highest are dropped."""
    s = Sheet(29)
    s.title(2, 2.5, "Fewer tokens", ha="left")
    fills = [GREY] * 11 + [BLUE] * 3 + [GREEN] + [BLUE] + [GREY] * 8
    s.cells(2, 8, [""] * 24, fills, 4, 4)
    s.note(56, 12, "a crop: the answer, at a random position, and the text around it")
    s.title(2, 16.5, "Fewer layers", ha="left")
    s.cells(2, 22, range(12), [BLUE] * 4 + [ORANGE] * 6 + ["white"] * 2, 8, 4.5)
    for x, text in (18, "frozen: forward pass only"), (58, "trained"), (90, "dropped: no work"):
        s.note(x, 26.5, text)
    return s

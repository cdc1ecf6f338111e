"""Finding the passage that answers a question."""

from tools.diagrams.kit import BLUE, GREEN, GREY, ORANGE, PINK, STRONG, Sheet, diagram


@diagram
def retrieve_and_read() -> Sheet:
    """A retriever chooses a few of a thousand passages for a question, and a reader points into
    them. Either can stop with no answer."""
    s = Sheet(27)
    boxes = [
        (10, 16, "question", ORANGE),
        (33, 18, "retriever", GREY),
        (60, 18, "reader", GREY),
        (87, 22, "answer, file and line", GREEN),
    ]
    s.chain(13.5, boxes, 6)
    s.box(33, 3.5, 24, 5, "1,000 passages", BLUE)
    s.arrow((33, 6), (33, 10.5))
    s.note(46.5, 9, "the best few")
    for x, reason in (33, "nothing on the topic"), (60, "the topic, without the fact"):
        s.arrow((x, 16.5), (x, 21))
        s.box(x, 23.5, 25, 5, reason, PINK)
    s.note(75, 23.5, "two ways to say no", ha="left")
    return s


@diagram
def inverted_index() -> Sheet:
    """Three short passages, and their inverted index: for each term, the passages that have it and
    how often. A question looks only at the rows of its own terms."""
    s = Sheet(28)
    s.title(2, 2.5, "Passages", ha="left")
    texts = "the factory opened", "the factory roof and the garden", "the canteen opened"
    for n, text in enumerate(texts):
        s.text(3, 9 + 7 * n, str(n))
        s.box(22, 9 + 7 * n, 33, 5, text, BLUE)
    s.arrow((40, 16), (46, 16))
    s.title(48, 2.5, "Index: passage × count", ha="left")
    rows = {
        "the": ["0 × 1", "1 × 2", "2 × 1"],
        "factory": ["0 × 1", "1 × 1"],
        "opened": ["0 × 1", "2 × 1"],
        "canteen": ["2 × 1"],
    }
    for n, (term, postings) in enumerate(rows.items()):
        s.cells(48, 7.5 + 5 * n, [term], ORANGE, 13, 4.3)
        s.cells(63, 7.5 + 5 * n, postings, "white", 11, 4.3)
    s.note(54.5, 26.3, "and so on")
    return s


@diagram
def bi_encoder() -> Sheet:
    """One encoder turns a question and a sentence into vectors, each on its own. Their dot product
    is the similarity. The sentence's vector is computed once, beforehand."""
    s = Sheet(25)
    for y, text, fill, name in (6, "question", ORANGE, "q"), (18, "sentence", BLUE, "p"):
        boxes = [
            (9, 14, text, fill),
            (29, 18, "encoder\n[T, D]", GREY),
            (53, 22, "mean, to length 1\n[D]", GREY),
            (72, 7, name, fill),
        ]
        s.chain(y, boxes, 7.5)
        s.arrow((75.5, y), (83, 12 + (y - 12) / 4))
    s.note(29, 12, "the same weights")
    s.note(40, 23.6, "once, before any question is asked")
    s.box(91, 12, 16, 7.5, "similarity\nq · p", GREEN)
    return s


@diagram
def gathered_negatives() -> Sheet:
    """Two tables of eight questions against eight sentences, on four devices. Without all_gather,
    a question meets only the two sentences on its own device. With it, it meets all eight. The
    true pairs lie on the diagonal."""
    s = Sheet(36)
    for left, title, is_gathered in (14, "Each device alone", False), (52, "With all_gather", True):
        s.title(left + 12, 2.5, title)
        s.note(left + 12, 6.3, "sentences")
        fills = [
            [
                GREEN if i == j else BLUE if is_gathered or i // 2 == j // 2 else "white"
                for j in range(8)
            ]
            for i in range(8)
        ]
        s.grid(left, 8.5, fills)
    for device in range(4):
        s.text(12.5, 11.5 + 6 * device, f"device {device}", 9, ha="right", color=STRONG)
    s.note(45, 20.5, "questions", rotation=90)
    for y, fill, name in (
        (14, GREEN, "the positive"),
        (20, BLUE, "a negative"),
        (26, "white", "not seen"),
    ):
        s.cells(80, y, [""], fill, 3, 3)
        s.text(84.5, y, name, ha="left")
    return s

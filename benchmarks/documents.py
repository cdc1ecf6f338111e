"""Asking folders of DRCD's articles, with a reader that has not seen them: docs/results.md."""

import argparse
import csv
import random
import re
import tempfile
import time
import timeit
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import helpers
from helpers.toolbox.text import documents as documents_module

Paragraphs = list[helpers.Paragraph]


def remember_readings() -> None:
    """Most folders give a question the same passage, which then need not be read again."""
    known: dict[helpers.Paragraph, Any] = {}

    def find_answers(model: Any, tokenizer: Any, paragraphs: Paragraphs) -> list[Any]:
        new = [p for p in dict.fromkeys(paragraphs) if p not in known]
        if new:
            known.update(zip(new, helpers.find_answers(model, tokenizer, new), strict=True))
        return [known[paragraph] for paragraph in paragraphs]

    documents_module.find_answers = find_answers


def as_documents(paragraphs: Iterable[helpers.Paragraph]) -> Any:
    """Through a folder with a text file for each article. No file has its article's title."""
    articles: dict[str, list[str]] = {}
    for paragraph in paragraphs:
        articles.setdefault(paragraph.title, []).append(paragraph.context)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"x{number}.txt") for number in range(len(articles))]
        for file, texts in zip(files, articles.values(), strict=True):
            file.write_text("\n\n".join(texts), "utf-8")
        return helpers.read_documents(files)


def on_drcd(ask: Any, train: Paragraphs, held_out: Paragraphs) -> None:
    def answers(folder: Paragraphs, asked: Paragraphs) -> list[str]:
        return [
            x.text for x in ask(as_documents(folder), [q.text for p in asked for q in p.questions])
        ]

    titles = list(dict.fromkeys(p.title for p in held_out))
    count = len({p.title for p in train + held_out})
    trials = {f"{count} files": [(train + held_out, train, held_out)]}
    for size in 5, 1:
        groups = [
            [p for p in held_out if p.title in titles[at : at + size]]
            for at in range(0, len(titles), size)
        ]
        trials[f"{size} file(s)"] = [(x, groups[n - 1], x) for n, x in enumerate(groups)]
    for name, folders in trials.items():
        given = [text for present, _, asked in folders for text in answers(present, asked)]
        false = [text for _, missing, asked in folders for text in answers(missing, asked)]
        scores = helpers.score_answers([p for *_, asked in folders for p in asked], given)
        print(
            f"{name}: {scores}, of which {given.count('') / len(given):.1%} are refused. With the "
            f"article missing, {false.count('') / len(false):.1%} are declined.",
            flush=True,
        )


def on_samples(ask: Any, language: str) -> None:
    with helpers.sample_path("documents_questions.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["language"] == language]
    folder = helpers.sample_path(f"documents_{language}")
    for row, answer in zip(rows, ask(folder, [row["question"] for row in rows]), strict=True):
        given = f"{answer.text} ({answer.confidence:.0%})" if answer.text else "-"
        print(f"{row['question']} {row['answer'] or '-'} | {given}")


def by_size(ask: Any, train: Paragraphs, held_out: Paragraphs) -> None:
    """The other passages are sentences of other articles, drawn at random."""
    sentences = [x for p in train for x in re.findall("[^。]+。", p.context)]
    draw = partial(random.Random(0).sample, sentences, 7)
    own = held_out[0]
    for count in 1, 10_400:  # some are short, and are joined
        others = [helpers.Paragraph("".join(draw()), title=str(n // 20)) for n in range(count - 1)]
        start = time.perf_counter()
        documents = as_documents([own, *others])
        documents.search("")
        indexed = time.perf_counter()
        times = []
        for question in own.questions * 3:
            before = time.perf_counter()
            ask(documents, question.text)
            times.append(time.perf_counter() - before)
        median = sorted(times)[len(times) // 2]
        search = timeit.timeit(partial(documents.search, own.questions[0].text), number=20) / 20
        print(
            f"{documents}: {indexed - start:.1f} s to index, and {median:.2f} s to answer, of "
            f"which {1000 * search:.0f} ms is the search."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", help="the folder of lesson 10a's model, or of train-qa's")
    parser.add_argument("--sample", choices=["en", "zh"], help="only ask the course's own folder")
    parser.add_argument("--times", action="store_true", help="only time a small and a large index")
    arguments = parser.parse_args()
    size = helpers.setup("laptop", simulate=False).size
    model = helpers.load_model(arguments.reader)
    ask = partial(helpers.ask_documents, model, helpers.load_tokenizer(arguments.reader))
    if arguments.sample:
        on_samples(ask, arguments.sample)
        return
    train, held_out = helpers.load_drcd(size).split()
    if arguments.times:
        by_size(ask, train, held_out)
        return
    remember_readings()
    on_drcd(ask, train, held_out)


if __name__ == "__main__":
    main()

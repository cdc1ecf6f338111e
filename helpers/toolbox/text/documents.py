"""Asking documents: BM25 finds the likeliest passages, and a reader points into them."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import Stemmer
from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.toolbox.data.files import check_length, checked_texts
from helpers.toolbox.data.paragraphs import Paragraph, Question
from helpers.toolbox.data.passages import Passage, SourcedAnswer, read_passages
from helpers.toolbox.data.sources import MARKDOWN_SUFFIXES, Paths, data_files
from helpers.toolbox.data.tables.table import Reading
from helpers.toolbox.data.unanswerable import asks_for_another
from helpers.toolbox.notices import waiting
from helpers.toolbox.text.answers import UNSPACED
from helpers.toolbox.text.spans import check_span_head, find_answers, mention_if_it_cannot_decline

# docs/results.md says how these were chosen.
MOST_READ = 3  # passages for a question
LEAST_SCORE = 0.7  # of a passage that is read, as a share of the best one's
LEAST_COVERAGE = 0.4
FEWEST_PASSAGES = 100  # among fewer, every term would look common but those that are missing
MAX_QUESTION_CHARACTERS = 10_000

WORDS = re.compile(rf"([{UNSPACED}]+)|([^\W_{UNSPACED}]+)")
# A question has these, and its answer's passage has no reason to.
ASKING = re.compile(
    r"[請请][問问]|[為为]?[什甚怎][麼么]|哪[一裡里]?|多[少久]|何[時时]|如何|[誰谁嗎吗呢]"
    r"|\bhow (many|much|long|often)\b"
)


class Match(NamedTuple):
    passage: Passage
    score: float  # BM25's
    coverage: float  # the share of the question's terms that it has. Rare ones count for more.


class Documents:
    """Passages, and an index of them that is made when they are first searched."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = list(passages)
        self._stemmer = Stemmer.Stemmer("english")

    def __repr__(self) -> str:
        files = len({passage.source for passage in self.passages})
        return f"{len(self.passages):,} passage(s) from {files:,} file(s)"

    def search(self, question: str, k: int = MOST_READ) -> list[Match]:
        """The best `k` of the passages that share a term with the question, the best first."""
        index, counts = self._index
        terms = sorted(set(self._terms(ASKING.sub(" ", question.lower()))))
        scores = index.get_scores_from_ids(index.get_tokens_ids(terms))  # [passages]
        best = [at for at in np.argsort(-scores, kind="stable")[:k] if scores[at] > 0]

        held_by = np.array([counts.get(term, 0) for term in terms])
        idf = np.log((max(len(self.passages), FEWEST_PASSAGES) + 1) / (held_by + 0.5))
        matches = []
        for at in best:
            own = set(self._terms_of(self.passages[at]))
            coverage = idf[[term in own for term in terms]].sum() / idf.sum()
            matches.append(Match(self.passages[at], float(scores[at]), float(coverage)))
        return matches

    @cached_property
    def _index(self) -> tuple[Any, dict[str, int]]:
        """With it comes the number of passages that have each term."""
        import bm25s  # here, since importing it starts JAX

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets DEBUG, which Colab shows
        ids = {"": 0}  # so that there is a term even if the documents have no word
        rows = [
            [ids.setdefault(term, len(ids)) for term in self._terms_of(passage) or [""]]
            for passage in waiting(self.passages, "Indexing")
        ]
        index = bm25s.BM25()
        index.index((rows, ids), show_progress=False)
        counts = np.diff(index.scores["indptr"])  # the matrix is sparse, with a column for a term
        return index, dict(zip(ids, counts.tolist(), strict=True))

    def _terms_of(self, passage: Passage) -> list[str]:
        return self._terms(f"{_label(passage)}\n{passage.text}")

    def _terms(self, text: str) -> list[str]:
        """The stems of words. Where there are no spaces, characters and their pairs."""
        terms: list[str] = []
        for run, word in WORDS.findall(unicodedata.normalize("NFKC", text).lower()):
            if run:
                terms += run
                terms += map(str.__add__, run, run[1:])
            elif word not in self._stop_words:
                terms.append(self._stemmer.stemWord(word))
        return terms

    @cached_property
    def _stop_words(self) -> frozenset[str]:
        from bm25s.stopwords import STOPWORDS_EN_PLUS

        return frozenset(STOPWORDS_EN_PLUS)


def read_documents(
    path: Paths, *, encoding: str | None = None, subset: str | None = None, split: str | None = None
) -> Documents:
    """Files or folders of text, Markdown or tables, cut into passages for `ask_documents`.

    Each of its `.passages` has a `.text`, a `.title` and a `.source`. A passage's
    `.cite(start, end, confidence)` turns a span of its text into an answer, as `ask_documents` has
    them. `.search(question, k)` gives the best matches: a `.passage`, `.score` and `.coverage`.

    >>> documents = helpers.read_documents(helpers.sample_path("documents_en"))
    >>> documents.search("When did the second factory open?")[0].passage.title
    'History of Larkspur Cycles\\nThe factories'
    """
    reading = Reading(encoding, subset, split)
    return Documents(read_passages(document_files(path, reading), reading))


def document_files(path: Paths, reading: Reading) -> list[Path]:
    return data_files(path, reading, suffixes=MARKDOWN_SUFFIXES, to_score=True, as_documents=True)


def ask_documents(
    model: Any,
    tokenizer: PreTrainedTokenizerFast,
    documents: Documents | Paths,
    question: str | Sequence[str],
    **options: Any,
) -> Any:
    """The answer to a question, or a list for a list. It takes the options of `find_answers`.

    An answer has its `.text` and `.confidence`, its `.source` file, the `.place` in that, and the
    `.sentence` around it. These texts are empty if the documents hold no answer. To ask more than
    once, give what `read_documents` returns, which keeps its index.

    >>> name = "distilbert/distilbert-base-cased-distilled-squad"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> folder = helpers.sample_path("documents_en")
    >>> helpers.ask_documents(model, tokenizer, folder, "When did the second factory open?")
    """
    if isinstance(question, str):
        return ask_documents(model, tokenizer, documents, [question], **options)[0]
    check_span_head(model)
    questions = checked_texts(question, "Question")
    for number, text in enumerate(questions, 1):
        check_length(f"Question {number:,}", text, MAX_QUESTION_CHARACTERS)
        if not text.strip():
            raise CourseError(f"Question {number:,} is empty. Write it, or leave it out.")
    if not isinstance(documents, Documents):
        documents = read_documents(documents)
    if options.get("may_abstain") is None:
        mention_if_it_cannot_decline(model)

    chosen = [_worth_reading(text, documents.search(text)) for text in questions]
    paragraphs = [
        Paragraph(match.passage.text, (Question(text),), _label(match.passage))
        for text, matches in zip(questions, chosen, strict=True)
        for match in matches
    ]
    found = iter(find_answers(model, tokenizer, paragraphs, **options) if paragraphs else ())
    answers = []
    for matches in chosen:
        spans = [(match, span) for match, span in zip(matches, found, strict=False) if span.text]
        if spans:
            match, span = max(spans, key=lambda both: both[0].score * both[1].confidence)
            answers.append(match.passage.cite(span.start, span.end, span.confidence))
        else:
            answers.append(SourcedAnswer())
    return answers


def _label(passage: Passage) -> str:
    """What a passage is about and may not say itself: its file's name, and its headings."""
    return f"{Path(passage.source).stem}\n{passage.title}"


def _worth_reading(question: str, matches: list[Match]) -> list[Match]:
    close = [match for match in matches if match.score >= LEAST_SCORE * matches[0].score]
    return [
        match
        for match in close
        if match.coverage >= LEAST_COVERAGE
        and not asks_for_another(question, f"{_label(match.passage)}\n{match.passage.text}")
    ]

"""Questions with no answer, made from those that have one."""

import pytest

from helpers import Answer, Question
from helpers.toolbox.data.unanswerable import asks_for_another, without_answer


@pytest.mark.parametrize(
    ("context", "answer", "rest"),
    [
        ("塔在北端。塔高27公尺。又說27公尺！燒煤油。", "27公尺", "塔在北端。燒煤油。"),
        ("It is 3.5 m high. It is red.", "3.5 m", "It is red."),
        ("Only this.", "this", None),
        ("One ends. Two begins. Three.", "ends. Two", None),
        ("One ends. Two begins.", "not quoted", None),
    ],
)
def test_every_sentence_with_the_answer_goes_or_none_is_made(context, answer, rest):
    made = without_answer(context, Question("?", (Answer(answer, None),)))
    assert (made and made.context) == rest
    assert not made or made.questions == (Question("?"),)


@pytest.mark.parametrize(
    ("text", "question", "is_another"),
    [
        ("第一座在北，第二座在南。", "第三座在哪？", True),
        ("第一座在北，第二座在南。", "第二座在哪？", False),
        ("首位廠長住在第二座。", "第一位廠長是誰？", False),
        ("The Second factory opened.", "When did the third factory open?", True),
        ("The second factory opened.", "When did it first open?", False),
        ("Sales in 2020 were 5.", "What were sales in 2021?", True),
        ("She ruled from 1993 to 2001.", "Who ruled in 1995?", False),
        ("他在1993年至2001年間執政。", "1995年誰執政？", False),
        ("他在1993年至2001年間執政。", "2005年誰執政？", True),
        ("Sales were 5.", "What were sales in 2021?", False),
        ("1957年禁止。", "1950年代呢？ And the 1950s?", False),
        ("Return it within 45 days.", "Can I return it after 30 days?", False),
    ],
)
def test_only_another_year_or_rank_rules_a_question_out(text, question, is_another):
    assert asks_for_another(question, text) == is_another

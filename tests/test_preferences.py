"""DPO's rows and its loss. tests/real has the comparison with PyTorch."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import helpers
from helpers import CourseError, Tokens
from helpers.toolbox import lone_rows

IDS = st.lists(st.integers(1, 3), min_size=1, max_size=5)


def sequence(prompt, reply):
    return Tokens(prompt + reply, [False] * len(prompt) + [True] * len(reply))


PAIRS = [
    (sequence([5, 6, n], [7, n, 2]), sequence([5, 6, n], [8] * (1 + n % 3))) for n in range(10, 21)
]


@pytest.fixture(scope="module")
def adapted(course):
    return helpers.add_lora(helpers.load_model(helpers.base_chat_model(course.size)), 2)


@given(IDS, IDS, IDS, IDS)
def test_each_reply_of_a_row_follows_just_its_own_prompt(prompt, other_prompt, chosen, rejected):
    pair = sequence(prompt, chosen), sequence(other_prompt, rejected)
    row = {name: x[0] for name, x in helpers.pair_rows([pair], 20).items()}
    for part, tokens in enumerate(pair, 1):
        seen = np.isin(row["parts"], [0, part]) & (row["input_ids"] > 0)
        assert row["input_ids"][seen].tolist() == tokens.ids[:-1]
        assert row["position_ids"][seen].tolist() == list(range(len(tokens.ids) - 1))
        scored = (row["parts"] == part) & (row["weights"] > 0)
        assert row["targets"][scored].tolist() == np.array(tokens.ids)[tokens.scored].tolist()
    assert not row["weights"][row["parts"] == 0].any()


def test_the_prompt_is_there_once_and_a_pair_has_to_fit():
    assert helpers.pair_rows(PAIRS[:1], 7)["parts"].tolist() == [[0, 0, 1, 1, 1, 2, 2]]
    with pytest.raises(CourseError, match="7 tokens does not fit"):
        helpers.pair_rows(PAIRS[:1], 6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_it_starts_at_ln_2_in_any_precision(adapted, dtype):
    loss = partial(helpers.dpo_loss, beta=5.0, sft_weight=0.0)
    job = adapted, loss, lambda _: helpers.pair_rows(PAIRS, 8), optax.sgd(0.1), 1
    run = helpers.train(*job, trainable=nnx.LoRAParam, dtype=dtype, devices=jax.devices()[:1])
    assert run.history.loss[1] == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.parametrize("strategy", ["pmap", "fsdp"])
def test_one_device_and_eight_agree(adapted, course, strategy):
    """Eleven pairs do not divide among eight, so empty rows fill the batch."""
    job = adapted, helpers.dpo_loss, lambda _: helpers.pair_rows(PAIRS, 8), optax.sgd(0.1), 3
    one = helpers.train(*job, trainable=nnx.LoRAParam, devices=course.simulated[:1])
    eight = helpers.train(
        *job, trainable=nnx.LoRAParam, devices=course.simulated, strategy=strategy
    )
    assert len(course.simulated) == 8 and one.history.loss[3] < one.history.loss[1] - 0.01
    assert eight.history.loss == pytest.approx(one.history.loss, rel=1e-5)
    agree = partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(agree, *(nnx.state(run.model, nnx.LoRAParam) for run in (one, eight)))


def test_a_row_without_a_rejected_reply_has_the_loss_of_sft(adapted):
    tokens = PAIRS[0][0]
    sft = nnx.jit(helpers.lm_loss)(adapted, helpers.pack([tokens], 8))
    sums = nnx.jit(partial(helpers.dpo_loss, sft_weight=0))(adapted, lone_rows([tokens], 8))
    np.testing.assert_allclose(sums["loss"], sft["loss"] / sft["count"], rtol=1e-5)
    assert sums["count"] == 1


def test_a_model_without_an_adapter_has_no_reference(adapted):
    with pytest.raises(CourseError, match="add_lora"):
        helpers.dpo_loss(helpers.merge_lora(adapted), helpers.pair_rows(PAIRS, 8))


def test_no_scored_token_is_left_out_unnoticed(adapted):
    loss = nnx.jit(partial(helpers.dpo_loss, most_scored=4))
    assert np.isnan(loss(adapted, helpers.pair_rows(PAIRS, 8))["loss"])

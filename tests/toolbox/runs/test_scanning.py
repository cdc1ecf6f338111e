"""One block under `scan` has to train as a copy for each layer does."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from transformers import LlamaConfig

import helpers
from helpers import CourseError
from helpers.mesh import named_arrays
from helpers.toolbox.runs import scanning
from helpers.toolbox.runs.planning import lower_step
from helpers.toolbox.runs.prepared import Prepared

IDS = np.random.default_rng(0).integers(3, 50, (8, 8))
BATCH = {"input_ids": IDS, "targets": np.roll(IDS, -1, 1), "weights": np.ones_like(IDS)}
OPTIMIZER = helpers.make_optimizer(0.02, 4)


def llama(layers=3, **options):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    options |= {"vocab_size": 50, "num_hidden_layers": layers, "initializer_range": 0.3}
    model = helpers.Llama(LlamaConfig(**shape, **options), rngs=nnx.Rngs(0))
    return helpers.add_lora(model, 2, layers=["v_proj"])


def train(model, optimizer=OPTIMIZER, **options):
    options = {"trainable": nnx.LoRAParam} | options
    return helpers.train(model, helpers.lm_loss, lambda _: BATCH, optimizer, 4, **options)


class Halfway(helpers.Hook):
    """Keeps the state after two steps, and can stop there."""

    def __init__(self, is_stopping=False):
        self.is_stopping = is_stopping

    def needs_state(self, step):
        return step == 2

    def on_state(self, state, history):
        self.arrays = jax.tree.map(np.array, named_arrays(state))

    def stops(self, step):
        return self.is_stopping and step == 2


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), ours, theirs)


@pytest.fixture(scope="module")
def model():
    return llama()


@pytest.fixture(scope="module")
def copies(model):
    hook = Halfway()
    return train(model, hooks=[hook]), hook


@pytest.mark.parametrize(("devices", "options"), [(1, {}), (2, {"remat": True, "accumulate": 2})])
def test_the_losses_the_model_and_what_a_hook_sees_are_the_same(
    model, copies, course, devices, options
):
    wanted, their_hook = copies
    hook = Halfway()
    run = train(model, scan=True, hooks=[hook], devices=course.simulated[:devices], **options)
    assert run.history.loss[4] < run.history.loss[1] - 0.01
    assert_close(run.history.loss, wanted.history.loss)
    assert_close(hook.arrays, their_hook.arrays)
    assert type(run.model) is helpers.Llama
    assert_close(nnx.state(run.model), nnx.state(wanted.model))


def test_a_run_that_began_without_it_resumes_with_it(model, copies, tmp_path):
    said = []
    checkpoints = helpers.Checkpoints(tmp_path, report=said.append)
    train(model, hooks=[Halfway(is_stopping=True)], checkpoints=checkpoints)
    run = train(model, scan=True, checkpoints=checkpoints)
    assert any("Resuming" in line for line in said)
    assert_close(nnx.state(run.model), nnx.state(copies[0].model))


def test_the_program_does_not_grow_with_the_layers(model):
    def lines(model):
        ready = Prepared(model, None, None, trainable=nnx.LoRAParam)
        ready = scanning.scanned(ready, nnx.LoRAParam, OPTIMIZER)
        return lower_step(ready, helpers.lm_loss, BATCH, OPTIMIZER).as_text().count("\n")

    assert lines(llama(12)) == lines(model)


def test_what_it_would_get_wrong_is_refused(model, course):
    uneven = nnx.clone(model)
    uneven.layers[1].self_attn.v_proj.scale = 1.0
    refused = {
        "make_optimizer": (model, {"optimizer": optax.adafactor(0.1)}),
        "trainable=nnx.LoRAParam": (model, {"trainable": nnx.Param}),
        "strategy fsdp": (model, {"strategy": "fsdp", "devices": course.simulated}),
        "attention_dropout": (llama(attention_dropout=0.1), {}),
        "all alike": (uneven, {}),
    }
    for words, (start, options) in refused.items():
        with pytest.raises(CourseError, match=words):
            train(start, scan=True, **options)


def test_a_command_scans_only_with_memory_to_spare(model, course, monkeypatch):
    size = sum(x.nbytes for x in jax.tree.leaves(nnx.state(model)))
    for free, wanted in ((5 * size, True), (2 * size, False), (None, False)):
        monkeypatch.setattr(scanning, "free_memory", lambda _, free=free: free)
        assert scanning.should_scan(model, nnx.LoRAParam, None, course.devices) is wanted

"""DPO and GRPO, of `helpers` and of the lessons, against versions written here on peft's model."""

import jax
import numpy as np
import pytest
import torch
import transformers as hf
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import helpers
from helpers.toolbox.data.preferences import Preference
from tests.real.test_lora_against_peft import with_random_adapter
from tests.support import defined_in_lesson

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def models(course, tmp_path_factory):
    """peft's, and the parts of ours with the same adapter."""
    base = helpers.base_chat_model(course.size)
    theirs = with_random_adapter(hf.AutoModelForCausalLM.from_pretrained(base))
    folder = tmp_path_factory.mktemp("adapter")
    theirs.save_pretrained(folder)
    ours = helpers.load_adapter(helpers.load_model(base), folder)
    return theirs, *nnx.split(ours, nnx.LoRAParam, ...)


def log_probs_of(model, prompt, reply):
    """Of each token of the reply. One sequence alone: no padding, mask or cache."""
    logits = model(torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 : -1]
    return torch.distributions.Categorical(logits=logits).log_prob(torch.tensor(reply))


def reference_log_probs_of(model, prompt, reply):
    with torch.no_grad(), model.disable_adapter():
        return log_probs_of(model, prompt, reply)


def assert_agree(loss_of, adapter, batch, theirs, their_loss, devices):
    """The loss and all its gradients, on one device and with the batch over `devices`."""
    theirs.zero_grad()
    their_loss.backward()
    wanted = dict(theirs.named_parameters())
    sharding = NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))
    assert len(devices) == 8
    for placed in batch, jax.device_put(batch, sharding):
        loss, grads = jax.jit(jax.value_and_grad(loss_of))(jax.device_get(adapter), placed)
        assert float(loss) == pytest.approx(their_loss.item(), rel=1e-4)
        for (*path, matrix), grad in nnx.to_flat_state(grads):
            name = f"{'.'.join(map(str, path))}.lora_{matrix[-1].upper()}"
            their_grad = wanted[f"base_model.model.model.{name}.default.weight"].grad.T
            assert their_grad.abs().max() > 1e-3
            np.testing.assert_allclose(grad[...], their_grad, rtol=1e-3, atol=2e-5)


def some_ids(most):
    return RANDOM.integers(5, 90, RANDOM.integers(1, most)).tolist()


def as_tokens(prompt, reply):
    return helpers.Tokens(prompt + reply, [False] * len(prompt) + [True] * len(reply))


TRIPLES = [(some_ids(6), some_ids(5), some_ids(5)) for _ in range(8)]


def their_dpo_loss(model, beta, sft_weight):
    losses = []
    for prompt, *replies in TRIPLES:
        chosen, rejected = (log_probs_of(model, prompt, reply) for reply in replies)
        old_chosen, old_rejected = (reference_log_probs_of(model, prompt, x) for x in replies)
        rewards = torch.stack([(chosen - old_chosen).sum(), (rejected - old_rejected).sum()])
        loss = torch.nn.functional.cross_entropy(beta * rewards, torch.tensor(0))
        losses.append(loss - sft_weight * chosen.mean())
    return torch.stack(losses).mean()


def test_the_dpo_of_helpers(models, course):
    theirs, graph, adapter, frozen = models
    frozen = jax.device_get(frozen)
    pairs = [(as_tokens(x, chosen), as_tokens(x, rejected)) for x, chosen, rejected in TRIPLES]

    def loss_of(adapter, batch):
        model = nnx.merge(graph, adapter, frozen)
        sums = helpers.dpo_loss(model, batch, beta=0.3, sft_weight=0.5, most_scored=8)
        return sums["loss"] / sums["count"]

    wanted = their_dpo_loss(theirs, 0.3, 0.5)
    assert_agree(loss_of, adapter, helpers.pair_rows(pairs, 14), theirs, wanted, course.simulated)


def test_the_dpo_of_lesson_12(models, course):
    theirs, graph, adapter, frozen = models
    frozen = jax.device_get(frozen)
    names = "BETA preference_loss margins_of dpo_loss arrays_of reply_log_probs mixed_loss"
    lesson = defined_in_lesson("12", names, graph=graph, encode=as_tokens)
    pairs = [Preference(*triple) for triple in TRIPLES]
    batch = lesson.arrays_of(pairs)
    batch["reference"] = lesson.reply_log_probs(jax.tree.map(np.zeros_like, adapter), frozen, batch)

    def loss_of(adapter, batch):
        return lesson.mixed_loss(adapter, frozen, batch, {"dpo_weight": 1, "sft_weight": 0.5})[0]

    assert_agree(
        loss_of, adapter, batch, theirs, their_dpo_loss(theirs, 0.1, 0.5), course.simulated
    )


def test_the_grpo_of_lesson_13(models, course):
    theirs, graph, adapter, frozen = models
    frozen = jax.device_get(frozen)
    names = "G N BETA advantages_of clipped_objective kl_estimate read prefill log_prob_of"
    names += " reply_mask token_log_probs grpo_loss"
    end = 7
    lesson = defined_in_lesson("13", names, graph=graph, END=end)
    prompts = RANDOM.integers(10, 90, (8, 5))
    replies = RANDOM.integers(5, 10, (8 * lesson.G, lesson.N))
    rewards = RANDOM.integers(0, 3, (8, lesson.G)).astype(np.float32)
    rewards[0] = 1  # a group that teaches nothing
    now = lesson.token_log_probs(adapter, frozen, prompts, replies)
    old = np.float32(now + RANDOM.normal(0, 0.3, now.shape))  # so that many ratios are clipped
    adapter_off = jax.tree.map(np.zeros_like, adapter)
    batch = {"prompts": prompts, "replies": replies, "mask": lesson.reply_mask(replies)}
    batch |= {"advantages": lesson.advantages_of(rewards).reshape(-1), "old_log_probs": old}
    batch["reference_log_probs"] = lesson.token_log_probs(adapter_off, frozen, prompts, replies)

    losses = []
    for row, reply in enumerate(replies.tolist()):
        reply = reply[: reply.index(end) + 1] if end in reply else reply
        group, member = divmod(row, lesson.G)
        advantage = (rewards[group, member] - rewards[group].mean()) / (rewards[group].std() + 1e-4)
        log_probs = log_probs_of(theirs, prompts[group], reply)
        ratio = (log_probs - torch.tensor(old[row, : len(reply)])).exp()
        ratio = ratio.clamp(max=1.2) if advantage > 0 else ratio.clamp(min=0.8)
        to_reference = (reference_log_probs_of(theirs, prompts[group], reply) - log_probs).exp()
        losses.append(-ratio * advantage + 0.02 * (to_reference - to_reference.log() - 1))

    def loss_of(adapter, batch):
        return lesson.grpo_loss(adapter, frozen, batch)[0]

    assert_agree(loss_of, adapter, batch, theirs, torch.cat(losses).mean(), course.simulated)

"""Several labelled texts in a row: the batches, and what a BERT makes of them."""

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from transformers import BertConfig, RobertaConfig

import helpers
from helpers import CourseError, encode_examples, packed_batches, sorted_batches

LETTERS = "abcdefghij"


def examples_of(tokenizer, lengths, max_length=40):
    """Pairs of texts. Each one's label is its own number."""
    texts = [" ".join(LETTERS[(n + i) % 10] for i in range(x)) for n, x in enumerate(lengths)]
    data = {"text": texts, "text_pair": ["a"] * len(texts), "label": list(range(len(texts)))}
    return encode_examples(data, tokenizer, max_length)


def texts_in(batch):
    """Each text's label, ids and types, found from the starts and the mask alone."""
    for row, weights in enumerate(batch["weights"]):
        slots = np.flatnonzero(weights)
        edges = [*batch["text_starts"][row, slots], batch["attention_mask"][row].sum()]
        for slot, start, end in zip(slots, edges, edges[1:], strict=False):
            tokens = (batch[x][row, start:end].tolist() for x in ("input_ids", "token_type_ids"))
            yield batch["labels"][row, slot], *tokens


@given(st.lists(st.integers(1, 50), min_size=1, max_size=40), st.integers(1, 9))
def test_an_epoch_has_every_text_once_and_whole_in_one_shape(bert_tokenizer, lengths, batch_size):
    examples = examples_of(bert_tokenizer, lengths)
    steps = -(-len(lengths) // batch_size)
    batches = list(map(packed_batches(examples, batch_size), range(2 * steps)))
    ((rows, length),) = {batch["input_ids"].shape for batch in batches}
    assert rows <= batch_size and length <= 40
    assert all(1 <= batch["weights"].sum() <= batch_size for batch in batches)
    wanted = [
        (n, examples.input_ids[n].tolist(), examples.token_type_ids[n].tolist())
        for n in range(len(lengths))
    ]
    for epoch in (batches[:steps], batches[steps:]):
        assert sorted(text for batch in epoch for text in texts_in(batch)) == wanted


def test_there_is_little_padding_and_the_order_follows_from_the_seed(bert_tokenizer):
    examples = examples_of(bert_tokenizer, np.random.default_rng(0).integers(1, 30, 320), 64)

    def labels(step, seed):
        return packed_batches(examples, 32, seed)(step)["labels"].tolist()

    assert packed_batches(examples, 32)(0)["attention_mask"].mean() > 0.9
    assert labels(3, seed=1) == labels(3, seed=1) != labels(3, seed=2)
    assert labels(3, seed=1) != labels(13, seed=1)  # the next epoch


def test_a_batch_size_of_zero_is_refused(bert_tokenizer):
    with pytest.raises(CourseError, match="batch size"):
        packed_batches(examples_of(bert_tokenizer, [3]), 0)


def classifier(tokenizer, config_class=BertConfig):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    rest = {"num_hidden_layers": 2, "num_labels": 11, "initializer_range": 0.5}
    config = config_class(vocab_size=len(tokenizer), **shape, **rest)
    return helpers.BertClassifier(config, rngs=nnx.Rngs(0))


UNEVEN = [20, 1, 2, 9, 3, 3, 14, 5, 1, 7, 2]


@pytest.mark.parametrize("config_class", [BertConfig, RobertaConfig])  # positions start at 0 or 2
def test_a_text_scores_as_it_does_in_a_row_of_its_own(bert_tokenizer, config_class):
    examples = examples_of(bert_tokenizer, UNEVEN)
    model = classifier(bert_tokenizer, config_class)
    packed = packed_batches(examples, 11)(0)
    (alone,) = sorted_batches(examples, 11)
    assert len(packed["input_ids"]) < 6 and not packed["weights"].all()
    gradient = nnx.jit(nnx.value_and_grad(lambda *given: helpers.classifier_loss(*given)["loss"]))
    for ours, theirs in zip(
        *(jax.tree.leaves(gradient(model, x)) for x in (packed, alone)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_eight_devices_train_as_one_does(bert_tokenizer, course):
    batch_at = packed_batches(examples_of(bert_tokenizer, UNEVEN), 6)
    job = classifier(bert_tokenizer), helpers.classifier_loss, batch_at
    one, many = (
        helpers.train(*job, helpers.make_optimizer(0.01, 3), 3, devices=x).history.loss
        for x in (course.devices, course.simulated)
    )
    assert many == pytest.approx(one, rel=1e-4)

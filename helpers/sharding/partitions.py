"""The one table: how each weight is cut.

A partition names a mesh axis, or None, for each axis of an array. Tensor parallelism uses the
table's "model" entries, FSDP its "data" entries, and plain data parallelism neither.
"""

from collections.abc import Mapping

from jax.sharding import PartitionSpec as P

# A kernel is [inputs, outputs]. A layer that is cut by its outputs feeds one that is cut by its
# inputs, so the devices need not talk between the two.
PARTITIONS = {
    # GPT-2
    "wte.embedding": P("model", "data"),
    "lm_head.embedding": P("model", "data"),
    "c_attn.kernel": P("data", "model"),
    "c_attn.bias": P("model"),
    "c_fc.kernel": P("data", "model"),
    "c_fc.bias": P("model"),
    "c_proj.kernel": P("model", "data"),
    # BERT
    "tokens.embedding": P("model", "data"),
    "query.kernel": P("data", "model"),
    "query.bias": P("model"),
    "key.kernel": P("data", "model"),
    "key.bias": P("model"),
    "value.kernel": P("data", "model"),
    "value.bias": P("model"),
    "blend.kernel": P("model", "data"),
    "widen.kernel": P("data", "model"),
    "widen.bias": P("model"),
    "narrow.kernel": P("model", "data"),
}


def partition(path: str, shape: tuple[int, ...], pieces: Mapping[str, int]) -> P:
    """How to cut the array at `path`, given the number of pieces for "data" and for "model".

    Only the path's end counts, so Adam's mu.h.0.mlp.c_fc.kernel is cut as its weight is. JAX cuts
    only into equal pieces. Where the table's axis does not divide, as GPT-2's 50,257 tokens do
    not, a "model" cut is left out and a "data" cut moves to the longest axis that does divide.
    """
    wanted = PARTITIONS.get(".".join(path.split(".")[-2:]), P())
    if len(wanted) != len(shape):
        wanted = P(*[None] * len(shape))
    axes = [
        name if name and pieces[name] > 1 and length % pieces[name] == 0 else None
        for name, length in zip(wanted, shape, strict=True)
    ]
    # Vectors are a thousandth of a model, and not worth a message each.
    if pieces["data"] > 1 and "data" not in axes and len(shape) > 1:
        free = [i for i, x in enumerate(shape) if not axes[i] and x % pieces["data"] == 0]
        if free:
            axes[max(free, key=shape.__getitem__)] = "data"
    return P(*axes)

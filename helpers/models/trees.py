"""Names for the arrays in a tree."""

from typing import Any

import jax
from flax import nnx


def named_arrays(tree: Any) -> dict[str, Any]:
    """A tree's arrays in order, by names like params.h.0.ln_1.scale in every version of Flax."""
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, nnx.Variable))
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): array
        for path, leaf in found
        for array in jax.tree.leaves(leaf)
    }

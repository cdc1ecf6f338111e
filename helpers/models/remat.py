"""Rematerialisation: keep only a block's input, and run the block again for its gradient.

`jax.checkpoint` does the same, but up to jax 0.10 the CPU's compiler may run all the repeats
early, and then nothing is saved. So it is written out here, with one more line that forbids that.
"""

from functools import partial
from typing import Any

import jax
from flax import nnx
from jax import Array

from helpers.errors import CourseError
from helpers.models.layers import Model


def with_remat(model: Model) -> Model:
    """The same weights, in a model whose blocks are rematerialised."""
    model = nnx.clone(model)
    parts = [part for _, part in nnx.iter_graph(model) if hasattr(part, "remat")]
    if not parts:
        raise CourseError(
            f"remat works on the blocks of GPT-2 and BERT, and {type(model).__name__} has neither "
            "inside. Put jax.checkpoint around its own layers instead."
        )
    for part in parts:
        part.remat = True
    return model


def run_block(block: Any, remat: bool, x: Array, *rest: Any) -> Any:
    """`block(x, *rest)`, whose result is, or starts with, the new x. `rest` gets no gradient."""
    return _forgetful(*nnx.split(block), x, rest) if remat else block(x, *rest)


def _run(graph: Any, params: Any, x: Array, rest: Any) -> Any:
    return nnx.merge(graph, params)(x, *rest)


def _forward(graph: Any, *inputs: Any) -> tuple[Any, Any]:
    return _run(graph, *inputs), inputs  # the result, and all that is kept for later


def _backward(graph: Any, inputs: Any, grads: Any) -> Any:
    params, x, rest = inputs
    x = x + 0 * jax.tree.leaves(grads)[0]  # now the repeat has to wait for the gradient
    _, pull_back = jax.vjp(partial(_run, graph, rest=rest), params, x)
    return *pull_back(grads), None


_forgetful = jax.custom_vjp(_run, nondiff_argnums=(0,))
_forgetful.defvjp(_forward, _backward)

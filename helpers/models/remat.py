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


class WithBlocks(nnx.Module):
    """A model that is mostly a stack of blocks."""

    remat = False

    def run_block(self, block: Any, x: Array, *rest: Any) -> Any:
        """`block(x, *rest)`, which gives the new x first. `rest` gets no gradient."""
        return _forgetful(*nnx.split(block), x, rest) if self.remat else block(x, *rest)


def with_remat(model: Model) -> Model:
    """The same weights, in a model whose blocks are rematerialised."""
    model = nnx.clone(model)
    parts = [part for _, part in nnx.iter_graph(model) if isinstance(part, WithBlocks)]
    if not parts:
        raise CourseError(
            f"remat works on the blocks of GPT-2 and BERT, and {type(model).__name__} has neither "
            "inside. Use accumulate, or on an accelerator put jax.checkpoint around its layers."
        )
    for part in parts:
        part.remat = True
    return model


def _run(graph: Any, params: Any, x: Array, rest: Any) -> Any:
    return nnx.merge(graph, params)(x, *rest)


def _forward(graph: Any, *inputs: Any) -> tuple[Any, Any]:
    return _run(graph, *inputs), inputs  # the result, and all that is kept for later


def _backward(graph: Any, inputs: Any, grads: Any) -> Any:
    params, x, rest = inputs
    # Now the repeat has to wait for the gradient. XLA leaves this in, for 0 * inf is not 0.
    x = x + 0 * jax.tree.leaves(grads)[0]
    _, pull_back = jax.vjp(partial(_run, graph, rest=rest), params, x)
    return *pull_back(grads), None


# custom_vjp has jax.grad use our two functions: one on the way forward, and one on the way back.
_forgetful = jax.custom_vjp(_run, nondiff_argnums=(0,))
_forgetful.defvjp(_forward, _backward)

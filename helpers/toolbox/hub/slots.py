"""Between a module's variables and named tensors, laid out as PyTorch would lay them out."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from helpers._errors import CourseError
from helpers.toolbox.hub.architectures import architecture_of, bodies_in, name_of_class
from helpers.toolbox.hub.formats.header import Header
from helpers.toolbox.hub.spellings import to_pytorch


class Slot(NamedTuple):
    """The place in a module where one tensor belongs."""

    path: tuple[Any, ...]
    variable: Any
    transposed: bool  # in the file

    @property
    def header(self) -> Header:
        value = _value(self.variable)
        return Header(value.shape[:: -1 if self.transposed else 1], np.dtype(value.dtype))

    def tensor(self) -> np.ndarray:
        value = np.asarray(_value(self.variable))
        return value.T if self.transposed else value

    def holding(self, value: Any) -> Any:
        """The variable with another value. The module does not change."""
        return jax.tree.map(lambda _: value, self.variable)


def check_module(module: Any) -> None:
    if not isinstance(module, nnx.Module):
        what = f"the class {module.__name__}" if isinstance(module, type) else f"{module!r:.60}"
        raise CourseError(
            f"The first argument has to be a model, not {what}. Of a run, pass run.model."
        )


def find_slots(module: Any, which: Any = ...) -> dict[str, Slot]:
    """Each tensor's name, and its slot. Our models keep their Hub names inside any module."""
    bodies, found, known = bodies_in(module), [], name_of_class(module)
    renamed = architecture_of(module.config).heads[known].renamed if known else {}
    for path, variable in nnx.to_flat_state(
        nnx.state(module, nnx.All(which, nnx.Not(nnx.RngState)))
    ):
        words, may_transpose = tuple(map(str, path)), True
        if len(jax.tree.leaves(variable)) != 1:
            raise CourseError(f"The variable {'.'.join(words)} has to hold exactly one array.")
        for start, _, architecture in bodies:
            if path[: len(start)] == start and len(path) > len(start) + 1:
                table = architecture.names
                layer = table.layer_name(words[len(start) : -1])
                words, may_transpose = (*words[: len(start)], layer, words[-1]), table.transposed
        name = ".".join(words)
        new = [renamed[x] + name.removeprefix(x) for x in renamed if name.startswith(x)]
        found.append((new[0] if new else name, Slot(path, variable, may_transpose)))

    spellings, slots = to_pytorch({name: _value(s.variable).shape for name, s in found}), {}
    for own_name, slot in found:
        name, _, transposed = spellings[own_name]
        if name in slots:
            raise CourseError(f"Two of the model's variables would be called {name}. Rename one.")
        slots[name] = slot._replace(transposed=slot.transposed and transposed)
    return slots


def _value(variable: Any) -> Any:
    (value,) = jax.tree.leaves(variable)
    return value if hasattr(value, "shape") else np.asarray(value)

"""Do a folder's tensors fit a model? Only their headers are needed to tell."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from helpers.checkpoints.formats.header import Header
from helpers.checkpoints.reading import Weights, twice
from helpers.errors import CourseError, first_few

SIZES = ["vocab_size", "hidden_size", "max_position_embeddings"]
SIZES += ["n_inner", "intermediate_size", "type_vocab_size"]


def check_sizes(config: Any, weights: Weights) -> None:
    """Refuse a config far beyond its weights: even an empty model of it could take hours."""

    def refuse(option: str, name: str, which: str) -> CourseError:
        file, _, header, _ = weights.tensors[name]
        return CourseError(
            f"config.json says {config.attribute_map.get(option, option)} = "
            f"{getattr(config, option):,}, but the {which} is {name}, {list(header.shape)}, in "
            f"{file}. Either the config is another model's, or tensors are missing."
        )

    sizes = {name: stored.header.size for name, stored in weights.tensors.items()}
    for option in SIZES:
        if (getattr(config, option, None) or 0) > sum(sizes.values()):
            raise refuse(option, max(sizes, key=sizes.__getitem__), "largest tensor")
    layers = {name: int(x[1]) if (x := re.search(r"\.(\d+)\.", name)) else 0 for name in sizes}
    # With just a few layers too many, it is quick and more helpful to list the missing tensors.
    if config.num_hidden_layers > len(set(layers.values())) + 12:
        raise refuse(
            "num_hidden_layers", max(layers, key=layers.__getitem__), "last layer's tensor"
        )


def by_standard_name(weights: Weights, table: Any, tied: bool) -> dict[str, str]:
    """From each tensor's one standard name to the name that it has in `weights`."""
    standard: Callable[[str], str | None] = table.standard_name if table else str
    names: dict[str, str] = {}
    for name, stored in weights.tensors.items():
        if (key := standard(name)) in names:
            raise twice(weights.tensors[names[key]], stored)
        if key:
            names[key] = name
    for copy, original in table.TIED.items() if tied else ():  # a file may hold either, or both
        if copy in names:
            name = names.pop(copy)
            if names.setdefault(original, name) == name:
                continue
            (_, first), (_, second) = weights.read([name, names[original]])
            if not np.array_equal(first, second, equal_nan=True):
                raise CourseError(
                    f"{name} in {weights.tensors[name].file} differs from {names[original]}, but "
                    "the config says that they are one. Set tie_word_embeddings to false."
                )
    return names


def check_tensors(wanted: Mapping[str, Header], weights: Weights, names: dict[str, str]) -> None:
    """Report every tensor that is missing or does not fit, at once."""
    problems = []
    for name, (shape, dtype) in wanted.items():
        stored = weights.tensors[names[name]] if name in names else None
        if stored is None:
            problems.append(f"{name} is missing")
        elif stored.header.shape != shape:
            problems.append(
                f"{name} is {list(stored.header.shape)}, not {list(shape)}, in {stored.file.name}"
            )
        elif jnp.issubdtype(dtype, jnp.floating) != jnp.issubdtype(
            stored.header.dtype, jnp.floating
        ):
            problems.append(f"{name} is {stored.header.dtype}, not {dtype}, in {stored.file.name}")
    if problems:
        raise CourseError(
            f"The weights in {weights.entry} do not match the model: {first_few(problems, '; ')}. "
            "Check that they belong to this config or class."
        )

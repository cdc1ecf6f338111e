"""From a strategy's name to a mesh, and to a place on it for every array."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from helpers.data.loader import Batch, Share, take_share
from helpers.errors import CourseError
from helpers.models.trees import named_arrays
from helpers.runtime.devices import Devices, chosen_devices
from helpers.runtime.processes import to_host
from helpers.sharding.partitions import partition

STRATEGIES = ("data", "fsdp", "tensor", "fsdp+tensor")


@dataclass(frozen=True)
class Layout:
    """A (data, model) mesh. Batches are cut along "data"; with `fsdp`, so are the weights."""

    mesh: Mesh
    fsdp: bool

    def sharding(self, path: str, shape: tuple[int, ...]) -> NamedSharding:
        pieces = dict(self.mesh.shape) | ({} if self.fsdp else {"data": 1})
        return NamedSharding(self.mesh, partition(path, shape, pieces))

    def shardings(self, tree: Any) -> Any:
        """A sharding for each array of some weights or a `TrainState`. Shapes will do."""
        found = [self.sharding(path, np.shape(x)) for path, x in named_arrays(tree).items()]
        return jax.tree.unflatten(jax.tree.structure(tree), found)

    def place(self, tree: Any) -> Any:
        """Put each array on the mesh. One that is in its place already is not copied."""
        return jax.tree.map(put, tree, self.shardings(tree))

    def gather(self, params: Any) -> Any:
        """Inside `jit`: undo FSDP's cut, for as long as the weights are in use.

        Otherwise the compiler may leave the weights in pieces and move the activations, so that
        every device works on every row.
        """
        shardings = Layout(self.mesh, fsdp=False).shardings(params)
        return jax.lax.with_sharding_constraint(params, shardings)

    def place_batch(self, batch: Batch) -> Any:
        """Deal out a whole batch's rows, with empty ones added if they do not divide."""
        return self.place_share(take_share(batch, self.share))

    def place_share(self, rows: Batch) -> Any:
        """One batch across the mesh, made of the rows that each process gives for its `share`."""
        start, stop, parts = self.share

        def join(x: np.ndarray) -> jax.Array:
            each = len(x) // (stop - start)
            own = lambda index: x[(index[0].start or 0) - start * each :][:each]  # noqa: E731
            return jax.make_array_from_callback((each * parts, *x.shape[1:]), self.by_row, own)

        return {name: join(x) for name, x in rows.items()}

    @property
    def by_row(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("data"))

    @property
    def everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def share(self) -> Share:
        """The part of each batch that this process's devices work on."""
        local = set(self.mesh.local_devices)
        ours = [number for number, row in enumerate(self.mesh.devices) if local & set(row)]
        return Share(ours[0], ours[-1] + 1, len(self.mesh.devices))


def mesh_layout(model: nnx.Module, strategy: str, devices: Devices | None = None) -> Layout:
    """The layout for "data", "fsdp", "tensor" or "fsdp+tensor". Only the model's shapes are read.

    The "model" axis is as long as the attention heads allow. "tensor:2" makes it 2.
    """
    name, _, asked = check_strategy(strategy).partition(":")
    # A process's devices side by side: tensor parallelism talks the most, so it stays in a host.
    devices = sorted(chosen_devices(devices), key=lambda device: device.process_index)
    ways = _tensor_ways(model, name, asked, len(devices)) if "tensor" in name else 1
    grid = np.array(devices).reshape(-1, ways)
    # Auto: the compiler works out how to cut whatever we do not place ourselves.
    layout = Layout(Mesh(grid, ("data", "model"), axis_types=(AxisType.Auto,) * 2), "fsdp" in name)
    if layout.fsdp and len(grid) > 1:
        _check_that_fsdp_cuts(model, layout)
    return layout


def check_strategy(strategy: Any) -> str:
    name, colon, ways = str(strategy).partition(":")
    is_count = "tensor" in name and ways.isdecimal() and int(ways) > 0
    if name not in STRATEGIES or (colon and not is_count):
        raise CourseError(
            f"There is no mesh strategy {strategy!r}. Choose {', '.join(STRATEGIES)}, or name the "
            "number of devices that share a layer, as in tensor:2."
        )
    return strategy


def put(array: Any, sharding: NamedSharding) -> jax.Array:
    """Each of this process's devices gets its piece, and none ever holds more."""
    if isinstance(array, jax.Array) and array.sharding == sharding:
        return array
    whole = to_host(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])


def _tensor_ways(model: nnx.Module, name: str, asked: str, devices: int) -> int:
    configs = [part.config for _, part in nnx.iter_graph(model) if hasattr(part, "config")]
    heads = math.gcd(*(getattr(config, "num_attention_heads", 0) for config in configs))
    if not heads:
        raise CourseError(
            f"Tensor parallelism cuts the layers of GPT-2 and BERT, and {type(model).__name__} "
            "has neither inside. Use fsdp, which cuts any model."
        )
    possible = [x for x in range(2, devices + 1) if heads % x == devices % x == 0]
    if name != "tensor":  # leave FSDP something to cut
        possible = [x for x in possible if x < devices]
    ways = int(asked) if asked else max(possible, default=1)
    if ways in possible or (ways == 1 and (asked or devices == 1)):
        return ways
    remedy = f"Use {' or '.join([*(f'{name}:{x}' for x in possible), 'fsdp'])}"
    raise CourseError(
        "Tensor parallelism gives each device whole attention heads, so the number of devices that "
        f"share a layer has to divide both the {heads} heads and the {devices} device(s)"
        f"{'' if name == 'tensor' else ', and leave FSDP two groups or more'}. "
        f"{f'{asked} does not' if asked else 'Only 1 does'}. "
        f"{remedy if devices > 1 else 'On a CPU, pass devices=course.simulated'}."
    )


def _check_that_fsdp_cuts(model: nnx.Module, layout: Layout) -> None:
    matrices = {path: x for path, x in named_arrays(nnx.state(model)).items() if x.ndim > 1}
    whole = {p: x for p, x in matrices.items() if "data" not in layout.sharding(p, x.shape).spec}
    if sum(x.size for x in whole.values()) > sum(x.size for x in matrices.values()) / 2:
        path = max(whole, key=lambda path: whole[path].size)
        raise CourseError(
            f"FSDP cuts weights into {layout.mesh.shape['data']} equal pieces here, and most of "
            f"these do not divide: {path} is {list(whole[path].shape)}. Use a number of devices "
            "that divides the model's width, or the strategy data."
        )

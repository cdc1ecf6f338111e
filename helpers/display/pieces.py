"""Pictures of which device holds what."""

from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from helpers.display.plots import ORANGE
from helpers.errors import CourseError


def plot_pieces(axes: Axes, array: Any, labels: tuple[str, str] = ("rows", "columns")) -> None:
    """A JAX matrix, cut as it is stored. Each piece names its devices; the first's is coloured."""
    if getattr(array, "ndim", None) != 2 or not hasattr(array, "sharding"):
        raise CourseError("plot_pieces draws a JAX array with two axes.")
    (height, width), holders = array.shape, defaultdict(list)
    for device, (rows, columns) in array.sharding.devices_indices_map(array.shape).items():
        holders[range(height)[rows], range(width)[columns]].append(device.id)
    first = min(device.id for device in array.sharding.device_set)
    for (rows, columns), ids in holders.items():
        colour = to_rgba(ORANGE, 0.55) if first in ids else "#f1f1f1"
        corner, size = (columns.start, rows.start), (len(columns), len(rows))
        axes.add_patch(Rectangle(corner, *size, facecolor=colour, edgecolor="#555555"))
        text = (", " if len(columns) > width / 3 else "\n").join(map(str, sorted(ids)))
        if len(ids) == len(array.sharding.device_set) > 2:
            text = f"all {len(ids)} devices"
        middle = columns.start + len(columns) / 2, rows.start + len(rows) / 2
        axes.text(*middle, text, ha="center", va="center_baseline", fontsize=9)
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    axes.set(ylabel=f"{height:,} {labels[0]}", xlabel=f"{width:,} {labels[1]}")
    axes.spines[:].set(visible=True, color="#555555")

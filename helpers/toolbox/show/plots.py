"""The course's plots. Each draws on axes from `figure`, and a notebook shows the result."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.patches import Patch, Rectangle

from helpers._errors import CourseError
from helpers.toolbox.editions import gettext
from helpers.toolbox.show import fonts

# Okabe and Ito's colours, which people with colour blindness can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
GREY = "#b8b8b8"
PALETTE = [BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9", "#555555", "#c7b800"]


def figure(*titles: str, height: float = 3.0, width: float | None = None) -> Any:
    """A row of axes in the course's style, one for each title: a single one comes bare.

    It adds a font for Big5, GB 2312 and kana to the end of matplotlib's `font.family`. The `show_`
    views bring the same font.
    """
    fonts.add_to_matplotlib()
    shape = width or (6.5 if len(titles) == 1 else 9.5), height
    _, row = plt.subplots(
        1, len(titles), figsize=shape, dpi=90, layout="constrained", squeeze=False
    )
    for axes, title in zip(row[0], titles, strict=True):
        # The Chinese font has no bold, and a title that is half bold looks like a mistake.
        size, weight = (12, "normal") if re.search("[一-鿿]", title) else (11, "bold")
        axes.set_title(title, loc="left", fontsize=size, fontweight=weight)
        axes.set_prop_cycle(color=PALETTE)
        axes.spines[["top", "right"]].set_visible(False)
    return row[0, 0] if len(titles) == 1 else row[0]


def plot_bars(axes: Axes, values: Mapping[str, float], unit: str, digits: int = 0) -> None:
    """A labelled bar for each value, from the top down."""
    bars = axes.barh(list(values), list(values.values()), color=BLUE, height=0.65)
    axes.bar_label(bars, fmt=f"{{:,.{digits}f}}", padding=3)
    axes.set(xlabel=unit, xlim=(0, 1.12 * max(values.values()) or 1))
    axes.invert_yaxis()


def plot_stacks(axes: Axes, stacks: Mapping[str, Mapping[str, float]], unit: str) -> None:
    """A bar for each stack, divided into its named parts."""
    left = np.zeros(len(stacks))
    for part, colour in zip(next(iter(stacks.values())), [BLUE, GREY, *PALETTE[1:]], strict=False):
        widths = np.array([stack[part] for stack in stacks.values()])
        axes.barh(list(stacks), widths, left=left, label=part, color=colour, height=0.6)
        left += widths
    axes.set_xlabel(unit)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.locator_params(axis="x", nbins=6)
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def plot_attention(axes: Axes, weights: Any, labels: Sequence[str] | None = None) -> None:
    """A mask or attention weights [T,S], from white for 0 to dark blue for 1."""
    axes.imshow(np.asarray(weights, float), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if labels is not None:
        axes.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel=gettext("token looked at"), ylabel=gettext("token that looks"))
    axes.spines[:].set(visible=True, color=GREY)


def plot_blocks(axes: Axes, kinds: Any, names: Sequence[str], unit: str) -> None:
    """A strip for each block. `kinds` [blocks, places] indexes `names`. Padding is grey."""
    palette = iter(PALETTE)
    colours = [GREY if name == gettext("padding") else next(palette) for name in names]
    axes.pcolormesh(kinds, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(names) - 0.5)
    axes.hlines(range(1, len(kinds)), 0, len(kinds[0]), color="white", linewidth=3)
    axes.set(xlabel=unit, ylabel=gettext("block"), yticks=[], ylim=(len(kinds), 0))
    legend = [Patch(color=colour, label=name) for colour, name in zip(colours, names, strict=True)]
    axes.legend(handles=legend, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def plot_shards(axes: Axes, shards: Sequence[Mapping[str, int]], limit: float) -> None:
    """A bar for each file, cut into its tensors. `shards` and `limit` are in bytes."""
    kinds = {
        gettext("attention"): (r"att(n|ention)\.", BLUE),
        "MLP": (r"mlp\.", ORANGE),
        gettext("embeddings"): (r"w[tp]e\.|embeddings", GREEN),
        gettext("other"): ("", GREY),
    }
    longest = max(sum(shard.values()) for shard in shards)
    seen = {}
    for row, shard in enumerate(shards, 1):
        left = 0.0
        for name, size in shard.items():
            kind, colour = next((k, c) for k, (x, c) in kinds.items() if re.search(x, name))
            bar = axes.barh(row, size / 1e6, 0.7, left, color=colour, edgecolor="white", lw=0.7)
            if size > longest / 25:  # there is room for the layer's number, or else the name
                number = re.search(r"\.(\d+)\.", name)
                label = number[1] if number else name if size > longest / 4 else ""
                axes.bar_label(bar, [label], label_type="center", color="white", fontweight="bold")
            if size > longest / 200:
                seen[kind] = Patch(color=colour, label=kind)
            left += size / 1e6
    line = axes.axvline(limit / 1e6, color=RED, linestyle="--", label=gettext("the limit"))
    axes.set(xlabel="MB", ylabel=gettext("shard"), yticks=range(1, len(shards) + 1))
    axes.invert_yaxis()
    axes.legend(handles=[*seen.values(), line], frameon=False, bbox_to_anchor=(1, 1))


def plot_pieces(axes: Axes, array: Any, labels: tuple[str, str] | None = None) -> None:
    """A JAX matrix, cut as it is stored. Each piece names its devices; the first's is coloured."""
    if getattr(array, "ndim", None) != 2 or not hasattr(array, "sharding"):
        raise CourseError("plot_pieces draws a JAX array with two axes.")
    labels = labels or (gettext("rows"), gettext("columns"))
    (height, width) = array.shape
    holders = defaultdict(list)
    for device, (rows, columns) in array.sharding.devices_indices_map(array.shape).items():
        holders[range(height)[rows], range(width)[columns]].append(device.id)
    first = min(device.id for device in array.sharding.device_set)
    for (rows, columns), ids in holders.items():
        colour = to_rgba(ORANGE, 0.55) if first in ids else "#f1f1f1"
        corner = (columns.start, rows.start)
        size = (len(columns), len(rows))
        axes.add_patch(Rectangle(corner, *size, facecolor=colour, edgecolor="#555555"))
        text = (", " if len(columns) > width / 3 else "\n").join(map(str, sorted(ids)))
        if len(ids) == len(array.sharding.device_set) > 2:
            text = gettext("all {} devices").format(len(ids))
        middle = columns.start + len(columns) / 2, rows.start + len(rows) / 2
        axes.text(*middle, text, ha="center", va="center_baseline", fontsize=9)
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    axes.set(ylabel=f"{height:,} {labels[0]}", xlabel=f"{width:,} {labels[1]}")
    axes.spines[:].set(visible=True, color="#555555")

"""The geometry of the report's plots. The template draws it as SVG."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.sids.counts import Counts

BANDS = 16
FLOW_WIDTH = 900
FLOW_HEIGHT = 400
NODE_WIDTH = 26
RANK_WIDTH = 240
RANK_HEIGHT = 150


class Node(NamedTuple):
    level: int
    x: float
    y: float
    height: float
    band: int
    label: str


class Ribbon(NamedTuple):
    path: str
    level: int  # of the end whose colour it takes: the inner one
    band: int


class RankPlot(NamedTuple):
    line: str
    even: float  # the height of an equal share
    ticks: list[tuple[float, str]]


def _bands(counts: Array) -> Array:
    """Each code's band: equal numbers of codes, from the most used to the least."""
    bands = np.empty(len(counts), np.int64)
    bands[np.argsort(-counts, kind="stable")] = np.arange(len(counts)) * min(BANDS, len(counts)) // len(counts)
    return bands


def flow_plot(counts: Counts) -> tuple[list[Node], list[Ribbon]]:
    """Levels as columns of bands, each as tall as its items. Bands keep the plot readable at any number of codes."""
    bands = [_bands(level) for level in counts.levels]
    gap = 3
    step = (FLOW_WIDTH - NODE_WIDTH) / max(1, len(bands) - 1)
    scale = (FLOW_HEIGHT - gap * (BANDS - 1)) / max(level.sum() for level in counts.levels)
    nodes = []
    tops = []
    ribbons = []
    for level, (items, band) in enumerate(zip(counts.levels, bands, strict=True)):
        sizes = np.bincount(band, items)
        codes = np.bincount(band)
        tops.append((np.cumsum(sizes) - sizes) * scale + gap * np.arange(len(sizes)))
        for number, size in enumerate(sizes):
            label = f"{codes[number]:,} codes hold {size / max(sizes.sum(), 1):.1%} of the items"
            nodes.append(Node(level, level * step, tops[-1][number], size * scale, number, label))
    for level, links in enumerate(counts.links):
        upper, lower = np.divmod(links.keys, len(bands[level + 1]))
        cells = bands[level][upper] * BANDS + bands[level + 1][lower]
        flows = np.bincount(cells, links.items, BANDS**2).reshape(BANDS, BANDS) * scale
        left = level * step + NODE_WIDTH
        right = (level + 1) * step
        middle = (left + right) / 2
        for source, target in zip(*flows.nonzero(), strict=True):
            start = tops[level][source] + flows[source, :target].sum()
            end = tops[level + 1][target] + flows[:source, target].sum()
            width = flows[source, target]
            path = (
                f"M{left:.0f} {start:.1f}C{middle:.0f} {start:.1f} {middle:.0f} {end:.1f} {right:.0f} {end:.1f}"
                f"v{width:.1f}C{middle:.0f} {end + width:.1f} {middle:.0f} {start + width:.1f} "
                f"{left:.0f} {start + width:.1f}z"
            )
            ribbons.append(Ribbon(path, level, int(source)) if level % 2 else Ribbon(path, level + 1, int(target)))
    return nodes, sorted(ribbons, key=lambda ribbon: -ribbon.band)


def rank_plots(counts: Counts) -> list[RankPlot]:
    """Items a code against the code's rank, on one logarithmic scale for all levels."""
    decades = max(1, int(np.ceil(np.log10(max(level.max() for level in counts.levels) * 1.2))))

    def height(items: Array) -> Array:
        return np.asarray(RANK_HEIGHT * (1 - (np.log10(np.maximum(items, 0.5)) + 0.301) / (decades + 0.301)))

    ticks = [(float(height(np.array(10.0**power))), f"{10**power:,}") for power in range(decades + 1)]
    plots = []
    for level in counts.levels:
        across = np.arange(2 * RANK_WIDTH + 1) / 2
        ranks = np.minimum(across * len(level) // RANK_WIDTH, len(level) - 1).astype(int)
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, height(np.sort(level)[::-1][ranks]), strict=True))
        plots.append(RankPlot(line, float(height(np.array(level.mean()))), ticks))
    return plots

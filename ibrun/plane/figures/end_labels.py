"""The labels on the layers' last places in the plane."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun.plotting.style import GREY

TOGETHER = 0.02  # layers share a label only if all of them lie within this share of the axes' width and height

# Lengths in points.
_PLANE_SIZE = np.array([215, 190])  # about that of a small plane; the layout is not yet known when labels are placed
_LETTER_WIDTH = 5.5
_LINE_HEIGHT = 10
_MARKER_RADIUS = 2
# Where a label's centre may stand from its layer, best first. All but the first two get a line that leads there.
_OFFSETS = [(0, 11), (0, -11)]
_OFFSETS += [(across, side * far) for far in range(22, 120, 11) for side in (-1, 1) for across in (0, -22)]


def label_ends(axes: Axes, ends: pd.DataFrame) -> None:
    """Mark and number the layers' last places. Layers at one place share a label; those at the ceiling are hollow."""
    output_layer = ends.layer.max()
    ends = ends.dropna(subset=["mi_xt", "mi_ty"])  # an estimator may have no value for a layer
    _mark(axes, ends)

    places = ends[["mi_xt", "mi_ty"]].to_numpy(float)
    shares = (axes.transScale + axes.transLimits).transform(places)
    taken = [_box(point, 2 * _MARKER_RADIUS, 2 * _MARKER_RADIUS) for point in shares * _PLANE_SIZE]

    layers = ends.layer.to_numpy()
    for group in _groups(layers, shares):
        names = ["out" if layer == output_layer else f"L{layer}" for layer in layers[group]]
        text = names[0] if len(names) == 1 else f"{names[0]}–{names[-1]}"
        offset = _free_offset(shares[group].mean(axis=0) * _PLANE_SIZE, len(text) * _LETTER_WIDTH, taken)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        axes.annotate(
            text,
            xy=tuple(places[group].mean(axis=0)),
            xytext=offset,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=8,
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            arrowprops=None if offset in _OFFSETS[:2] else leader,
            zorder=6,
        )


def _mark(axes: Axes, ends: pd.DataFrame) -> None:
    """Put a dot on each layer, or a ring if it is at the ceiling."""
    at_ceiling = ends.at_ceiling.to_numpy(bool)
    solid = ends[~at_ceiling]
    hollow = ends[at_ceiling]
    axes.scatter(solid.mi_xt, solid.mi_ty, s=16, color="black", zorder=5)
    if len(hollow):
        axes.scatter(
            hollow.mi_xt, hollow.mi_ty, s=26, color="white", edgecolor="black", zorder=5, label="layer at the ceiling"
        )


def _groups(layers: NDArray[np.int64], shares: NDArray[np.float64]) -> list[list[int]]:
    """Gather the positions of consecutive layers that lie together. Their places are given as shares of the axes."""
    groups: list[list[int]] = []
    for position, layer in enumerate(layers):
        follows = position > 0 and layer == layers[position - 1] + 1
        if follows and np.ptp(shares[[*groups[-1], position]], axis=0).max() <= TOGETHER:
            groups[-1].append(position)
        else:
            groups.append([position])
    return groups


def _free_offset(point: NDArray[np.float64], width: float, taken: list[NDArray[np.float64]]) -> tuple[int, int]:
    """Find the best place for a label at which it covers no dot and no other label, and add it to ``taken``."""
    for offset in _OFFSETS:
        box = _box(point + offset, width, _LINE_HEIGHT)
        is_inside = 0 <= box[0, 1] <= _PLANE_SIZE[1] - _LINE_HEIGHT or offset == _OFFSETS[0]
        covers = any((box[0] < other[1]).all() and (other[0] < box[1]).all() for other in taken)
        if is_inside and not covers:
            taken.append(box)
            return offset
    return _OFFSETS[0]


def _box(centre: NDArray[np.float64], width: float, height: float) -> NDArray[np.float64]:
    """Return a rectangle's lower left and upper right corners."""
    half = np.array([width, height]) / 2
    return np.array([centre - half, centre + half])

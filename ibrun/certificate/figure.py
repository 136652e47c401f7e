"""Each classifier's certified error, beside its errors on the sample and on test rows."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ibrun.plotting.style import BLACK, BLUE, RED, SKY, legend_above, panels

ROOM_FOR_LABELS = 1.3  # times the longest bar
VACUOUS = 0.99  # such a bar may run off the axis, so that it does not squeeze the others


def percent_above(fraction: float) -> str:
    """Write a bound as a percentage. It is rounded up, so that the text is a bound too."""
    return f"{math.ceil(10_000 * fraction) / 100:.2f}%"


def draw_certificates(results: xr.Dataset, published_error: float | None) -> Figure:
    """Draw a bar for each classifier, with the best at the top."""
    figure, (axes,) = panels(1)
    results = results.sortby("certified_error")
    places = np.arange(results.sizes["classifier"])

    # The training error covers the start of the certified error's bar, so the rest is what complexity adds.
    certified = results.certified_error.values
    axes.barh(places, 100 * certified, color=SKY, label="certified error")
    axes.barh(places, 100 * results.training_error.values, color=BLUE, label="training error")

    if results.test_error.notnull().any():
        label = "true error" if results.attrs["exhaustive"] else "test error"
        axes.plot(100 * results.test_error.values, places, "D", color=BLACK, markeredgecolor="white", label=label)
    if published_error:
        label = f"published certificate ({published_error:.1%}, on pixels)"
        axes.axvline(100 * published_error, color=RED, linestyle="--", label=label)

    costs = zip(results.classifier.values, results.complexity_nats.values, strict=True)
    axes.set_yticks(places, [f"{name}\n{nats:,.0f} nats" for name, nats in costs])
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)

    # The axis goes on beyond the longest bar, but no error is above 100%.
    informative = certified[certified < VACUOUS]
    longest = informative.max() if len(informative) else 1
    end = 100 * ROOM_FOR_LABELS * max(longest, published_error or 0)
    axes.set_xlim(0, end)
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(end, 100)])
    axes.set(xlabel="error (% of examples)", ylabel="classifier, and its complexity")

    # A white box keeps a line from crossing a number.
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "bbox": {"color": "white", "pad": 1}}
    for place, error in enumerate(certified):
        if 100 * error < end:
            axes.annotate(percent_above(error), (100 * error, place), xytext=(5, 0), **style)
        else:
            axes.annotate(f"{percent_above(error)} →", (end, place), xytext=(-5, 0), ha="right", **style)

    legend_above(figure, [axes])
    return figure

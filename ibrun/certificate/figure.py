"""Each classifier's certified error, beside its errors on the sample and on test rows."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ibrun.plotting.style import BLACK, BLUE, RED, SKY, legend_above, panels

ROOM_FOR_LABELS = 1.3  # times the longest bar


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
    bars = axes.barh(places, 100 * certified, color=SKY, label="certified error")
    axes.barh(places, 100 * results.training_error.values, color=BLUE, label="training error")
    axes.bar_label(bars, [percent_above(error) for error in certified], padding=4, bbox={"color": "white", "pad": 0.5})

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
    end = ROOM_FOR_LABELS * max(100 * certified.max(), axes.dataLim.x1)
    axes.set_xlim(0, end)
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(end, 100)])
    axes.set(xlabel="error (% of examples)", ylabel="classifier, and its complexity")

    legend_above(figure, [axes])
    return figure

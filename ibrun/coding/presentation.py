"""The summary, table and figure of a description-length job."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun.plotting.captions import caption
from ibrun.plotting.rendering import Drawing
from ibrun.plotting.style import COLOURS, GREY, panels
from ibrun.plotting.tables import text_table
from ibrun.results.stored import stored_captions
from ibrun.runner.task import Summary

BITS_PER_KBIT = 1000
FIRST_WINDOW = 8  # The first window has as many labels as the first block of the doubling codes.
LINE_STYLES = {"prequential": "-", "doubling": "-", "switch": "--", "self_switch": "-."}  # These codes learn online.
CHOSEN_RING: dict[str, Any] = {"marker": "o", "linestyle": "none", "markersize": 9, "markerfacecolor": "none"}


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return the content of results.csv: a row for each code."""
    bits = results.codelength.values
    uniform_bits = results.sizes["example"] * np.log2(results.classes)
    return pd.DataFrame(
        {
            "code": results.code.values,
            "kbits": bits / BITS_PER_KBIT,
            "codelength_bits": bits,
            "ratio_to_uniform": bits / uniform_bits,
            "test_accuracy": results.test_accuracy.values,
            "mi_xy_lower_bound": results.mi_xy_lower_bound.values,
            "weight_information_bits": results.weight_information.values,
        }
    )


def summarise(results: xr.Dataset) -> Summary:
    """Return the content of summary.json: the number of labels, and each quantity by the codes' names."""
    by_code = table(results).set_index("code").drop(columns="kbits")
    return {"labels": results.sizes["example"]} | by_code.to_dict()


def describe(summary: Summary) -> str:
    """Return the summary as a table for the terminal."""

    def column(key: str, write: Callable[[float], str]) -> pd.Series:
        return pd.Series(summary[key], dtype=float).map(write, na_action="ignore")

    def kbits(bits: float) -> str:
        return f"{bits / BITS_PER_KBIT:,.3f}"

    shown = pd.DataFrame(
        {
            "kbits": column("codelength_bits", kbits),
            "of uniform": column("ratio_to_uniform", "{:.4f}".format),
            "test accuracy": column("test_accuracy", "{:.4f}".format),
            "I(X;Y) at least, bits": column("mi_xy_lower_bound", lambda bits: f"{bits:.3f}" if bits > 0 else "vacuous"),
            "in the weights, kbits": column("weight_information_bits", kbits),
        }
    )
    text = text_table(shown.reset_index(names="code"))

    if shown["test accuracy"].isna().all():
        text += "\nThere is no test accuracy, because every input was sent. For one, send fewer, as with sample=p85."
    return text


def sweep_row(summary: Summary) -> dict[str, Any]:
    """Return the job's line in a sweep's table: each code's length."""
    return {f"{code}_kbits": bits / BITS_PER_KBIT for code, bits in summary["codelength_bits"].items()}


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Draw the cost of the next label, each code's whole length, and a panel for the candidates of each switch."""
    switches = [name for name in LINE_STYLES if f"{name}_bits" in results]
    figure, grid = panels(2 + len(switches), size=(4.8, 3.6))

    _draw_label_costs(grid[0], results)
    _draw_lengths(grid[1], results)
    for axes, name in zip(grid[2:], switches, strict=True):
        _draw_candidates(axes, results, name)

    facts = {
        "dataset": stored_captions(results)["dataset"],
        "labels": f"{results.sizes['example']:,} labels",
        "classes": f"{results.classes} classes",
    }
    return {"description_length": Drawing(figure, caption([facts]))}


def _window_edges(labels: int) -> NDArray[np.int64]:
    """Return the edges of windows that double in length, which are the blocks of the doubling codes."""
    doubling = FIRST_WINDOW * 2 ** np.arange(labels.bit_length())
    return np.array([0, *doubling[doubling < labels], labels])


def _window_means(values: NDArray[Any], edges: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the mean of the values in each window."""
    return np.add.reduceat(values.astype(float), edges[:-1]) / np.diff(edges)


def _draw_label_costs(axes: Axes, results: xr.Dataset) -> None:
    """Draw the mean cost of a label in each window, for the codes that learn online."""
    labels = results.sizes["example"]
    edges = _window_edges(labels)
    drawn_edges = np.maximum(edges, 1)  # A logarithmic axis has no 0.

    axes.axhline(np.log2(results.classes), color=GREY, linestyle=":", label="uniform")
    for colour, (name, style) in zip(COLOURS, LINE_STYLES.items(), strict=False):
        if name in results.code:
            means = _window_means(results.label_bits.sel(code=name).values, edges)
            axes.stairs(means, drawn_edges, baseline=None, color=colour, linestyle=style, linewidth=1.5, label=name)

    axes.set(xscale="log", yscale="log", xlim=(1, max(labels, 2)))
    axes.set(xlabel="examples seen", ylabel="bits per label", title="The cost of the next label")
    axes.legend(loc="lower left")


def _draw_lengths(axes: Axes, results: xr.Dataset) -> None:
    """Draw each code's whole length as a bar, with the uniform length as a dotted line."""
    kbits = results.codelength.values / BITS_PER_KBIT
    uniform_kbits = results.sizes["example"] * np.log2(results.classes) / BITS_PER_KBIT

    bars = axes.barh(range(len(kbits)), kbits, tick_label=results.code.values, log=True)
    axes.axvline(uniform_kbits, color=GREY, linestyle=":")

    # A white box keeps the dotted line from crossing a number.
    numbers = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in kbits]
    axes.bar_label(bars, numbers, padding=3, bbox={"color": "white", "pad": 0.5})

    # The limits leave room for the shortest bar, and for the number beside the longest.
    axes.set(xlabel="kbits", xlim=(kbits.min() / 3, kbits.max() * 5), title="The whole message")
    axes.invert_yaxis()


def _draw_candidates(axes: Axes, results: xr.Dataset, name: str) -> None:
    """Draw what each candidate of a switch would pay in each block, with a ring around the chosen one."""
    edges = _window_edges(results.sizes["example"])
    block_ends = edges[1:]
    choices = results[f"{name}_choice"].values[edges[:-1]]

    for number, candidate in enumerate(results[f"{name}_candidate"].values):
        means = _window_means(results[f"{name}_bits"].values[number], edges)
        chosen = choices == number
        axes.plot(block_ends, means, ".-", color=COLOURS[number], label=str(candidate))
        axes.plot(block_ends[chosen], means[chosen], color=COLOURS[number], **CHOSEN_RING)
    axes.plot([], [], color=GREY, label="chosen", **CHOSEN_RING)

    axes.set(xscale="log", yscale="log", xlabel="examples seen by the block's end", ylabel="bits per label")
    axes.set_title(f"The candidates of {name}")
    axes.legend()

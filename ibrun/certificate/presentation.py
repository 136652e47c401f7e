"""The summary, table and figure of a certificate job."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from ibrun.plotting.captions import caption
from ibrun.plotting.rendering import Drawing
from ibrun.plotting.style import BLACK, BLUE, ORANGE, RED, SKY, legend_above, panels
from ibrun.plotting.tables import filled_columns, text_table
from ibrun.results.stored import stored_captions, stored_settings
from ibrun.runner.task import Summary

COLUMNS = [
    "certified_error",
    "training_error",
    "test_error",
    "held_out_bound",
    "complexity_nats",
    "picks",
    "compression_size",
    "examples",
]

# Bazinet, Zantedeschi and Germain 2026 certify this error on MNIST, by Pick-to-Learn with a convolutional network on
# 43,200 images and δ = 0.005. The figure is from the authors' notebook.
PUBLISHED_ERROR = 0.0292

ROOM_FOR_LABELS = 1.3  # The axis is this many times as long as the longest bar.
VACUOUS = 0.99  # A longer bar may run off the axis, so that it does not squeeze the others.

# Each classifier sees one of these representations of an image.
IMAGE_INPUTS = {
    "hand-made gradient histograms": ("picked", "linear", "radial"),
    "random convolutions of pixels": ("picked_conv",),
    "pixels": ("picked_pixels", "variational", "subspace", "compression", "two_part"),
}


def percent_above(fraction: float) -> str:
    """Write a bound as a percentage. It is rounded up, so that the text is a bound too."""
    return f"{math.ceil(10_000 * fraction) / 100:.2f}%"


def complexity(row: pd.Series) -> str:
    """Write what a classifier's certificate pays for: its picked examples, or the nats of its weights."""
    if pd.notna(row["picks"]):
        return f"{row['picks']:,.0f} picked"
    return f"{row['complexity_nats']:,.0f} nats"


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return the content of results.csv: a row for each classifier.

    Version 0.2.1 stored neither picks nor held-out bounds, and its results get empty columns for them here.
    """
    stored = [name for name in COLUMNS if name in results]
    return results[stored].to_dataframe().reindex(columns=COLUMNS).reset_index()


def _published_error(results: xr.Dataset) -> float | None:
    """Return the published certificate, if the job is the default one on MNIST."""
    settings = stored_settings(results)
    dataset = settings["dataset"]

    same_data = dataset.get("name") == "mnist" and not dataset["shuffle_labels"] and not dataset.get("label_noise")
    same_claim = results.sizes["example"] == 60_000 and settings["certificate"]["delta"] == 0.05
    return PUBLISHED_ERROR if same_data and same_claim else None


def _describe_priors(results: xr.Dataset) -> str:
    """Say what the features and the priors know."""
    scaling_rows = results.attrs["scaling_rows"]
    if scaling_rows:
        return f"features and priors see only the scale of {scaling_rows:,} uncounted rows"
    return "features and priors see no example"


def summarise(results: xr.Dataset) -> Summary:
    """Return the content of summary.json: the best certified classifier, and then every one."""
    rows = table(results).to_dict("records")
    best = min(rows, key=lambda row: row["certified_error"])

    summary = {name: best[name] for name in ("classifier", *COLUMNS)}
    summary["delta"] = stored_settings(results)["certificate"]["delta"]
    summary["priors"] = _describe_priors(results)
    summary["classifiers"] = rows

    if published := _published_error(results):
        summary["published_error"] = published
    return summary


def describe(summary: Summary) -> str:
    """Write the summary for the terminal."""
    rows = pd.DataFrame(summary["classifiers"], columns=["classifier", *COLUMNS])

    def column(key: str, write: Callable[[float], str]) -> pd.Series:
        return rows[key].astype(float).map(write, na_action="ignore")

    shown = pd.DataFrame(
        {
            "classifier": rows["classifier"],
            "certified error": column("certified_error", percent_above),
            "held-out bound": column("held_out_bound", percent_above),
            "training error": column("training_error", "{:.2%}".format),
            "test error": column("test_error", "{:.2%}".format),
            "complexity": rows.apply(complexity, axis=1),
        }
    )
    shown = filled_columns(shown)
    if not summary["examples"]:
        return f"{text_table(shown)}\n\nNothing is certified, because no example is left to count."

    lines = [
        text_table(shown),
        "",
        f"With chance at least 1 − {summary['delta']:g}, the {summary['classifier']} classifier errs on at most "
        f"{percent_above(summary['certified_error'])} of new examples.",
        f"This takes the {summary['examples']:,} counted examples to be independent draws. The {summary['priors']}.",
    ]
    if "held-out bound" in shown:
        lines.append("For comparison, each held-out bound is the Clopper–Pearson bound from the test rows.")
    if "published_error" in summary:
        lines.append(
            f"Published: {PUBLISHED_ERROR:.2%} for a convolutional network on pixels (Bazinet, Zantedeschi and Germain "
            "2026).\nOur picked, linear and radial classifiers have hand-made features, which is prior knowledge."
        )
    return "\n".join(lines)


def sweep_row(summary: Summary) -> dict[str, Any]:
    """Return the job's line in a sweep's table: its best certified classifier."""
    return {name: summary.get(name) for name in ("classifier", *COLUMNS)}


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Return the job's one figure."""
    facts = {
        "dataset": stored_captions(results)["dataset"],
        "examples": f"{results.sizes['example']:,} examples",
        "bound": f"δ = {stored_settings(results)['certificate']['delta']:g} for all certificates together",
        "priors": _describe_priors(results),
    }
    if results.attrs["distinct_rows"] < results.sizes["example"]:
        facts["copies"] = f"valid also if only {results.attrs['distinct_rows']:,} of them are not copies"
    if results.attrs["images"]:
        for inputs, users in IMAGE_INPUTS.items():
            if names := [name for name in users if name in results.classifier.values]:
                facts[inputs] = f"{', '.join(names)}: on {inputs}"

    figure = _draw_bars(table(results), bool(results.attrs["exhaustive"]), _published_error(results))
    return {"certificate": Drawing(figure, caption([facts]))}


def _draw_bars(table: pd.DataFrame, exhaustive: bool, published_error: float | None) -> Figure:
    """Draw a bar for each row of a job's table, with the best classifier at the top."""
    figure, (axes,) = panels(1)
    table = table.sort_values("certified_error", kind="stable")
    places = np.arange(len(table))

    # The training error covers the start of the certified error's bar, so the rest is what complexity adds.
    certified = table["certified_error"].to_numpy()
    axes.barh(places, 100 * certified, color=SKY, label="certified error")
    axes.barh(places, 100 * table["training_error"], color=BLUE, label="training error")

    if table["test_error"].notna().any():
        label = "true error" if exhaustive else "test error"
        axes.plot(100 * table["test_error"], places, "D", color=BLACK, markeredgecolor="white", label=label)
    if table["held_out_bound"].notna().any():
        # This marker stands below the middle of its bar, clear of the test error and the certificate's number.
        marker: dict[str, Any] = {"color": ORANGE, "markeredgecolor": BLACK, "markersize": 7}
        axes.plot(100 * table["held_out_bound"], places + 0.25, "^", label="held-out bound", **marker)
    if published_error:
        label = f"published certificate ({published_error:.2%}, on pixels)"
        axes.axvline(100 * published_error, color=RED, linestyle="--", label=label)

    axes.set_yticks(places, [f"{row['classifier']}\n{complexity(row)}" for _, row in table.iterrows()])
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)

    # The axis goes on beyond the longest bar, but no error is above 100%.
    informative = certified[certified < VACUOUS]
    longest = informative.max() if len(informative) else 1
    end = 100 * ROOM_FOR_LABELS * max(longest, *table["held_out_bound"].dropna(), published_error or 0)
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

"""The summary, tables and captions of a generalisation-bounds job."""

import json
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.bounds import figures
from ibrun.bounds.figures import VACUOUS
from ibrun.bounds.population import share_in_sample
from ibrun.plotting.captions import SEPARATOR, caption
from ibrun.plotting.intervals import ENDS, Interval
from ibrun.plotting.rendering import Drawing
from ibrun.plotting.tables import text_table
from ibrun.results.stored import stored_captions, stored_settings
from ibrun.runner.task import Summary

# Each bound is compared with the gap of the networks that it is about.
GAPS = {
    "prediction_bound": "prediction_gap",
    "prediction_pooled_bound": "prediction_gap",
    "loss_difference_bound": "prediction_gap",
    "variance_bound": "sgld_gap",
    "lipschitz_bound": "sgld_gap",
    "neu_bound": "sgd_gap",
}

# Harutyunyan et al. 2021 give these values for MNIST's 4 against 9, after 200 epochs.
PUBLISHED = pd.DataFrame(
    {"size": [75, 250, 1000, 4000], "gap": [0.089, 0.036, 0.016, 0.008], "bound": [0.243, 0.107, 0.047, 0.026]}
)
PUBLISHED_NETWORK = "four convolutions of 32, 32, 64 and 256 channels with batch normalisation, then 128 ReLU units"


class Section(NamedTuple):
    """One table of the summary, which has a row for each combination of its ``dimensions``.

    The table holds the variables whose names start with the ``prefixes``. A sweep's table shows the ``headlines``.
    """

    heading: str
    dimensions: tuple[str, ...]
    prefixes: tuple[str, ...]
    headlines: tuple[str, ...]


SECTIONS = {
    "prediction": Section(
        heading="Prediction-based bound (bound: plug-in estimate, which can be too low or too high)",
        dimensions=("size",),
        prefixes=("prediction_",),
        headlines=("prediction_gap", "prediction_bound", "prediction_pooled_bound"),
    ),
    "losses": Section(
        heading="Bound on the same gap from the pairs' losses (estimate, with all pairs pooled)",
        dimensions=("size",),
        prefixes=("loss_difference_",),
        headlines=("loss_difference_bound",),
    ),
    "sgld": Section(
        heading="SGLD (variance: estimate; Lipschitz: closed form)",
        dimensions=("size", "noise"),
        prefixes=("sgld_", "variance_", "lipschitz_"),
        headlines=("sgld_gap", "variance_bound", "lipschitz_bound"),
    ),
    "sgd": Section(
        heading="Plain SGD, Neu et al. (estimates)",
        dimensions=("size", "sigma"),
        prefixes=("sgd_", "neu_"),
        headlines=("sgd_gap", "neu_bound"),
    ),
    "guessing": Section(
        heading="Guessing game (information: estimate from below, bits)",
        dimensions=("size", "game_noise"),
        prefixes=("guess_",),
        headlines=("guess_information",),
    ),
}

# A table's heading makes these prefixes needless in its columns.
NEEDLESS_PREFIXES = ("guess_", "game_", "sgld_", "sgd_", "neu_", "prediction_")
# The terminal has room for the intervals of these variables only.
SUFFIXES_WITH_INTERVALS = ("_gap", "_bound", "_information")
# The terminal shows each remark under the table that has its variable.
REMARKS = {
    "prediction_pooled_bound": "pooled_bound estimates the same bound from above, however rare the errors are.",
    "loss_difference_bound": "It is computed from errors on unseen examples, so it only restates the gap.",
    "neu_output": "Where output is near the gap, noise has erased the weights and the bound only restates the gap.",
}


def _published(results: xr.Dataset) -> pd.DataFrame:
    """Return the published values for the sizes that were run, if the task is the paper's."""
    config = stored_settings(results)
    dataset = config["dataset"]
    classes = sorted(config["bounds"]["classes"] or [])

    true_labels = not (dataset["shuffle_labels"] or dataset.get("label_noise"))
    same_task = dataset.get("name") == "mnist" and true_labels and classes == ["4", "9"]
    sizes = results["size"].values.tolist() if same_task and "prediction_bound" in results else []
    return PUBLISHED[PUBLISHED["size"].isin(sizes)]


def _describe_population(results: xr.Dataset) -> str:
    """Say what the population is, and how means over it were taken."""
    rows = results.attrs["population_rows"]
    if results.attrs["exhaustive"]:
        text = f"Population: all {rows:,} inputs"
    else:
        share = share_in_sample(rows, examples=int(results["size"][-1]))
        text = f"Population: the {rows:,} training rows stand in for it (the largest sample holds {share:.0%} of them)"

    reference_rows = stored_settings(results)["bounds"]["reference_rows"]
    if rows > reference_rows:
        text += f", averaged over random draws of {reference_rows:,}"
    return text


def count_below_gap(bound: xr.DataArray, gap: xr.DataArray) -> int:
    """Count the cells in which the bound's interval lies wholly below that of |gap|."""
    gap_low = gap.sel(estimate="low", drop=True)
    gap_high = gap.sel(estimate="high", drop=True)
    least_absolute_gap = np.maximum(gap_low, -gap_high)
    return int((bound.sel(estimate="high", drop=True) < least_absolute_gap).sum())


def _section_rows(results: xr.Dataset, section: Section) -> list[dict[str, Any]]:
    """Return a section's values at the last epoch, with a row for each sample size and level of noise."""
    names = [str(name) for name in results.data_vars if str(name).startswith(section.prefixes)]
    if not names:
        return []

    rows = []
    for cell in product(*(results[dimension].values.tolist() for dimension in section.dimensions)):
        row = dict(zip(section.dimensions, cell, strict=True))
        values = results.isel(epoch=-1).sel(row)
        for name in names:
            row |= Interval(*values[name].values.tolist()).columns(name)
            if name in GAPS:
                row[f"{name}_vacuous"] = row[name] >= VACUOUS
        rows.append(row)
    return rows


def summarise(results: xr.Dataset) -> Summary:
    """Return the content of summary.json."""
    bounds_and_gaps = [(results[bound], results[gap]) for bound, gap in GAPS.items() if bound in results]
    summary = {
        "epoch": int(results.epoch[-1]),
        "shown_size": figures.middle(results, "size"),
        "networks": int(results.attrs["networks"]),
        "population": _describe_population(results),
        "refused": json.loads(results.attrs["refused"]),
        "values_checked": sum(int((bound - gap).sel(estimate="high").count()) for bound, gap in bounds_and_gaps),
        "values_below_gap": sum(count_below_gap(bound, gap) for bound, gap in bounds_and_gaps),
    }

    for key, section in SECTIONS.items():
        if rows := _section_rows(results, section):
            summary[key] = rows

    published = _published(results)
    if len(published):
        summary["published"] = {
            "network": PUBLISHED_NETWORK,
            "our_network": stored_captions(results)["architecture"].replace(SEPARATOR, ", "),
            "values": published.to_dict("records"),
        }
    return summary


def _cell_text(row: dict[str, Any], name: str) -> str:
    """Write one value of a summary's row for the terminal."""
    if f"{name}_low" not in row:  # The cell holds a sample size or a level of noise.
        return f"{row[name]:g}"

    interval = Interval.of(row, name)
    if row.get(f"{name}_vacuous"):
        return f"{interval.value:.3g} vacuous"

    if interval.low == interval.high or not name.endswith(SUFFIXES_WITH_INTERVALS):
        interval = Interval(interval.value)
    return interval.text(digits=3)


def _section_table(rows: list[dict[str, Any]]) -> str:
    """Lay out a section's rows for the terminal."""
    columns = {}
    for name in rows[0]:
        if not name.endswith((*ENDS, "_vacuous")):
            heading = name.partition("_")[2] if name.startswith(NEEDLESS_PREFIXES) else name
            columns[heading] = [_cell_text(row, name) for row in rows]
    return text_table(pd.DataFrame(columns))


def describe(summary: Summary) -> str:
    """Write the summary for the terminal."""
    paragraphs = [[f"{summary['networks']:,} networks, at epoch {summary['epoch']:,}. {summary['population']}."]]

    # A table with levels of noise has room for one sample size.
    for key, section in SECTIONS.items():
        if key in summary:
            rows = [row for row in summary[key] if len(section.dimensions) == 1 or row["size"] == summary["shown_size"]]
            remarks = [remark for name, remark in REMARKS.items() if name in rows[0]]
            paragraphs.append([section.heading, _section_table(rows), *remarks])

    if "published" in summary:
        published = summary["published"]
        paragraphs.append(
            [
                "Published (Harutyunyan et al. 2021; bound: plug-in estimate)",
                text_table(pd.DataFrame(published["values"])),
                f"Their network: {published['network']}.",
                f"Ours: {published['our_network']}.",
            ]
        )

    closing = [f"The {part} bound is refused. {reason}" for part, reason in summary["refused"].items()]
    if summary["values_checked"]:
        closing.append(
            f"{summary['values_below_gap']} of {summary['values_checked']:,} bound values lie below the gap "
            "beyond their 95% intervals."
        )
    return "\n\n".join("\n".join(lines) for lines in [*paragraphs, closing] if lines)


def sweep_row(summary: Summary) -> dict[str, Any]:
    """Return the job's line in a sweep's table: the last epoch, the middle size and each part's lowest noise."""
    row = {"size": summary["shown_size"]}
    for key, section in SECTIONS.items():
        rows = [found for found in summary.get(key, []) if found["size"] == row["size"]]
        for name in section.headlines:
            if rows and name in rows[0]:
                row |= {name + end: rows[0][name + end] for end in ("", *ENDS)}
    return row


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return the content of results.csv: a row for each quantity, sample size, epoch and level of noise."""
    frames = []
    for name, values in results.data_vars.items():
        frame = values.to_dataset("estimate").to_dataframe().reset_index()
        frame = frame.rename(columns={"sigma": "noise", "game_noise": "noise"})
        vacuous = frame["value"] >= VACUOUS if name in GAPS else None
        frames.append(frame.assign(quantity=name, vacuous=vacuous))

    columns = ["quantity", "size", "epoch", "noise", "value", "low", "high", "vacuous"]
    return pd.concat(frames).reindex(columns=columns)


def _caption(results: xr.Dataset, *details: str) -> str:
    """Write the line under a figure. ``details`` say how many networks lie behind its values, and the like."""
    settings = stored_settings(results)
    options = stored_captions(results)
    classes = settings["bounds"]["classes"]
    batch = settings["batch"]["size"]

    facts = {
        "dataset": options["dataset"],
        "classes": f"classes {', '.join(classes)}" if classes else "",
        "population": _describe_population(results),
        "architecture": options["architecture"],
        "objective": options.get("objective", ""),
        "optimizer": options["optimizer"],
        "batch": f"batch {batch}" if batch else "full batch",
        "details": SEPARATOR.join(details),
        "bands": "bands: 95% intervals",
    }
    return caption([facts])


def draw(results: xr.Dataset) -> dict[str, Drawing]:
    """Draw the overview, and a figure for each part that has levels of noise."""
    settings = stored_settings(results)
    bounds = settings["bounds"]
    published = _published(results)

    details = [f"{results.attrs['networks']:,} networks in all"]
    if "prediction_bound" in results:
        details.append(f"prediction-based: {bounds['pair_draws']} draws of the pairs × {bounds['coin_draws']} networks")
    if len(published):
        details.append(f"published network: {PUBLISHED_NETWORK}")
    overview = figures.overview(results, json.loads(results.attrs["refused"]), published)
    drawings = {"generalization_bounds": Drawing(overview, _caption(results, *details))}

    networks = f"{settings['repeats']} networks for each value"
    if "sgld_gap" in results:
        drawings["sgld_bounds"] = Drawing(figures.langevin(results), _caption(results, networks))
    if "neu_bound" in results:
        drawings["sgd_bound"] = Drawing(figures.neu(results), _caption(results, networks))

    if "guess_information" in results:
        games = f"{bounds['games']} games of {bounds['game_networks']} networks"
        drawings["guessing_game"] = Drawing(figures.guessing(results), _caption(results, games))

    return drawings

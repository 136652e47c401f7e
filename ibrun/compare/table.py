"""The tables that compare jobs' outcomes and settings, and their text for the terminal."""

import math
import textwrap

import pandas as pd
import xarray as xr

from ibrun.compare.figures import bounds_remark, is_plane_sweep, layer_columns
from ibrun.options.building import SOURCE, TARGET
from ibrun.options.settings import as_typed, flatten
from ibrun.plane import phases
from ibrun.plane.analysis import network_table
from ibrun.plotting.intervals import Interval, confidence_interval, welch
from ibrun.plotting.tables import readable, text_table, text_width
from ibrun.results.index import Entry, short_names
from ibrun.results.run import Run
from ibrun.runner.task import Summary, presentation_of

_ABSENT = "-"  # This stands for a key that a job does not take.
_SWITCHED_OFF = {_ABSENT, "null", "[]", "0.0", "false"}  # A key at such a value has the same effect as an absent key.

# A plane sweep's text starts with a block of these columns, each with its heading and its decimals.
_LEARNING = {
    "train_accuracy": ("train", 3),
    "test_accuracy": ("test", 3),
    "generalization_gap": ("gap", 3),
    "transition_epoch": ("transition", None),
    "onset_epoch": ("onset", None),
}
# Each of these quantities gets a block with a column for each layer.
_BY_LAYER = {
    "compressed_bits": ("Bits compressed", 2),
    "mi_xt": ("Final I(X;T), bits", 2),
    "mi_ty": ("Final I(T;Y), bits", 3),
}
_MOST_JOBS_BY_LAYER = 16  # With more jobs, the blocks by layer would push the first block off the screen.


def outcome_table(jobs: list[Entry], summaries: dict[str, Summary]) -> pd.DataFrame:
    """Make the table of ``comparison.csv``, with a row for each job that has a summary."""
    rows = []
    for job in jobs:
        if job.folder in summaries:
            summary = summaries[job.folder]
            swept = {
                key: as_typed(value) if isinstance(value, bool) else value for key, value in job.coordinates.items()
            }
            rows.append(swept | presentation_of(summary["task"]).sweep_row(summary) | {"folder": job.folder})

    # A deeper network's further layers would otherwise come after the folder.
    table = pd.DataFrame(rows)
    return table[sorted(table, key=lambda name: name == "folder")]


def differing_settings(jobs: dict[str, Run]) -> pd.DataFrame:
    """Return a row for each key whose value is not the same in all jobs, with a column for each job's label."""
    values = [_typed_settings(job) for job in jobs.values()]
    rows = []
    for key in dict.fromkeys(key for own in values for key in own):
        found = [own.get(key, _ABSENT) for own in values]
        is_off = _ABSENT in found and set(found) <= _SWITCHED_OFF
        if len(set(found)) > 1 and not is_off:
            rows.append([key, *found])

    # The same settings may have met an edited file, or another version of ibrun.
    for name, attribute in (("data checksum", "data_checksum"), ("ibrun version", "ibrun_version")):
        found = [str(job.results.attrs[attribute]) for job in jobs.values()]
        if len(set(found)) > 1:
            rows.append([name, *(text[:12] for text in found)])
    return pd.DataFrame(rows, columns=["differing setting", *jobs])


def _typed_settings(job: Run) -> dict[str, str]:
    """Return a job's settings as a user would type them, so that the option of a group is under the group's name."""
    typed = {}
    for key, value in flatten(job.settings).items():
        name = key.removesuffix(".name").removesuffix(f".{TARGET}").replace(f".{SOURCE}", " code")
        typed[name] = " ".join(as_typed(value).split())  # A recorded model's description has several lines.
    return typed


def outcome_differences(jobs: dict[str, Run]) -> pd.DataFrame:
    """Return a row for each outcome of each later plane job: its mean over networks minus the first job's.

    Network i of a job draws its sample, weights and batches from (seed, i), and from nothing else. So if two jobs have
    one seed, their networks of equal number are dependent and form a pair, whatever else differs between the jobs.
    Epochs are compared by their means, although ``comparison.csv`` gives medians.
    """
    (baseline, first), *others = jobs.items()
    first_seed = first.settings.get("seed")  # A recording has no seed.
    first_outcomes = _outcomes(first.results)

    rows = []
    for label, job in others:
        paired = first_seed is not None and job.settings.get("seed") == first_seed
        for outcome, values in _outcomes(job.results).items():
            difference, counts = mean_difference(first_outcomes[outcome], values, paired)
            if min(counts):
                row = {"run": label, "baseline": baseline, "outcome": outcome} | difference.columns("difference")
                rows.append(row | {"paired": paired, "networks": counts[1], "baseline_networks": counts[0]})
    return pd.DataFrame(rows)


def mean_difference(first: pd.Series, second: pd.Series, paired: bool) -> tuple[Interval, tuple[int, int]]:
    """Return the mean of ``second`` minus that of ``first``, and how many networks of each went into it.

    Both are indexed by network, with NaN for a missing value. If they are ``paired``, the units are the pairs in which
    both networks have a value, and the interval is Student's t over their differences. Otherwise it is Welch's.
    """
    if paired:
        differences = (second - first).dropna()
        return confidence_interval(differences), (len(differences), len(differences))
    return welch(first.dropna(), second.dropna()), (int(first.count()), int(second.count()))


def _outcomes(results: xr.Dataset) -> pd.DataFrame:
    """Return the outcomes of each network that did not diverge, under their names in ``comparison.csv``."""
    table = network_table(results).set_index("network").query("diverged_at.isna()")
    table = table.assign(generalization_gap=table.train_accuracy - table.test_accuracy)

    # An event that most networks lack says nothing about the job.
    for name in ("transition_epoch", "onset_epoch"):
        if not phases.is_common(table[name].count(), len(table)):
            table[name] = math.nan

    by_layer = [
        f"{which}_{name}" for which in ("output", "last_hidden") for name in ("mi_xt", "mi_ty", "compressed_bits")
    ]
    return table[[*_LEARNING, *by_layer]].astype(float)


def sweep_text(table: pd.DataFrame, keys: list[str], width: int) -> str:
    """Lay out a sweep's table in lines of at most ``width`` characters, unless a single column is wider.

    Args:
        table: The table of ``comparison.csv``.
        keys: Its columns that hold the swept keys. Each block repeats them, or a number in their place.
        width: The terminal's width.
    """
    outcomes = table.drop(columns=[*keys, "folder"])
    blocks = _plane_blocks(outcomes) if is_plane_sweep(outcomes) else {"": readable(outcomes, intervals=False)}

    # A key keeps its group if an outcome has its short name.
    taken = {name for block in blocks.values() for name in block}
    names = [key if name in taken else name for key, name in zip(keys, short_names(keys), strict=True)]
    jobs = readable(table[keys]).set_axis(names, axis=1)
    if not keys or text_width(jobs) > width // 2:
        blocks = {"Jobs": jobs} | blocks
        jobs = pd.DataFrame({"job": range(1, len(table) + 1)})

    paragraphs = []
    for title, block in blocks.items():
        text = text_table(pd.concat([jobs, block], axis=1))
        if max(map(len, text.splitlines())) > width:  # Pandas wraps the columns, and repeats the index in each part.
            indexed = readable(block).set_axis(pd.MultiIndex.from_frame(jobs))
            wrapped = indexed.to_string(line_width=width, sparsify=False)
            text = "\n".join(line.rstrip(" \\") for line in wrapped.splitlines())
        paragraphs.append(f"{title}\n{text}" if title else text)
    if remark := bounds_remark(outcomes):
        paragraphs.append(textwrap.fill(f"Here {remark}.", width))
    return "\n\n".join(paragraphs)


def _plane_blocks(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Sort a plane sweep's outcomes into blocks of text, by their titles."""
    learning = pd.DataFrame({heading: _cells(table[name], digits) for name, (heading, digits) in _LEARNING.items()})
    for name in ("diverged", "not_learned"):
        if table[name].any():
            learning[name.replace("_", " ")] = table[name]
    blocks = {"Accuracy, and the epochs of the phases": learning}

    if len(table) > _MOST_JOBS_BY_LAYER:
        learning["last hidden"] = _cells(table.last_hidden_compressed_bits, 2)
        learning["output"] = _cells(table.output_compressed_bits, 2)
        return {"Accuracy, the epochs of the phases, and bits compressed": learning}

    for quantity, (title, digits) in _BY_LAYER.items():
        columns = layer_columns(table, quantity)
        blocks[title] = pd.DataFrame({name: _cells(table[column], digits) for name, column in columns.items()})
        if quantity == "mi_xt" and (table.layers_at_ceiling != "").any():
            blocks[title]["at ceiling"] = table.layers_at_ceiling
    return blocks


def _cells(values: pd.Series, digits: int | None) -> pd.Series:
    """Write numbers with so many decimals, or leave them as they are."""
    return values if digits is None else values.map(f"{{:z.{digits}f}}".format, na_action="ignore")


def settings_text(differences: pd.DataFrame) -> str:
    """Lay the differing settings out for the terminal. A long value is cut here, but not in the file."""
    if differences.empty:
        return "The settings are the same."
    return text_table(differences.map(lambda text: text if len(text) <= 40 else f"…{text[-40:]}"))


def differences_text(differences: pd.DataFrame) -> str:
    """Lay out each job's differences from the first, with their intervals and their numbers of networks."""
    blocks = []
    for label, rows in differences.groupby("run", sort=False):
        first = rows.iloc[0]
        method = "paired by network, as they share a seed" if first.paired else "not paired, as they share no seed"
        cells = [_difference_cells(row) for _, row in rows.iterrows()]
        blocks.append(f"{label} minus {first.baseline}, {method}:\n{text_table(pd.DataFrame(cells))}")
    return "\n\n".join(blocks)


def _difference_cells(row: pd.Series) -> dict[str, str]:
    """Write one row of the differences as text."""
    digits = 1 if row.outcome.endswith("_epoch") else 3
    cells = {"outcome": row.outcome, "mean difference [95% interval]": Interval.of(row, "difference").text(digits)}
    if row.paired:
        return cells | {"pairs": str(row.networks)}
    return cells | {"networks": f"{row.networks} and {row.baseline_networks}"}

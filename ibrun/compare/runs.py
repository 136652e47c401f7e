"""``ibrun compare``: finished runs from different folders, over one another."""

import os
from pathlib import Path

import pandas as pd

from ibrun.compare.figures import bounds_remark, is_plane_sweep, outcome_caption, outcomes
from ibrun.compare.table import differing_settings, outcome_differences
from ibrun.errors import UserError
from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures.overlays import learning_overlay, planes_overlay, snr_overlay, with_alike_gradients
from ibrun.plane.runs import as_run, job_label
from ibrun.plotting.intervals import Interval
from ibrun.plotting.rendering import Drawing, figure_files, render
from ibrun.plotting.settings import drawing_with, figure_settings
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes, text_table
from ibrun.results.files import Files, locked
from ibrun.results.index import Index, OutputFolder, checksum, slug
from ibrun.results.load import RUN, Placed, by_name, open_jobs
from ibrun.results.stored import RESULTS, stored_settings
from ibrun.runner.job import CommandSettings
from ibrun.runner.job_files import presentation_of

MOST_JOBS = 16  # more colours than this cannot be told apart
_WIDEST_CELL = 40  # characters
SETTINGS_TABLE = "settings.csv"
OUTCOMES_TABLE = "comparison.csv"
DIFFERENCES_TABLE = "differences.csv"
_FIGURES = ("information_plane", "gradient_snr", "learning_curves", "outcomes")
_PRINTED = ("networks", "test_accuracy", "transition_epoch", "onset_epoch", "output_mi_xt", "output_mi_ty")


def compare_folders(command: str, folders: list[Path], experiment: str | None, settings: CommandSettings) -> None:
    """Write the tables and figures that compare the jobs of these folders, and print the tables."""
    named = by_name(folders)
    output = _output_folder(settings.output, list(named), [Path(path) for path in named.values()])
    with drawing_with(settings.figure):
        _check_output(output)
        jobs = _labelled(open_jobs(named, experiment))
        differing = differing_settings(jobs)
        found = _outcome_table(jobs)
        is_plane = is_plane_sweep(found)

        files = {SETTINGS_TABLE: csv_bytes(differing), OUTCOMES_TABLE: csv_bytes(found)}
        if is_plane:
            differences = outcome_differences(jobs)
            files[DIFFERENCES_TABLE] = csv_bytes(differences)
        if figure_settings().formats:
            files |= _draw(jobs, found)

    with locked(output):
        folder = OutputFolder(output)
        _check_no_run(folder)  # another command may have started here meanwhile
        folder.index = Index(command, [], files=folder.index.files)
        folder.write(files)

    print(_settings_text(differing), end="\n\n")
    print(text_table(found[[RUN, *_PRINTED]] if is_plane else found.drop(columns="folder"), intervals=False))
    if is_plane and len(differences):
        print(f"\n{_differences_text(differences)}")
        if bounds_remark(found):
            print(f"Note that {bounds_remark(found)}. A difference of bounds is no bound.")
    print(f"Files are in {os.path.normpath(output)}")


def _settings_text(differences: pd.DataFrame) -> str:
    """Lay the differing settings out for the terminal. A long value is cut here, and whole in the file."""
    if differences.empty:
        return "The settings are the same."
    return text_table(differences.map(lambda text: text if len(text) <= _WIDEST_CELL else f"…{text[-_WIDEST_CELL:]}"))


def _differences_text(differences: pd.DataFrame) -> str:
    """Lay out each job's differences from the first, with their intervals and what those were taken over."""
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


def _output_folder(typed: str | None, names: list[str], folders: list[Path]) -> Path:
    """Choose where to write. Folders that have the same names and lie elsewhere get another comparison."""
    if typed is not None:
        return Path(typed).expanduser()
    identity = checksum(repr([str(folder) for folder in folders]).encode())[:6]
    return Path("outputs") / f"{slug(','.join(['compare', *names]))}-{identity}"


def _check_output(output: Path) -> None:
    """Refuse a folder in which the comparison would replace something."""
    folder = OutputFolder(output)
    _check_no_run(folder)
    figures = [name for stem in _FIGURES for name in figure_files(stem)]
    folder.check_free([SETTINGS_TABLE, OUTCOMES_TABLE, DIFFERENCES_TABLE, *figures])


def _check_no_run(folder: OutputFolder) -> None:
    """Refuse a folder whose index or figures belong to a run."""
    if folder.index.sweeps or (folder.path / RESULTS).exists():
        raise UserError(f"{folder.path} holds a run's results. Give the comparison a folder of its own: output=DIR.")


def _labelled(opened: list[Placed]) -> dict[str, Placed]:
    """Keep each job once, under a label of its own, and refuse too few or too many."""
    first_at: dict[str, Placed] = {}
    for job in opened:
        first_at.setdefault(job.folder, job)
    jobs = list(first_at.values())

    if len(jobs) < 2:
        raise UserError("There is only one job to compare. Give two or more: ibrun compare DIR DIR.")
    if len(jobs) > MOST_JOBS:
        raise UserError(
            f"These folders hold {len(jobs)} jobs, and a comparison shows at most {MOST_JOBS}. "
            "Name some of the jobs' own folders."
        )
    return {job_label(job.coordinates): job for job in jobs}


def _outcome_table(jobs: dict[str, Placed]) -> pd.DataFrame:
    """Make a row for each job, as a sweep's comparison has."""
    rows = []
    for label, job in jobs.items():
        shown = presentation_of(stored_settings(job.results)["task"])
        summary = shown.summarise(job.results)
        if "failure" in summary:
            raise UserError(f"{job.folder} cannot be compared, so leave it out. {summary['failure']}")
        rows.append({RUN: label} | shown.sweep_row(summary) | {"folder": job.folder})
    return pd.DataFrame(rows)


@styled
def _draw(jobs: dict[str, Placed], table: pd.DataFrame) -> Files:
    """Draw the jobs' outcomes, and if they have planes, the overlays."""
    outcome_figure = outcomes(table.drop(columns=[RUN, "folder"]), list(jobs))
    if any(stored_settings(job.results)["task"] != "plane" for job in jobs.values()):
        return render(Drawing(outcome_figure, ""), "outcomes")

    runs = [as_run(job) for job in jobs.values()]
    caption = plane_caption([run.results for run in runs])
    files = render(Drawing(planes_overlay(runs), caption), "information_plane")
    files |= render(Drawing(learning_overlay(runs), caption), "learning_curves")
    files |= render(Drawing(outcome_figure, outcome_caption(caption, table)), "outcomes")

    alike = with_alike_gradients(runs)
    files |= render(Drawing(snr_overlay(alike), gradient_caption([run.results for run in alike])), "gradient_snr")
    return files

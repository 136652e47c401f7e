"""The summary, table and figures in a job's own folder."""

from pathlib import Path

import xarray as xr

from ibrun.options.building import shipped_class
from ibrun.plotting.rendering import render
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes
from ibrun.runner.files import Files, json_bytes, read_json, write_files
from ibrun.runner.ledger import Ledger, fingerprint
from ibrun.runner.results import RESULTS, SUMMARY, read_results, stored_settings
from ibrun.runner.task import Presentation, Summary, Task


def presentation_of(task: str) -> Presentation:
    """Return the functions that show the results of the task with this name."""
    return shipped_class(Task, task).presentation()


def present_job(folder: Path, *, figures: bool = True, animate: bool = False, again: bool = True) -> Summary:
    """Write the job's files, or unless ``again`` only those that are missing or outdated, and return its summary.

    ``summary.json`` comes last, as the sign that the table is current.
    """
    results = read_results(folder)
    task = stored_settings(results)["task"]
    shown = presentation_of(task)
    again = again or not (folder / SUMMARY).exists()
    summary = {"task": task} | shown.summarise(results) if again else read_json(folder / SUMMARY)

    if "failure" not in summary:
        if again:
            write_files(folder, {"results.csv": csv_bytes(shown.table(results))})
        if figures and figure_settings().formats and (again or not is_drawn(folder)):
            _write_drawn(folder, "figures", draw_job(shown, results))
        if animate and shown.animate and (again or not is_drawn(folder, "animation")):
            _write_drawn(folder, "animation", {f"{shown.main_figure}.gif": styled(shown.animate)(results)})
    if again:
        write_files(folder, {SUMMARY: json_bytes(summary)})
    return read_json(folder / SUMMARY)


def is_summarised(folder: Path) -> bool:
    """Say whether a job has a summary, and its results have not been touched since."""
    summary = folder / SUMMARY
    return summary.exists() and summary.stat().st_mtime_ns >= (folder / RESULTS).stat().st_mtime_ns


def is_drawn(folder: Path, product: str = "figures") -> bool:
    """Say whether a job's figures, or its animation, show its present results under the present ``figure.*`` keys."""
    return Ledger(folder).is_current(product, _source(folder))


def _source(folder: Path) -> str:
    """Identify what a job's figures are drawn from."""
    return fingerprint([folder / RESULTS], figure_settings())


def _write_drawn(folder: Path, product: str, files: Files) -> None:
    """Write what has been drawn, and note what from."""
    write_files(folder, files)
    Ledger(folder).record(product, _source(folder), files)


@styled
def draw_job(shown: Presentation, results: xr.Dataset) -> Files:
    """Return the files of a job's figures."""
    files: Files = {}
    for stem, drawing in shown.draw(results).items():
        files |= render(drawing, stem)
    return files

"""The summary, table and figures in a job's own folder."""

from pathlib import Path

import xarray as xr

from ibrun.options.building import shipped_class
from ibrun.plotting.rendering import render
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes
from ibrun.results.files import Files, json_bytes, read_json
from ibrun.results.stored import RESULTS, SUMMARY, read_results, stored_settings
from ibrun.runner.ledger import Ledger, fingerprint
from ibrun.runner.task import Presentation, Summary, Task


def presentation_of(task: str) -> Presentation:
    """Return the functions that show the results of the task with this name."""
    return shipped_class(Task, task).presentation()


def present_job(folder: Path, *, figures: bool = True, animate: bool = False, again: bool = True) -> Summary:
    """Write the job's files, or unless ``again`` only those that are missing or outdated, and return its summary."""
    results = read_results(folder)
    task = stored_settings(results)["task"]
    shown = presentation_of(task)
    ledger = Ledger(folder)

    if again or not is_summarised(folder):
        summary = {"task": task} | shown.summarise(results)
        table = {} if "failure" in summary else {"results.csv": csv_bytes(shown.table(results))}
        ledger.write("tables", _source(folder), table | {SUMMARY: json_bytes(summary)})
    summary = read_json(folder / SUMMARY)
    if "failure" in summary:
        return summary

    drawn_from = _source(folder, figure_settings())
    if figures and figure_settings().formats and (again or not is_drawn(folder)):
        ledger.write("figures", drawn_from, draw_job(shown, results))
    if animate and shown.animate and (again or not is_drawn(folder, "animation")):
        ledger.write("animation", drawn_from, {f"{shown.main_figure}.gif": styled(shown.animate)(results)})
    return summary


def is_summarised(folder: Path) -> bool:
    """Say whether a job's summary and table are current. ibrun reads the summary, so an edited one does not count."""
    ledger = Ledger(folder)
    return ledger.is_current("tables", _source(folder)) and not ledger.is_edited(SUMMARY)


def is_drawn(folder: Path, product: str = "figures") -> bool:
    """Say whether a job's figures, or its animation, show its present results under the present ``figure.*`` keys."""
    return Ledger(folder).is_current(product, _source(folder, figure_settings()))


def _source(folder: Path, *settings: object) -> str:
    """Identify what a job's files are made from."""
    return fingerprint([folder / RESULTS], *settings)


@styled
def draw_job(shown: Presentation, results: xr.Dataset) -> Files:
    """Return the files of a job's figures."""
    files: Files = {}
    for stem, drawing in shown.draw(results).items():
        files |= render(drawing, stem)
    return files

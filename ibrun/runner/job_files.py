"""The summary, table and figures in a job's own folder."""

from pathlib import Path

import xarray as xr

from ibrun.options.building import shipped_class
from ibrun.plotting.rendering import render
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes
from ibrun.runner.files import Files, json_bytes, read_json, write_files
from ibrun.runner.results import SUMMARY, read_results, stored_settings
from ibrun.runner.task import Presentation, Summary, Task


def presentation_of(task: str) -> Presentation:
    """Return the functions that show the results of the task with this name."""
    return shipped_class(Task, task).presentation()


def present_job(folder: Path, *, figures: bool = True, animate: bool = False, again: bool = True) -> Summary:
    """Write the job's files, or unless ``again`` only those that it lacks, and return its summary.

    ``summary.json`` comes last, as the sign that the others are current.
    """
    results = read_results(folder)
    task = stored_settings(results)["task"]
    shown = presentation_of(task)
    again = again or not (folder / SUMMARY).exists()
    summary = {"task": task} | shown.summarise(results) if again else read_json(folder / SUMMARY)

    files: Files = {}
    if "failure" not in summary:
        if again:
            files["results.csv"] = csv_bytes(shown.table(results))
        if figures and (again or not (folder / f"{shown.main_figure}.pdf").exists()):
            files |= draw_job(shown, results)
        if animate and shown.animate:
            files[f"{shown.main_figure}.gif"] = styled(shown.animate)(results)
    if again:
        files[SUMMARY] = json_bytes(summary)

    write_files(folder, files)
    return read_json(folder / SUMMARY)


@styled
def draw_job(shown: Presentation, results: xr.Dataset) -> Files:
    """Draw a job's figures. The main one comes last, so that if it has been written, all have."""
    drawings = shown.draw(results)
    files: Files = {}
    for stem in sorted(drawings, key=lambda stem: stem == shown.main_figure):
        files |= render(drawings[stem], stem)
    return files

"""Making a study's files: its tables from the runs, and its figure from the stored tables."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ibrun.errors import UserError
from ibrun.options.building import build
from ibrun.options.user_code import blaming
from ibrun.plane.analysis import open_run, open_runs
from ibrun.plane.paths import by_label
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes, filled_columns, read_csv, text_table, text_width
from ibrun.results.files import Files
from ibrun.results.index import Sweep, read_index
from ibrun.runner.job import Job
from ibrun.runner.task import build_task
from ibrun.studies.common.tables import MAIN, SUMMARY, stored_tables, table_file
from ibrun.studies.study import Study


def file_names(study: Study, sweep: Sweep) -> list[str]:
    """List every file that the study may write beside the index."""
    tables = [table_file(sweep, name) for name in (MAIN, *study.further_tables)]
    return tables + study.figure_names(sweep.stem, len(sweep.jobs))


def tabulate(folder: Path, sweep: Sweep, jobs: list[Job]) -> Files:
    """Return the study's CSV files. Each job has its own settings of the study. Failed jobs are skipped."""
    runs = []
    tables_by_name: dict[str, dict[str, pd.DataFrame]] = {}
    for entry, job in zip(sweep.jobs, jobs, strict=True):
        opened = open_run(folder, entry)
        if opened is None:
            continue
        study = build(Study, job.study or {}, "study")
        run = replace(opened, task=build_task(job.settings))
        runs.append(run)

        method = f"{type(study).__name__}.tabulate"
        with blaming(method):
            returned = study.tabulate(run)
        for name, table in _named_tables(returned, method).items():
            tables_by_name.setdefault(name, {})[run.label] = table

    if not runs:
        raise UserError("None of its jobs gave a result.")

    # The jobs' studies differ only in keys that act on single runs, so the last job's study compares all the runs.
    method = f"{type(study).__name__}.compare"
    with blaming(method, "No table of a single run may have a column named run."):
        joined = {name: by_label(tables) for name, tables in tables_by_name.items()}
    with blaming(method):
        compared = _named_tables(study.compare(runs, joined), method)
    return {table_file(sweep, name): csv_bytes(table) for name, table in compared.items()}


@styled
def draw(folder: Path, sweep: Sweep, study: Study) -> Files:
    """Return the files of the study's figure, drawn from its stored tables. ``sweep`` has the successful jobs."""
    runs = open_runs(folder, sweep)
    with blaming(f"{type(study).__name__}.draw"):
        return study.render(stored_tables(folder, sweep), runs, sweep.stem)


def summary_text(folder: Path, sweep: Sweep, width: int) -> str:
    """Lay out the study's summary table, with its intervals if they fit the width, or return "" if it has none."""
    name = table_file(sweep, SUMMARY)
    if sweep.study is None or name not in read_index(folder).files or not (folder / name).exists():
        return ""
    table = filled_columns(read_csv(folder / name))
    return "" if table.empty else text_table(table, intervals=text_width(table) <= width)


def _named_tables(returned: object, method: str) -> dict[str, pd.DataFrame]:
    """Check what a study returned, and give a single table the name "main"."""
    tables = {MAIN: returned} if isinstance(returned, pd.DataFrame) else returned
    remedy = f'Return a pandas DataFrame, or a dict of them of which one is named "{MAIN}".'
    if not isinstance(tables, dict):
        raise UserError(f"{method} returned {type(returned).__name__}. {remedy}")
    if MAIN not in tables:
        raise UserError(f"{method} returned a dict of {list(tables)}. {remedy}")

    checked = {}
    for name, table in tables.items():
        if not isinstance(table, pd.DataFrame):
            raise UserError(f"{method} returned {type(table).__name__} as {name!r}. {remedy}")
        if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
            raise UserError(f"{method} named a table {name!r}. That goes into a file name: use letters, digits and _.")

        # A named index, as groupby and to_dataframe make, holds data that the CSV file must keep.
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        checked[name] = (table.reset_index(levels) if levels else table).rename(columns=str)
    return checked

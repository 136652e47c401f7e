"""Everything in an output folder that is made from results, and what the terminal says of it."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from joblib import Parallel, delayed

from ibrun.compare.comparison import compare_sweep, comparison_stem, is_compared
from ibrun.compare.table import outcome_table, sweep_text
from ibrun.errors import UserError, explain
from ibrun.options.building import TARGET, from_keys
from ibrun.plotting.settings import FigureSettings, drawing_with, figure_settings
from ibrun.results.files import Files, locked, read_json
from ibrun.results.index import OutputFolder, Sweep, read_index
from ibrun.results.stored import RESULTS, SUMMARY
from ibrun.runner.job import CommandSettings, Failures
from ibrun.runner.job_files import Ledger, fingerprint, is_drawn, is_summarised, present_job
from ibrun.runner.task import Summary, presentation_of
from ibrun.studies import products
from ibrun.studies.report import REPORT_FILES, make_report, verdict_text
from ibrun.studies.study import Study
from ibrun.threads import thread_count

_DRAWINGS_PER_WORKER = 2  # Fewer drawings do not repay the start of a process.
_SUMMARIES_PER_DRAWING = 10  # So many summaries take as long as one job's figures.


def present_folder(
    output: OutputFolder, studies: dict[str, Study], failures: Failures, settings: CommandSettings, *, again: bool
) -> Failures:
    """Make the jobs' files, then the sweeps', and say what was found. Returns all that has failed.

    Args:
        output: The folder, whose lock the caller holds.
        studies: The study to draw for each experiment that has one.
        failures: What has failed so far. Further failures are added.
        settings: The command's keys, which say what to draw and how.
        again: Whether to make files even if they are current.
    """
    index = output.index
    with drawing_with(settings.figure):
        summaries = _present_jobs(output, studies, failures, animate=settings.animate, again=again)
        _present_sweeps(output, studies, summaries, failures, again=again)
        if index.report:
            print(_present_report(output, failures, again=again))
        else:
            for sweep in index.sweeps:
                _print_sweep(output.path, sweep, summaries, failures)

    if summaries:
        only_job = len(index.sweeps) == len(index.sweeps[0].jobs) == 1 and not index.sweeps[0].study
        place = output.path / next(iter(summaries)) if only_job else output.path
        print(f"Files are in {os.path.normpath(place)}")
    return failures


def redraw(folder: Path, settings: CommandSettings) -> Failures:
    """Do ``ibrun plot``. It imports no code that the results name, so a user's own study keeps the figure it has."""
    read_index(folder)  # refuses a folder without results before the lock would create it
    with locked(folder):
        output = OutputFolder(folder)
        output.index = index = read_index(folder)
        done = {job.folder for sweep in index.sweeps for job in sweep.finished(folder)}
        if not done:
            raise UserError(f"No job in {folder} has finished. Run its command again: {index.command}")

        studies = {}
        for sweep in index.sweeps:
            if sweep.study and TARGET in sweep.study:
                print(f"{sweep.experiment} is drawn by your own code. To redraw it, run: {index.command}")
            elif sweep.study:
                studies[sweep.experiment] = from_keys(Study, sweep.study, "study")

        cause = f"It has not finished. Run this again: {index.command}"
        failures = {job.folder: cause for sweep in index.sweeps for job in sweep.jobs if job.folder not in done}
        return present_folder(output, studies, failures, settings, again=True)


def _present_jobs(
    output: OutputFolder, studies: dict[str, Study], failures: Failures, *, animate: bool, again: bool
) -> dict[str, Summary]:
    """Make each finished job's own files, and return the summaries of the jobs that did not fail."""
    folder = output.path.absolute()  # a worker process may have another working folder
    finished = [job.folder for sweep in output.index.sweeps for job in sweep.finished(folder)]
    names = [name for name in dict.fromkeys(finished) if name not in failures]
    wants_figures = any(
        sweep.experiment not in studies or studies[sweep.experiment].draws_jobs for sweep in output.index.sweeps
    )
    figures = wants_figures and bool(figure_settings().formats) and not output.index.report
    present = partial(present_job, figures=figures, animate=animate, again=again)

    def is_due(name: str) -> bool:
        return again or animate or not is_summarised(folder / name) or (figures and not is_drawn(folder / name))

    due = set(filter(is_due, names))
    calls: dict[str, Callable[[], Summary]] = {}
    for name in names:
        calls[name] = partial(present, folder / name) if name in due else partial(read_json, folder / name / SUMMARY)

    drawings = len(due) if figures or animate else len(due) // _SUMMARIES_PER_DRAWING
    summaries = _call_all(calls, failures, drawings)
    failures |= {name: summary["failure"] for name, summary in summaries.items() if "failure" in summary}
    return {name: summary for name, summary in summaries.items() if name not in failures}


def _present_sweeps(
    output: OutputFolder, studies: dict[str, Study], summaries: dict[str, Summary], failures: Failures, *, again: bool
) -> None:
    """Draw each sweep's study and comparison, or unless ``again`` only those that are missing or outdated."""
    folder = output.path.absolute()
    shipped: dict[str, Callable[[], Files]] = {}
    users_own: dict[str, Callable[[], Files]] = {}  # worker processes could not import these
    sources: dict[str, str] = {}  # the fingerprint of what each is drawn from
    for sweep in output.index.sweeps:
        succeeded = replace(sweep, jobs=[job for job in sweep.jobs if job.folder in summaries])
        if not succeeded.jobs:
            continue
        inputs = [folder / job.folder / name for job in succeeded.jobs for name in (RESULTS, SUMMARY)]
        source = fingerprint(inputs, sweep, figure_settings())

        if sweep.experiment in studies and sweep.experiment not in failures and figure_settings().formats:
            calls = users_own if TARGET in (sweep.study or {}) else shipped
            calls[sweep.experiment] = partial(products.draw, folder, succeeded, studies[sweep.experiment])
            sources[sweep.experiment] = source
        if is_compared(output.index, sweep):
            stem = comparison_stem(output.index, sweep)
            shipped[stem] = partial(compare_sweep, folder, sweep, stem, summaries)
            sources[stem] = source

    ledger = Ledger(folder)
    due = {name: call for name, call in shipped.items() if again or not ledger.is_current(name, sources[name])}
    drawn = _call_all(due, failures, drawings=len(due)) | _call_all(users_own, failures, drawings=0)

    output.write({name: content for files in drawn.values() for name, content in files.items()})
    for name, files in drawn.items():
        ledger.record(name, sources[name], files)


def _present_report(output: OutputFolder, failures: Failures, *, again: bool) -> str:
    """Write the report, unless it is current and not wanted ``again``, and return its verdicts for the terminal."""
    index = output.index
    results = [output.path / job.folder / RESULTS for sweep in index.sweeps for job in sweep.jobs]
    shown = [output.path / name for name in sorted(index.files) if name not in REPORT_FILES]
    source = fingerprint(results + shown, str(output.path), index.command, index.sweeps, failures, figure_settings())

    ledger = Ledger(output.path)
    if again or not ledger.is_current("report", source):
        files, verdicts = make_report(output.path, index, failures)
        output.write(files)
        ledger.record("report", source, files, verdicts)
    return ledger.products["report"]["message"]


def _call_all[Result](calls: dict[str, Callable[[], Result]], failures: Failures, drawings: int) -> dict[str, Result]:
    """Make the calls, on all cores if enough of them draw. One that fails joins ``failures`` and stops no other."""
    workers = max(1, min(thread_count(), drawings // _DRAWINGS_PER_WORKER))
    outcomes = Parallel(workers)(delayed(_guarded)(call, figure_settings()) for call in calls.values())

    results = {}
    for name, (result, cause) in zip(calls, outcomes, strict=True):
        if cause:
            failures[name] = cause
        else:
            results[name] = result
    return results


def _guarded[Result](call: Callable[[], Result], figure: FigureSettings) -> tuple[Result | None, str | None]:
    """Return a call's result, or else the cause of its failure. A worker process has to be told the ``figure`` keys."""
    try:
        with drawing_with(figure):
            return call(), None
    except Exception as error:
        return None, explain(error)


def _print_sweep(folder: Path, sweep: Sweep, summaries: dict[str, Summary], failures: Failures) -> None:
    """Print one job's summary or several jobs' table, and then what the study found."""
    width = shutil.get_terminal_size().columns
    names = {job.folder for job in sweep.jobs}
    if len(names) == 1 and names <= summaries.keys():
        summary = summaries[sweep.jobs[0].folder]
        print(presentation_of(summary["task"]).describe(summary))
    elif names & summaries.keys():
        table = outcome_table(sweep.jobs, summaries)
        print(sweep_text(table, list(sweep.jobs[0].coordinates), width))

    for findings in (products.summary_text(folder, sweep, width), verdict_text(folder, sweep, failures)):
        if findings:
            print(f"\n{findings}")

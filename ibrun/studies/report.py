"""The verdicts on the claims and their controls: ``claims.csv``, and ``report.html`` with every figure inside."""

import base64
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ibrun.errors import UserError
from ibrun.options.building import TARGET, from_keys
from ibrun.plane.analysis import open_runs
from ibrun.plane.captions import has_fitted_settings
from ibrun.plotting.intervals import Interval
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.tables import csv_bytes, filled_columns, read_csv, readable
from ibrun.results.files import Files
from ibrun.results.index import Index, Sweep, read_index
from ibrun.studies.common.claims import (
    FEWEST_NETWORKS,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    Claim,
    Control,
    Evidence,
    Experiment,
    Undecidable,
    judge,
)
from ibrun.studies.common.evidence import AFTERMATH, FITTED, no_evidence
from ibrun.studies.common.tables import PRINTED, SUMMARY, stored_tables, table_file
from ibrun.studies.paper import BEYOND, CONTROLS
from ibrun.studies.study import Study
from ibrun.version import VERSION

Row = dict[str, Any]
OpenExperiment = Callable[[str], Experiment | None]  # It returns None for an experiment that the command did not run.

PAGE = "report.html"
CLAIMS_TABLE = "claims.csv"
REPORT_FILES = (PAGE, CLAIMS_TABLE)

_HOLDS_IN_CONTROL = {REPRODUCED: "yes", NOT_REPRODUCED: "no", INCONCLUSIVE: INCONCLUSIVE}
_IN_CONTROL = {"yes": "criterion met", "no": "criterion not met", INCONCLUSIVE: INCONCLUSIVE}
_IMAGE_TYPES = {".png": "image/png", ".svg": "image/svg+xml", ".gif": "image/gif"}
_QUANTITIES = {"mi_xt": "I(X;T)", "mi_ty": "I(T;Y)"}


def make_report(folder: Path, index: Index, failures: dict[str, str]) -> tuple[Files, str]:
    """Return the page and ``claims.csv``, and the verdicts as lines for the terminal.

    Args:
        folder: The output folder, which already holds the studies' tables and figures.
        index: The folder's index.
        failures: The cause of each failure, by the job's folder or the experiment's name.
    """
    sections = [_section(folder, sweep, failures.get(sweep.experiment)) for sweep in index.sweeps]
    rows = [row for sweep in index.sweeps for row in _decide(folder, index, sweep, failures)]
    rows.sort(key=lambda row: row["number"])
    of_the_paper = [row for row in rows if row["experiment"] not in BEYOND]
    beyond = [row for row in rows if row["experiment"] in BEYOND]

    template = jinja2.Template((files("ibrun.studies") / PAGE).read_text("utf-8"), autoescape=True)
    page = template.render(
        command=index.command,
        version=VERSION,
        claims=of_the_paper,
        counts=_counts(of_the_paper),
        control_counts=_control_counts(of_the_paper),
        in_control=_IN_CONTROL,
        sections=[section for section in sections if section["name"] not in (*CONTROLS, *BEYOND)],
        control_sections=[section for section in sections if section["name"] in CONTROLS],
        beyond_claims=beyond,
        beyond_counts=_counts(beyond),
        beyond_sections=[section for section in sections if section["name"] in BEYOND],
        failures=failures,
        fewest=FEWEST_NETWORKS,
        fitted=FITTED,
        aftermath=AFTERMATH,
    )

    # Three entries of a row serve only to display it.
    table = pd.DataFrame(rows).drop(columns=["number", "text", "control_text"], errors="ignore")
    table["beyond_the_paper"] = [row["experiment"] in BEYOND for row in rows]

    lines = []
    for heading, part in (("The paper's claims", of_the_paper), ("Beyond the paper", beyond)):
        if part:
            lines += [f"{heading}: {_counts(part)}", _control_counts(part), *_verdict_lines(part)]
    lines.append(f"Open {folder / PAGE}")
    return {PAGE: page.encode(), CLAIMS_TABLE: csv_bytes(table)}, "\n".join(filter(None, lines))


def verdict_text(folder: Path, sweep: Sweep, failures: dict[str, str]) -> str:
    """Return the verdicts on one experiment's claims as lines for the terminal, or "" if it has none."""
    return "\n".join(_verdict_lines(_decide(folder, read_index(folder), sweep, failures)))


def _verdict_lines(rows: list[Row]) -> list[str]:
    """Write each claim between its verdict and our value, with its control on the line below."""
    width = max((len(row["claim"]) for row in rows), default=0)
    lines = []
    for row in rows:
        lines.append(f"{row['verdict']:<16}{row['claim']:<{width}}  {row['text']}")
        if row["control"]:
            control = f"  control, {row['control']}: {_IN_CONTROL[row['holds_in_control']]}"
            value = row["control_reason"] if pd.isna(row["control_value"]) else row["control_text"]
            lines.append(f"{'':<16}{control:<{width}}  {value}")
    return lines


def _counts(rows: list[Row]) -> str:
    """Count the verdicts, as in "9 reproduced, 2 inconclusive"."""
    verdicts = Counter(row["verdict"] for row in rows)
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())


def _control_counts(rows: list[Row]) -> str:
    """Say how the reproduced claims fare in their controls, or return "" if no reproduced claim has one."""
    counts = Counter(row["holds_in_control"] for row in rows if row["verdict"] == REPRODUCED and row["control"])
    if not counts:
        return ""
    return (
        f"Reproduced claims that also hold in their control, and so are no evidence for the paper's account: "
        f"{counts['yes']}. Those that fail there: {counts['no']}. Inconclusive there: {counts[INCONCLUSIVE]}."
    )


def _shipped_study(sweep: Sweep) -> Study | None:
    """Build a sweep's study if ibrun ships it, and otherwise return None. A report never imports a user's code."""
    if sweep.study is None or TARGET in sweep.study:
        return None
    return from_keys(Study, sweep.study, "study")


def _decide(folder: Path, index: Index, sweep: Sweep, failures: dict[str, str]) -> list[Row]:
    """Decide the claims of a sweep's study. Their controls may use the other sweeps of the index."""
    sweeps = {other.experiment: other for other in (*index.sweeps, sweep)}

    def open_experiment(name: str) -> Experiment | None:
        """Open an experiment's runs and tables. One with any failure gives no runs, and so decides nothing."""
        if name not in sweeps:
            return None
        failed = name in failures or any(job.folder in failures for job in sweeps[name].jobs)
        return Experiment([] if failed else open_runs(folder, sweeps[name]), stored_tables(folder, sweeps[name]))

    study = _shipped_study(sweep)
    claims = study.claims if study else ()
    return [row for claim in claims for row in claim_rows(claim, sweep.experiment, open_experiment)]


def claim_rows(claim: Claim, name: str, open_experiment: OpenExperiment) -> list[Row]:
    """Decide a claim from the experiment of this name. The result is one row, or one for each run if the claim asks."""
    own = open_experiment(name)
    assert own is not None

    cases = {claim.statement: own}
    if claim.for_each_run and len(own.runs) > 1:
        cases = {f"{claim.statement} ({run.label})": Experiment([run], own.tables) for run in own.runs}

    rows = []
    for statement, case in cases.items():
        evidence = _claim_evidence(claim, case)
        judgement = judge(evidence, claim.low, claim.high)
        row = {
            "number": claim.number,
            "text": evidence.interval.text(claim.digits),
            "claim": statement,
            "experiment": name,
            "criterion": claim.criterion,
            "paper": claim.paper,
            **evidence.interval.columns("ours"),
            "networks": evidence.networks,
            "verdict": judgement.verdict,
            "reason": judgement.reason,
        }
        rows.append(row | _control_columns(claim, evidence, case, open_experiment))
    return rows


def _claim_evidence(claim: Claim, own: Experiment) -> Evidence:
    """Gather a claim's evidence, from those runs whose settings were not fitted to a printed figure."""
    if not own.runs:
        return no_evidence("its experiment failed")
    independent = [run for run in own.runs if not has_fitted_settings(run.results)]
    if not independent:
        return no_evidence("its settings were fitted to a printed figure")
    try:
        return claim.evidence(independent, own.tables)
    except Undecidable as reason:
        return no_evidence(str(reason))


def _control_columns(claim: Claim, of_claim: Evidence, own: Experiment, open_experiment: OpenExperiment) -> Row:
    """Apply a claim's criterion to its control. A claim without a control gets empty columns."""
    if claim.control is None:
        return {"control": "", **Interval().columns("control_value"), "holds_in_control": "", "control_reason": ""}

    evidence = _control_evidence(claim.control, of_claim, own, open_experiment)
    judgement = judge(evidence, claim.low, claim.high)
    return {
        "control": claim.control.name,
        "control_text": evidence.interval.text(claim.digits),
        **evidence.interval.columns("control_value"),
        "holds_in_control": _HOLDS_IN_CONTROL[judgement.verdict],
        "control_reason": judgement.reason,
    }


def _control_evidence(
    control: Control, of_claim: Evidence, own: Experiment, open_experiment: OpenExperiment
) -> Evidence:
    """Gather a control's evidence, if its experiment has been run."""
    if of_claim.obstacle:
        return no_evidence("these runs cannot decide the claim itself")
    other = own if control.experiment is None else open_experiment(control.experiment)
    if other is None:
        return no_evidence(f"it needs experiment={control.experiment}, which ibrun paper includes")
    if not other.runs:
        return no_evidence(f"the experiment {control.experiment} failed")

    try:
        return control.evidence(own, other)
    except Undecidable as reason:
        return no_evidence(str(reason))
    except UserError:  # Reading a table raises this, and folders from before version 0.3 lack the controls' tables.
        return no_evidence("its table is missing or damaged; run the command again")


def _section(folder: Path, sweep: Sweep, failure: str | None) -> dict[str, Any]:
    """Collect what the page shows of one experiment."""
    study = _shipped_study(sweep)
    section = {"name": sweep.experiment, "title": study.title if study else sweep.experiment, "failure": failure}
    if failure or study is None:
        return section

    section |= {
        "protocol": _starting_protocol(folder, sweep),
        "note": study.note,
        "image": _image(folder, sweep, study),
    }

    summary = _shown_table(folder, sweep, study, SUMMARY)
    if len(summary):
        section["summary"] = _html(summary)

    printed = _shown_table(folder, sweep, study, PRINTED)
    if len(printed):
        names = {column: f"our {name}" for column, name in _QUANTITIES.items()}
        names |= {f"printed_{column}": f"printed {name}" for column, name in _QUANTITIES.items()}
        section["printed"] = _html(printed.round(2).rename(columns=names))
        section["printed_error"] = _printed_error(printed)
    return section


def _starting_protocol(folder: Path, sweep: Sweep) -> str:
    """Name the protocol, or the protocols, that an experiment's jobs started from."""
    if "protocol" not in sweep.jobs[0].coordinates:
        sweep = replace(sweep, jobs=sweep.jobs[:1])  # The jobs share one protocol, and opening each job is slow.
    protocols = [run.settings["protocol"] for run in open_runs(folder, sweep)]
    return " / ".join(dict.fromkeys(protocols))


def _image(folder: Path, sweep: Sweep, study: Study) -> str | None:
    """Return a study's figure as a data URL, if this command has drawn it in a format that a page can hold."""
    for name in study.figure_names(sweep.stem, jobs=1):
        path = folder / name
        if figure_settings().formats and path.suffix in _IMAGE_TYPES and path.exists():
            return f"data:{_IMAGE_TYPES[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return None


def _shown_table(folder: Path, sweep: Sweep, study: Study, name: str) -> pd.DataFrame:
    """Read one of a study's tables, or return an empty one if it has no such table."""
    path = folder / table_file(sweep, name)
    return read_csv(path) if name in study.further_tables and path.exists() else pd.DataFrame()


def _html(table: pd.DataFrame) -> str:
    """Write a table as HTML, with its text escaped and each interval in the cell of its value."""
    text = readable(filled_columns(table)).rename(columns=lambda name: name.replace("_", " "))
    return text.to_html(index=False, border=0, classes="numbers", justify="left")


def _printed_error(printed: pd.DataFrame) -> str:
    """Give the root-mean-square distance of our points from the printed ones, at fixed epochs."""
    fixed = printed[printed.moment == "epoch"]
    errors = []
    for column, name in _QUANTITIES.items():
        error = ((fixed[column] - fixed[f"printed_{column}"]) ** 2).mean() ** 0.5
        if pd.notna(error):
            errors.append(f"{error:.3f} bits in {name}")
    return ", ".join(errors)

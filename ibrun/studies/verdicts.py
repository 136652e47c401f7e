"""Deciding claims and their controls from finished experiments. Each result is a row of ``claims.csv``."""

from collections.abc import Callable
from typing import Any

from ibrun.errors import UserError
from ibrun.plane.captions import has_fitted_settings
from ibrun.plotting.intervals import Interval
from ibrun.studies.common.claims import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    Claim,
    Control,
    Evidence,
    Experiment,
    judge,
)
from ibrun.studies.common.evidence import no_evidence

Row = dict[str, Any]
OpenExperiment = Callable[[str], Experiment | None]  # It returns None for an experiment that the command did not run.

# The values of the column holds_in_control, beside "inconclusive".
HOLDS = "yes"
DOES_NOT_HOLD = "no"
_IN_CONTROL = {REPRODUCED: HOLDS, NOT_REPRODUCED: DOES_NOT_HOLD, INCONCLUSIVE: INCONCLUSIVE}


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
    return claim.evidence(independent, own.tables)


def _control_columns(claim: Claim, of_claim: Evidence, own: Experiment, open_experiment: OpenExperiment) -> Row:
    """Apply a claim's criterion to its control. A claim without a control gets empty columns."""
    if claim.control is None:
        return {"control": "", **Interval().columns("control_value"), "holds_in_control": "", "control_reason": ""}

    if of_claim.obstacle:
        evidence = no_evidence("these runs cannot decide the claim itself")
    else:
        evidence = _control_evidence(claim.control, own, open_experiment)
    judgement = judge(evidence, claim.low, claim.high)
    return {
        "control": claim.control.name,
        **evidence.interval.columns("control_value"),
        "holds_in_control": _IN_CONTROL[judgement.verdict],
        "control_reason": judgement.reason,
    }


def _control_evidence(control: Control, own: Experiment, open_experiment: OpenExperiment) -> Evidence:
    """Gather a control's evidence, if its experiment has been run."""
    other = own if control.experiment is None else open_experiment(control.experiment)
    if other is None:
        return no_evidence(f"it needs experiment={control.experiment}, which ibrun paper includes")
    if not other.runs:
        return no_evidence(f"the experiment {control.experiment} failed")

    try:
        return control.evidence(own, other)
    except UserError:  # Reading a table raises this, and folders from before version 0.3 lack the controls' tables.
        return no_evidence("its table is missing or damaged; run the command again")

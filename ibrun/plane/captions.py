"""The line under a plane job's figure that says how its numbers were made."""

from collections.abc import Sequence

import xarray as xr

from ibrun.plane import phases
from ibrun.plotting.captions import Facts, caption
from ibrun.runner.results import stored_captions, stored_settings


def plane_caption(jobs: Sequence[xr.Dataset]) -> str:
    """Return the caption of a figure of these jobs, from their results as ``phases.prepared`` leaves them.

    The number of networks and the estimator are always named. Panels' titles tell of what else varies much.
    """
    facts = [_training_facts(results) | _measurement_facts(results) for results in jobs]
    return caption(facts, always=("networks", "estimator"))


def gradient_caption(jobs: Sequence[xr.Dataset]) -> str:
    """Return the caption of a figure that shows gradients, which also says how their statistics were taken."""
    facts = [_training_facts(results) | _measurement_facts(results) | _gradient_facts(results) for results in jobs]
    return caption(facts, always=("networks", "estimator", "gradients"))


def _gradient_facts(results: xr.Dataset) -> Facts:
    """Say which of the two gradient statistics ``phases.gradient_moments`` takes."""
    if phases.uses_epoch_gradients(results):
        return {"gradients": "gradients over each epoch's batches (at frozen weights before epoch 1)"}
    return {"gradients": "gradients at frozen weights"}


def _training_facts(results: xr.Dataset) -> Facts:
    """Say how the networks were trained. Nothing is known of that for a model that its owner trained."""
    options = stored_captions(results)
    if "optimizer" not in options:
        return {}

    protocol = stored_settings(results).get("protocol")
    batch = f"batch {results.attrs['batch_size']}" if phases.has_gradient_noise(results) else "full batch"
    return {
        "dataset": options["dataset"],
        "protocol": f"protocol {protocol}" if protocol else "",
        "objective": options.get("objective", ""),
        "optimizer": options["optimizer"],
        "batch": batch,
        "examples": f"{results.attrs['train_examples']:,} examples",
        "architecture": options["architecture"],
    }


def _measurement_facts(results: xr.Dataset) -> Facts:
    """Say which networks were measured, how, and on which rows."""
    attrs = results.attrs
    return {
        "networks": _count_networks(results),
        "estimator": f"{attrs['estimator']}, on {attrs['measured_rows']:,} rows ({attrs['measured_on']})",
    }


def _count_networks(results: xr.Dataset) -> str:
    """Count the networks that are shown, those among them that did not learn, and those left out."""
    networks = results.sizes["network"]
    text = "1 network" if networks == 1 else f"{networks} networks"

    remarks = []
    not_learned = int((~phases.learned(results)).sum())
    if not_learned:
        remarks.append(f"{not_learned} did not learn")
    diverged = len(results.attrs.get("diverged", []))
    if diverged:
        remarks.append(f"{diverged} more diverged and are left out")

    return f"{text} ({'; '.join(remarks)})" if remarks else text

"""The line under a plane job's figure that says how its numbers were made."""

import textwrap
from collections.abc import Collection, Sequence

import xarray as xr

from ibrun.options.building import TARGET, Settings
from ibrun.options.settings import as_typed
from ibrun.plane import phases
from ibrun.plotting.captions import Facts, caption
from ibrun.results.stored import stored_captions, stored_settings

# A dataset's own caption names these keys, or they say only where and how its files are read.
_OMITTED_DATASET_KEYS = ("name", "shuffle_labels", "label_noise", "path", "root", "mirrors", "header", "decimal")
_USUAL = ("seed 0", "init fan_in", "gain 12.0")


def has_fitted_settings(results: xr.Dataset) -> bool:
    """Say whether a job started from a protocol that was chosen to match a printed figure."""
    return str(stored_settings(results).get("protocol")).startswith("fitted_")


def plane_caption(jobs: Sequence[xr.Dataset], without: Collection[str] = ()) -> str:
    """Return the caption of a figure of these jobs, from their results as ``phases.prepared`` leaves them.

    It has every setting that is not the default or in which the jobs differ, and a protocol only if all followed it.
    The subjects in ``without``, such as "estimator", are left out.
    """
    facts = [{subject: text for subject, text in own.items() if subject not in without} for own in _facts(jobs)]
    return caption(facts, _USUAL)


def gradient_caption(jobs: Sequence[xr.Dataset]) -> str:
    """Return the caption of a figure that shows gradients, which also says how their statistics were taken."""
    facts = _facts(jobs)
    any_noise = any(phases.has_gradient_noise(results) for results in jobs)
    for own, results in zip(facts, jobs, strict=True):
        if any_noise and not phases.has_gradient_noise(results):
            continue  # Beside jobs with gradient noise, a full batch has nothing to add.
        is_recording = "model" in stored_settings(results)  # A run's statistics count weight matrices alone.
        subject = "gradients, biases included," if is_recording else "gradients"
        if phases.uses_epoch_gradients(results):
            own["gradients"] = f"{subject} over each epoch's batches (at frozen weights before epoch 1)"
        else:
            own["gradients"] = f"{subject} at frozen weights"
    return caption(facts, _USUAL)


def _facts(jobs: Sequence[xr.Dataset]) -> list[Facts]:
    """Collect the phrases of each job's caption, by subject."""
    protocols = [stored_captions(results).get("protocol") for results in jobs]
    lengths = [f"{results.epoch.values[-1]:,.10g} epochs" for results in jobs]

    found = []
    for results, protocol, length in zip(jobs, protocols, lengths, strict=True):
        facts = _training_facts(results, protocol if all(protocols) else None)
        if len(set(lengths)) > 1:  # Otherwise the axes show the length of training.
            facts["epochs"] = length
        found.append(facts | _measurement_facts(results))
    return found


def _training_facts(results: xr.Dataset, protocol: str | None) -> Facts:
    """Say how the networks were trained. That is not known for a user's own model."""
    options = stored_captions(results)
    if "optimizer" not in options:
        return {}

    settings = stored_settings(results)
    init = settings["architecture"].get("init")
    batch = f"batch {results.attrs['batch_size']}" if phases.has_gradient_noise(results) else "full batch"
    return {
        "dataset": options["dataset"],
        **_dataset_facts(settings["dataset"]),
        "protocol": f"protocol {protocol}" if protocol else "",
        "fitted": "settings fitted to the paper's printed figure" if has_fitted_settings(results) else "",
        "objective": options.get("objective", ""),
        "optimizer": options["optimizer"],
        "batch": batch,
        "examples": f"{results.attrs['train_examples']:,} examples",
        "architecture": options["architecture"],
        "init": f"init {init}" if init else "",
        "seed": f"seed {settings['seed']}",
    }


def _dataset_facts(keys: Settings) -> Facts:
    """Name the keys that choose a shipped dataset's columns and classes."""
    if TARGET in keys:
        return {}
    chosen = {key: value for key, value in keys.items() if key not in _OMITTED_DATASET_KEYS and value}
    phrases = {key: f"{key} {as_typed(value).replace(',', ', ')}" for key, value in chosen.items()}
    return {f"dataset.{key}": textwrap.shorten(phrase, width=60) for key, phrase in phrases.items()}


def _measurement_facts(results: xr.Dataset) -> Facts:
    """Say which networks were measured, how, and on which rows."""
    attrs = results.attrs
    drops_prediction = stored_settings(results).get("estimator", {}).get("keep_prediction") is False
    has_many_classes = results.layer_width.values[-1] > 2  # With two, the output's bins hold the prediction.
    return {
        "networks": _count_networks(results),
        "estimator": f"{attrs['estimator']}, on {attrs['measured_rows']:,} rows ({attrs['measured_on']})",
        "prediction": "output binned without its predicted class" if drops_prediction and has_many_classes else "",
    }


def _count_networks(results: xr.Dataset) -> str:
    """Count the networks that are shown, those among them that did not learn, and those left out."""
    networks = results.sizes["network"]
    text = "1 network" if networks == 1 else f"{networks} networks"

    remarks = []
    if not_learned := int((~phases.learned(results)).sum()):
        remarks.append(f"{not_learned} did not learn")
    if diverged := len(results.attrs.get("diverged", [])):
        remarks.append(f"{diverged} more diverged and are left out")

    return f"{text} ({'; '.join(remarks)})" if remarks else text

"""What a plane job found: ``summary.json``, ``results.csv``, the terminal's summary and a sweep's row."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.plane import phases
from ibrun.plane.phases import are_bounds, ceiling_name, label_entropy
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import layer_name
from ibrun.plotting.tables import text_table

_INFORMATION = ("mi_ty_noiseless", "mi_xt_lower", "mi_xt", "mi_ty")
_HEADINGS = {"mi_ty_noiseless": "noiseless I(T;Y)", "mi_xt": "I(X;T), bits", "mi_ty": "I(T;Y), bits"}
_BOUND_HEADINGS = {
    "mi_ty_noiseless": "noiseless I(T;Y) ≥",
    "mi_xt_lower": "I(X;T) ≥, bits",
    "mi_xt": "I(X;T) ≤, bits",
    "mi_ty": "I(T;Y) ≥, bits",
}


def summarise(results: xr.Dataset) -> dict[str, Any]:
    """Return the content of ``summary.json``: means over networks, and medians for epochs, with 95% intervals.

    Networks that diverged are named and left out. Networks that did not learn are named too. They count in the
    accuracies and in the layers' final information, and have no bits compressed.
    """
    finite = phases.prepared(results)
    if finite.sizes["network"] == 0:
        first = math.ceil(results.diverged_at.min())
        cause = f"All {results.sizes['network']} networks diverged, the first by epoch {first}."
        return {"failure": f"{cause} Lower optimizer.lr, or set optimizer.clip."}

    final = finite.isel(epoch=-1)
    diverged = [
        {"network": network, "epoch": math.ceil(results.diverged_at.sel(network=network))}
        for network in finite.attrs["diverged"]
    ]
    return {
        "networks": finite.sizes["network"],
        "diverged": diverged,
        "not_learned": finite.network.values[~phases.learned(finite).values].tolist(),
        "epochs": int(final.epoch),
        "estimator": results.attrs["estimator"],
        "measured_on": results.attrs["measured_on"],
        "ceiling_bits": float(finite.ceiling.mean()),
        "ceiling": ceiling_name(results),
        "bounds": are_bounds(results),
        "compression_is_proved": phases.proves_compression(results),
        "label_entropy_bits": label_entropy(finite),
        "train_accuracy": _clipped(confidence_interval(final.train_accuracy), 0, 1).to_json(),
        "test_accuracy": _clipped(confidence_interval(final.test_accuracy), 0, 1).to_json(),
        "generalization_gap": confidence_interval(phases.generalization_gap(finite)).to_json(),
        "gradient_noise": phases.has_gradient_noise(results),
        "transition_epoch": _summarise_event(phases.transition(finite)),
        "onset_epoch": _summarise_event(phases.onset(finite)),
        "layers": _summarise_layers(finite),
    }


def _summarise_event(epochs: xr.DataArray) -> dict[str, Any]:
    """Return an event's median epoch and its spread, over the networks that have it."""
    found = epochs.dropna("network").values
    entry = confidence_interval(found, np.median).to_json()
    entry["networks"] = len(found)
    for percentile in (10, 90):
        entry[f"p{percentile}"] = float(np.percentile(found, percentile)) if len(found) else None
    return entry


def _summarise_layers(results: xr.Dataset) -> list[dict[str, Any]]:
    """Return each layer's final information, and the bits that it compressed."""
    final = results.isel(epoch=-1)
    compressed = phases.compression(results)
    noises = phases.compression_noise(results)
    refuted = phases.is_refuted(results).sum("network")
    at_ceiling = phases.at_ceiling(final)
    return [
        {
            "layer": int(layer),
            "name": str(results.layer_name.sel(layer=layer).item()),
            "width": int(results.layer_width.sel(layer=layer)),
            **{name: _interval(final.sel(layer=layer), name).to_json() for name in _INFORMATION if name in final},
            "compressed_bits": _clipped(confidence_interval(compressed.sel(layer=layer)), 0, math.inf).to_json(),
            "compression_noise": float(noises.sel(layer=layer)),
            "refuted_networks": int(refuted.sel(layer=layer)),
            "at_ceiling": bool(at_ceiling.sel(layer=layer)),
        }
        for layer in results.layer.values
    ]


def _interval(layer: xr.Dataset, name: str) -> Interval:
    """Return a variable's mean over networks. A single network's interval comes from its standard error, if any."""
    if layer.sizes["network"] > 1 or f"{name}_error" not in layer:
        interval = confidence_interval(layer[name])
        return _clipped(interval, min(interval.value, 0), math.inf)  # A lower bound may itself be negative.
    value = layer[name].item()
    margin = 1.96 * layer[f"{name}_error"].item()  # This gives the normal distribution's 95% interval.
    return Interval(value, max(value - margin, 0), value + margin)


def _clipped(interval: Interval, lowest: float, highest: float) -> Interval:
    """Cut an interval to the values that its quantity can take."""
    return Interval(*np.clip(interval, lowest, highest).tolist())


def describe(summary: dict[str, Any]) -> str:
    """Return the summary as lines for the terminal."""
    networks = summary["networks"]
    train = Interval.from_json(summary["train_accuracy"]).text(3)
    test = Interval.from_json(summary["test_accuracy"]).text(3)
    transition = "none: no gradient noise"
    if summary["gradient_noise"]:
        transition = _describe_event(summary["transition_epoch"], networks)

    lines = [
        f"accuracy    train {train}, test {test}",
        f"transition  {transition}",
        f"onset       {_describe_event(summary['onset_epoch'], networks)}",
        _describe_layers(summary),
    ]
    if summary["bounds"]:
        lines.append(f"{summary['estimator']}, on test rows with H(Y) = {summary['label_entropy_bits']:.3f} bits")
    elif "mi_ty_noiseless" in summary["layers"][0]:
        lines.append(summary["estimator"])

    if refuted := [layer for layer in summary["layers"] if layer["refuted_networks"]]:
        names = ", ".join(f"layer {layer['layer']} in {layer['refuted_networks']}" for layer in refuted)
        lines.append(f"no compression is counted where a later layer ends higher: {names} of {networks} networks")
    if summary["diverged"]:
        names = ", ".join(f"{lost['network']} (by epoch {lost['epoch']})" for lost in summary["diverged"])
        lines.append(f"diverged and left out: {len(summary['diverged'])} networks: {names}")
    if summary["not_learned"]:
        lines.append(_describe_not_learned(summary["not_learned"], networks))
    return "\n".join(lines)


def _describe_event(entry: dict[str, Any], networks: int) -> str:
    """Say when an event took place, and in how many of the networks."""
    if entry["networks"] == 0:
        return "none found"
    median = Interval.from_json(entry)
    return f"epoch {median.text(phases.epoch_digits(median.value))}, in {entry['networks']} of {networks} networks"


def _describe_layers(summary: dict[str, Any]) -> str:
    """Return a table with a line for each layer."""
    layers = summary["layers"]
    columns = {"layer": [layer["layer"] for layer in layers]}

    # Only the layers of a user's module have names that say more than their numbers.
    if any(layer["name"] != layer_name(layer["layer"], len(layers)) for layer in layers):
        columns["name"] = [layer["name"] for layer in layers]

    columns["width"] = [layer["width"] for layer in layers]
    headings = _BOUND_HEADINGS if summary["bounds"] else _HEADINGS
    for name, heading in headings.items():
        if name in layers[0]:
            digits = 3 if name.startswith("mi_ty") else 2
            columns[heading] = [Interval.from_json(layer[name]).text(digits) for layer in layers]

    heading = "proved compression" if summary["compression_is_proved"] else "bits compressed"
    columns[heading] = [Interval.from_json(layer["compressed_bits"]).text(2) for layer in layers]
    noises = [layer["compression_noise"] for layer in layers]
    if pd.notna(noises).any():
        columns["at noise"] = [f"{noise:g}" if pd.notna(noise) else "-" for noise in noises]
    columns[""] = [f"at {summary['ceiling']}" if layer["at_ceiling"] else "" for layer in layers]
    return text_table(pd.DataFrame(columns))


def _describe_not_learned(not_learned: list[int], networks: int) -> str:
    """Name the networks that did not learn, and say what follows from it."""
    names = "every network"
    if len(not_learned) < networks:
        names = f"{len(not_learned)} of {networks} networks: {', '.join(map(str, not_learned))}"
    return (
        f"did not learn: {names}\n"
        "These end no better than guessing on their training rows, so they count in no onset or bits compressed.\n"
        "Train for more epochs, or change optimizer.lr."
    )


def table(results: xr.Dataset) -> pd.DataFrame:
    """Return ``results.csv``: the mean and standard deviation over networks, with a row for each epoch and layer.

    Every measured epoch is kept. Networks that diverged are left out, and so are the layers' curves.
    """
    finite = results.isel(network=results.diverged_at.isnull().values)
    networks = finite.sizes["network"]

    columns = {}
    for name, variable in finite.data_vars.items():
        if "epoch" not in variable.dims or "noise" in variable.dims or name == "at_ceiling":
            continue
        values = variable.astype(float)
        mean = values.mean("network", skipna=False)
        columns[f"{name}_mean"] = mean
        if networks > 1:
            columns[f"{name}_std"] = values.std("network", skipna=False, ddof=1)
        else:
            columns[f"{name}_std"] = xr.full_like(mean, np.nan)
    columns["at_ceiling"] = phases.at_ceiling(finite)

    rows = xr.Dataset(columns).to_dataframe(["epoch", "layer"]).reset_index()
    return rows.assign(networks=networks, diverged=results.sizes["network"] - networks)


def sweep_row(summary: dict[str, Any]) -> dict[str, Any]:
    """Return a job's row in a sweep's table, where each value is followed by the ends of its interval.

    An event that most networks lack is left empty, as is the last hidden layer of a network without hidden layers.
    """
    networks = summary["networks"]
    row = {"networks": networks, "diverged": len(summary["diverged"]), "not_learned": len(summary["not_learned"])}
    for name in ("train_accuracy", "test_accuracy", "generalization_gap"):
        row |= Interval.from_json(summary[name]).columns(name)

    for name in ("transition_epoch", "onset_epoch"):
        event = summary[name]
        median = Interval.from_json(event) if phases.is_common(event["networks"], networks) else Interval()
        row |= median.columns(name)

    *hidden, output = summary["layers"]
    for name in ("mi_xt", "mi_ty", "compressed_bits"):
        row |= Interval.from_json(output[name]).columns(f"output_{name}")
    last_hidden = Interval.from_json(hidden[-1]["compressed_bits"]) if hidden else Interval()
    row |= last_hidden.columns("last_hidden_compressed_bits")

    at_ceiling = [str(layer["layer"]) for layer in summary["layers"] if layer["at_ceiling"]]
    row["layers_at_ceiling"] = " ".join(at_ceiling)
    row["bounds"] = summary["bounds"]

    for layer in hidden:
        for name in ("mi_xt", "mi_ty", "compressed_bits"):
            row |= Interval.from_json(layer[name]).columns(f"layer_{layer['layer']}_{name}")
    return row

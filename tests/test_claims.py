"""Each claim and each control on a made-up run that meets the criterion, and on one that does not."""

import io
import json
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ibrun.options.building import from_keys
from ibrun.plane.paths import by_label
from ibrun.plotting.intervals import Interval
from ibrun.results.index import Entry, Index, Sweep
from ibrun.results.run import Run
from ibrun.runner.task import build_task, complete_task
from ibrun.studies.common.claims import Evidence, Experiment, judge
from ibrun.studies.common.printed import authors_curves, beside_printed
from ibrun.studies.common.tables import Tables, stored_tables
from ibrun.studies.figure_3 import PRINTED_POINTS as FIGURE_3
from ibrun.studies.figure_5 import PRINTED_POINTS as FIGURE_5
from ibrun.studies.figure_7 import PRINTED_POINTS as FIGURE_7
from ibrun.studies.paper import CONTROLS, OF_THE_PAPER
from ibrun.studies.report import claim_rows, make_report
from ibrun.studies.study import Study

NETWORKS = 20  # Correlations need ten pairs, and a share of 0.8 needs more than ten networks.
EPOCHS = np.array([0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 8000, 10_000])
STUDIES = {name: from_keys(Study, {"name": name}, "study") for name in (*OF_THE_PAPER, *CONTROLS)}
CLAIMS = {claim.number: (name, claim) for name, study in STUDIES.items() for claim in study.claims}


@cache
def task_of(dataset, activation, widths, fraction, protocol, shuffled):
    settings = complete_task(
        {
            "task": "plane",
            "dataset": {"name": dataset, "shuffle_labels": shuffled},
            "architecture": {"activation": activation, "widths": list(widths)},
            "sample": {"fraction": fraction},
            "batch": {"size": 256},
            "protocol": protocol,
        }
    )
    return settings, build_task(settings)


def made_up(
    *,
    onset=100,  # I(X;T) rises from 1 bit to 4 at this epoch, and then falls
    fall=3.0,
    hidden_fall=3.0,
    label_loss=0.0,  # of the last hidden layer's I(T;Y)
    transition=100,  # the SNR drops from `snr` to a tenth of that at this epoch
    snr=100.0,
    fitted_at=10,
    converged_at=10,
    batch=256,
    spread=0.5,  # the weights' distance grows with this power of the time since the transition
    same_weights=False,
    unrelated_paths=False,
    dataset="symmetric_12bit",
    activation="tanh",
    widths=(3, 3),
    fraction=0.85,
    protocol="published",
    shuffled=False,
    epochs=EPOCHS,
    same_start=False,
    **coordinates,
):
    settings, task = task_of(dataset, activation, widths, fraction, protocol, shuffled)
    layers = len(widths) + 1
    falls = np.array([0] * (layers - 2) + [hidden_fall, fall])
    rising = np.interp(epochs, [0, onset], [1, 4])[:, None]
    mi_xt = np.tile(rising - np.interp(epochs, [onset, epochs[-1]], [0, 1])[:, None] * falls, (NETWORKS, 1, 1))
    mi_ty = np.tile(np.where(converged_at <= epochs, 1.0, 0.2)[:, None], (NETWORKS, 1, layers))
    mi_ty[:, -1, -2] -= label_loss
    if unrelated_paths:
        mi_xt[:, 1:], mi_ty[:, 1:] = np.random.default_rng(1).normal(0, 20, (2, *mi_xt[:, 1:].shape))

    def by_epoch(values):
        return ("network", "epoch"), np.tile(values, (NETWORKS, 1))

    cube = ("network", "epoch", "layer")
    ones = np.ones_like(mi_xt)
    results = xr.Dataset(
        {
            "mi_xt": (cube, mi_xt),
            "mi_ty": (cube, mi_ty),
            "grad_mean": (cube, ones * np.where(transition > epochs, snr, snr / 10)[:, None]),
            "grad_std": (cube, ones if batch < 4096 else 0 * ones),
            "weight_norm": (cube, ones),
            "at_ceiling": (cube, ones == 0),
            "ceiling": ("network", np.full(NETWORKS, 12.0)),
            "train_loss": by_epoch(np.where(epochs > 0, 0.1, 0.7)),
            "train_accuracy": by_epoch(np.where(fitted_at <= epochs, 1.0, 0.5)),
            "diverged_at": ("network", np.full(NETWORKS, np.nan)),
            "layer_width": ("layer", [*widths, 2]),
            "layer_name": ("layer", [f"layer {number}" for number in range(1, layers + 1)]),
        },
        {"network": range(NETWORKS), "epoch": epochs, "layer": range(1, layers + 1)},
        {
            "config": json.dumps(settings),
            "batch_size": batch,
            "train_examples": round(4096 * fraction),
            "measured_on": "all",
            "exhaustive": 1,
            "weight_epochs": epochs,
            "data_checksum": task.load_data().checksum,
        },
    )

    run = Run(Path("nowhere"), coordinates, results, task)
    directions = np.random.default_rng(0).normal(size=(1 if same_weights else NETWORKS, run.model.size))
    start = np.random.default_rng(1).normal(size=(1 if same_start else NETWORKS, run.model.size))
    distances = np.maximum(epochs - transition, 0) ** spread
    run.__dict__["weights"] = distances[:, None, None] * directions + 1e-6 * start + np.zeros((NETWORKS, 1))
    return run


def figure_6_tables(distance=0.01, betas=(100, 10, 1), soft_labels=True, of_input=0, untrained=(100, 10, 1)):
    rows = [
        {"run": "", "network": network, "layer": layer, "beta": beta, "distance": distance if layer == 1 else 0}
        for network in range(NETWORKS)
        for layer, beta in enumerate(betas)
    ]
    return {
        "main": pd.DataFrame({"run": [""], "soft_labels": soft_labels}),
        "networks": pd.DataFrame(rows),
        "input": pd.DataFrame({"run": [""], "distance": of_input}),
        "untrained": pd.DataFrame(rows).assign(beta=untrained * NETWORKS),
    }


def experiment(name, runs, tables=None):
    """Take made-up runs through a study's own tables, when these are first read."""
    study = STUDIES[name]

    @cache
    def tabulated():
        returned = {run.label: study.tabulate(run) for run in runs}
        named = {label: own if isinstance(own, dict) else {"main": own} for label, own in returned.items()}
        parts = named[runs[0].label]
        return study.compare(runs, {part: by_label({label: named[label][part] for label in named}) for part in parts})

    return Experiment(runs, Tables(lambda part: (tables or tabulated())[part]))


def decide(number, runs, tables=None, **control_runs):
    """Return a claim's row of claims.csv. The keywords give the runs of further experiments."""
    name, claim = CLAIMS[number]
    experiments = {other: experiment(other, own) for other, own in control_runs.items()}
    experiments[name] = experiment(name, runs, tables)
    (row,) = claim_rows(claim, name, experiments.get)
    return row


def batches(onsets, full_batch_onset=100):
    runs = [made_up(transition=epoch, onset=onset, size=epoch) for epoch, onset in zip((10, 100), onsets, strict=True)]
    return [made_up(batch=4096, onset=full_batch_onset, size="full"), *runs]


def depths(deep_epochs):
    return [
        made_up(widths=(3, 3), converged_at=deep_epochs, depth=2),
        made_up(widths=(3,), converged_at=1000, depth=1),
    ]


def samples(label_loss, of_largest=0.3):
    return [made_up(label_loss=of_largest, sample="p85"), made_up(fraction=0.05, label_loss=label_loss, sample="p05")]


def protocols(fall):
    other = made_up(dataset="committee_12bit", protocol="text", fall=1, named="text")
    return [other, made_up(dataset="committee_12bit", fall=fall, named="published")]


def activations(hidden_fall):
    return [made_up(activation="relu", hidden_fall=hidden_fall, kind="relu"), made_up(hidden_fall=1.5, kind="tanh")]


def about(value, within):
    return pytest.approx(value, abs=within)


# For each claim: (runs, the value that they must give) that bear it out, and the same that refute it.
CASES = {
    1: [(lambda: [made_up(fall=2)], 2), (lambda: [made_up(fall=0.25)], 0.25)],
    2: [(lambda: [made_up(onset=500)], 0.95), (lambda: [made_up(onset=8000)], 0.2)],
    3: [(lambda: [made_up()], 1), (lambda: [made_up(transition=20_000)], 0)],
    4: [(lambda: [made_up(snr=150)], 150), (lambda: [made_up(snr=2)], 2)],
    5: [(lambda: [made_up()], 1), (lambda: [made_up(onset=1000)], 10)],
    6: [(lambda: batches((20, 200)), 1), (lambda: batches((10, 1000)), 2)],
    7: [(lambda: [made_up(batch=4096, fall=0.2)], 0.2), (lambda: [made_up(batch=4096)], 3)],
    8: [(lambda: [made_up(spread=0.5)], 0.5), (lambda: [made_up(spread=1)], 1)],
    9: [(lambda: samples(0.4), 0.4), (lambda: samples(0.01), 0.01)],
    10: [(lambda: depths(50), 20), (lambda: depths(2000), 0.5)],
    13: [(lambda: protocols(2), 2), (lambda: protocols(0), 0)],
    14: [(lambda: [made_up()], 1), (lambda: [made_up(unrelated_paths=True)], about(0, 0.3))],
    15: [(lambda: [made_up(widths=(30, 30))], about(0, 0.06)), (lambda: [made_up(same_weights=True)], 1)],
    16: [(lambda: activations(2), 2), (lambda: activations(0.1), 0.1)],
}
FIGURE_6_CASES = {
    11: [(figure_6_tables(distance=0.01), 0.01), (figure_6_tables(distance=0.3), 0.3)],
    12: [(figure_6_tables(betas=(np.inf, 10, 1)), -1), (figure_6_tables(betas=(1, 100, 10)), 1 / 3)],
}


def shuffled(protocol="published", **keys):
    """The control's run under the claim's protocol, beside one under another that would give other values."""
    other = made_up(shuffled=True, protocol="released", fall=1, onset=1000, snr=5, transition=20_000, named="other")
    return {
        "shuffled_labels": [other, made_up(shuffled=True, protocol=protocol, fitted_at=20_000, named="own", **keys)]
    }


def halving_batches():
    """Batches of 4 and of 2 steps in an epoch, with their transitions at the same step."""
    sizes = {1000: 100, 2000: 200}
    return [made_up(batch=size, transition=epoch, onset=epoch, size=size) for size, epoch in sizes.items()]


def noiseless_walk(spread):
    """Weights that leave their place at step 1400, where the claim's runs of 14 steps an epoch have the transition."""
    return {"full_batch": [made_up(batch=4096, epochs=14 * EPOCHS, transition=1400, spread=spread)]}


def wide(converged_at, widths=(4,)):
    return {"wide_layer": [made_up(widths=widths, converged_at=converged_at)]}


def at_full_batch(onset):
    return {"batch_size": [made_up(batch=4096, onset=onset, size="full"), made_up(size=256)]}


# For each control: a function that decides it, and two arguments with the values that they must give.
# The first meets the criterion, and the second does not.
CONTROL_CASES = {
    1: [(lambda fall: decide(1, [made_up()], **shuffled(fall=fall))), {2: 2, 0.25: 0.25}],
    2: [(lambda onset: decide(2, [made_up()], **shuffled(onset=onset))), {500: 0.95, 8000: 0.2}],
    3: [(lambda epoch: decide(3, [made_up()], **shuffled("text", transition=epoch))), {100: 1, 20_000: 0}],
    4: [(lambda snr: decide(4, [made_up()], **shuffled("text", snr=snr))), {150: 150, 2: 2}],
    5: [(lambda onset: decide(5, [made_up()], **at_full_batch(onset))), {2000: 2000 / 1400, 100: 100 / 1400}],
    6: [
        (lambda runs: decide(6, runs())),
        {(lambda: [*halving_batches(), made_up(batch=4096, size="full")]): 1, (lambda: batches((20, 200))): 0},
    ],
    7: [(lambda fall: decide(7, [made_up(batch=4096)], figure_4=[made_up(fall=fall)])), {0.2: 0.2, 3: 3}],
    8: [(lambda spread: decide(8, [made_up()], **noiseless_walk(spread))), {0.5: 0.5, 1: 1}],
    9: [(lambda lost: decide(9, samples(0.4, of_largest=lost))), {0.3: 0.3, 0.01: 0.01}],
    10: [(lambda epoch: decide(10, depths(50), **wide(epoch))), {100: 10, 1000: 1}],
    11: [(lambda bits: decide(11, [made_up()], figure_6_tables(of_input=bits))), {0: 0, 0.3: 0.3}],
    12: [(lambda betas: decide(12, [made_up()], figure_6_tables(untrained=betas))), {(3, 2, 1): -1, (1, 2, 3): 1}],
    13: [(lambda fall: decide(13, protocols(2), **shuffled(fall=fall))), {2: 2, 0.25: 0.25}],
    14: [
        (lambda unrelated: decide(14, [made_up()], **shuffled("text", unrelated_paths=unrelated))),
        {False: 1, True: about(0, 0.3)},
    ],
    15: [(lambda same: decide(15, [made_up(widths=(30, 30), same_start=same)])), {False: about(0, 0.06), True: 1}],
    16: [
        (lambda fall: decide(16, activations(2), shuffled_relu=[made_up(shuffled=True, hidden_fall=fall)])),
        {2: 2, 0.1: 0.1},
    ],
}


def test_every_claim_has_its_own_place_and_its_cases():
    numbers = sorted(claim.number for study in STUDIES.values() for claim in study.claims)
    assert numbers == sorted(CASES | FIGURE_6_CASES) == sorted(CONTROL_CASES) == list(range(1, 17))


@pytest.mark.parametrize("number", CASES)
def test_a_claim_passes_and_fails_by_value(number):
    for (runs, value), verdict in zip(CASES[number], ("reproduced", "not reproduced"), strict=True):
        row = decide(number, runs())
        assert (row["verdict"], row["networks"]) == (verdict, NETWORKS)
        assert row["reason"] == "" or number == 4
        assert row["ours"] == (about(value, 1e-6) if isinstance(value, int | float) else value)


@pytest.mark.parametrize("number", FIGURE_6_CASES)
def test_a_claim_about_the_curve_passes_and_fails_by_value(number):
    for (tables, value), verdict in zip(FIGURE_6_CASES[number], ("reproduced", "not reproduced"), strict=True):
        row = decide(number, [made_up()], tables)
        assert (row["verdict"], row["ours"]) == (verdict, pytest.approx(value))


@pytest.mark.parametrize(
    ("number", "runs", "reason"),
    [
        (1, lambda: [], "its experiment failed"),
        (1, lambda: [made_up(fall=0, fitted_at=20_000)], "training accuracy is only 0.50"),
        (1, lambda: [made_up(fall=0, fitted_at=2000)], "use 20,000 epochs"),
        (1, lambda: [made_up(seed=1), made_up(fall=0, seed=2)], "the sweep has 2"),
        (1, lambda: [made_up(protocol="fitted_figure_5")], "fitted to a printed figure"),
        (3, lambda: [made_up(batch=4096)], "no gradient noise"),
        (7, lambda: [made_up(fall=0)], "not at full batch"),
        (9, lambda: [made_up(label_loss=0.4)], "not small"),
        (10, lambda: [made_up()], "two depths"),
        (10, lambda: depths(20_000), "did not converge"),
        (13, lambda: [made_up()], "is symmetric"),
        (16, lambda: [made_up()], "no ReLU"),
    ],
)
def test_runs_that_cannot_decide_a_claim_say_why(number, runs, reason):
    row = decide(number, runs())
    assert row["verdict"] == "inconclusive"
    assert reason in row["reason"]


@pytest.mark.parametrize("number", CONTROL_CASES)
def test_a_control_holds_and_fails_by_value(number):
    decide_with, values = CONTROL_CASES[number]
    for (argument, value), holds in zip(values.items(), ("yes", "no"), strict=True):
        row = decide_with(argument)
        assert row["holds_in_control"] == holds, row["control_reason"]
        assert row["control_value"] == (about(value, 1e-6) if isinstance(value, int | float) else value)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (lambda: decide(1, [made_up()]), "needs experiment=shuffled_labels"),
        (lambda: decide(1, [made_up()], shuffled_labels=[]), "shuffled_labels failed"),
        (lambda: decide(1, [made_up()], shuffled_labels=[made_up()]), "not shuffled"),
        (lambda: decide(1, [made_up(fitted_at=2000)], **shuffled()), "cannot decide the claim itself"),
        (lambda: decide(5, [made_up()], batch_size=[made_up(batch=4096, fall=0)]), "most networks have an onset"),
        (lambda: decide(7, [made_up(batch=4096)], figure_4=[made_up(batch=4096)]), "no gradient noise"),
        (lambda: decide(8, [made_up()], full_batch=[made_up(batch=4096)]), "140,000 epochs at full batch"),
        (lambda: decide(9, [made_up(fraction=0.05)]), "small too"),
        (lambda: decide(10, depths(50), **wide(100, widths=(30,))), "depth 1 with about 59 parameters"),
    ],
)
def test_a_control_that_cannot_be_decided_is_inconclusive_and_says_why(row, reason):
    found = row()
    assert found["holds_in_control"] == "inconclusive"
    assert reason in found["control_reason"]


def test_a_folder_without_a_controls_table_still_gives_the_verdict(tmp_path):
    for name in ("main", "networks"):
        figure_6_tables()[name].to_csv(tmp_path / f"figure_6_{name}.csv".replace("_main", ""), index=False)
    stored = Experiment([made_up()], stored_tables(tmp_path, Sweep("figure_6", None, [])))
    (row,) = claim_rows(CLAIMS[12][1], "figure_6", lambda _: stored)
    assert (row["verdict"], row["holds_in_control"]) == ("reproduced", "inconclusive")


def test_the_report_says_which_reproduced_claims_hold_in_their_control(monkeypatch):
    runs = {"figure_2": [made_up()], **shuffled(onset=8000, fall=2)}
    index = Index("", [Sweep(name, {"name": name}, [Entry("", {})]) for name in runs])
    monkeypatch.setattr("ibrun.studies.report.open_runs", lambda _, sweep: runs[sweep.experiment])
    files, text = make_report(Path("nowhere"), index, {})

    claims = pd.read_csv(io.BytesIO(files["claims.csv"]))
    assert claims.holds_in_control.tolist() == ["yes", "no", "inconclusive"]
    assert claims.control_value[:2].tolist() == pytest.approx([2, 0.2])
    assert files["report.html"].count(b"also holds: no evidence") == 1
    assert "account: 1. Those that fail there: 1. Inconclusive there: 0." in text


def test_five_pairs_are_not_ten_networks():
    run = made_up()
    row = decide(14, [replace(run, results=run.results.isel(network=slice(10)))])
    assert (row["verdict"], row["reason"]) == ("inconclusive", "5 pairs of networks give this value, and it takes 10")


def test_a_share_of_one_has_an_interval():
    assert decide(3, [made_up()])["ours_low"] == pytest.approx(0.025 ** (1 / NETWORKS))


def test_a_claim_leaves_out_runs_with_fitted_settings():
    runs = [made_up(protocol="fitted_figure_7", fall=2, named="fitted"), made_up(fall=0.25, named="published")]
    row = decide(1, runs)
    assert (row["verdict"], row["ours"]) == ("not reproduced", pytest.approx(0.25))


def test_the_initial_ratio_is_also_given_as_the_authors_code_has_it():
    run = made_up(snr=2)
    run.results["grad_mean"] = run.results.grad_mean / 100
    run.results["grad_std"] = run.results.grad_std / 100
    row = decide(4, [run])
    assert (row["verdict"], row["ours"]) == ("not reproduced", pytest.approx(2))
    assert row["reason"].endswith("a ratio of 200 [200, 200]")


def test_the_authors_curves_are_variances_that_accumulate_over_layers():
    results = made_up().results
    by_layer = xr.ones_like(results.grad_mean) * xr.DataArray([1, 2, 3], dims="layer")
    curves = authors_curves(results.assign(grad_mean=by_layer, grad_std=by_layer / 10, weight_norm=4 - by_layer))
    assert curves.authors_mean[3, 5].values == pytest.approx([1 / 3, 3 / 5, 6 / 6])
    assert curves.authors_variance[3, 5].values == pytest.approx([0.01 / 3, 0.05 / 5, 0.14 / 6])


def test_figure_4_measures_its_distance_from_the_printed_points():
    # Of the printed epochs only 1 and 1000 are measured here. The variance is 1, and the mean 10 at epoch 1000.
    tables = STUDIES["figure_4"].tabulate(made_up(widths=(10, 7, 5, 4, 3)))
    assert tables["main"].dropna(subset="printed_std").epoch.tolist() == [1, 1, 1000, 1000]
    (errors,) = tables["summary"].itertuples()
    assert errors.error_of_variance == pytest.approx(np.mean(np.log10([0.18, 0.033]) ** 2) ** 0.5)
    assert errors.error_of_mean == pytest.approx(np.mean(np.log10([0.0035, 0.0009]) ** 2) ** 0.5)
    assert STUDIES["figure_4"].tabulate(made_up())["main"].printed_std.isna().all()


def test_hard_labels_show_no_trend_in_beta():
    assert "hard labels" in decide(12, [made_up()], figure_6_tables(soft_labels=False))["reason"]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence(Interval(2, 1.5, 3), 50), "reproduced"),
        (Evidence(Interval(0.5, 0, 0.9), 50), "not reproduced"),
        (Evidence(Interval(2, 0.9, 3), 50), "inconclusive"),
        (Evidence(Interval(2, 1.5, 3), 2), "inconclusive"),
        (Evidence(Interval(0, 0, 0), 50, "not trained"), "inconclusive"),
        (Evidence(Interval(), 50), "inconclusive"),
    ],
)
def test_verdicts(evidence, expected):
    assert judge(evidence, 1, math.inf).verdict == expected


def test_printed_points_run_from_the_output_backwards():
    table = beside_printed(FIGURE_3, made_up(widths=(10, 7, 5, 4, 3), fall=3, hidden_fall=2, onset=200))
    ends = table[table.moment == "epoch"]
    assert ends[["layer", "printed_mi_xt", "mi_xt"]].values.tolist() == [
        [6, 1.1, 1],
        [5, 1.8, 2],
        [4, 3.8, 4],
        [3, 10.4, 4],
    ]
    assert table[table.moment == "turn"][["epoch", "layer"]].values.tolist() == [[200, 6], [200, 5], [200, 4]]


def test_printed_nats_become_bits():
    (point,) = beside_printed(FIGURE_5, made_up(widths=(12, 10, 8, 6), fraction=0.8)).itertuples()
    assert (point.layer, point.printed_mi_xt, point.printed_mi_ty) == (5, about(1.2984, 1e-4), about(0.9955, 1e-4))
    table = beside_printed(FIGURE_7, made_up(widths=(10, 7, 5, 4, 3), fraction=0.03))
    assert table.printed_mi_xt.tolist() == about([1.9476, 4.3281, 7.6463], 1e-4)


@pytest.mark.parametrize("other", [{"activation": "relu"}, {"fraction": 0.5}, {"dataset": "committee_12bit"}])
def test_other_networks_are_not_set_beside_the_printed_ones(other):
    assert beside_printed(FIGURE_3, made_up(widths=(10, 7, 5, 4, 3), **other)).empty

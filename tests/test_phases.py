"""A plane job's phases, summary, tables and figures, on curves whose answers are known."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ibrun.compare.figures import outcomes
from ibrun.plane import paths, phases, presentation, summary
from ibrun.plane.captions import gradient_caption, plane_caption
from ibrun.plane.figures.plane import planes
from ibrun.plotting.rendering import finish
from ibrun.results.run import Run
from ibrun.results.stored import read_results
from ibrun.training.schedule import log_spaced

EPOCHS = log_spaced(10_000, 300)
GUESS = math.log(2)


def line(*values, at=(0, 400, 10_000)):
    """A curve through these values at these epochs."""
    return np.interp(EPOCHS, at, values)


def step(epoch, before, after):
    return np.where(epoch > EPOCHS, before, after)


FITTING = line(GUESS, 0.3, 0.01, at=(0, 30, 10_000))


def job(networks=1, classes=2, **given):
    """Results with one hidden layer. A keyword is a number, a curve, or a list of them with one for each network."""
    curves = {"hidden": line(6, 8, 3), "output": line(1, 4, 1.5), "snr": step(300, 2, 0.2), "noise": 1}
    curves |= {"loss": FITTING, "accuracy": 0.9} | given
    for name, value in curves.items():
        rows = value if isinstance(value, list) else [value] * networks
        curves[name] = np.array([np.broadcast_to(row, EPOCHS.shape) for row in rows], float)

    by_layer = ("network", "epoch", "layer")
    mi_xt = np.stack([curves["hidden"], curves["output"]], axis=-1)
    ones = np.ones_like(mi_xt)
    variables = {
        "mi_xt": (by_layer, mi_xt),
        "mi_ty": (by_layer, mi_xt / 10),
        "at_ceiling": (by_layer, mi_xt >= 11.95),
        "grad_mean": (by_layer, curves["snr"][..., None] * ones),
        "grad_std": (by_layer, curves["noise"][..., None] * ones),
        "weight_norm": (by_layer, 4 * ones),
        "train_loss": (by_layer[:2], curves["loss"]),
        "test_loss": (by_layer[:2], curves["loss"]),
        "train_accuracy": (by_layer[:2], curves["accuracy"]),
        "test_accuracy": (by_layer[:2], curves["accuracy"] - 0.1),
        "layer_width": ("layer", [5, classes]),
        "layer_name": ("layer", ["layer 1", "output"]),
        "ceiling": ("network", np.full(networks, 12.0)),
        "diverged_at": ("network", np.full(networks, np.nan)),
    }
    attrs = {"estimator": "bins", "measured_on": "all", "measured_rows": 4096, "exhaustive": 1}
    attrs |= {"batch_size": 256, "train_examples": 3482, "captions": "{}", "config": "{}"}
    return xr.Dataset(variables, {"network": range(networks), "epoch": EPOCHS, "layer": [1, 2]}, attrs)


def dip(start, end, low=0.1):
    return np.where((start <= EPOCHS) & (end > EPOCHS), low, 2)


def test_transition_is_each_networks_own_fall_in_snr():
    results = job(3, snr=[step(300, 2, 0.2), step(40, 0.8, 0.1), 2])
    assert phases.transition(results).values == pytest.approx([300, 40, np.nan], rel=0.1, nan_ok=True)


def test_there_is_no_transition_without_gradient_noise():
    assert phases.transition(job(noise=0)).isnull().all()


@given(start=st.integers(1, 2000), span=st.floats(1.01, 3.5), low=st.floats(0, 0.9))
def test_a_dip_that_recovers_is_no_transition(start, span, low):
    fitted_at_once = step(1, GUESS, 0.1)
    assert phases.transition(job(snr=dip(start, start * span, low), loss=fitted_at_once)).isnull().all()


def test_a_dip_does_not_hide_a_later_transition():
    snr = np.minimum(dip(20, 50), step(1000, 2, 0.2))
    assert phases.transition(job(snr=snr)).item() == pytest.approx(1000, rel=0.05)


def test_a_transition_stands_if_the_snr_climbs_back_late_in_training():
    assert phases.transition(job(snr=dip(225, 2000))).item() == pytest.approx(225, rel=0.05)


@pytest.mark.parametrize(
    "loss",
    [
        line(0.71, GUESS, 0.69, at=(0, 5, 10_000)),  # shuffled labels that are never fitted
        line(0.71, GUESS, 0.3, at=(0, 5, 10_000)),  # or are memorised long afterwards
        line(3.0, GUESS, 0.3, at=(0, 1, 10_000)),  # a large initial loss that falls only to a guess's
        line(0.68, 0.67, 0.01, at=(0, 1, 10_000)),  # a start that is better than a guess by luck
    ],
)
def test_a_fall_in_snr_before_any_fitting_is_no_transition(loss):
    assert phases.transition(job(snr=1.6 / (1 + 2 * EPOCHS), loss=loss)).isnull().all()


def test_a_network_that_fits_in_its_first_epoch_can_have_its_transition_there():
    assert phases.transition(job(snr=step(1, 2, 0.2), loss=step(1, GUESS, 0.1))).item() == 1


def with_epoch_gradients(results, snr, **attrs):
    """Add the statistics over an epoch, which are NaN wherever no epoch has just ended."""
    ends_an_epoch = (results.epoch > 0) & (results.epoch % 1 == 0)
    std = xr.ones_like(results.grad_std).where(ends_an_epoch)
    mean = std * xr.DataArray(snr, dims="epoch")
    return results.assign(epoch_grad_mean=mean, epoch_grad_std=std).assign_attrs(attrs)


@pytest.mark.parametrize(
    ("examples", "batch", "over_an_epoch"),
    [(3482, 256, True), (1024, 256, True), (768, 256, False), (1025, 256, False), (1088, 256, True), (9, 1, True)],
)
def test_the_epochs_statistic_is_used_where_it_has_enough_batches(examples, batch, over_an_epoch):
    results = with_epoch_gradients(job(), step(40, 2, 0.1), train_examples=examples, batch_size=batch)
    assert phases.transition(results).item() == pytest.approx(40 if over_an_epoch else 300, rel=0.1)
    assert ("over each epoch's batches" in gradient_caption([results])) == over_an_epoch

    last = paths.gradient_paths(Run(Path(), {}, results)).iloc[-1]
    snr = 0.1 if over_an_epoch else 0.2
    assert (last.grad_mean, last.snr, last.network_snr) == pytest.approx((snr / 4, snr, snr))


@pytest.mark.parametrize("results", [job(), with_epoch_gradients(job(), EPOCHS).assign(epoch_grad_std=np.nan)])
def test_results_without_the_epochs_statistic_use_the_frozen_one(results):
    assert phases.transition(results).item() == pytest.approx(300, rel=0.1)
    assert gradient_caption([results]).endswith(" · gradients at frozen weights")


def test_only_the_first_epoch_is_seen_at_frozen_weights():
    results = job(snr=2).isel(epoch=range(6)).assign_coords(epoch=[0, 0.25, 0.5, 1, 1.5, 2])
    results = with_epoch_gradients(results, np.full(6, 0.3))
    table = paths.gradient_paths(Run(Path(), {}, results)).query("layer == 1")
    assert table.epoch.tolist() == [0, 0.25, 0.5, 1, 2]
    assert table.network_snr.tolist() == pytest.approx([2, 2, 2, 0.3, 0.3])


def test_an_event_within_the_first_epoch_is_not_said_to_be_at_epoch_0():
    results = job(snr=2).assign_coords(epoch=EPOCHS / 1600)
    assert "onset       epoch 0.25," in summary.describe(summary.summarise(results.isel(epoch=EPOCHS % 400 == 0)))


def test_onset_needs_a_rise_and_a_fall():
    results = job(4, output=[line(1, 4, 1.5), line(1, 2, 3), line(3, 2, 1), line(1, 4, 3.95)])
    np.testing.assert_equal(phases.onset(results).values, [400, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("hidden", "bits"),
    [
        (line(6, 8, 3), 5),
        (line(1, 2, 3), 0),
        (line(9, 8, 3, at=(0, 1, 10_000)), 5),  # a layer that only falls, from where the first epoch left it
        (step(1, 11, 2), 0),  # the untrained network's value is no peak
    ],
)
def test_compression_counts_from_a_peak_reached_by_training(hidden, bits):
    assert phases.compression(job(hidden=hidden)).values[0] == pytest.approx([bits, 2.5])


@pytest.mark.parametrize(
    "failure",
    [
        {"loss": step(1, GUESS, 1e30)},  # saturated by a huge learning rate
        {"loss": line(0.71, 0.693, 0.692)},  # stuck at a guess
        {"loss": line(GUESS, 0.1, 5)},  # fitted, and then fell apart
        {"loss": line(2.4, 2.3, 2.29), "classes": 10},
        {"loss": line(GUESS, 0.33, 0.33), "hidden": line(6, 8, 0), "output": line(1, 4, 0)},  # dead, on unequal classes
    ],
)
def test_a_network_that_did_not_learn_has_no_compression(failure):
    results = job(**failure)
    assert not phases.learned(results).item()
    assert phases.compression(results).isnull().all()
    assert phases.onset(results).isnull().all()


@pytest.mark.parametrize(
    "success",
    [
        {"loss": line(GUESS, 0.68, 0.66)},  # a weak signal
        {"loss": line(2.3, 2, 1.5), "classes": 10},
        {"classes": 1},  # one output for two classes
        {"loss": 0.1},  # trained before its first record
        {"output": 0},  # bins too coarse to see the output
        {"hidden": np.nan, "output": np.nan},  # an estimator without a value
    ],
)
def test_what_counts_as_having_learned(success):
    assert phases.learned(job(**success)).item()


def test_an_event_is_typical_if_half_of_the_networks_have_it():
    assert phases.typical(xr.DataArray([10, 30, np.nan, np.nan])) == 20
    assert phases.typical(xr.DataArray([10, np.nan, np.nan])) is None


@pytest.fixture(scope="module")
def mixed():
    """Networks 0 and 3 learn, 1 diverges and 2 saturates."""
    results = job(
        4,
        hidden=[line(6, 8, 3), np.nan, line(11, 1, 1), line(6, 8, 2)],
        output=[line(1, 4, 1.5), np.nan, line(1, 2, 0), line(1, 3.25, 2.25)],
        loss=[FITTING, np.nan, 1e30, FITTING],
        accuracy=[0.9, np.nan, 0.5, 1.0],
    )
    results.diverged_at[1] = 7
    return results


def test_the_summary_names_the_networks_that_failed_and_averages_no_compression_of_theirs(mixed):
    found = summary.summarise(mixed)
    assert (found["networks"], found["not_learned"]) == (3, [2])
    assert found["diverged"] == [{"network": 1, "epoch": 7}]
    assert found["train_accuracy"]["value"] == pytest.approx(0.8)
    assert found["onset_epoch"] == {"value": 400, "low": 400, "high": 400, "networks": 2, "p10": 400, "p90": 400}
    assert found["layers"][0]["mi_xt"]["value"] == pytest.approx(2)
    compressed = found["layers"][0]["compressed_bits"]  # 5 and 6 bits; Student's t for one degree of freedom is 12.706
    assert compressed == pytest.approx({"value": 5.5, "low": 0, "high": 5.5 + 12.706 / 2}, abs=1e-3)

    text = summary.describe(found)
    assert "onset       epoch 400 [400, 400], in 2 of 3 networks" in text
    assert "5.50 [0.00, 11.85]" in text
    assert "train 0.800 [0.143, 1.000]" in text
    assert "diverged and left out: 1 networks: 1 (by epoch 7)" in text
    assert "did not learn: 1 of 3 networks: 2" in text


def test_a_job_in_which_nothing_learned_reports_no_bits_and_does_not_fail():
    found = summary.summarise(job(loss=1e30))
    lines = summary.describe(found).splitlines()
    assert "failure" not in found
    assert [layer.split()[-1] for layer in lines[4:6]] == ["none", "none"]
    assert lines[6] == "did not learn: every network"


def test_a_job_fails_if_all_its_networks_diverge(mixed):
    assert "All 1 networks diverged, the first by epoch 7" in summary.summarise(mixed.isel(network=[1]))["failure"]


@pytest.mark.parametrize(
    ("exhaustive", "rows", "name"),
    [(1, 4096, "H(X)"), (0, 4096, "the log2 N ceiling"), (0, 5000, "the sample's H(X) ceiling")],
)
def test_the_ceiling_is_named_for_what_it_is(exhaustive, rows, name):
    assert summary.ceiling_name(job().assign_attrs(exhaustive=exhaustive, measured_rows=rows)) == name


def test_a_sweeps_row_keeps_the_last_hidden_layer_and_the_output_apart(mixed):
    row = summary.sweep_row(summary.summarise(mixed))
    assert (row["networks"], row["diverged"], row["not_learned"]) == (3, 1, 1)
    assert row["last_hidden_compressed_bits"] == pytest.approx(5.5)
    assert row["output_compressed_bits"] == pytest.approx(1.75)
    assert (row["output_mi_xt"], row["output_mi_ty"]) == pytest.approx((1.25, 0.125))

    figure = outcomes(pd.DataFrame([row]), ["tanh"])
    drawn = {axes.get_xlabel().replace("\n", " "): axes.lines[0].get_xdata()[0] for axes in figure.axes}
    assert drawn["last hidden layer's compression (bits)"] == pytest.approx(5.5)
    assert drawn["output's compression (bits)"] == pytest.approx(1.75)


def test_a_sweeps_row_leaves_out_rare_events_and_a_hidden_layer_that_is_not_there():
    results = job(3, snr=[step(300, 2, 0.2), 2, 2], output=12).isel(layer=[1])
    row = summary.sweep_row(summary.summarise(results))
    assert math.isnan(row["transition_epoch"])
    assert math.isnan(row["last_hidden_compressed_bits"])
    assert row["layers_at_ceiling"] == "2"


def test_the_epoch_table_has_the_mean_and_spread_of_the_networks_that_did_not_diverge(mixed):
    table = summary.table(mixed).set_index(["epoch", "layer"])
    last = table.loc[10_000, 1]
    assert len(table) == 2 * len(EPOCHS)
    assert (last.mi_xt_mean, last.mi_xt_std, last.train_accuracy_mean) == pytest.approx((2, 1, 0.8))
    assert (last.networks, last.diverged) == (3, 1)


def test_the_tables_behind_the_figures(mixed):
    run = Run(Path(), {}, phases.prepared(mixed))
    means = paths.mean_paths(run).set_index(["epoch", "layer"])
    assert means.mi_xt[400].tolist() == pytest.approx([17 / 3, 9.25 / 3])
    assert (means.onset_epoch == 400).all()

    ends = paths.end_points(run)
    assert ends.mi_xt.tolist() == pytest.approx([2, 1.25])
    assert ends.mi_xt_std[0] == pytest.approx(np.std([3, 1, 2]))

    first = paths.gradient_paths(run).iloc[0]
    assert (first.grad_mean, first.grad_std, first.snr, first.network_snr) == pytest.approx((0.5, 0.25, 2, 2))

    points = paths.network_points(run, np.array([0]))
    assert points.network.tolist() == [0, 0, 2, 2, 3, 3]
    assert points.mi_xt.tolist() == [6, 1, 11, 1, 6, 1]


def test_the_plane_marks_the_layers_where_they_are_at_the_transition():
    results = job(snr=step(400, 2, 0.2))
    figure = planes(paths.stacked(paths.mean_paths, [Run(Path(), {}, results)]))
    (marked,) = (drawn for drawn in figure.axes[0].lines if "transition" in drawn.get_label())
    np.testing.assert_allclose(marked.get_xydata(), [[8, 0.8], [4, 0.4]], rtol=0.02)


def test_the_terminal_names_the_layers_of_a_users_module():
    named = job().assign(layer_name=("layer", ["encoder.relu", "output"]))
    assert summary.describe(summary.summarise(named)).splitlines()[4].split()[:3] == ["1", "encoder.relu", "5"]
    assert "name" not in summary.describe(summary.summarise(job()))


def test_the_caption_counts_the_networks_that_failed(mixed):
    assert plane_caption([phases.prepared(mixed)]) == (
        "3 networks (1 did not learn; 1 more diverged and are left out) · bins, on 4,096 rows (all)"
    )


def test_the_caption_marks_fitted_settings():
    (folder,) = Path(__file__).parent.glob("fixtures/format_1/sweep/depth=1*")
    results = phases.prepared(read_results(folder))
    fitted = results.assign_attrs(config=json.dumps(json.loads(results.config) | {"protocol": "fitted_figure_5"}))
    assert "settings fitted to" in plane_caption([fitted])
    assert "fitted" not in plane_caption([results])


def test_the_caption_says_how_the_networks_were_trained():
    folders = sorted(Path(__file__).parent.glob("fixtures/format_1/sweep/depth=*"))
    jobs = [phases.prepared(read_results(folder)) for folder in folders]
    for results in jobs:
        results.attrs["captions"] = json.dumps(json.loads(results.captions) | {"protocol": "text"})
    text = plane_caption(jobs)
    assert text.startswith("symmetric_12bit · protocol text · SGD 0.004 · batch 256 · 3,482 examples · hidden widths")
    assert text.count("hidden widths") == 2


@pytest.mark.parametrize("missing", [{"hidden": np.nan}, {"hidden": np.nan, "output": np.nan}])
def test_layers_without_an_estimate_are_shown_as_having_none(missing):
    results = job(snr=2, **missing).isel(epoch=[0, 100, -1])
    assert presentation.describe(presentation.summarise(results)).splitlines()[4].split()[2:] == ["none"] * 3

    plane = presentation.draw(results)["information_plane"]
    finish(plane)
    labels = [text.get_text() for text in plane.figure.axes[0].texts]
    assert labels == ([] if "output" in missing else ["out"])


def test_the_animation_has_a_frame_for_each_epoch():
    (gif,) = presentation.animations(job(2).isel(epoch=[0, 100, -1])).values()
    assert Image.open(io.BytesIO(gif)).n_frames == 3


def test_a_run_that_is_measured_only_at_its_ends_has_no_phases():
    ends = job().isel(epoch=[0, -1])
    assert phases.learned(ends).all()
    for find in (phases.transition, phases.onset, phases.compression):
        assert find(job()).notnull().all()
        assert find(ends).isnull().all()
    assert phases.transition(job().isel(epoch=[0, 1, -1])).isnull().all()

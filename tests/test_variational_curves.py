"""The layers' curves, their default point, and bounds that hold on messy data."""

import numpy as np
import pytest
import torch
from known_layers import BOUNDS, KNOWN_LAYERS, gaussian, spirals
from scipy.stats import entropy, special_ortho_group
from test_variational import of_snapshots
from torch import nn

import ibrun
from ibrun import estimate
from ibrun.datasets.load import load_dataset


@pytest.mark.parametrize("case", [case for case in KNOWN_LAYERS if "wide" not in case])
def test_known_layers_are_bounded_closely(case):
    layer = KNOWN_LAYERS[case]
    truth = layer.truth(draws=30_000)
    found = layer.estimates(rows=1200, seeds=5)
    for name, side in BOUNDS.items():
        slack = side * (found[name] - truth[name])
        assert (slack > -3 * found[f"{name}_error"] - 0.02).all(), name
        assert slack.mean() < 0.15 * layer.copies + 0.15, name


def test_the_errors_are_the_spread_between_samples():
    found = KNOWN_LAYERS["repeated"].estimates(rows=800, seeds=40)
    for name in BOUNDS:
        assert 1 / 1.5 < found[f"{name}_error"].mean() / found[name].std() < 1.5, name


def test_a_gaussians_curve_is_the_channels_capacity():
    variances = np.array([4, 1, 0.25])
    values = np.random.default_rng(0).normal(size=(4000, 3)) * variances**0.5
    curve = estimate(values, values[:, 0] > 0).curve
    noises = curve.index.values[:, None] * values.var(axis=0).mean()
    capacity = 0.5 * np.log2(1 + variances / noises).sum(axis=1)
    np.testing.assert_allclose(curve.mi_xt, capacity, atol=0.12)
    np.testing.assert_allclose(curve.mi_xt_lower[capacity < 7], capacity[capacity < 7], atol=0.2)
    assert curve.mi_xt_lower.iloc[-1] == pytest.approx(np.log2(4000), abs=0.01)
    assert curve.mi_ty.iloc[0] < 0.01 < 0.95 < curve.mi_ty.iloc[-1]


@pytest.mark.parametrize("keep", [0.5, 0.9])
def test_the_default_point_keeps_its_share_and_is_the_point_at_its_noise(keep):
    values, labels = gaussian(10).sample(2000, seed=0)
    bits = estimate(values, labels, keep=keep)
    assert bits.mi_ty / bits.mi_ty_noiseless == pytest.approx(keep, abs=0.01)

    typed = estimate(values, labels, relative_variance=bits.relative_variance)
    fixed = estimate(values, labels, variance=bits.relative_variance * values.var(axis=0).mean())
    for other in (typed, fixed):
        assert [other.mi_xt, other.mi_ty] == pytest.approx([bits.mi_xt, bits.mi_ty], abs=2e-3)


def test_a_layer_without_label_information_lies_at_the_origin():
    bits = estimate(*KNOWN_LAYERS["repeated, random labels"].sample(2000, seed=0))
    assert (bits.mi_xt, bits.mi_ty) == (0, 0)
    assert np.isnan(bits.relative_variance)
    assert bits.curve.mi_xt[1] > 2


@pytest.mark.parametrize(
    "change",
    [
        lambda values: np.tile(values, 8),
        lambda values: np.tile(values, 40),
        lambda values: values @ special_ortho_group.rvs(16, random_state=0),
        lambda values: values * 1000,
        lambda values: np.pad(values, ((0, 0), (0, 100))),
    ],
    ids=["copied", "copied until wide", "rotated", "scaled", "padded"],
)
def test_the_default_point_ignores_how_the_units_are_laid_out(change):
    values, labels = gaussian(16).sample(1500, seed=0)
    values = np.tanh(values)
    plain = estimate(values, labels)
    changed = estimate(change(values), labels)
    assert changed.mi_xt == pytest.approx(plain.mi_xt, rel=0.05)
    assert changed.mi_ty == pytest.approx(plain.mi_ty, abs=0.03)


@pytest.mark.parametrize(("where", "factor", "shift"), [((7, 0), 0, -9999), ((7, 0), 0, 1e9), ((..., 0), 100, 0)])
def test_an_outlier_or_a_unit_of_high_variance_hides_nothing(where, factor, shift):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=4000)
    values = generator.normal(size=(4000, 32))
    values[:, :2] += 3 * labels[:, None]
    clean = estimate(values, labels)
    values[where] = values[where] * factor + shift
    messy = estimate(values, labels)
    assert [messy.mi_ty, messy.mi_ty_noiseless] == pytest.approx([clean.mi_ty, clean.mi_ty_noiseless], abs=0.05)


def test_one_huge_row_does_not_inflate_the_lower_bound():
    values = np.random.default_rng(0).normal(size=(4000, 64))
    values[0] *= 1000
    noise = values.var(axis=0).mean()
    most = 32 * np.log2(1 + 1 / noise) + 0.005  # the ordinary rows' capacity, and the entropy of being the huge one
    bits = estimate(values, np.arange(4000) % 2, relative_variance=1)
    assert most - 0.1 < bits.mi_xt_lower < most + 3 * bits.mi_xt_lower_error


@pytest.mark.parametrize("classes", [2, 50])
def test_a_one_hot_code_holds_the_whole_label(classes):
    labels = np.random.default_rng(0).integers(classes, size=4000)
    bits = estimate(np.eye(classes)[labels], labels)
    assert [bits.mi_ty_noiseless, bits.curve.mi_xt.iloc[-1]] == pytest.approx([np.log2(classes)] * 2, rel=0.01)


def test_groups_say_which_rows_are_independent():
    labels = np.arange(1000) % 100
    code = np.eye(100)[labels]
    assert estimate(code, labels).mi_ty_noiseless < 3  # ten equal rows are taken for duplicates
    assert estimate(code, labels, groups=np.arange(1000)).mi_ty_noiseless > 6.4

    # Near duplicates leak their labels unless they share a group.
    generator = np.random.default_rng(0)
    sources = np.arange(1000) % 25
    values = generator.normal(size=(25, 30))[sources] + 1e-3 * generator.normal(size=(1000, 30))
    random_labels = generator.integers(2, size=25)[sources]
    assert estimate(values, random_labels).mi_ty_noiseless > 0.8
    grouped = estimate(values, random_labels, groups=sources)
    assert grouped.mi_ty_noiseless <= 2 * grouped.mi_ty_noiseless_error


def test_spirals_lose_nothing_as_the_noise_falls():
    values, labels = spirals().sample(3000, seed=0)
    found = [estimate(values, labels, relative_variance=noise).mi_ty for noise in (1e-2, 1e-4, 1e-6)]
    assert 0.9 < found[0] <= found[1] + 0.005 <= found[2] + 0.01


def test_datasets_do_not_share_a_draw_of_the_noise():
    """One shared draw would push every dataset's bound to the same side of the truth."""
    layer = gaussian(2)
    excess = layer.estimates(rows=1000, seeds=20).mi_xt_lower - layer.truth(draws=200_000).mi_xt
    assert 3 <= (excess > 0).sum() <= 14


def repeated_rows(inputs=400, copies=4):
    """Return random rows with random labels in 10 classes, each several times."""
    generator = np.random.default_rng(0)
    order = generator.permutation(inputs * copies) // copies
    return generator.standard_normal((inputs, 6), np.float32)[order], generator.integers(10, size=inputs)[order]


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    "keys", ["", "architecture.noise=0.01 estimator.own_passes=8 estimator.passes=2", "objective=vib"]
)
def test_a_table_of_repeated_rows_with_random_labels_holds_nothing(ibrun_in, keys):
    inputs, labels = repeated_rows()
    np.savez("table.npz", x=inputs, y=labels)
    command = f"dataset=file dataset.path=table.npz sample=p45 repeats=2 epochs=3 measure.points=2 {keys} output=run"
    assert ibrun_in(command)[0] == 0
    run = ibrun.load("run")
    assert run.get("mi_ty_noiseless", run.mi_ty).max() < 0.03


def test_shuffled_labels_stay_common_to_duplicates(tmp_path):
    inputs, labels = repeated_rows()
    np.savez(tmp_path / "table.npz", x=inputs, y=labels)
    data = load_dataset({"name": "file", "path": tmp_path / "table.npz", "shuffle_labels": True}, seed=0)
    assert len(set(zip(data.row_hashes, data.labels, strict=True))) == 400
    assert (data.labels == labels).mean() < 0.2


def test_a_models_repeated_examples_hold_nothing(tmp_path):
    inputs, labels = map(torch.from_numpy, repeated_rows())
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 10))
    assert ibrun.measure(model, (inputs, labels)).mi_ty_noiseless.max() < 0.03


@pytest.mark.usefixtures("no_figures")
def test_test_examples_that_repeat_training_ones_are_not_scored(tmp_path):
    inputs, labels = map(torch.from_numpy, repeated_rows(copies=1))
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 10))
    train = inputs[:300], labels[:300]

    with ibrun.Recorder(model, train, test=(inputs, labels), batch_size=50, output=tmp_path / "some") as recorder:
        recorder.record(0)
    results = ibrun.load(recorder.folder)
    assert results.attrs["measured_rows"] == 100
    assert results.curve_mi_xt_lower.max() == pytest.approx(np.log2(100))

    with pytest.warns(UserWarning, match="every test example repeats"):
        recorder = ibrun.Recorder(model, train, test=train, batch_size=50, output=tmp_path / "all")
    with recorder:
        recorder.record(0)
    assert ibrun.load(recorder.folder).mi_ty.isnull().all()


@pytest.mark.usefixtures("no_figures")
def test_a_fixed_split_that_repeats_the_training_rows_is_refused(ibrun_in):
    inputs, labels = repeated_rows(copies=1)
    np.savez("table.npz", x_train=inputs, y_train=labels, x_test=inputs[:90], y_test=labels[:90])
    status, _, err = ibrun_in("dataset=file dataset.path=table.npz sample=all repeats=1 epochs=1")
    assert status == 2
    assert "measure.data=train" in err


@pytest.mark.usefixtures("no_figures")
def test_few_distinct_test_inputs_get_wide_errors(ibrun_in):
    generator = np.random.default_rng(0)
    drawn = generator.integers(64, size=6000)
    np.savez("table.npz", x=(drawn[:, None] >> np.arange(6) & 1).astype(float), y=drawn % 2)
    command = "dataset=file dataset.path=table.npz repeats=3 epochs=2 measure.points=2 estimator.relative_variance=1e-4"
    assert ibrun_in(f"{command} output=run")[0] == 0
    first_layer = ibrun.load("run").isel(layer=0)
    assert (first_layer.mi_xt > 6).all()  # the layer tells all 64 inputs apart
    assert (first_layer.mi_xt_error > 0.1).all()


@pytest.mark.usefixtures("no_figures")
def test_a_bottlenecks_bounds_come_from_its_test_rows(ibrun_in):
    values, labels = gaussian(4).sample(150, seed=0)
    np.savez("table.npz", x=values, y=labels % 3)
    keys = "objective=vib objective.beta=1e6 objective.dimensions=32 repeats=2 epochs=60 measure.points=2"
    assert ibrun_in(f"dataset=file dataset.path=table.npz {keys} output=run")[0] == 0
    bottleneck = ibrun.load("run").isel(layer=-2, epoch=-1)
    assert (bottleneck.mi_xt_lower > 3).all()
    assert (bottleneck.mi_xt_lower <= bottleneck.ceiling + 1e-5).all()
    assert (bottleneck.mi_xt_error > 0.1).all()  # as 22 rows deserve, however often each is drawn


def test_a_confident_model_keeps_what_its_accuracy_proves():
    """Its training rows are all right, and one test row in eleven is wrong, as for a network that has memorised."""
    generator = np.random.default_rng(0)
    labels = np.arange(150) % 3
    unseen = np.arange(150) < 22
    predictions = np.where(np.isin(np.arange(150), [3, 14]), (labels + 1) % 3, labels)
    values = np.eye(3)[predictions] + 1e-4 * generator.normal(size=(150, 3))
    found = of_snapshots([values], labels, unseen, relative_variance=0.001)
    fano = np.log2(3) - entropy([1 / 11, 10 / 11], base=2) - 1 / 11
    assert found["mi_ty"] == pytest.approx(fano, abs=0.15)

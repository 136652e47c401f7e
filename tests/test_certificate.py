"""The certificate: its theorem on known distributions, and that no prior sees a counted row."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import stats
from torch.distributions import MultivariateNormal

import ibrun
from ibrun.certificate import pac_bayes
from ibrun.certificate.presentation import percent_above
from ibrun.certificate.run import as_message, certify
from ibrun.certificate.sample import CLASSIFIERS, CertificateSettings, draw_counted_sample
from ibrun.certificate.theorem import guarantee
from ibrun.coding.computation import Computation, seeded
from ibrun.coding.sent_weights import GaussianNetwork
from ibrun.datasets.arrays import dataset_from_arrays
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.load import load_dataset
from ibrun.errors import UserError
from ibrun.runner.checkpoint import Checkpoint
from ibrun.theory.generalisation import binary_kl


def sample_of(data, examples=None, seed=0, **keys):
    return draw_counted_sample(data, examples or data.n_train, CertificateSettings(**keys), seed)


def known_population(rows=400, features=30):
    """The label is the sign of one feature, flipped in a fifth of the rows. The other features invite overfitting."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, features)).astype(np.float32)
    labels = (inputs[:, 0] > 0) ^ (rng.random(rows) < 0.2)
    return Dataset(inputs, one_hot(labels.astype(int), 2), ("0", "1"), exhaustive=True)


@pytest.mark.parametrize("n", [1, 2, 7, 100, 5000])
def test_the_moment_behind_the_theorem_is_at_most_twice_the_root_of_n(n):
    errors = np.arange(n + 1)
    assert np.exp(stats.binom.logpmf(errors, n, 0.3) + n * binary_kl(errors / n, 0.3)).sum() <= 2 * np.sqrt(n) + 1e-12


def test_the_bound_of_a_classifier_without_errors_and_of_one_with_spent_examples():
    found = guarantee(np.zeros(400), nats=10, delta=0.1)
    assert found.certified_error == pytest.approx(1 - np.exp(-(10 + np.log(400)) / 400))

    spent = guarantee(np.arange(400) < 30, nats=10, delta=0.1, spent=100)
    assert binary_kl(0.1, spent.certified_error) == pytest.approx((10 + np.log(400)) / 300)
    assert guarantee(np.zeros(3), nats=0, delta=0.1, spent=3).certified_error == 1
    assert percent_above(0.04991) == "5.00%"


def test_the_bound_fails_in_at_most_delta_of_the_trials_and_would_not_without_its_complexity():
    """Each of 4096 classifiers errs independently with chance 0.4, and the one with the fewest errors is chosen."""
    n = 100
    fewest_errors = np.random.default_rng(0).binomial(n, 0.4, size=(500, 4096)).min(axis=1)
    counts, trials = np.unique(fewest_errors, return_counts=True)

    def failures(nats):
        return trials @ [guarantee(np.arange(n) < count, nats, delta=0.05).certified_error < 0.4 for count in counts]

    assert failures(np.log(4096)) <= 0.05 * 500
    assert failures(0) > 0.5 * 500


def test_trained_classifiers_break_their_certificates_in_at_most_delta_of_the_trials(monkeypatch):
    monkeypatch.setattr(pac_bayes, "DRAWS", 2)
    monkeypatch.setattr(pac_bayes, "BATCH_SIZE", 32)
    data = known_population()

    found = []
    for seed in range(40):
        sample = sample_of(data, examples=150, seed=seed, effort=0.01)
        classifier = pac_bayes.plan_linear("linear", sample, pac_bayes.linear_features(as_message(sample).inputs))
        for _ in classifier.computation.steps:
            classifier.computation.advance(seed)
        found.append([*classifier.guarantee()[:2], np.mean(classifier.predictions != data.labels)])

    certified, training, true = np.transpose(found)
    assert np.mean(true > certified) <= 0.05
    assert np.mean(true > training) > 0.6
    assert certified.mean() < 0.75


def test_a_linear_draw_has_the_density_ratio_that_it_claims(monkeypatch):
    monkeypatch.setattr(pac_bayes, "AXES", 3)
    generator = seeded(0, "test")
    posterior = pac_bayes.LinearPosterior(
        torch.randn(20, 5, generator=generator), torch.zeros(20, dtype=torch.int64), classes=2
    )
    posterior.find_axes()
    posterior.mean.data.normal_(generator=generator)
    posterior.log_std.data.normal_(-0.5, 0.3, generator=generator)

    axes = posterior.axes
    changes = torch.expm1(2 * posterior.log_std.detach().double()).T
    covariances = torch.eye(5) + torch.stack([axes * change @ axes.T for change in changes])
    dense = MultivariateNormal((axes @ posterior.mean.detach().double()).T, covariances)
    prior = MultivariateNormal(torch.zeros(5).double(), torch.eye(5).double())

    draws = [posterior.draw(generator) for _ in range(500)]
    weights = torch.stack([drawn.T.double() for drawn, _ in draws])
    ratios = np.array([ratio for _, ratio in draws])
    assert ratios == pytest.approx((dense.log_prob(weights) - prior.log_prob(weights)).sum(dim=1).numpy(), abs=1e-4)

    divergence = float(torch.distributions.kl_divergence(dense, prior).sum())
    assert posterior.divergence().item() == pytest.approx(divergence, rel=1e-5)
    assert ratios.mean() == pytest.approx(divergence, abs=4 * stats.sem(ratios))


def test_a_variational_draw_costs_its_divergence_and_its_prior_on_average():
    generator = seeded(0, "test")
    network = GaussianNetwork(as_message(sample_of(known_population(features=2))), generator).requires_grad_(False)

    ratios = []
    for _ in range(100):
        network.draw(generator)
        ratios.append(pac_bayes.log_density_ratio(network))
    expected = float(network.divergence()) + 16 * 6 * np.log(2)
    assert np.mean(ratios) == pytest.approx(expected, abs=4 * stats.sem(ratios))


def test_the_choice_among_draws_and_among_classifiers_is_paid_for():
    sample = sample_of(known_population(), examples=300)
    classifier = pac_bayes.DrawnClassifier("test", sample, Computation("test"), draws=8)
    perfect = torch.nn.functional.one_hot(as_message(sample).labels).float()
    for logits, log_ratio in ((perfect, 9.0), (perfect, 5.0), (-perfect, 0.0)):
        classifier.offer(logits, log_ratio)

    assert np.array_equal(classifier.predictions, sample.data.labels)
    paid = 5 + np.log(8 * len(CLASSIFIERS) * 2 * np.sqrt(300) / 0.05)
    assert classifier.guarantee().certified_error == pytest.approx(1 - np.exp(-paid / 300))


def test_no_counted_row_of_a_table_has_a_say_in_another_rows_input(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=200), "colour": rng.choice(["blue", "red"], 200)})
    table["label"] = rng.choice(["no", "yes"], 200)
    table.loc[::7, "size"] = np.nan
    table.loc[[5, 6], "size"] = 40.0

    def load(name):
        table.to_csv(tmp_path / name, index=False)
        return sample_of(load_dataset({"name": "file", "path": tmp_path / name}, seed=0))

    # The change moves the mean, the median that fills missing values and the clipping threshold, and adds a category.
    before = load("before.csv")
    changed = before.counted_rows[:80]
    table.loc[changed, "size"] = 3 + 10 * rng.random(80)
    table.loc[changed, "colour"] = "amber"
    after = load("after.csv")

    others = np.setdiff1d(np.arange(200), changed)
    assert len(np.setdiff1d(before.scaling_rows, after.counted_rows)) == 20
    assert before.data.inputs.shape != after.data.inputs.shape
    assert torch.equal(*(as_message(each).inputs[each.places[others]] for each in (before, after)))


@pytest.mark.parametrize("shape", [(100, 3), (100, 6, 6)])
def test_no_counted_row_of_an_array_has_a_say_in_another_rows_input(shape):
    inputs = np.random.default_rng(0).normal(500, 100, size=shape)
    before = sample_of(dataset_from_arrays(inputs.copy(), np.arange(100) % 2, "before"))
    inputs[before.counted_rows[:40]] *= 2
    after = sample_of(dataset_from_arrays(inputs, np.arange(100) % 2, "after"))

    others = before.counted_rows[40:]
    assert not np.allclose(before.data.inputs[others], after.data.inputs[others])
    assert np.array_equal(before.inputs()[others], after.inputs()[others])


def test_copying_the_rows_does_not_tighten_the_certificate():
    inputs = np.tile(np.random.default_rng(0).normal(size=(300, 2)), (5, 1))
    data = dataset_from_arrays(inputs, inputs[:, 0] > 0, "five copies")

    sample = sample_of(data)
    unseen_inputs = np.setdiff1d(np.arange(300), sample.scaling_rows % 300)
    assert np.array_equal(np.sort(sample.distinct_rows % 300), unseen_inputs)
    assert sample.certify(data.labels, nats=5).examples == len(unseen_inputs)
    assert sample_of(data, independent_rows=True).certify(data.labels, nats=5).examples == 1350


def test_an_error_on_a_common_input_counts_as_often_as_it_occurs():
    inputs = np.maximum(np.arange(-1000, 1000, dtype=np.float32), 0)[:, None]
    data = Dataset(inputs, one_hot((inputs[:, 0] == 0).astype(int), 2), ("rare", "common"))
    assert sample_of(data).certify(np.zeros(2000, int), nats=0).certified_error > 0.5


def test_classes_that_are_cut_from_the_sample_are_paid_for():
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    data = dataset_from_arrays(inputs, inputs[:, 0], "a quantity", classes=4)
    paid = sample_of(data).certify(data.labels, nats=0)
    free = sample_of(replace(data, label_cuts=0)).certify(data.labels, nats=0)

    assert (paid.examples, free.examples) == (177, 180)
    assert paid.limit * 177 - free.limit * 180 == pytest.approx(3 * np.log(200))


def test_too_few_rows_and_bad_lists_are_refused():
    with pytest.raises(UserError, match="more than 5 rows"):
        sample_of(dataset_from_arrays([[0.5], [1.5], [2.5]], [0, 1, 0], "three rows"))
    for names in ((), ("linear", "linear")):
        with pytest.raises(UserError, match="Name each classifier once"):
            CertificateSettings(classifiers=names)


def test_a_stopped_run_on_images_resumes_with_the_same_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(pac_bayes, "DRAWS", 3)
    monkeypatch.setattr(pac_bayes, "UPDATES_PER_STEP", 2)
    images = np.random.default_rng(0).random((40, 6, 6))
    sample = sample_of(dataset_from_arrays(images, np.arange(40) % 3, "images"), classifiers=("radial",), effort=0.002)
    unbroken = certify(sample, 0, "cpu", tmp_path / "unbroken", lambda _: None)

    save = Checkpoint.save
    stops = []

    def save_and_die(checkpoint, state):
        save(checkpoint, state)
        if state["steps_done"] in (2, 6):
            stops.append(state["steps_done"])
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "due", True)
    monkeypatch.setattr(Checkpoint, "save", save_and_die)
    for _ in range(3):
        with suppress(KeyboardInterrupt):
            resumed = certify(sample, 0, "cpu", tmp_path / "broken", lambda _: None)

    assert stops == [2, 6]
    xr.testing.assert_identical(resumed, unbroken)


def test_the_command_certifies_every_classifier_above_its_true_error(tmp_path, ibrun_in):
    keys = f"certificate.classifiers=[{','.join(CLASSIFIERS)}] certificate.effort=0.02"
    status, printed, _ = ibrun_in(f"experiment=certificate dataset=symmetric_12bit {keys} output=out")
    assert status == 0
    assert "priors see no example" in printed
    assert "Published" not in printed

    (path,) = tmp_path.glob("out/*/summary.json")
    summary = json.loads(path.read_text())
    results = ibrun.load("out")
    assert summary["certified_error"] == results.certified_error.min() < 0.35
    assert (results.test_error < results.certified_error).all()
    assert results.complexity_nats.sel(classifier="two_part") == pytest.approx(32 * 1538 * np.log(2))
    assert (path.parent / "certificate.png").exists()

    is_wrong = results.predicted_class.values != load_dataset({"name": "symmetric_12bit"}, seed=0).labels
    assert results.test_error.values == pytest.approx(is_wrong.mean(axis=1))
    assert results.training_error.values == pytest.approx(is_wrong[:, results.counted_row].mean(axis=1))


def test_a_certificate_that_version_0_2_1_stored_opens_and_draws(ibrun_in):
    shutil.copytree(Path(__file__).parent / "fixtures" / "format_2" / "certificate", "old")
    (path,) = Path("old").glob("*/summary.json")
    stored = json.loads(path.read_text())

    status, printed, _ = ibrun_in("plot old figure.formats=png")
    assert status == 0
    assert percent_above(stored["certified_error"]) in printed
    assert ibrun.load("old").certified_error.min() == stored["certified_error"]
    assert (path.parent / "certificate.png").exists()

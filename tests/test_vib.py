"""The bottleneck objective against torch.distributions and known optima, and the studies that use it."""

import copy
from dataclasses import replace
from math import log
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from test_engines import draw, make_data, resumed
from torch import distributions, nn

import ibrun
from ibrun.datasets.dataset import Dataset
from ibrun.models.bottleneck import STD_OFFSET
from ibrun.models.feedforward import Feedforward
from ibrun.models.model import Output
from ibrun.models.own_module import OwnModule
from ibrun.results.index import read_index
from ibrun.studies.bottleneck_training import BottleneckTraining, onsets
from ibrun.studies.common.claims import judge
from ibrun.studies.common.tables import Tables, stored_tables
from ibrun.studies.mnist_vib import MnistVib
from ibrun.studies.study import Study
from ibrun.training.engine import draw_ensemble
from ibrun.training.objectives.vib import Vib
from ibrun.training.optimizers.adam import Adam
from ibrun.training.torch_engine import TorchEngine

SMALL = Feedforward(widths=(5,))


def shaken(objective, data, seed=0):
    """A model with one network, all of whose parameters are random."""
    model = objective.build_model(SMALL, data)
    return model, np.random.default_rng(seed).normal(0, 0.5, model.size).astype(np.float32)


def plain_encoder(model, vector, inputs):
    """p(t|x), from the documented layout of the parameters."""
    values = torch.tensor(inputs)
    for number, layer in enumerate(model.encoder.layers):
        matrix = torch.tensor(vector[layer.offset : layer.biases.stop]).view(-1, layer.fan_out)
        values = (values.tanh() if number else values) @ matrix[:-1] + matrix[-1]
    mean, rho = values.chunk(2, 1)
    return distributions.Normal(mean, nn.functional.softplus(rho - STD_OFFSET))


def own_tensors(model, vector):
    return {name: torch.tensor(vector[place]).view(model.shapes[name]) for name, place in model.places.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("marginal", ["learned", "fixed"])
def test_losses_equal_those_of_torch_distributions(marginal, seed):
    data = make_data(classes=3)
    objective = Vib(beta=7, dimensions=1 + seed, components=4, marginal=marginal)
    model, vector = shaken(objective, data, seed)
    stacked = model.stacked("cpu")
    targets = torch.tensor(data.targets)
    tensors = stacked.unflatten(torch.tensor(vector[None]))
    output = stacked.forward(tensors, torch.tensor(data.inputs[None]), training=True, hidden=True)

    t = output.hidden[-1][0]
    encoder = plain_encoder(model, vector, data.inputs)
    own = own_tensors(model, vector)
    if marginal == "fixed":
        rate = distributions.kl_divergence(encoder, distributions.Normal(0, 1)).sum(1)
    else:
        parts = distributions.Independent(distributions.Normal(own["means"], own["log_stds"].exp()), 1)
        mixture = distributions.MixtureSameFamily(distributions.Categorical(logits=own["logits"]), parts)
        rate = encoder.log_prob(t).sum(1) - mixture.log_prob(t)
    expected = nn.functional.cross_entropy(t @ own["weights"].T + own["biases"], targets, reduction="none") + rate / 7

    torch.testing.assert_close(objective.losses(output, targets[None])[0], expected, atol=1e-4, rtol=1e-4)
    assert ((t - encoder.mean) / encoder.stddev).std() == pytest.approx(1, abs=0.12)


def test_the_penalty_rises_evenly_during_the_warm_up():
    output = Output(torch.zeros(1, 1, 2), [], {"rate": torch.tensor([[8.0]])})
    objective = Vib(beta=2, warmup=4)
    losses = [float(objective.at_step(step).losses(output, torch.eye(2)[None, :1])) for step in range(1, 7)]
    np.testing.assert_allclose(np.array(losses) - log(2), [1, 2, 3, 4, 4, 4], rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "bits"),
    [({"beta": 0.5}, 0), ({"beta": 4}, 1), ({"beta": 0.8, "penalty": "squared"}, 0.4)],
)
def test_training_on_one_fair_bit_finds_the_known_optimum(keys, bits):
    data = Dataset(np.float32([[-1], [1]] * 128), np.float32([[1, 0], [0, 1]] * 128), ("a", "b"))
    objective = Vib(dimensions=1, components=2, warmup=60, **keys)
    model = objective.build_model(Feedforward(widths=()), data)
    rows = np.arange(256, dtype=np.uint32)
    ensemble = draw_ensemble(model, 0, np.stack([rows] * 3))
    engine = TorchEngine(model, data, objective, "cpu")
    engine.advance(ensemble, Adam(lr=0.15, schedule="cosine").for_run(300), 256, np.array([300]))

    rates = engine.probe(ensemble.parameters, rows, kept=range(256)).variables["rate"].mean(1)
    assert np.median(rates) == pytest.approx(bits, abs=0.06)


def with_dropout(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.2), nn.Linear(6, classes))


@pytest.mark.parametrize("architecture", [SMALL, OwnModule(function=with_dropout, keywords={})])
def test_training_resumes_exactly_within_the_warm_up(architecture):
    data = make_data()
    objective = Vib(beta=3, warmup=12)
    model = objective.build_model(architecture, data)
    start = draw(model, data)
    stops = [1, 9, 16]
    whole = TorchEngine(model, data, objective, "cpu").advance(copy.deepcopy(start), Adam(lr=0.01), 50, np.array(stops))

    ensemble = start
    for number, stop in enumerate(stops):
        ensemble = resumed(ensemble, start)
        TorchEngine(model, data, objective, "cpu").advance(ensemble, Adam(lr=0.01), 50, np.array([stop]))
        assert np.array_equal(whole[:, number], ensemble.parameters)

    abrupt = TorchEngine(model, data, replace(objective, warmup=0), "cpu")
    assert not np.allclose(abrupt.advance(start, Adam(lr=0.01), 50, np.array(stops)), whole)
    assert [layer.name for layer in model.measured_layers[1:]] == ["bottleneck", "output"]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_sampler_gives_the_distributions_of_the_bottleneck_and_the_output(classes):
    data = make_data(classes=classes)
    model, vector = shaken(Vib(dimensions=3), data)
    encoder = plain_encoder(model, vector, data.inputs[5:6])
    own = own_tensors(model, vector)
    *_, bottleneck, output = model.sampler(vector, data.inputs).draw(np.full(20_000, 5), np.random.default_rng(0))
    np.testing.assert_allclose(bottleneck.means[:, 0], encoder.mean[0], atol=1e-5)
    np.testing.assert_allclose(bottleneck.scales[:, 0], encoder.stddev[0], atol=1e-5)

    torch.manual_seed(0)
    logits = (encoder.sample((20_000,))[:, 0] @ own["weights"].T + own["biases"]).numpy()
    if classes == 2:
        logits = np.diff(logits)
    spread = output.scales[:, 0] if classes == 2 else output.means.std(1)
    np.testing.assert_allclose(output.means.mean(1), logits.mean(0), atol=0.02)
    np.testing.assert_allclose(spread, logits.std(0), rtol=0.03)


def test_on_a_sample_a_bottleneck_that_only_tells_rows_apart_knows_nothing_of_the_label(ibrun_in, no_figures):
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.normal(size=(400, 8)), y=rng.integers(2, size=400))
    status, _, err = ibrun_in(
        "objective=vib objective.dimensions=8 dataset=file dataset.path=noise.npz sample.fraction=0.5 "
        "measure.data=test architecture.widths=[] epochs=1 repeats=1 output=out"
    )
    assert status == 0, err
    results = ibrun.load("out").isel(epoch=0, network=0, layer=0)
    assert results.mi_ty_upper > 0.9
    assert results.mi_ty < 0.05
    assert results.mi_xt_lower < 8 < results.mi_xt
    assert float(results.mi_xt) == pytest.approx(float(results.rate), rel=0.02)
    assert not results.at_ceiling


@pytest.fixture
def study_tables(ibrun_in, no_figures, monkeypatch):
    monkeypatch.setattr(Study, "render", lambda *_: {})

    def run(line):
        status, _, err = ibrun_in(f"{line} repeats=2 output=out")
        assert status == 0, err
        return stored_tables(Path("out"), read_index(Path("out")).sweeps[0])

    return run


@pytest.mark.slow
def test_the_sweep_stores_a_rate_above_the_true_information_and_a_point_under_the_curve(study_tables):
    inputs = np.linspace(-1, 1, 64)[:, None]
    np.savez("channel.npz", x=inputs, y=np.where(inputs > 0, [0.1, 0.9], [0.9, 0.1]))
    tables = study_tables(
        "experiment=bottleneck_training dataset=file dataset.path=channel.npz estimator=binning "
        "objective.beta=20 epochs=30 objective.warmup=10"
    )
    main = tables.main
    assert main.beta.tolist() == [20, 20]
    assert (main.mi_ty > 0.3).all()
    assert (main.mi_xt < main.rate).all()
    assert (main.distance > 0).all()
    assert tables["critical"].critical_beta[0] == pytest.approx(1 / 0.8**2, abs=1e-3)
    assert tables["ordinary"].name.tolist() == ["layer 1", "layer 2", "output"]
    assert len(BottleneckTraining().draw(tables).axes) == 3

    final = ibrun.load("out").sel(objective="vib").isel(epoch=-1).squeeze()
    np.testing.assert_allclose(final.mi_xt.sel(layer=3), main.mi_xt, rtol=1e-5)
    np.testing.assert_allclose(final.rate, main.rate, rtol=1e-5)


@pytest.mark.slow
def test_error_against_rate_on_other_images_shows_no_published_figures(study_tables):
    rng = np.random.default_rng(0)
    labels = np.arange(180) % 3
    images = rng.normal(size=(180, 8, 8)) + 2 * labels[:, None, None]
    np.savez("images.npz", x=images[:120], y=labels[:120], x_test=images[120:], y_test=labels[120:])
    tables = study_tables(
        "experiment=mnist_vib dataset=file dataset.path=images.npz objective.beta=30 epochs=2 "
        "architecture.channels=[2] architecture.widths=[4]"
    )
    assert tables.main.rate.notna().tolist() == [False, False, True, True]
    assert tables["published"].empty
    accuracy = ibrun.load("out").test_accuracy.isel(epoch=-1).mean("network").squeeze()
    np.testing.assert_allclose(tables["summary"].error, 1 - accuracy.sel(objective=["cross_entropy", "vib"]), atol=1e-6)

    # The figure pairs the rate with the error of one draw.
    final = ibrun.load("out").sel(objective="vib").isel(epoch=-1).squeeze()
    drawn = MnistVib().draw(tables).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, np.c_[final.rate, 100 * (1 - final.single_draw_accuracy)], rtol=1e-4)


def test_an_onset_is_where_learning_starts_and_lasts():
    mi_ty = pd.DataFrame([[0, 0.5, 0.5, 0], [0, 0, 0.5, 0], [0.1, 0.5, 0.5, 0]], index=[1.0, 2.0, 3.0])
    np.testing.assert_array_equal(onsets(mi_ty).onset, [3, 3, np.nan, np.nan])


def verdicts(mi_ty, distance):
    """Judge ten equal networks, from their I(T;Y) by β and their distance at the last β."""
    rows = [(beta, network, bits) for beta, bits in mi_ty.items() for network in range(10)]
    main = pd.DataFrame(rows, columns=["beta", "network", "mi_ty"]).assign(trained="", label="")
    main["distance"] = np.where(main.beta == max(mi_ty), distance, 0)
    tables = Tables({"main": main, "critical": pd.DataFrame({"critical_beta": [1.081, 5.5]})}.get)
    runs = [SimpleNamespace(results=SimpleNamespace(attrs={"exhaustive": 1}), settings={"objective": {}})]
    return [judge(claim.evidence(runs, tables), claim.low, claim.high).verdict for claim in BottleneckTraining.claims]


def test_the_claims_can_come_out_either_way():
    assert verdicts({1.08: 0, 1.12: 0.1, 5: 0.8}, 0.02) == ["reproduced"] * 2
    assert verdicts({1.2: 0, 1.25: 0.1, 5: 0.8}, 0.04) == ["not reproduced"] * 2
    assert verdicts({1.0: 0, 5: 0.8}, 0.02) == ["reproduced", "inconclusive"]
    assert verdicts({1.0: 0, 5: 0}, 0) == ["inconclusive"] * 2


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("objective=vib estimator=binning", "estimator=mixture"),
        ("objective=vib architecture.noise=0.1", "Leave out architecture.noise"),
        ("objective=vib engine=fused", "engine=torch"),
        ("objective=vib objective.beta=0", "objective.beta takes numbers"),
    ],
)
def test_what_cannot_work_is_refused_before_training(ibrun_in, line, remedy):
    status, _, err = ibrun_in(f"{line} output=out")
    assert status != 0
    assert remedy in err
    assert not list(Path().glob("out/*/results.nc"))

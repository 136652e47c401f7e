"""The fused engine against the torch engine, both against plain autograd, and the choice of engine and device."""

import copy
import io
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.models.activations import ACTIVATIONS
from ibrun.models.feedforward import Feedforward
from ibrun.models.own_module import OwnModule, state_of
from ibrun.training.devices import resolve_device
from ibrun.training.engine import draw_ensemble, training_rows
from ibrun.training.fused.engine import FusedEngine
from ibrun.training.fused.support import skips_zeros
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective, OwnObjective
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.optimizer import OwnOptimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.randomness import batch_order, langevin_noise
from ibrun.training.schedule import Batch
from ibrun.training.settings import TrainingSettings
from ibrun.training.torch_engine import TorchEngine

OPTIMIZERS = {
    "sgd": SGD(lr=0.05),
    "adam": Adam(lr=0.002, weight_decay=0.01),
    "sgld": SGLD(lr=0.05, weight_decay=0.01, clip=0.1, noise=0.003),
}
EPOCH = 13  # steps: 601 examples in batches of 50


@cache
def make_data(features=12, classes=2, soft=True, image=None, rows=700):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, features)).astype(np.float32)
    targets = torch.softmax(torch.tensor(inputs @ rng.normal(size=(features, classes))), 1).float().numpy()
    targets = targets if soft else one_hot(targets.argmax(1), classes)
    return Dataset(inputs, targets, tuple(map(str, range(classes))), image_shape=image)


def draw(model, data, seed=0, networks=3, examples=601):
    return draw_ensemble(model, seed, np.stack([training_rows(data, seed, i, examples) for i in range(networks)]))


def make(widths=(7, 4), activation="tanh", bits=None, channels=(), **shape):
    data = make_data(**shape)
    network = Feedforward(widths=widths, activation=activation, channels=channels, quantize_bits=bits).build(data)
    return network, data, draw(network, data)


def torch_engine(model, data, objective=None, device="cpu"):
    return TorchEngine(model, data, objective or CrossEntropy(), device)


def trained(engine, ensemble, optimizer="sgd", batch=50, steps=(0, 7 * EPOCH, 20 * EPOCH)):
    optimizer = OPTIMIZERS[optimizer] if isinstance(optimizer, str) else optimizer
    return engine.advance(copy.deepcopy(ensemble), optimizer, batch, np.array(steps))


def resumed(ensemble, start):
    """What a new process has after loading the ensemble's checkpoint."""
    file = io.BytesIO()
    np.savez(file, **ensemble.state())
    file.seek(0)
    again = copy.deepcopy(start)
    again.restore(dict(np.load(file)))
    return again


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_engines_agree_after_260_steps_with_soft_labels_and_a_ragged_batch(activation, optimizer):
    network, data, ensemble = make(activation=activation)
    fused = trained(FusedEngine(network, data), ensemble, optimizer)
    reference = trained(torch_engine(network, data), ensemble, optimizer)
    assert np.array_equal(fused[:, 0], ensemble.parameters)
    assert np.abs(reference[:, -1] - reference[:, 0]).max() > 0.1
    np.testing.assert_allclose(fused, reference, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "batch", "steps"),
    [
        ({"widths": (), "soft": False}, 1, 1202),
        ({"widths": (1,), "features": 1}, 601, 2),
        ({"widths": (45, 19), "features": 70, "classes": 13, "soft": False}, 300, 6),
        ({"widths": (403, 333), "soft": False}, 270, 3),
        ({"widths": (64, 33), "classes": 37, "activation": "silu"}, 3, 40),
        ({"widths": (5,), "channels": (7, 13), "features": 198, "image": (2, 9, 11)}, 150, 9),
        ({"widths": (), "channels": (2, 3, 1), "features": 12, "image": (1, 3, 4), "activation": "gelu"}, 7, 30),
    ],
)
def test_engines_agree_on_odd_shapes_and_batches(shape, batch, steps):
    network, data, ensemble = make(**shape)
    engines = FusedEngine(network, data), torch_engine(network, data)
    fused, reference = (trained(engine, ensemble, batch=batch, steps=[steps]) for engine in engines)
    np.testing.assert_allclose(fused, reference, atol=5e-5)

    rows = np.random.default_rng(1).permutation(700).astype(np.uint32)
    ours, theirs = (engine.probe(fused[:, 0], rows, kept=range(333, 700), examples=333) for engine in engines)
    np.testing.assert_allclose(ours.activations, theirs.activations, atol=1e-5)
    np.testing.assert_allclose(ours.losses, theirs.losses, atol=2e-5)
    np.testing.assert_allclose(ours.gradient_sum, theirs.gradient_sum, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(ours.gradient_std, theirs.gradient_std, rtol=1e-4)
    assert np.array_equal(ours.predictions, theirs.predictions)


@pytest.mark.parametrize(
    ("architecture", "batch"),
    [({"widths": (131, 5)}, 300), ({"widths": (200,), "activation": "silu", "dropout": 0.2}, 7)],
)
def test_skipping_zeros_gives_the_dense_results_on_odd_shapes(monkeypatch, architecture, batch):
    dense_data = make_data(features=45, classes=3)
    inputs = np.where(np.abs(dense_data.inputs) > 1.3, dense_data.inputs, np.float32(0))
    inputs[::5] = 0
    inputs[:, 7] = 0
    inputs[1::50] = dense_data.inputs[1::50]
    data = replace(dense_data, inputs=inputs)
    network = Feedforward(**architecture).build(data)
    assert skips_zeros(network, data)
    assert not skips_zeros(network, dense_data)

    sparse_engine = FusedEngine(network, data)
    monkeypatch.setattr("ibrun.training.fused.engine.skips_zeros", lambda *_: False)
    results = []
    for engine in (sparse_engine, FusedEngine(network, data)):
        snapshots = trained(engine, draw(network, data), batch=batch, steps=[10])[:, 0]
        probe = engine.probe(snapshots, np.arange(700, dtype=np.uint32), kept=range(333, 700), examples=333)
        results.append([snapshots, probe.activations, probe.losses, probe.gradient_sum, probe.gradient_std])
    for sparse, reference in zip(*results, strict=True):
        np.testing.assert_allclose(sparse, reference, rtol=1e-4, atol=2e-4)


def test_quantised_networks_train_alike_and_take_only_their_levels():
    network, data, ensemble = make(bits=4)
    engines = FusedEngine(network, data), torch_engine(network, data)
    fused, reference = (trained(engine, ensemble, steps=[3 * EPOCH]) for engine in engines)
    np.testing.assert_allclose(fused, reference, atol=2e-3)  # a value on a rounding edge may fall either way
    for engine in engines:
        hidden = engine.probe(fused[:, 0], ensemble.samples[0], kept=range(601)).activations[:, :11]
        assert np.isin(np.round((hidden + 1) * 7.5, 4), np.arange(16)).all()


@pytest.mark.parametrize("shape", [{}, {"features": 98, "channels": (3, 2), "image": (2, 7, 7)}])
def test_gradients_equal_one_backward_pass_for_each_example(shape):
    network, data, ensemble = make(**shape)
    engine = torch_engine(network, data)
    rows = ensemble.samples[0, :9]
    flat = torch.tensor(ensemble.parameters[:1], requires_grad=True)
    problem = engine.problem
    losses = [problem.losses(problem.stacked.unflatten(flat), torch.tensor([[int(row)]])).sum() for row in rows]
    gradients = np.concatenate([torch.autograd.grad(loss, flat)[0] for loss in losses])
    spread = np.sqrt((network.weight_norms(gradients - gradients.mean(0)) ** 2).mean(0))

    probe = engine.probe(ensemble.parameters[:1], rows, examples=9, batch=1)
    np.testing.assert_allclose(probe.gradient_sum[0], gradients.sum(0), atol=1e-4)
    np.testing.assert_allclose(probe.gradient_std[0], spread, rtol=1e-4)


def plain_loop(module, optimizer, data, ensemble, network, steps, loss=functional.cross_entropy, batch=50):
    """Train a module as a PyTorch tutorial does, on the batches that this network of the ensemble gets."""
    batches = []
    for epoch in range(steps):
        if len(batches) < steps:
            order = ensemble.samples[network].copy()
            batch_order(ensemble.samples[network], ensemble.keys[network], epoch, order)
            batches += torch.tensor(order.astype(int)).split(batch)

    module.train()
    for rows in batches[:steps]:
        optimizer.zero_grad()
        loss(module(torch.tensor(data.inputs)[rows]), torch.tensor(data.targets)[rows]).backward()
        optimizer.step()


def as_sequential(network, parameters):
    modules = []
    for layer in network.layers:
        linear = nn.Linear(layer.fan_in, layer.fan_out)
        linear.weight.data = torch.tensor(parameters[layer.weights]).view(-1, layer.fan_out).T.contiguous()
        linear.bias.data = torch.tensor(parameters[layer.biases])
        modules += [linear, nn.Tanh()]
    return nn.Sequential(*modules[:-1])


def vector_of(module):
    return torch.cat([tensor.detach().flatten().float() for tensor in state_of(module).values()]).numpy()


def test_torch_engine_equals_a_plain_sequential_loop():
    network, data, ensemble = make(widths=(5,))
    module = as_sequential(network, ensemble.parameters[1])
    plain_loop(module, torch.optim.Adam(module.parameters(), 0.002, weight_decay=0.01), data, ensemble, 1, 5 * EPOCH)
    ours = trained(torch_engine(network, data), ensemble, "adam", steps=[5 * EPOCH])[1, 0]
    np.testing.assert_allclose(vector_of(as_sequential(network, ours)), vector_of(module), atol=1e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("build", [FusedEngine, torch_engine])
def test_training_that_stops_within_and_between_epochs_resumes_exactly(build, optimizer):
    network, data, start = make()
    stops = [5, EPOCH - 1, 2 * EPOCH, 3 * EPOCH + 1, 60]
    whole = trained(build(network, data), start, optimizer, steps=stops)
    ensemble = start
    for number, stop in enumerate(stops):
        ensemble = resumed(ensemble, start)
        build(network, data).advance(ensemble, OPTIMIZERS[optimizer], 50, np.array([stop]))
        assert np.array_equal(whole[:, number], ensemble.parameters)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_thread_for_each_network_agrees_with_stacking_and_with_smaller_passes(optimizer, monkeypatch):
    network, data, ensemble = make(features=49, channels=(2,), image=(1, 7, 7))
    stops = [EPOCH, EPOCH + 5]
    stacked = trained(torch_engine(network, data), ensemble, optimizer, steps=stops)
    monkeypatch.setattr("ibrun.training.engine._LARGE_PASS", 1)
    engine = torch_engine(network, data)
    engine.problem.rows_per_pass = 16
    apart = [engine.advance(ensemble, OPTIMIZERS[optimizer], 50, np.array([stop])) for stop in stops]
    np.testing.assert_allclose(np.concatenate(apart, axis=1), stacked, atol=2e-5)


# Users' modules, optimisers and objectives.


def dense(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 7), nn.Tanh(), nn.Linear(7, 4), nn.Tanh(), nn.Linear(4, classes))


def batch_norm(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 6, bias=False), nn.BatchNorm1d(6), nn.ReLU(True), nn.Linear(6, classes))


def dropout(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Dropout(0.5), nn.Linear(16, classes))


def frozen(inputs, classes):
    module = dense(inputs, classes)
    module[0].requires_grad_(False)
    return module


def in_place(inputs, classes):
    return nn.Sequential(nn.ReLU(inplace=True), nn.Linear(inputs, classes))


class Tied(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.first = nn.Linear(inputs, inputs)
        self.second = nn.Linear(inputs, inputs)
        self.second.weight = self.first.weight
        self.last = nn.Linear(inputs, classes)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.last(functional.relu(self.second(functional.relu(self.first(x)))))


class Recurrent(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.lstm = nn.LSTM(inputs // 3, 5, batch_first=True)
        self.last = nn.Linear(5, classes)

    def forward(self, x):
        return self.last(torch.tanh(self.lstm(x.view(len(x), 3, -1))[0][:, -1]))


class RunningScale(nn.Module):
    """It reassigns a buffer whose old value the backward pass needs, and squeezes its activations."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.first = nn.Conv1d(1, 4, inputs)
        self.last = nn.Linear(4, classes)
        self.register_buffer("scale", torch.ones(4))

    def forward(self, x):
        hidden = self.first(x[:, None]).tanh().squeeze() * self.scale
        if self.training:
            self.scale = 0.5 * self.scale + hidden.detach().abs().mean(0)
        return self.last(hidden)


def focal_loss(logits, targets):
    log_p = logits.log_softmax(1)
    return -(targets * (1 - log_p.exp()) ** 2 * log_p).sum(1)


def make_own(function):
    """Two networks, whose epoch is two batches of 50 and one of 20."""
    data = make_data()
    model = OwnModule(function=function, keywords={}).build(data)
    return model, data, draw(model, data, networks=2, examples=120)


def as_module(model, parameters):
    module = model.new_module(seed=0)
    with torch.no_grad():
        for name, tensor in state_of(module).items():
            tensor.copy_(torch.tensor(parameters[model.places[name]]).view(tensor.shape))
    return module


def own_optimizer(kind, **keys):
    return OwnOptimizer(function=kind, keywords={"lr": 0.01} | keys, lr=0.01)


OWN_CODE = [
    *((module, OPTIMIZERS["adam"], None) for module in (dense, batch_norm, frozen, in_place, Tied, Recurrent)),
    (batch_norm, own_optimizer(torch.optim.RMSprop, momentum=0.5), None),
    (dense, own_optimizer(torch.optim.Adafactor), None),
    (Tied, own_optimizer(torch.optim.NAdam, weight_decay=0.1), None),
    (RunningScale, OPTIMIZERS["sgd"], None),
    (dense, OPTIMIZERS["sgd"], focal_loss),
    (batch_norm, OPTIMIZERS["sgd"], functional.mse_loss),
]


def objective_of(loss):
    return loss and OwnObjective(function=loss, keywords={})


@pytest.mark.parametrize(("function", "optimizer", "loss"), OWN_CODE)
def test_a_users_code_trains_as_in_a_plain_loop(function, optimizer, loss):
    model, data, ensemble = make_own(function)
    ours = trained(torch_engine(model, data, objective_of(loss)), ensemble, optimizer, steps=[8])[:, 0]
    assert np.abs(ours - ensemble.parameters).max() > 0.005

    for network in range(2):
        module = as_module(model, ensemble.parameters[network])
        mean_loss = (lambda *batch: loss(*batch).mean()) if loss else functional.cross_entropy
        plain_loop(module, optimizer.build(list(module.parameters())), data, ensemble, network, 8, mean_loss)
        np.testing.assert_allclose(ours[network], vector_of(module), atol=2e-5)


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(("function", "optimizer", "loss"), [*OWN_CODE, (dropout, OPTIMIZERS["sgld"], None)])
def test_a_users_code_resumes_exactly_and_is_not_disturbed_by_probes(
    function, optimizer, loss, one_by_one, monkeypatch
):
    if one_by_one:
        monkeypatch.setattr("ibrun.training.engine._LARGE_PASS", 1)
    model, data, start = make_own(function)
    whole = trained(torch_engine(model, data, objective_of(loss)), start, optimizer, steps=[7])

    ensemble = start
    for stops in ([2], [4, 7]):
        ensemble = resumed(ensemble, start)
        engine = torch_engine(model, data, objective_of(loss))
        for stop in stops:
            engine.advance(ensemble, optimizer, 50, np.array([stop]))
            engine.probe(ensemble.parameters[:1], ensemble.samples[0], kept=range(120), examples=120, batch=7)
    assert np.array_equal(whole[:, 0], ensemble.parameters)


def test_a_users_optimiser_sees_ibruns_own_network_as_a_plain_loop_does():
    """Muon, Adafactor and Shampoo treat matrices and vectors differently."""
    network, data, ensemble = make(widths=(5,))
    module = as_sequential(network, ensemble.parameters[1])
    plain_loop(module, torch.optim.Adafactor(module.parameters(), 0.01), data, ensemble, 1, 8)
    ours = trained(torch_engine(network, data), ensemble, own_optimizer(torch.optim.Adafactor), steps=[8])[1, 0]
    np.testing.assert_allclose(vector_of(as_sequential(network, ours)), vector_of(module), atol=1e-5)


def test_a_users_optimiser_can_tell_biases_from_weights():
    def decay_weights(parameters, lr):
        groups = [{"params": [tensor], "weight_decay": float(tensor.ndim > 1)} for tensor in parameters]
        return torch.optim.SGD(groups, lr)

    network, data, ensemble = make(widths=(5,))
    module = as_sequential(network, ensemble.parameters[1])
    plain_loop(module, decay_weights(module.parameters(), 0.01), data, ensemble, 1, 8)
    ours = trained(torch_engine(network, data), ensemble, own_optimizer(decay_weights), steps=[8])[1, 0]
    np.testing.assert_allclose(vector_of(as_sequential(network, ours)), vector_of(module), atol=1e-6)


def test_batch_norm_leaves_out_a_last_batch_of_one_example():
    model, data, ensemble = make_own(batch_norm)
    engine = torch_engine(model, data)
    path = trained(engine, ensemble, batch=119, steps=[0, 1, 2, 3])[0]
    assert np.diff(path, axis=0).any(axis=1).tolist() == [True, False, True]

    almost_all, whole = (engine.probe(path[:1], ensemble.samples[0], examples=120, batch=size) for size in (119, 120))
    assert np.linalg.norm(almost_all.gradient_sum - whole.gradient_sum) < 0.05 * np.linalg.norm(whole.gradient_sum)
    with pytest.raises(UserError, match=r"batch\.size=2"):
        trained(engine, ensemble, batch=1, steps=[1])


def test_dropout_is_drawn_anew_for_each_network_and_step_and_leaves_torchs_generator_alone():
    model, data, ensemble = make_own(dropout)
    ensemble = replace(ensemble, samples=np.zeros((2, 1), np.uint32), parameters=ensemble.parameters[[0, 0]])
    state = torch.get_rng_state()
    path = trained(torch_engine(model, data), ensemble, batch=1, steps=range(41))

    # With one example, a dropped unit's bias does not move.
    kept = np.diff(path[:, :, model.places["0.bias"]], axis=1) != 0
    assert kept.mean() == pytest.approx(0.5, abs=0.05)
    assert (kept[0] == kept[1]).mean() == pytest.approx(0.5, abs=0.07)
    assert (kept[:, 1:] == kept[:, :-1]).mean() == pytest.approx(0.5, abs=0.05)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("function", "units", "last_hidden"),
    [
        (batch_norm, [6, 2], lambda module, x: module[:3](x)),
        (dropout, [16, 2], lambda module, x: module[:2](x)),
        (Tied, [12, 12, 2], lambda module, x: module.second(module.first(x).relu()).relu()),
        (RunningScale, [4, 2], lambda module, x: module.first(x[:, None]).tanh()[:, :, 0]),
        (Recurrent, [15, 5, 2], lambda module, x: module.lstm(x.view(len(x), 3, -1))[0][:, -1].tanh()),
    ],
)
def test_a_probe_shows_a_users_module_in_evaluation_mode(function, units, last_hidden):
    model, data, ensemble = make_own(function)
    engine = torch_engine(model, data)
    parameters = trained(engine, ensemble, steps=[3])[0]
    probe = engine.probe(parameters, np.arange(100, dtype=np.uint32), kept=range(40, 100), examples=41, batch=20)
    assert [layer.units for layer in model.measured_layers] == units

    module = as_module(model, parameters[0]).eval()
    inputs = torch.tensor(data.inputs[:100])
    with torch.no_grad():
        logits = module(inputs)
        expected = torch.cat([last_hidden(module, inputs), logits.softmax(1)], 1)[40:].T
    losses = functional.cross_entropy(logits, torch.tensor(data.targets[:100]), reduction="none")
    np.testing.assert_allclose(probe.activations[0, -len(expected) :], expected, atol=1e-5)
    np.testing.assert_allclose(probe.losses[0], losses, atol=1e-5)


@dataclass(frozen=True, kw_only=True)
class SameLoss(Objective):
    def losses(self, output, targets):
        return CrossEntropy().losses(output, targets)


@pytest.mark.parametrize(("batch", "error"), [(1, 1e-4), (10, 0.1), (50, 0.15), (400, 0.15), (601, 0)])
def test_the_spread_over_sampled_batches_agrees_with_the_exact_one(batch, error):
    network, data, ensemble = make()
    exact, sampled = (
        torch_engine(network, data, objective).probe(
            ensemble.parameters, ensemble.samples[0], examples=601, batch=batch
        )
        for objective in (CrossEntropy(), SameLoss())
    )
    np.testing.assert_allclose(sampled.gradient_sum, exact.gradient_sum, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(sampled.gradient_std.mean(0), exact.gradient_std.mean(0), rtol=error)


@pytest.mark.parametrize("batch", [20, 120])
@pytest.mark.parametrize("function", [batch_norm, dropout])
def test_the_spread_of_a_users_module_is_that_of_training(function, batch):
    model, data, ensemble = make_own(function)
    module = as_module(model, ensemble.parameters[0]).train()
    rng = np.random.default_rng(0)
    gradients = []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for _ in range(150):
            rows = rng.choice(ensemble.samples[0], batch, replace=False)
            loss = functional.cross_entropy(module(torch.tensor(data.inputs[rows])), torch.tensor(data.targets[rows]))
            gradients.append(torch.autograd.grad(loss, module[0].weight)[0].flatten())
    expected = torch.stack(gradients).var(0).sum().sqrt()

    probe = torch_engine(model, data).probe(ensemble.parameters[:1], ensemble.samples[0], examples=120, batch=batch)
    assert probe.gradient_std[0, 0] == pytest.approx(float(expected), rel=0.15, abs=1e-5)


# The choice of engine and device.


@dataclass(frozen=True, kw_only=True)
class Momentum(SGD):
    def build(self, parameters):
        return torch.optim.SGD(parameters, self.lr, momentum=0.9)


@dataclass(frozen=True, kw_only=True)
class DoubledLoss(CrossEntropy):
    def losses(self, output, targets):
        return 2 * super().losses(output, targets)


def training_settings(**changes):
    shipped = {"architecture": Feedforward(widths=(7, 4)), "objective": CrossEntropy(), "optimizer": OPTIMIZERS["sgd"]}
    return TrainingSettings(batch=Batch(size=50), **shipped | changes)


@pytest.mark.parametrize(
    ("change", "lack"),
    [
        ({"optimizer": Momentum(lr=0.05)}, "no optimisers but"),
        ({"objective": DoubledLoss()}, "no objective but"),
        ({"architecture": OwnModule(function=dense, keywords={})}, "no networks but"),
    ],
)
def test_the_fused_engine_takes_only_what_it_knows(change, lack):
    data = make_data()
    settings = training_settings(**change)
    model = settings.architecture.build(data)
    settings.check_training(model, data, "cpu")
    assert settings.make_engine(model, data, "cpu").name == "torch"
    with pytest.raises(UserError, match=lack):
        replace(settings, engine="fused").check_training(model, data, "cpu")


def test_the_fused_engine_is_the_default_and_never_trains_a_subclass_as_sgd():
    network, data, ensemble = make()
    engine = training_settings().make_engine(network, data, "auto")
    assert engine.name == "fused"
    with pytest.raises(TypeError, match="Momentum"):
        trained(engine, ensemble, Momentum(lr=0.05))


@pytest.mark.parametrize(
    ("repeats", "batch", "engine", "cores"), [(1, 128, "torch", None), (1, 8, "fused", 1), (3, 128, "fused", 3)]
)
def test_a_lone_wide_network_goes_to_the_engine_that_can_use_all_cores(repeats, batch, engine, cores):
    data = make_data()
    settings = training_settings(architecture=Feedforward(widths=(800, 800)), repeats=repeats)
    settings = replace(settings, batch=Batch(size=batch))
    model = settings.architecture.build(data)
    assert settings._is_fused(model, data, "cpu") == (engine == "fused")
    assert settings.training_load(model, data, "cpu", examples=600).cores == cores


def test_a_lone_wide_network_on_sparse_inputs_goes_to_the_fused_engine():
    data = make_data()
    data = replace(data, inputs=np.where(data.inputs > 1.3, data.inputs, np.float32(0)))
    settings = training_settings(architecture=Feedforward(widths=(800, 800)), repeats=1)
    settings = replace(settings, batch=Batch(size=128))
    assert settings.make_engine(settings.architecture.build(data), data, "cpu").name == "fused"


def test_without_a_gpu_only_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(UserError, match="sees no GPU"):
        resolve_device("cuda")


@pytest.mark.parametrize(("chosen", "expected"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_idle_threads_sleep_unless_the_user_says_otherwise(chosen, expected):
    program = (
        "import os, sys; from ibrun.threads import prepare_environment; prepare_environment(); "
        "print(os.environ['OMP_WAIT_POLICY'], 'torch' in sys.modules)"
    )
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    output = subprocess.check_output([sys.executable, "-c", program], env=inherited | chosen, text=True)
    assert output.split() == [expected, "False"]


# Random numbers.


def test_a_network_depends_on_seed_and_number_alone_and_samples_are_nested():
    network = make()[0]
    data = make_data(rows=4096)
    few = draw(network, data, networks=2, examples=205)
    many = draw(network, data, networks=5, examples=1843)
    assert np.array_equal(few.parameters, many.parameters[:2])
    assert np.array_equal(few.keys, many.keys[:2])
    assert set(few.samples[1]) < set(many.samples[1])
    assert len(set(many.samples[0])) == 1843
    assert not np.array_equal(few.parameters, draw(network, data, seed=1, networks=2, examples=205).parameters)


def test_initial_weights_are_a_truncated_normal():
    network, _, ensemble = make(widths=(400,), features=100)
    weights = ensemble.parameters[:, network.layers[0].weights] * 10
    assert np.abs(weights).max() <= 2
    assert weights.std() == pytest.approx(0.8796, abs=0.005)
    assert not ensemble.parameters[:, network.layers[0].biases].any()


def test_batch_orders_are_uniform_and_noise_is_standard_normal():
    sample, order, seen = np.arange(4, dtype=np.uint32), np.empty(4, np.uint32), []
    for epoch in range(24000):
        batch_order(sample, np.uint64(7), epoch, order)
        seen.append(order.copy())
    orders, counts = np.unique(seen, axis=0, return_counts=True)
    assert len(orders) == 24
    assert np.abs(counts - 1000).max() < 130
    langevin_noise(np.uint64(7), 1, noise := np.empty(200_001, np.float32))
    assert [noise.mean(), noise.var(), (noise**4).mean() / 3] == pytest.approx([0, 1, 1], abs=0.02)

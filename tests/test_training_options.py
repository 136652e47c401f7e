"""The ordinary training options, each against the same model in a plain torch.nn loop."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from test_engines import (
    EPOCH,
    as_sequential,
    draw,
    make,
    make_data,
    plain_loop,
    resumed,
    torch_engine,
    trained,
    vector_of,
)
from torch import nn
from torch.optim import lr_scheduler

from ibrun.bounds.task import failed_condition
from ibrun.datasets.load import load_dataset
from ibrun.datasets.source import add_label_noise
from ibrun.errors import UserError
from ibrun.models.activations import ACTIVATIONS
from ibrun.models.feedforward import Feedforward
from ibrun.models.torch_seeding import seeded
from ibrun.runner.task import build_task, complete_task
from ibrun.simd.random import fill_dropout_factors, normals
from ibrun.training.fused.engine import FusedEngine
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.adamw import AdamW
from ibrun.training.optimizers.optimizer import OwnOptimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.torch_trainer import flat_gradient

STEPS = 4 * EPOCH
ENGINES = [FusedEngine, torch_engine]

# Ours, and the same in torch.optim.
OPTIMIZERS = {
    "momentum": (
        SGD(lr=0.02, momentum=0.9, weight_decay=0.01),
        lambda parameters: torch.optim.SGD(parameters, 0.02, momentum=0.9, weight_decay=0.01),
    ),
    "adamw": (
        AdamW(lr=0.01, weight_decay=0.3),
        lambda parameters: torch.optim.AdamW(parameters, 0.01, weight_decay=0.3),
    ),
    "cosine sgd": (SGD(lr=0.2, schedule="cosine"), lambda parameters: torch.optim.SGD(parameters, 0.2)),
    "step adam": (Adam(lr=0.01, schedule="step"), lambda parameters: torch.optim.Adam(parameters, 0.01)),
    "cosine adamw": (AdamW(lr=0.01, schedule="cosine"), lambda parameters: torch.optim.AdamW(parameters, 0.01)),
}
SCHEDULERS = {
    "constant": lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1.0),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS),
    "step": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [STEPS // 2, STEPS * 3 // 4], 0.1),
}


@dataclass
class Scheduled:
    """An optimiser whose scheduler steps after it."""

    optimizer: torch.optim.Optimizer
    scheduler: lr_scheduler.LRScheduler

    def zero_grad(self):
        self.optimizer.zero_grad()

    def step(self):
        self.optimizer.step()
        self.scheduler.step()


def check_optimizer(build, ours, make_theirs):
    network, data, ensemble = make()
    module = as_sequential(network, ensemble.parameters[1])
    theirs = make_theirs(module.parameters())
    plain_loop(module, Scheduled(theirs, SCHEDULERS[ours.schedule](theirs)), data, ensemble, 1, STEPS)
    result = trained(build(network, data), ensemble, ours.for_run(STEPS), steps=[STEPS])[1, 0]
    assert np.abs(result - ensemble.parameters[1]).max() > 0.05
    np.testing.assert_allclose(vector_of(as_sequential(network, result)), vector_of(module), atol=3e-5)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("build", ENGINES)
def test_optimisers_and_schedules_equal_a_plain_loop(build, name):
    check_optimizer(build, *OPTIMIZERS[name])


def test_a_schedule_applies_to_a_users_optimiser():
    ours = OwnOptimizer(function=torch.optim.RMSprop, keywords={"lr": 0.003}, lr=0.003, schedule="step")
    check_optimizer(torch_engine, ours, lambda parameters: torch.optim.RMSprop(parameters, 0.003))
    assert ours.caption() == "RMSprop(lr=0.003), step schedule"


@pytest.mark.parametrize("name", ["momentum", "cosine adamw"])
@pytest.mark.parametrize("build", ENGINES)
def test_optimisers_and_schedules_resume_exactly(build, name):
    network, data, start = make()
    optimizer = OPTIMIZERS[name][0].for_run(STEPS)
    stops = [1, EPOCH + 2, STEPS]
    whole = trained(build(network, data), start, optimizer, steps=stops)
    ensemble = start
    for number, stop in enumerate(stops):
        ensemble = resumed(ensemble, start)
        build(network, data).advance(ensemble, optimizer, 50, np.array([stop]))
        assert np.array_equal(whole[:, number], ensemble.parameters)


@pytest.mark.parametrize("build", ENGINES)
def test_a_schedule_without_the_runs_length_does_not_train(build):
    network, data, ensemble = make()
    with pytest.raises(TypeError, match="run's length"):
        trained(build(network, data), ensemble, SGD(lr=0.1, schedule="cosine"))


MODULES = {"sigmoid": nn.Sigmoid, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


def feedforward(data=None, **keys):
    data = data or make_data()
    network = Feedforward(**{"widths": (7, 4)} | keys).build(data)
    return network, data, draw(network, data)


def with_hidden(module, make_modules):
    """Put other modules in the place of each tanh."""
    *hidden, last = module[::2]
    return nn.Sequential(*[each for linear in hidden for each in (linear, *make_modules(linear.out_features))], last)


def linear_vector(module):
    return vector_of(nn.Sequential(*[each for each in module if isinstance(each, nn.Linear)]))


@pytest.mark.parametrize("activation", MODULES)
def test_activations_equal_a_plain_loop_far_into_their_tails(activation):
    network, data, ensemble = feedforward(activation=activation, init_scale=4)
    module = with_hidden(as_sequential(network, ensemble.parameters[1]), lambda _: [MODULES[activation]()])
    first_layer = module[:2](torch.tensor(data.inputs)).detach().numpy().T
    plain_loop(module, torch.optim.SGD(module.parameters(), 0.02), data, ensemble, 1, EPOCH)

    for build in ENGINES:
        engine = build(network, data)
        probe = engine.probe(ensemble.parameters[1:2], np.arange(700, dtype=np.uint32), kept=range(700))
        np.testing.assert_allclose(probe.activations[0, :7], first_layer, atol=1e-5)
        result = trained(engine, ensemble, SGD(lr=0.02), steps=[EPOCH])[1, 0]
        np.testing.assert_allclose(vector_of(as_sequential(network, result)), vector_of(module), atol=3e-5)


@pytest.mark.parametrize("name", MODULES)
def test_estimators_get_each_activations_true_range(name):
    activation = ACTIVATIONS[name]
    z = torch.cat([torch.linspace(-30, 30, 60_001), torch.tensor([-1e9, 1e9])]).double()
    values = MODULES[name]()(z).numpy()
    ends = np.clip([values.min(), values.max()], -1e6, 1e6)
    np.testing.assert_allclose(np.clip([activation.lowest, activation.highest], -1e6, 1e6), ends, atol=1e-6)

    # The function is given only where an output tells its pre-activation.
    rises = (np.diff(values[:-2]) >= 0).all()
    assert (activation.function is not None) == rises
    if rises:
        np.testing.assert_allclose(activation.function(z[:-2].numpy()), values[:-2], atol=1e-12)


def test_a_quantised_sigmoid_has_all_its_levels_within_its_range():
    network, _, _ = feedforward(activation="sigmoid", quantize_bits=2)
    np.testing.assert_allclose(np.unique(network.quantize(np.linspace(0, 1, 50))), [0, 1 / 3, 2 / 3, 1])


def test_init_scale_multiplies_the_same_draw():
    assert np.array_equal(feedforward(init_scale=4)[2].parameters, 4 * feedforward()[2].parameters)


@pytest.mark.parametrize("own", [False, True])
def test_batch_norm_equals_a_plain_loop_in_training_and_in_evaluation(own):
    network, data, ensemble = feedforward(batch_norm=True)
    module = with_hidden(
        as_sequential(network, ensemble.parameters[1]), lambda units: [nn.BatchNorm1d(units), nn.Tanh()]
    )
    plain_loop(module, torch.optim.SGD(module.parameters(), 0.1), data, ensemble, 1, 2 * 11, batch=55)

    optimizer = OwnOptimizer(function=torch.optim.SGD, keywords={"lr": 0.1}, lr=0.1) if own else SGD(lr=0.1)
    engine = torch_engine(network, data)
    result = trained(engine, ensemble, optimizer, batch=55, steps=[2 * 11])[1]
    np.testing.assert_allclose(linear_vector(as_sequential(network, result[0])), linear_vector(module), atol=1e-5)

    before = result.copy()
    probe = engine.probe(result, np.arange(700, dtype=np.uint32), kept=range(700), examples=601, batch=55)
    expected = module.eval()(torch.tensor(data.inputs)).softmax(1).detach().numpy()
    np.testing.assert_allclose(probe.activations[0, -2:].T, expected, atol=1e-5)
    assert np.array_equal(result, before)


def test_batch_norm_pools_a_convolutions_positions():
    network, data, ensemble = feedforward(make_data(49, image=(1, 7, 7)), channels=(3,), batch_norm=True)
    stacked = network.stacked("cpu")
    tensors = [tensor.clone() for tensor in stacked.unflatten(torch.tensor(ensemble.parameters))]
    trace = stacked.trace(tensors, torch.tensor(data.inputs[:60]).view(3, 20, 49), training=True)
    variance, mean = torch.var_mean(trace.pre_activations[0].view(3, 20, 3, 16), dim=(1, 3), correction=0)
    np.testing.assert_allclose(mean, 0, atol=1e-6)
    np.testing.assert_allclose(variance, 1, atol=1e-4)


def test_batch_norm_refuses_batches_of_one():
    network, data, ensemble = feedforward(batch_norm=True)
    with pytest.raises(UserError, match="one example"):
        trained(torch_engine(network, data), ensemble, batch=1, steps=[1])


def copies(data, rows):
    """Give each of these rows a place of its own in the dataset, and so its own draws."""
    return replace(data, inputs=data.inputs[rows], targets=data.targets[rows]), np.arange(len(rows), dtype=np.uint32)


@pytest.mark.parametrize("make_engine", ENGINES)
def test_dropout_has_the_mean_gradient_of_a_plain_module_and_is_off_when_measured(make_engine):
    network, data, ensemble = feedforward(dropout=0.4, init_scale=2)
    module = with_hidden(as_sequential(network, ensemble.parameters[0]), lambda _: [nn.Tanh(), nn.Dropout(0.4)])
    rows = np.tile(np.arange(4, dtype=np.uint32), 20_000)
    inputs = torch.tensor(data.inputs[rows])

    probe = make_engine(network, data).probe(ensemble.parameters[:1], rows[:4], kept=range(4), examples=4, batch=2)
    np.testing.assert_allclose(probe.activations[0, -2:].T, module.eval()(inputs[:4]).softmax(1).detach(), atol=3e-6)

    # One step on many copies of a few rows averages over the masks.
    data, rows = copies(data, rows)
    start = vector_of(module)
    many = replace(ensemble, samples=rows[None], keys=ensemble.keys[:1], parameters=ensemble.parameters[:1])
    with seeded(0, "cpu"):
        plain_loop(module, torch.optim.SGD(module.parameters(), 1.0), data, many, 0, 1, batch=len(rows))
    moved = {}
    for share in (0.4, 0.3):
        engine = make_engine(replace(network, dropout=share), data)
        result = trained(engine, many, SGD(lr=1.0), batch=len(rows), steps=[1])[0, 0]
        moved[share] = vector_of(as_sequential(network, result)) - start
    theirs = vector_of(module) - start
    assert np.linalg.norm(moved[0.4] - theirs) < 0.04 * np.linalg.norm(theirs) < np.linalg.norm(moved[0.3] - theirs)


@pytest.mark.parametrize("batch", [1, 20, 200])
@pytest.mark.parametrize("keys", [{"dropout": 0.3}, {"noise": 0.3}, {"dropout": 0.3, "noise": 0.3}], ids=str)
def test_a_random_networks_gradient_spread_is_that_of_batches_with_fresh_draws(keys, batch):
    network, data, ensemble = feedforward(init_scale=2, **keys)
    parameters = ensemble.parameters[:1]
    rows = np.arange(200, dtype=np.uint32)
    probe = FusedEngine(network, data).probe(parameters, rows, examples=200, batch=batch)

    # The reference takes the gradients of many independent batches by autograd.
    problem = torch_engine(network, data).problem
    generator = np.random.default_rng(0)
    batches = torch.tensor(np.stack([generator.permutation(200)[:batch] for _ in range(1000)]))
    tensors = problem.leaves(torch.tensor(parameters).expand(len(batches), -1))
    with seeded(0, "cpu"):
        problem.losses(tensors, batches).mean(1).sum().backward()
    spread = network.weight_norms(flat_gradient(tensors).numpy().std(axis=0))
    np.testing.assert_allclose(probe.gradient_std[0], spread, rtol=0.2)


@pytest.mark.parametrize("share", [0.0, 0.1, 0.99])
def test_dropout_factors_have_mean_one_and_are_independent_of_each_other_and_of_the_noise(share):
    seeds = np.random.default_rng(0).integers(2**32, size=(2, 200_000), dtype=np.uint32)
    factors = np.empty((6, seeds.shape[1]), np.float32)
    fill_dropout_factors(seeds, seeds.shape[1], share, factors)
    np.testing.assert_allclose((factors == 0).mean(axis=1), share, atol=0.003)
    np.testing.assert_allclose(factors[factors > 0], 1 / (1 - share), rtol=1e-6)
    if share:
        correlations = np.corrcoef(np.r_[factors, normals(seeds, 6) ** 2])[:6]
        np.testing.assert_allclose(correlations, np.eye(6, 12), atol=0.01)


@pytest.mark.parametrize(("make_engine", "batch_norm"), [(FusedEngine, False), (torch_engine, True)])
def test_dropout_and_batch_norm_resume_exactly(make_engine, batch_norm):
    network, data, start = feedforward(dropout=0.2, batch_norm=batch_norm)
    stops = [3, EPOCH, EPOCH + 4]
    whole = trained(make_engine(network, data), start, steps=stops)
    ensemble = start
    for number, stop in enumerate(stops):
        ensemble = resumed(ensemble, start)
        make_engine(network, data).advance(ensemble, SGD(lr=0.05), 50, np.array([stop]))
        assert np.array_equal(whole[:, number], ensemble.parameters)


@pytest.mark.parametrize("soft", [False, True])
def test_label_noise_changes_an_exact_share_of_each_split_and_grows_by_nesting(soft):
    data = replace(make_data(classes=4, soft=soft), n_test=200)
    few, many = (add_label_noise(data, share, seed=3) for share in (0.1, 0.9))
    changed = few.labels != data.labels
    assert (changed[:500].sum(), changed[500:].sum()) == (50, 20)
    assert np.array_equal(few.targets[changed], many.targets[changed])
    assert np.array_equal(np.sort(many.targets), np.sort(data.targets))
    np.testing.assert_allclose(np.bincount((many.labels - data.labels) % 4), [70, 210, 210, 210], atol=35)
    assert not np.array_equal(add_label_noise(data, 0.1, seed=4).labels, few.labels)


def test_label_noise_leaves_the_loaded_data_as_it_was():
    shares = (0, 0.25, 0.5, 0)
    labels = [load_dataset({"name": "symmetric_12bit", "label_noise": share}, seed=0).labels for share in shares]
    assert [(each != labels[0]).mean() for each in labels] == list(shares)


def test_captions_name_every_option():
    keys = {
        "task": "plane",
        "batch": {"size": 8},
        "sample": {"fraction": 0.5},
        "dataset": {"label_noise": 0.1},
        "architecture": {"activation": "gelu", "dropout": 0.2, "batch_norm": True, "init_scale": 3},
        "optimizer": {"momentum": 0.9, "schedule": "cosine"},
    }
    task = build_task(complete_task(keys))
    assert task.dataset.caption().endswith(" · 10% label noise")
    assert task.architecture.caption().endswith("gelu, batch norm, dropout 0.2, initial weights ×3")
    assert task.optimizer.caption() == "SGD 0.004, cosine schedule, momentum 0.9"


def bounds_task(group, **keys):
    return build_task(complete_task({"task": "generalization_bounds", "batch": {"size": 8}, group: keys}))


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [
        ("optimizer", "momentum", 0.9),
        ("optimizer", "schedule", "cosine"),
        ("architecture", "dropout", 0.1),
        ("architecture", "batch_norm", True),
    ],
)
def test_gradient_bounds_refuse_what_their_theorems_do_not_cover(group, key, value):
    task = bounds_task(group, **{key: value})
    for part in ("lipschitz", "variance", "neu"):
        assert f"{group}.{key}=" in failed_condition(part, task)
    assert task.chosen.parts == ["guessing", "prediction"]

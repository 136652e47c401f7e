"""The ordinary training options, each against the same model in a plain torch.nn loop."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from test_engines import EPOCH, as_sequential, make, plain_loop, resumed, torch_engine, trained, vector_of
from torch.optim import lr_scheduler

from ibrun.bounds.conditions import failed_condition
from ibrun.runner.task import build_task, complete_task
from ibrun.training.fused.engine import FusedEngine
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.adamw import AdamW
from ibrun.training.optimizers.optimizer import OwnOptimizer
from ibrun.training.optimizers.sgd import SGD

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


def bounds_task(group, **keys):
    return build_task(complete_task({"task": "generalization_bounds", "batch": {"size": 8}, group: keys}))


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [("optimizer", "momentum", 0.9), ("optimizer", "schedule", "cosine")],
)
def test_gradient_bounds_refuse_what_their_theorems_do_not_cover(group, key, value):
    task = bounds_task(group, **{key: value})
    for part in ("lipschitz", "variance", "neu"):
        assert f"{group}.{key}=" in failed_condition(part, task)
    assert task.chosen.parts == ["guessing", "prediction"]

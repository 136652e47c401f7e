"""The gradient statistics over an epoch, and measuring within the first epochs."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import ibrun
from ibrun.datasets.twelve_bit import symmetric
from ibrun.runner.checkpoint import Checkpoint
from ibrun.training.engine import draw_ensemble, training_rows
from ibrun.training.randomness import batch_order
from ibrun.training.schedule import MANY_STEPS, log_spaced, nearest_epochs, within_first_epochs

LINE = "epochs=6 repeats=2 architecture.widths=[4] sample=p05 optimizer.lr=0.3 optimizer.clip=0.2 measure.points=3"


def plain_loop(batch):
    """Train the second network of LINE, and keep every batch's gradients and the first matrix after every step."""
    from ibrun.models.feedforward import Feedforward

    data = symmetric()
    sample = training_rows(data, 0, 1, 205)
    ensemble = draw_ensemble(Feedforward(widths=(4,)).build(data), 0, np.stack([sample, sample]))
    model = nn.Sequential(nn.Linear(12, 4), nn.Tanh(), nn.Linear(4, 2))
    for module, matrix in zip(model[::2], torch.tensor(ensemble.parameters[1]).split([52, 10]), strict=True):
        matrix = matrix.view(-1, module.out_features)
        module.weight.data, module.bias.data = matrix[:-1].T.clone(), matrix[-1].clone()

    optimizer, order = torch.optim.SGD(model.parameters(), 0.3), sample.copy()
    gradients, norms = [], [model[0].weight.norm().item()]
    for epoch in range(6):
        batch_order(sample, ensemble.keys[1], epoch, order)
        gradients.append([])
        for rows in np.split(order, range(batch, 205, batch)):
            optimizer.zero_grad()
            logits = model(torch.tensor(data.inputs[rows]))
            nn.functional.cross_entropy(logits, torch.tensor(data.labels[rows])).backward()
            gradients[-1].append([module.weight.grad.flatten().double().numpy() for module in model[::2]])
            nn.utils.clip_grad_norm_(model.parameters(), 0.2)
            optimizer.step()
            norms.append(model[0].weight.norm().item())
    return gradients, np.array(norms)


@pytest.mark.parametrize("batch", [6, 50])
@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_an_epochs_statistics_are_those_of_a_loop_that_keeps_every_gradient(ibrun_in, no_figures, engine, batch):
    assert ibrun_in(f"{LINE} batch.size={batch} engine={engine} device=cpu output=out")[0] == 0
    results = ibrun.load("out").isel(network=1)
    gradients, norms = plain_loop(batch)

    steps = np.rint(results.epoch.values * len(gradients[0])).astype(int)
    assert (steps[1] == 1) == (len(gradients[0]) >= MANY_STEPS)
    np.testing.assert_allclose(results.weight_norm[:, 0], norms[steps], rtol=1e-4)

    assert results.epoch_grad_mean.dropna("epoch").epoch.values.tolist() == [1, 2, 6]
    for epoch in (1, 2, 6):
        for layer, kept in enumerate(map(np.array, zip(*gradients[epoch - 1], strict=True)), 1):
            found = results.sel(epoch=epoch, layer=layer)
            assert found.epoch_grad_mean == pytest.approx(np.linalg.norm(kept.mean(0)), rel=2e-3)
            assert found.epoch_grad_std == pytest.approx(np.sqrt(kept.var(0).sum()), rel=2e-3)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.slow
def test_they_survive_a_stop_within_an_epoch_and_measuring_again(ibrun_in, no_figures, monkeypatch, engine):
    line = f"{LINE} batch.size=6 engine={engine} device=cpu"
    ibrun_in(f"{line} output=whole")
    save = Checkpoint.save

    def stop_within_the_first_epoch(checkpoint, state):
        save(checkpoint, state)
        if 5 < state["step"] < 35:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ibrun.runner.checkpoint.Checkpoint.due", True)
        patch.setattr(Checkpoint, "save", stop_within_the_first_epoch)
        assert ibrun_in(f"{line} output=out")[0] == 130
    assert list(Path("out").glob("*/.partial/state.npz"))
    ibrun_in(f"{line} output=out")
    xr.testing.assert_equal(ibrun.load("out"), ibrun.load("whole"))

    ibrun_in("measure out estimator.bins=30 output=again")
    xr.testing.assert_equal(ibrun.load("again"), ibrun.load("whole"))


@given(st.integers(1, 10**5), st.integers(2, 400), st.integers(MANY_STEPS, 10**5))
def test_fractions_of_epochs_start_at_the_first_step_and_are_never_thinned_away(epochs, points, epoch_steps):
    fractions = within_first_epochs(epochs, points, epoch_steps)
    assert fractions[0] == 1 / epoch_steps
    assert fractions[-1] < min(epochs, 4)
    assert len(fractions) <= points
    schedule = np.union1d(log_spaced(epochs, points), fractions)
    assert nearest_epochs(schedule, points).tolist() == list(range(len(schedule)))

"""examples/plain_pytorch.py computes what ibrun does."""

import runpy
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ibrun
from ibrun.datasets.twelve_bit import symmetric
from ibrun.models.feedforward import Feedforward
from ibrun.training.engine import draw_ensemble, training_rows
from ibrun.training.randomness import batch_order

EXAMPLE = Path(__file__).parents[1] / "examples" / "plain_pytorch.py"


@pytest.fixture(scope="module")
def plain():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def test_the_same_weights_and_batches_give_the_default_experiments_numbers(plain, ibrun_in, no_figures):
    assert ibrun_in("epochs=3 repeats=1 output=out")[0] == 0
    results = ibrun.load("out").isel(network=0)

    data = symmetric()
    x, y = torch.tensor(data.inputs), torch.tensor(data.labels, dtype=torch.int64)
    sample = training_rows(data, 0, 0, round(plain.TRAINING_FRACTION * len(x)))
    network = Feedforward(widths=plain.WIDTHS[1:-1]).build(data)
    ensemble = draw_ensemble(network, 0, sample[None])
    parameters = torch.tensor(ensemble.parameters[0])
    layers = [torch.nn.Linear(*ends) for ends in pairwise(plain.WIDTHS)]
    for layer, stored in zip(layers, network.layers, strict=True):
        layer.weight.data = parameters[stored.weights].view(stored.fan_in, -1).T.clone()
        layer.bias.data = parameters[stored.biases].clone()

    order = sample.copy()
    for epoch in (1, 2, 3):
        batch_order(sample, ensemble.keys[0], epoch - 1, order)
        mean, std = plain.train_epoch(layers, x, y, torch.tensor(order.astype(np.int64)).split(plain.BATCH_SIZE))
        with torch.no_grad():
            mi_xt, mi_ty = np.transpose([plain.information(values, y) for values in plain.forward(layers, x)[1]])

        found = results.sel(epoch=epoch)
        np.testing.assert_allclose(mean, found.epoch_grad_mean, rtol=1e-3)
        np.testing.assert_allclose(std, found.epoch_grad_std, rtol=1e-3)
        np.testing.assert_allclose(mi_xt, found.mi_xt, atol=3e-3)  # Rounding may move a row across a bin's edge.
        np.testing.assert_allclose(mi_ty, found.mi_ty, atol=3e-3)


def test_the_script_draws_its_figure(plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng(devices=[]):
        plain.main(epochs=2)
    plain.plt.close()
    assert Path("plain_pytorch.png").stat().st_size

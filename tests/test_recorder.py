"""Measuring a user's own model."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import ibrun
from ibrun.datasets.twelve_bit import symmetric
from ibrun.training.ensemble import training_rows


def test_a_plain_model_gets_the_numbers_and_files_of_a_run(ibrun_in, tmp_path):
    ibrun_in("epochs=30 repeats=1 architecture.widths=[5] optimizer.lr=0.1 output=out")
    (job,) = tmp_path.glob("out/tishby*")
    data, rows = symmetric(), training_rows(symmetric(), 0, 0, 3482)
    model = nn.Sequential(nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 2))
    train, test = (
        (data.inputs[rows], data.labels[rows]),
        (np.delete(data.inputs, rows, 0), np.delete(data.labels, rows)),
    )
    with ibrun.Recorder(model, train, test=test, batch_size=256, output="mine") as recorder:
        for epoch, vector in enumerate(torch.tensor(np.load(job / "weights.npy")[:, 0])):
            for module, matrix in zip(model[::2], (vector[:65].view(13, 5), vector[65:].view(6, 2)), strict=True):
                module.weight.data, module.bias.data = matrix[:-1].T, matrix[-1]
            recorder.record(epoch)
    ours, theirs = ibrun.load("mine"), ibrun.load(job)
    assert set(ours) == set(theirs)
    for name in set(theirs) - {"layer_name"}:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=5e-3 if "mi_" in name else 1e-6)
    assert {path.name for path in job.iterdir()} - {path.name for path in recorder.folder.iterdir()} == {"weights.npy"}
    assert "kept no weights" in ibrun_in("measure mine estimator=kde")[2]
    assert ibrun.Recorder(model, train, batch_size=1, output="mine").folder.name == "mine-2"


def test_convolutions_are_exact_and_training_is_undisturbed(tmp_path, no_figures):
    torch.manual_seed(0)
    relu = nn.ReLU(inplace=True)
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3), relu, nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(27, 4), relu, nn.Linear(4, 1)
    )
    x, y = torch.randn(20, 2, 5, 5), torch.arange(20) % 2
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with ibrun.Recorder(model, (x, y), batch_size=1, output=tmp_path, estimator="kde", variance=0.1) as recorder:
        recorder.record(0)
    assert all(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)
    results = ibrun.load(tmp_path)
    assert results.layer_width.values.tolist() == [27, 4, 2]
    losses = nn.functional.binary_cross_entropy_with_logits(model.eval()(x)[:, 0], y.float(), reduction="none")
    for layer, module in enumerate((model[0], model[5], model[7])):
        gradients = torch.stack([torch.autograd.grad(loss, module.weight, retain_graph=True)[0] for loss in losses])
        assert results.grad_mean[0, 0, layer] == pytest.approx(gradients.mean(0).norm().item(), rel=1e-4)
        assert results.grad_std[0, 0, layer] == pytest.approx(
            gradients.var(0, correction=0).sum().sqrt().item(), rel=1e-4
        )


@pytest.mark.parametrize(
    ("tail", "labels", "settings", "cause"),
    [
        ([], [1, 2, 3], {}, "from 0 to 1"),
        ([], [0, 1], {}, "one label for each"),
        ([nn.Softmax(1)], [0, 1, 0], {}, "must return logits"),
        ([], [0, 1, 0], {"bins": 0}, "estimator.bins"),
        ([], [0, 1, 0], {"variance": 1}, "no key"),
        ([], [0, 1, 0], {"data": "test"}, "if test is given"),
        ([], [0, 1, 0], {"layers": [nn.Tanh()]}, "modules of the model"),
    ],
)
def test_bad_input(tmp_path, tail, labels, settings, cause):
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2), *tail)
    with pytest.raises(ibrun.UserError, match=cause):
        ibrun.Recorder(model, (torch.ones(3, 2), labels), batch_size=1, output=tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())

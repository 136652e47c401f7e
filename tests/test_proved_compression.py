"""Compression counts only where it is proved, and the figures that show it."""

import numpy as np
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure
from torch import nn

import ibrun
from ibrun.errors import UserError
from ibrun.plane import phases
from ibrun.plane.summary import describe, summarise


def one_network(**bits):
    """Make the results of a network that learns, from variables over (epoch, layer)."""
    variables = {name: (("network", "epoch", "layer"), np.array([values], float)) for name, values in bits.items()}
    results = xr.Dataset(variables)
    results = results.assign_coords(
        epoch=np.arange(results.sizes["epoch"]), layer=np.arange(results.sizes["layer"]) + 1
    )
    return results.assign(
        train_loss=xr.full_like(results.mi_xt.isel(layer=0, drop=True), 0.1),
        layer_width=xr.full_like(results.layer, 2),
        diverged_at=("network", [np.nan]),
    )


def test_a_fall_of_the_upper_bound_alone_is_no_compression():
    results = one_network(mi_xt=[[5], [40], [20]], mi_xt_lower=[[4], [9], [9]])
    assert phases.compression(results) == 0
    assert phases.onset(results).isnull()


def test_a_proved_fall_is_the_gap_between_the_bounds_less_their_errors():
    errors = [[0.1]] * 3
    results = one_network(
        mi_xt=[[5], [40], [6]], mi_xt_lower=[[4], [9], [5]], mi_xt_error=errors, mi_xt_lower_error=errors
    )
    assert phases.compression(results).item() == pytest.approx(9 - 6 - 4 * 0.1)
    assert phases.onset(results) == 1


def test_a_count_that_a_later_layer_refutes_is_no_compression():
    results = one_network(mi_xt=[[12, 12, 9, 1], [12, 11, 9, 4], [1.8, 7, 5.3, 5.4]])
    assert phases.is_refuted(results).values.tolist() == [[True, False, False, False]]
    assert phases.compression(results).values[0] == pytest.approx([0, 4, 3.7, 0])


class Gather(nn.Module):
    """Pulls each point towards the corner of its quadrant, and then turns the plane."""

    def __init__(self):
        super().__init__()
        self.spread = 1.0
        self.angle = torch.tensor(0.0)

    def forward(self, points):
        cosine, sine = self.angle.cos(), self.angle.sin()
        return (points.sign() + self.spread * points) @ torch.tensor([[cosine, sine], [-sine, cosine]])


def recorded(folder, spreads, **keys):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2200, 2, generator=generator)
    labels = (inputs[:, 0] > 0).long()
    gather = Gather()
    model = nn.Sequential(gather, nn.Linear(2, 2))
    train, test = (inputs[:200], labels[:200]), (inputs[200:], labels[200:])
    with ibrun.Recorder(model, train, test=test, batch_size=50, layers=[gather], output=folder, **keys) as recorder:
        for epoch, spread in enumerate(spreads):
            gather.spread = spread
            gather.angle = torch.tensor(epoch / 100)
            model[1].weight.data = torch.tensor([[-1.0, 0], [1, 0]]) * epoch
            recorder.record(epoch)
    return ibrun.load(recorder.folder)


@pytest.fixture(scope="module")
def gathering(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gathering") / "run"
    return folder, recorded(folder, [1, 1, 0.1, 0.001])


def test_gathering_is_proved_at_a_fine_noise_and_not_at_a_coarse_one(gathering):
    _, run = gathering
    found = ibrun.phases(run).isel(network=0, layer=0)
    assert found.compression_noise <= 1e-3
    assert 7 < found.compressed_bits < np.log2(2000) - 2
    assert ibrun.phases(run.sel(noise=10)).compressed_bits.isel(layer=0) == 0

    text = describe(summarise(run))
    assert all(heading in text for heading in ("noiseless I(T;Y) ≥", "proved compression", "at noise"))


@pytest.mark.usefixtures("no_figures")
def test_a_layer_that_only_turns_does_not_compress(tmp_path):
    found = ibrun.phases(recorded(tmp_path / "run", [1] * 6)).isel(network=0, layer=0)
    assert found.compressed_bits == 0
    assert found.compression_noise.isnull()


@pytest.mark.usefixtures("no_figures")
def test_a_typed_noise_is_the_one_at_which_compression_is_judged(tmp_path):
    run = recorded(tmp_path / "run", [1, 1, 0.001], relative_variance=10)
    assert ibrun.phases(run).compressed_bits.isel(layer=0) == 0


def test_one_model_gets_an_interval_from_its_standard_error(gathering):
    _, run = gathering
    layer = run.isel(network=0, epoch=-1, layer=0)
    interval = summarise(run)["layers"][0]["mi_xt"]
    assert interval["high"] - interval["value"] == pytest.approx(1.96 * layer.mi_xt_error.item())


def test_the_curves_and_the_epochs_are_drawn_from_the_stored_numbers(gathering):
    folder, run = gathering
    assert {"information_curves.png", "information_by_epoch.png"} <= {path.name for path in folder.iterdir()}

    def has_line(axes, x, y):
        points = np.c_[x, y]
        drawn = [line.get_xydata()[-len(points) :] for line in axes.lines]
        return any(line.shape == points.shape and np.allclose(line, points) for line in drawn)

    layer = run.isel(network=0, layer=0)
    untrained, trained = ibrun.plot.curves(run).axes
    assert has_line(untrained, layer.curve_mi_xt[0], layer.curve_mi_ty[0])
    assert has_line(trained, layer.curve_mi_xt[-1], layer.curve_mi_ty[-1])

    at_point, at_fine_noise, noiseless = ibrun.plot.by_epoch(run).axes
    assert has_line(at_point, layer.epoch, layer.mi_xt)
    assert has_line(at_fine_noise, layer.epoch, layer.curve_mi_xt.sel(noise=0.01))
    assert has_line(noiseless, layer.epoch, layer.mi_ty_noiseless)

    axes = Figure().subplots()
    ibrun.plot.by_epoch(run, ax=axes, quantity="mi_ty")
    assert has_line(axes, layer.epoch, layer.mi_ty)

    with pytest.raises(UserError, match="estimator=variational"):
        ibrun.plot.curves(run.drop_dims("noise"))

"""Recording a user's training: its gradients, its files, and that it goes on undisturbed."""

import errno
import os
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from own_models import (
    Function,
    Transformer,
    example_statistics,
    flat_gradient,
    mean_and_spread,
    mlp,
    resnet,
    sentences,
    table,
    training_statistics,
    whole,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, TensorDataset

import ibrun
from ibrun.datasets.twelve_bit import symmetric
from ibrun.plane.figures.training import learning_curves
from ibrun.plane.phases import learned
from ibrun.results.stored import JOURNAL
from ibrun.training.engine import training_rows

pytestmark = pytest.mark.filterwarnings("ignore:Without test=")


@pytest.fixture(autouse=True)
def _seeded(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_memory(monkeypatch):
    """Leave out the files, and the further epochs that make a small model's spread precise."""
    monkeypatch.setattr("ibrun.recording.meter.write_results", lambda *_: None)
    monkeypatch.setattr("ibrun.recording.recorder._present", lambda _: None)
    monkeypatch.setattr("ibrun.recording.gradients._FEWEST_BATCHES_OF_SMALL_MODEL", 2)


def recorded(model, train, **arguments):
    recorder = ibrun.Recorder(model, train, **{"estimator": "binning"} | arguments)
    recorder.record(0)
    return recorder.save()


def pruned_convolutions():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.ConvTranspose2d(3, 2, 2), nn.Flatten(), nn.Linear(18, 3))
    prune.l1_unstructured(model[0], "weight", 0.5)
    return model, torch.randn(6, 2, 4, 4)


def tied_weights():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    model[2].weight = model[0].weight
    return model, torch.randn(6, 4)


def recurrent():
    parts = {"embedding": nn.Embedding(9, 4, sparse=True), "lstm": nn.LSTM(4, 5), "head": nn.Linear(5, 3)}
    return Function(lambda m, x: m.head(m.lstm(m.embedding(x.T))[0][-1]), **parts), sentences(6)[0]


@pytest.mark.parametrize(
    "make",
    [
        pruned_convolutions,
        tied_weights,
        recurrent,
        lambda: (Transformer(), sentences(6)[0]),
        lambda: (nn.Sequential(nn.Embedding(9, 4), mlp()), torch.arange(6)),
    ],
)
def test_all_parameters_count_in_the_gradient(in_memory, make):
    model, x = make()
    y = torch.arange(6) % 3
    results = recorded(model, (x, y), batch_size=1)
    found = whole(results, "grad_mean"), whole(results, "grad_std")
    assert found == pytest.approx(example_statistics(model, x, y), rel=1e-4)
    assert whole(results, "weight_norm") == pytest.approx(
        nn.utils.parameters_to_vector(model.parameters()).norm().item()
    )


def test_each_layer_has_the_parameters_since_the_last_and_frozen_ones_have_no_gradient(in_memory):
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Tanh(), *mlp())
    x, y = table(9)
    with pytest.warns(UserWarning, match="gradients of 1 are NaN"):
        results = recorded(model, (x, y), batch_size=1).squeeze()
    assert np.isnan([results.grad_mean[0], results.grad_std[0], results.diverged_at]).all()
    for layer, module in ((1, model[2]), (2, model[4])):
        expected = example_statistics(model, x, y, list(module.parameters()))
        assert (results.grad_mean[layer], results.grad_std[layer]) == pytest.approx(expected, rel=1e-4)


def test_sequence_first_inputs_are_batched_along_their_second_axis(in_memory):
    model = Function(lambda m, x: m.net(x).mean(0), net=mlp())
    x, y = torch.randn(5, 9, 4), torch.arange(9) % 3
    results = recorded(model, (x, y), batch_size=1)
    expected = example_statistics(Function(lambda m, x: m.net(x).mean(1), net=model.net), x.transpose(0, 1), y)
    assert (whole(results, "grad_mean"), whole(results, "grad_std")) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("batch", [16, 20, 40, 48])
def test_the_spread_is_that_of_batches_drawn_without_replacement(in_memory, monkeypatch, batch):
    monkeypatch.setattr("ibrun.recording.gradients._FEWEST_BATCHES_OF_SMALL_MODEL", 128)
    model = mlp()
    x, y = table(48)
    mean, spread = example_statistics(model, x, y)
    results = recorded(model, (x, y), batch_size=batch)
    assert whole(results, "grad_mean") == pytest.approx(mean, rel=1e-4)
    assert whole(results, "grad_std") == pytest.approx(spread * np.sqrt((48 - batch) / (47 * batch)), rel=0.08)


@pytest.mark.parametrize(("layer", "batch"), [(nn.BatchNorm1d(4), 8), (nn.Dropout(0.7), 8), (nn.Dropout(0.7), 64)])
def test_gradients_are_those_of_training_mode(in_memory, monkeypatch, layer, batch):
    monkeypatch.setattr("ibrun.recording.gradients._FEWEST_BATCHES_OF_SMALL_MODEL", 128)
    model = nn.Sequential(layer, mlp()).eval()
    x, _ = table(64)
    x, y = 0.2 * x + 1, (x[:, 0] > -1).long() * 2
    results = recorded(model, (x, y), batch_size=batch)
    found = whole(results, "grad_mean"), whole(results, "grad_std")
    assert found == pytest.approx(training_statistics(model, x, y, batch, epochs=2 * batch), rel=0.12)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_the_callers_autograd_mode_does_not_matter(in_memory, context):
    model = resnet()
    data = torch.randn(8, 2, 3, 3), torch.arange(8) % 3
    outside = recorded(model, data, batch_size=4)
    with context():
        xr.testing.assert_equal(recorded(model, (data[0].clone(), data[1].clone()), batch_size=4), outside)
    assert (outside.grad_mean > 0).all()


def test_a_compiled_model_is_measured_as_the_plain_one(in_memory):
    def refuse(*_):
        raise AssertionError("Measuring compiles nothing.")

    model = mlp()
    data = table(8)
    plain = recorded(model, data, batch_size=4)
    xr.testing.assert_equal(recorded(torch.compile(model, backend=refuse), data, batch_size=4), plain)
    model.compile(backend=refuse)
    xr.testing.assert_equal(recorded(model, data, batch_size=4), plain)


def test_any_loss_gives_the_gradients_and_without_one_they_are_nan(in_memory):
    model = mlp(outputs=1)
    x, y = torch.randn(12, 4), torch.randn(12, 1)
    results = recorded(model, (x, y), batch_size=1, loss=nn.L1Loss())
    expected = example_statistics(model, x, y, loss=functional.l1_loss)
    assert (whole(results, "grad_mean"), whole(results, "grad_std")) == pytest.approx(expected, rel=1e-4)
    assert results.train_loss.item() == pytest.approx(functional.l1_loss(model(x), y).item())

    with pytest.warns(UserWarning, match="Pass loss="):
        results = recorded(model, (x, y), batch_size=1)
    assert results.grad_mean.isnull().all()
    assert results.mi_ty.notnull().all()
    assert results.diverged_at.isnull().all()


@pytest.mark.parametrize(
    ("style", "steps", "epochs"),
    [("plain", 4, [1, 2, 5]), ("closure", 4, [3]), ("scaled", 4, [1]), ("plain", 6, [1, 3]), ("plain", 3, [1, 3])],
)
def test_the_epochs_statistics_are_those_of_its_real_steps(in_memory, style, steps, epochs):
    """With other than 4 steps, the recorder's count from the batch size is wrong, and it learns the right one."""
    model = mlp()
    x, y = table(48)
    speed = {"fused": True} if style == "scaled" else {"foreach": True}  # that one writes to .grad as it steps
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True, **speed)
    scaler = torch.amp.GradScaler("cpu", enabled=style == "scaled")
    expected = {}

    def backward(rows, gradients):
        optimizer.zero_grad()
        gradients.append(flat_gradient(model, functional.cross_entropy(model(x[rows]), y[rows])))
        scaler.scale(functional.cross_entropy(model(x[rows]), y[rows])).backward()

    with ibrun.Recorder(model, (x, y), batch_size=12, optimizer=optimizer, estimator="binning") as recorder:
        recorder.record(0)
        for epoch in range(1, epochs[-1] + 1):
            gradients = []
            for number, rows in enumerate(torch.randperm(48).chunk(steps)):
                if style == "closure":
                    optimizer.step(closure=lambda rows=rows, gradients=gradients: backward(rows, gradients))
                else:
                    backward(rows, gradients)
                    scaler.step(optimizer)
                    scaler.update()
                if (epoch, number) == (1, 1):
                    recorder.record(0.5)
            if epoch in epochs:
                recorder.record(epoch)
                expected[epoch] = mean_and_spread(gradients)

    results = recorder.save()
    assert results.epoch_grad_mean.sel(epoch=[0, 0.5]).isnull().all()
    for epoch, statistics in expected.items():
        at_epoch = results.sel(epoch=[epoch])
        assert (whole(at_epoch, "epoch_grad_mean"), whole(at_epoch, "epoch_grad_std")) == pytest.approx(
            statistics, 1e-4
        )
    assert not optimizer._optimizer_step_pre_hooks


class Augmented(Dataset):
    """Draws from every generator that a dataset might."""

    def __init__(self):
        self.x, self.y = table(12)
        self.generator = np.random.default_rng(0)

    def __len__(self):
        return 12

    def __getitem__(self, row):
        noise = torch.rand(()) + np.random.rand() + random.random() + self.generator.random()  # noqa: NPY002
        return self.x[row] + noise, self.y[row]


@pytest.mark.filterwarnings("ignore:I.X;T. is NaN")
def test_training_with_a_recorder_is_bit_for_bit_training_without(in_memory):
    def forward(m, x):
        m.calls += 1
        return m.net(x * (1 + 0.1 * m.calls) + m.table(torch.arange(3)).sum(0))

    def train(recording):
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        net = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.BatchNorm1d(4).eval(), mlp())
        model = Function(forward, net=net, table=nn.Embedding(3, 4, max_norm=0.5), calls=0)
        loader = DataLoader(Augmented(), 4, shuffle=True, generator=torch.Generator().manual_seed(1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        recorder = ibrun.Recorder(model, loader, optimizer=optimizer, estimator="binning") if recording else None
        for step, (x, y) in enumerate(batch for _ in range(2) for batch in loader):
            loss = functional.cross_entropy(model(x), y)
            if recorder and step % 2:
                recorder.record(step / 3)  # even between a forward pass and its backward pass
            loss.backward()
            optimizer.step()
        assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
        return model.state_dict(), [each.grad for each in model.parameters()], [m.training for m in model.modules()]

    torch.testing.assert_close(train(True), train(False), rtol=0, atol=0)


def test_a_model_that_starts_in_place_leaves_the_users_data_alone(in_memory):
    model = nn.Sequential(nn.ReLU(inplace=True), mlp())
    x, y = table(8)
    before = x.clone()
    for data in ((x, y), (x.numpy(), y), DataLoader([(x[:4], y[:4]), (x[4:], y[4:])], batch_size=None)):
        ibrun.measure(model, data, estimator="binning")
    assert torch.equal(x, before)


def test_memorised_labels_are_no_information(in_memory):
    x, y = torch.randn(700, 64), torch.randint(10, (700,))
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        functional.cross_entropy(model(x[:300]), y[:300]).backward()
        optimizer.step()
    results = recorded(model, (x[:300], y[:300]), test=(x[300:], y[300:]), batch_size=300, estimator="auto")
    assert results.train_accuracy == 1
    assert results.mi_ty.max() <= 0.02


def test_a_plain_model_gets_the_numbers_and_files_of_a_run(ibrun_in, tmp_path, no_figures):
    ibrun_in("epochs=2 repeats=1 architecture.widths=[5] optimizer.lr=0.1 output=out")
    (job,) = tmp_path.glob("out/tishby*")
    data = symmetric()
    rows = training_rows(data, 0, 0, 3482)
    train = data.inputs[rows], data.labels[rows]
    test = np.delete(data.inputs, rows, 0), np.delete(data.labels, rows)

    model = nn.Sequential(nn.Linear(12, 5), nn.Tanh(), nn.Linear(5, 2))
    with ibrun.Recorder(model, train, test=test, batch_size=256, data="all", bins=30, output="mine") as recorder:
        for epoch, vector in enumerate(torch.tensor(np.load(job / "weights.npy")[:, 0])):
            for module, matrix in zip(model[::2], (vector[:65].view(13, 5), vector[65:].view(6, 2)), strict=True):
                module.weight.data = matrix[:-1].T
                module.bias.data = matrix[-1]
            recorder.record(epoch)

    ours = ibrun.load("mine")
    theirs = ibrun.load(job)
    assert set(ours) == set(theirs)
    for name in ("mi_xt", "mi_ty", "ceiling", "train_loss", "test_loss", "train_accuracy", "test_accuracy"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=5e-3 if "mi_" in name else 1e-5)
    assert {path.name for path in job.iterdir()} - {path.name for path in recorder.folder.iterdir()} == {"weights.npy"}
    assert "kept no weights" in ibrun_in("measure mine estimator=kde")[2]
    assert ibrun.Recorder(model, train, batch_size=4000, output="mine").folder.name == "mine-2"


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_a_process_that_is_killed_has_saved_every_record(no_figures):
    """A kill runs no further code, so the folder as it stands after a record is what the kill leaves."""
    model = mlp()
    with ibrun.Recorder(model, table(8), batch_size=8, estimator="binning", output="live") as recorder:
        for epoch in range(20):
            model[0].weight.data *= 1.1 if epoch < 18 else np.inf
            recorder.record(epoch / 2)
        shutil.copytree("live", "killed")
        with (recorder.folder.parent / "killed" / JOURNAL).open("a") as journal:
            journal.write('{"epoch": [10')

    killed = ibrun.load("killed")
    assert killed.sizes["epoch"] == 20
    assert killed.diverged_at == 9
    xr.testing.assert_identical(killed, ibrun.load("live"))
    assert not (recorder.folder / JOURNAL).exists()


def test_recordings_are_one_ensemble_only_on_request(no_figures):
    data = table(8)
    parts = [recorded(mlp(), data, batch_size=8, output="seeds/run") for _ in range(2)]
    assert ibrun.load(["seeds/run", "seeds/run-2"]).run.values.tolist() == ["run", "run-2"]
    ensemble = ibrun.load(["seeds/run", "seeds/run-2"], ensemble=True)
    assert ensemble.network.values.tolist() == [0, 1]
    np.testing.assert_array_equal(ensemble.grad_mean, xr.concat([each.grad_mean for each in parts], "network"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"train": (torch.ones(4, 4), [1, 2, 3, 3])}, "from 0 to 2"),
        ({"train": (torch.ones(3, 4), [0, 1])}, "one label for each"),
        ({"train": (torch.ones(4, 4), [0, 1, 2, np.nan])}, "NaN"),
        ({"train": (torch.ones(4, 7), [0, 1, 2, 2])}, r"fails on 2 examples, with inputs of shape \(2, 7\)"),
        ({"train": ([[1, 2], [3]], [0, 1])}, "differ in length"),
        ({"train": iter([])}, "only once"),
        ({"train": "data.csv"}, "Dataset or a DataLoader"),
        ({"train": DataLoader([])}, "no examples"),
        ({"test": (torch.ones(4, 7), [0, 1, 2, 2])}, "fails on 2 examples"),
        ({"model": lambda x: x}, "must be a torch.nn.Module"),
        ({"model": nn.LazyLinear(3)}, "lazy"),
        ({"batch_size": None}, "give the batch_size"),
        ({"batch_size": 0}, "batch_size takes"),
        ({"train": (torch.ones(4, 4), [-100] * 4)}, "All labels of train"),
        ({"train": (torch.ones(4, 4) / torch.arange(-2, 2)[:, None] * 0, [0, 1, 2, 2])}, "Row 2 of train"),
        ({"pool": "max"}, "pool takes"),
        ({"estimator": 3}, "or a function"),
        ({"bins": 0}, "estimator.bins"),
        ({"estimator": "binning", "variance": 1}, "no key"),
        ({"estimator": "exact"}, "quantize_bits"),
        ({"data": "test"}, "if test is given"),
        ({"layers": [nn.Tanh()]}, "modules of the model"),
        ({"layers": ["layer*"]}, "no module named 'layer\\*'"),
        ({"loss": nn.MSELoss}, "must be a function"),
        ({"loss": lambda output: output}, r"loss\(output, targets\) fails"),
        ({"optimizer": torch.optim.SGD}, "must be a torch.optim.Optimizer"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, changes, cause):
    with pytest.raises(ibrun.UserError, match=cause):
        ibrun.Recorder(**{"model": mlp(), "train": table(6), "batch_size": 2} | changes)
    assert not list(tmp_path.iterdir())


def test_a_disk_that_was_full_for_a_while_loses_no_record(monkeypatch):
    def write_half_a_line(folder, _):
        with (folder / JOURNAL).open("a") as journal:
            journal.write('{"epoch": [')
        raise OSError(errno.ENOSPC, "No space left on device")

    recorder = ibrun.Recorder(mlp(), table(8), batch_size=8, estimator="binning")
    recorder.record(0)
    recorder.record(1)
    with monkeypatch.context() as full:
        full.setattr("ibrun.recording.recorder.append_to_journal", write_half_a_line)
        with pytest.raises(OSError, match="No space"):
            recorder.record(2)
    assert ibrun.load(recorder.folder).epoch.values.tolist() == [0, 1]

    recorder.record(3)
    recorder.record(4)
    assert ibrun.load(recorder.folder).epoch.values.tolist() == [0, 1, 2, 3, 4]


def test_a_record_returns_its_numbers(in_memory):
    recorder = ibrun.Recorder(mlp(), table(12), batch_size=4)
    numbers = recorder.record(0)
    results = recorder.save().squeeze()
    assert numbers["train_loss"] == results.train_loss
    assert numbers["mi_ty_noiseless/1"] == results.mi_ty_noiseless[0]
    assert numbers["grad_std/output"] == results.grad_std[1]
    assert "test_loss" not in numbers
    assert all(type(value) is float and np.isfinite(value) for value in numbers.values())


def test_a_wrapped_optimiser_is_watched_and_a_reentrant_checkpoint_gets_a_note(in_memory):
    class Wrapped(torch.optim.Optimizer):
        def __init__(self, optimizer):  # as in Accelerate, which does not call the base class
            self.optimizer = optimizer

    def forward(m, x):
        return checkpoint(m.net[2], m.net[:2](x), use_reentrant=True) if m.training else m.net(x)

    model = Function(forward, net=mlp())
    x, y = table(8)
    optimizer = torch.optim.SGD(model.parameters(), 0)
    recorder = ibrun.Recorder(model, (x, y), batch_size=8, optimizer=Wrapped(optimizer), estimator="binning")
    functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    with pytest.warns(UserWarning, match="use_reentrant=False"):
        numbers = recorder.record(1)
    gradient = flat_gradient(model, functional.cross_entropy(model.net(x), y), list(model.net[2].parameters()))
    assert numbers["epoch_grad_mean/output"] == pytest.approx(np.linalg.norm(gradient), rel=1e-4)
    assert "mi_ty/output" in numbers
    assert "grad_mean/output" not in numbers


@pytest.mark.skipif(sys.platform != "linux", reason="workers start quickly only where they are forked")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_persistent_workers_start_once_and_augment_alike_at_every_record(in_memory, tmp_path):
    class Noisy(TensorDataset):
        def __getitem__(self, row):
            x, y = super().__getitem__(row)
            return x + torch.rand(()) + np.random.rand() + random.random(), y  # noqa: NPY002

    def note_start(_):
        (tmp_path / f"worker-{os.getpid()}").touch()

    keys = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(Noisy(*table(8)), 4, worker_init_fn=note_start, **keys)
    recorder = ibrun.Recorder(mlp(), loader, estimator="binning")
    assert recorder.record(0) == recorder.record(1)
    assert len(list(tmp_path.glob("worker-*"))) == 1


def test_epochs_must_rise(in_memory):
    recorder = ibrun.Recorder(mlp(), table(6), batch_size=6, estimator="binning")
    with pytest.raises(ibrun.UserError, match="Nothing was recorded"):
        recorder.save()
    recorder.record(np.int64(1))
    for epoch in (1, 0.5, np.nan, "two"):
        with pytest.raises(ibrun.UserError, match="rising"):
            recorder.record(epoch)


def test_a_model_is_judged_by_its_own_loss_or_not_at_all(in_memory):
    model = mlp(outputs=1)
    x = torch.randn(40, 4)
    y = 5 + x[:, :1]
    recorder = ibrun.Recorder(model, (x, y), batch_size=40, loss=nn.MSELoss(), estimator="binning")
    recorder.record(0)
    recorder.record(1)
    assert not learned(recorder.save()).item()
    model[2].bias.data += 3
    recorder.record(2)
    assert learned(recorder.save()).item()
    assert [axes.get_ylabel() for axes in learning_curves(recorder.save()).axes] == ["loss: MSELoss"]
    assert learned(ibrun.measure(model, (x, y), estimator="binning")).item()


def test_one_look_draws_the_layers_by_name_and_no_empty_figures(monkeypatch):
    monkeypatch.setattr("ibrun.runner.job_files.render", lambda _, stem: {f"{stem}.png": b""})
    results = ibrun.measure(resnet(), (torch.randn(12, 2, 3, 3), torch.arange(12) % 3), output="look")
    assert {path.stem for path in Path("look").glob("*.png")} == {"information_plane", "information_curves", "layers"}
    left, right = ibrun.plot.layers(results).axes
    assert [label.get_text().split()[0] for label in left.get_yticklabels()] == results.layer_name.values.tolist()
    np.testing.assert_array_equal(right.lines[0].get_xdata(), results.mi_ty.squeeze())

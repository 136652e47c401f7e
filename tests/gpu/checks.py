"""The GPU code, held to the CPU's numbers. ``test_gpu.py`` runs these checks in a process of their own.

They use a simulated device. For a real GPU, run ``IBRUN_TEST_CUDA=1 pytest -n0 tests/gpu/checks.py``.
"""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import simulated_device
import torch
from own_models import mlp, resnet, table
from test_coding import ALL, SENT, assert_same, bars, blobs
from test_engines import batch_norm, dense, draw, dropout, make, make_data, resumed, trained, training_settings
from torch import nn
from torch.nn import functional

import ibrun
from ibrun.coding.describe import describe
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.models.own_module import OwnModule
from ibrun.training import devices, torch_engine
from ibrun.training.devices import resolve_device, usual_torch_settings
from ibrun.training.engine import GradientAccumulator
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import OwnObjective
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.optimizer import OwnOptimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.schedule import Batch
from ibrun.training.torch_engine import TorchEngine

IS_SIMULATED = not os.environ.get("IBRUN_TEST_CUDA")
if IS_SIMULATED:
    KERNELS = simulated_device.register()
    devices.GPU = simulated_device.NAME
GPU = devices.GPU

simulated_only = pytest.mark.skipif(not IS_SIMULATED, reason="it looks inside the simulated device")
pytestmark = pytest.mark.usefixtures("no_figures")

BATCH = 250  # an epoch of 601 examples has two whole batches and a smaller one
STEPS = (0, 4, 15)  # enough for a graph of each batch size to be captured and replayed
TINY = "epochs=4 repeats=2 sample=p05 batch=b64 measure.points=3"


@pytest.fixture(autouse=True)
def activity():
    """Set torch up as a job on the GPU does, and return what the simulated device does during the test."""
    with usual_torch_settings():
        assert resolve_device("cuda") == GPU
        simulated_device.state.activity = simulated_device.Activity()
        yield simulated_device.state.activity


def numbers_of(results):
    return {name: values for name, values in results.items() if values.dtype.kind == "f"}


def assert_trains_as_on_the_cpu(model, data, optimizer, objective=None):
    """Train and probe on both devices, and compare everything that comes back."""
    start = draw(model, data, networks=2)
    rows = np.arange(100, dtype=np.uint32)
    results = []
    for device in (GPU, "cpu"):
        engine = TorchEngine(model, data, objective or CrossEntropy(), device)
        accumulator = GradientAccumulator(np.array([0, 3, 12]), np.zeros((2, 2, model.size)))
        snapshots = engine.advance(
            copy.deepcopy(start), optimizer.for_run(STEPS[-1]), BATCH, np.array(STEPS), accumulator
        )
        probe = engine.probe(snapshots[0, -1:], rows, kept=range(100), examples=80, batch=40)
        results.append(
            [snapshots, accumulator.sums, probe.activations, probe.losses, probe.gradient_sum, probe.gradient_std]
        )

    assert np.abs(snapshots[:, -1] - snapshots[:, 0]).max() > 0.01
    for on_gpu, on_cpu in zip(*results, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-4)


# Training and measuring.


@pytest.mark.parametrize(
    ("architecture", "optimizer"),
    [
        ({}, SGD(lr=0.05, momentum=0.5, clip=0.1)),
        ({"channels": (2,)}, Adam(lr=0.002, weight_decay=0.01)),
        ({"quantize_bits": 3}, SGD(lr=0.05, schedule="cosine")),
        ({"batch_norm": True}, SGD(lr=0.05)),
    ],
)
def test_shipped_networks_train_as_on_the_cpu(architecture, optimizer):
    data = make_data(image=(1, 3, 4))
    assert_trains_as_on_the_cpu(Feedforward(widths=(5,), **architecture).build(data), data, optimizer)


@simulated_only
def test_steps_are_replayed_as_graphs_after_three_of_each_batch_size(activity):
    network, data, ensemble = make()
    trained(TorchEngine(network, data, CrossEntropy(), GPU), ensemble, batch=BATCH, steps=STEPS)
    assert activity.replays == 15 - 2 * 3


def test_langevin_noise_has_its_variance_and_is_drawn_on_the_gpu(activity):
    network, data, ensemble = make(widths=(300, 300))
    engine = TorchEngine(network, data, CrossEntropy(), GPU)
    moves = trained(engine, ensemble, SGLD(lr=1e-9, noise=0.01), batch=20, steps=[9])[:, 0] - ensemble.parameters

    assert moves.std(axis=1) == pytest.approx(0.01 * 9**0.5, rel=0.02)
    assert abs(np.corrcoef(moves)[0, 1]) < 0.02
    assert activity.uploaded_values < 2 * ensemble.parameters.size  # the parameters go there once


@pytest.mark.parametrize(
    ("architecture", "optimizer"),
    [
        (Feedforward(widths=(5,)), Adam(lr=0.01)),
        (Feedforward(widths=(5,)), SGLD(lr=0.05, noise=0.01)),
        (Feedforward(widths=(5,), dropout=0.3), SGD(lr=0.05, momentum=0.5)),
        (
            OwnModule(function=dropout, keywords={}),
            OwnOptimizer(function=torch.optim.RMSprop, lr=0.01, keywords={"lr": 0.01}),
        ),
    ],
)
def test_resuming_gives_the_same_numbers(architecture, optimizer):
    data = make_data()
    model = architecture.build(data)
    start = draw(model, data, networks=2)
    whole = trained(TorchEngine(model, data, CrossEntropy(), GPU), start, optimizer, BATCH, steps=[12])

    ensemble = copy.deepcopy(start)
    for stop in (7, 12):
        ensemble = resumed(ensemble, start)
        TorchEngine(model, data, CrossEntropy(), GPU).advance(ensemble, optimizer, BATCH, np.array([stop]))
    np.testing.assert_array_equal(ensemble.parameters, whole[:, 0])


def test_one_thread_probes_however_many_ask(monkeypatch):
    threads = set()
    monkeypatch.setattr(torch_engine, "run_probe", lambda *_: threads.add(threading.get_ident()))
    network, data, ensemble = make()
    engine = TorchEngine(network, data, CrossEntropy(), GPU)
    together = threading.Barrier(4)

    def probe(_):
        together.wait()
        engine.probe(ensemble.parameters, ensemble.samples[0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(probe, range(4)))
    assert len(threads) == 1


@pytest.mark.parametrize("estimator", ["binning", "kde"])
def test_a_command_stores_the_cpus_numbers(ibrun_in, estimator):
    for device in ("cuda", "cpu"):
        status, _, err = ibrun_in(f"{TINY} measure.data=train estimator={estimator} device={device} output={device}")
        assert status == 0, err
    on_gpu, on_cpu = ibrun.load("cuda"), ibrun.load("cpu")

    assert on_gpu.attrs["engine"] == f"torch on {GPU}"
    for name, values in numbers_of(on_cpu).items():
        tolerance = 0.03 if name.startswith("mi_") and estimator == "binning" else 1e-4  # a row may cross a bin's edge
        np.testing.assert_allclose(on_gpu[name], values, rtol=1e-3, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("keys", ["objective=vib", "architecture.noise=0.3 estimator.passes=2"])
def test_stochastic_networks_learn_as_on_the_cpu(ibrun_in, keys):
    """Their noise comes from another generator, so the two agree only roughly."""
    for device in ("cuda", "cpu"):
        status, _, err = ibrun_in(f"{TINY} architecture.depth=1 {keys} device={device} output={device}")
        assert status == 0, err
    for name in ("test_loss", "mi_ty"):
        np.testing.assert_allclose(ibrun.load("cuda")[name], ibrun.load("cpu")[name], atol=0.05)


def test_running_out_of_gpu_memory_names_a_remedy(ibrun_in, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(torch_engine, "run_probe", run_out)
    status, _, err = ibrun_in(f"{TINY} device=cuda")
    assert status == 1
    assert "The GPU's memory ran out. Use fewer repeats" in err


# Users' code.


class WeightedLoss(nn.CrossEntropyLoss):
    def __init__(self):
        super().__init__(weight=torch.tensor([1.0, 3.0]))


def loss_with_a_cpu_tensor(logits, targets):
    return functional.cross_entropy(logits * torch.tensor([1.0, 3.0]), targets)


@pytest.mark.parametrize("function", [dense, batch_norm])
def test_a_users_module_optimizer_and_loss_train_as_on_the_cpu(function):
    data = make_data()
    model = OwnModule(function=function, keywords={}).build(data)
    optimizer = OwnOptimizer(function=torch.optim.SGD, lr=0.05, keywords={"lr": 0.05, "momentum": 0.5})
    assert_trains_as_on_the_cpu(model, data, optimizer, OwnObjective(function=WeightedLoss, keywords={}))


def test_a_users_code_is_tried_on_the_device_that_will_run_it():
    data = make_data()
    settings = training_settings(objective=OwnObjective(function=loss_with_a_cpu_tensor, keywords={}))
    model = settings.build_model(data)
    settings.check_training(model, data, "cpu")
    with pytest.raises(UserError, match=r"same device.* device=cpu"):
        settings.check_training(model, data, "cuda")


def test_a_module_starts_from_the_same_weights_under_any_default_device():
    data = make_data()
    expected = draw(OwnModule(function=dense, keywords={}).build(data), data).parameters
    with torch.device(GPU):
        model = OwnModule(function=dense, keywords={}).build(data)
        np.testing.assert_array_equal(draw(model, data).parameters, expected)
        training_settings(repeats=1, epochs=1).check_training(model, data, "cuda")
        assert_trains_as_on_the_cpu(model, data, SGD(lr=0.05))


# The choice of device, and torch's settings.


@pytest.mark.parametrize(
    ("widths", "keys", "device"),
    [
        ((40, 12), {}, "cpu"),
        ((512, 512), {}, GPU),
        ((512, 512), {"epochs": 10}, "cpu"),
        ((512, 512), {"engine": "fused"}, "cpu"),
    ],
)
def test_auto_takes_the_gpu_only_for_enough_work(widths, keys, device):
    data = make_data()
    settings = replace(training_settings(architecture=Feedforward(widths=widths), **keys), batch=Batch(size=256))
    assert settings.make_engine(settings.build_model(data), data, "auto").device == device


@pytest.fixture
def spoil_the_gpu(monkeypatch):
    """Return a function that has the GPU's trial results passed through another function."""
    monkeypatch.setattr(devices, "_gpu_fault", cache(devices._gpu_fault.__wrapped__))

    def spoil(change):
        def results(device):
            return [np.ones(3) if device == "cpu" else change(np.ones(3))]

        monkeypatch.setattr(torch_engine, "_results", results)

    return spoil


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_a_gpu_whose_steps_differ_from_the_cpus_is_passed_over_once_and_named(spoil_the_gpu, capsys, error):
    spoil_the_gpu(lambda result: result + error)
    assert resolve_device("auto") == resolve_device("auto") == "cpu"
    assert capsys.readouterr().err.count("The GPU is not used: a few steps on the GPU differ") == 1
    with pytest.raises(UserError, match="differ from the CPU's"):
        resolve_device("cuda")


def test_a_gpu_that_torch_has_no_code_for_is_passed_over_or_named(spoil_the_gpu):
    def fail(_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice")

    spoil_the_gpu(fail)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(UserError, match=r"no kernel image .* the device\)\. Use device=cpu"):
        resolve_device("cuda")


def torch_settings():
    backends = torch.backends
    return {
        "precisions": [
            each.fp32_precision for each in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
        ],
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "benchmark": backends.cudnn.benchmark,
        "default device": torch.get_default_device().type,
    }


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_every_run_is_repeatable_and_restores_the_callers_settings(tmp_path, monkeypatch, precision):
    with usual_torch_settings():
        pass  # leaving the block undoes what this file's fixture has set
    monkeypatch.setattr(torch.backends, "fp32_precision", precision)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    in_training = []
    advance = TorchEngine.advance

    def watched(*arguments):
        in_training.append(torch_settings())
        return advance(*arguments)

    monkeypatch.setattr(TorchEngine, "advance", watched)
    with torch.device(GPU):
        callers = torch_settings()
        runs = [ibrun.run(*TINY.split(), device="cuda", output=str(tmp_path / name)) for name in "ab"]
        assert torch_settings() == callers

    assert runs[0].equals(runs[1])
    expected = {"precisions": ["ieee"] * 3, "deterministic": True, "benchmark": False, "default device": "cpu"}
    assert in_training[0] == in_training[-1] == expected


# The codes.


def large_images():
    """Images whose last feature map is large enough to be pooled."""
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=50)
    images = generator.random((50, 36 * 41), dtype=np.float32) + labels[:, None].astype(np.float32)
    return Dataset(images, one_hot(labels, 2), ("dark", "light"), image_shape=(1, 36, 41))


@pytest.mark.parametrize(
    ("data", "codes"),
    [(blobs(50), ALL.codes), (bars(), ("doubling", "variational")), (large_images(), ("subspace",))],
)
def test_codes_have_the_cpus_lengths_and_repeat_exactly(tmp_path, activity, data, codes):
    def send(device, folder):
        settings = replace(ALL, codes=codes)
        return describe(data, np.arange(SENT), settings, 0, device, tmp_path / folder, lambda _: None)

    on_gpu, on_cpu = send(GPU, "first"), send("cpu", "cpu")
    for name in codes:
        assert on_gpu[name].bits == pytest.approx(on_cpu[name].bits, rel=0.02), name

    assert_same(send(GPU, "first"), on_gpu)  # from the checkpoints
    if not IS_SIMULATED:
        assert_same(send(GPU, "second"), on_gpu)
    assert torch.ops.aten._adaptive_avg_pool2d_backward not in activity.operations  # it is not deterministic in CUDA


# The Recorder.


def record_training(model, inputs, labels, folder):
    """Train for an epoch of four batches, and return the records before and after."""
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train, test = (inputs[:48], labels[:48]), (inputs[48:], labels[48:])
    with ibrun.Recorder(model, train, test=test, batch_size=12, optimizer=optimizer, output=folder) as recorder:
        recorder.record(0)
        for some_inputs, some_labels in zip(train[0].split(12), train[1].split(12), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(model(some_inputs.to(device)), some_labels.to(device)).backward()
            optimizer.step()
        recorder.record(1)
    return ibrun.load(folder)


@pytest.mark.parametrize(("make_model", "shape"), [(mlp, (4,)), (resnet, (2, 3, 4))])
def test_the_recorder_gives_the_cpus_numbers(tmp_path, make_model, shape):
    torch.manual_seed(0)
    model = make_model()
    inputs = torch.randn(148, *shape)
    labels = inputs.flatten(1)[:, :3].argmax(1)
    on_gpu = record_training(copy.deepcopy(model).to(GPU), inputs, labels, tmp_path / "gpu")
    on_cpu = record_training(model, inputs, labels, tmp_path / "cpu")
    for name, values in numbers_of(on_cpu).items():
        np.testing.assert_allclose(on_gpu[name], values, rtol=0.01, atol=0.005, err_msg=name)


def test_the_recorder_gives_equal_numbers_for_equal_weights_and_leaves_the_gpus_generator(tmp_path):
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(0.5), nn.Linear(6, 3)).to(GPU)
    generator = torch.get_device_module(GPU)
    with ibrun.Recorder(model, table(), test=table(), batch_size=12, output=tmp_path / "out") as recorder:
        for epoch in (0, 1):
            torch.rand(5, device=GPU)
            before = generator.get_rng_state()
            recorder.record(epoch)
            assert torch.equal(generator.get_rng_state(), before)
    spread = ibrun.load(tmp_path / "out").grad_std
    np.testing.assert_array_equal(spread.sel(epoch=0), spread.sel(epoch=1))


@simulated_only
def test_float_labels_need_no_float64_on_the_device(monkeypatch):
    monkeypatch.setattr(simulated_device.state, "has_float64", False)
    model = mlp(outputs=1)
    inputs = torch.randn(200, 4)
    prices = inputs.sum(1)
    on_cpu = ibrun.measure(model, (inputs, prices))
    on_gpu = ibrun.measure(model.to(GPU), (inputs.to(GPU), prices.to(GPU)))
    np.testing.assert_allclose(on_gpu.mi_ty, on_cpu.mi_ty, atol=1e-3)

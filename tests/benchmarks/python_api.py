"""The Python entry points, on a usual input and on one ten times as large: python tests/benchmarks/python_api.py"""

import contextlib
import io
import tempfile
import time

import numpy as np
import torch
from torch import nn

import ibrun


def seconds(call):
    """Time a call quietly, after one that imports and compiles."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
        start = time.perf_counter()
        call()
    return time.perf_counter() - start


def on_results(scale, folder):
    """Calls on a finished run of 50 or 500 networks."""
    keys = {"repeats": 50 * scale, "epochs": 150, "output": folder, "figure": {"formats": []}}
    seconds(lambda: ibrun.run(**keys))
    run = ibrun.load(folder)
    return {
        "run, finished before": lambda: ibrun.run(**keys),
        "load": lambda: ibrun.load(folder),
        "summary": lambda: ibrun.summary(run),
        "plot.plane": lambda: ibrun.plot.plane(run),
        "plot.gradients": lambda: ibrun.plot.gradients(run),
        "plot.learning": lambda: ibrun.plot.learning(run),
    }


def on_arrays(scale, _):
    """Calls on 3,000 or 30,000 rows of 48 units, in 7 classes."""
    generator = np.random.default_rng(0)
    labels = generator.integers(7, size=3000 * scale)
    values = np.tanh(generator.normal(size=(7, 48))[labels] + generator.normal(size=(len(labels), 48)), dtype="f")
    calls = {
        f"estimate, {name}": lambda name=name: ibrun.estimate(values, labels, estimator=name)
        for name in ("variational", "binning", "adaptive", "kde")
    }

    model = nn.Sequential(nn.Linear(48, 200), nn.ReLU(), nn.Linear(200, 40), nn.ReLU(), nn.Linear(40, 7))
    rows = torch.utils.data.TensorDataset(torch.tensor(values), torch.tensor(labels))
    loader = torch.utils.data.DataLoader(rows, batch_size=256)
    return calls | {"measure": lambda: ibrun.measure(model, loader)}


def main():
    for make_calls in (on_results, on_arrays):
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            usual = make_calls(1, small)
            tenfold = make_calls(10, large)
            for name in usual:
                print(f"{name:<24}{seconds(usual[name]):8.3f} s{seconds(tenfold[name]):8.3f} s", flush=True)


if __name__ == "__main__":
    main()

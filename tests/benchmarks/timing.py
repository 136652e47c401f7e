"""Timing ibrun's engines and whole commands."""

import os
import shlex
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
from baselines import seconds_per_call

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.runner.task import build_task, complete_task
from ibrun.training.engine import draw_ensemble
from ibrun.training.schedule import steps_per_epoch


def training_time(work, budget=None, engine="auto", device="cpu", architecture=None):
    """(seconds, engine's name) for training alone: the whole job, or scaled from ``budget`` seconds of it."""
    inputs, labels = work.data()
    data = Dataset(inputs, one_hot(labels, work.classes), tuple(map(str, range(work.classes))))
    if work.channels:
        data = replace(data, image_shape=(1, work.side, work.side))
    shipped = {name: getattr(work, name) for name in ("widths", "channels", "activation", "dropout", "batch_norm")}
    keys = {
        "task": "plane",
        "architecture": architecture or shipped,
        "optimizer": {"name": work.optimizer, "lr": work.lr, "momentum": work.momentum, "schedule": work.schedule},
        "batch": {"size": work.batch},
        "sample": {"fraction": 1},
        "repeats": work.repeats,
        "engine": engine,
    }
    task = build_task(complete_task(keys))
    model = task.architecture.build(data)
    ensemble = draw_ensemble(model, 0, np.tile(np.arange(work.examples, dtype=np.uint32), (work.repeats, 1)))
    chosen = task.make_engine(model, data, device)
    optimizer = task.optimizer.for_run(work.epochs * steps_per_epoch(work.examples, work.batch))

    def advance(epochs):
        start = time.perf_counter()
        steps = epochs * steps_per_epoch(work.examples, work.batch)
        chosen.advance(ensemble, optimizer, work.batch, np.array([ensemble.step + steps]))
        return time.perf_counter() - start

    advance(1)
    if budget is None:
        return advance(work.epochs), chosen.name
    stretch = max(1, int(budget / 4 / advance(1)))
    return seconds_per_call(lambda: advance(stretch), budget) / stretch * work.epochs, chosen.name


def command_time(line, folder=None, **environment):
    """(seconds, peak GB over the process and its children) for ``ibrun LINE``, run in ``folder`` or a new one."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "ibrun", *shlex.split(line)]
        process = psutil.Popen(command, cwd=folder or scratch, env=os.environ | environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"ibrun {line} failed: {log.read()[-2000:]}")
    return seconds, peak / 1e9

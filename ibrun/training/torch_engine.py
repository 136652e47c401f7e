"""The torch engine: any model, objective, optimiser and device, with autograd. It is the fused engine's reference."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.models.model import Model
from ibrun.seeding import stream
from ibrun.threads import parallel_map, thread_count
from ibrun.training.engine import NO_ROWS, Engine, Probe, Tally
from ibrun.training.ensemble import Ensemble, draw_ensemble
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.schedule import steps_per_epoch
from ibrun.training.settings import fits_one_thread, is_large
from ibrun.training.torch_probe import run_probe
from ibrun.training.torch_problem import Problem
from ibrun.training.torch_trainer import Trainer

_TRIAL_ROWS = 16


class TorchEngine(Engine):
    """Stacks the networks' parameters into tensors, so that each call of torch serves them all."""

    name = "torch"

    def __init__(self, model: Model, data: Dataset, objective: Objective, device: str) -> None:
        self.model = model
        self.device = device
        self.variables = objective.variables
        self.problem = Problem(model, data, objective, device)
        self._threads = threading.local()
        self._probing = threading.Lock()
        self._gpu_thread = ThreadPoolExecutor(1)

    def advance(
        self, ensemble: Ensemble, optimizer: Optimizer, batch: int, steps: NDArray[np.int64], tally: Tally | None = None
    ) -> NDArray[np.float32]:
        networks = len(ensemble.keys)
        wanted = tally or Tally.nothing(networks, len(steps))

        def train(part: slice, threads: int) -> NDArray[np.float32]:
            torch.set_num_threads(threads)
            return self._trainer(optimizer, part.stop - part.start).advance(ensemble, part, batch, steps, wanted)

        if self.problem.on_gpu or networks == 1 or not is_large(self.model, batch):
            threads = 1 if fits_one_thread(self.model, networks, batch) else thread_count()
            snapshots = train(slice(0, networks), threads)
        else:
            # A large network fills a core by itself and stays in its cache, so each is trained on its own.
            threads = 1 if self.problem.pure else thread_count()
            parts = [slice(network, network + 1) for network in range(networks)]
            mapping = parallel_map if self.problem.pure else map
            snapshots = np.concatenate(list(mapping(partial(train, threads=threads), parts)))
        ensemble.step = int(steps[-1])
        return snapshots

    def batches_per_epoch(self, examples: int, batch: int) -> int:
        return steps_per_epoch(self.problem.examples_used(examples, batch), batch)

    def probe(
        self,
        parameters: NDArray[np.float32],
        rows: NDArray[np.uint32],
        *,
        kept: range = NO_ROWS,
        examples: int = 0,
        batch: int = 1,
    ) -> Probe:
        if self.problem.on_gpu:
            # Each thread that probes holds activations and a cuBLAS workspace on the GPU, so only one does.
            return self._gpu_thread.submit(run_probe, self.problem, parameters, rows, kept, examples, batch).result()

        if self.problem.pure:
            torch.set_num_threads(thread_count() if threading.current_thread() is threading.main_thread() else 1)
            return run_probe(self.problem, parameters, rows, kept, examples, batch)

        with self._probing:  # a user's module and torch's random generator serve one thread at a time
            torch.set_num_threads(thread_count())
            return run_probe(self.problem, parameters, rows, kept, examples, batch)

    def _trainer(self, optimizer: Optimizer, networks: int) -> Trainer:
        """Return this thread's trainer of so many networks, which it keeps from one call to the next."""
        if getattr(self._threads, "job", None) != (optimizer, networks):
            self._threads.trainer = Trainer(self.problem, optimizer, networks)
            self._threads.job = (optimizer, networks)
        return self._threads.trainer


def try_a_step(model: Model, data: Dataset, objective: Objective, optimizer: Optimizer, device: str) -> None:
    """Train two networks on a few rows, stop, go on and probe them, so that faulty code fails before any real work."""
    rows = np.linspace(0, data.n_train - 1, _TRIAL_ROWS).astype(int)
    few = replace(data, inputs=data.inputs[rows], targets=data.targets[rows], n_test=0)
    sample = np.arange(_TRIAL_ROWS, dtype=np.uint32)
    ensemble = draw_ensemble(model, seed=0, samples=np.stack([sample, sample]))
    engine = TorchEngine(model, few, objective, device)

    start = engine.probe(ensemble.parameters, sample, kept=range(_TRIAL_ROWS), examples=_TRIAL_ROWS, batch=_TRIAL_ROWS)
    if not np.isfinite(start.gradient_sum).all():
        raise UserError("The gradient of an untrained network is not finite. Check the model and the objective.")
    for step in (1, 2):
        engine.advance(ensemble, optimizer.for_run(2), _TRIAL_ROWS, np.array([step]))


# A few steps of training and a probe, by which a GPU is compared with the CPU before it is trusted with a job.

_ROWS = 64
_BATCH = 16
_STEPS = 8  # enough for a CUDA graph to be captured and replayed
_SIDE = 7  # of the images


def disagreement(device: str) -> float:
    """Return the largest relative difference between this device's results and the CPU's. It may be NaN."""
    differences = []
    for result, reference in zip(_results(device), _results("cpu"), strict=True):
        differences.append(np.linalg.norm(result - reference) / np.linalg.norm(reference))
    return float(np.max(differences))


def _results(device: str) -> list[NDArray[np.floating]]:
    """Train two small convolutional networks on random images, and return how they moved and what a probe finds."""
    generator = stream(0, "trial")
    images = generator.standard_normal((_ROWS, _SIDE * _SIDE), np.float32)
    targets = one_hot(generator.integers(2, size=_ROWS), 2)
    data = Dataset(images, targets, ("0", "1"), image_shape=(1, _SIDE, _SIDE))
    network = Feedforward(channels=(2,), widths=(5,)).build(data)
    engine = TorchEngine(network, data, CrossEntropy(), device)
    rows = np.arange(_ROWS, dtype=np.uint32)

    results: list[NDArray[np.floating]] = []
    for optimizer in (SGD(lr=0.1), Adam(lr=0.01)):
        ensemble = draw_ensemble(network, seed=0, samples=np.stack([rows, rows]))
        start = ensemble.parameters.copy()
        engine.advance(ensemble, optimizer, _BATCH, np.array([_STEPS]))
        probe = engine.probe(ensemble.parameters, rows, kept=range(_ROWS), examples=_ROWS, batch=_BATCH)
        results += [ensemble.parameters - start, probe.activations, probe.gradient_sum, probe.gradient_std]
    return results

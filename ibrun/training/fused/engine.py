"""The fused engine: each thread takes whole networks through many steps of a compiled kernel.

A network's numbers do not depend on ``repeats`` or on the number of threads.
"""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.models.feedforward import Network
from ibrun.simd.vectors import aligned_zeros
from ibrun.threads import parallel_map
from ibrun.training.engine import (
    FEWEST_BATCHES,
    NO_ROWS,
    Engine,
    Ensemble,
    GradientAccumulator,
    Probe,
    fill_exact_std,
    row_spans,
)
from ibrun.training.fused import loops
from ibrun.training.fused.kernel import compile_pass
from ibrun.training.fused.loops import Draws, allocate_draws
from ibrun.training.fused.support import OPTIMIZERS, skips_zeros
from ibrun.training.fused.tile import Tile
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.adamw import AdamW
from ibrun.training.optimizers.optimizer import SCHEDULES, Optimizer, ShippedOptimizer
from ibrun.training.optimizers.sgd import SGD

_COPIED_FLOATS = 2**16  # Arrays up to this size are copied to cache lines of their own.


class FusedEngine(Engine):
    """Trains what ``support.py`` lists, on the CPU."""

    name = "fused"
    device = "cpu"
    model: Network

    def __init__(self, network: Network, data: Dataset) -> None:
        self.model = network
        self._tile = Tile(network, has_sparse_inputs=skips_zeros(network, data))
        self._kernel = compile_pass(self._tile)
        self._threads = threading.local()

        features = data.inputs.shape[1]
        self._table = aligned_zeros(len(data.inputs) * self._tile.columns).reshape(len(data.inputs), -1)
        self._table[:, :features] = data.inputs
        self._table[:, features : features + data.targets.shape[1]] = data.targets

    def advance(
        self,
        ensemble: Ensemble,
        optimizer: Optimizer,
        batch: int,
        steps: NDArray[np.int64],
        accumulator: GradientAccumulator | None = None,
    ) -> NDArray[np.float32]:
        rule = _update_rule(optimizer)
        networks, size = ensemble.parameters.shape
        if "moments" not in ensemble.optimizer_state:
            moment_count = size if rule.adam or rule.momentum else 0
            ensemble.optimizer_state["moments"] = np.zeros((networks, 2, moment_count), np.float32)
        moments = ensemble.optimizer_state["moments"]
        snapshots = np.empty((networks, len(steps), size), np.float32)
        accumulator = accumulator or GradientAccumulator.disabled(networks, len(steps))

        def train(network: int) -> None:
            state = loops.NetworkState(
                parameters=_cache_aligned(ensemble.parameters[network]),
                moments=_cache_aligned(moments[network]),
                sample=ensemble.samples[network],
                order=loops.padded(ensemble.samples[network]),
                key=ensemble.keys[network],
            )
            buffers = loops.SnapshotBuffers(
                steps, snapshots[network], accumulator.starts, accumulator.running[network], accumulator.sums[network]
            )
            noise = np.empty(size, np.float32) if rule.noise else None
            loops.train(*self._memory(), noise, state, rule, batch, ensemble.step, buffers)

            ensemble.parameters[network] = state.parameters
            moments[network] = state.moments

        parallel_map(train, range(networks))
        ensemble.step = int(steps[-1])
        return snapshots

    def probe(
        self,
        parameters: NDArray[np.float32],
        rows: NDArray[np.uint32],
        *,
        kept: range = NO_ROWS,
        examples: int = 0,
        batch: int = 1,
    ) -> Probe:
        if not self.model.is_random or not examples:
            return self._probe_once(parameters, rows, kept, examples, batch, draw=0)

        # Dropout applies to the gradients alone, so all else comes from a pass without them.
        probe = self._probe_once(parameters, rows, kept, examples=0, batch=batch, draw=0)

        # The training rows go through at least twice, each time with new noise and dropout.
        count = max(2, math.ceil(FEWEST_BATCHES * batch / examples))
        passes = [self._probe_once(parameters, rows[:examples], NO_ROWS, examples, batch, n) for n in range(count)]
        sums = np.stack([each.gradient_sum for each in passes])  # (pass, snapshot, parameter)
        probe.gradient_sum[:] = sums.mean(axis=0)

        # A batch's variance is that among a pass's batches of B out of n, which is 0 at full batch, plus the variance
        # of the passes' mean gradients times n(B − 1) / (B(n − 1)), which is nearly 1.
        among_batches = np.mean([each.gradient_std**2 for each in passes], axis=0)
        among_passes = self.model.weight_norms(sums.std(axis=0, ddof=1) / examples) ** 2
        share = examples * (batch - 1) / (batch * (examples - 1)) if examples > 1 else 1
        probe.gradient_std[:] = np.sqrt(among_batches + share * among_passes)
        return probe

    def _probe_once(
        self,
        parameters: NDArray[np.float32],
        rows: NDArray[np.uint32],
        kept: range,
        examples: int,
        batch: int,
        draw: int,
    ) -> Probe:
        """Take each row through each snapshot once, under one draw of any noise and dropout."""
        network = self.model
        probe = Probe.empty(network, len(parameters), len(rows), kept)
        layout = loops.ProbeLayout(
            spans=np.array(row_spans(len(rows), self._tile.examples, examples, kept)),
            examples=examples,
            draw=draw,
            first_kept=kept.start,
            first_unit_row=self._tile.output_row(0),
            classes=self._tile.classes,
        )
        snapshots = np.require(parameters, requirements=["C", "W"])
        sums = np.zeros((len(parameters), network.size + len(network.layers)))
        outputs = (probe.activations, probe.losses, probe.predictions, sums)
        spare = np.empty((2, self._tile.examples), np.float32)
        work, draws = self._memory()
        loops.probe(work, draws, snapshots, loops.padded(rows), layout, *outputs, spare)

        probe.gradient_sum[:] = sums[:, : network.size]
        fill_exact_std(probe, network, sums[:, network.size :], examples, batch)
        if network.levels is not None:
            hidden = probe.activations[:, : network.unit_edges[-2]]
            hidden[:] = network.quantize(hidden)
        return probe

    def _memory(self) -> tuple[loops.Workspace, Draws | None]:
        """Return this thread's workspace, and its memory for noise and dropout."""
        if not hasattr(self._threads, "work"):
            gradient = aligned_zeros(self.model.size + len(self.model.layers))
            self._threads.draws = allocate_draws(self._tile)
            self._threads.work = loops.Workspace(self._kernel, self._table, self._tile.allocate(), gradient)
        return self._threads.work, self._threads.draws


def _cache_aligned(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Copy a small network's array, to avoid false sharing with the threads that train its neighbours."""
    if values.size > _COPIED_FLOATS:
        return np.require(values, requirements=["C", "W"])
    copy = aligned_zeros(values.size).reshape(values.shape)
    copy[:] = values
    return copy


def _update_rule(optimizer: Optimizer) -> loops.UpdateRule:
    """Put an optimiser's settings in the form that compiled code takes."""
    if type(optimizer) not in OPTIMIZERS or not isinstance(optimizer, ShippedOptimizer):
        raise TypeError(f"The fused engine cannot train with {type(optimizer).__name__}.")

    is_decoupled = isinstance(optimizer, AdamW)
    return loops.UpdateRule(
        adam=isinstance(optimizer, Adam),
        lr=float(optimizer.lr),
        schedule=SCHEDULES[optimizer.schedule],
        schedule_steps=optimizer.schedule_steps,
        momentum=float(optimizer.momentum) if isinstance(optimizer, SGD) else 0.0,
        weight_decay=0.0 if is_decoupled else float(optimizer.weight_decay),
        decoupled_decay=float(optimizer.weight_decay) if is_decoupled else 0.0,
        clip=float(optimizer.clip or 0),
        noise=float(optimizer.step_noise),
    )

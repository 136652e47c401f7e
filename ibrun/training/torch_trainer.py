"""Training stacked networks in torch: gathering batches, computing their losses, and taking optimiser steps."""

import io
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.model import Model
from ibrun.models.torch_seeding import reseed, seeded
from ibrun.seeding import seed_sequence
from ibrun.training.engine import Ensemble, GradientAccumulator
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.optimizer import SCHEDULES, Optimizer, rate_factor
from ibrun.training.randomness import batch_order, langevin_noise
from ibrun.training.schedule import steps_per_epoch

# One pass holds at most this many activations. Larger batches and probes go through in parts.
_CPU_ACTIVATIONS = 2**21
_GPU_ACTIVATIONS = 2**26

_WARM_UP_STEPS = 3  # This many steps run before a graph is captured, so that torch has allocated its memory.


class TorchProblem:
    """A model, its data and its objective on one device, from which the losses of batches are computed."""

    def __init__(self, model: Model, data: Dataset, objective: Objective, device: str) -> None:
        self.model = model
        self.stacked = model.stacked(device)
        self.objective = objective
        self.device = device
        self.on_gpu = device != "cpu"
        self._inputs = torch.as_tensor(data.inputs, device=device)
        self._targets = torch.as_tensor(data.targets, device=device)

        activations = _GPU_ACTIVATIONS if self.on_gpu else _CPU_ACTIVATIONS
        self.rows_per_pass = max(1, activations // (data.inputs.shape[1] + model.unit_edges[-1]))

    @property
    def pure(self) -> bool:
        """Whether a batch's loss is known to be a sum over its examples, with no random draws and no state."""
        return self.stacked.pure and type(self.objective) is CrossEntropy

    def examples_used(self, examples: int, batch: int) -> int:
        """Count the examples that an epoch trains on: batch norm skips a last batch of a single example."""
        if self.stacked.trains_on_one_example:
            return examples
        if batch == 1:
            raise UserError("This model cannot train on one example at a time. Use batch.size=2 or more.")
        return examples - 1 if examples % batch == 1 else examples

    def inputs(self, rows: Tensor) -> Tensor:
        """Gather the inputs (network, example, feature) of rows (network, example)."""
        return functional.embedding(rows, self._inputs)

    def targets(self, rows: Tensor) -> Tensor:
        """Gather p(y|x) as (network, example, class) for rows (network, example)."""
        return functional.embedding(rows, self._targets)

    def losses(self, tensors: list[Tensor], rows: Tensor, step: int | None = None) -> Tensor:
        """Return the objective of each example (network, example) in training mode, as it is at a ``step`` if given."""
        objective = self.objective if step is None else self.objective.at_step(step)
        output = self.stacked.forward(tensors, self.inputs(rows), training=True, hidden=objective.reads_hidden)
        losses = objective.losses(output, self.targets(rows))
        if not isinstance(losses, Tensor) or losses.shape != rows.shape:
            raise UserError(f"{type(objective).__name__}.losses must return a tensor of shape (network, example).")
        return losses

    def leaves(self, vectors: Tensor) -> list[Tensor]:
        """Copy (network, parameter) into tensors of their own, of which the trainable ones record gradients."""
        views = self.stacked.unflatten(vectors)
        copies = [view.clone(memory_format=torch.contiguous_format) for view in views]
        return [copy.requires_grad_(trainable) for copy, trainable in zip(copies, self.stacked.trainable, strict=True)]


def flatten(tensors: list[Tensor]) -> Tensor:
    """Join a model's tensors into (network, parameter)."""
    return torch.cat([tensor.detach().reshape(len(tensor), -1) for tensor in tensors], 1)


def flat_gradient(tensors: list[Tensor]) -> Tensor:
    """Join the gradients of a model's tensors into (network, parameter). Those without one give zeros."""
    return flatten([torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors])


class GraphedSteps:
    """Replays a training step as a CUDA graph, which launches all its kernels in one call.

    Each batch size has its own graph, which is captured after a few ordinary steps.
    """

    def __init__(self) -> None:
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}  # size: (graph, its input rows)
        self._steps_taken: Counter[int] = Counter()
        self._side_stream = torch.cuda.Stream()

    def run(self, step: Callable[[Tensor], None], rows: Tensor) -> None:
        """Take a step on a batch of rows (network, example). Every call must pass an equivalent ``step``."""
        size = rows.shape[1]
        if size in self._graphs:
            graph, fixed_rows = self._graphs[size]
            fixed_rows.copy_(rows)
            graph.replay()
            return

        # Torch requires the steps before a capture to run on a side stream.
        self._side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side_stream):
            step(rows)
        torch.cuda.current_stream().wait_stream(self._side_stream)
        self._steps_taken[size] += 1

        if self._steps_taken[size] == _WARM_UP_STEPS:
            fixed_rows = rows.clone()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._side_stream):  # This records the step without taking it.
                step(fixed_rows)
            self._graphs[size] = (graph, fixed_rows)


class Trainer:
    """Trains networks in tensors that stay in place, as a CUDA graph needs. Ensembles are copied in and out."""

    def __init__(self, problem: TorchProblem, settings: Optimizer, networks: int) -> None:
        self.problem = problem
        self.settings = settings
        self.noise = torch.zeros((networks, problem.model.size), device=problem.device)
        self.tensors = problem.leaves(self.noise)
        self.trained = [tensor for tensor in self.tensors if tensor.requires_grad]

        # An optimiser that looks at whole tensors must not see other networks, so each gets views of its own part.
        if settings.elementwise:
            self.views = [self.trained]
        else:
            self.views = [self._views_of(network) for network in range(networks)]
        self.optimizers: list[torch.optim.Optimizer] = []
        self._saved: NDArray[np.uint8] | None = None  # This is the optimisers' state as it was last saved.

        # These are Σ g and Σ g² of the batches' gradients. A graph cannot branch, so it always adds to them.
        self.gradient_sums = torch.zeros((networks, 2, problem.model.size), dtype=torch.float64, device=problem.device)
        self._accumulating = False

        # A graph would keep the learning rate that it was captured with.
        is_repeatable = problem.pure and settings.elementwise and not settings.is_scheduled
        self.uses_graphs = problem.on_gpu and is_repeatable
        self._graphs: GraphedSteps | None = None

    def advance(
        self, ensemble: Ensemble, part: slice, batch: int, steps: NDArray[np.int64], accumulator: GradientAccumulator
    ) -> NDArray[np.float32]:
        """Train the networks ``part`` of the ensemble, and return them after each of the ``steps``."""
        samples = ensemble.samples[part]
        keys = ensemble.keys[part]
        epoch_steps = steps_per_epoch(samples.shape[1], batch)
        used_steps = steps_per_epoch(self.problem.examples_used(samples.shape[1], batch), batch)
        snapshots = np.empty((len(keys), len(steps), self.problem.model.size), np.float32)
        self._load(ensemble, part)
        has_sums = accumulator.running.size > 0
        if has_sums:
            self.gradient_sums.copy_(torch.from_numpy(accumulator.running[part]))

        step = ensemble.step
        batches: tuple[Tensor, ...] = ()
        with nullcontext() if self._draws_nothing else seeded(0, self.problem.device):
            for number, snapshot_step in enumerate(steps):
                while step < snapshot_step:
                    epoch, position = divmod(step, epoch_steps)
                    if position == 0 or not batches:
                        batches = self._batches(samples, keys, epoch, batch)
                    if step == accumulator.starts[number]:
                        self.gradient_sums.zero_()
                    self._accumulating = step >= accumulator.starts[number]
                    if self.settings.is_scheduled:
                        self._set_rate(steps_taken=step)
                    step += 1
                    if position < used_steps:
                        self._draw_noise(keys, step)
                        self._run_step(batches[position], step)
                snapshots[:, number] = flatten(self.tensors).numpy(force=True)
                if has_sums:
                    accumulator.sums[part, number] = self.gradient_sums.numpy(force=True)

        if has_sums:
            accumulator.running[part] = accumulator.sums[part, -1]
        self._save(ensemble, part)
        return snapshots

    @property
    def _draws_nothing(self) -> bool:
        """Whether a step is known not to use torch's random generator."""
        draws_noise = self.problem.on_gpu and self.settings.step_noise > 0
        return self.problem.pure and self.settings.elementwise and not draws_noise

    def _views_of(self, network: int) -> list[Tensor]:
        """View one network's part of each trained tensor."""
        views = []
        for position, tensor in enumerate(self.tensors):
            if tensor.requires_grad:
                views.append(self.problem.stacked.one_network(tensor.detach(), position, network).requires_grad_())
        return views

    def _batches(
        self, samples: NDArray[np.uint32], keys: NDArray[np.uint64], epoch: int, batch: int
    ) -> tuple[Tensor, ...]:
        """Return an epoch's batches, each as rows (network, example)."""
        order = samples.copy()
        if batch < samples.shape[1]:
            for sample, key, own_order in zip(samples, keys, order, strict=True):
                batch_order(sample, key, epoch, own_order)
        return torch.as_tensor(order.astype(np.int64), device=self.problem.device).split(batch, dim=1)

    def _set_rate(self, steps_taken: int) -> None:
        """Give the optimisers the learning rate that the schedule has for the next step."""
        factor = rate_factor(SCHEDULES[self.settings.schedule], steps_taken, self.settings.schedule_steps)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = factor * group.setdefault("initial_lr", group["lr"])

    def _draw_noise(self, keys: NDArray[np.uint64], step: int) -> None:
        """Fix the step's random numbers: the Langevin noise, and whatever the user's code draws, such as dropout."""
        if not self._draws_nothing:
            reseed(int(seed_sequence(int(keys[0]), step).generate_state(1)[0]), self.problem.device)
        if not self.settings.step_noise:
            return

        if self.problem.on_gpu:
            self.noise.normal_()
        else:  # The fused engine draws the same numbers.
            for key, noise in zip(keys, self.noise.numpy(), strict=True):
                langevin_noise(key, step, noise)

    def _run_step(self, rows: Tensor, step: int) -> None:
        """Take a step, through a CUDA graph where there can be one."""
        if self._graphs:
            self._graphs.run(partial(self._step, step=step), rows)
        else:
            self._step(rows, step)

    def _step(self, rows: Tensor, step: int) -> None:
        """Take the optimiser's step of this number on a batch of rows (network, example)."""
        networks, size = rows.shape
        for tensor in self.trained:
            tensor.grad = None

        # Take the gradient of each network's mean loss.
        most = max(1, self.problem.rows_per_pass // networks) if self.problem.pure else size
        for some_rows in rows.split(most, dim=1):
            (self.problem.losses(self.tensors, some_rows, step).sum() / size).backward()

        with torch.no_grad():
            if self._accumulating or self.uses_graphs:
                gradient = flat_gradient(self.tensors).double()
                self.gradient_sums[:, 0] += gradient
                self.gradient_sums[:, 1].addcmul_(gradient, gradient)
            if self.settings.clip:
                self._clip(self.settings.clip)
            if not self.settings.elementwise:
                self._share_gradients()
            for optimizer in self.optimizers:
                optimizer.step()
            if self.settings.step_noise:
                for tensor, noise in zip(self.tensors, self.problem.stacked.unflatten(self.noise), strict=True):
                    if tensor.requires_grad:
                        tensor.add_(noise, alpha=self.settings.step_noise)

    def _clip(self, largest: float) -> None:
        """Scale each network's gradient down to this norm, if it is longer."""
        gradients = [tensor.grad for tensor in self.trained if tensor.grad is not None]
        squares = [gradient.square().reshape(len(gradient), -1).sum(1) for gradient in gradients]
        factors = (largest / torch.stack(squares).sum(0).sqrt()).clamp(max=1)
        for gradient in gradients:
            gradient *= factors.view(-1, *[1] * (gradient.ndim - 1))

    def _share_gradients(self) -> None:
        """Hand each network's views their part of the stacked gradients."""
        for network, views in enumerate(self.views):
            for view, tensor in zip(views, self.trained, strict=True):
                view.grad = None if tensor.grad is None else tensor.grad[network].view_as(view)

    def _load(self, ensemble: Ensemble, part: slice) -> None:
        """Copy in the ensemble's parameters, and its optimiser state unless this trainer still holds that state."""
        with torch.no_grad():
            vectors = torch.as_tensor(ensemble.parameters[part], device=self.problem.device)
            for tensor, values in zip(self.tensors, self.problem.stacked.unflatten(vectors), strict=True):
                tensor.copy_(values)

        stored = ensemble.optimizer_state.get(f"torch_{part.start}")
        if stored is not None and stored is self._saved:
            return
        self.optimizers = [self.settings.build(views) for views in self.views]
        self._graphs = GraphedSteps() if self.uses_graphs else None
        if stored is not None:
            states = torch.load(io.BytesIO(stored.tobytes()), "cpu", weights_only=True)
            for optimizer, state in zip(self.optimizers, states, strict=True):
                optimizer.load_state_dict(state)

    def _save(self, ensemble: Ensemble, part: slice) -> None:
        """Copy parameters and optimiser state out."""
        ensemble.parameters[part] = flatten(self.tensors).numpy(force=True)
        content = io.BytesIO()
        torch.save([optimizer.state_dict() for optimizer in self.optimizers], content)
        self._saved = np.frombuffer(content.getbuffer(), np.uint8)
        ensemble.optimizer_state[f"torch_{part.start}"] = self._saved

"""The keys that every task has which trains an ensemble, and the engine that they lead to."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.models.model import Architecture, Model
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming
from ibrun.training.devices import resolve_device, sees_a_gpu
from ibrun.training.engine import Engine
from ibrun.training.fused.support import skips_zeros, unsupported
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import Batch, steps_per_epoch

# Rough costs of training, by which an engine, its device and its share of the cores are chosen.

_LARGE_PASS = 2**24  # multiply-adds in a batch's forward pass, from which they outweigh the cost of calling torch
_LARGE_MODEL = 2**20  # parameters, from which several networks no longer share a cache
_SMALL_STEP = 2**19  # activations in a step of a whole ensemble, up to which torch gains nothing from more threads

_TORCH_STEP_SECONDS = 2e-3  # of such a step
_FUSED_SECONDS = 1e-10  # for each multiply-add of the forward pass, with its share of the rest
_GPU_START_SECONDS = 20  # of training on the CPU, below which starting torch and a GPU takes too large a share
_MANY_CORES = 16


class Load(NamedTuple):
    """The cores that training keeps busy, or None for all that there are, and for about how long."""

    cores: int | None = None
    seconds: float = 0.0


def multiply_adds(model: Model) -> int:
    """Count the multiply-adds in one example's forward pass."""
    if isinstance(model, Network):
        return sum(layer.fan_in * layer.units for layer in model.layers)
    return max(model.size, 16 * model.unit_edges[-1])  # a guess, for shared weights


def is_large(model: Model, batch: int) -> bool:
    """Say whether one network is work enough for a call of torch."""
    return batch * multiply_adds(model) >= _LARGE_PASS or model.size >= _LARGE_MODEL


def fits_one_thread(model: Model, networks: int, batch: int) -> bool:
    """Say whether torch spends an ensemble's step mostly on its calls, which more threads do not shorten."""
    return networks * batch * model.unit_edges[-1] <= _SMALL_STEP and not is_large(model, batch)


def fused_load(model: Model, networks: int, examples_seen: int) -> Load:
    """Estimate the load of the fused engine, which gives each network a core."""
    return Load(cores=networks, seconds=examples_seen * multiply_adds(model) * _FUSED_SECONDS)


def torch_load(model: Model, networks: int, batch: int, steps: int) -> Load:
    """Estimate the load of the torch engine on the CPU."""
    if fits_one_thread(model, networks, batch):
        return Load(cores=1, seconds=steps * _TORCH_STEP_SECONDS)
    return Load()


def gains_from_a_gpu(model: Model, networks: int, batch: int, steps: int) -> bool:
    """Say whether a GPU surely trains an ensemble faster than a CPU does.

    The CPU is taken to have many cores, so that the choice errs toward it, and is the same on every machine.
    """
    networks_per_core = math.ceil(networks / _MANY_CORES)
    step_seconds = networks_per_core * batch * multiply_adds(model) * _FUSED_SECONDS
    return step_seconds >= _TORCH_STEP_SECONDS and steps * step_seconds >= _GPU_START_SECONDS


# From so many parameters and examples in a batch, torch shares one network among the cores well.
_WIDE = 2**19
_WIDE_BATCH = 128


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """A task that trains networks inherits these fields, beside those of ``Task``."""

    architecture: Architecture
    objective: Objective
    optimizer: Optimizer
    batch: Batch
    protocol: str = setting("text", "the named settings that these started from")
    epochs: int = setting(10_000, "passes through the training sample", between=(1, 10**7))
    repeats: int = setting(50, "networks in the ensemble", between=(1, 10**5))
    engine: str = setting("auto", "what trains them", choices=("auto", "fused", "torch"))

    def build_model(self, data: Dataset) -> Model:
        """Fit the architecture to the data, with whatever the objective adds to it."""
        return self.objective.build_model(self.architecture, data)

    def check_training(self, model: Model, data: Dataset, device: str) -> None:
        """Raise a UserError if the chosen engine cannot train this, or if a user's own code fails in a trial step."""
        reason = unsupported(model, self.objective, self.optimizer)
        if self.engine == "fused" and reason:
            raise UserError(f"engine=fused has {reason}. Use engine=auto or engine=torch.")
        if self.engine == "fused" and device == "cuda":
            raise UserError("engine=fused runs on the CPU only. Use engine=auto, or device=cpu.")

        if reason:
            from ibrun.training.torch_engine import try_a_step

            # A cluster's login node may lack the GPU that the job will have.
            place = self._device(model, data, device) if sees_a_gpu() else "cpu"
            remedy = "" if place == "cpu" else "It ran on the GPU, which device=cpu avoids."
            with blaming("A trial step of training", remedy):
                try_a_step(model, data, self.objective, self.optimizer, place)

    def make_engine(self, model: Model, data: Dataset, device: str) -> Engine:
        """Make the engine that ``engine`` names, or for "auto" the faster one that can do the job."""
        if self._is_fused(model, data, device):
            from ibrun.training.fused.engine import FusedEngine

            assert isinstance(model, Network)
            return FusedEngine(model, data)
        from ibrun.training.torch_engine import TorchEngine

        return TorchEngine(model, data, self.objective, self._device(model, data, device))

    def training_load(self, model: Model, data: Dataset, device: str, examples: int) -> Load:
        """Estimate how many cores training on a sample of this size keeps busy, and for how long."""
        if device == "cuda":  # it may be another machine's
            return Load()
        if self._is_fused(model, data, device):
            return fused_load(model, self.repeats, self.epochs * examples)
        if self._device(model, data, device) != "cpu":
            return Load()

        batch = self.batch.within(examples)
        return torch_load(model, self.repeats, batch, self.epochs * steps_per_epoch(examples, batch))

    def _is_fused(self, model: Model, data: Dataset, device: str) -> bool:
        """Say whether the fused engine is asked for, or else supports the job and is the faster on it."""
        if self.engine != "auto":
            return self.engine == "fused"
        if device == "cuda" or unsupported(model, self.objective, self.optimizer):
            return False

        # The fused engine would give a lone network one core, which only skipping zeros makes up for.
        assert isinstance(model, Network)
        is_wide = model.size >= _WIDE and self.batch.within(data.n_train) >= _WIDE_BATCH
        if self.repeats == 1 and is_wide and not skips_zeros(model, data):
            return False
        return self._device(model, data, device) == "cpu"

    def _device(self, model: Model, data: Dataset, device: str) -> str:
        """Return the device that the key ``device`` names, or for "auto" the one that trains this job faster."""
        batch = self.batch.within(data.n_train)
        steps = self.epochs * steps_per_epoch(data.n_train, batch)
        if device == "auto" and not gains_from_a_gpu(model, self.repeats, batch, steps):
            return "cpu"
        return resolve_device(device)

"""The keys of every task that trains an ensemble, and the choice of its engine and device.

``engine=auto`` takes the fused engine, unless that engine does not support the job, the job runs on a GPU, or the job
is one wide network. The choices rest on rough estimates of cost, which are the same on every machine.
"""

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
from ibrun.training.engine import Engine, fits_one_thread, multiply_adds
from ibrun.training.fused.support import skips_zeros, unsupported
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import Batch, steps_per_epoch

_TORCH_STEP_SECONDS = 2e-3  # A step of the torch engine takes about this long, however small it is.
_FUSED_SECONDS = 1e-10  # Fused training takes about this long for each multiply-add of the forward pass.
_GPU_START_SECONDS = 20  # Training that is shorter than this on the CPU does not repay starting torch and a GPU.
_MANY_CORES = 16  # A GPU is compared with a CPU of this many cores, so that the choice errs towards the CPU.

# From this many parameters and examples in a batch, torch shares one network among the cores well.
_WIDE_PARAMETERS = 2**19
_WIDE_BATCH = 128


class Load(NamedTuple):
    """The number of cores that training keeps busy, or None for all of them, and for about how long."""

    cores: int | None = None
    seconds: float = 0.0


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
        if device == "cuda":  # The GPU may be on another machine, so it is not tried here.
            return Load()
        if self._is_fused(model, data, device):
            return Load(cores=self.repeats, seconds=self.epochs * examples * multiply_adds(model) * _FUSED_SECONDS)

        batch = self.batch.within(examples)
        if self._device(model, data, device) == "cpu" and fits_one_thread(model, self.repeats, batch):
            return Load(cores=1, seconds=self.epochs * steps_per_epoch(examples, batch) * _TORCH_STEP_SECONDS)
        return Load()

    def _is_fused(self, model: Model, data: Dataset, device: str) -> bool:
        """Say whether the fused engine is asked for, or else supports the job and is the faster on it."""
        if self.engine != "auto":
            return self.engine == "fused"
        if device == "cuda" or unsupported(model, self.objective, self.optimizer):
            return False

        # The fused engine gives a single network one core, and makes up for that only on sparse inputs.
        assert isinstance(model, Network)
        is_wide = model.size >= _WIDE_PARAMETERS and self.batch.within(data.n_train) >= _WIDE_BATCH
        if self.repeats == 1 and is_wide and not skips_zeros(model, data):
            return False
        return self._device(model, data, device) == "cpu"

    def _device(self, model: Model, data: Dataset, device: str) -> str:
        """Return the device that the key ``device`` names.

        "auto" takes a GPU only if a step of the ensemble would take 16 CPU cores 2 ms or more, and the whole training
        20 s. For up to 16 networks, that is 20 million multiply-adds in a batch's forward pass.
        """
        batch = self.batch.within(data.n_train)
        step_seconds = math.ceil(self.repeats / _MANY_CORES) * batch * multiply_adds(model) * _FUSED_SECONDS
        seconds = self.epochs * steps_per_epoch(data.n_train, batch) * step_seconds
        if device == "auto" and (step_seconds < _TORCH_STEP_SECONDS or seconds < _GPU_START_SECONDS):
            return "cpu"
        return resolve_device(device)

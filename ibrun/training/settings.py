"""The keys that every task has which trains an ensemble, and the engine that they lead to."""

from dataclasses import dataclass

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.models.model import Architecture, Model
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming
from ibrun.training.costs import Load, fused_load, gains_from_a_gpu, torch_load
from ibrun.training.devices import resolve_device, sees_a_gpu
from ibrun.training.engine import Engine
from ibrun.training.fused.support import skips_zeros, unsupported
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.sizes import Batch, steps_per_epoch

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
        is_wide = model.size >= _WIDE and self.batch.within(data.pool) >= _WIDE_BATCH
        if self.repeats == 1 and is_wide and not skips_zeros(model, data):
            return False
        return self._device(model, data, device) == "cpu"

    def _device(self, model: Model, data: Dataset, device: str) -> str:
        """Return the device that the key ``device`` names, or for "auto" the one that trains this job faster."""
        batch = self.batch.within(data.pool)
        steps = self.epochs * steps_per_epoch(data.pool, batch)
        if device == "auto" and not gains_from_a_gpu(model, self.repeats, batch, steps):
            return "cpu"
        return resolve_device(device)

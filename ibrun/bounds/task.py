"""The settings of a generalisation-bounds job, and the checks that come before any training."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ibrun.bounds.population import overlap_note, population_of, sample_sizes
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.options.building import declared_keys
from ibrun.options.option import Option
from ibrun.options.settings import as_typed, setting
from ibrun.runner.job import Job
from ibrun.runner.task import BASE_MEMORY, Needs, Task
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.settings import TrainingSettings

# The keys under ``bounds`` and ``measure``.

# The parts of the task, each with the keys that it reads and some other part does not.
PART_KEYS = {
    "guessing": ("bounds.games", "bounds.game_networks", "bounds.game_noises"),
    "lipschitz": ("repeats", "bounds.reference_rows", "bounds.noises"),
    "variance": ("repeats", "bounds.reference_rows", "bounds.noises"),
    "neu": ("repeats", "bounds.reference_rows", "bounds.sigmas"),
    "prediction": ("bounds.reference_rows", "bounds.pair_draws", "bounds.coin_draws"),
}
PARTS = tuple(PART_KEYS)

NOISE_LIMITS = (1e-9, 1000)


@dataclass(frozen=True, kw_only=True)
class BoundEpochs:
    """When the networks are measured."""

    points: int = setting(12, "log-spaced epochs at which results are given", between=(2, 10**4))


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """Which bounds are computed, and from how many samples and networks."""

    parts: tuple[str, ...] | None = setting(None, "the parts to run; null is all that hold", choices=PARTS)
    sizes: tuple[int, ...] | None = setting(
        None, "training examples; null is 128 to 2048, or fewer where the data has few rows", between=(1, 10**6)
    )
    classes: tuple[str, ...] | None = setting(None, "keep only these classes, such as [4,9]")
    reference_rows: int = setting(4096, "the most rows in a mean over the population", between=(1, 10**7))

    noises: tuple[float, ...] = setting(
        (0.003, 0.01, 0.03, 0.1), "lipschitz and variance: σ of the noise in each step of SGLD", between=NOISE_LIMITS
    )
    sigmas: tuple[float, ...] = setting(
        (0.0001, 0.001, 0.01, 0.1, 1.0), "neu: σ of the noise that exists only in the analysis", between=NOISE_LIMITS
    )

    # With fewer than 10 networks, the plug-in information is mostly bias.
    pair_draws: int = setting(5, "prediction: draws of the pairs", between=(1, 1000))
    coin_draws: int = setting(300, "prediction: networks for each draw of the pairs", between=(10, 10**5))

    # Each half of a game's networks needs two for each side of the coin.
    games: int = setting(5, "guessing: draws of the two samples", between=(1, 1000))
    game_networks: int = setting(80, "guessing: networks in each game, a multiple of 4", between=(8, 10**5))
    game_noises: tuple[float, ...] = setting(
        (0.0, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6), "guessing: σ of the noise on the weights", between=(0, 1000)
    )

    def __post_init__(self) -> None:
        for key, values in vars(self).items():
            if isinstance(values, tuple) and (not values or len(set(values)) < len(values)):
                raise UserError(f"bounds.{key} is empty or repeats a value. List each value once.")

        if self.game_networks % 4:
            raise UserError(f"bounds.game_networks must be a multiple of 4, not {self.game_networks}.")


# Which theorems hold for a way of training.
#
# The gradient-based theorems opt in. Types are compared exactly, since a subclass may compute something else, and
# every key that is not listed here must keep its default.

# The keys under which a step is still a fixed function of the weights and of each example in the batch.
_COVERED_KEYS = {
    "optimizer": {"lr", "clip", "weight_decay", "noise"},
    "architecture": {"widths", "depth", "channels", "activation", "init", "init_scale", "quantize_bits"},
}


class ChosenParts(NamedTuple):
    """The parts that a job runs, and those that it leaves out, each with the reason."""

    parts: list[str]
    refused: dict[str, str]


def failed_condition(part: str, training: TrainingSettings) -> str | None:
    """Return the condition of the part's theorem that the training fails, with its remedy, or None if all hold."""
    # These two look only at trained networks, so they hold for any way of training.
    if part in ("guessing", "prediction"):
        return None

    # The others need each step to be a known function of the weights and the batch alone.
    optimizer = training.optimizer
    if isinstance(optimizer, Adam):
        return "Adam's step depends on earlier gradients, which the theorem does not cover. Use optimizer=sgd."
    if type(optimizer) not in (SGD, SGLD):
        return "The theorem is for plain gradient steps, which this optimiser may not take. Use optimizer=sgd."
    if type(training.objective) is not CrossEntropy:
        return "This objective may have noise or state, which the theorem does not cover. Use objective=cross_entropy."
    if type(training.architecture) is not Feedforward:
        return "This network may have noise or state, which the theorem does not cover. Use a shipped architecture."
    for option in (optimizer, training.architecture, training.objective):
        uncovered = _uncovered_key(option)
        if uncovered:
            return uncovered

    if part == "lipschitz" and optimizer.clip is None:
        return "Nothing bounds the gradient's norm. Set optimizer.clip."
    if part == "neu" and type(optimizer) is SGLD:
        return "The theorem is for SGD without noise. Use optimizer=sgd."
    return None


def _uncovered_key(option: Option) -> str | None:
    """Name a key of the option that is set although the gradient-based theorems are not known to allow it."""
    for field, _ in declared_keys(type(option)):
        value = getattr(option, field.name)
        if field.name not in _COVERED_KEYS.get(option.group, ()) and value != field.default:
            key = f"{option.group}.{field.name}"
            return f"The theorem is for plain gradient steps, and does not cover {key}={as_typed(value)}. Leave it out."
    return None


def choose_parts(asked: tuple[str, ...] | None, training: TrainingSettings) -> ChosenParts:
    """Choose the parts whose theorems hold. It is an error to have asked by name for one that does not."""
    chosen = ChosenParts(parts=[], refused={})

    for part in PARTS:
        if asked is not None and part not in asked:
            continue

        reason = failed_condition(part, training)
        if reason is None:
            chosen.parts.append(part)
        elif asked is None:
            chosen.refused[part] = reason
        else:
            raise UserError(f"bounds.parts asks for the {part} bound, which does not hold here. {reason}")

    return chosen


_BYTES_PER_PARAMETER = 4
_ENSEMBLES_IN_MEMORY = 12  # copies of an ensemble's parameters: the optimiser's state, snapshots, noise and gradients
_ENSEMBLES_ON_DISK = 6  # the parameters and two moments, in a checkpoint and in the one that replaces it
_POPULATIONS_IN_MEMORY = 2  # the chosen rows, and the engine's copy of them
_BYTES_PER_EXAMPLE = 100  # of each network: its rows, coins, predictions and errors
_RESULT_BYTES = 1e7


@dataclass(frozen=True, kw_only=True)
class GeneralizationBounds(Task, TrainingSettings):
    """Trains ensembles on samples from a known population, and stores each bound beside the gap that it bounds."""

    name: ClassVar[str] = "generalization_bounds"

    bounds: Bounds
    measure: BoundEpochs

    @property
    def chosen(self) -> ChosenParts:
        """The parts that are run, and those that are refused."""
        return choose_parts(self.bounds.parts, self)

    def idle_keys(self) -> set[str]:
        all_keys = {key for keys in PART_KEYS.values() for key in keys}
        read_keys = {key for part in self.chosen.parts for key in PART_KEYS[part]}
        return all_keys - read_keys

    def check(self, job: Job, data: Dataset) -> Needs:
        population = population_of(data, self.bounds.classes)
        examples = max(sample_sizes(population, self.bounds.sizes))
        model = self.build_model(population)
        self.check_training(model, population, self.device)

        notes = [f"The {part} bound is refused. {reason}" for part, reason in self.chosen.refused.items()]
        overlap = overlap_note(population, examples)
        if overlap:
            notes.append(overlap)

        # One ensemble is trained at a time, so the largest sets the needs.
        own_counts = {"guessing": self.bounds.game_networks, "prediction": self.bounds.coin_draws}
        networks = max(own_counts.get(part, self.repeats) for part in self.chosen.parts)
        ensemble_bytes = _BYTES_PER_PARAMETER * networks * model.size

        memory = BASE_MEMORY + data.inputs.nbytes
        memory += _POPULATIONS_IN_MEMORY * population.inputs.nbytes
        memory += _ENSEMBLES_IN_MEMORY * ensemble_bytes
        memory += _BYTES_PER_EXAMPLE * networks * examples
        return Needs(memory=memory, disk=_ENSEMBLES_ON_DISK * ensemble_bytes + _RESULT_BYTES, notes=notes)

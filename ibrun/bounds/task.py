"""The settings of a generalisation-bounds job, and the checks that come before any training."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ibrun.bounds.population import overlap_note, population_of, sample_sizes
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.options.building import declared_keys
from ibrun.options.settings import as_typed, setting
from ibrun.runner.job import Job
from ibrun.runner.task import BASE_MEMORY, Needs, Task
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.settings import TrainingSettings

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
class BoundSettings:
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


# Under these keys, a step is still a fixed function of the weights and of each example in the batch.
_COVERED_KEYS = {
    "optimizer": {"lr", "clip", "weight_decay", "noise"},
    "architecture": {"widths", "depth", "channels", "activation", "init", "init_scale", "quantize_bits"},
}


class ChosenParts(NamedTuple):
    """The parts that a job runs, and those that it leaves out, each with the reason."""

    parts: list[str]
    refused: dict[str, str]


def failed_condition(part: str, training: TrainingSettings) -> str | None:
    """Return the condition of the part's theorem that the training fails, with its remedy, or None if all hold.

    The gradient-based theorems are refused for anything that they are not known to cover. Types are compared exactly,
    since a subclass may compute something else, and every key outside ``_COVERED_KEYS`` must keep its default.
    """
    # These two parts look only at trained networks, so they hold for any way of training.
    if part in ("guessing", "prediction"):
        return None

    # The other parts need each step to be a known function of the weights and the batch alone.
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
        for field, _ in declared_keys(type(option)):
            value = getattr(option, field.name)
            if field.name not in _COVERED_KEYS.get(option.group, ()) and value != field.default:
                typed = f"{option.group}.{field.name}={as_typed(value)}"
                return f"The theorem is for plain gradient steps, and does not cover {typed}. Leave it out."

    if part == "lipschitz" and optimizer.clip is None:
        return "Nothing bounds the gradient's norm. Set optimizer.clip."
    if part == "neu" and type(optimizer) is SGLD:
        return "The theorem is for SGD without noise. Use optimizer=sgd."
    return None


@dataclass(frozen=True, kw_only=True)
class GeneralizationBounds(Task, TrainingSettings):
    """Trains ensembles on samples from a known population, and stores each bound beside the gap that it bounds."""

    name: ClassVar[str] = "generalization_bounds"

    bounds: BoundSettings
    measure: BoundEpochs

    @property
    def chosen(self) -> ChosenParts:
        """The parts whose theorems hold, and the others. Asking by name for a part that does not hold is an error."""
        chosen = ChosenParts(parts=[], refused={})
        for part in self.bounds.parts or PARTS:
            reason = failed_condition(part, self)
            if reason is None:
                chosen.parts.append(part)
            elif self.bounds.parts is None:
                chosen.refused[part] = reason
            else:
                raise UserError(f"bounds.parts asks for the {part} bound, which does not hold here. {reason}")
        return chosen

    @property
    def sgld_noises(self) -> list[float]:
        """The levels of SGLD's noise in rising order: ``bounds.noises``, and the optimiser's own if it has one."""
        return sorted({*self.bounds.noises, self.optimizer.step_noise} - {0})

    @property
    def ensemble_sizes(self) -> list[int]:
        """The number of networks in each of the ensembles that are trained at one sample size."""
        parts = self.chosen.parts
        sizes = []
        if "guessing" in parts:
            sizes += [self.bounds.game_networks] * self.bounds.games
        if "lipschitz" in parts or "variance" in parts:
            sizes += [self.repeats] * len(self.sgld_noises)
        if "neu" in parts:
            sizes += [self.repeats]
        if "prediction" in parts:
            sizes += [self.bounds.coin_draws] * self.bounds.pair_draws
        return sizes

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
        if overlap := overlap_note(population, examples):
            notes.append(overlap)

        # One ensemble is trained at a time, so the largest sets the needs. Its optimiser state, snapshots, noise and
        # gradients make 12 copies of its float32 parameters. Each example of each network takes 100 bytes.
        networks = max(self.ensemble_sizes)
        ensemble_bytes = 4 * networks * model.size
        data_bytes = data.inputs.nbytes + 2 * population.inputs.nbytes
        memory = BASE_MEMORY + data_bytes + 12 * ensemble_bytes + 100 * networks * examples

        # The parameters and two moments are on disk twice while a checkpoint is replaced. The results take 10 MB.
        return Needs(memory=memory, disk=6 * ensemble_bytes + 1e7, notes=notes)

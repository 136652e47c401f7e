"""Which theorems hold for a way of training.

The gradient-based theorems opt in. Types are compared exactly, since a subclass may compute something else, and
every key that is not listed here must keep its default.
"""

from typing import NamedTuple

from ibrun.bounds.settings import PARTS
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.options.building import declared_keys
from ibrun.options.option import Option
from ibrun.options.settings import as_typed
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.settings import TrainingSettings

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

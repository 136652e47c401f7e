"""Which theorems hold for an optimiser."""

from typing import NamedTuple

from ibrun.config.bounds import BoundsConfig, Part
from ibrun.config.schema import OptimizerConfig, OptimizerName
from ibrun.errors import UserError


class ChosenParts(NamedTuple):
    """The parts that a job runs, and those that it leaves out, each with the reason."""

    parts: list[Part]
    refused: dict[Part, str]


def failed_condition(part: Part, optimizer: OptimizerConfig) -> str | None:
    """Return the condition of the part's theorem that the optimiser fails, with its remedy, or None if all hold."""
    # These two look only at trained networks, so they hold for any way of training.
    if part in (Part.guessing, Part.prediction):
        return None

    if optimizer.name is OptimizerName.adam:
        return "Adam's step depends on earlier gradients, which the theorem does not cover. Use optimizer=sgd."
    if part is Part.lipschitz and optimizer.clip is None:
        return "Nothing bounds the gradient's norm. Set optimizer.clip."
    if part is Part.neu and optimizer.name is OptimizerName.sgld:
        return "The theorem is for SGD without noise. Use optimizer=sgd."
    return None


def choose_parts(bounds: BoundsConfig, optimizer: OptimizerConfig) -> ChosenParts:
    """Choose the parts whose theorems hold. It is an error if ``bounds.parts`` names one that does not."""
    chosen = ChosenParts(parts=[], refused={})

    for part in Part:
        if bounds.parts is not None and part not in bounds.parts:
            continue

        reason = failed_condition(part, optimizer)
        if reason is None:
            chosen.parts.append(part)
        elif bounds.parts is None:
            chosen.refused[part] = reason
        else:
            raise UserError(f"bounds.parts asks for the {part} bound, which does not hold here. {reason}")

    return chosen

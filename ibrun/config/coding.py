"""The `coding` group's settings: which codes send the labels, and how hard they try."""

import math
from dataclasses import dataclass
from enum import StrEnum, auto

from ibrun.errors import UserError

STRONGEST_DISTORTION = 4


class CodeName(StrEnum):
    """The codes that `coding.codes` may name."""

    uniform = auto()
    two_part = auto()
    compression = auto()
    subspace = auto()
    variational = auto()
    doubling = auto()
    switch = auto()
    self_switch = auto()
    prequential = auto()


@dataclass
class CodingConfig:
    """The settings under `coding`."""

    codes: list[CodeName]
    effort: float  # multiplies every network's number of training steps
    ensemble: int  # the networks that `prequential` mixes
    distortion: float  # the strength of the random warps of training images; 0 is none
    subspace: int  # the coordinates that `subspace` sends


def check_coding(config: CodingConfig) -> None:
    """Raise UserError for the first value that no dataset could use."""
    choices = ", ".join(CodeName)
    if not config.codes:
        raise UserError(f"coding.codes is empty. Name at least one of {choices}.")
    for code in config.codes:
        if code not in list(CodeName):
            raise UserError(f"coding.codes has the unknown code '{code}'. Choose among {choices}.")
        if config.codes.count(code) > 1:
            raise UserError(f"coding.codes names {code} more than once. Name each code once.")

    if not 0 < config.effort < math.inf:
        raise UserError(f"coding.effort is {config.effort}. Give a finite number above 0; 1 is the usual training.")
    if config.ensemble < 1:
        raise UserError(f"coding.ensemble is {config.ensemble}. Give a number of networks, 1 or more.")
    if not 0 <= config.distortion <= STRONGEST_DISTORTION:
        raise UserError(
            f"coding.distortion is {config.distortion}. "
            f"Give a strength from 0 (none) to {STRONGEST_DISTORTION}; 1 is usual."
        )
    if config.subspace < 1:
        raise UserError(f"coding.subspace is {config.subspace}. Give a number of coordinates, 1 or more.")

"""The settings of the generalisation-bounds task."""

from dataclasses import dataclass
from enum import StrEnum, auto

from ibrun.errors import UserError


class Part(StrEnum):
    """A bound, or the guessing game."""

    guessing = auto()
    lipschitz = auto()
    variance = auto()
    neu = auto()
    prediction = auto()


@dataclass
class BoundsConfig:
    """The keys under ``bounds``. configs/experiment/generalization_bounds.yaml says what each means."""

    parts: list[Part] | None
    sizes: list[int] | None
    classes: list[str] | None
    reference_rows: int
    noises: list[float]
    sigmas: list[float]
    pair_draws: int
    coin_draws: int
    games: int
    game_networks: int
    game_noises: list[float]


# Keys that only some parts read.
PART_KEYS = {
    Part.guessing: ("bounds.games", "bounds.game_networks", "bounds.game_noises"),
    Part.lipschitz: ("repeats", "bounds.reference_rows", "bounds.noises"),
    Part.variance: ("repeats", "bounds.reference_rows", "bounds.noises"),
    Part.neu: ("repeats", "bounds.reference_rows", "bounds.sigmas"),
    Part.prediction: ("bounds.reference_rows", "bounds.pair_draws", "bounds.coin_draws"),
}

# Inclusive limits, of a number or of each number in a list.
_LIMITS = {
    "sizes": (1, 10**6),
    "reference_rows": (1, 10**7),
    "noises": (1e-9, 1000),
    "sigmas": (1e-9, 1000),
    "pair_draws": (1, 1000),
    "coin_draws": (10, 10**5),  # with fewer, the plug-in information is mostly bias
    "games": (1, 1000),
    "game_networks": (8, 10**5),  # two for each side of the coin in each half
    "game_noises": (0, 1000),
}


def check_bounds(bounds: BoundsConfig) -> None:
    """Refuse settings that are malformed or out of range."""
    for key, setting in vars(bounds).items():
        if setting is None:
            continue

        values = setting if isinstance(setting, list) else [setting]
        if any(isinstance(value, list | dict) for value in values):
            raise UserError(f"bounds.{key} takes a flat list, not {setting}. Remove the inner brackets.")
        if not values or len(set(values)) < len(values):
            raise UserError(f"bounds.{key} is empty or repeats a value. List each value once.")

        if key in _LIMITS:
            low, high = _LIMITS[key]
            for value in values:
                if not low <= value <= high:
                    raise UserError(f"bounds.{key} takes numbers from {low:g} to {high:,}, not {value}.")

    if bounds.game_networks % 4:
        raise UserError(f"bounds.game_networks must be a multiple of 4, not {bounds.game_networks}.")

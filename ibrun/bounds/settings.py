"""The keys under ``bounds`` and ``measure``."""

from dataclasses import dataclass

from ibrun.errors import UserError
from ibrun.options.settings import setting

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
class Measure:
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

"""The keys under `coding`: which codes send the labels, and how hard they try."""

from dataclasses import dataclass

from ibrun.errors import UserError
from ibrun.options.settings import setting

CODES = (
    "uniform",
    "two_part",
    "compression",
    "subspace",
    "variational",
    "doubling",
    "switch",
    "self_switch",
    "prequential",
)


@dataclass(frozen=True, kw_only=True)
class CodingSettings:
    """Which codes send the labels, and how hard they try."""

    codes: tuple[str, ...] = setting(CODES, "the codes that send the labels", choices=CODES)
    effort: float = setting(1.0, "multiplies every network's number of training steps", between=(1e-6, 1000))
    ensemble: int = setting(2, "the networks that prequential mixes", between=(1, 1000))
    distortion: float = setting(1.0, "the strength of the random warps of training images; 0 is none", between=(0, 4))
    subspace: int = setting(1000, "the coordinates that subspace sends", between=(1, 10**9))

    def __post_init__(self) -> None:
        if not self.codes:
            raise UserError(f"coding.codes is empty. Name at least one of {', '.join(CODES)}.")
        for code in self.codes:
            if self.codes.count(code) > 1:
                raise UserError(f"coding.codes names {code} more than once. Name each code once.")

"""The settings of a description-length job, and what it needs of the machine."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.options.settings import setting
from ibrun.runner.job import Job
from ibrun.runner.task import Needs, Task
from ibrun.training.schedule import Sample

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

# Each of these keys is read by only some of the codes.
CODES_BY_KEY = {
    "coding.ensemble": {"prequential"},
    "coding.distortion": {"doubling", "switch", "self_switch", "prequential"},
    "coding.subspace": {"subspace"},
}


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


@dataclass(frozen=True, kw_only=True)
class DescriptionLength(Task):
    """Sends a sample's labels to a receiver who has the inputs, and stores the bits that each code takes."""

    name: ClassVar[str] = "description_length"

    sample: Sample
    coding: CodingSettings

    def idle_keys(self) -> set[str]:
        """Return the keys that none of the chosen codes reads."""
        return {key for key, codes in CODES_BY_KEY.items() if codes.isdisjoint(self.coding.codes)}

    def check(self, job: Job, data: Dataset) -> Needs:
        """Refuse a sample without a row, and estimate the job's memory and disk space."""
        self.sample.size(data.n_train)

        notes = []
        if not data.n_test and len(data.input_counts) < data.n_train:
            notes.append(
                "The labels of duplicate inputs are all sent, so I(X;Y) is that of a row drawn from these rows."
            )

        # The codes keep 20 tables of logits, and 2 more for each network of `prequential`. A checkpoint copies them.
        # Torch, the networks and the regressions' covariances take 1.2 GB, and their checkpoints 100 MB.
        logit_bytes = (20 + 2 * self.coding.ensemble) * data.targets.nbytes
        return Needs(memory=1.2e9 + 2 * logit_bytes + 3 * data.inputs.nbytes, disk=1e8 + logit_bytes, notes=notes)

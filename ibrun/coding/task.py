"""The settings of a description-length job, and what it needs of the machine."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.coding.settings import CodingSettings
from ibrun.datasets.dataset import Dataset
from ibrun.runner.job import Job
from ibrun.runner.task import Needs, Task
from ibrun.training.schedule import Sample

# What a job needs at most. A table of logits holds a float32 for each row and class.
FIXED_MEMORY_BYTES = 1.2e9  # torch, the networks and the regressions' covariances
FIXED_DISK_BYTES = 1e8  # the checkpoints of those
INPUT_COPIES = 3
LOGIT_TABLES = 20  # of all the codes, without the networks of `prequential`
LOGIT_TABLES_PER_NETWORK = 2

# The keys that only some of the codes read.
CODES_BY_KEY = {
    "coding.ensemble": {"prequential"},
    "coding.distortion": {"doubling", "switch", "self_switch", "prequential"},
    "coding.subspace": {"subspace"},
}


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

        tables = LOGIT_TABLES + LOGIT_TABLES_PER_NETWORK * self.coding.ensemble
        logit_bytes = tables * data.targets.nbytes
        copied_bytes = INPUT_COPIES * data.inputs.nbytes + logit_bytes  # a checkpoint copies the logits

        notes = []
        if not data.n_test and len(data.input_counts) < data.n_train:
            notes.append("Every copy's label is sent, so I(X;Y) is that of a row drawn from these very rows.")
        return Needs(
            memory=FIXED_MEMORY_BYTES + logit_bytes + copied_bytes, disk=FIXED_DISK_BYTES + logit_bytes, notes=notes
        )

"""The settings of a certificate job, and what it needs of the machine."""

from dataclasses import dataclass
from typing import ClassVar

from ibrun.certificate.sample import NEED_IMAGES, PICKED, CertificateSettings, CountedSample, draw_counted_sample
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.runner.job import Job
from ibrun.runner.task import Needs, Task
from ibrun.threads import thread_count
from ibrun.training.schedule import Sample

# What a job needs at most. A table of logits holds a float32 for each row and class.
FIXED_MEMORY_BYTES = 8e8  # torch and the networks
FIXED_DISK_BYTES = 3e7
INPUT_COPIES = 6  # a user's inputs are also kept unscaled, and scaled again
FEATURE_BYTES_PER_ROW = 6500  # the histograms, the radial features, and the coordinates of both along their axes
LOGIT_TABLES = 8
PREDICTION_BYTES_PER_ROW = 100
PICKED_IMAGE_FEATURES = 2400  # the most that a picked classifier makes of an image
FLOAT_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Certificate(Task):
    """Trains classifiers on a sample, and stores for each a bound on its error that needs no test rows."""

    name: ClassVar[str] = "certificate"

    sample: Sample
    certificate: CertificateSettings

    def counted_sample(self, data: Dataset) -> CountedSample:
        """Draw the job's sample."""
        return draw_counted_sample(data, self.sample.size(data.n_train), self.certificate, self.seed)

    def check(self, job: Job, data: Dataset) -> Needs:
        """Refuse a sample that is too small, say which rows are counted, and estimate the job's needs."""
        sample = self.counted_sample(data)

        if not sample.classifiers:
            raise UserError(
                f"certificate.classifiers: {' and '.join(NEED_IMAGES)} need images, and this dataset has plain "
                'features. Use "certificate.classifiers=[picked]".'
            )

        notes = []
        if len(sample.scaling_rows):
            notes.append(
                f"The certificate scales the inputs anew by {len(sample.scaling_rows):,} rows that it does not count, "
                "and leaves out any column that is constant on those."
            )
        if len(sample.distinct_rows) < len(sample.counted_rows):
            notes.append(
                f"The {len(sample.counted_rows):,} counted rows hold {len(sample.distinct_rows):,} inputs of their "
                "own, so the certificate allows for the rest being copies. If every row is an independent draw, add "
                "certificate.independent_rows=true."
            )

        rows = len(data.inputs)
        state_bytes = LOGIT_TABLES * data.targets.nbytes + PREDICTION_BYTES_PER_ROW * rows
        memory = FIXED_MEMORY_BYTES + INPUT_COPIES * data.inputs.nbytes + FEATURE_BYTES_PER_ROW * rows + state_bytes

        # Each picked classifier holds its features and a coordinate for each row and pick, while a thread runs it.
        picked_at_once = min(thread_count(), len(set(sample.classifiers) & set(PICKED)))
        features = PICKED_IMAGE_FEATURES if data.image_shape else data.inputs.shape[1]
        memory += picked_at_once * rows * (features + sample.most_picks) * FLOAT_BYTES
        return Needs(memory=memory, disk=FIXED_DISK_BYTES + state_bytes, notes=notes)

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
                f"The {len(sample.counted_rows):,} counted rows hold {len(sample.distinct_rows):,} distinct inputs, "
                "so the certificate allows for the rest being duplicates. If every row is an independent draw, add "
                "certificate.independent_rows=true."
            )

        # The checkpoints hold 8 tables of logits, and 100 bytes of predictions for each row.
        rows = len(data.inputs)
        state_bytes = 8 * data.targets.nbytes + 100 * rows

        # Torch and the networks take 800 MB. A user's inputs are kept unscaled too, and are scaled again, which makes
        # 6 copies. The linear classifiers' features and coordinates take 6500 bytes for each row.
        memory = 8e8 + 6 * data.inputs.nbytes + 6500 * rows + state_bytes

        # While a thread runs a picked classifier, each row has a float32 for each feature and each pick.
        picked_at_once = min(thread_count(), len(set(sample.classifiers) & set(PICKED)))
        features = 2400 if data.image_shape else data.inputs.shape[1]
        memory += picked_at_once * rows * (features + sample.most_picks) * 4
        return Needs(memory=memory, disk=3e7 + state_bytes, notes=notes)

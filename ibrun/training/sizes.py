"""How many examples a network trains on, and how many make a batch."""

from dataclasses import dataclass

from ibrun.errors import UserError
from ibrun.options.settings import setting


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The keys of the group ``sample``."""

    fraction: float = setting(meaning="the share of the rows that each network trains on", between=(1e-9, 1.0))

    def size(self, pool: int) -> int:
        """Return the number of training examples, out of ``pool`` rows that may be trained on."""
        examples = round(self.fraction * pool)
        if not examples:
            raise UserError(f"sample.fraction={self.fraction} of {pool} rows is no example. Raise it.")
        return examples


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The keys of the group ``batch``."""

    size: int | None = setting(meaning="examples in a batch; null is the whole sample", between=(1, 10**9))

    def within(self, examples: int) -> int:
        """Return the batch size in effect on a training sample of this many examples."""
        return min(self.size or examples, examples)


def steps_per_epoch(examples: int, batch: int) -> int:
    """Count an epoch's batches, of which the last may be smaller."""
    return -(-examples // batch)

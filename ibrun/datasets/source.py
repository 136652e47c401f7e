"""PLACEHOLDER: the data helper writes this file."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.options.option import Option


@dataclass(frozen=True, kw_only=True)
class DataSource(Option):
    group: ClassVar[str] = "dataset"

    def files(self) -> list[Path]:
        raise NotImplementedError

    def load(self, seed: int) -> Dataset:
        raise NotImplementedError

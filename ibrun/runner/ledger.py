"""What each table and figure in a folder was made from, so that a repeated command makes again only what changed."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ibrun.runner.files import Files, json_bytes, write_files
from ibrun.runner.index import checksum

LEDGER = ".ibrun-made.json"


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """Identify all that something is made from: these files as they are now, these settings, and ibrun's code."""
    versions = [_version(path) for path in files]
    return checksum(repr((versions, settings, _code_version())).encode())


class Ledger:
    """A folder's record of its products. A product is a set of files that are made together, such as a figure's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.products: dict[str, Any] = {}
        try:
            self.products.update(json.loads((folder / LEDGER).read_bytes()))
        except (OSError, ValueError, TypeError):
            self.products = {}  # without a readable record, everything is made again

    def is_current(self, product: str, source: str) -> bool:
        """Say whether a product was made from the fingerprint ``source``, and its files are still as written."""
        entry = self.products.get(product)
        if not entry or entry["source"] != source:
            return False
        paths = {self.folder / name: written for name, written in entry["files"].items()}
        return all(path.is_file() and checksum(path.read_bytes()) == written for path, written in paths.items())

    def message(self, product: str) -> str:
        """Return what the terminal was told when a product was made."""
        return self.products[product]["message"]

    def record(self, product: str, source: str, files: Files, message: str = "") -> None:
        """Note that these files have been made from the fingerprint ``source``."""
        if not files:
            return
        checksums = {name: checksum(content) for name, content in files.items()}
        self.products[product] = {"source": source, "files": checksums, "message": message}
        write_files(self.folder, {LEDGER: json_bytes(self.products)})


def _version(path: Path) -> tuple[int, int] | None:
    """Tell one version of a file from another, by its size and the time at which it was written."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@cache
def _code_version() -> int:
    """Return the time of the latest change to ibrun's own code, by an upgrade or by an edit."""
    package = Path(__file__).parents[1]
    return max(path.stat().st_mtime_ns for path in package.rglob("*.py"))

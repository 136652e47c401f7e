"""What each table and figure in a folder was made from, so that a repeated command makes again only what changed."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ibrun.results.files import Files, json_bytes, write_files
from ibrun.results.index import checksum, next_earlier_folder
from ibrun.runner.source_code import code_checksum

LEDGER = ".ibrun-made.json"


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """Identify all that something is made from: these files as they are now, these settings, and ibrun's code."""
    versions = [_version(path) for path in files]
    return checksum(repr((versions, settings, code_checksum())).encode())


class Ledger:
    """A folder's record of its products. A product is a set of files that are made together, such as a figure's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.products: dict[str, Any] = {}
        self.checksums: dict[str, str] = {}  # of each file as ``write`` last wrote it
        with suppress(OSError, ValueError, TypeError, KeyError):  # without a readable record, all is made again
            stored = json.loads((folder / LEDGER).read_bytes())
            self.products, self.checksums = dict(stored["products"]), dict(stored["checksums"])

    def is_current(self, product: str, source: str) -> bool:
        """Say whether a product was made from the fingerprint ``source``, and none of its files is missing."""
        entry = self.products.get(product)
        if not entry or entry["source"] != source:
            return False
        return all((self.folder / name).is_file() for name in entry["files"])

    def is_edited(self, name: str) -> bool:
        """Say whether a file is there, and is not as ``write`` left it."""
        path = self.folder / name
        return path.is_file() and checksum(path.read_bytes()) != self.checksums.get(name)

    def message(self, product: str) -> str:
        """Return what the terminal was told when a product was made."""
        return self.products[product]["message"]

    def write(self, product: str, source: str, files: Files) -> None:
        """Write and record a product in a job's folder. Edited files that it would replace move to ``earlier/N``."""
        edited = [name for name in files if self.is_edited(name) and (self.folder / name).read_bytes() != files[name]]
        if edited:
            target = next_earlier_folder(self.folder)
            target.mkdir(parents=True)
            for name in edited:
                (self.folder / name).replace(target / name)
            print(f"Moved to {target}, as they may hold your edits: {', '.join(edited)}", file=sys.stderr)

        write_files(self.folder, files)
        self.checksums |= {name: checksum(content) for name, content in files.items()}
        self.record(product, source, files)

    def record(self, product: str, source: str, files: Files, message: str = "") -> None:
        """Note that these files have been made from the fingerprint ``source``."""
        if not files:
            return
        self.products[product] = {"source": source, "files": list(files), "message": message}
        write_files(self.folder, {LEDGER: json_bytes({"products": self.products, "checksums": self.checksums})})


def _version(path: Path) -> tuple[int, int] | None:
    """Tell one version of a file from another, by its size and the time at which it was written."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns

"""The summary, table and figures in a job's folder, and the ledger that lets a repeated command skip current files."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import xarray as xr

from ibrun.plotting.rendering import render
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import styled
from ibrun.plotting.tables import csv_bytes
from ibrun.results.files import Files, checksum, json_bytes, next_earlier_folder, read_json, write_files
from ibrun.results.stored import RESULTS, SUMMARY, read_results, stored_settings
from ibrun.runner.job import code_checksum
from ibrun.runner.task import Summary, presentation_of

LEDGER = ".ibrun-made.json"


def present_job(folder: Path, *, figures: bool = True, animate: bool = False, again: bool = True) -> Summary:
    """Write the job's files, or unless ``again`` only those that are missing or outdated, and return its summary."""
    results = read_results(folder)
    task = stored_settings(results)["task"]
    shown = presentation_of(task)
    ledger = Ledger(folder)

    if again or not is_summarised(folder):
        summary = {"task": task} | shown.summarise(results)
        table = {} if "failure" in summary else {"results.csv": csv_bytes(shown.table(results))}
        ledger.write("tables", fingerprint([folder / RESULTS]), table | {SUMMARY: json_bytes(summary)})
    summary = read_json(folder / SUMMARY)
    if "failure" in summary:
        return summary

    drawn_from = fingerprint([folder / RESULTS], figure_settings())
    if figures and figure_settings().formats and (again or not is_drawn(folder)):
        ledger.write("figures", drawn_from, draw_job(shown, results))
    if animate and hasattr(shown, "animations") and (again or not is_drawn(folder, "animation")):
        ledger.write("animation", drawn_from, styled(shown.animations)(results))
    return summary


def is_summarised(folder: Path) -> bool:
    """Say whether a job's summary and table are current. ibrun reads the summary, so an edited one does not count."""
    ledger = Ledger(folder)
    return ledger.is_current("tables", fingerprint([folder / RESULTS])) and not ledger.is_edited(SUMMARY)


def is_drawn(folder: Path, product: str = "figures") -> bool:
    """Say whether a job's figures, or its animation, show its present results under the present ``figure.*`` keys."""
    return Ledger(folder).is_current(product, fingerprint([folder / RESULTS], figure_settings()))


@styled
def draw_job(shown: ModuleType, results: xr.Dataset) -> Files:
    """Return the files of a job's figures."""
    files: Files = {}
    for stem, drawing in shown.draw(results).items():
        files |= render(drawing, stem)
    return files


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """Hash all that a product is made from: the sizes and times of these files, these settings, and ibrun's code."""
    versions = [(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in files]
    return checksum(repr((versions, settings, code_checksum())).encode())


class Ledger:
    """A folder's record of its products. A product is a set of files that are made together, such as a figure's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.products: dict[str, Any] = {}
        self.checksums: dict[str, str] = {}  # of each file as last written, by which a user's edits are noticed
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

"""Checksums of ibrun's own source code, which can change without a new version number in an editable install."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# An edit to these files and folders changes no stored result. Whatever is not listed is assumed to change them.
PRESENTING = (
    "cli",
    "compare",
    "plot.py",
    "plotting",
    "recording",
    "studies",
    "runner/present.py",
    "plane/by_network.py",
    "plane/captions.py",
    "plane/figures",
    "plane/paths.py",
    "plane/presentation.py",
    "plane/summary.py",
)
# An edit to these changes what is measured, but no trained weights.
MEASURING = ("estimators", "theory", "plane/meter.py", "plane/phases.py", "bounds", "certificate", "coding")


@cache
def code_checksum(without: tuple[str, ...] = ()) -> str:
    """Hash ibrun's Python files, apart from the files and folders ``without``."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE)
        if not any(name.is_relative_to(left_out) for left_out in without):
            digest.update(path.read_bytes())
    return digest.hexdigest()

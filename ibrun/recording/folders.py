"""The folder that a recording is written to."""

import warnings
from contextlib import suppress
from pathlib import Path

from ibrun.errors import UserError
from ibrun.results.files import LOCK
from ibrun.runner.job_files import present_job


def new_folder(output: str | Path) -> Path:
    """Claim ``output`` if it is new or empty, or else the first free one of ``output-2``, ``output-3`` and so on."""
    first = Path(output).expanduser().absolute()
    folder = first
    number = 1
    try:
        first.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=folder.is_dir() and not any(folder.iterdir()))
                (folder / LOCK).touch(exist_ok=False)  # only one of two processes can do this
                return folder
            number += 1
            folder = first.with_name(f"{first.name}-{number}")
    except OSError as error:
        raise UserError(f"Cannot write to the folder {first} ({error.strerror}). Choose another output.") from error


def present(folder: Path) -> None:
    """Write the summary, table and figures of the results in a folder."""
    failure = present_job(folder).get("failure")
    if failure:
        warnings.warn(failure, stacklevel=3)

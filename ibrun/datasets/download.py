"""Checked downloads, from the first mirror that works, into a cache."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pooch
from tqdm import tqdm

from ibrun.errors import UserError

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 16


def cache_folder() -> Path:
    """Return $IBRUN_CACHE, or the system's usual place for caches."""
    return Path(os.environ.get("IBRUN_CACHE") or pooch.os_cache("ibrun")).expanduser()


def fetch(checksums: Mapping[Path, str], mirrors: Sequence[str]) -> None:
    """Download the files that are missing or damaged. A file appears only once its checksum is right.

    Args:
        checksums: The MD5 of each file, by the path that it is to have.
        mirrors: Addresses of folders that hold files of the same names, in the order in which to try them.
    """
    pooch.get_logger().setLevel(logging.WARNING)  # the progress bar already names the file

    order = list(mirrors)
    for path, md5 in checksums.items():
        if path.exists() and pooch.file_hash(str(path), alg="md5") == md5:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        working = _download(path, md5, order)

        # The mirror that worked goes first, so that a dead one is not waited for once for each file.
        order.remove(working)
        order.insert(0, working)


def _download(path: Path, md5: str, mirrors: Sequence[str]) -> str:
    """Download one file, and return the mirror that served it."""
    from requests import HTTPError, RequestException  # pooch's transport

    failures = []
    for mirror in mirrors:
        try:
            _retrieve(f"{mirror.rstrip('/')}/{path.name}", md5, path)
        except HTTPError as error:
            cause = f"HTTP {getattr(error.response, 'status_code', 'error')}"
        except RequestException as error:
            cause = f"connection failed or was cut off: {type(error).__name__}"
        except ValueError:
            cause = "wrong checksum"
        else:
            return mirror
        failures.append(f"{mirror} ({cause})")
        log.warning("Could not get %s from %s", path.name, failures[-1])

    raise UserError(
        f"No mirror served {path.name}: {'; '.join(failures)}.\n"
        "Check the connection, or get the four IDX files yourself and add dataset.root=FOLDER."
    )


def _retrieve(url: str, md5: str, path: Path) -> None:
    """Download one address to `path`, with a progress bar. A wrong checksum raises ValueError."""
    with tqdm(desc=path.name, unit="B", unit_scale=True, leave=False, disable=None, total=1) as bar:
        downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES)
        pooch.retrieve(url, known_hash=f"md5:{md5}", fname=path.name, path=path.parent, downloader=downloader)

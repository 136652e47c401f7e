"""MNIST and Fashion-MNIST: finding or downloading their four IDX files, and reading them.

MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges. Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland
Vollgraf of Zalando Research. Pixels are divided by 255, and the test images are a fixed test split.
"""

import gzip
import logging
import math
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.source import DataSource
from ibrun.errors import UserError
from ibrun.options.settings import setting

log = logging.getLogger(__name__)

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


@dataclass(frozen=True)
class Collection:
    """A published set of images in MNIST's format."""

    folder: str  # This is the collection's name in the cache and in torchvision's layout.
    classes: tuple[str, ...]
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]  # These are the published MD5s of the gzipped files, in the order of FILES.
    first_labels: tuple[int, ...]  # The first training labels tell the collections apart.


COLLECTIONS = {
    "mnist": Collection(
        folder="MNIST",
        classes=tuple("0123456789"),
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        checksums=(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        first_labels=(5, 0, 4, 1, 9, 2, 1, 3, 1, 4),
    ),
    "fashion_mnist": Collection(
        folder="FashionMNIST",
        classes=(
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        mirrors=(
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        checksums=(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        first_labels=(9, 0, 0, 3, 0, 2, 7, 2, 5, 5),
    ),
}


@dataclass(frozen=True, kw_only=True)
class Mnist(DataSource):
    """Handwritten digits, from a folder or downloaded into the cache.

    The cache is $IBRUN_CACHE, or by default the system's cache folder. Downloads must have the published MD5s. Files in
    `root` are checked only for their structure, so they may be recompressed, or hold any number and size of images.
    """

    name: ClassVar[str] = "mnist"

    root: Path | None = setting(None, "a folder of IDX files; null downloads them")
    mirrors: tuple[str, ...] | None = setting(None, "addresses to download from; null is the standard ones")

    def __post_init__(self) -> None:
        if self.mirrors is None:
            return
        if self.root is not None:
            raise UserError("dataset.root downloads nothing, so dataset.mirrors has no effect. Give only one of them.")
        if not self.mirrors or not all(url.startswith(("http://", "https://")) for url in self.mirrors):
            raise UserError(
                f"dataset.mirrors must list http:// or https:// addresses, not {list(self.mirrors)}. "
                "For a local folder use dataset.root."
            )

    def files(self) -> list[Path]:
        """Return the four files in the order of FILES. Those in the cache may have yet to be downloaded."""
        collection = COLLECTIONS[self.name]
        if self.root is not None:
            return _find_files(collection, self.root)

        import pooch  # It is slow to import, and only downloads need it.

        cache = Path(os.environ.get("IBRUN_CACHE") or pooch.os_cache("ibrun")).expanduser()
        return [cache / collection.folder / f"{name}.gz" for name in FILES]

    def read(self) -> Dataset:
        collection = COLLECTIONS[self.name]
        files = self.files()
        if self.root is None:
            mirrors = list(self.mirrors or collection.mirrors)
            for path, md5 in zip(files, collection.checksums, strict=True):
                _download(path, md5, mirrors)

        train_images, train_labels = _read_split(collection, *files[:2])
        test_images, test_labels = _read_split(collection, *files[2:])
        if train_images.shape[1:] != test_images.shape[1:]:
            raise UserError(
                f"The training images in {files[0].parent} have shape {train_images.shape[1:]} and the test images "
                f"{test_images.shape[1:]}. Use the four files of one dataset."
            )

        pixels = np.concatenate([train_images, test_images], dtype=np.float32)
        pixels /= 255
        rows, height, width = pixels.shape
        return Dataset(
            inputs=pixels.reshape(rows, -1),
            targets=one_hot(np.concatenate([train_labels, test_labels]), len(collection.classes)),
            classes=collection.classes,
            n_test=len(test_labels),
            image_shape=(1, height, width),
            notes=_check_collection(collection, train_labels, files[0].parent),
        )


@dataclass(frozen=True, kw_only=True)
class FashionMnist(Mnist):
    """Pictures of clothing, in MNIST's format."""

    name: ClassVar[str] = "fashion_mnist"


def _find_files(collection: Collection, root: Path) -> list[Path]:
    """Find the four files in the folder `root`, or in one of the subfolders where torchvision leaves them."""
    if not root.is_dir():
        raise UserError(f"dataset.root: {root.absolute()} is not a folder. Name the folder of the four IDX files.")

    # The dataset's own subfolder comes first, because MNIST and Fashion-MNIST use the same file names.
    folders = (root / collection.folder / "raw", root / collection.folder, root / "raw", root)
    found = max((_files_in(folder) for folder in folders), key=len)

    missing = [name for name in FILES if name not in found]
    if missing:
        raise UserError(
            f"dataset.root: {root.absolute()} lacks {', '.join(missing)} (gzipped or not).\n"
            f"Put the four files there or in its {collection.folder}/raw, or drop dataset.root to download them."
        )
    return [found[name] for name in FILES]


def _files_in(folder: Path) -> dict[str, Path]:
    """Return the path of each of FILES that the folder holds, gzipped or not."""
    found: dict[str, Path] = {}
    for name in FILES:
        dotted = name.replace("-idx", ".idx")  # Some unpackers restore this name from the original archives.
        for spelling in (name, f"{name}.gz", dotted, f"{dotted}.gz"):
            if (folder / spelling).is_file():
                found.setdefault(name, folder / spelling)
    return found


def _download(path: Path, md5: str, mirrors: list[str]) -> None:
    """Download a file that is missing or damaged. The file appears only once its checksum is right.

    The first mirror that works is moved to the front of `mirrors`, so that later files do not wait for a dead one.
    """
    import pooch
    from requests import HTTPError, RequestException
    from tqdm import tqdm

    if path.exists() and pooch.file_hash(str(path), alg="md5") == md5:
        return

    pooch.get_logger().setLevel(logging.WARNING)  # The progress bar already names the file.
    failures = []
    for index, mirror in enumerate(mirrors):
        url = f"{mirror.rstrip('/')}/{path.name}"
        try:
            with tqdm(desc=path.name, unit="B", unit_scale=True, leave=False, disable=None, total=1) as bar:
                downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)
                pooch.retrieve(url, known_hash=f"md5:{md5}", fname=path.name, path=path.parent, downloader=downloader)
        except HTTPError as error:
            cause = f"HTTP {getattr(error.response, 'status_code', 'error')}"
        except RequestException as error:
            cause = f"connection failed or was cut off: {type(error).__name__}"
        except ValueError:
            cause = "wrong checksum"
        else:
            mirrors.insert(0, mirrors.pop(index))
            return
        failures.append(f"{mirror} ({cause})")
        log.warning("Could not get %s from %s", path.name, failures[-1])

    raise UserError(
        f"No mirror served {path.name}: {'; '.join(failures)}.\n"
        "Check the connection, or get the four IDX files yourself and add dataset.root=FOLDER."
    )


def _read_split(
    collection: Collection, images_file: Path, labels_file: Path
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Read a file of images (row, height, width) and its file of labels (row,), and check that they belong together."""
    images = _read_idx(images_file, rank=3)
    labels = _read_idx(labels_file, rank=1)
    if len(images) != len(labels) or not images.size:
        raise UserError(
            f"{labels_file} has {len(labels)} labels for {len(images)} images. Use the four files of one dataset."
        )
    if labels.max() >= len(collection.classes):
        raise UserError(
            f"{labels_file} has label {labels.max()}, but {collection.folder} has {len(collection.classes)} "
            "classes. Save other images as .npz and use dataset=file."
        )
    return images, labels


def _read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """Read an array of unsigned bytes with `rank` axes from an IDX file, gzipped or not.

    The file holds two zero bytes, a type code (8 for unsigned bytes), the rank, a big-endian 32-bit size for each axis,
    and then the values.
    """
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):  # This is gzip's signature. Browsers unpack downloads but keep the ending .gz.
        try:
            content = gzip.decompress(content)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is damaged or cut off ({error}). Replace it with a whole copy.") from error

    start = 4 + 4 * rank
    if len(content) < start or not content.startswith(bytes([0, 0, 8, rank])):
        raise UserError(
            f"{path} is not a {rank}-dimensional IDX file of bytes: it starts with {content[:12]!r}. "
            "Replace it with a good copy."
        )

    shape = struct.unpack_from(f">{rank}I", content, offset=4)
    if len(content) - start != math.prod(shape):
        raise UserError(
            f"{path} holds {len(content) - start} values but its header promises {math.prod(shape)}. "
            "Replace it with a whole copy."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _check_collection(collection: Collection, labels: NDArray[np.uint8], folder: Path) -> tuple[str, ...]:
    """Refuse the other collection's files, which have the same names, and return a note if the files are neither's."""
    first_labels = tuple(labels[: len(collection.first_labels)].tolist())
    if first_labels == collection.first_labels:
        return ()

    for name, other in COLLECTIONS.items():
        if first_labels == other.first_labels:
            raise UserError(
                f"{folder} holds {other.folder}, not {collection.folder}. "
                f"Choose dataset={name}, or set dataset.root to the folder of {collection.folder}."
            )
    return (f"The files in {folder} are not the published {collection.folder}, though they have its format.",)

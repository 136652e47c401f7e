"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf), each four IDX files."""

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.source import DataSource
from ibrun.errors import UserError
from ibrun.options.settings import setting

# The IDX file format of MNIST: two zero bytes, a type, a rank, big-endian sizes, then the values.

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"
_WORD_BYTES = 4


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """Read an array of unsigned bytes with `rank` axes, from a gzipped or plain file."""
    content = path.read_bytes()
    if content.startswith(_GZIP):  # not by name: browsers unpack downloads and keep the .gz
        try:
            content = gzip.decompress(content)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is damaged or cut off ({error}). Replace it with a whole copy.") from error

    # The header is one word for the type and rank, and one for the size of each axis.
    start = _WORD_BYTES * (1 + rank)
    if len(content) < start or not content.startswith(_UNSIGNED_BYTES + bytes([rank])):
        raise UserError(
            f"{path} is not a {rank}-dimensional IDX file of bytes: it starts with {content[:12]!r}. "
            "Replace it with a good copy."
        )

    shape = struct.unpack_from(f">{rank}I", content, offset=_WORD_BYTES)
    if len(content) - start != math.prod(shape):
        raise UserError(
            f"{path} holds {len(content) - start} values but its header promises {math.prod(shape)}. "
            "Replace it with a whole copy."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


@dataclass(frozen=True)
class Collection:
    """A published set of images in MNIST's format."""

    folder: str  # its name in the cache, and in torchvision's layout
    classes: tuple[str, ...]
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]  # the published MD5 of each gzipped file, in the order of FILES
    first_labels: tuple[int, ...]  # those of the first training images, which tell the collections apart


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
    """Handwritten digits, from a folder or downloaded into the cache."""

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

        from ibrun.datasets.download import cache_folder

        return [cache_folder() / collection.folder / f"{name}.gz" for name in FILES]

    def read(self) -> Dataset:
        collection = COLLECTIONS[self.name]
        files = self.files()
        if self.root is None:
            from ibrun.datasets.download import fetch

            fetch(dict(zip(files, collection.checksums, strict=True)), self.mirrors or collection.mirrors)
        return read_mnist(collection, files)


@dataclass(frozen=True, kw_only=True)
class FashionMnist(Mnist):
    """Pictures of clothing, in MNIST's format."""

    name: ClassVar[str] = "fashion_mnist"


@dataclass(frozen=True)
class _Split:
    """The training or the test part of a collection."""

    images: NDArray[np.uint8]  # (row, height, width)
    labels: NDArray[np.uint8]  # (row,)


def read_mnist(collection: Collection, files: Sequence[Path]) -> Dataset:
    """Read the training rows followed by the test rows, with pixels divided by 255."""
    train_images, train_labels, test_images, test_labels = files
    train = _read_split(collection, train_images, train_labels)
    test = _read_split(collection, test_images, test_labels)
    if train.images.shape[1:] != test.images.shape[1:]:
        raise UserError(
            f"The training images in {train_images.parent} have shape {train.images.shape[1:]} and the test images "
            f"{test.images.shape[1:]}. Use the four files of one dataset."
        )
    notes = _check_identity(collection, train.labels, train_labels.parent)

    pixels = np.concatenate([train.images, test.images], dtype=np.float32)
    pixels /= 255  # in place: this is the only float copy
    rows, height, width = pixels.shape
    return Dataset(
        inputs=pixels.reshape(rows, -1),
        targets=one_hot(np.concatenate([train.labels, test.labels]), len(collection.classes)),
        classes=collection.classes,
        n_test=len(test.labels),
        image_shape=(1, height, width),
        notes=notes,
    )


def _read_split(collection: Collection, images_file: Path, labels_file: Path) -> _Split:
    """Read a file of images and its file of labels, and check that they belong together."""
    images = read_idx(images_file, rank=3)
    labels = read_idx(labels_file, rank=1)
    if len(images) != len(labels) or not images.size:
        raise UserError(
            f"{labels_file} has {len(labels)} labels for {len(images)} images. Use the four files of one dataset."
        )
    if labels.max() >= len(collection.classes):
        raise UserError(
            f"{labels_file} has label {labels.max()}, but {collection.folder} has {len(collection.classes)} "
            "classes. Save other images as .npz and use dataset=file."
        )
    return _Split(images, labels)


def _check_identity(collection: Collection, labels: NDArray[np.uint8], folder: Path) -> tuple[str, ...]:
    """Refuse the other collection's files, which have the same names, and return a note on unknown ones."""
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
    found = {}
    for name in FILES:
        dotted = name.replace("-idx", ".idx")  # the name inside the original archives, which some unpackers restore
        for spelling in (name, f"{name}.gz", dotted, f"{dotted}.gz"):
            if (folder / spelling).is_file():
                found[name] = folder / spelling
                break
    return found

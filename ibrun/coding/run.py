"""Running a description-length job: choosing the labels, sending them, and arranging the results."""

import numpy as np
import torch
import xarray as xr
from numpy.typing import NDArray

from ibrun.coding.code import hard_labels, mutual_information_bound
from ibrun.coding.describe import describe
from ibrun.coding.task import DescriptionLength
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import draw_sample
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import Job
from ibrun.seeding import stream
from ibrun.threads import thread_count
from ibrun.training.devices import device_for_small_networks

IN_BITS = {"units": "bits"}


def run(task: DescriptionLength, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Send a sample's labels by each code, and return the lengths."""
    rows = rows_to_send(data, task.sample.size(data.n_train), task.seed)
    torch.set_num_threads(thread_count())
    device = device_for_small_networks(task.device)
    codes_by_name = describe(data, rows, task.coding, task.seed, device, job.scratch, progress)

    codes = list(codes_by_name.values())
    labels = hard_labels(data, task.seed)[rows]
    bounds = [mutual_information_bound(labels, code.bits) for code in codes]
    label_bits = np.array([code.label_bits for code in codes], np.float32)
    results = xr.Dataset(
        {
            "codelength": ("code", [code.bits for code in codes], IN_BITS),
            "model_bits": ("code", [code.model_bits for code in codes], IN_BITS),
            "weight_information": ("code", [code.weight_information for code in codes], IN_BITS),
            "mi_xy_lower_bound": ("code", bounds, {"units": "bits per label"}),
            "test_accuracy": ("code", [code.test_accuracy for code in codes]),
            "label_bits": (("code", "example"), label_bits, IN_BITS),
        },
        coords={"code": list(codes_by_name), "example": np.arange(1, len(rows) + 1), "row": ("example", rows)},
        attrs={"classes": len(data.classes), "engine": f"torch on {device}"},
    )

    # A switch also stores what each candidate would have paid, and which candidate sent each label.
    for name, code in codes_by_name.items():
        if switching := code.switching:
            results.coords[f"{name}_candidate"] = list(switching.candidates)
            results[f"{name}_bits"] = ((f"{name}_candidate", "example"), switching.bits.astype(np.float32), IN_BITS)
            results[f"{name}_choice"] = ("example", np.repeat(switching.choices, np.diff(switching.edges)))
    return results


def rows_to_send(data: Dataset, examples: int, seed: int) -> NDArray[np.int64]:
    """Draw a sample of rows in a random order, so that the order of a file's rows gives nothing away."""
    sample = draw_sample(data, stream(seed), examples)
    shuffled = stream(seed).permutation(data.n_train)
    return shuffled[np.isin(shuffled, sample)]

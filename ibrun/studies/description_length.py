"""How many bits does it take to send the labels to someone who has the inputs?"""

import numpy as np
import torch
import xarray as xr

from ibrun.coding.code import Code, mutual_information_bound
from ibrun.coding.describe import describe
from ibrun.coding.message import hard_labels
from ibrun.config.coding import CodingConfig
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.store.journal import SCRATCH
from ibrun.studies.job import Job, Needs, Progress
from ibrun.threads import thread_count
from ibrun.training.choice import resolve_device

# What a job needs at most. A table of logits holds a float32 for each row and class.
FIXED_MEMORY_BYTES = 1.2e9  # torch, the networks and the regressions' covariances
FIXED_DISK_BYTES = 1e8  # the checkpoints of those
INPUT_COPIES = 3
LOGIT_TABLES = 20  # of all the codes, without the networks of `prequential`
LOGIT_TABLES_PER_NETWORK = 2

IN_BITS = {"units": "bits"}


def _settings(job: Job) -> CodingConfig:
    """Return the job's `coding` settings."""
    if job.config.coding is None:
        raise UserError("This task needs its settings. Use experiment=description_length.")
    return job.config.coding


def check(job: Job, data: Dataset) -> Needs:
    """Refuse a sample without a row, and return the memory and disk space that the job needs."""
    job.config.sample.size(data.pool)

    tables = LOGIT_TABLES + LOGIT_TABLES_PER_NETWORK * _settings(job).ensemble
    logit_bytes = tables * data.targets.nbytes
    working_bytes = INPUT_COPIES * data.inputs.nbytes + logit_bytes
    return Needs(FIXED_MEMORY_BYTES + working_bytes + logit_bytes, FIXED_DISK_BYTES + logit_bytes)


def run(job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Send a sample's labels by each code, and return the lengths."""
    config = job.config

    # The labels go in a seeded random order, so that the order of a file's rows gives nothing away.
    shuffled = np.random.default_rng(config.seed).permutation(data.pool)
    rows = shuffled[: config.sample.size(data.pool)]

    torch.set_num_threads(thread_count())
    device = resolve_device(config.device)
    codes_by_name = describe(data, rows, _settings(job), config.seed, device, job.folder / SCRATCH, progress)

    codes = list(codes_by_name.values())
    labels = hard_labels(data, config.seed)[rows]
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
    return results.merge(_switch_results(codes_by_name), combine_attrs="override")


def _switch_results(codes: dict[str, Code]) -> xr.Dataset:
    """Return what each candidate of each switch would have paid, and which one sent each label."""
    results = xr.Dataset()
    for name, code in codes.items():
        switching = code.switching
        if switching is None:
            continue

        candidate = f"{name}_candidate"
        results.coords[candidate] = list(switching.candidates)
        results[f"{name}_bits"] = ((candidate, "example"), switching.bits.astype(np.float32), IN_BITS)
        results[f"{name}_choice"] = ("example", np.repeat(switching.choices, np.diff(switching.edges)))
    return results

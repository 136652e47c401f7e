"""Running a certificate job: training the classifiers, and arranging their guarantees."""

import math
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from ibrun.certificate import pac_bayes
from ibrun.certificate.picked import PickedClassifier
from ibrun.certificate.sample import PICKED, CountedSample
from ibrun.certificate.task import Certificate
from ibrun.coding.code import Message
from ibrun.coding.computation import run_computations, seeded
from ibrun.coding.sent_weights import plan_posterior, plan_subspace, plan_two_part_and_compression
from ibrun.coding.task import CodingSettings
from ibrun.datasets.dataset import Dataset
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import Job
from ibrun.threads import thread_count
from ibrun.training.devices import device_for_small_networks

Classifiers = dict[str, pac_bayes.DrawnClassifier | PickedClassifier]


def run(task: Certificate, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Draw the job's sample, train the classifiers, and return their guarantees."""
    torch.set_num_threads(thread_count())
    device = device_for_small_networks(task.device)
    return certify(task.counted_sample(data), task.seed, device, job.scratch, progress)


def certify(sample: CountedSample, seed: int, device: str, scratch: Path, progress: Progress) -> xr.Dataset:
    """Train and certify each chosen classifier, going on from the checkpoints in ``scratch`` if there are any."""
    # Layers draw from the global generator as they are built, and the caller's generator should stay as it was.
    with torch.random.fork_rng(devices=[]):
        classifiers = _plan(sample, seed, device)

    # The computations are a set, because two_part and compression share one.
    computations = {classifier.computation for classifier in classifiers.values()}
    run_computations([computations], seed, scratch, f"certificate on {device}", progress)
    return _results(sample, classifiers).assign_attrs(engine=f"torch on {device}")


def as_message(sample: CountedSample) -> Message:
    """Return the rows ``sample.order`` as tensors, with the counted rows as the ones to send.

    The codes' ``make_message`` cannot serve here, because it standardises the features by the rows that it sends.
    """
    inputs = torch.from_numpy(sample.inputs()[sample.order])
    if sample.data.image_shape:
        inputs = inputs.view(len(inputs), *sample.data.image_shape)

    labels = torch.from_numpy(sample.data.labels[sample.order])
    return Message(inputs, labels, len(sample.counted_rows), len(sample.data.classes), test_rows=torch.arange(0))


def _plan(sample: CountedSample, seed: int, device: str) -> Classifiers:
    """Plan the chosen classifiers, and return them in the order in which they were named."""
    message = as_message(sample)
    chosen = sample.classifiers
    coding = CodingSettings(effort=sample.settings.effort)
    planned: Classifiers = {name: PickedClassifier(name, sample, message.inputs) for name in PICKED if name in chosen}

    if "linear" in chosen or "radial" in chosen:
        features = pac_bayes.linear_features(message.inputs)
    if "linear" in chosen:
        planned["linear"] = pac_bayes.plan_linear("linear", sample, features)
    if "radial" in chosen:
        # The bandwidth is a row's usual length. Histograms are unit vectors, and plain features have unit variance.
        bandwidth = 1 if message.has_images else math.sqrt(message.inputs.shape[1])
        waves = pac_bayes.radial_features(features, bandwidth, seeded(seed, "frequencies"))
        planned["radial"] = pac_bayes.plan_linear("radial", sample, waves)

    if "variational" in chosen:
        trainer = plan_posterior(message, coding, seed, device)
        planned["variational"] = pac_bayes.plan_variational_network(sample, trainer)
    if "subspace" in chosen:
        subspace = plan_subspace(message, coding, seed, device)
        planned["subspace"] = pac_bayes.plan_sent_network("subspace", sample, subspace)
    if "two_part" in chosen or "compression" in chosen:
        whole, pruned = plan_two_part_and_compression(message, coding, seed, device)
        planned["two_part"] = pac_bayes.plan_sent_network("two_part", sample, whole)
        planned["compression"] = pac_bayes.plan_sent_network("compression", sample, pruned)

    return {name: planned[name] for name in chosen}


def _results(sample: CountedSample, classifiers: Classifiers) -> xr.Dataset:
    """Collect each classifier's guarantee, its error on the test rows and its predictions."""
    guarantees = [classifier.guarantee() for classifier in classifiers.values()]
    predictions = np.array([classifier.predictions for classifier in classifiers.values()], np.int32)

    is_picked = np.zeros((len(classifiers), len(sample.counted_rows)), bool)
    for place, classifier in enumerate(classifiers.values()):
        if isinstance(classifier, PickedClassifier):
            is_picked[place] = classifier.is_picked

    return xr.Dataset(
        {
            "certified_error": ("classifier", [found.certified_error for found in guarantees]),
            "training_error": ("classifier", [found.training_error for found in guarantees]),
            "test_error": ("classifier", [sample.test_error(classes) for classes in predictions]),
            "held_out_bound": ("classifier", [sample.held_out_bound(classes) for classes in predictions]),
            "examples": ("classifier", [found.examples for found in guarantees]),
            "complexity_nats": ("classifier", [float(classifier.nats) for classifier in classifiers.values()]),
            "picks": ("classifier", np.where(np.isin(list(classifiers), PICKED), is_picked.sum(axis=1), np.nan)),
            "compression_size": ("classifier", [found.compression_size for found in guarantees]),
            "kl_limit": ("classifier", [found.limit for found in guarantees]),
            "predicted_class": (("classifier", "row"), predictions),
            "counted_row": ("example", sample.counted_rows),
            "is_picked": (("classifier", "example"), is_picked),
        },
        coords={"classifier": list(classifiers), "class_name": list(sample.data.classes)},
        attrs={
            "scaling_rows": len(sample.scaling_rows),
            "distinct_rows": len(sample.distinct_rows),
            "images": int(sample.data.image_shape is not None),
            "exhaustive": int(sample.data.exhaustive),
        },
    )

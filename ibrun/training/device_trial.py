"""A few steps of training and a probe, by which a GPU is compared with the CPU before it is trusted with a job."""

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.models.feedforward import Feedforward
from ibrun.seeding import stream
from ibrun.training.ensemble import draw_ensemble
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.torch_engine import TorchEngine

_ROWS = 64
_BATCH = 16
_STEPS = 8  # enough for a CUDA graph to be captured and replayed
_SIDE = 7  # of the images


def disagreement(device: str) -> float:
    """Return the largest relative difference between this device's results and the CPU's. It may be NaN."""
    differences = []
    for result, reference in zip(_results(device), _results("cpu"), strict=True):
        differences.append(np.linalg.norm(result - reference) / np.linalg.norm(reference))
    return float(np.max(differences))


def _results(device: str) -> list[NDArray[np.floating]]:
    """Train two small convolutional networks on random images, and return how they moved and what a probe finds."""
    generator = stream(0, "trial")
    images = generator.standard_normal((_ROWS, _SIDE * _SIDE), np.float32)
    targets = one_hot(generator.integers(2, size=_ROWS), 2)
    data = Dataset(images, targets, ("0", "1"), image_shape=(1, _SIDE, _SIDE))
    network = Feedforward(channels=(2,), widths=(5,)).build(data)
    engine = TorchEngine(network, data, CrossEntropy(), device)
    rows = np.arange(_ROWS, dtype=np.uint32)

    results: list[NDArray[np.floating]] = []
    for optimizer in (SGD(lr=0.1), Adam(lr=0.01)):
        ensemble = draw_ensemble(network, seed=0, samples=np.stack([rows, rows]))
        start = ensemble.parameters.copy()
        engine.advance(ensemble, optimizer, _BATCH, np.array([_STEPS]))
        probe = engine.probe(ensemble.parameters, rows, kept=range(_ROWS), examples=_ROWS, batch=_BATCH)
        results += [ensemble.parameters - start, probe.activations, probe.gradient_sum, probe.gradient_std]
    return results

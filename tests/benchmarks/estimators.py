"""The estimators beside their usual forms, on one core: python tests/benchmarks/estimators.py"""

import numpy as np
import torch
from baselines import seconds_per_call
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import entropy

from ibrun.datasets.dataset import one_hot
from ibrun.estimators.binning import Binning
from ibrun.estimators.estimator import LayerValues
from ibrun.estimators.kde import KernelBounds
from ibrun.estimators.labels import arrange_labels
from ibrun.models.activations import TANH
from ibrun.models.model import MeasuredLayer

ROWS, CLASSES, VARIANCE = 10_000, 10, 0.1


def unique_rows(values, labels):
    codes = np.unique(np.floor((values + 1.0) * 15).clip(0, 29).astype(np.uint8), axis=0, return_inverse=True)[
        1
    ].ravel()
    h_t, h_y, h_ty = (entropy(np.bincount(x), base=2) for x in (codes, labels, codes * CLASSES + labels))
    return h_t, h_t + h_y - h_ty


def scipy_bound(x, c):
    return -(logsumexp(-cdist(x, x, "sqeuclidean") / (c * VARIANCE), axis=1) - np.log(len(x))).mean() / np.log(2)


def torch_bound(x, c):
    x = torch.as_tensor(x)
    sums = torch.cat([torch.logsumexp(-torch.cdist(part, x).square() / (c * VARIANCE), 1) for part in x.split(256)])
    return -(sums.mean().item() - np.log(len(x))) / np.log(2)


def kernel_bounds(bound):
    def both(values, labels):
        found = [
            (
                whole := bound(values, c),
                whole - sum((labels == k).mean() * bound(values[labels == k], c) for k in range(CLASSES)),
            )
            for c in (8, 2)
        ]
        return found[-1]

    return both


def compare(title, name, units, baseline, distinct=ROWS):
    rng = np.random.default_rng(0)
    values = np.tanh(rng.normal(0, 1.5 if name == "binning" else 0.3, (distinct, units))).astype(np.float32)
    values, labels = values[np.arange(ROWS) % distinct], rng.integers(CLASSES, size=ROWS)
    layer = LayerValues(MeasuredLayer("", units, TANH), values.T[None].copy(), range(units))  # as engines give it
    settings, arranged = (
        KernelBounds(variance=VARIANCE) if name == "kde" else Binning(),
        arrange_labels(one_hot(labels, CLASSES)),
    )
    found = settings.estimate(layer, arranged)
    np.testing.assert_allclose([found["mi_xt"][0], found["mi_ty"][0]], baseline(values, labels), atol=2e-3)
    ours = seconds_per_call(lambda: settings.estimate(layer, arranged), 1)
    theirs = seconds_per_call(lambda: baseline(values, labels), 1)
    print(f"{title}: {1e3 * theirs:.1f} ms against {1e3 * ours:.3f} ms: {theirs / ours:.0f}x")


def main():
    torch.set_num_threads(1)
    compare("binning, 6 units", "binning", 6, unique_rows)
    compare("binning, 1024 units", "binning", 1024, unique_rows)
    compare("binning, 1024 units, 100 distinct rows", "binning", 1024, unique_rows, 100)
    compare("kernel bounds, 20 units, SciPy", "kde", 20, kernel_bounds(scipy_bound))
    compare("kernel bounds, 20 units, torch in blocks", "kde", 20, kernel_bounds(torch_bound))


if __name__ == "__main__":
    main()

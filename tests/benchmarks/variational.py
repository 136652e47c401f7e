"""The variational bounds against known information.

    python tests/benchmarks/variational.py accuracy | shuffled | seeds [SEEDS] | peers [SEEDS [UNITS ...]]

The rows are ten Gaussian classes N(μ_y, I) with random means, and the noise has σ² = 1. Then I(T;Y) is an integral in
ten dimensions, and I(X;T) = I(T;Y) + units/2. Times are CPU seconds.

``peers`` needs the extra ``benchmark``, and ``pip install --no-deps torch-mist``: that asks for NumPy 1, but runs on 2.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import ibrun

ROWS = 10_000
CLASSES = 10
SPREAD = 2.5  # the expected length of a class's mean, at every width
INTEGRATION_DRAWS = 400_000


def class_means(units):
    return np.random.default_rng(units).normal(size=(CLASSES, units)) * SPREAD / np.sqrt(units)


def draw_rows(means, seed):
    generator = np.random.default_rng([seed, 1])
    labels = generator.integers(CLASSES, size=ROWS)
    return means[labels] + generator.standard_normal((ROWS, means.shape[1]), np.float32), labels


def true_mi_ty(means):
    """Integrate the Bayes posterior by Monte Carlo, within the span of the means, to about 0.002 bits."""
    means = means @ np.linalg.qr(means.T).Q
    generator = np.random.default_rng(0)
    labels = np.arange(INTEGRATION_DRAWS) % CLASSES
    noisy = means[labels] + np.sqrt(2) * generator.normal(size=(len(labels), means.shape[1]))
    logits = (noisy @ means.T - np.square(means).sum(axis=1) / 2) / 2
    return np.mean(logits[np.arange(len(labels)), labels] - logsumexp(logits, axis=1)) / np.log(2) + np.log2(CLASSES)


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def bounds(values, labels):
    return ibrun.estimate(values, labels, variance=1)


def errors(units, seeds):
    """Return each bound less the true value, in bits, with a row for each seed."""
    means = class_means(units)
    mi_ty = true_mi_ty(means)
    mi_xt = mi_ty + units / 2
    rows = []
    for seed in range(seeds):
        bits, seconds = timed(bounds, *draw_rows(means, seed))
        found = {"upper": bits.mi_xt - mi_xt, "lower": bits.mi_xt_lower - mi_xt, "label": bits.mi_ty - mi_ty}
        rows.append({"units": units, "mi_xt": mi_xt, "mi_ty": mi_ty, **found, "seconds": seconds})
    return pd.DataFrame(rows)


def accuracy():
    """The worst of five seeds must be within 5% + 0.1 bit for I(X;T), and 0.1 bit for I(T;Y)."""
    table = pd.concat([errors(units, seeds=5) for units in (1, 2, 10, 30, 120)])
    worst = table.abs().groupby("units").max()
    return worst.assign(met=(worst.upper <= 0.05 * worst.mi_xt + 0.1) & (worst.label <= 0.1))


def seeds(count=100):
    """A bound holds if its mean over seeds is not on the wrong side by three standard errors, the truth's included."""
    by_units = pd.concat([errors(units, int(count)) for units in (10, 120, 1000)]).groupby("units")
    mean = by_units.mean()
    spread = by_units.std()[["upper", "lower", "label"]]
    margin = 3 * np.hypot(spread / np.sqrt(int(count)), 0.002)
    holds = (mean.upper > -margin.upper) & (mean.lower < margin.lower) & (mean.label < margin.label)
    return mean.join(spread.add_suffix("_std")).assign(met=holds)


def shuffled():
    """I(T;Y) must be at most 0.02 bits in each of three seeds."""
    rows = []
    for units in (1, 10, 120, 1000, 4000):
        for seed in range(3):
            values, labels = draw_rows(class_means(units), seed)
            bits = ibrun.estimate(values, np.random.default_rng(seed).permutation(labels))
            rows.append({"units": units, "mi_ty": bits.mi_ty})
    worst = pd.DataFrame(rows).groupby("units").max()
    return worst.assign(met=worst.mi_ty <= 0.02)


def nearest_neighbours(noisy, labels):
    """Kraskov's estimator, with the classes so far apart that every neighbour shares its row's class."""
    import infomeasure

    return infomeasure.mutual_information(noisy, 1000.0 * labels, approach="ksg", base=2)


def neural(noisy, labels):
    """MINE, with a critic of two hidden layers that trains for 20 epochs."""
    import torch
    from torch_mist import estimate_mi

    torch.manual_seed(0)
    data = (noisy.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[labels])
    nats, _ = estimate_mi(data, estimator="mine", hidden_dims=[128, 64], max_epochs=20, batch_size=256, verbose=False)
    return nats / np.log(2)


def peers(count=3, *widths):
    """From 10 units up, ibrun must have half the error of each peer in I(T;Y), in half its time."""
    for peer in (nearest_neighbours, neural):  # import and compile
        peer(*(part[:500] for part in draw_rows(class_means(1), seed=0)))

    rows = []
    for units in map(int, widths or (10, 30, 120)):
        means = class_means(units)
        mi_ty = true_mi_ty(means)
        for seed in range(int(count)):
            values, labels = draw_rows(means, seed)
            noisy = values + np.random.default_rng(seed).normal(size=values.shape)
            found = {
                "ibrun": timed(lambda *arrays: bounds(*arrays).mi_ty, values, labels),
                "kNN": timed(nearest_neighbours, noisy, labels),
                "neural": timed(neural, noisy, labels),
            }
            for name, (bits, seconds) in found.items():
                rows.append({"units": units, "estimator": name, "error": abs(bits - mi_ty), "seconds": seconds})
    return pd.DataFrame(rows).groupby(["units", "estimator"]).mean()


if __name__ == "__main__":
    bounds(*draw_rows(class_means(1), seed=0))  # compile
    parts = {part.__name__: part for part in (accuracy, seeds, shuffled, peers)}
    print(parts[sys.argv[1]](*sys.argv[2:]).round(3).to_string())

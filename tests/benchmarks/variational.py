"""The variational bounds against known information, and against other estimators.

    python tests/benchmarks/variational.py known [SEEDS [ROWS]] | peers [SEEDS [UNITS ...]]
    python tests/benchmarks/variational.py invariance FILE | probe FILE

FILE is an .npz file with the labels as ``y``, and an array (row, unit) for each layer. Times are CPU seconds.

``probe`` and ``peers`` need the extra ``benchmark``. ``peers`` also needs ``pip install --no-deps torch-mist``: that
asks for NumPy 1, but runs on 2.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy, special_ortho_group
from threadpoolctl import threadpool_limits

import ibrun

sys.path.insert(0, str(Path(__file__).parents[1]))
from known_layers import BOUNDS, KNOWN_LAYERS, gaussian

ROWS = 10_000
CLASSES = 10
INTEGRATION_DRAWS = 400_000


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def bounds(values, labels):
    return ibrun.estimate(values, labels, variance=1)


def known(seeds=100, rows=2000):
    """No bound may be 3 errors past the truth in over 2 seeds of 100, and errors must be within 1.5× of the spread."""
    table = {}
    for case, layer in KNOWN_LAYERS.items():
        truth = layer.truth(INTEGRATION_DRAWS)
        found = layer.estimates(int(rows), int(seeds))
        for name, side in BOUNDS.items():
            excess = found[name] - truth[name]
            errors = found[f"{name}_error"]
            table[case, name] = {
                "truth": truth[name],
                "bound - truth": excess.mean(),
                "spread": excess.std(),
                "error / spread": np.sqrt((errors**2).mean()) / excess.std() if excess.std() > 1e-6 else np.nan,
                "past by 3 errors": (-side * excess > 3 * errors + 1e-9).sum(),
            }
    return pd.DataFrame(table).T


def layers_in(file):
    arrays = dict(np.load(file))
    labels = arrays.pop("y")
    return [(name, values, labels) for name, values in arrays.items()]


def invariance(file):
    """Changing the units may move I(X;T) by 5%, and I(T;Y) by 0.03 bits."""
    table = {}
    for name, values, labels in layers_in(file):
        plain = ibrun.estimate(values, labels)
        changed = {
            "copied": np.tile(values, 8),
            "rotated": values @ special_ortho_group.rvs(values.shape[1], random_state=0),
            "scaled": values * 1000,
            "padded": np.pad(values, ((0, 0), (0, 100))),
        }
        for change, others in changed.items():
            bits = ibrun.estimate(others, labels)
            table[name, change] = {"mi_xt, %": 100 * (bits.mi_xt / plain.mi_xt - 1), "mi_ty": bits.mi_ty - plain.mi_ty}
    return pd.DataFrame(table).T


def tuned_probe(values, labels):
    """Return H(Y) less a logistic probe's 5-fold cross-entropy on standardised units, at the best of 10 penalties."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import StratifiedKFold
    from sklearn.preprocessing import scale

    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegressionCV(cv=folds, scoring="neg_log_loss", refit=False).fit(scale(values), labels)
    scores = next(iter(model.scores_.values())).mean(axis=0)
    return entropy(np.bincount(labels), base=2) + scores.max() / np.log(2)


def probe(file):
    """The plateau may be 0.03 bits below the probe's value, and the whole curve may take half of the probe's time."""
    table = {}
    for name, values, labels in layers_in(file):
        with threadpool_limits(1):
            ours, our_seconds = timed(ibrun.estimate, values, labels)
            theirs, their_seconds = timed(tuned_probe, values, labels)
        table[name] = {
            "units": values.shape[1],
            "plateau": ours.mi_ty_noiseless,
            "less the probe": ours.mi_ty_noiseless - theirs,
            "seconds": our_seconds,
            "over the probe's": our_seconds / their_seconds,
        }
    return pd.DataFrame(table).T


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
        peer(*gaussian(1).sample(500, seed=0))

    rows = []
    for units in map(int, widths or (10, 30, 120)):
        layer = gaussian(units)
        mi_ty = layer.truth(INTEGRATION_DRAWS).mi_ty
        for seed in range(int(count)):
            values, labels = layer.sample(ROWS, seed)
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
    bounds(*gaussian(1).sample(500, seed=0))  # compile
    parts = {part.__name__: part for part in (known, invariance, probe, peers)}
    print(parts[sys.argv[1]](*sys.argv[2:]).round(3).to_string())

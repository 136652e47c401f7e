"""The IB solver against embo, on the soft 12-bit task with equal p(y|x) merged.

    pip install -e '.[benchmark]'
    python tests/benchmarks/solver.py

Both solve the same βs in one process each, at their default accuracy. Exits with 1 if ibrun is less than twice as fast,
or has the higher objective at any β.
"""

import argparse
import sys
import time

import numpy as np

from ibrun import theory
from ibrun.datasets.twelve_bit import symmetric_soft
from ibrun.theory.iteration import Source

TARGET = 2
EQUAL = 1e-6  # bits: objectives this close count as equal


def best_time(solve, repeats):
    """The least wall time, and each run's objectives."""
    times, objectives = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        objectives.append(solve())
        times.append(time.perf_counter() - start)
    return min(times), np.array(objectives)


def main():
    import embo  # GPL, so it is used here and nowhere else

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--betas", type=int, default=50, help="evenly spaced from 1.2 to 100, as embo spaces them")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    table = Source(symmetric_soft(gain=12).targets).pxy
    betas = np.linspace(1.2, 100, options.betas)

    def solve_with_embo():
        low, high = betas[[0, -1]] * np.log(2)  # embo's β is ours times ln 2
        problem = embo.InformationBottleneck(
            pxy=table.copy(), minbeta=low, maxbeta=high, numbeta=len(betas), ensure_monotonic_bound=False
        )
        mi_xt, mi_ty, _, used = problem.get_bottleneck()
        np.testing.assert_allclose(used, betas * np.log(2))
        return mi_xt - betas * mi_ty

    our_time, ours = best_time(lambda: theory.ib_curve(table, betas).objective, options.repeats)
    their_time, theirs = best_time(solve_with_embo, options.repeats)
    ours, theirs = ours.max(axis=0), theirs.min(axis=0)  # embo starts at random, so it keeps its best at each β

    print(f"Objective I(X;T) − β·I(T;Y) in bits, {table.shape[0]} × {table.shape[1]} table, lower is better")
    print(f"{'β':>8} {'ibrun':>12} {'embo':>12} {'difference':>12}")
    for i in np.unique(np.linspace(0, len(betas) - 1, 10, dtype=int)):
        print(f"{betas[i]:8.2f} {ours[i]:12.6f} {theirs[i]:12.6f} {ours[i] - theirs[i]:12.2e}")
    difference, ratio = ours - theirs, their_time / our_time
    lower, higher = (difference < -EQUAL).sum(), (difference > EQUAL).sum()
    print(f"Of {len(betas)} βs ibrun is lower at {lower}, equal at {len(betas) - lower - higher}, higher at {higher}")
    print(f"ibrun {our_time:.3f} s, embo {their_time:.3f} s: {ratio:.1f}× (target {TARGET}×)")
    return int(ratio < TARGET or higher > 0)


if __name__ == "__main__":
    sys.exit(main())

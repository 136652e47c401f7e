"""Wide networks beside JAX, torch.compile and the cores' peak: python tests/benchmarks/wide.py [MNIST_FOLDER]

torch.compile needs a C++ compiler.
"""

import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from baselines import compiled_epoch, jax_epoch, on_every_core, peak_multiply_adds, whole_job
from shapes import CASES
from timing import training_time

from ibrun.threads import thread_count


def multiply_adds(work):
    """Those of the whole job's matrix products. The first layer needs no gradient at its inputs."""
    weights = [inputs * units for inputs, units in pairwise(work.sizes)]
    return (3 * sum(weights) - weights[0]) * work.examples * work.epochs * work.repeats


def on_mnist(folder):
    for units in (256, 1024):
        work = replace(CASES["MNIST, wide"], widths=(units, 20, 20, 20), mnist=folder)
        jax, ours = whole_job(jax_epoch, work, 3), training_time(work, 3)[0]
        print(f"MNIST, {units} units: {jax / ours:.2f}x JAX")

    lone = replace(work, repeats=1)
    torch, ours = (training_time(lone, 3, engine)[0] for engine in ("torch", "auto"))
    print(f"MNIST, one network of 1024 units: {torch / ours:.2f}x the torch engine")


def main():
    if sys.argv[1:]:
        on_mnist(Path(sys.argv[1]))
        return
    for name in ("3 layers of 64", "3 layers of 256", "MNIST, wide"):
        work = CASES[name]
        peak = on_every_core(peak_multiply_adds, work, 1.5) * min(thread_count(), work.repeats)
        jax, compiled = (whole_job(epoch, work, 1.5) for epoch in (jax_epoch, compiled_epoch))
        ours = training_time(work, 3)[0]
        share = multiply_adds(work) / ours / peak
        print(f"{name:<18}{share:.0%} of {peak:.3g} a second; {jax / ours:.1f}x JAX; {compiled / ours:.1f}x compiled")


if __name__ == "__main__":
    main()

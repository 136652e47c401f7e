"""Whole commands, in default runs' time: python tests/benchmarks/commands.py {scaling,studies} [--mnist FOLDER]"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import command_time

TABLE = "dataset=file epochs=20 repeats=2 dataset.path="
SCALING = [  # first in pairs, of which the second is ten times the first
    "epochs=500 measure.points=30 repeats=50",
    "epochs=500 measure.points=30 repeats=500",
    "repeats=4 epochs=10000",
    "repeats=4 epochs=100000",
    "dataset=file dataset.path=rows_3000.csv",
    "dataset=file dataset.path=rows_30000.csv",
    f"{TABLE}rows_100000.csv",
    f"{TABLE}rows_1000000.csv",
    "plot default",
    "plot default animate=true",
    "measure default estimator.bins=100",
    "measure default estimator=adaptive",
    "measure default estimator=kde measure.points=5",
]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("set", choices=("scaling", "studies"))
    parser.add_argument("--mnist", type=Path, help="a folder with MNIST, without which its studies are left out")
    parser.add_argument("--keep", type=Path, help="an empty folder to work in, which keeps the results")
    options = parser.parse_args()
    studies = ["paper", "paper", "experiment=estimators", "experiment=generalization_bounds"]
    studies += ["experiment=noisy_networks", "experiment=bottleneck_training"]
    studies += ["experiment=compression_and_generalization"]
    on_mnist = ("mnist", "mnist_vib", "description_length", "certificate", "generalization_bounds_mnist")
    for name in on_mnist if options.mnist else ():
        studies.append(f"experiment={name} dataset.root={options.mnist.resolve()} output={name}")
    if options.mnist:
        studies.append(f"experiment=mnist architecture=cnn dataset.root={options.mnist.resolve()} output=cnn")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for rows in (3000, 30_000, 100_000, 1_000_000) if options.set == "scaling" else ():
            x = np.random.default_rng(0).normal(size=(rows, 20))
            header = ",".join([*(f"x{i}" for i in range(20)), "label"])
            np.savetxt(
                folder / f"rows_{rows}.csv", np.c_[x, x[:, :5].argmax(1)], "%.5g", ",", header=header, comments=""
            )
        command_time("epochs=1")
        default, _ = command_time("output=default", folder)
        print(f"{default:7.1f} s  the default run")
        for line in SCALING if options.set == "scaling" else studies:
            seconds, memory = command_time(line, folder)
            print(f"{seconds:7.1f} s {seconds / default:6.1f} runs {memory:5.2f} GB  {line}", flush=True)


if __name__ == "__main__":
    main()

"""A user's narrow module beside the plain loop: python tests/benchmarks/own_module.py"""

from itertools import pairwise

from baselines import Workload, plain_epoch, whole_job
from timing import training_time

from ibrun.threads import prepare_environment


def narrow(inputs, classes):
    """The default network, as a user would write it."""
    from torch import nn

    sizes = (inputs, *Workload().widths, classes)
    return nn.Sequential(*[module for pair in pairwise(sizes) for module in (nn.Linear(*pair), nn.Tanh())][:-1])


def main():
    work = Workload()
    plain = whole_job(plain_epoch, work, 3)
    prepare_environment()
    for name, architecture in (("a user's module", {"_target_": "own_module.narrow"}), ("ibrun's own network", None)):
        ours, _ = training_time(work, 3, engine="torch", architecture=architecture)
        print(f"{name} on the torch engine: {plain / ours:.1f}x the plain loop")


if __name__ == "__main__":
    main()

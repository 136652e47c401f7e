"""The default network with each training option, beside the plain loop with the same option:
python tests/benchmarks/options.py [WORD ...]

Words choose the cases whose names hold them.
"""

import sys

from baselines import Workload, plain_epoch, whole_job
from timing import training_time

CASES = {
    "default": Workload(),
    **{name: Workload(activation=name) for name in ("sigmoid", "leaky_relu", "elu", "gelu", "silu")},
    "momentum": Workload(momentum=0.9),
    "adamw": Workload(optimizer="adamw"),
    "cosine schedule": Workload(schedule="cosine"),
    "step schedule": Workload(schedule="step"),
    "label noise": Workload(label_noise=0.2),
    "dropout": Workload(dropout=0.1),
    "batch norm": Workload(batch_norm=True),
}


def main():
    for name, work in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            plain = whole_job(plain_epoch, work, 1.5)
            ours, engine = training_time(work, 1.5)
            print(f"{name:<20}{plain / ours:8.1f}x  ({engine})", flush=True)


if __name__ == "__main__":
    main()

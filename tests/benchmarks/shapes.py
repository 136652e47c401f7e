"""Training beside the plain loop, away from the default shape: python tests/benchmarks/shapes.py [WORD ...]

Words choose the cases whose names hold them.
"""

import sys

import torch
from baselines import Workload, plain_epoch, whole_job
from timing import training_time

MNIST = {"features": 784, "classes": 10, "examples": 60_000, "epochs": 200}
WIDE = Workload((1024, 20, 20, 20), batch=128, repeats=10, **MNIST)
CASES = {
    "one network": Workload(repeats=1),
    "500 networks": Workload(repeats=500),
    "batch 1": Workload(batch=1),
    "full batch": Workload(batch=3482),
    "ReLU": Workload(activation="relu"),
    "Adam": Workload(optimizer="adam"),
    **{f"3 layers of {width}": Workload((width,) * 3, repeats=10) for width in (3, 16, 64, 128, 256, 512)},
    "3 layers of 256, one network": Workload((256,) * 3, repeats=1),
    "3 layers of 256, batch 1": Workload((256,) * 3, batch=1, repeats=2, examples=500),
    "3 layers of 1024, batch 1": Workload((1024,) * 3, batch=1, repeats=2, examples=50),
    "3 layers of 1024, batch 16": Workload((1024,) * 3, batch=16, repeats=2, examples=500),
    "3 layers of 512, batch 1": Workload((512,) * 3, batch=1, repeats=2, examples=200),
    "3 layers of 1024": Workload((1024,) * 3, repeats=2),
    "3 layers of 256, full batch": Workload((256,) * 3, batch=3482, repeats=2),
    "100,000 rows": Workload(features=20, classes=5, examples=100_000),
    "3 layers of 32, batch 1": Workload((32,) * 3, batch=1, repeats=2, examples=500),
    "3 layers of 2048, batch 1": Workload((2048,) * 3, batch=1, repeats=2, examples=10),
    "MNIST, narrow": Workload((32, 16, 10, 8, 6), optimizer="adam", repeats=4, **MNIST),
    "MNIST, wide": Workload(WIDE.widths, batch=128, repeats=2, **MNIST | {"examples": 6000}),
    "cnn": Workload((16, 8, 6), (8, 8), optimizer="adam", repeats=2, **MNIST | {"examples": 6000}),
    "cnn of 32 and 64 channels": Workload((128,), (32, 64), repeats=2, **MNIST | {"examples": 1024}),
}


def main():
    for name, work in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            plain, (ours, engine) = whole_job(plain_epoch, work, 1.5), training_time(work, 1.5)
            print(f"{name:<30}{plain / ours:8.1f}x  ({engine})", flush=True)
    if torch.cuda.is_available():
        plain = plain_epoch(WIDE, 3, "cuda") * WIDE.repeats * WIDE.epochs
        print(f"{'MNIST, wide, ten on the GPU':<30}{plain / training_time(WIDE, 3, device='cuda')[0]:8.1f}x")


if __name__ == "__main__":
    main()

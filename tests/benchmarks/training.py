"""The default experiment beside the plain loop and JAX: python tests/benchmarks/training.py"""

import tempfile

from baselines import Workload, jax_epoch, plain_epoch, whole_job
from timing import command_time, training_time


def main():
    work = Workload()
    plain, jax = whole_job(plain_epoch, work), whole_job(jax_epoch, work)
    ours = min(training_time(work)[0] for _ in range(2))
    print(f"training: {ours:.2f} s; plain loop {plain:.0f} s, {plain / ours:.0f}x; JAX {jax:.1f} s, {jax / ours:.2f}x")
    with tempfile.TemporaryDirectory() as cache:
        tiny = "epochs=1 repeats=1"
        lines = (tiny, tiny, f"{tiny} architecture.depth=6")
        cold, warm, new = (command_time(line, NUMBA_CACHE_DIR=cache)[0] for line in lines)
        print(
            f"compiling: {cold - warm:.1f} s once, {new - warm:.1f} s for a new depth; a run of one epoch {warm:.1f} s"
        )
        whole, memory = min(command_time("experiment=tishby_12bit", NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"whole command: {whole:.1f} s, {memory:.2f} GB: {plain / whole:.0f}x the plain loop's training")
        dense, memory = command_time("experiment=tishby_12bit measure.every=1", NUMBA_CACHE_DIR=cache)
        print(f"measure.every=1: {dense:.1f} s, {memory:.2f} GB: {plain / dense:.0f}x")


if __name__ == "__main__":
    main()

"""What the gradient statistics over an epoch add to the default training: python tests/benchmarks/epoch_gradients.py"""

import time

import numpy as np

from ibrun.runner.task import build_task, complete_task
from ibrun.training.engine import GradientAccumulator, draw_ensemble, epoch_gradients, training_rows
from ibrun.training.schedule import steps_per_epoch

PAIRS = 9


def main():
    task = build_task(complete_task({"task": "plane", "sample": {"fraction": 0.85}, "batch": {"size": 256}}))
    setup = task.set_up(task.load_data())
    engine = task.make_engine(setup.model, setup.data, "cpu")
    sample = training_rows(setup.data, 0, 0, setup.examples)
    batches = steps_per_epoch(setup.examples, setup.batch)
    snapshot_steps = task.measured_epochs(setup)[1:] * batches

    def seconds(accumulated):
        """Return the processor time in which one network trains, with or without the statistics."""
        ensemble = draw_ensemble(setup.model, 0, sample[None])
        start = time.process_time()
        accumulator = (
            GradientAccumulator(snapshot_steps - batches, np.zeros((1, 2, setup.model.size))) if accumulated else None
        )
        engine.advance(ensemble, task.optimizer, setup.batch, snapshot_steps, accumulator)
        if accumulated:
            epoch_gradients(setup.model, accumulator.sums, batches)
        return time.process_time() - start

    seconds(accumulated=True)  # compiles
    extra = [seconds(accumulated=True) / seconds(accumulated=False) - 1 for _ in range(PAIRS)]
    print(f"added to training: median {np.median(extra):.1%}, from {min(extra):.1%} to {max(extra):.1%}")


if __name__ == "__main__":
    main()

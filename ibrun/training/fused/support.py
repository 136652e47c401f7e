"""What the fused engine can train. Everything that is not listed here goes to the torch engine.

Types are compared exactly, since a subclass may compute something else.
"""

import numpy as np

from ibrun.datasets.dataset import Dataset
from ibrun.models.feedforward import Network
from ibrun.models.model import Model
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.objectives.objective import Objective
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.adamw import AdamW
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD

OPTIMIZERS = (SGD, SGLD, Adam, AdamW)

# Skipping the inputs' zeros pays from this many units in the first layer, up to this share of nonzero inputs.
_SPARSE_UNITS = 128
_SPARSE_DENSITY = 0.3
_DENSITY_ROWS = 1000  # The density is estimated from about this many evenly spaced rows.


def unsupported(model: Model, objective: Objective, optimizer: Optimizer) -> str | None:
    """Return what the fused engine lacks for this job, as in "no batch norm", or None if it can train it."""
    if type(model) is not Network:
        return "no networks but ibrun's own"
    if model.dropout and model.quantize_bits:
        return "no dropout of quantised units"
    if model.batch_norm:
        return "no batch norm"
    if not (model.activation.forward or model.activation.with_slope):
        return f"no {model.activation.name} units"
    if type(objective) is not CrossEntropy:
        return "no objective but cross_entropy"
    if type(optimizer) not in OPTIMIZERS:
        return f"no optimisers but {', '.join(kind.name for kind in OPTIMIZERS)}"
    return None


def skips_zeros(network: Network, data: Dataset) -> bool:
    """Say whether the first layer is faster as a sparse product on these inputs."""
    first = network.layers[0]
    if first.image is not None or first.fan_out < _SPARSE_UNITS or len(network.layers) == 1:
        return False
    some_rows = data.inputs[:: max(1, len(data.inputs) // _DENSITY_ROWS)]
    return int(np.count_nonzero(some_rows)) <= _SPARSE_DENSITY * some_rows.size

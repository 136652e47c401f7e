"""What every kind of classifier is trained on, and where it leaves its result."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.certificate.sample import CountedSample
from ibrun.certificate.theorem import Guarantee
from ibrun.coding.computation import Computation
from ibrun.coding.message import Message


class Problem:
    """The sample as tensors. The message holds the counted rows first, and then the dataset's other rows."""

    def __init__(self, sample: CountedSample) -> None:
        data = sample.data
        other_rows = np.setdiff1d(np.arange(len(data.inputs)), sample.counted_rows)
        order = np.concatenate([sample.counted_rows, other_rows])

        inputs = torch.from_numpy(sample.inputs()[order])
        if data.image_shape:
            inputs = inputs.view(len(order), *data.image_shape)

        # The codes' own message will not do, because it standardises features by the rows that it sends.
        self.message = Message(
            inputs=inputs,
            labels=torch.from_numpy(data.labels[order]),
            sent=len(sample.counted_rows),
            classes=len(data.classes),
            test_rows=torch.arange(0),
        )
        self.sample = sample
        _, self.places = np.unique(order, return_index=True)  # of the dataset's rows in the message


class Candidate:
    """One kind of classifier. Its computation offers so many ``draws``, and the best certified of them is kept."""

    def __init__(self, name: str, problem: Problem, computation: Computation, draws: int = 1) -> None:
        self.problem = problem
        self.computation = computation
        self.draws = draws

        self._predictions = torch.zeros(len(problem.places), dtype=torch.int64)
        self._nats = torch.tensor(math.inf, dtype=torch.float64)
        self._certified_error = torch.tensor(math.inf, dtype=torch.float64)
        computation.state[f"{name}.kept_predictions"] = self._predictions
        computation.state[f"{name}.kept_nats"] = self._nats
        computation.state[f"{name}.kept_error"] = self._certified_error

    @property
    def predictions(self) -> NDArray[np.int64]:
        """The kept classifier's class for each row of the dataset."""
        return self._predictions.numpy()

    @property
    def nats(self) -> float:
        """The kept classifier's ln(Q(w)/P(w)), plus the cost of choosing it among the draws."""
        return float(self._nats)

    def guarantee(self) -> Guarantee:
        """Return the bound on the kept classifier's error."""
        return self.problem.sample.certify(self.predictions, self.nats)

    def offer(self, logits: Tensor, log_ratio: float) -> None:
        """Keep a classifier if it is the best yet, given its logits on the message's rows and its ln(Q(w)/P(w))."""
        predictions = logits.argmax(dim=1)[self.problem.places]
        nats = log_ratio + math.log(self.draws)
        certified_error = self.problem.sample.certify(predictions.numpy(), nats).certified_error

        if certified_error < self._certified_error:
            self._predictions.copy_(predictions)
            self._nats.fill_(nats)
            self._certified_error.fill_(certified_error)

"""Networks retrained from nothing on blocks that double, and the codes that switch among them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from ibrun.coding import networks
from ibrun.coding.code import Code, Switching
from ibrun.coding.forecast import Forecast, blank_forecast, block_edges
from ibrun.coding.learner import Hyperparameters, Learner
from ibrun.coding.message import Message
from ibrun.coding.settings import CodingSettings

FIRST_BLOCK = 8
UPDATES_FACTOR = 6.0  # t labels get UPDATES_FACTOR · √t updates
LR = 3e-3
CONVOLUTIONS_LR = 8e-3
EARLY_STOPS = (1 / 8, 1 / 4, 1 / 2)  # the fractions of training at which a self-switch may stop


@dataclass(frozen=True, eq=False)
class Retrained:
    """The predictions of a network that is trained anew for each block."""

    forecast: Forecast
    early_logits: dict[float, Tensor]  # (row, class) at each early stop: online for sent rows, final for the others

    def codes_by_training_time(self, message: Message) -> dict[str, Code]:
        """Return the code of each early stop and of the whole training, by name."""
        codes = {}
        for fraction, logits in self.early_logits.items():
            codes[f"{fraction:.1%} trained"] = Code(
                label_bits=message.label_bits(logits),
                model_bits=0.0,
                test_accuracy=message.test_accuracy(logits),
                final_bits=math.nan,
            )
        codes["fully trained"] = self.forecast.code(message)
        return codes


def doubling_edges(message: Message) -> list[int]:
    """Return the edges of the blocks: 0, 8, 16, 32 and so on, up to the number of labels."""
    return block_edges(message.sent, FIRST_BLOCK, growth=2)


def plan_retraining(
    architecture: networks.Architecture, message: Message, settings: CodingSettings, device: str
) -> Retrained:
    """Plan to predict each block with a new network, trained on the blocks before it.

    Only the deep network sees distorted images and has early stops.
    """
    is_deep = architecture is networks.deep
    distortion = settings.distortion if is_deep else 0.0
    early_stops = EARLY_STOPS if is_deep else ()

    network = architecture(message)
    lr = CONVOLUTIONS_LR if is_deep and message.has_images else LR
    hyperparameters = Hyperparameters(
        lr=lr, batch_size=64, weight_decay=0.05, distortion=distortion, mixed_precision=is_deep
    )
    learner = Learner(network, message, hyperparameters, device)

    early_logits = {fraction: torch.zeros(message.rows, message.classes) for fraction in early_stops}
    state = learner.state() | {f"early.{fraction}": logits for fraction, logits in early_logits.items()}
    forecast = blank_forecast(f"doubling_{architecture.__name__}", message, state)
    computation = forecast.computation

    def restart(generator: Generator) -> None:
        networks.initialise(network, generator)
        learner.reset()

    # The last network knows every label, and the rows that are not sent take the place of its next block.
    edges = doubling_edges(message)
    next_edges = [*edges[2:], message.rows]
    for known, stop in zip(edges[1:], next_edges, strict=True):
        computation.add(restart)
        updates = settings.effort * UPDATES_FACTOR * math.sqrt(known)

        trained = 0.0
        for fraction, logits in early_logits.items():
            learner.plan_training(computation, known=known, updates=(fraction - trained) * updates, anneal=False)
            learner.plan_prediction(computation, logits, start=known, stop=stop)
            trained = fraction

        learner.plan_training(computation, known=known, updates=(1 - trained) * updates, anneal=True)
        if known < message.sent:
            learner.plan_prediction(computation, forecast.online, start=known, stop=stop)

    learner.plan_prediction(computation, forecast.final, start=0, stop=message.rows)
    return Retrained(forecast, early_logits)


def switch(candidates: Mapping[str, Code], edges: list[int]) -> Code:
    """Return the code that sends each block by the cheapest of C candidates: L = Σ_blocks (log2 C + min_c L_c(block)).

    The candidate that sends the last block is the final model.
    """
    codes = list(candidates.values())
    bits = np.stack([code.label_bits for code in codes])  # (candidate, label)

    # Every candidate is uniform on the first block, so no choice is sent for it.
    block_bits = np.add.reduceat(bits, edges[:-1], axis=1)
    choices = block_bits.argmin(axis=0)
    choices[0] = 0
    choice_bits = (len(choices) - 1) * math.log2(len(codes))

    choice_of_label = np.repeat(choices, np.diff(edges))
    final_model = codes[choices[-1]]
    return Code(
        label_bits=bits[choice_of_label, np.arange(edges[-1])],
        model_bits=choice_bits,
        test_accuracy=final_model.test_accuracy,
        final_bits=final_model.final_bits,
        switching=Switching(candidates=tuple(candidates), bits=bits, edges=np.array(edges), choices=choices),
    )

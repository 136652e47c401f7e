"""Networks that are retrained from scratch on blocks that double, and the codes that switch among them.

This is the form of the prequential code that Blier & Ollivier 2018 published, with their switch and self-switch.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch import Generator

from ibrun.coding import networks
from ibrun.coding.code import Code, Message, Predictions, Switching, block_edges
from ibrun.coding.task import CodingSettings
from ibrun.coding.trainer import NetworkTrainer

FIRST_BLOCK = 8
UPDATES_FACTOR = 6.0  # A network that knows t labels gets UPDATES_FACTOR · √t updates.
LR = 3e-3
CONVOLUTIONS_LR = 8e-3
HIDDEN_WIDTHS = {"linear": [], "shallow": [128]}

# A self-switch may stop the deep network at these fractions of its training.
EARLY_STOPS = {"12.5% trained": 1 / 8, "25.0% trained": 1 / 4, "50.0% trained": 1 / 2}

# Each switch chooses among these models.
SWITCHES = {
    "switch": ("uniform", "linear", "shallow", "deep"),
    "self_switch": ("uniform", *EARLY_STOPS, "fully trained"),
}


class EarlyStop(Predictions):
    """The logits of partly trained networks: online for the sent rows, and from the last network for the other rows."""

    def code(self) -> Code:
        return replace(super().code(), final_bits=math.nan)


def plan_retraining(name: str, message: Message, settings: CodingSettings, device: str) -> dict[str, Predictions]:
    """Plan to predict each block with a new "linear", "shallow" or "deep" network, trained on the blocks before it.

    Only the deep network sees distorted images and has early stops. Returns the predictions of the fully trained
    network under ``name``, and those of each early stop under the stop's name.
    """
    is_deep = name == "deep"
    network = networks.deep(message) if is_deep else networks.dense(message, HIDDEN_WIDTHS[name])
    trainer = NetworkTrainer(
        f"doubling_{name}",
        network,
        message,
        device,
        lr=CONVOLUTIONS_LR if is_deep and message.has_images else LR,
        batch_size=64,
        distortion=settings.distortion if is_deep else 0.0,
        mixed_precision=is_deep,
    )
    predictions = Predictions(trainer.computation, message, online=True)
    early_stops = {stop: EarlyStop(trainer.computation, message, stop) for stop in EARLY_STOPS if is_deep}

    def restart(generator: Generator) -> None:
        networks.initialise(network, generator)
        trainer.reset()

    # The last network knows every label, and the rows that are not sent take the place of its next block.
    edges = block_edges(message.sent, FIRST_BLOCK, growth=2)
    for known, end in pairwise([*edges[1:], message.rows]):
        trainer.computation.add(restart)
        updates = settings.effort * UPDATES_FACTOR * math.sqrt(known)

        trained = 0.0
        for stop, early in early_stops.items():
            trainer.plan_training(known=known, updates=(EARLY_STOPS[stop] - trained) * updates, anneal=False)
            trainer.plan_prediction(early.final, slice(known, end))
            trained = EARLY_STOPS[stop]

        trainer.plan_training(known=known, updates=(1 - trained) * updates, anneal=True)
        trainer.plan_prediction(predictions.sending, slice(known, end))

    trainer.plan_prediction(predictions.final)
    return {name: predictions, **early_stops}


def switch(candidates: dict[str, Code], edges: list[int]) -> Code:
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

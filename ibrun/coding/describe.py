"""Sending a dataset's labels by each of the chosen codes.

A length is valid if the receiver can compute every probability that the sender used. Here is what the receiver needs:

- Architectures, schedules, seeds and the numbers of labels and classes are fixed beforehand.
- Feature scaling, principal axes, the neighbour graph and batch-norm statistics are computed from inputs alone. Test
  inputs may take part in them, but test labels never do.
- Online models and the mixture's weights are computed from labels that were already sent. No model is pretrained, or
  stopped early on the block that it codes without paying for that choice.
- A switch among C candidates pays log2 C bits for each block after the first.
- Rounded weights pay 4 bits for their grid, and are sent by an adaptive code that needs no table of frequencies.
- The variational prior pays 16 bits for the scale of each layer's weights, and 16 for that of its biases.

The lengths are ideal ones, −Σ log2 p. No bit stream is written, and the receiver is taken to repeat the sender's
floating-point arithmetic. Rounding moves the lengths by a few percent between kinds of processor.

The settings of ``prequential``, the learning rate of ``doubling``, and the deep network and distortions that they share
were compared in some dozens of short runs on MNIST's test rows, with checks on Fashion-MNIST's test rows. The other
settings are first guesses, run once on MNIST's test rows. No setting was chosen by coding MNIST's training labels, so
their lengths are untuned, whereas the test accuracies are measured on rows that guided the settings.
"""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ibrun.coding.code import Code, Message, Predictions, block_edges, make_message
from ibrun.coding.computation import run_computations
from ibrun.coding.doubling import FIRST_BLOCK, SWITCHES, plan_retraining, switch
from ibrun.coding.prequential import plan_prequential
from ibrun.coding.sent_weights import plan_subspace, plan_two_part_and_compression, plan_variational
from ibrun.coding.task import CODES, CodingSettings
from ibrun.datasets.dataset import Dataset
from ibrun.options.building import from_keys
from ibrun.runner.checkpoint import Progress
from ibrun.version import VERSION


def describe(
    data: Dataset,
    rows: NDArray[np.integer],
    config: CodingSettings | Mapping[str, Any],
    seed: int,
    device: str,
    scratch: Path,
    progress: Progress,
) -> dict[str, Code]:
    """Send some of a dataset's labels by each chosen code, and return what each one paid.

    A code's numbers do not depend on which others are chosen.

    Args:
        data: The dataset. The rows that are not sent give the test accuracy, less any duplicates of sent inputs outside
            a fixed test split.
        rows: The rows whose labels are sent, in sending order.
        config: The keys under `coding`, as a mapping or as CodingSettings. Those left out have their defaults.
        seed: Fixes every random draw.
        device: Where the networks train, such as "cpu" or "cuda".
        scratch: A folder for checkpoints, from which the same call resumes. The caller deletes it.
        progress: Is called with the fraction of the work done, and at last with 1.

    Returns:
        A `Code` for the name of each chosen code. Its lengths are in bits.

    Example:
        config = {"codes": ["uniform", "prequential"], "effort": 0.5}
        codes = describe(data, np.arange(1000), config, seed=0, device="cpu", scratch=Path("scratch"), progress=print)
        saved_bits = codes["uniform"].bits - codes["prequential"].bits
    """
    keys = dict(config) if isinstance(config, Mapping) else asdict(config)
    settings = from_keys(CodingSettings, keys, "coding")
    message = make_message(data, rows, seed)

    # Layers draw from the global generator as they are built, and the caller's generator should stay as it was.
    with torch.random.fork_rng(devices=[]):
        models = _plan_models(message, settings, seed, device)

    # A checkpoint serves any call that differs only in its choice of codes.
    decisive = (VERSION, data.checksum, replace(settings, codes=CODES), int(seed), device)
    identity = hashlib.sha256(repr(decisive).encode() + rows.astype(np.int64).tobytes()).hexdigest()

    # Several models may share a computation. The prequential mixture runs after all the others.
    mixtures = {model.computation for name, model in models.items() if name == "prequential"}
    others = {model.computation for model in models.values()} - mixtures
    run_computations([others, mixtures], seed, scratch, identity, progress)

    codes = {name: model.code() for name, model in models.items()}
    uniform_bits = np.full(message.sent, math.log2(message.classes))
    accuracy = 1 / message.classes if len(message.test_rows) else math.nan
    codes["uniform"] = Code(uniform_bits, model_bits=0.0, test_accuracy=accuracy, final_bits=uniform_bits.sum())

    for name in SWITCHES.keys() & settings.codes:
        candidates = {candidate: codes[candidate] for candidate in SWITCHES[name]}
        codes[name] = switch(candidates, block_edges(message.sent, FIRST_BLOCK, growth=2))
    return {name: codes[name] for name in settings.codes}


def _plan_models(message: Message, settings: CodingSettings, seed: int, device: str) -> dict[str, Predictions]:
    """Plan the models that the chosen codes need. Each is named after its code, or as a candidate of a switch."""
    chosen = set(settings.codes)
    models: dict[str, Predictions] = {}

    if chosen & {"two_part", "compression"}:
        models["two_part"], models["compression"] = plan_two_part_and_compression(message, settings, seed, device)
    if "subspace" in chosen:
        models["subspace"] = plan_subspace(message, settings, seed, device)
    if "variational" in chosen:
        models["variational"] = plan_variational(message, settings, seed, device)

    if chosen & {"doubling", "switch", "self_switch"}:
        models |= plan_retraining("deep", message, settings, device)
        models["doubling"] = models["fully trained"] = models["deep"]
    if "switch" in chosen:
        models |= plan_retraining("linear", message, settings, device)
        models |= plan_retraining("shallow", message, settings, device)

    if "prequential" in chosen:
        members, models["prequential"] = plan_prequential(message, settings, seed, device)
        models |= {member.computation.name: member for member in members}
    return models

"""The entry point: send a dataset's labels by each of the chosen codes."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ibrun.coding import networks
from ibrun.coding.code import Code
from ibrun.coding.computation import Computation, run_computations
from ibrun.coding.doubling import Retrained, doubling_edges, plan_retraining, switch
from ibrun.coding.forecast import Forecast
from ibrun.coding.message import Message, make_message
from ibrun.coding.prequential import plan_prequential
from ibrun.coding.sent_weights import SentModel, plan_subspace, plan_two_part_and_compression
from ibrun.coding.settings import CODES, CodingSettings
from ibrun.coding.variational import plan_variational
from ibrun.datasets.dataset import Dataset
from ibrun.options.building import from_keys
from ibrun.runner.checkpoint import Progress
from ibrun.version import VERSION

CodeReader = Callable[[], Code]
"""Returns a code, once the computations that it needs have run."""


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
        data: The dataset. The rows that are not sent give the test accuracy, less any copies of sent inputs outside a
            fixed test split.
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
    plan = _Plan(make_message(data, rows, seed), settings, seed, device)

    # Layers draw from the global generator as they are built, and the caller's should stay as it was.
    readers = {}
    with torch.random.fork_rng(devices=[]):
        for name in settings.codes:
            readers[name] = plan.add(name)

    # A checkpoint serves any call that differs only in its choice of codes.
    decisive = (VERSION, data.checksum, replace(settings, codes=CODES), int(seed), device)
    identity = hashlib.sha256(repr(decisive).encode())
    identity.update(rows.astype(np.int64).tobytes())

    stages = [list(plan.models.values()), plan.mixtures]
    run_computations(stages, seed, scratch, identity.hexdigest(), progress)
    return {name: read() for name, read in readers.items()}


class _Plan:
    """The computations that the codes need, each once however many codes share it."""

    def __init__(self, message: Message, settings: CodingSettings, seed: int, device: str) -> None:
        self.message = message
        self.settings = settings
        self.seed = seed
        self.device = device

        self.models: dict[str, Computation] = {}  # by name; these can run side by side
        self.mixtures: list[Computation] = []  # these run after the models
        self._retrainings: dict[networks.Architecture, Retrained] = {}

    def add(self, name: str) -> CodeReader:
        """Plan a code, and return the function that reads it afterwards."""
        match name:
            case "uniform":
                return self._uniform
            case "two_part":
                two_part, _ = self._two_part_and_compression
                return self._add_model(two_part)
            case "compression":
                _, compression = self._two_part_and_compression
                return self._add_model(compression)
            case "subspace":
                return self._add_model(plan_subspace(self.message, self.settings, self.seed, self.device))
            case "variational":
                return self._add_model(plan_variational(self.message, self.settings, self.seed, self.device))
            case "doubling":
                return self._add_model(self._retrained(networks.deep).forecast)
            case "switch":
                return self._add_switch()
            case "self_switch":
                return self._add_self_switch()
            case "prequential":
                return self._add_prequential()
        raise ValueError(f"There is no plan for the code {name}.")

    def _add_model(self, model: SentModel | Forecast) -> CodeReader:
        """Schedule a model's computation, and return the reader of that model's own code."""
        self.models[model.computation.name] = model.computation
        return lambda: model.code(self.message)

    def _add_switch(self) -> CodeReader:
        """Plan the switch among a linear, a shallow and a deep network."""
        readers = {}
        for architecture in (networks.linear, networks.shallow, networks.deep):
            readers[architecture.__name__] = self._add_model(self._retrained(architecture).forecast)
        return lambda: self._switch({name: read() for name, read in readers.items()})

    def _add_self_switch(self) -> CodeReader:
        """Plan the switch among shorter and longer trainings of the deep network."""
        deep = self._retrained(networks.deep)
        self._add_model(deep.forecast)
        return lambda: self._switch(deep.codes_by_training_time(self.message))

    def _add_prequential(self) -> CodeReader:
        """Plan the models that learn as the labels arrive, and their mixture."""
        models, mixture = plan_prequential(self.message, self.settings, self.seed, self.device)
        for model in models:
            self._add_model(model)
        self.mixtures.append(mixture.computation)
        return lambda: mixture.code(self.message)

    @cached_property
    def _two_part_and_compression(self) -> tuple[SentModel, SentModel]:
        """Plan the one network that those two codes share."""
        return plan_two_part_and_compression(self.message, self.settings, self.seed, self.device)

    def _retrained(self, architecture: networks.Architecture) -> Retrained:
        """Return the architecture's retraining on blocks that double, planning it on first use."""
        if architecture not in self._retrainings:
            self._retrainings[architecture] = plan_retraining(architecture, self.message, self.settings, self.device)
        return self._retrainings[architecture]

    def _uniform(self) -> Code:
        """Return the code that gives every class the same probability."""
        message = self.message
        label_bits = np.full(message.sent, math.log2(message.classes))
        accuracy = 1 / message.classes if len(message.test_rows) else math.nan
        return Code(label_bits=label_bits, model_bits=0.0, test_accuracy=accuracy, final_bits=label_bits.sum())

    def _switch(self, candidates: dict[str, Code]) -> Code:
        """Return the code that switches among the uniform code and these."""
        return switch({"uniform": self._uniform()} | candidates, doubling_edges(self.message))

"""The entry point: send a dataset's labels by each of the chosen codes."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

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
from ibrun.coding.variational import plan_variational
from ibrun.config.coding import CodeName, CodingConfig, check_coding
from ibrun.datasets.dataset import Dataset
from ibrun.version import VERSION

CodeReader = Callable[[], Code]
"""Returns a code, once the computations that it needs have run."""


def describe(
    data: Dataset,
    rows: NDArray[np.integer],
    config: CodingConfig,
    seed: int,
    device: str,
    scratch: Path,
    progress: Callable[[float], None],
) -> dict[str, Code]:
    """Send some of a dataset's labels by each chosen code, and return what each one paid.

    A code's numbers do not depend on which others are chosen.

    Args:
        data: The dataset. The rows that are not sent give the test accuracy, less any copies of sent inputs outside a
            fixed test split.
        rows: The rows whose labels are sent, in sending order.
        config: Which codes to use, and their settings.
        seed: Fixes every random draw.
        device: Where the networks train, such as "cpu" or "cuda".
        scratch: A folder for checkpoints, from which the same call resumes. The caller deletes it.
        progress: Is called with the fraction of the work done, and at last with 1.

    Returns:
        A `Code` for each name in ``config.codes``. Its lengths are in bits.

    Example:
        config = CodingConfig(codes=["uniform", "prequential"], effort=1, ensemble=2, distortion=1, subspace=1000)
        codes = describe(data, np.arange(1000), config, seed=0, device="cpu", scratch=Path("scratch"), progress=print)
        saved_bits = codes["uniform"].bits - codes["prequential"].bits
    """
    check_coding(config)
    plan = _Plan(make_message(data, rows, seed), config, seed, device)

    # Layers draw from the global generator as they are built, and the caller's should stay as it was.
    readers = {}
    with torch.random.fork_rng(devices=[]):
        for name in map(CodeName, config.codes):
            readers[name.value] = plan.add(name)

    # A checkpoint serves any call that differs only in its choice of codes.
    settings = (VERSION, data.checksum, replace(config, codes=[]), int(seed), device)
    identity = hashlib.sha256(repr(settings).encode())
    identity.update(rows.astype(np.int64).tobytes())

    stages = [list(plan.models.values()), plan.mixtures]
    run_computations(stages, seed, scratch, identity.hexdigest(), progress)
    return {name: read() for name, read in readers.items()}


class _Plan:
    """The computations that the codes need, each once however many codes share it."""

    def __init__(self, message: Message, config: CodingConfig, seed: int, device: str) -> None:
        self.message = message
        self.config = config
        self.seed = seed
        self.device = device

        self.models: dict[str, Computation] = {}  # by name; these can run side by side
        self.mixtures: list[Computation] = []  # these run after the models
        self._retrainings: dict[networks.Architecture, Retrained] = {}

    def add(self, name: CodeName) -> CodeReader:
        """Plan a code, and return the function that reads it afterwards."""
        match name:
            case CodeName.uniform:
                return self._uniform
            case CodeName.two_part:
                two_part, _ = self._two_part_and_compression
                return self._add_model(two_part)
            case CodeName.compression:
                _, compression = self._two_part_and_compression
                return self._add_model(compression)
            case CodeName.subspace:
                return self._add_model(plan_subspace(self.message, self.config, self.seed, self.device))
            case CodeName.variational:
                return self._add_model(plan_variational(self.message, self.config, self.seed, self.device))
            case CodeName.doubling:
                return self._add_model(self._retrained(networks.deep).forecast)
            case CodeName.switch:
                return self._add_switch()
            case CodeName.self_switch:
                return self._add_self_switch()
            case CodeName.prequential:
                return self._add_prequential()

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
        models, mixture = plan_prequential(self.message, self.config, self.seed, self.device)
        for model in models:
            self._add_model(model)
        self.mixtures.append(mixture.computation)
        return lambda: mixture.code(self.message)

    @cached_property
    def _two_part_and_compression(self) -> tuple[SentModel, SentModel]:
        """Plan the one network that those two codes share."""
        return plan_two_part_and_compression(self.message, self.config, self.seed, self.device)

    def _retrained(self, architecture: networks.Architecture) -> Retrained:
        """Return the architecture's retraining on blocks that double, planning it on first use."""
        if architecture not in self._retrainings:
            self._retrainings[architecture] = plan_retraining(architecture, self.message, self.config, self.device)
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

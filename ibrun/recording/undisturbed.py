"""Running a user's model and data without side effects, so that recording changes no bit of their training."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import nn

from ibrun.models.torch_seeding import seeded

_lock = RLock()  # Threads share the global generators, and may share a model with its hooks and modes.


def device_of(model: nn.Module) -> torch.device:
    """Return the device on which the model takes its inputs."""
    return next(model.parameters(), torch.empty(0)).device


@contextmanager
def fixed_randomness(owners: Iterable[Any] = (), device: torch.device | str = "cpu") -> Iterator[None]:
    """Run a block from a fixed seed, and then restore the state of torch's, NumPy's and Python's generators.

    Generators that are attributes of the ``owners``, such as a DataLoader's, are restored too.
    """
    with _lock, seeded(0, device), ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())

        for owner in owners:
            for value in getattr(owner, "__dict__", {}).values():
                if isinstance(value, torch.Generator):
                    stack.callback(value.set_state, value.get_state())
                elif isinstance(value, np.random.Generator):
                    stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)

        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        yield


@contextmanager
def same_attributes(owners: Iterable[Any]) -> Iterator[None]:
    """Undo whatever a block assigns to the attributes of these objects."""
    before = [(vars(owner), dict(vars(owner))) for owner in owners if hasattr(owner, "__dict__")]
    try:
        yield
    finally:
        for attributes, saved in before:
            attributes.clear()
            attributes.update(saved)


@contextmanager
def undisturbed(model: nn.Module, data_owners: Iterable[Any]) -> Iterator[None]:
    """Let a block run the model in any mode, and leave its modes, buffers, attributes and the random state unchanged.

    Inside the block, autograd works even if the caller is in inference mode, and compiled code runs as plain Python.
    """
    modules = list(model.modules())
    with (
        torch.inference_mode(False),
        fixed_randomness([*modules, *data_owners], device_of(model)),
        same_attributes(modules),
        ExitStack() as stack,
    ):
        # Autocast would cache copies of the weights that were made without a graph, and so have no gradient.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)

        if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and importing Dynamo would take seconds.
            stack.enter_context(torch.compiler.set_stance("force_eager"))

        for module in modules:
            # The block works on copies of the buffers, since a pending backward pass may need the originals.
            module._buffers = {name: None if each is None else each.clone() for name, each in module._buffers.items()}

            # An embedding with max_norm rescales the rows of its weights in place as it looks them up.
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
                stack.callback(setattr, module.weight, "data", module.weight.data)
                module.weight.data = module.weight.data.clone()
        yield

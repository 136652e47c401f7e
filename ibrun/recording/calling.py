"""Calling a user's model: how it takes its inputs, and which of its results is the output.

A tuple of inputs is tried as ``model(*inputs)`` and a dict as ``model(**inputs)``, and then either as one argument. If
every call fails, the same calls are tried with integers converted to floats, as pixels need and tokens do not.
"""

from collections.abc import Mapping
from inspect import Parameter
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ibrun.errors import UserError, explain
from ibrun.options.user_code import signature_of
from ibrun.recording.data import Minibatch, map_tensors, tensors_in
from ibrun.recording.undisturbed import device_of


def unwrapped(model: Any) -> nn.Module:
    """Return the plain module inside a compiled or parallel one, or refuse a model whose layers cannot be watched."""
    if not isinstance(model, nn.Module):
        raise UserError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if hasattr(model, "_orig_mod"):
        return unwrapped(model._orig_mod)

    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise UserError("The layers of a TorchScript module cannot be watched. Give the module that it was made from.")
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        raise UserError("The model has lazy modules whose weights do not exist yet. Run one batch through it first.")
    return model


def main_tensor(output: Any) -> Tensor | PackedSequence | None:
    """Return an output's ``logits`` if it has any, and else its first tensor that is no scalar, such as a loss."""
    if isinstance(output, Tensor | PackedSequence):
        return output
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    return next((each for each in tensors_in([logits, output]) if isinstance(each, Tensor) and each.ndim), None)


class Caller(NamedTuple):
    """Calls a model on batches, by the convention that ``find_caller`` found to work."""

    model: nn.Module
    parameters: Mapping[str, Parameter]  # These are the parameters of the model's forward method.
    convention: str  # This is "positional", "keywords", "whole" or "only tensor".
    integers_as_floats: bool

    def __call__(self, inputs: Any) -> Any:
        if self.convention == "positional":
            return self.model(*inputs)
        if self.convention == "keywords":  # Columns that the model does not take are left out.
            takes_any = any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())
            return self.model(**{key: value for key, value in inputs.items() if takes_any or key in self.parameters})
        if self.convention == "only tensor":
            (inputs,) = tensors_in(inputs)
        return self.model(inputs)

    def inputs(self, batch: Minibatch) -> Any:
        """Copy a batch's inputs to the model's device and type. The model may change the copy in place."""
        inputs = self._copy(batch.inputs, self._float_type(), self.integers_as_floats)

        # A Hugging Face encoder-decoder model makes its decoder's input from the labels, which it is not given here.
        shift = getattr(self.model, "prepare_decoder_input_ids_from_labels", None)
        if shift and isinstance(inputs, dict) and getattr(batch.targets, "ndim", 0) == 2:
            inputs.setdefault("decoder_input_ids", shift(self.targets(batch)))
        return inputs

    def targets(self, batch: Minibatch) -> Any:
        """Copy a batch's targets to the model's device, in at least single precision."""
        return self._copy(batch.targets, torch.promote_types(self._float_type(), torch.float32), False)

    def named(self, inputs: Any) -> Mapping[str, Any]:
        """Return the inputs by their keys, or else by the names of the parameters that they fill."""
        if isinstance(inputs, Mapping):
            return inputs
        return dict(zip(self.parameters, inputs if self.convention == "positional" else [inputs], strict=False))

    def trial(self, batch: Minibatch) -> Any:
        """Run the model on a batch, and turn any failure into a UserError."""
        try:
            return self(self.inputs(batch))
        except Exception as error:
            shapes = ", ".join(str(tuple(each.shape)) for each in tensors_in(batch.inputs))
            raise UserError(
                f"The model fails on {batch.size} examples, with inputs of shape {shapes} ({explain(error)}). "
                "Give inputs as its forward method takes them, with the labels last."
            ) from error

    def _float_type(self) -> torch.dtype:
        """Return the type of the model's weights."""
        return next((each.dtype for each in self.model.parameters() if each.is_floating_point()), torch.float32)

    def _copy(self, value: Any, float_type: torch.dtype, integers_as_floats: bool) -> Any:
        """Copy every tensor or array of numbers in ``value``."""
        device = device_of(self.model)  # The user may move the model between records.

        def copy(values: Any) -> Any:
            if isinstance(values, np.ndarray):
                if values.dtype.kind in "OUS":
                    return values
                values = torch.from_numpy(values.copy())
            is_float = values.is_floating_point() or integers_as_floats
            return values.detach().to(device, float_type if is_float else values.dtype, copy=True)

        return map_tensors(copy, value)


def find_caller(model: nn.Module, batch: Minibatch) -> Caller:
    """Return a caller for the first convention that works on this batch, or else raise the first one's error."""
    conventions = ["whole"]
    if isinstance(batch.inputs, Mapping):
        conventions = ["keywords", "whole", "only tensor"]
    elif isinstance(batch.inputs, list | tuple):
        conventions = ["positional", "whole"]

    errors = []
    for integers_as_floats, convention in product((False, True), conventions):
        caller = Caller(model, signature_of(model.forward).parameters, convention, integers_as_floats)
        try:
            caller.trial(batch)
            return caller
        except UserError as error:
            errors.append(error)
    raise errors[0]

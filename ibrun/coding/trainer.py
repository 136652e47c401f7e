"""The training loop that every code's networks share, and its optimiser for convolutions."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional
from torch.optim import swa_utils
from torch.utils.flop_counter import FlopCounterMode

from ibrun.coding.code import Message
from ibrun.coding.computation import Computation, spans
from ibrun.coding.features import TINY, distort

UPDATES_PER_STEP = 32
ROWS_PER_STEP = 8192
ROWS_PER_PASS = 256
BATCH_NORM_ROWS = 512  # This many inputs give the averaged model its batch-norm statistics.
AVERAGE_POWER = 8  # Update i weighs about i^(AVERAGE_POWER − 1) in the average of the weights.
PRIORITY_FLOOR = 0.03  # An example's priority follows this plus √loss, with the loss capped at 1 nat.

# These are Muon's settings.
MOMENTUM = 0.9
UPDATE_SIZE = 0.15  # A step's root mean square is this times the learning rate, which is about that of Adam's steps.
ITERATIONS = 4


class NetworkTrainer:
    """A model, its optimisers, and a running average of its weights. The average makes the predictions.

    The ``plan_`` methods add steps to ``computation``, whose state holds every tensor that training changes.

    Args:
        name: The name of the computation.
        model: The network to train.
        message: The inputs and labels.
        device: Where the network trains.
        lr: The learning rate.
        batch_size: The examples in an update.
        weight_decay: The decoupled weight decay, as in AdamW.
        distortion: The strength of the random distortions of training images.
        prioritised: Whether examples with a high loss are drawn more often, as in prioritised replay.
        mixed_precision: Whether to convolve in bfloat16, on a CPU that has instructions for it.
    """

    def __init__(
        self,
        name: str,
        model: nn.Module,
        message: Message,
        device: str,
        *,
        lr: float,
        batch_size: int,
        weight_decay: float = 0.05,
        distortion: float = 0.0,
        prioritised: bool = False,
        mixed_precision: bool = False,
    ) -> None:
        self.message = message
        self.device = torch.device(device)
        self.lr = lr
        self.batch_size = batch_size
        self.distortion = distortion
        self.prioritised = prioritised
        bfloat16 = mixed_precision and message.has_images and has_native_bfloat16(self.device)
        self._precision = partial(torch.autocast, "cpu", torch.bfloat16, enabled=bfloat16)

        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)

        # Muon trains any convolutions' filters, and AdamW trains the other parameters.
        filters = [parameter for parameter in model.parameters() if parameter.ndim == 4]
        others = [parameter for parameter in model.parameters() if parameter.ndim != 4]
        adamw = torch.optim.AdamW(others, lr=0.0, weight_decay=weight_decay, fused=True)
        self.optimisers = [adamw, Muon(filters, lr=0.0, weight_decay=weight_decay)] if filters else [adamw]

        # A step at rate 0 makes AdamW allocate its moments, so that a checkpoint has tensors to fill.
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        adamw.step()
        states = [state for optimiser in self.optimisers for state in optimiser.state.values()]
        self._moments = [tensor for state in states for tensor in state.values()]

        self.computation = Computation(name)
        self.computation.state |= self.model.state_dict(prefix="model.") | self.average.state_dict(prefix="average.")
        self.computation.state |= {f"moment.{index}": tensor for index, tensor in enumerate(self._moments)}
        self.updates_done = self.computation.register("updates_done", torch.zeros((), dtype=torch.int64))
        self.priorities = self.computation.register("priorities", torch.ones(message.sent))
        self.reset()

        # Estimate the time of a forward pass on one core, from an overhead and the operations that one row takes.
        with FlopCounterMode(display=False) as counter:
            self.average(message.inputs[:1].to(self.device))
        self.seconds_per_row = 1e-6 + counter.get_total_flops() / 1e11

    def reset(self) -> None:
        """Clear the optimisers' moments, and start the average of the weights afresh."""
        for tensor in (self.updates_done, *self._moments):
            tensor.zero_()

    def plan_training(
        self,
        *,
        known: int,
        updates: float,
        anneal: bool,
        before_update: Callable[[float, Generator], Tensor | float] = lambda *_: 0.0,
    ) -> None:
        """Add steps that train on the first ``known`` labels, for so many updates, rounded up.

        With ``anneal``, the learning rate falls linearly to 0 over the second half of those updates. ``before_update``
        is given the fraction of training done. It may change the model, and returns a penalty in nats per label.
        """
        total = math.ceil(updates)

        def train(span: slice, generator: Generator) -> None:
            for update in range(span.start, span.stop):
                fraction_done = update / total
                lr = self.lr * min(1, 2 - 2 * fraction_done) if anneal else self.lr
                penalty = before_update(fraction_done, generator)
                self._update(known, lr, penalty, generator)

        # An update takes a millisecond of overhead, and the time of about three forward passes.
        update_seconds = 1e-3 + 3 * self.batch_size * self.seconds_per_row
        for span in spans(0, total, UPDATES_PER_STEP):
            self.computation.add(partial(train, span), seconds=(span.stop - span.start) * update_seconds)

    def plan_prediction(self, logits: Tensor, rows: slice = slice(None)) -> None:
        """Add steps that fill ``logits[rows]`` with the predictions for those rows of the message."""
        start, stop, _ = rows.indices(len(logits))

        def fill(span: slice, generator: Generator) -> None:
            # Any batch normalisation of the averaged model first gets the statistics of undistorted inputs.
            if span.start == start:
                sample = torch.randint(self.message.sent, (BATCH_NORM_ROWS,), generator=generator)
                with self._precision():
                    swa_utils.update_bn([self.message.inputs[sample]], self.average, self.device)
            logits[span] = self.predict(self.message.inputs[span])

        for span in spans(start, stop, ROWS_PER_STEP):
            self.computation.add(partial(fill, span), seconds=(span.stop - span.start) * self.seconds_per_row)

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Tensor:
        """Return the averaged model's logits (row, class), on the CPU."""
        logits = torch.empty(len(inputs), self.message.classes)
        for batch, out in zip(inputs.split(ROWS_PER_PASS), logits.split(ROWS_PER_PASS), strict=True):
            # Torch compiles and keeps kernels for every batch size that it meets, so repeat rows up to a power of 2.
            padded_size = 2 ** math.ceil(math.log2(len(batch)))
            padded = batch[torch.arange(padded_size) % len(batch)]
            out.copy_(self._forward(self.average, padded)[: len(batch)])
        return logits

    def _forward(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Return a model's logits in float32."""
        with self._precision():
            return model(inputs.to(self.device)).float()

    def _update(self, known: int, lr: float, penalty: Tensor | float, generator: Generator) -> None:
        """Take one step of the optimisers, on a batch drawn from the first ``known`` labels."""
        # Draw a batch.
        if self.prioritised:
            rows = torch.multinomial(self.priorities[:known], self.batch_size, replacement=True, generator=generator)
        else:
            rows = torch.randint(known, (self.batch_size,), generator=generator)
        inputs = self.message.inputs[rows]
        labels = self.message.labels[rows].to(self.device)
        if self.distortion and self.message.has_images:
            inputs = distort(inputs, self.distortion, generator)

        # Follow the gradient.
        losses = functional.cross_entropy(self._forward(self.model, inputs), labels, reduction="none")
        self.model.zero_grad()
        (losses.mean() + penalty).backward()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = lr
            optimiser.step()

        # Move the average towards the new weights.
        rate = AVERAGE_POWER / (int(self.updates_done) + AVERAGE_POWER)
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), rate)
        self.updates_done += 1

        # Move each drawn example's priority halfway to what its loss asks for.
        if self.prioritised:
            difficulty = losses.detach().cpu().clamp(max=1).sqrt()
            self.priorities[rows] = (self.priorities[rows] + PRIORITY_FLOOR + difficulty) / 2


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the device is a CPU with bfloat16 instructions. Emulating them is far slower than float32."""
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep a matrix's singular vectors, and bring its singular values near 1, by the Newton–Schulz iteration."""
    # Each iteration maps a singular value s to a·s + b·s³ + c·s⁵, which lifts small values quickly.
    a, b, c = 3.4445, -4.7750, 2.0315
    matrix = matrix / (matrix.norm() + TINY)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024), which trains convolutions' filters in fewer updates than Adam does.

    It steps along the orthogonalised Nesterov momentum, with a row for each filter, and its weight decay is AdamW's.
    torch.optim.Muon takes only matrices, and multiplies them in bfloat16, which many processors have to emulate.
    """

    def __init__(self, filters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay})
        for weights in self.param_groups[0]["params"]:
            self.state[weights]["momentum"] = torch.zeros_like(weights)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update each layer's filters from their gradient."""
        (group,) = self.param_groups
        for weights in group["params"]:
            momentum = self.state[weights]["momentum"]
            momentum.lerp_(weights.grad, 1 - MOMENTUM)
            look_ahead = weights.grad.lerp(momentum, MOMENTUM)

            # The entries of an orthogonal matrix have a mean square of 1 over its longer side.
            direction = orthogonalised(look_ahead.flatten(1))
            rate = group["lr"] * UPDATE_SIZE * math.sqrt(max(direction.shape))
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(direction.view(weights.shape), alpha=rate)

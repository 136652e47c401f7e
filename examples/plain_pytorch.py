"""The experiment of Shwartz-Ziv & Tishby (2017) in plain PyTorch: python examples/plain_pytorch.py [EPOCHS]

It trains one network for about a minute, and draws its information plane and its gradient SNR in plain_pytorch.png.
``ibrun experiment=tishby_12bit`` computes the same quantities for 50 networks, and much faster.
"""

import sys
from collections.abc import Iterable
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor, nn

from ibrun.datasets.twelve_bit import symmetric

WIDTHS = (12, 10, 7, 5, 4, 3, 2)  # There are 12 input bits, five tanh layers, and a softmax over two classes.
TRAINING_FRACTION = 0.85
BATCH_SIZE = 256
LEARNING_RATE = 0.004
BINS = 30


def forward(layers: list[nn.Linear], x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the logits, and the values T of every layer, with the softmax last."""
    hidden = []
    for layer in layers[:-1]:
        x = layer(x).tanh()
        hidden.append(x)
    logits = layers[-1](x)
    return logits, [*hidden, logits.softmax(dim=1)]


def entropy(rows: Tensor) -> float:
    """Return the entropy in bits of a row that is drawn at random."""
    _, counts = np.unique(rows.numpy(), axis=0, return_counts=True)
    p = counts / len(rows)
    return float(-(p * np.log2(p)).sum())


def information(values: Tensor, y: Tensor) -> tuple[float, float]:
    """Return I(X;T) and I(T;Y) in bits, where T is a layer's values in equal bins on [−1, 1]."""
    t = ((values.double() + 1) * BINS / 2).floor().clamp(max=BINS - 1)
    mi_xt = entropy(t)  # T is a function of X, so I(X;T) = H(T).
    mi_ty = entropy(t) + entropy(y) - entropy(torch.column_stack([t, y]))
    return mi_xt, mi_ty


def train_epoch(layers: list[nn.Linear], x: Tensor, y: Tensor, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Take an SGD step on each batch of rows, and return each layer's mean and standard deviation of the gradients."""
    optimizer = torch.optim.SGD(nn.ModuleList(layers).parameters(), LEARNING_RATE)
    gradients = []
    for rows in batches:
        logits, _ = forward(layers, x[rows])
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, y[rows]).backward()
        gradients.append([layer.weight.grad for layer in layers])
        optimizer.step()

    # Over the batches' gradients g of a layer's weights, mean = ‖avg g‖ and std = √(avg ‖g − avg g‖²).
    by_layer = [torch.stack(of_layer) for of_layer in zip(*gradients, strict=True)]
    mean = torch.stack([g.mean(dim=0).norm() for g in by_layer])
    std = torch.stack([g.std(dim=0, correction=0).norm() for g in by_layer])
    return mean, std


def main(epochs: int) -> None:
    """Train one network, measure it at log-spaced epochs, and draw the results."""
    # The inputs are all 4096 patterns of 12 bits, so information is computed on the true distribution.
    torch.manual_seed(0)
    data = symmetric()
    x = torch.tensor(data.inputs)
    y = torch.tensor(data.labels, dtype=torch.int64)
    sample = torch.randperm(len(x))[: round(TRAINING_FRACTION * len(x))]

    # The weights start from a normal distribution with σ = 1/√fan_in, truncated at 2σ.
    layers = [nn.Linear(fan_in, fan_out) for fan_in, fan_out in pairwise(WIDTHS)]
    for layer in layers:
        sigma = layer.in_features**-0.5
        nn.init.trunc_normal_(layer.weight, std=sigma, a=-2 * sigma, b=2 * sigma)
        nn.init.zeros_(layer.bias)

    # Train, and measure every layer from time to time.
    measured_epochs = np.unique(np.geomspace(1, epochs, 150).round())
    plane = []  # (epoch, layer, 2)
    snr = []  # (epoch, layer)
    for epoch in range(1, epochs + 1):
        batches = sample[torch.randperm(len(sample))].split(BATCH_SIZE)
        mean, std = train_epoch(layers, x, y, batches)
        if epoch in measured_epochs:
            with torch.no_grad():
                _, values = forward(layers, x)
            plane.append([information(of_layer, y) for of_layer in values])
            snr.append((mean / std).tolist())

    # Each layer traces a path through the information plane. The SNR falls as drift gives way to diffusion.
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for mi_xt, mi_ty in np.transpose(plane, (1, 2, 0)):
        left.plot(mi_xt, mi_ty, color="lightgrey", zorder=0)
        points = left.scatter(mi_xt, mi_ty, c=measured_epochs, s=12, cmap="plasma")
    left.set(xlabel="I(X;T) (bits)", ylabel="I(T;Y) (bits)", title=f"One network, {BINS} bins")
    figure.colorbar(points, label="Epoch")
    right.set_prop_cycle(color=plt.colormaps["viridis"](np.linspace(0, 0.9, len(layers))))
    right.loglog(measured_epochs, snr)
    right.set(xlabel="Epoch", ylabel="Gradient SNR (mean / std)")
    right.legend([f"layer {number}" for number in range(1, len(layers))] + ["output"])
    figure.savefig("plain_pytorch.png", dpi=150)


if __name__ == "__main__":
    torch.set_num_threads(1)  # The network is too small to gain from more threads.
    main(epochs=int(sys.argv[1]) if len(sys.argv) > 1 else 3000)

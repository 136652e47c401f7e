"""Models such as users bring, and slow plain references for what is measured of them."""

import copy
from collections import Counter

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def mlp(*tail, activation=nn.Tanh, outputs=3):
    return nn.Sequential(nn.Linear(4, 6), activation(), nn.Linear(6, outputs), *tail)


def table(rows=48, classes=3):
    return torch.randn(rows, 4), torch.arange(rows) % classes


class Function(nn.Module):
    """A module whose forward method is ``function(self, *inputs)``, with the given parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs, **keywords):
        return self.function(self, *inputs, **keywords)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU(True)
        )

    def forward(self, x):
        return functional.relu(x + self.branch(x))


def resnet():
    stages = nn.Sequential(nn.Sequential(Residual(5), Residual(5)), nn.Sequential(Residual(5)))
    return Function(
        lambda m, x: m.fc(m.stages(m.relu(m.stem(x))).mean((2, 3))),
        stem=nn.Conv2d(2, 5, 1),
        relu=nn.ReLU(),
        stages=stages,
        fc=nn.Linear(5, 3),
    )


class Transformer(nn.Module):
    """Takes (example, position) tokens, of which 0 is padding, and runs sequence first."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens.T), src_key_padding_mask=tokens == 0)[0])


def sentences(rows=24, length=5):
    tokens = torch.randint(1, 9, (rows, length))
    tokens[torch.arange(length) >= torch.randint(1, length + 1, (rows, 1))] = 0
    return tokens, torch.arange(rows) % 3


def flat_gradient(model, loss, parameters=None):
    parameters = list(model.parameters()) if parameters is None else parameters
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([each.to_dense().flatten() for each in gradients]).double().numpy()


def mean_and_spread(gradients):
    """Return ‖avg g‖ and √(avg ‖g − avg g‖²)."""
    return np.linalg.norm(np.mean(gradients, 0)), np.sqrt(np.var(gradients, 0).sum())


def example_statistics(model, x, y, parameters=None, loss=functional.cross_entropy):
    """The statistics of batches of one, each by its own backward pass."""
    pairs = zip(x.split(1), y.split(1), strict=True)
    return mean_and_spread([flat_gradient(model, loss(model(a), b), parameters) for a, b in pairs])


def training_statistics(model, x, y, batch, epochs):
    """The statistics of the batches of several epochs in training mode, at fixed weights."""
    model = copy.deepcopy(model).train()
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(batch)]
    return mean_and_spread([flat_gradient(model, functional.cross_entropy(model(x[r]), y[r])) for r in batches])


def whole(results, name):
    """A gradient statistic of all layers together, at the last epoch."""
    return float(np.sqrt((results[name][0, -1].astype(float) ** 2).sum()))


def entropy_of_rows(rows):
    shares = np.array(list(Counter(map(tuple, np.asarray(rows).tolist())).values())) / len(rows)
    return -(shares * np.log2(shares)).sum()

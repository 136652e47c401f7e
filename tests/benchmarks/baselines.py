"""The ways that people train these ensembles without ibrun. Each returns seconds for the whole job, scaled from a
short run with one single-threaded process on each core."""

import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ibrun.datasets.mnist import Mnist
from ibrun.simd.compiling import compile_kernel, python_kernel
from ibrun.simd.vectors import LANES, FloatPointer, Variable, loop
from ibrun.threads import thread_count


@dataclass(frozen=True)
class Workload:
    widths: tuple = (10, 7, 5, 4, 3)
    channels: tuple = ()  # convolutions before the dense layers, on square images of one channel
    features: int = 12
    classes: int = 2
    examples: int = 3482
    batch: int = 256
    activation: str = "tanh"
    dropout: float = 0.0
    batch_norm: bool = False
    optimizer: str = "sgd"
    momentum: float = 0.0
    schedule: str = "constant"
    label_noise: float = 0.0
    repeats: int = 50
    epochs: int = 10_000
    mnist: Path | None = None  # a folder with MNIST, whose images then replace the random bits

    @property
    def sizes(self):
        """The dense layers' input, and their widths."""
        side = self.side
        for _ in self.channels:
            side = math.ceil(side / 2)
        return (self.channels[-1] * side**2 if self.channels else self.features, *self.widths, self.classes)

    @property
    def side(self):
        return math.isqrt(self.features)

    @property
    def lr(self):
        return 0.004 if self.optimizer == "sgd" else 0.0004

    def data(self):
        """MNIST, or random bits with a rule to learn."""
        if self.mnist:
            images = Mnist(root=self.mnist).read()
            return images.inputs[: self.examples], images.labels[: self.examples]

        rng = np.random.default_rng(0)
        inputs = rng.integers(2, size=(self.examples, self.features)).astype(np.float32)
        labels = ((inputs - 0.5) @ rng.normal(size=(self.features, self.classes))).argmax(1)
        return inputs, (labels + (rng.random(self.examples) < self.label_noise)) % self.classes


def seconds_per_call(function, budget):
    """The fastest of three stretches that share the budget, after a call to warm up."""
    function()
    best = math.inf
    for _ in range(3):
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < budget / 3:
            function()
            calls += 1
        best = min(best, (time.perf_counter() - start) / calls)
    return best


def plain_epoch(work, budget, device="cpu", compiled=False):
    """Seconds for one epoch of one network: nn.Sequential, torch.optim, and tensors indexed directly."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    x, y = (torch.as_tensor(array, device=device) for array in work.data())
    activations = (nn.Tanh, nn.ReLU, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU)
    activation = {kind.__name__.lower(): kind for kind in activations}[work.activation.replace("_", "")]
    model = nn.Sequential()
    if work.channels:
        model.append(nn.Unflatten(1, (1, work.side, work.side)))
        for inputs, channels in pairwise((1, *work.channels)):
            model.extend([nn.Conv2d(inputs, channels, 5, stride=2, padding=2), activation()])
        model.append(nn.Flatten())
    for inputs, units in pairwise(work.sizes[:-1]):
        model.append(nn.Linear(inputs, units))
        if work.batch_norm:
            model.append(nn.BatchNorm1d(units))
        model.append(activation())
        if work.dropout:
            model.append(nn.Dropout(work.dropout))
    model.append(nn.Linear(*work.sizes[-2:])).to(device)
    if compiled:
        model.compile(dynamic=False)

    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[work.optimizer]
    optimizer = kind(model.parameters(), work.lr, **({"momentum": work.momentum} if work.momentum else {}))

    # The schedule moves once an epoch here, which costs the plain loop next to nothing.
    scheduler = None
    if work.schedule == "cosine":
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, work.epochs)
    elif work.schedule == "step":
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [work.epochs // 2, work.epochs * 3 // 4])

    def epoch():
        for rows in torch.randperm(len(x), device=device).split(work.batch):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            optimizer.step()
        if scheduler:
            scheduler.step()
        loss.item()

    return seconds_per_call(epoch, budget)


def compiled_epoch(work, budget):
    """The plain loop, with its model under torch.compile."""
    return plain_epoch(work, budget, compiled=True)


def peak_multiply_adds(_, budget):
    """One core's multiply-adds a second, from a loop of nothing else."""
    steps, chains = 10**7, 12

    def write(builder, address, *_):
        memory = FloatPointer.at(builder, address)
        offsets = range(0, chains * LANES, LANES)
        factor = memory.load()
        totals = Variable(memory.load(offsets))
        with loop(builder, steps):
            totals.value = factor.fma(factor, totals.value)
        memory.store(totals.value, offsets)

    memory = np.zeros(chains * LANES, np.float32)
    kernel = python_kernel(compile_kernel(write, variant="peak"))
    return steps * chains * LANES / seconds_per_call(lambda: kernel(memory.ctypes.data, 0, 0, 0, 0, 0), budget)


def jax_epoch(work, budget):
    """Seconds for one epoch of one network: vmap and scan over SGD steps, with activations as [unit][example] and no
    reshuffling."""
    import jax
    import jax.numpy as jnp

    networks, whole = math.ceil(work.repeats / thread_count()), work.examples // work.batch * work.batch
    inner = 20 if max(work.widths) < 32 else 1  # epochs in a call, so that calling costs nothing
    rng, (inputs, labels) = np.random.default_rng(0), work.data()
    table = np.stack([rng.permutation(np.c_[inputs, np.eye(work.classes)[labels]]).T for _ in range(networks)])
    batches = jnp.array(table[..., :whole].reshape(networks, table.shape[1], -1, work.batch).transpose(2, 0, 1, 3))
    rest = jnp.array(table[..., whole:])
    state = [
        (jnp.array(rng.normal(0, a**-0.5, (networks, b, a))), jnp.zeros((networks, b, 1)))
        for a, b in pairwise(work.sizes)
    ]

    def loss(layers, batch):
        h = batch[: work.features]
        for w, b in layers[:-1]:
            h = jnp.tanh(w @ h + b)
        return -(batch[work.features :] * jax.nn.log_softmax(layers[-1][0] @ h + layers[-1][1], axis=0)).sum(0).mean()

    def step(layers, batch):
        return jax.tree.map(lambda p, g: p - work.lr * g, layers, jax.vmap(jax.grad(loss))(layers, batch)), None

    def epoch(layers, _):
        return step(jax.lax.scan(step, layers, batches)[0], rest)

    train = jax.jit(lambda layers: jax.lax.scan(epoch, layers, length=inner)[0])
    return seconds_per_call(lambda: jax.block_until_ready(train(state)), budget) / inner / networks


def _pinned(core, epoch, work, budget):
    thread_count()  # remembered before this process is confined to one core
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    return epoch(work, budget)


def on_every_core(function, work, budget):
    """The mean result of a process on each core that the job can use, all at once."""
    cores = min(thread_count(), work.repeats)
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(_pinned, core, function, work, budget) for core in range(cores)]
        return float(np.mean([future.result() for future in futures]))


def whole_job(epoch, work, budget=6.0):
    """Scale a function such as ``plain_epoch`` to the whole job. Start-up and compiling are left out."""
    return on_every_core(epoch, work, budget) * math.ceil(work.repeats / thread_count()) * work.epochs

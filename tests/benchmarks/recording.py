"""What measuring a user's model costs: python tests/benchmarks/recording.py record | resnet DATA | distilbert DATA

``record`` sets one record of a ResNet beside an epoch of its training. The others set ``ibrun.measure`` beside the
forward pass, for the networks and data of examples/pretrained_layers.py.
"""

import resource
import runpy
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from torch import nn
from torch.nn import functional

import ibrun


class Block(nn.Module):
    def __init__(self, inputs, channels):
        super().__init__()
        stride = channels // inputs
        self.branch = nn.Sequential(
            nn.Conv2d(inputs, channels, 3, stride, 1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, 1, 1, bias=False),
            nn.BatchNorm2d(channels),
        )
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(inputs, channels, 1, stride)

    def forward(self, x):
        return functional.relu(self.skip(x) + self.branch(x))


def resnet_20():
    widths = [16] * 4 + [32] * 3 + [64] * 3
    stem = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()
    blocks = [Block(widths[i], widths[i + 1]) for i in range(9)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def timed(work):
    """Return the seconds on the clock and of the processor."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return torch.tensor([time.perf_counter() - wall, time.process_time() - cpu])


def report(name, seconds, baseline, unit):
    wall, cpu = seconds / baseline
    print(f"{name}: {seconds[0]:.1f} s, {wall:.2f} {unit} ({seconds[1]:.1f} CPU s, {cpu:.2f} {unit})")


def record(rows=1024, batch=128):
    model = resnet_20()
    x, y = torch.randn(rows, 3, 32, 32), torch.randint(10, (rows,))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def epoch(order):
        for some in order.split(batch):
            optimizer.zero_grad()
            functional.cross_entropy(model(x[some]), y[some]).backward()
            optimizer.step()

    epoch(torch.arange(batch))
    plain = timed(lambda: epoch(torch.randperm(rows)))
    with tempfile.TemporaryDirectory() as folder:
        recorder = ibrun.Recorder(model, (x, y), batch_size=batch, optimizer=optimizer, data="train", output=folder)
        report("the first record", timed(lambda: recorder.record(0)), plain, "epochs")
        report("an epoch with optimizer=", timed(lambda: epoch(torch.randperm(rows))), plain, "epochs")
        report("a later record", timed(lambda: recorder.record(1)), plain, "epochs")


def one_look(network, data, **arguments):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pretrained_layers.py"))
    model, loader = example["NETWORKS"][network](data)

    # The forward pass is timed on every tenth batch, where there are many.
    stride = 10 if len(loader) > 100 else 1
    batches = [inputs for number, (inputs, _) in enumerate(loader) if number % stride == 0]

    @torch.no_grad()
    def forward(some):
        for inputs in some:
            model(inputs) if torch.is_tensor(inputs) else model(**inputs)

    forward(batches[:1])
    plain = timed(lambda: forward(batches)) * len(loader) / len(batches)
    batches.clear()

    before = psutil.Process().memory_info().rss
    report("measure", timed(lambda: ibrun.measure(model, loader, **arguments)), plain, "forward passes")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory: {peak / 1e9:.2f} GB, which is {(peak - before) / 1e9:.2f} GB beyond the model and data")


if __name__ == "__main__":
    record() if sys.argv[1] == "record" else one_look(*sys.argv[1:])

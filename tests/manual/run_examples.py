"""Run the manual's commands and Python examples in miniature: python tests/manual/run_examples.py [PAGE ...]

The examples of one page run in order, in a folder of their own. MNIST is replaced by a few random images. Blocks
that need other packages or a download are fenced as ``py``, and do not run.
"""

import contextlib
import io
import os
import re
import shlex
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from ibrun.cli.main import run
from ibrun.options.settings import flatten

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(?P<kind>sh|python|yaml)\n(?P<text>.*?)^```", re.M | re.S)
FILE = re.compile(r"# (mine/\S+)\n")

# Each of these replaces a command's own value, if its task takes the key.
MINIATURE = {
    "epochs": "3",
    "repeats": "2",
    "measure.points": "2",
    "coding.effort": "0.002",
    "certificate.effort": "0.002",
    "bounds.sizes": "[8]",
    "bounds.pair_draws": "2",
    "bounds.coin_draws": "10",
    "bounds.games": "1",
    "bounds.game_networks": "8",
}


def make_data():
    """Write the data files that the pages take for granted."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(150, 4)).round(2), columns=list("abcd"))
    table.assign(species=np.repeat(["setosa", "versicolor", "virginica"], 50)).to_csv("iris.csv", index=False)

    Path("images").mkdir()
    for split, count in (("train", 400), ("t10k", 100)):
        pixels = generator.integers(256, size=count * 784, dtype=np.uint8)
        labels = (np.arange(count) % 10).astype(np.uint8)
        header = np.array([2051, count, 28, 28], ">i4").tobytes()
        Path(f"images/{split}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
        Path(f"images/{split}-labels-idx1-ubyte").write_bytes(
            np.array([2049, count], ">i4").tobytes() + labels.tobytes()
        )


def call(words):
    """Run a command line, and return its status and all that it printed."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = run(words)
    return status, printed.getvalue(), errors.getvalue()


def in_miniature(words):
    """Check the command as it is printed, and return a small one that needs no download and no cluster."""
    if {"plot", "measure", "compare", "--help", "--cfg"} & set(words):
        return words
    status, printed, errors = call([*words, "--cfg"])
    assert status == 0, errors
    if "paper" in words:  # the tests run it in miniature
        return [*words, "--cfg"]

    jobs = [flatten(settings) for settings in yaml.safe_load_all(printed)]
    keys = {key: value for key, value in MINIATURE.items() if all(key in job for job in jobs)}
    if any(job.get("dataset.name") in ("mnist", "fashion_mnist") for job in jobs):
        keys["dataset.root"] = "images"
    if len(words) == 1:  # later examples read the folder that is named after the experiment
        keys["output"] = f"outputs/{words[0].partition('=')[2]}"
    words = [word for word in words if word.partition("=")[0] not in keys and not word.startswith("hydra")]

    # A task refuses a key that its other settings leave idle.
    while True:
        small = [*words, *(f"{key}={value}" for key, value in keys.items())]
        errors = call([*small, "--cfg"])[2]
        idle = [key for key in keys if f"{key} has no effect" in errors]
        if not idle:
            return small
        del keys[idle[0]]


def run_commands(text):
    """Run each ibrun command of a shell block."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["ibrun"]:
            status, _, errors = call(in_miniature(words[1:]))
            assert status == 0, f"{line}\n{errors}"


def run_page(page):
    """Run a page's examples, and return how many there were."""
    make_data()
    names = {"__name__": "example"}
    blocks = list(BLOCK.finditer(page.read_text("utf-8")))
    for block in blocks:
        file = FILE.match(block["text"])
        if file:
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(block["text"][file.end() :], "utf-8")
        elif block["kind"] == "sh":
            run_commands(block["text"])
        elif block["kind"] == "python":
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(block["text"], page.name, "exec"), names)
    return len(blocks)


def main():
    pages = [Path(name).absolute() for name in sys.argv[1:]] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    failed = 0
    for page in pages:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["IBRUN_CACHE"] = str(Path(folder) / "iris.csv" / "none")  # so that a download cannot start
            try:
                print(f"{page.name}: {run_page(page)} examples ran in {time.perf_counter() - start:.0f} s", flush=True)
            except Exception:
                failed += 1
                print(f"{page.name} FAILED\n{traceback.format_exc()}", flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()

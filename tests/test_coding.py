"""Whole codes on small datasets: they compress, they are valid, and they resume."""

import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ibrun.coding import computation, trainer
from ibrun.coding.describe import describe
from ibrun.coding.run import rows_to_send
from ibrun.coding.task import CODES, CodingSettings
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError

ALL = CodingSettings(effort=0.05, ensemble=1, subspace=20)
ONLINE = ["doubling", "switch", "self_switch", "prequential"]
SENT = 40


def blobs(count, classes=3):
    """Well-separated clusters far from the origin, and one constant feature."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=count)
    inputs = 1000 + 4 * one_hot(labels, classes + 1) + rng.normal(size=(count, classes + 1))
    inputs[:, -1] = 7
    return Dataset(inputs.astype(np.float32), one_hot(labels, classes), tuple(map(str, range(classes))))


def bars(count=50):
    """Two-channel images of a horizontal or a vertical bar."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=count)
    images = rng.random((count, 2, 7, 9), dtype=np.float32) / 10
    images[labels == 0, :, 3, :] = 1
    images[labels == 1, :, :, 4] = 1
    return Dataset(images.reshape(count, -1), one_hot(labels, 2), ("across", "down"), image_shape=(2, 7, 9))


def send(data, sent, scratch, progress=lambda _: None, seed=0, **settings):
    return describe(data, np.arange(sent), replace(ALL, **settings), seed, "cpu", Path(scratch), progress)


def bits_by_candidate(code):
    """Return the bits (candidate, label) of a switch, or those of any other code as its only candidate."""
    return code.switching.bits if code.switching else code.label_bits[None]


def assert_same(codes, expected):
    for name, code in codes.items():
        np.testing.assert_equal(vars(code) | {"switching": None}, vars(expected[name]) | {"switching": None}, name)


@pytest.fixture(scope="module")
def bar_codes(tmp_path_factory):
    return send(bars(), SENT, tmp_path_factory.mktemp("bars"))


def test_codes_compress_labels_that_the_inputs_predict(tmp_path):
    fractions = []
    codes = send(blobs(700), 600, tmp_path, fractions.append, effort=0.3)
    assert list(codes) == list(CODES)
    uniform = codes.pop("uniform")
    two_part = codes.pop("two_part")
    assert (uniform.bits, uniform.test_accuracy) == pytest.approx((600 * math.log2(3), 1 / 3))
    assert two_part.model_bits == 32 * (5 * 32 + 33 * 32 + 33 * 3)
    assert codes.pop("compression").bits < two_part.bits / 10
    for name, code in codes.items():
        assert code.bits < uniform.bits, name
        assert code.test_accuracy > 0.9, name
    assert min(codes, key=lambda name: codes[name].bits) == "prequential"
    assert 0 < codes["prequential"].weight_information < codes["prequential"].bits
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_no_code_beats_uniform_on_random_labels(tmp_path):
    data = replace(blobs(300), targets=one_hot(np.random.default_rng(1).integers(3, size=300), 3))
    codes = send(data, 300, tmp_path, effort=0.2)
    for name, code in codes.items():
        assert code.bits >= 0.999 * codes["uniform"].bits, name
        assert math.isnan(code.test_accuracy)


def test_copies_of_sent_inputs_do_not_raise_the_accuracy_on_noise(tmp_path):
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.normal(size=(150, 30)).astype(np.float32), 4, axis=0)
    labels = np.repeat(rng.integers(2, size=150), 4)
    data = Dataset(inputs, one_hot(labels, 2), ("no", "yes"))
    rows = rows_to_send(data, 300, seed=0)

    config = {"codes": ["doubling"], "effort": 0.5}
    code = describe(data, rows, config, 0, "cpu", tmp_path, lambda _: None)["doubling"]

    assert code.final_bits < 0.2 * len(rows)  # the network has learned the sent labels by heart
    assert code.test_accuracy == pytest.approx(0.5, abs=0.15)  # with the copies it would be near 0.95


def test_there_is_no_accuracy_where_every_input_was_sent(tmp_path):
    once = blobs(30)
    twice = Dataset(np.tile(once.inputs, (2, 1)), np.tile(once.targets, (2, 1)), once.classes)
    for code in send(twice, 30, tmp_path, codes=["uniform", "doubling"]).values():
        assert math.isnan(code.test_accuracy)


@pytest.mark.parametrize("cut", [20, 35])
def test_future_labels_change_no_earlier_prediction(tmp_path, bar_codes, cut):
    data = bars()
    data.targets[cut:] = data.targets[cut:, ::-1]
    for name, code in send(data, SENT, tmp_path, codes=ONLINE).items():
        old = bits_by_candidate(bar_codes[name])
        new = bits_by_candidate(code)
        np.testing.assert_array_equal(new[:, :cut], old[:, :cut], name)
        # Label `cut` was flipped under an unchanged prediction, so its two probabilities sum to 1.
        np.testing.assert_allclose(2 ** -new[:, cut] + 2 ** -old[:, cut], 1, err_msg=name)
        assert (new[:, cut:] != old[:, cut:]).any()


def test_no_length_depends_on_test_labels_threads_or_the_other_codes(tmp_path, bar_codes):
    data = bars()
    data.targets[SENT:] = data.targets[SENT:, ::-1]
    threads = torch.get_num_threads()
    generator = torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        codes = send(data, SENT, tmp_path, codes=["prequential", "variational", "subspace", "compression"])
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(torch.get_rng_state(), generator)
    for name, code in codes.items():
        assert code.bits == bar_codes[name].bits
        assert code.test_accuracy == pytest.approx(1 - bar_codes[name].test_accuracy)


@pytest.mark.skipif(not trainer.has_native_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
def test_float32_gives_nearly_the_length_of_bfloat16(tmp_path, bar_codes, monkeypatch):
    monkeypatch.setattr(trainer, "has_native_bfloat16", lambda _: False)
    code = send(bars(), SENT, tmp_path, codes=["doubling"])["doubling"]
    assert code.bits != bar_codes["doubling"].bits
    assert code.bits == pytest.approx(bar_codes["doubling"].bits, rel=0.05)


@pytest.mark.parametrize("image_shape", [None, (1, 1, 1)])
def test_one_label_costs_at_least_the_uniform_length(tmp_path, image_shape):
    data = Dataset(np.zeros((2, 1), np.float32), one_hot(np.arange(2), 4), tuple("abcd"), image_shape=image_shape)
    for name, code in send(data, 1, tmp_path).items():
        assert 2 - 1e-6 <= code.bits < math.inf, name


@pytest.mark.parametrize("rows", [[], [0, 0], [-1], [5], [0.5]])
def test_bad_rows_are_refused(tmp_path, rows):
    with pytest.raises(UserError, match="row"):
        describe(blobs(5), np.array(rows), ALL, 0, "cpu", tmp_path, print)


def test_one_class_is_refused(tmp_path):
    with pytest.raises(UserError, match="one class"):
        send(blobs(5, classes=1), 5, tmp_path)


def test_damaged_and_foreign_checkpoints_are_ignored(tmp_path, bar_codes):
    codes = ["variational", "two_part"]
    other = send(bars(), SENT, tmp_path, seed=1, codes=codes)
    assert other["variational"].bits != bar_codes["variational"].bits
    damaged = tmp_path / "two_part.npz"
    damaged.write_bytes(damaged.read_bytes()[:1000])
    assert_same(send(bars(), SENT, tmp_path, codes=codes), bar_codes)


def test_every_step_can_start_from_a_checkpoint(tmp_path, bar_codes, monkeypatch):
    """Each call plans anew and takes three steps of each computation, so any state left unsaved changes a number."""
    saved = {}

    def rebuilt_often(stages, seed, scratch, identity, progress):
        for stage in stages:
            for planned in stage:
                if planned.name in saved:
                    planned.restore(saved[planned.name])
                for _ in planned.steps[planned.steps_done :][:3]:
                    planned.advance(seed)
                saved[planned.name] = {name: np.array(value) for name, value in planned.arrays().items()}
                unfinished.append(planned.steps_done < len(planned.steps))
            if any(unfinished):
                return

    monkeypatch.setattr("ibrun.coding.describe.run_computations", rebuilt_often)
    threads = torch.get_num_threads()
    unfinished = [True]
    torch.set_num_threads(1)
    try:
        while any(unfinished):
            unfinished.clear()
            codes = send(bars(), SENT, tmp_path)
    finally:
        torch.set_num_threads(threads)
    assert_same(codes, bar_codes)


def test_an_interruption_stops_the_other_threads(tmp_path):
    endless = computation.Computation("endless")
    for _ in range(1000):
        endless.add(lambda _: taken.append(time.sleep(0.01)))
    taken = []

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        computation.run_computations([[endless]], 0, tmp_path, "", interrupt)
    assert len(taken) < 1000


KILLED = """
import os, signal, sys
from ibrun.runner.checkpoint import Checkpoint
from test_coding import SENT, bars, send

def save_and_die(checkpoint, state, save=Checkpoint.save):
    save(checkpoint, state)
    if "priorities" in state and state["steps_done"] == 3:  # the one network's third step
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.due = True
Checkpoint.save = save_and_die
send(bars(), SENT, sys.argv[1], codes=["prequential"])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_killed_job_resumes_and_ends_with_the_same_numbers(tmp_path, bar_codes, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=Path(__file__).parent, check=False)
    assert killed.returncode == -signal.SIGKILL
    taken = []
    seeded = computation.seeded
    monkeypatch.setattr(computation, "seeded", lambda *key: taken.append(key[1:]) or seeded(*key))
    assert_same(send(bars(), SENT, tmp_path, codes=["prequential"]), bar_codes)
    assert min(step for name, step in taken if name == "replay_0") == 4

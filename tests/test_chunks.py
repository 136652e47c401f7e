"""The length of the chunks into which long work is cut."""

from types import SimpleNamespace

import pytest

from ibrun.progress import progress_bar
from ibrun.runner import checkpoint
from ibrun.simd.compiling import inlined


@pytest.mark.parametrize(("networks", "seconds"), [(1, 1), (50, 1), (100, 2), (100_000, 3)])
def test_a_chunk_lengthens_with_the_ensemble_up_to_a_limit(monkeypatch, networks, seconds):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    chunk_size = checkpoint.ChunkSize(networks=networks)
    for _ in range(6):
        with chunk_size.timing(chunk_size.items):
            clock.now += chunk_size.items / 1024
    assert chunk_size.items == seconds * 1024


def test_the_progress_line_says_once_in_a_log_that_it_waits_for_the_compiler(capsys):
    with progress_bar(1, "running") as bar:
        assert inlined(lambda: 1)() + inlined(lambda: 2)() == 3
        assert not bar.postfix
    assert capsys.readouterr().err.count("compiling for this processor") == 1

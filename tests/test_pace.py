"""The length of the stretches into which long work is cut."""

from types import SimpleNamespace

import pytest

from ibrun.runner import loop


@pytest.mark.parametrize(("networks", "seconds"), [(1, 0.5), (50, 0.5), (200, 2), (100_000, 3)])
def test_a_stretch_lengthens_with_the_ensemble_up_to_a_limit(monkeypatch, networks, seconds):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    pace = loop.Pace(networks=networks)
    for _ in range(6):
        with pace.timing(pace.items):
            clock.now += pace.items / 1024
    assert pace.items == seconds * 1024

"""``ibrun.run``: a command, called from a program or a notebook whose state it leaves as it was."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from hydra import version as hydra_version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime

from ibrun.cli.arguments import TEXT_KEYS
from ibrun.cli.compose import all_keys
from ibrun.cli.main import dispatch
from ibrun.cli.plan import DEFAULT_EXPERIMENT
from ibrun.errors import JobsFailed, UserError
from ibrun.options.building import SHIPPED, options_in
from ibrun.options.settings import as_typed
from ibrun.results.index import read_index
from ibrun.results.load import load
from ibrun.threads import prepare_environment, thread_count
from ibrun.training.devices import usual_torch_settings

_running = threading.RLock()  # Hydra, sys.path and torch's settings belong to the whole process, so calls take turns
_is_forked = False


def run(*words: str | Path, config_dir: str | Path | None = None, **keys: Any) -> Any:
    """Do what the ``ibrun`` command does with these words, and return the results as ``ibrun.load`` does.

    The same call again reuses what has finished. Several experiments with sweeps of their own, as in
    ``ibrun.run("paper")``, give a dict of results by experiment. Calls from several threads run one after another.

    Args:
        words: The words of a command line, one to an argument, with no quoting for the shell.
        config_dir: A folder with configs and code of your own, as ``--config-dir``.
        keys: Keys as Python values. A dict holds a group's keys. A list sweeps a key, unless the key takes a list.

    Raises:
        UserError: For bad input, before anything trains.
        JobsFailed: If any job failed. The others have finished by then, and ``ibrun.load`` opens them.

    Example:
        ``ibrun.run("experiment=tishby_12bit", architecture={"depth": [1, 3]}, epochs=500, output="out")``
    """
    arguments = [*map(str, words), *as_words(keys)] or [f"experiment={DEFAULT_EXPERIMENT}"]
    if config_dir is not None:
        arguments.append(f"--config-dir={config_dir}")

    if "torch" not in sys.modules:  # once it has loaded, the variables would reach only the caller's other programs
        prepare_environment()
    with _running, _own_hydra(), _keeping_thread_limit(), usual_torch_settings():
        if _is_forked:
            _use_one_core()
        outcome = dispatch(arguments)

    if outcome.failures:
        raise JobsFailed("\n".join(outcome.failure_lines()), outcome.failures)
    if outcome.folder is None:
        return None

    experiments = [sweep.experiment for sweep in read_index(outcome.folder).sweeps]
    if len(experiments) == 1:
        return load(outcome.folder)
    return {name: load(outcome.folder, name) for name in experiments}


def as_words(keywords: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield ``key=value`` for each keyword. A dict holds a group's keys, among which "name" chooses its option.

    Keywords become text because the output folder records a command line that repeats the run.
    """
    for name, value in keywords.items():
        key = prefix.removesuffix(".") if prefix and name == "name" else f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from as_words(value, f"{key}.")
        else:
            yield f"{key}={_as_text(key, value)}"


def _as_text(key: str, value: Any) -> str:
    """Write a key's value. Text is passed on as if it had been typed, and a list of values is a sweep."""
    value = _plain(key, value)
    if isinstance(value, str):
        looks_like_more = value == "null" or value.startswith(("'", '"'))
        return _quoted(value) if key in TEXT_KEYS and looks_like_more else value
    if isinstance(value, list) and _is_sweep(key, value):
        return ",".join(_as_item(item) for item in value)
    return _as_item(value)


def _plain(key: str, value: Any) -> Any:
    """Turn paths, ranges, tuples and NumPy's values into Python's text, numbers and lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(key, item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise UserError(
        f"{key} cannot be a {type(value).__name__}. Give text, a number, a path or a list; "
        "data goes in a file, and code of your own in the folder of config_dir."
    )


def _is_sweep(key: str, values: list[Any]) -> bool:
    """Say whether a list holds several values of a key, and is not itself one value, as a list of widths is."""
    if any(isinstance(value, list) for value in values):
        return True
    known = all_keys()
    if key in known:
        return "tuple[" not in str(known[key].field.type)
    return key in options_in(SHIPPED)


def _as_item(value: Any) -> str:
    """Write one value, with quotes around text that the grammar would otherwise take apart."""
    if isinstance(value, list):
        return f"[{','.join(_as_item(item) for item in value)}]"
    return _quoted(value) if isinstance(value, str) else as_typed(value)


def _quoted(text: str) -> str:
    """Put text in quotes."""
    return QuotedString(text, Quote.double).with_quotes()


def _after_fork() -> None:
    """Note that this is a forked child, and replace the lock, which a thread of the parent may hold for ever."""
    global _running, _is_forked
    _running = threading.RLock()
    _is_forked = True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _use_one_core() -> None:
    """Limit ibrun and torch to one core. Torch's OpenMP threads cannot be started again after a fork."""
    os.environ["OMP_NUM_THREADS"] = "1"
    thread_count.cache_clear()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Set the caller's use of Hydra aside for a while. Hydra has one set of state for the whole process."""
    Plugins.instance()  # the launchers add their configs to the store as they are found, which happens only once
    store = ConfigStore.instance()
    callers_configs = store.repo
    store.repo = {name: node for name, node in callers_configs.items() if name == "hydra" or name.startswith("_")}

    kinds: tuple[type, ...] = (GlobalHydra, JobRuntime, hydra_version.VersionBase)
    callers = {kind: Singleton._instances.pop(kind) for kind in kinds if kind in Singleton._instances}
    try:
        yield
    finally:
        store.repo = callers_configs
        for kind in kinds:
            Singleton._instances.pop(kind, None)
        Singleton._instances.update(callers)


@contextmanager
def _keeping_thread_limit() -> Iterator[None]:
    """Put back the variable through which a launcher gives its workers one core each."""
    limit = os.environ.get("OMP_NUM_THREADS")
    try:
        yield
    finally:
        os.environ.pop("OMP_NUM_THREADS", None)
        if limit is not None:
            os.environ["OMP_NUM_THREADS"] = limit

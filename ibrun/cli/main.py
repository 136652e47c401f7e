"""The entry point of the command line: ``dispatch`` plans a command and executes it, and ``main`` exits cleanly.

Heavy modules are imported only where they are needed, which keeps start-up quick.
"""

import argparse
import gc
import io
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil

from ibrun.errors import UserError, explain
from ibrun.threads import prepare_environment
from ibrun.version import VERSION

COMMANDS = ("paper", "plot", "measure", "compare")
STOPPED = 130  # the exit status that shells give a command ended by Ctrl-C
GRACE_SECONDS = 1.5  # A stopped command has this long to tidy up by itself.

# Imports make some 300,000 lasting objects, which the garbage collector's default threshold would scan many times.
_ALLOCATIONS_PER_COLLECTION = 10_000

_said = threading.Lock()  # The first thread to report a stop takes this lock.


class Outcome(NamedTuple):
    """What a command left behind."""

    folder: Path | None  # where its results are, if it has any
    failures: dict[str, str]  # the cause of each failure, by the job's folder or the experiment's name

    def failure_lines(self) -> list[str]:
        """Say in a line for each failure what failed, and why."""
        lone_job = self.folder.name if self.folder else ""
        return [f"{lone_job if name == '.' else name} failed: {cause}" for name, cause in self.failures.items()]


def main() -> NoReturn:
    """Run the process's command line, and exit with its status."""
    prepare_environment()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr; a pipe on Windows has no Greek letters
    with _stoppable():
        status = run(sys.argv[1:])

    # Every file is closed, so Python need not search for garbage as it exits. Triton would report that as a leak.
    if "triton" not in sys.modules:
        gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command line. Its status is 0 if done, 1 if a job or a write failed, 2 for bad input, 130 if stopped."""
    try:
        outcome = dispatch(arguments)
    except (UserError, OSError, MemoryError) as error:
        print(f"ibrun: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return STOPPED

    for line in outcome.failure_lines():
        print(f"ibrun: {line}", file=sys.stderr)
    return 1 if outcome.failures else 0


def dispatch(arguments: list[str]) -> Outcome:
    """Find the command among the arguments, and carry it out. ``ibrun.run`` also comes through here."""
    flags = _parse_flags(arguments)
    words: list[str] = flags.words
    command = words.pop(0) if words and words[0] in COMMANDS else "run"
    line = shlex.join(["ibrun", *arguments])

    if flags.version:
        print(f"ibrun {VERSION}")
        return Outcome(None, {})
    if flags.help or (command == "run" and not words and not flags.cfg):
        from ibrun.cli.help import usage

        print(usage(flags.config_dir, command), end="")
        return Outcome(None, {})
    if command == "run" and words and words[0].isalnum():
        raise UserError(f"'{words[0]}' is not a command. Use experiment=NAME, or one of {', '.join(COMMANDS)}.")
    if command in ("plot", "measure") and not words:
        raise UserError(f"ibrun {command} needs a folder of results: ibrun {command} DIR.")

    from ibrun.cli.config_files import opening
    from ibrun.cli.plan import drawing_settings, make_plan, settings_as_yaml

    if command == "compare":
        return _compare(words, line)
    folder = Path(words.pop(0) if command in ("plot", "measure") else "").expanduser()
    if command == "plot":
        settings = drawing_settings("plot", words, also="animate")

        from ibrun.runner.present import redraw

        return Outcome(folder, redraw(folder, settings))

    for_hydra = [word for word in words if word.lstrip("+").startswith(("hydra.", "hydra/"))]
    with opening(flags.config_dir) as files:
        plan = make_plan(files, command, folder, [word for word in words if word not in for_hydra], line)
        if flags.cfg:
            print(settings_as_yaml(plan), end="")
            return Outcome(None, {})

        from ibrun.cli.launchers import make_launcher
        from ibrun.runner.execute import execute

        return Outcome(plan.output, execute(plan, make_launcher(for_hydra, plan.output, flags.config_dir)))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See ibrun --help.")


def _parse_flags(arguments: list[str]) -> argparse.Namespace:
    """Separate the flags, which may stand anywhere, from the other words."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    for names in (("-h", "--help"), ("--version",), ("-m", "--multirun"), ("-c", "--cfg")):
        parser.add_argument(*names, action="store_true")
    parser.add_argument("-cd", "--config-dir", type=lambda text: Path(text).expanduser())

    flags, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        key = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        raise UserError(f"There is no flag {unknown[0]}. Set a key without dashes, as {key}=VALUE; see ibrun --help.")
    if flags.cfg and "job" in flags.words:  # Hydra's own spelling is --cfg job
        flags.words.remove("job")
    return flags


def _compare(words: list[str], line: str) -> Outcome:
    """Compare folders. A job's folder has an equals sign in its name, so a word is a key only if it is no path."""
    from ibrun.cli.plan import drawing_settings

    keys = [word for word in words if "=" in word and not _is_path(word)]
    folders = [Path(word) for word in words if word not in keys]
    if not folders:
        raise UserError("ibrun compare needs folders of results: ibrun compare DIR DIR.")
    chosen = [word for word in keys if word.startswith("experiment=")]
    experiment = chosen[0].removeprefix("experiment=") if chosen else None
    settings = drawing_settings("compare", [word for word in keys if word not in chosen[:1]], also="output")

    from ibrun.compare.comparison import compare_folders

    compare_folders(line, folders, experiment, settings)
    return Outcome(None, {})


def _is_path(word: str) -> bool:
    """Say whether a word with an equals sign names a folder, or was meant to."""
    return os.path.isdir(word) or "/" in word.partition("=")[0]  # noqa: PTH112 (Path.is_dir raises for a long title)


@contextmanager
def _stoppable() -> Iterator[None]:
    """Make sure that Ctrl-C or SIGTERM ends the process and its workers, with the status STOPPED.

    Python raises KeyboardInterrupt wherever the program happens to be. In a ``__del__`` or a callback from C it is
    dropped, and an import may turn it into another error. A second thread therefore ends the process after a grace
    period. That is always safe, because every file that ibrun writes survives ``kill -9``.
    """
    asked = threading.Event()
    report_dropped = sys.unraisablehook

    def interrupt(*_: object) -> None:
        if not asked.is_set():
            asked.set()
            _kill_workers()
            raise KeyboardInterrupt

    def insist() -> None:
        asked.wait()
        time.sleep(GRACE_SECONDS)
        _exit_now()

    def dropped(event: sys.UnraisableHookArgs) -> None:
        if asked.is_set() and event.exc_type is KeyboardInterrupt:
            _exit_now()
        report_dropped(event)

    threading.Thread(target=insist, daemon=True).start()
    sys.unraisablehook = dropped
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a script's background commands ignore Ctrl-C
        signal.signal(signal.SIGINT, interrupt)

    try:
        yield
    except BaseException:
        if not asked.is_set():
            raise
    if asked.is_set():
        _kill_workers()
        _say_stopped()
        sys.exit(STOPPED)


def _say_stopped() -> None:
    """Tell the user, once. This avoids ``sys.stderr``, since the interrupted code may hold its lock."""
    if _said.acquire(blocking=False):
        with suppress(OSError):
            os.write(2, b"\nibrun: stopped. The same command goes on from here.\n")


def _kill_workers() -> None:
    """Kill the processes that this one started. Resource trackers end with it, and free shared memory as they do."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()


def _exit_now() -> NoReturn:
    """End the process without waiting for its threads."""
    _kill_workers()
    _say_stopped()
    os._exit(STOPPED)

"""The entry point of the command line. It turns errors into messages, and outcomes into an exit status."""

import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

from ibrun.cli.dispatch import dispatch
from ibrun.errors import UserError, explain
from ibrun.threads import prepare_environment

# Making sure that Ctrl-C and SIGTERM stop the command and its workers.
#
# Python raises KeyboardInterrupt wherever the program happens to be. In a ``__del__`` or a callback from C it is
# dropped, and an import may turn it into another error. So the process is also ended from a second thread. That is
# always safe, since every file that ibrun writes survives ``kill -9``.

STOPPED = 130  # the exit status that shells give a command ended by Ctrl-C
GRACE_SECONDS = 1.5  # in which the command may tidy up by itself


def run_stoppably(command: Callable[[], int]) -> int:
    """Run the process's command, and return its exit status, or STOPPED after Ctrl-C or SIGTERM."""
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
        status = command()
    except BaseException:
        if not asked.is_set():
            raise
    if not asked.is_set():
        return status

    _kill_workers()
    _say_stopped()
    return STOPPED


_said = threading.Lock()  # taken by whichever thread speaks first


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


# Imports make some 300,000 lasting objects, which Python's default threshold has it search again and again.
_ALLOCATIONS_PER_COLLECTION = 10_000


def main() -> NoReturn:
    """Run the process's command line, and exit with its status."""
    prepare_environment()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr; a pipe on Windows has no Greek letters
    status = run_stoppably(lambda: run(sys.argv[1:]))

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

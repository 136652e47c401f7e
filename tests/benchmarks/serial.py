"""How much of a command more cores would not shorten: python tests/benchmarks/serial.py [ibrun's arguments]

That is the time outside ibrun's pools of threads and of processes. Torch's own threads count as serial.
"""

import sys
import time

START = time.perf_counter()
shared_seconds = 0.0


def shared(function):
    """Count a function's time as shared among the cores."""

    def timed(*arguments):
        global shared_seconds
        start = time.perf_counter()
        results = list(function(*arguments))
        shared_seconds += time.perf_counter() - start
        return results

    return timed


def main():
    from joblib import Parallel

    from ibrun import threads
    from ibrun.cli.main import main as command

    def call_workers(workers, calls):
        return (shared(call) if workers.n_jobs > 1 else call)(workers, calls)

    call = Parallel.__call__
    Parallel.__call__ = call_workers
    threads._pool().map = shared(threads._pool().map)
    try:
        command()
    finally:
        seconds = time.perf_counter() - START
        print(f"{seconds:.1f} s, of which {seconds - shared_seconds:.1f} s are serial", file=sys.stderr)


if __name__ == "__main__":
    main()

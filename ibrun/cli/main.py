"""The entry point. It imports nothing heavy until a command needs it, and turns errors into messages."""

import argparse
import io
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from ibrun.cli.stopping import STOPPED, run_stoppably
from ibrun.errors import UserError, explain
from ibrun.threads import prepare_environment
from ibrun.version import VERSION

COMMANDS = ("paper", "plot", "measure")


def main() -> NoReturn:
    """Run the process's command line, and exit with its status."""
    prepare_environment()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr; a pipe on Windows has no Greek letters
    sys.exit(run_stoppably(lambda: run(sys.argv[1:])))


def run(arguments: list[str]) -> int:
    """Run a command line. Its status is 0 if done, 1 if a job or a write failed, 2 for bad input, 130 if stopped."""
    try:
        return _dispatch(arguments)
    except (UserError, OSError, MemoryError) as error:
        print(f"ibrun: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return STOPPED


def _dispatch(arguments: list[str]) -> int:
    """Find the command among the arguments, and carry it out."""
    flags = _parse_flags(arguments)
    words: list[str] = flags.words
    if flags.version:
        print(f"ibrun {VERSION}")
        return 0
    if flags.help or not (words or flags.cfg):
        from ibrun.cli.usage import usage

        print(usage(flags.config_dir), end="")
        return 0

    command = words.pop(0) if words and words[0] in COMMANDS else "run"
    if command == "run" and words and words[0].isalnum():
        raise UserError(f"'{words[0]}' is not a command. Use experiment=NAME, or one of {', '.join(COMMANDS)}.")

    folder = Path()
    if command in ("plot", "measure"):
        if not words:
            raise UserError(f"ibrun {command} needs a folder of results: ibrun {command} DIR.")
        folder = Path(words.pop(0)).expanduser()
    if command == "plot":
        return _plot(folder, words)
    return _plan_and_run(command, folder, words, flags, line=shlex.join(["ibrun", *arguments]))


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


def _plot(folder: Path, words: list[str]) -> int:
    """Redraw a folder."""
    if words not in ([], ["animate=true"], ["animate=false"]):
        raise UserError(f"ibrun plot takes a folder and animate=true, not {shlex.join(words)}. See ibrun measure.")
    from ibrun.commands.present import redraw

    return redraw(folder, animate=words == ["animate=true"])


def _plan_and_run(command: str, folder: Path, words: list[str], flags: argparse.Namespace, line: str) -> int:
    """Plan a command that makes jobs, and carry the plan out or print its settings."""
    import yaml

    from ibrun.cli import arguments, config_files, measuring, planning

    for_hydra = [word for word in words if word.lstrip("+").startswith(("hydra.", "hydra/"))]
    typed = arguments.parse(word for word in words if word not in for_hydra)
    with config_files.opening(flags.config_dir) as files:
        if command == "measure":
            plan = measuring.plan_measure(files, line, folder, typed)
        elif command == "paper":
            plan = planning.plan_paper(files, line, typed)
        else:
            plan = planning.plan_run(files, line, typed)

        if flags.cfg:
            points = [point for experiment in plan.experiments for point in experiment.points]
            settings = [point.settings | {"study": point.study} for point in points]
            unicode = sys.stdout.encoding.lower() == "utf-8"  # elsewhere YAML's own escapes keep the values exact
            print(yaml.safe_dump_all(settings, allow_unicode=unicode, sort_keys=False), end="")
            return 0

        from ibrun.cli.launchers import make_launcher
        from ibrun.commands.execute import execute

        return execute(plan, make_launcher(for_hydra, plan.output, flags.config_dir))

"""From a command's words to its work. The command line and ``ibrun.run`` both come through here."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

from ibrun.errors import UserError
from ibrun.version import VERSION

COMMANDS = ("paper", "plot", "measure", "compare")


class Outcome(NamedTuple):
    """What a command left behind."""

    folder: Path | None  # of its results; None if it has none of its own
    failures: dict[str, str]  # the cause of each failure, by the job's folder or the experiment's name

    def failure_lines(self) -> list[str]:
        """Say in a line for each failure what failed, and why."""
        lone_job = self.folder.name if self.folder else ""
        return [f"{lone_job if name == '.' else name} failed: {cause}" for name, cause in self.failures.items()]


_NO_RESULTS = Outcome(None, {})


def dispatch(arguments: list[str]) -> Outcome:
    """Find the command among the arguments, and carry it out. Nothing heavy is imported until it is needed."""
    flags = _parse_flags(arguments)
    words: list[str] = flags.words
    if flags.version:
        print(f"ibrun {VERSION}")
        return _NO_RESULTS

    command = words.pop(0) if words and words[0] in COMMANDS else "run"
    if flags.help or (command == "run" and not words and not flags.cfg):
        from ibrun.cli.help import usage

        print(usage(flags.config_dir, command), end="")
        return _NO_RESULTS

    if command == "run" and words and words[0].isalnum():
        raise UserError(f"'{words[0]}' is not a command. Use experiment=NAME, or one of {', '.join(COMMANDS)}.")

    line = shlex.join(["ibrun", *arguments])
    if command == "compare":
        return _compare(words, line)

    folder = Path()
    if command in ("plot", "measure"):
        if not words:
            raise UserError(f"ibrun {command} needs a folder of results: ibrun {command} DIR.")
        folder = Path(words.pop(0)).expanduser()
    if command == "plot":
        return _plot(folder, words)
    return _plan_and_run(command, folder, words, flags, line)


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


def _plot(folder: Path, words: list[str]) -> Outcome:
    """Redraw a folder."""
    from ibrun.cli.plan import drawing_settings

    settings = drawing_settings("plot", words, also="animate")

    from ibrun.runner.present import redraw

    return Outcome(folder, redraw(folder, settings))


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

    from ibrun.compare.runs import compare_folders

    compare_folders(line, folders, experiment, settings)
    return _NO_RESULTS


def _is_path(word: str) -> bool:
    """Say whether a word with an equals sign names a folder, or was meant to."""
    return os.path.isdir(word) or "/" in word.partition("=")[0]  # noqa: PTH112 (Path.is_dir raises for a long title)


def _plan_and_run(command: str, folder: Path, words: list[str], flags: argparse.Namespace, line: str) -> Outcome:
    """Plan a command that makes jobs, and carry the plan out or print its settings."""
    import yaml

    from ibrun.cli import arguments, config_files
    from ibrun.cli import plan as planning

    for_hydra = [word for word in words if word.lstrip("+").startswith(("hydra.", "hydra/"))]
    typed = arguments.parse(word for word in words if word not in for_hydra)
    with config_files.opening(flags.config_dir) as files:
        if command == "measure":
            plan = planning.plan_measure(files, line, folder, typed)
        elif command == "paper":
            plan = planning.plan_paper(files, line, typed)
        else:
            plan = planning.plan_run(files, line, typed)

        if flags.cfg:
            points = [point for experiment in plan.experiments for point in experiment.points]
            settings = [point.settings | {"study": point.study} for point in points]
            unicode = (sys.stdout.encoding or "").lower() == "utf-8"  # elsewhere YAML's escapes keep the values exact
            print(yaml.safe_dump_all(settings, allow_unicode=unicode, sort_keys=False), end="")
            return _NO_RESULTS

        from ibrun.cli.launchers import make_launcher
        from ibrun.runner.execute import execute

        return Outcome(plan.output, execute(plan, make_launcher(for_hydra, plan.output, flags.config_dir)))

"""The text of ``ibrun --help``. Its groups and keys are read from the configs and from the options' classes."""

import dataclasses
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

from ibrun.cli.compose import Key, all_keys, compose, keys_in_effect
from ibrun.cli.config_files import all_options, opening
from ibrun.options.building import SHIPPED, shipped_names
from ibrun.options.settings import as_typed
from ibrun.studies import paper

FIRST_EXPERIMENTS = ("tishby_12bit", "figure_3", "figure_5", "tanh_vs_relu", "estimators", "mnist")
_WIDTH = 118  # characters
_NAME_WIDTH = 34

_HEAD = """\
ibrun: experiments in the information theory of deep learning
It trains networks, measures each layer's I(X;T) and I(T;Y) as they learn, and draws the information plane.

start here:
  ibrun experiment=tishby_12bit                            Shwartz-Ziv & Tishby's experiment
  ibrun experiment=tishby_12bit architecture.depth=1,2,3   a sweep of depth: values with commas sweep any key
  ibrun paper                                              every figure of the paper, and a report on its claims

other commands:
  ibrun experiment=NAME [KEY=VALUE ...]   any experiment, with any of the keys below
  ibrun dataset=file dataset.path=FILE    train, measure and draw on a table of your own
  ibrun plot DIR [KEY=VALUE ...]          redraw from stored results
  ibrun measure DIR KEY=VALUE ...         measure stored weights again, as with estimator=kde
  ibrun compare DIR DIR ...               set finished runs side by side

Results go to a folder under outputs/ that is named after the command, or to output=DIR.
For a quick look, add repeats=10 epochs=2000. The same command again resumes, or reuses what has finished.
ibrun COMMAND --help says more about a command. The experiments, groups and keys follow.
"""
_FLAGS = """\
flags:
  -m, --multirun          optional: commas always sweep
  -c, --cfg               print each job's settings as an experiment's file, and stop
  -cd, --config-dir DIR   a folder with configs and code of your own, such as DIR/experiment/NAME.yaml
  -h, --help, --version

launchers:
  hydra/launcher=joblib, or hydra/launcher=submitit_slurm, with hydra.launcher.KEY=VALUE
"""
# Each command's help, and how the names of the keys that it lists start.
_COMMANDS = {
    "paper": (
        """\
usage: ibrun paper [KEY=VALUE ...]

Runs every experiment of Shwartz-Ziv & Tishby's account, and writes report.html with a verdict on each claim. It takes
one value of any key that ibrun --help lists. For a quick look: ibrun paper repeats=10 epochs=2000
""",
        ("output", "fresh", "epochs", "repeats", "seed", "figure."),
    ),
    "plot": (
        """\
usage: ibrun plot DIR [KEY=VALUE ...]

Draws the figures of a job, a sweep or a paper again from its stored results. Nothing is trained or measured.
For a slide: ibrun plot outputs/tishby_12bit "figure.formats=[svg]" figure.spread=true
""",
        ("animate", "figure."),
    ),
    "measure": (
        """\
usage: ibrun measure DIR [estimator=NAME] [KEY=VALUE ...]

Measures the stored weights of every job in DIR in another way, without training, and writes to DIR/measured/.
Commas sweep: ibrun measure outputs/tishby_12bit estimator.bins=10,30,100
Results of your own model need its --config-dir.
""",
        ("estimator.", "measure.data", "measure.points", "dataset.root", "dataset.path", "device", "engine", "output"),
    ),
    "compare": (
        """\
usage: ibrun compare DIR DIR ... [KEY=VALUE ...]

Overlays the planes, gradient signal-to-noise ratios and outcomes of finished runs, with a table of the settings in
which they differ.
""",
        ("output", "figure."),
    ),
}


def usage(config_dir: Path | None, command: str | None = None) -> str:
    """Write the help of one command, or without one the whole help, with the user's options among the shipped ones."""
    groups = all_options(config_dir)
    keys = {name: key for name, key in all_keys().items() if name not in groups}
    with opening(None) as files:
        defaults = keys_in_effect(compose(files, {}))

    if command in _COMMANDS:
        text, starts = _COMMANDS[command]
        lines = [_key_line(name, key, defaults) for name, key in keys.items() if name.startswith(starts)]
        return "\n".join([text, _section("keys, with their defaults", lines)])

    experiments = groups.pop("experiment")
    del groups["study"]  # each is the experiment of the same name
    choices = [_entry(group, ", ".join(names)) for group, names in groups.items()]
    sections = [
        _HEAD,
        *_experiment_sections(experiments, config_dir),
        _section("groups, chosen with GROUP=OPTION", choices),
        *_key_sections(keys, defaults),
        _FLAGS,
    ]
    return "\n".join(sections)


def _experiment_sections(names: list[str], config_dir: Path | None) -> list[str]:
    """List the experiments: those to start with, the user's own, the paper's and the rest."""
    own = [name for name in names if name not in shipped_names("experiment")]
    of_paper = [name for name in paper.EXPERIMENTS if name not in FIRST_EXPERIMENTS]
    others = [name for name in names if name not in (*FIRST_EXPERIMENTS, *own, *of_paper)]
    headed = {
        "experiments to start with": FIRST_EXPERIMENTS,
        "your experiments": own,
        "further experiments of ibrun paper": of_paper,
        "experiments beyond the paper": others,
    }
    return [
        _section(heading, [_entry(name, _description(name, config_dir)) for name in members])
        for heading, members in headed.items()
        if members
    ]


def _key_sections(keys: dict[str, Key], defaults: dict[str, Any]) -> list[str]:
    """List the keys that stand alone, and then those of each group."""

    def group_of(name: str) -> str:
        return name.rpartition(".")[0]

    sections = []
    for group, names in groupby(sorted(keys, key=group_of), key=group_of):
        heading = f"keys of {group}" if group else "general keys, with their defaults"
        sections.append(_section(heading, [_key_line(name, keys[name], defaults) for name in names]))
    return sections


def _section(heading: str, lines: list[str]) -> str:
    return "\n".join([f"{heading}:", *lines, ""])


def _entry(name: str, text: str) -> str:
    """Write a name, with its text in a column beside it."""
    start = f"  {name:<{_NAME_WIDTH}} "
    return textwrap.fill(text or " ", _WIDTH, initial_indent=start, subsequent_indent=" " * (_NAME_WIDTH + 3)) or start


def _description(experiment: str, config_dir: Path | None) -> str:
    """Return the comment on the second line of an experiment's file."""
    path = SHIPPED / "experiment" / f"{experiment}.yaml"
    if config_dir is not None and not path.exists():
        path = config_dir / "experiment" / f"{experiment}.yaml"
    lines = [*path.read_text("utf-8", errors="replace").splitlines(), ""]
    return lines[1].removeprefix("# ") if lines[1].startswith("#") else ""


def _key_line(name: str, key: Key, defaults: dict[str, Any]) -> str:
    """Describe one key, and name the options that take it if its group has others that do not.

    ``defaults`` holds the values of the default experiment. A key that it lacks is shown with its option's default.
    """
    group = name.partition(".")[0]
    default = defaults.get(name, key.field.default)
    if default is not dataclasses.MISSING:
        name += f": {as_typed(default)}"

    meaning = key.field.metadata.get("meaning", "")
    if key.field.metadata.get("choices"):
        meaning += f" ({', '.join(key.field.metadata['choices'])})"
    options = [taker.partition("=")[2] for taker in key.takers if taker.startswith(f"{group}=")]
    if options and len(options) < len(shipped_names(group)):
        meaning += f" [{', '.join(options)}]"
    return _entry(name, meaning)

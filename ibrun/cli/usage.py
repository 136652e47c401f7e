"""The text of ``ibrun --help``. Its groups and keys are read from the configs and from the options' classes."""

import dataclasses
from pathlib import Path

from ibrun.cli.catalogue import Key, all_keys
from ibrun.cli.config_files import all_options
from ibrun.options.settings import as_typed
from ibrun.options.shipped import SHIPPED

_HEAD = """\
ibrun: experiments in the information theory of deep learning

usage:
  ibrun experiment=NAME [KEY=VALUE ...]   train, measure and draw
  ibrun paper [KEY=VALUE ...]             every figure of the paper, and a report on its claims
  ibrun plot DIR [animate=true]           redraw from stored results
  ibrun measure DIR KEY=VALUE ...         measure stored weights again, as with estimator=kde

Values with commas sweep: architecture.depth=1,2,3. The same command again resumes, or reuses what has finished.

flags:
  -m, --multirun          optional: commas always sweep
  -c, --cfg               print each job's settings, and stop
  -cd, --config-dir DIR   a folder with configs and code of your own, such as DIR/experiment/NAME.yaml
  -h, --help, --version

launchers:
  hydra/launcher=joblib, or hydra/launcher=submitit_slurm, with hydra.launcher.KEY=VALUE
"""


def usage(config_dir: Path | None) -> str:
    """Write the help, with the user's own options among the shipped ones."""
    groups = all_options(config_dir)
    experiments = [f"  {name:<27} {_description(name, config_dir)}" for name in groups.pop("experiment")]
    choices = [f"  {group:<27} {', '.join(names)}" for group, names in groups.items()]
    keys = [_key_line(name, key) for name, key in all_keys().items() if name not in groups]
    sections = [
        _HEAD,
        "\n".join(["experiments:", *experiments, ""]),
        "\n".join(["groups, chosen with GROUP=OPTION:", *choices, ""]),
        "\n".join(["keys, with their defaults:", *keys, ""]),
    ]
    return "\n".join(sections)


def _description(experiment: str, config_dir: Path | None) -> str:
    """Return the comment on the second line of an experiment's file."""
    path = SHIPPED / "experiment" / f"{experiment}.yaml"
    if config_dir is not None and not path.exists():
        path = config_dir / "experiment" / f"{experiment}.yaml"
    lines = [*path.read_text("utf-8", errors="replace").splitlines(), ""]
    return lines[1].removeprefix("# ") if lines[1].startswith("#") else ""


def _key_line(name: str, key: Key) -> str:
    """Describe one key."""
    if key.field.default is not dataclasses.MISSING:
        name += f": {as_typed(key.field.default)}"
    meaning = key.field.metadata.get("meaning", "")
    if key.field.metadata.get("choices"):
        meaning += f" ({', '.join(key.field.metadata['choices'])})"
    return f"  {name:<34} {meaning}"

"""The config files, shipped and the user's, as Hydra composes them."""

import copy
import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ibrun.cli.arguments import Choices, parse
from ibrun.errors import UserError
from ibrun.options.building import SHIPPED, options_in, shipped_names
from ibrun.options.settings import as_typed, flatten
from ibrun.options.user_code import importing_from

OVERLAYS = ("experiment", "protocol")  # groups whose files set keys of the others
_CLOSE = 0.8  # the similarity at which a word counts as a typo for another
_SHORTEST_START = 4  # A word of this many letters may stand for a longer name.
GLOBAL_HEADER = "# @package _global_"


@dataclass(frozen=True)
class Composition:
    """What the files say for one choice of groups."""

    keys: dict[str, Any]  # nested
    sweep: Choices  # the experiment's own sweep
    users_keys: dict[str, Path]  # the dotted keys and the groups that the user's files set, each with its file


# Each composition takes a tenth of a second. The shipped files do not change, so a process composes them once.
_shipped_compositions: dict[tuple[str, ...], Composition] = {}


def suggestion(word: str, known: Sequence[str]) -> str:
    """Return a sentence that offers the nearest known word, if one is near."""
    word = word.lower()
    end = word.rpartition(".")[2]
    close = difflib.get_close_matches(word, list(known), cutoff=_CLOSE)

    # The last parts of dotted keys must be close too, or a long group name would make any key look like a typo.
    close = [name for name in close if difflib.get_close_matches(end, [name.rpartition(".")[2]], cutoff=_CLOSE)]
    if not close and len(word) >= _SHORTEST_START:
        close = [name for name in known if name.startswith(word)]
    return f" Did you mean {close[0]}?" if close else ""


def all_options(config_dir: Path | None) -> dict[str, list[str]]:
    """List each group's options: the shipped ones, then those in the user's folder."""
    groups = options_in(SHIPPED) | {"study": list(shipped_names("study"))}
    if config_dir is None:
        return groups

    own = {group: names for group, names in options_in(config_dir).items() if group in groups and group != "task"}
    if not own:
        raise UserError(f"--config-dir {config_dir} holds no configs. Put each in its group: experiment/NAME.yaml.")
    for group, names in own.items():
        for name in names:
            path = config_dir / group / f"{name}.yaml"
            if name in groups[group]:
                raise UserError(f"{path} has the name of a shipped {group}, which would hide it. Rename it.")
            if group in OVERLAYS and not path.read_bytes().startswith(GLOBAL_HEADER.encode()):
                raise UserError(f"{path} must start with the line '{GLOBAL_HEADER}', saved as UTF-8 with no BOM.")
        groups[group] = [*groups[group], *names]
    return groups


@contextmanager
def opening(config_dir: Path | None) -> Iterator[ConfigFiles]:
    """Make the files available, and the code that the user's files name importable."""
    with hydra.initialize_config_module("ibrun.configs", version_base="1.3"), importing_from(config_dir):
        yield ConfigFiles(config_dir)


class ConfigFiles:
    """The shipped config files and the user's. Each choice of groups is composed only once."""

    def __init__(self, config_dir: Path | None) -> None:
        self.folder = config_dir
        self.groups = all_options(config_dir)
        self._composed = _shipped_compositions if config_dir is None else {}

    def compose(self, chosen: dict[str, Any]) -> Composition:
        """Compose the options that ``chosen`` names for some of the groups. Its other keys are ignored."""
        for group in chosen.keys() & self.groups.keys():
            self.check_option(group, chosen[group])
        selection = tuple(f"{group}={chosen[group]}" for group in self.groups if group in chosen)

        if selection not in self._composed:
            try:
                self._composed[selection] = self._compose(list(selection))
            except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
                cause = " ".join(str(error).split("\n\n")[0].split())
                raise UserError(f"Cannot read the config files of {' '.join(selection)}: {cause}") from error
        return copy.deepcopy(self._composed[selection])

    def check_option(self, group: str, option: Any) -> None:
        """Refuse an option that the group does not have."""
        known = self.groups[group]
        if option not in known:
            name = as_typed(option)
            hint = suggestion(name, known) if name[:1].isalpha() else f" For a number, set a key: {group}.KEY={name}."
            raise UserError(f"There is no {group}={name}.{hint} The options are {', '.join(known)}.")

    def named_targets(self) -> set[str]:
        """Collect every ``_target_`` that the user's files name."""
        targets = set()
        for path in self.folder.glob("*/*.yaml") if self.folder else ():
            keys = flatten(_read(path))
            targets |= {str(value) for key, value in keys.items() if key.endswith("_target_")}
        return targets

    def _compose(self, overrides: list[str]) -> Composition:
        """Have Hydra compose the files."""
        users_keys = {}
        selection = overrides
        if self.folder is not None:
            place = QuotedString(f"file://{self.folder.resolve()}", Quote.single).with_quotes()
            overrides = [*overrides, f"hydra.searchpath=[{place}]"]
            users_keys = _users_keys(self.folder, overrides)

        composed = hydra.compose("config", overrides, return_hydra_config=True)
        keys: Any = OmegaConf.to_container(OmegaConf.masked_copy(composed, [str(k) for k in composed if k != "hydra"]))

        # Saved settings name their protocol in a key, which chooses it as an entry under ``defaults`` would.
        if "protocol" in keys and not any(word.startswith("protocol=") for word in selection):
            self.check_option("protocol", keys["protocol"])
            return self._compose([*selection, f"protocol={keys['protocol']}"])
        keys["protocol"] = composed.hydra.runtime.choices["protocol"]
        swept = composed.hydra.sweeper.params or {}
        return Composition(keys, parse(f"{key}={values}" for key, values in swept.items()), users_keys)


def _users_keys(folder: Path, overrides: list[str]) -> dict[str, Path]:
    """Find what the user's own files among the composed ones set, so that none of it is silently ignored."""
    loader = GlobalHydra.instance().config_loader()
    found = {}
    for default in loader.compute_defaults_list("config", overrides, RunMode.RUN).defaults:
        path = folder / f"{default.config_path}.yaml"
        if not path.is_file():
            continue

        content = _read(path)
        for entry in content.pop("defaults", None) or []:
            for group in entry if isinstance(entry, dict) else ():
                found[group.rpartition(" ")[2].lstrip("/")] = path
        prefix = f"{default.package}." if default.package else ""
        found |= {key: path for key, value in flatten(content, prefix).items() if value is not None}

    for key, path in found.items():
        if key.startswith(("hydra.", "hydra/")) and not key.startswith(("hydra.sweeper.params.", "hydra.mode")):
            raise UserError(
                f"{path} sets {key}. Of Hydra's keys a file may hold hydra.sweeper.params; "
                "type a launcher and its keys on the command line, and the folder as output=DIR."
            )
    return {key: path for key, path in found.items() if not key.startswith("hydra")}


def _read(path: Path) -> dict[str, Any]:
    """Read one of the user's files by itself."""
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"Cannot read {path}: it must hold lines of KEY: VALUE.")
    return content

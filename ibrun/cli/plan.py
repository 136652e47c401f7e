"""From the arguments of ``ibrun experiment=...`` and ``ibrun paper`` to their plan."""

import hashlib
import sys
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from ibrun.cli.arguments import Choices, combinations, coordinates, parse
from ibrun.cli.catalogue import all_keys
from ibrun.cli.compose import Composed, compose, study_key
from ibrun.cli.config_files import ConfigFiles, suggestion
from ibrun.cli.suited_keys import keys_for_own_data, keys_for_sampling
from ibrun.datasets.wording import data_name
from ibrun.errors import UserError
from ibrun.options.building import SOURCE, TARGET, Settings, build, complete
from ibrun.options.settings import as_typed, flatten
from ibrun.plotting.settings import FigureSettings
from ibrun.progress import with_progress
from ibrun.results.index import Coordinates, Sweep, as_coordinate, read_index, slug
from ibrun.results.stored import read_results, stored_settings
from ibrun.runner.job import CommandSettings, Experiment, Plan, Point
from ibrun.studies import paper

# Refusing keys that would be ignored: whatever a user sets is obeyed by some job, or is an error.

COMMAND_KEYS = tuple(field.name for field in fields(CommandSettings))


def check_sweepable(typed: Choices) -> None:
    """Refuse a sweep of what can have only one value."""
    for key, values in typed.items():
        if len(values) > 1 and (key in ("study", "task") or key.partition(".")[0] in COMMAND_KEYS):
            raise UserError(f"{key} cannot be swept. Give one value.")


def check_obeyed(typed: Choices, composed: list[Composed], groups: Iterable[str]) -> None:
    """Refuse a typed key, or one in a user's file, that none of the jobs takes."""
    asked = dict.fromkeys(typed, "")
    for each in composed:
        asked |= {key: f"{path}: " for key, path in each.users_keys.items() if key not in typed}

    for key, where in asked.items():
        takers = [each for each in composed if each.takes(key)]
        if not takers:
            raise UserError(where + _why_not_taken(key, composed[0], groups))

        # An option sets a key back to null when a later one replaces it.
        is_null = all(each.values.get(key, True) is None for each in takers)
        if is_null and key in typed and None not in typed[key]:
            raise UserError(f"{key} is overridden by another of the keys that were typed. Give only one of them.")


def _why_not_taken(key: str, composed: Composed, groups: Iterable[str]) -> str:
    """Explain why these settings do not take a key, and what would."""
    known = all_keys()
    group, _, field = key.partition(".")
    if group == "study" and key not in known and study_key(field) in known:
        return f"There is no key '{key}'. Did you mean {study_key(field)}?"
    if key not in known and key not in groups:
        names = [*known, *(own for own in composed.values if not own.endswith("_")), *groups]
        same_end = [other for other in names if other.endswith(f".{key}")]
        return f"There is no key '{key}'.{suggestion(same_end[0] if same_end else key, names)} See ibrun --help."

    takers = known[key].takers if key in known else []
    if group in ("study", "theory"):
        experiments = " or ".join(taker.replace("study=", "experiment=") for taker in takers)
        return f"{key} has no effect here. Remove it, or choose {experiments}."
    if composed.takes(group) and takers and takers[0].startswith(f"{group}="):
        chosen = composed.values.get(f"{group}.name") or composed.values.get(f"{group}.{TARGET}")
        return f"{key} does not apply to {chosen}. Remove it, or choose {' or '.join(takers)}."
    return f"{key} has no effect on the task {composed.job['task']} with these settings. Remove it."


# The keys of the commands that only draw, ``ibrun plot`` and ``ibrun compare``.

FIGURE_KEYS = tuple(f"figure.{field.name}" for field in fields(FigureSettings))


def drawing_settings(command: str, words: list[str], also: str) -> CommandSettings:
    """Read the ``figure.*`` keys, and the one other key that the command takes."""
    taken = (also, *FIGURE_KEYS)
    figure: dict[str, Any] = {}
    keys: dict[str, Any] = {"figure": figure}
    for key, values in parse(words).items():
        if key not in taken:
            raise UserError(
                f"ibrun {command} takes {', '.join(taken)}, and not {key}. To measure anew, see ibrun measure."
            )
        if len(values) > 1:
            raise UserError(f"{key} cannot be swept. Give one value.")

        section = figure if key in FIGURE_KEYS else keys
        section[key.removeprefix("figure.")] = values[0]
    return build(CommandSettings, complete(CommandSettings, keys, ""), "")


DEFAULT_EXPERIMENT = "tishby_12bit"


class Planned(NamedTuple):
    """An experiment, with what was composed for it."""

    experiment: Experiment
    composed: list[Composed]
    notes: tuple[str, ...] = ()  # what the user should hear of how it was planned


def plan_run(files: ConfigFiles, command: str, typed: Choices) -> Plan:
    """Plan one or more experiments. Plain ones form one sweep; those with a sweep or a study of their own keep it."""
    check_sweepable(typed)
    typed = {"experiment": [DEFAULT_EXPERIMENT]} | typed
    names = typed["experiment"]
    planned = [_plan_experiment(files, name, typed | {"experiment": [name]}) for name in names]

    firsts = [each.composed[0] for each in planned]
    has_own = any(first.study for first in firsts) or any(files.compose({"experiment": name}).sweep for name in names)
    if len(names) > 1 and not has_own and len({first.job["task"] for first in firsts}) == 1:
        planned = [_plan_experiment(files, ",".join(names), typed)]
    return make_plan(files, command, typed, planned, Path("outputs"), ",".join(names))


def plan_paper(files: ConfigFiles, command: str, typed: Choices) -> Plan:
    """Plan every experiment of the paper, and the report."""
    for key, values in typed.items():
        if key in ("experiment", "study", "task"):
            raise UserError(f"ibrun paper runs all of the paper's experiments. For one, leave out 'paper' or {key}.")
        if len(values) > 1:
            raise UserError(f"ibrun paper takes one value of {key}. Run it once for each, or sweep one experiment.")

    planned = []
    for name in paper.EXPERIMENTS:
        taken = {key: values for key, values in typed.items() if paper.takes(name, key)}
        planned.append(_plan_experiment(files, name, taken | {"experiment": [name]}))
    return make_plan(files, command, typed, planned, Path("outputs"), "paper", report=True)


def make_plan(
    files: ConfigFiles,
    command: str,
    typed: Choices,
    planned: list[Planned],
    parent: Path,
    name: str,
    report: bool = False,
) -> Plan:
    """Check that every key is obeyed, and choose the output folder: by default under ``parent``, after ``name``."""
    composed = [one for each in planned for one in each.composed]
    check_obeyed(typed, composed, files.groups)
    for each in planned:
        _check_distinct(each.experiment.points)

    for note in dict.fromkeys(note for each in planned for note in each.notes):
        print(note, file=sys.stderr)

    settings = build(CommandSettings, composed[0].command, "")
    output = parent / _folder_name(name, typed) if settings.output is None else Path(settings.output).expanduser()
    return Plan(command, output, [each.experiment for each in planned], settings, report)


def effective(place: Coordinates, composed: Composed) -> Coordinates:
    """Blank the coordinates that these settings do not take, so that no job is labelled with a value it did not use."""

    def is_used(key: str, value: Any) -> bool:
        was_replaced = composed.values.get(key, value) is None and value != "null"
        return composed.takes(key) and not was_replaced

    return {key: value if is_used(key, value) else None for key, value in place.items()}


def without_repeats(points: list[Point]) -> list[Point]:
    """Keep one of each set of equal points, and leave out the coordinates that are blank throughout."""
    used = [key for key in points[0].coordinates if any(point.coordinates[key] is not None for point in points)]
    distinct = {}
    for point in points:
        trimmed = Point({key: point.coordinates[key] for key in used}, point.settings, point.study, point.source)
        distinct[repr(trimmed)] = trimmed
    return list(distinct.values())


def _plan_experiment(files: ConfigFiles, name: str, typed: Choices) -> Planned:
    """Expand an experiment's own sweep and the typed one. A typed key replaces the experiment's sweep of it."""
    own = files.compose({"experiment": name}).sweep if len(typed["experiment"]) == 1 else {}
    own = {key: values for key, values in own.items() if not any(_same_setting(key, other) for other in typed)}
    choices = own | typed

    points = []
    composed = []
    notes = []
    for chosen in with_progress(combinations(choices), "planning"):
        composed.append(compose(files, chosen))
        for_data = keys_for_own_data(files, chosen, composed[-1].job)
        suited = for_data | keys_for_sampling(files, chosen, composed[-1].job)
        if suited:
            composed[-1] = compose(files, suited | chosen)
            words = " ".join(f"{key}={as_typed(value)}" for key, value in suited.items())
            if for_data:
                notes.append(f"Chosen to suit this data: {words}. Type any of them, or a protocol, to change that.")
            else:
                notes.append(f"Layers that sample are slow to measure, so {words}. Type another number to change that.")
        points.append(
            Point(effective(coordinates(choices, chosen), composed[-1]), composed[-1].job, composed[-1].study)
        )

    # The experiment may sweep a key that a typed option lacks. Otherwise its keys must be obeyed too.
    typed_groups = {key.partition(".")[0] for key in typed}
    own = {key: values for key, values in own.items() if key.partition(".")[0] not in typed_groups}
    check_obeyed(own, composed, files.groups)
    return Planned(Experiment(name, without_repeats(points)), composed, tuple(notes))


def _same_setting(key: str, other: str) -> bool:
    """Say whether two keys set the same thing, as sample and sample.fraction do."""
    group = key.partition(".")[0]
    return key == other or (group in ("sample", "batch") and group == other.partition(".")[0])


def _check_distinct(points: list[Point]) -> None:
    """Refuse a sweep in which different labels would stand for one result."""
    seen: dict[str, Point] = {}
    for point in points:
        twin = seen.setdefault(repr((point.settings, point.study, point.source)), point)
        keys = [key for key, value in point.coordinates.items() if value != twin.coordinates[key]]
        if keys and keys != ["experiment"]:
            raise UserError(f"Sweeping {', '.join(keys)} changes nothing, as another key overrides it. Remove one.")


def _folder_name(name: str, typed: Choices) -> str:
    """Name an output folder after its command or its data file. The same command finds it again."""
    keys = sorted(key for key in typed if key.partition(".")[0] not in ("experiment", *COMMAND_KEYS))
    if name == DEFAULT_EXPERIMENT and typed.get("dataset") == ["file"] and len(typed.get("dataset.path", [])) == 1:
        name = data_name(str(typed["dataset.path"][0]))
        keys = [key for key in keys if key not in ("dataset", "dataset.path", "dataset.label")]
    words = [f"{key}={','.join(map(as_typed, typed[key]))}" for key in keys]
    text = ",".join(filter(None, [name, *words]))
    short = slug(text)
    return short if short == text else f"{short or 'run'}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


# From the arguments of ``ibrun measure`` to its plan.

MEASURING_KEYS = ("estimator", "measure.data", "measure.points", "dataset.root", "dataset.path", "device", "engine")


def plan_measure(files: ConfigFiles, command: str, folder: Path, typed: Choices) -> Plan:
    """Plan to measure the stored weights of every finished job in a folder, in the typed ways."""
    check_sweepable(typed)
    for key in typed:
        if not key.startswith(MEASURING_KEYS + COMMAND_KEYS):
            raise UserError(f"ibrun measure cannot change {key}. It takes these keys: {', '.join(MEASURING_KEYS)}.")
    if all(key.startswith(COMMAND_KEYS) for key in typed):
        raise UserError("Say how to measure, as in: ibrun measure DIR estimator=kde, or estimator.bins=10,30,100.")

    sweeps = [sweep for sweep in read_index(folder).sweeps if sweep.finished(folder)]
    if not sweeps:
        raise UserError(f"No job in {folder} has finished. Run its command again first.")
    planned = [_plan_sweep(files, folder, sweep, typed) for sweep in sweeps]
    return make_plan(files, command, typed, planned, folder / "measured", "")


def _plan_sweep(files: ConfigFiles, folder: Path, sweep: Sweep, typed: Choices) -> Planned:
    """Make one point for each training and each distinct way of measuring it."""
    points: dict[str, Point] = {}
    composed = []
    for job in sweep.finished(folder):
        results = read_results(folder / job.folder)
        if "weights_folder" not in results.attrs:
            raise UserError(f"{folder / job.folder} kept no weights to measure. Only an ensemble's run does.")
        source = (folder / job.folder / results.attrs["weights_folder"]).resolve()
        stored = stored_settings(results)
        stored["measure"]["every"] = None  # only the log-spaced epochs have weights
        _check_own_code(files, stored, typed)

        # What is typed replaces the coordinates that it overrides, unless they tell different trainings apart.
        replaced = typed.keys() - {"dataset.path", "dataset.root", "engine", "device"}
        kept = {key: value for key, value in job.coordinates.items() if key not in replaced}
        kept = {key: value for key, value in kept.items() if not key.startswith(("study.", "theory."))}
        for chosen in combinations(typed):
            composed.append(compose(files, chosen, stored))
            settings = composed[-1].job
            _check_unedited(stored, settings)
            place = effective(kept | coordinates(typed, chosen), composed[-1])
            points.setdefault(repr((settings, source)), Point(place, settings, source=source))

    return Planned(Experiment(sweep.experiment, _told_apart(without_repeats(list(points.values())))), composed)


def _check_own_code(files: ConfigFiles, stored: Settings, typed: Choices) -> None:
    """Refuse to import a stored ``_target_`` unless the command's own config folder names it."""
    for group, keys in stored.items():
        target = keys.get(TARGET) if isinstance(keys, dict) else None
        if target is not None and group not in typed and target not in files.named_targets():
            raise UserError(
                f"These results' {group} is {target}, and ibrun runs no code just because results name it. "
                "If you trust it, add --config-dir with the folder whose YAML names it."
            )


def _check_unedited(stored: Settings, settings: Settings) -> None:
    """Refuse to put stored weights into a model, or under an objective, whose code has changed since they trained."""
    for group in ("architecture", "objective"):
        if stored.get(group, {}).get(SOURCE) != settings[group].get(SOURCE):
            raise UserError(
                f"The code of {settings[group][TARGET]} has been edited since these networks were trained. "
                "Restore it, or train again."
            )


def _told_apart(points: list[Point]) -> list[Point]:
    """Label points that have equal coordinates with the settings in which they differ, and drop constant labels."""
    values = [flatten(point.settings) for point in points]
    first_at: dict[str, int] = {}
    added: dict[str, None] = {}
    for number, point in enumerate(points):
        twin = values[first_at.setdefault(repr(point.coordinates), number)]
        added |= {key: None for key, value in values[number].items() if value != twin.get(key)}

    places = []
    for point, own in zip(points, values, strict=True):
        extra = {key: None if own.get(key) is None else as_coordinate(own[key]) for key in added}
        places.append(point.coordinates | extra)
    varying = [key for key in places[0] if len({place[key] for place in places}) > 1]
    return [
        replace(point, coordinates={key: place[key] for key in varying})
        for point, place in zip(points, places, strict=True)
    ]

"""From a command's keys to its plan: expanding sweeps into jobs, and refusing any key that no job would obey."""

import hashlib
import sys
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import yaml

from ibrun.cli.arguments import Choices, combinations, coordinates, parse
from ibrun.cli.compose import all_keys, compose, keys_in_effect, study_key, takes
from ibrun.cli.config_files import GLOBAL_HEADER, ConfigFiles, suggestion
from ibrun.cli.suited_keys import keys_for_own_data, keys_for_sampling
from ibrun.datasets.text import data_name
from ibrun.errors import UserError
from ibrun.options.building import SOURCE, TARGET, Settings, build, complete
from ibrun.options.settings import as_typed, flatten
from ibrun.plotting.settings import FigureSettings
from ibrun.progress import with_progress
from ibrun.results.files import slug
from ibrun.results.index import Coordinates, Sweep, as_coordinate, read_index
from ibrun.results.stored import read_results, stored_settings
from ibrun.runner.job import CommandSettings, Job, Plan
from ibrun.runner.task import build_task
from ibrun.studies import paper

DEFAULT_EXPERIMENT = "tishby_12bit"
COMMAND_KEYS = tuple(field.name for field in fields(CommandSettings))
FIGURE_KEYS = tuple(f"figure.{field.name}" for field in fields(FigureSettings))
MEASURING_KEYS = ("estimator", "measure.data", "measure.points", "dataset.root", "dataset.path", "device", "engine")


def make_plan(files: ConfigFiles, command: str, folder: Path, words: list[str], line: str) -> Plan:
    """Plan the jobs of a command.

    Args:
        files: The config files.
        command: "run", "paper" or "measure".
        folder: The results that "measure" measures again.
        words: The typed ``key=value`` arguments.
        line: The whole command line, which the output folder records.
    """
    typed = parse(words)
    for key, values in typed.items():
        if len(values) > 1 and (key in ("study", "task") or key.partition(".")[0] in COMMAND_KEYS):
            raise UserError(f"{key} cannot be swept. Give one value.")

    notes: list[str] = []
    if command == "measure":
        experiments = _measurements(files, folder, typed)
        output = folder / "measured" / _folder_name("", typed)
    elif command == "paper":
        experiments = _paper_experiments(files, typed, notes)
        output = Path("outputs", _folder_name("paper", typed))
    else:
        typed = {"experiment": [DEFAULT_EXPERIMENT]} | typed
        experiments = _experiments(files, typed, notes)
        output = Path("outputs", _folder_name(",".join(typed["experiment"]), typed))

    jobs = [job for sweep in experiments.values() for job in sweep]
    _check_obeyed(typed, jobs, files.groups)
    for sweep in experiments.values():
        _check_distinct(sweep)
    for note in dict.fromkeys(notes):
        print(note, file=sys.stderr)

    settings = build(CommandSettings, jobs[0].command, "")
    if settings.output is not None:
        output = Path(settings.output).expanduser()
    return Plan(line, output, experiments, settings, report=command == "paper")


def _experiments(files: ConfigFiles, typed: Choices, notes: list[str]) -> dict[str, list[Job]]:
    """Expand the typed experiments. Plain ones form one sweep, while those with a sweep or a study keep their own."""
    names = typed["experiment"]
    experiments = {name: _expand(files, typed | {"experiment": [name]}, notes) for name in names}

    firsts = [jobs[0] for jobs in experiments.values()]
    has_own = any(job.study for job in firsts) or any(files.compose({"experiment": name}).sweep for name in names)
    if len(names) > 1 and not has_own and len({job.settings["task"] for job in firsts}) == 1:
        return {",".join(names): _expand(files, typed, notes)}
    return experiments


def _paper_experiments(files: ConfigFiles, typed: Choices, notes: list[str]) -> dict[str, list[Job]]:
    """Expand every experiment of the paper."""
    for key, values in typed.items():
        if key in ("experiment", "study", "task"):
            raise UserError(f"ibrun paper runs all of the paper's experiments. For one, leave out 'paper' or {key}.")
        if len(values) > 1:
            raise UserError(f"ibrun paper takes one value of {key}. Run it once for each, or sweep one experiment.")

    experiments = {}
    for name in paper.EXPERIMENTS:
        taken = {key: values for key, values in typed.items() if paper.takes(name, key)}
        experiments[name] = _expand(files, taken | {"experiment": [name]}, notes)
    return experiments


def _expand(files: ConfigFiles, typed: Choices, notes: list[str]) -> list[Job]:
    """Make a job for each combination of an experiment's own sweep and the typed one, and add to the user's ``notes``.

    A typed key replaces the experiment's sweep of that key.
    """
    first, *others = typed["experiment"]
    own = {} if others else files.compose({"experiment": first}).sweep
    own = {key: values for key, values in own.items() if not any(_same_setting(key, other) for other in typed)}
    choices = own | typed

    jobs = []
    for chosen in with_progress(combinations(choices), "planning"):
        job = compose(files, chosen)
        for_data = keys_for_own_data(files, chosen, job.settings)
        suited = for_data | keys_for_sampling(files, chosen, job.settings)
        if suited:
            job = compose(files, suited | chosen)
            words = " ".join(f"{key}={as_typed(value)}" for key, value in suited.items())
            if for_data:
                notes.append(f"Chosen to suit this data: {words}. Type any of them, or a protocol, to change that.")
            else:
                notes.append(f"Stochastic layers are slow to measure, so {words}. Type another number to change that.")
        jobs.append(_labelled(job, coordinates(choices, chosen)))

    # The experiment may sweep a key that a typed option lacks. Its other swept keys must be obeyed too.
    typed_groups = {key.partition(".")[0] for key in typed}
    own = {key: values for key, values in own.items() if key.partition(".")[0] not in typed_groups}
    _check_obeyed(own, jobs, files.groups)
    return _without_repeats(jobs)


def _same_setting(key: str, other: str) -> bool:
    """Say whether two keys set the same thing, as sample and sample.fraction do."""
    group = key.partition(".")[0]
    return key == other or (group in ("sample", "batch") and group == other.partition(".")[0])


def _labelled(job: Job, swept: Coordinates) -> Job:
    """Give a job its coordinates. A key that the job does not take gets None, so that no label has an unused value."""
    values = keys_in_effect(job)
    place = {}
    for key, value in swept.items():
        was_replaced = values.get(key, value) is None and value != "null"
        place[key] = value if takes(values, key) and not was_replaced else None
    return replace(job, coordinates=place)


def _without_repeats(jobs: list[Job]) -> list[Job]:
    """Keep one of each set of equal jobs, and leave out the coordinates that no job takes."""
    used = [key for key in jobs[0].coordinates if any(job.coordinates[key] is not None for job in jobs)]
    trimmed = [replace(job, coordinates={key: job.coordinates[key] for key in used}) for job in jobs]
    return list({repr((job.coordinates, job.settings, job.study, job.source)): job for job in trimmed}.values())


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


def _check_obeyed(typed: Choices, jobs: list[Job], groups: Iterable[str]) -> None:
    """Refuse a typed key, or a key in a user's file, that none of the jobs takes."""
    asked = dict.fromkeys(typed, "")
    for job in jobs:
        asked |= {key: f"{path}: " for key, path in job.users_keys.items() if key not in typed}

    in_effect = [keys_in_effect(job) for job in jobs] if asked else []
    for key, where in asked.items():
        takers = [values for values in in_effect if takes(values, key)]
        if not takers:
            raise UserError(where + _why_not_taken(key, in_effect[0], groups))

        # An option sets a key back to null when a later key replaces it.
        is_null = all(values.get(key, True) is None for values in takers)
        if is_null and key in typed and None not in typed[key]:
            raise UserError(f"{key} is overridden by another of the keys that were typed. Give only one of them.")


def _why_not_taken(key: str, values: dict[str, Any], groups: Iterable[str]) -> str:
    """Explain why a job with these ``values`` does not take a key, and which option would."""
    known = all_keys()
    group, _, field = key.partition(".")
    if group == "study" and key not in known and study_key(field) in known:
        return f"There is no key '{key}'. Did you mean {study_key(field)}?"
    if key not in known and key not in groups:
        names = [*known, *(own for own in values if not own.endswith("_")), *groups]
        same_end = [other for other in names if other.endswith(f".{key}")]
        return f"There is no key '{key}'.{suggestion(same_end[0] if same_end else key, names)} See ibrun --help."

    takers = known[key].takers if key in known else []
    if group in ("study", "theory"):
        experiments = " or ".join(taker.replace("study=", "experiment=") for taker in takers)
        return f"{key} has no effect here. Remove it, or choose {experiments}."
    if takes(values, group) and takers and takers[0].startswith(f"{group}="):
        chosen = values.get(f"{group}.name") or values.get(f"{group}.{TARGET}")
        return f"{key} does not apply to {chosen}. Remove it, or choose {' or '.join(takers)}."
    return f"{key} has no effect on the task {values['task']} with these settings. Remove it."


def _check_distinct(jobs: list[Job]) -> None:
    """Refuse a sweep in which different labels would stand for one result."""
    seen: dict[str, Job] = {}
    for job in jobs:
        twin = seen.setdefault(repr((job.settings, job.study, job.source)), job)
        keys = [key for key, value in job.coordinates.items() if value != twin.coordinates[key]]
        if keys and keys != ["experiment"]:
            raise UserError(f"Sweeping {', '.join(keys)} changes nothing, as another key overrides it. Remove one.")


def _measurements(files: ConfigFiles, folder: Path, typed: Choices) -> dict[str, list[Job]]:
    """Plan to measure the stored weights of every finished job in a folder, in the typed ways."""
    for key in typed:
        if not key.startswith(MEASURING_KEYS + COMMAND_KEYS):
            raise UserError(f"ibrun measure cannot change {key}. It takes these keys: {', '.join(MEASURING_KEYS)}.")
    if all(key.startswith(COMMAND_KEYS) for key in typed):
        raise UserError("Say how to measure, as in: ibrun measure DIR estimator=kde, or estimator.bins=10,30,100.")

    sweeps = [sweep for sweep in read_index(folder).sweeps if sweep.finished(folder)]
    if not sweeps:
        raise UserError(f"No job in {folder} has finished. Run its command again first.")
    return {sweep.experiment: _measure_sweep(files, folder, sweep, typed) for sweep in sweeps}


def _measure_sweep(files: ConfigFiles, folder: Path, sweep: Sweep, typed: Choices) -> list[Job]:
    """Make one job for each training and each distinct way of measuring it."""
    jobs: dict[str, Job] = {}
    for entry in sweep.finished(folder):
        results = read_results(folder / entry.folder)
        if "weights_folder" not in results.attrs:
            raise UserError(f"{folder / entry.folder} kept no weights to measure. Only an ensemble's run does.")
        source = (folder / entry.folder / results.attrs["weights_folder"]).resolve()
        stored = stored_settings(results)
        stored["measure"]["every"] = None  # only the log-spaced epochs have weights
        _check_own_code(files, stored, typed)

        # What is typed replaces the coordinates that it overrides, unless they tell different trainings apart.
        replaced = typed.keys() - {"dataset.path", "dataset.root", "engine", "device"}
        kept = {key: value for key, value in entry.coordinates.items() if key not in replaced}
        kept = {key: value for key, value in kept.items() if not key.startswith(("study.", "theory."))}
        for chosen in combinations(typed):
            job = replace(compose(files, chosen, stored), source=source)
            _check_unedited(stored, job.settings)
            jobs.setdefault(repr((job.settings, source)), _labelled(job, kept | coordinates(typed, chosen)))
    return _told_apart(_without_repeats(list(jobs.values())))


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


def _told_apart(jobs: list[Job]) -> list[Job]:
    """Label jobs that have equal coordinates with the settings in which they differ, and drop constant labels."""
    values = [flatten(job.settings) for job in jobs]
    first_at: dict[str, int] = {}
    added: dict[str, None] = {}
    for number, job in enumerate(jobs):
        twin = values[first_at.setdefault(repr(job.coordinates), number)]
        added |= {key: None for key, value in values[number].items() if value != twin.get(key)}

    places = []
    for job, own in zip(jobs, values, strict=True):
        extra = {key: None if own.get(key) is None else as_coordinate(own[key]) for key in added}
        places.append(job.coordinates | extra)
    varying = [key for key in places[0] if len({place[key] for place in places}) > 1]
    return [
        replace(job, coordinates={key: place[key] for key in varying}) for job, place in zip(jobs, places, strict=True)
    ]


def drawing_settings(command: str, words: list[str], also: str) -> CommandSettings:
    """Read the keys of a command that only draws: the ``figure.*`` keys, and the one key ``also``."""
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


def settings_as_yaml(plan: Plan) -> str:
    """Write each job's settings for ``--cfg``, as a YAML document that also works as an experiment's file."""
    unicode = (sys.stdout.encoding or "").lower() == "utf-8"  # elsewhere YAML's escapes keep the values exact
    documents = []
    for jobs in plan.experiments.values():
        for job in jobs:
            settings: Settings = deepcopy(job.settings) | {"study": job.study}
            for key in build_task(job.settings).idle_keys():  # a file may not set a key that has no effect
                group, _, name = key.rpartition(".")
                del (settings[group] if group else settings)[name]
            documents.append(f"{GLOBAL_HEADER}\n{yaml.safe_dump(settings, allow_unicode=unicode, sort_keys=False)}")
    return "---\n".join(documents)

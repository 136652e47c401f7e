"""From the arguments of ``ibrun measure`` to its plan."""

from dataclasses import replace
from pathlib import Path

from ibrun.cli.arguments import Choices, combinations, coordinates
from ibrun.cli.compose import compose
from ibrun.cli.config_files import ConfigFiles
from ibrun.cli.planning import Planned, effective, make_plan, without_repeats
from ibrun.cli.refusals import COMMAND_KEYS, check_sweepable
from ibrun.commands.plan import Experiment, Plan, Point
from ibrun.errors import UserError
from ibrun.options.building import SOURCE, TARGET, Settings
from ibrun.options.settings import flatten
from ibrun.runner.index import Sweep, as_coordinate, read_index
from ibrun.runner.results import read_results, stored_settings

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

"""The settings in which jobs differ."""

import pandas as pd

from ibrun.options.building import SOURCE, TARGET
from ibrun.options.settings import as_typed, flatten
from ibrun.runner.grid import Placed
from ibrun.runner.results import stored_settings

NOT_TAKEN = "-"
_SWITCHED_OFF = {NOT_TAKEN, "null", "[]", "0.0", "false"}  # a key at such a value does as little as one that is absent


def differing_settings(jobs: dict[str, Placed]) -> pd.DataFrame:
    """Return a row for each key whose value is not the same in all jobs, with a column for each job's label."""
    values = [_typed_settings(job) for job in jobs.values()]
    rows = []
    for key in dict.fromkeys(key for own in values for key in own):
        found = [own.get(key, NOT_TAKEN) for own in values]
        is_idle = NOT_TAKEN in found and set(found) <= _SWITCHED_OFF
        if len(set(found)) > 1 and not is_idle:
            rows.append([key, *found])

    # The same settings may have met an edited file, or another version of ibrun.
    for name, attribute in (("data checksum", "data_checksum"), ("ibrun version", "ibrun_version")):
        found = [str(job.results.attrs[attribute]) for job in jobs.values()]
        if len(set(found)) > 1:
            rows.append([name, *(text[:12] for text in found)])
    return pd.DataFrame(rows, columns=["differing setting", *jobs])


def _typed_settings(job: Placed) -> dict[str, str]:
    """Return a job's settings as a user would type them, so that the option of a group is under the group's name."""
    typed = {}
    for key, value in flatten(stored_settings(job.results)).items():
        name = key.removesuffix(".name").removesuffix(f".{TARGET}").replace(f".{SOURCE}", " code")
        typed[name] = " ".join(as_typed(value).split())  # a recorded model's description has several lines
    return typed

"""Whether a job followed the protocol that it started from. Any of a protocol's keys can be overridden."""

import xarray as xr

from ibrun.options.building import TARGET, Settings
from ibrun.options.shipped import shipped_names, shipped_option
from ibrun.runner.results import stored_settings

USUAL_INIT = "fan_in"
_FITTED = "fitted_"  # how the name of a protocol starts that was chosen to match a printed figure
_TRAINING = ("objective", "optimizer", "batch", "sample")
_SWITCHED_OFF = (None, 0, "constant")  # the values at which an optimiser's further keys do nothing
# What a protocol's estimator has unless its file says otherwise. The classes cannot be asked, as they import Numba.
_BINNING_KEYS = {"bins": 30, "width": None, "keep_prediction": True}
_NOISE_KEYS = {"keep": 0.9, "variance": None, "relative_variance": None}


def has_fitted_settings(results: xr.Dataset) -> bool:
    """Say whether a job started from a protocol that was chosen to match a printed figure."""
    return str(stored_settings(results).get("protocol")).startswith(_FITTED)


def followed_protocol(results: xr.Dataset) -> str | None:
    """Return the name of a job's protocol, if its objective, optimiser, batch, sample and estimator are as that says.

    A user's own protocol gives None, because its file is not at hand when results are drawn.
    """
    settings = stored_settings(results)
    name = settings.get("protocol")
    if name not in shipped_names("protocol"):
        return None

    protocol = shipped_option("protocol", name)
    options: dict[str, str] = {}
    for entry in protocol.get("defaults", []):
        options |= {group.removeprefix("override /"): option for group, option in entry.items()}

    for group in _TRAINING:
        keys = shipped_option(group, options.get(group)) | protocol.get(group, {})
        if not _is_exactly(group, settings.get(group, {}), keys):
            return None

    estimator = _expected_estimator(options.get("estimator"), protocol.get("estimator", {}), results)
    is_auto = settings["estimator"].get("name") == "auto" and "estimator" not in {*options, *protocol}
    if not is_auto and not _agrees(settings["estimator"], estimator):
        return None

    init = protocol.get("architecture", {}).get("init", USUAL_INIT)
    return name if settings["architecture"].get("init") == init else None


def _is_exactly(group: str, stored: Settings, keys: Settings) -> bool:
    """Say whether a group has the option and the keys that its files give, with nothing else switched on."""
    target = shipped_option(group, stored["name"])[TARGET] if "name" in stored else keys.get(TARGET)
    further = [value for key, value in stored.items() if key not in keys and key != "name"]
    return target == keys.get(TARGET) and _agrees(stored, keys) and all(value in _SWITCHED_OFF for value in further)


def _expected_estimator(option: str | None, keys: Settings, results: xr.Dataset) -> Settings:
    """Return the name and keys of the estimator that a protocol with this option and these keys gives such data."""
    if option is None:
        is_binned = keys.keys() & _BINNING_KEYS.keys() or results.attrs["exhaustive"]
        option = "binning" if is_binned else "variational"
    expected = {"name": option} | (_BINNING_KEYS if option == "binning" else _NOISE_KEYS) | keys

    # A width replaces the number of bins, and a fixed variance the share that is kept.
    for key, replaced in (("width", "bins"), ("variance", "keep")):
        if key in keys:
            expected.pop(replaced, None)
    return expected


def _agrees(stored: Settings, expected: Settings) -> bool:
    """Say whether a group's stored keys are the expected ones. Format 1 lacks some keys, and has some to spare."""
    return TARGET not in stored and all(stored[key] == expected[key] for key in stored.keys() & expected.keys())

"""``ibrun.select_layer``: the same layer of networks whose depths differ."""

import xarray as xr

from ibrun.errors import UserError

_FROM_THE_END = {"output": 1, "last_hidden": 2}


def select_layer(run: xr.Dataset, which: str) -> xr.Dataset:
    """Select each job's output or last hidden layer, whatever its number is in that job.

    The result has no dimension ``layer``. It is NaN for a network without such a layer.

    Args:
        run: What ``ibrun.run``, ``ibrun.load`` or ``ibrun.phases`` returned, or a selection from it.
        which: ``"output"`` or ``"last_hidden"``.

    Example:
        ``ibrun.select_layer(run, "output").mi_ty.mean("network")`` is I(T;Y) in bits, by depth and epoch.
    """
    if which not in _FROM_THE_END:
        raise UserError(f'select_layer takes "output" or "last_hidden", not {which!r}. For a number: run.sel(layer=1).')
    if not isinstance(run, xr.Dataset) or "layer_width" not in run or "layer" not in run.dims:
        raise UserError(
            'select_layer needs a whole run. Pick the variable afterwards: select_layer(run, "output").mi_xt'
        )

    position = run.layer_width.notnull().sum("layer") - _FROM_THE_END[which]
    selected = run.drop_vars("layer").isel(layer=position.clip(min=0))
    if (position >= 0).all():
        return selected

    by_layer = [name for name in run.data_vars if "layer" in run[name].dims]
    return selected.assign(selected[by_layer].where(position >= 0))

"""The description-length tables, by value."""

import math

import pytest
import xarray as xr

from ibrun.coding.presentation import describe, summarise, sweep_row, table


def results(accuracies):
    """Return made-up results for 1000 labels of 4 classes, which take 2000 bits under the uniform code."""
    return xr.Dataset(
        {
            "codelength": ("code", [2000.0, 500.0]),
            "weight_information": ("code", [0.0, math.nan]),
            "mi_xy_lower_bound": ("code", [-0.01, 1.49]),
            "test_accuracy": ("code", accuracies),
        },
        coords={"code": ["uniform", "self_switch"], "example": range(1000)},
        attrs={"classes": 4},
    )


def test_lengths_are_given_in_kbits_and_against_the_uniform_code():
    found = results([0.25, 0.9])
    assert table(found).kbits.tolist() == [2, 0.5]
    assert summarise(found)["ratio_to_uniform"] == {"uniform": 1, "self_switch": 0.25}
    assert sweep_row(summarise(found)) == {"uniform_kbits": 2, "self_switch_kbits": 0.5}


def test_the_terminal_marks_vacuous_bounds_and_missing_values():
    _, uniform, self_switch = describe(summarise(results([0.25, 0.9]))).splitlines()
    assert uniform.split() == ["uniform", "2.000", "1.0000", "0.2500", "vacuous", "0.000"]
    assert self_switch.split() == ["self_switch", "0.500", "0.2500", "0.9000", "1.490", "-"]


@pytest.mark.parametrize("missing", [math.nan, None])  # summary.json stores NaN as null
def test_the_terminal_says_why_there_is_no_accuracy(missing):
    summary = summarise(results([math.nan, math.nan]))
    summary["test_accuracy"] = {"uniform": missing, "self_switch": missing}
    assert "every input was sent" in describe(summary)

"""What a sweep shows: its layout, its curves, and its table in the terminal."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from test_phases import job

from ibrun.compare.comparison import curves_of, grid_of
from ibrun.compare.figures import curves
from ibrun.compare.table import sweep_text
from ibrun.plane import summary
from ibrun.results.index import Entry


def sweep(**values):
    return [Entry("", dict(zip(values, point, strict=True))) for point in product(*values.values())]


@pytest.mark.parametrize(
    ("sizes", "columns"), [((4,), None), ((2, 3), 3), ((2, 2, 2), 4), ((3, 3, 2), 6), ((4, 2, 4), 8), ((2, 9), None)]
)
def test_the_grid_is_as_square_as_whole_keys_allow(sizes, columns):
    grid = grid_of(sweep(**{f"key{number}": range(size) for number, size in enumerate(sizes)}))
    assert (grid and grid.columns) == columns


def test_jobs_with_a_hole_fill_no_grid():
    assert grid_of(sweep(a=[1, 2], b=[1, 2, 3])[1:]) is None


def test_the_numeric_key_with_the_most_values_goes_on_the_x_axis():
    found = curves_of(sweep(depth=[1, 2], lr=[0.1, 0.2, 0.3], activation=["tanh", "relu"]))
    assert found.key == "lr"
    assert found.lines == ["activation=tanh", "activation=relu"] * 6
    assert found.rows == ["depth=1"] * 6 + ["depth=2"] * 6


@pytest.mark.parametrize(
    "values", [{"seed": [0, 1, 2]}, {"batch_norm": [False, True]}, {"bins": [10, None]}, {"a": range(9), "b": range(9)}]
)
def test_other_sweeps_get_no_curves(values):
    assert curves_of(sweep(**values)) is None


@pytest.fixture(scope="module")
def row():
    results = job(3)
    results["train_accuracy"] = results.train_accuracy * 0 + np.array([0.9, 0.8, 0.7])[:, None]
    results["test_accuracy"] = results.train_accuracy - 0.125
    return summary.sweep_row(summary.summarise(results))


def test_the_gap_is_paired_network_by_network_and_each_hidden_layer_has_its_columns(row):
    assert [row[f"generalization_gap{end}"] for end in ("", "_low", "_high")] == pytest.approx([0.125] * 3)
    assert row["layer_1_compressed_bits"] == row["last_hidden_compressed_bits"]
    assert {"layer_1_mi_xt_low", "layer_1_mi_ty_high"} <= row.keys()


@pytest.mark.parametrize(
    ("values", "scale"), [([3, 1, 9, 5, 7], "linear"), ([0.1, 0.001, 0.01], "log"), ([0, 0.001, 0.01, 0.1], "symlog")]
)
def test_curves_run_through_the_jobs_in_the_order_of_the_key(row, values, scale):
    table = pd.DataFrame([row | {"key": value, "generalization_gap": 2 * value} for value in values])
    figure = curves(table, "key", [""] * len(values), [""] * len(values))
    (axes,) = [axes for axes in figure.axes if "gap" in axes.get_ylabel()]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [(value, 2 * value) for value in sorted(values)])
    assert axes.get_xscale() == scale


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("name", ["tanh", "a_name_that_nearly_fills_the_line"])
def test_the_terminal_table_fits_and_keeps_every_block(row, name, width):
    table = pd.DataFrame([{"architecture.activation": name, "seed": seed} | row | {"folder": "x"} for seed in (0, 1)])
    text = sweep_text(table, ["architecture.activation", "seed"], width)
    assert max(map(len, text.splitlines())) <= width
    for part in (name, "0.125", "onset", "Bits compressed", "I(X;T)", "I(T;Y)", "layer 1", "output"):
        assert part in text


@pytest.mark.parametrize("bounds", [False, True])
def test_the_terminal_table_says_when_its_numbers_are_bounds(row, bounds):
    table = pd.DataFrame([{"seed": seed} | row | {"bounds": bounds, "folder": "x"} for seed in (0, 1)])
    assert ("I(X;T) is an upper bound" in sweep_text(table, ["seed"], 120)) == bounds


def test_a_key_and_an_outcome_of_one_name_stay_apart():
    table = pd.DataFrame({"mine.error": [1, 2], "error": [0.5, 0.25], "folder": "x"})
    assert sweep_text(table, ["mine.error"], 80).split() == ["mine.error", "error", "1", "0.5", "2", "0.25"]

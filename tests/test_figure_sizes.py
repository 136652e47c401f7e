"""Figures in a paper's column, on a user's axes, and of many layers: no text covers other text or the data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from figure_text import drawn_texts, text_faults
from matplotlib.figure import Figure

import ibrun
from ibrun.plotting.style import StyledFigure

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(monkeypatch):
    """Collects the figures that commands save, and writes no picture."""
    figures = []
    monkeypatch.setattr(StyledFigure, "savefig", lambda figure, *_, **__: figures.append(figure))
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
    return figures


@pytest.fixture(scope="module")
def stored():
    return ibrun.load(FIXTURES / "format_1" / "plane")


def deepened(results, layers):
    """Give stored results so many layers, which lie close together in the plane."""
    deep = results.isel(layer=np.zeros(layers, int)).assign_coords(layer=np.arange(1, layers + 1))
    steps = np.random.default_rng(0).uniform(0.6, 0.9, (2, layers))
    names = ("layer", [f"encoder.blocks.{layer}" for layer in range(layers)])
    return deep.assign(mi_xt=deep.mi_xt * steps[0], mi_ty=deep.mi_ty * steps[1], layer_name=names)


@pytest.mark.parametrize(("command", "size"), [("plot plane", "3.3"), ("plot sweep", "5.5,2"), ("compare", "3.3,2.5")])
@pytest.mark.slow
def test_no_text_overprints_another_in_a_column(ibrun_in, saved, monkeypatch, command, size):
    shutil.copytree(FIXTURES / "format_1" / "plane", "plane")
    shutil.copytree(FIXTURES / "format_1" / "sweep", "sweep")
    if command == "compare":
        Path("plane").rename("_a folder with a name that is much too long for one line of a column")
        command = "compare sweep '_a folder with a name that is much too long for one line of a column'"
    elif command == "plot sweep":
        monkeypatch.setattr("ibrun.runner.job_files.draw_job", lambda *_: {})

    assert ibrun_in(f"{command} figure.size={size} figure.formats=png")[0] == 0
    assert len(saved) >= 2
    for figure in saved:
        assert figure.get_figwidth() == float(size[:3])
        assert text_faults(figure) == []


def test_the_caption_and_the_legend_can_be_left_out(ibrun_in, saved, stored):
    shutil.copytree(FIXTURES / "format_1" / "plane", "plane")
    keys = "figure.caption=false figure.legend=false figure.formats=png"
    assert ibrun_in(f"plot plane {keys}")[0] == 0
    assert saved and not any(figure.legends or figure.get_supxlabel() for figure in saved)

    figure = ibrun.plot.plane(stored, size=(3.3, 2), caption=False)
    assert figure.legends and not figure.get_supxlabel()
    assert figure.get_size_inches().tolist() == [3.3, 2]

    axes = Figure().subplots()
    ibrun.plot.plane(stored, ax=axes, legend=False)
    assert axes.get_legend() is None


def test_a_folder_whose_name_starts_with_an_underscore_is_in_the_legend():
    axes = Figure().subplots()
    ibrun.plot.learning(
        {"_x": FIXTURES / "format_1" / "plane", "test": next(FIXTURES.glob("format_1/sweep/depth=1*"))}, ax=axes
    )
    labels = [text.get_text().removeprefix("\N{ZERO WIDTH SPACE}") for text in axes.get_legend().texts]
    assert labels == ["_x", "test", "training rows", "test rows"]


@pytest.mark.parametrize("name", ["plane", "by_epoch", "gradients", "learning"])
def test_on_a_users_axes_the_legend_lies_above_the_data(stored, name):
    figure = Figure((3.3, 2.6), layout="constrained")
    axes = figure.subplots()
    getattr(ibrun.plot, name)(stored, ax=axes)
    assert text_faults(figure) == []

    points = np.concatenate([line.get_xydata() for line in axes.lines if line.get_transform() is axes.transData])
    assert np.nanmax(axes.transData.transform(points)[:, 1]) < axes.get_legend().get_window_extent().y0


@pytest.mark.parametrize(("layers", "width"), [(13, 3.3), (50, 5.5)])
def test_many_layers_get_few_labels(stored, layers, width):
    deep = deepened(stored, layers)
    plane = ibrun.plot.plane(deep.isel(epoch=-1), size=width)
    assert text_faults(plane) == []
    labels = [text for text, _ in drawn_texts(plane) if text.startswith(("L", "out"))]
    assert 4 <= len(labels) <= 7
    assert plane.axes[1].get_ylabel() == "layer"

    axes = Figure().subplots()
    ibrun.plot.gradients(deep, ax=axes)
    assert len(axes.get_legend().texts) <= 9

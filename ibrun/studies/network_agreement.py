"""Do networks take the same path in the plane, although their weights have nothing in common?"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun.plane.task import Plane, Setup
from ibrun.plotting.style import GREY, note
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import from_results, of_single_run, over_networks, unfitted, with_shuffled_labels
from ibrun.studies.common.recompute import DOUBLE, FLOAT
from ibrun.studies.common.tables import MAIN, Tables, for_each_run
from ibrun.studies.study import Study

MOST_NETWORKS = 200  # The number of pairs grows with the square of this.


def _size_of_correlation(pairs: pd.DataFrame, column: str, obstacle: str) -> Evidence:
    """Measure a correlation over networks 0 and 1, 2 and 3, and so on. Only such disjoint pairs are independent."""
    disjoint = pairs[(pairs.network % 2 == 0) & (pairs.other == pairs.network + 1)]
    evidence = over_networks(np.abs(disjoint[column].to_numpy(float)), obstacle)
    return replace(evidence, networks=2 * evidence.networks, in_pairs=True)


def _paths_agree(run: Run) -> Evidence:
    """Measure how alike two networks' paths are."""
    return _size_of_correlation(_path_correlations(run), "path_correlation", unfitted(run))


@of_single_run
def _weights_agree(run: Run, tables: Tables) -> Evidence:
    """Measure how alike two networks' final weights are."""
    return _size_of_correlation(tables.main, "weight_correlation", unfitted(run))


def _initial_weights_agree(own: Experiment, _: Experiment) -> Evidence:
    """Measure how alike two networks' weights are before training."""
    return _size_of_correlation(own.tables.of_run(own.runs[0].label)["untrained"], "weight_correlation", "")


@dataclass(frozen=True, kw_only=True)
class NetworkAgreement(Study):
    """Gives, for each pair of networks, the correlation of their final weights and of their paths in the plane.

    A path is every layer's change since epoch 0 in I(X;T) and I(T;Y), each as a share of its largest value. Weights are
    compared as they stand, without matching hidden units between networks. The control of the paths has shuffled
    labels. The control of the weights takes them before training, in the table "untrained".
    """

    title: ClassVar[str] = "Alike in the plane, unlike in their weights"
    further_tables: ClassVar[tuple[str, ...]] = ("untrained",)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=14,
            statement="Networks agree in the plane",
            measure="Size of the correlation of two networks' paths",
            low=0.8,
            paper="they cluster",
            evidence=from_results(_paths_agree),
            control=with_shuffled_labels(_paths_agree, protocol="text"),
        ),
        Claim(
            number=15,
            statement="Their weights are uncorrelated",
            measure="Size of the correlation of two networks' weights",
            high=0.2,
            paper="near 0",
            evidence=_weights_agree,
            control=Control(name="untrained networks", evidence=_initial_weights_agree),
        ),
    )

    def memory(self, task: Plane, setup: Setup) -> float:
        # Memory holds the final parameters, the weights among them, and the centred weights.
        return 2 * (FLOAT + DOUBLE) * min(task.repeats, MOST_NETWORKS) * setup.model.size

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        trained = _weight_correlations(run, position=-1).merge(_path_correlations(run))
        return {MAIN: trained, "untrained": _weight_correlations(run, position=0)}

    @for_each_run(panel_count=1)
    def draw(self, tables: Tables, axes: Axes) -> None:
        """Draw a point for each pair of one run's networks."""
        pairs = tables.main
        axes.set(xlabel="correlation of the final weights", ylabel="correlation of the paths in the plane")
        if pairs.empty:
            note(axes, "It takes two networks to compare. Raise repeats.")
            return

        axes.scatter(
            pairs.weight_correlation, pairs.path_correlation, 8, alpha=0.4, linewidths=0, label="a pair of networks"
        )
        axes.plot([-1, 1], [-1, 1], ":", color=GREY, label="equal")
        axes.set(xlim=(-1.02, 1.02), ylim=(min(0, pairs.path_correlation.min()) - 0.05, 1.03))


def _weight_correlations(run: Run, position: int) -> pd.DataFrame:
    """Correlate the weights of each pair of networks, at this position among the stored weights."""
    networks = run.networks[:MOST_NETWORKS]
    parameters = run.weights[position, networks]
    weights = [parameters[:, part] for layer in run.model.measured_layers for part in layer.weights]
    return _correlations(networks, weights, "weight_correlation")


def _path_correlations(run: Run) -> pd.DataFrame:
    """Correlate the paths of each pair of networks."""
    networks = run.results.network.values[:MOST_NETWORKS]
    paths = []
    for name in ("mi_xt", "mi_ty"):
        bits = run.results[name].sel(network=networks)
        change = (bits - bits.isel(epoch=0)) / max(float(bits.max()), 1e-9)
        paths.append(change.values.reshape(len(networks), -1))
    return _correlations(networks, paths, "path_correlation")


def _correlations(networks: NDArray[np.int64], parts: list[NDArray[np.float32]], column: str) -> pd.DataFrame:
    """Give a row for each pair of networks, with the correlation of their rows in several (network, value) arrays.

    A network whose values are constant gives NaN.
    """
    with np.errstate(all="ignore"):
        matrix = np.atleast_2d(np.corrcoef(np.hstack(parts)))
    first, second = np.triu_indices(len(networks), 1)
    return pd.DataFrame({"network": networks[first], "other": networks[second], column: matrix[first, second]})

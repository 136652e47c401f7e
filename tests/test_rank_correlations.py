"""Rank correlations over a sweep's networks, and the study of compression and generalisation that uses them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from ibrun.studies import compression_and_generalization as study
from ibrun.studies.compression_and_generalization import rank_correlations


def networks(jobs=24, seeds=5, seed=0):
    """Jobs that differ much, of networks that hardly do."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(product(range(jobs), range(seeds)), columns=["run", "network"])
    for name in ("gap", "other"):
        table[name] = rng.normal(size=jobs)[table.run] + 0.01 * rng.normal(size=len(table))
    return table


def test_the_rank_correlation_is_spearmans_with_ties_and_none_for_a_constant():
    table = networks().assign(tied=lambda table: (table.gap + table.other).round(), constant=3)
    found = rank_correlations(table, "gap", ["other", "tied", "constant"], within=[], resamples=20)
    for name in ("other", "tied"):
        assert found[name].value == pytest.approx(spearmanr(table.gap, table[name]).statistic)
    assert np.isnan(found["constant"]).all()


def test_ranking_within_groups_undoes_simpsons_paradox():
    table = networks().assign(group=lambda table: table.run % 2)
    table = table.assign(other=100 * table.group - table.gap, gap=100 * table.group + table.gap)
    assert rank_correlations(table, "gap", ["other"], within=[], resamples=2)["other"].value > 0.4
    assert rank_correlations(table, "gap", ["other"], within=["group"], resamples=2)["other"].value == pytest.approx(-1)


@pytest.mark.parametrize("shared", ["run", "network"])
def test_the_interval_is_that_of_the_independent_groups_and_not_of_their_networks(shared):
    table = networks(jobs=40, seeds=20)
    if shared == "network":
        table = table.rename(columns={"run": "network", "network": "run"})
    found = rank_correlations(table, "gap", ["other"], within=[], resamples=300)["other"]
    assert found.high - found.low == pytest.approx(2 * 1.96 / np.sqrt(39), rel=0.25)  # 800 networks would give 0.14


@pytest.fixture
def correlations(monkeypatch):
    monkeypatch.setattr(study, "rank_correlations", lambda *given: rank_correlations(*given, resamples=50))

    def of(table, **columns):
        defaults = {"examples": 100, "label_noise": 0.0, "activation": "tanh", "parameters": 7}
        defaults |= {"compressed_bits": -table.gap, "mi_xt": -table.gap, "mi_xt_given_y": table.gap}
        table = table.assign(**defaults | {"weight_norm": table.other} | columns)
        return study.correlations(table).set_index(["among", "candidate"]).sort_index(level=0, sort_remaining=False)

    return of


def test_the_verdicts_follow_the_criterion_and_leave_out_networks_without_compression(correlations):
    table = networks(jobs=60, seeds=10)
    found = correlations(table, compressed_bits=-table.gap.where(table.run > 0)).loc["all networks"]
    assert found.verdict.tolist() == ["tracks the gap", "does not", "tracks the gap", "does not", "inconclusive"]
    assert (found.jobs == 59).all()


def test_few_seeds_decide_nothing_however_many_jobs_share_them(correlations):
    assert set(correlations(networks(jobs=20, seeds=4)).verdict) == {"inconclusive"}


def test_a_correlation_between_activations_or_jobs_vanishes_within_them(correlations):
    table = networks(jobs=40, seeds=10)
    is_relu = table.run % 2
    noise = np.random.default_rng(1).normal(0, 0.01, len(table))
    by_job = table.groupby("run").gap.transform("mean") + 100 * is_relu + noise
    by_activation = table.other + 100 * is_relu
    table["gap"] += 100 * is_relu

    rho = correlations(table, activation=is_relu, mi_xt=by_job, weight_norm=by_activation).rho
    assert rho["all networks", "weight_norm"] > 0.6
    assert abs(rho["same n, noise, activation", "weight_norm"]) < 0.3
    assert rho["same n, noise, activation", "mi_xt"] > 0.95
    assert abs(rho["same job", "mi_xt"]) < 0.15

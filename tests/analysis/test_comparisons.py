"""Runs are paired by what their truths are."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pandas as pd
import pytest
from scipy import stats

import tsmdp_ppl as tp


def machine(J=None, *, prior):
    wear = numpyro.sample("wear", dist.Beta(*prior))
    numpyro.deterministic("reward", jnp.array([[1.0, -1.0], [0.2, -1.0]]))
    numpyro.sample("J", tp.Transitions(jnp.array([[[1 - wear, wear], [1, 0]], [[0, 1], [1, 0]]])), obs=J)


@pytest.fixture(scope="module")
def learners():
    """Two priors, under one name."""
    families = (tp.ParametricMDP(functools.partial(machine, prior=prior)) for prior in [(1, 1), (30, 2)])
    return [tp.TSMDP(mdp.on_grid(wear=np.linspace(0.05, 0.95, 19)), epochs="tsde") for mdp in families]


def run(learner, truth):
    return tp.simulate(learner, truth, horizon=50, seeds=6)


@pytest.mark.slow
def test_truths_from_different_priors_are_not_paired(learners):
    table = tp.compare(dict(zip(["flat", "sure"], (run(one, None) for one in learners), strict=True)))
    assert table["pairs"].tolist() == [6, 0]
    assert np.isnan(table["difference"][1])
    assert table["task"].nunique() == 2
    assert str(table).count("not comparable") == 2


def test_other_seeds_of_one_truth_get_welchs_interval(learners):
    truth = learners[0].mdp.at(wear=0.3)
    first, second = (run(learner, truth) for learner in learners)
    runs = {"flat": first.isel(seed=[0, 1]), "sure": second.isel(seed=[2, 3, 4, 5])}
    table = tp.compare(runs, "regret")
    flat, sure = (own.regret[:, -1].to_numpy() for own in runs.values())
    expected = stats.ttest_ind(sure, flat, equal_var=False).confidence_interval()
    assert table.loc[1, ["difference_low", "difference_high"]].tolist() == pytest.approx(list(expected))
    assert table["pairs"][1] == 0 and "(not paired)" in str(table)


def test_different_tables_are_not_paired(learners):
    truths = [learners[0].mdp.at(wear=wear) for wear in (0.1, 0.5)]
    runs = {str(at): run(learners[0], tp.MDP(truth.probs, truth.rewards)) for at, truth in enumerate(truths)}
    assert tp.compare(runs)["pairs"].tolist() == [6, 0]


def test_one_truth_is_paired_however_it_was_built(learners):
    flat, sure = learners
    truth = flat.mdp.at(wear=0.3)
    runs = {
        "flat": run(flat, truth),
        "another family's member": run(sure, truth),
        "its own member": run(sure, sure.mdp.at(wear=0.1 * 3)),
        "tables": run(sure, tp.MDP(truth.probs, truth.rewards)),
    }
    table = tp.compare(runs)
    assert table["pairs"].tolist() == [6] * 4
    expected = (runs["tables"].gap_regret - runs["flat"].gap_regret)[:, -1].mean().item()
    assert table["difference"][1:].tolist() == pytest.approx([expected] * 3)


@pytest.mark.slow
def test_a_dense_truth_pairs_with_the_same_one_in_slots(grid_queue):
    truths = {"slots": grid_queue.at(theta=0.4), "dense": tp.MDP(*oracles.queue_tables(0.4))}
    table = tp.compare({name: run(tp.TSMDP(grid_queue), truth) for name, truth in truths.items()})
    assert table["pairs"].tolist() == [6, 6]


def test_joined_sweeps_are_not_paired_by_their_labels_alone(learners, tmp_path):
    def sweep(at):
        tasks, entry = (
            [{"model": learners[at].mdp}],
            {"name": "tsmdp", "label": str(at), "options": {"epochs": "tsde"}},
        )
        return tp.sweep({"horizon": 50, "seeds": 6, "tasks": tasks, "learners": [entry]}, tmp_path / str(at))

    table = tp.compare(pd.concat([sweep(0), sweep(1)]))
    assert table["pairs"].tolist() == [6, 0] and np.isnan(table["difference"][1])


def test_a_comparison_prints_its_learners_and_means(learners):
    truth = learners[0].mdp.at(wear=0.3)
    table = tp.compare({"flat prior": run(learners[0], truth), "sure prior": run(learners[1], truth)})
    lines = str(table).splitlines()
    for line, (_, row) in zip(lines[-2:], table.iterrows(), strict=True):
        assert row["learner"] in line
        assert float(line.split()[3]) == pytest.approx(row["mean"], abs=0.05)
    assert "..." not in str(table)

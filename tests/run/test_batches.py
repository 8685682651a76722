"""The paths that an accelerator takes, on whatever device is here."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import reference
import xarray as xr
from examples import one_row

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._jax import flow
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.many import Members


@pytest.mark.slow
@pytest.mark.parametrize("kind", [tp.TSMDP, tp.PSRL, tp.UCRL2])
def test_a_batch_gives_each_seed_its_own_run(grid_queue, kind):
    """Seven seeds in threes, so that the last batch is short. Each has another truth."""
    alone, batched = (
        tp.simulate(kind(grid_queue), None, horizon=2500, seeds=7, batch=size) for size in (1, 3)
    )
    xr.testing.assert_equal(batched.counts, alone.counts)
    xr.testing.assert_allclose(batched, alone, rtol=1e-12)


@pytest.mark.slow
def test_batched_nuts_takes_the_paths_that_single_runs_take(two_state):
    """A batch rounds differently, which can turn a few chains aside. Unrelated runs seldom end alike."""
    task = tp.TSMDP(two_state, epochs="return"), two_state.at(up=[0.7, 0.4], down=[0.2, 0.5])
    alone, batched = (tp.simulate(*task, horizon=100, seeds=120, batch=size).counts.values for size in (1, 4))
    assert not (alone[1:] == batched[:-1]).all(axis=(1, 2, 3)).any()
    assert (alone == batched).all(axis=(1, 2, 3)).mean() >= 0.75


def test_a_fault_in_a_batch_names_its_seed():
    def model(J=None):
        side = numpyro.sample("side", dist.Bernoulli(0.5))
        one_row([side * 1.0, 1.0 - side], J)

    learner = tp.TSMDP(tp.ParametricMDP(model), epochs=1)
    truth = tp.MDP(np.full((2, 1, 2), [0.9, 0.1]), np.zeros((2, 1)))

    def fails(seeds):
        try:
            tp.simulate(learner, truth, horizon=6, seeds=seeds, batch=2)
        except tp.TSMDPError as error:
            return str(error)

    messages = [fails([seed]) for seed in range(20)]
    sound, faulty = messages.index(None), next(seed for seed, message in enumerate(messages) if message)
    assert fails([sound, faulty]) == messages[faulty]


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [1, 4])
@float64
def test_planning_many_draws_gives_each_the_reference_plan(lanes, monkeypatch):
    monkeypatch.setattr(flow, "batch_size", lambda _: lanes)
    increments, thresholds, gains = map(np.array, zip(*reference.BUSES * 3, strict=True))
    values = {"increments": increments / increments.sum(axis=1, keepdims=True)}
    plans = Members(family_of(models.bus_engine()), values, len(gains)).plans()
    assert len(gains) % 4
    np.testing.assert_array_equal(np.argmax(plans.policy, axis=1), thresholds)
    np.testing.assert_allclose(plans.gain, gains, rtol=0, atol=1e-9)


def _chances_and_nothing(_, member):
    return member.probs[0, 0], member.probs[:0]


@float64
def test_members_side_by_side_keep_their_order_and_may_give_an_empty_result(monkeypatch):
    monkeypatch.setattr(flow, "batch_size", lambda _: 4)
    chances = np.linspace(0.1, 0.7, 7)

    def model(J=None):
        chance = numpyro.sample("chance", dist.Uniform())
        one_row([chance, 1 - chance], J)

    family = family_of(tp.ParametricMDP(model))
    rows, empty = map_members(family, _chances_and_nothing, {"chance": chances}, 7)
    np.testing.assert_allclose(rows, np.transpose([chances, 1 - chances]))
    assert empty.shape[:2] == (7, 0)


def test_a_bad_batch_is_refused(grid_queue, monkeypatch):
    task = tp.TSMDP(grid_queue), grid_queue.at(theta=0.4)
    with pytest.raises(tp.TSMDPError, match="batch must be at least 1"):
        tp.simulate(*task, horizon=1, seeds=2, batch=0)
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.01")
    with pytest.raises(tp.TSMDPError, match="a batch of 500 seeds .*use a smaller batch"):
        tp.simulate(*task, horizon=1, seeds=500, batch=500)

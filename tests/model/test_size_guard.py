"""The size guard's figure is near the real peak of memory. benchmarks/model_memory.py has the models."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl._parametric import family_of

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "model_memory.py"
BUILDING = """
import re, runpy, sys, tsmdp_ppl as tp
def peak(cars):
    tp.ParametricMDP(runpy.run_path(sys.argv[1])[sys.argv[2]](cars)).at(rates=[3, 4, 3, 2])
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**20
tiny = peak(2)
print(peak(8) - tiny)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")


def refused_figure(monkeypatch, shape, size, limit):
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", str(limit))
    with pytest.raises(tp.TSMDPError, match="would need about") as refusal:
        tp.ParametricMDP(runpy.run_path(str(BENCHMARK))[shape](size))
    monkeypatch.delenv("TSMDP_MEMORY_LIMIT_GIB")
    return float(re.search(r"about ([\d.]+) GiB", str(refusal.value))[1])


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "limit"), [("car_rental", 0.2), ("car_rental_by_stock", 0.8)])
def test_a_model_with_many_outcomes_takes_about_what_the_guard_says(monkeypatch, shape, limit):
    figure = refused_figure(monkeypatch, shape, 8, limit)
    command = [sys.executable, "-c", BUILDING, str(BENCHMARK), shape]
    peak = float(subprocess.run(command, check=True, capture_output=True).stdout)
    assert figure / 2 < peak < 2 * figure


@pytest.mark.parametrize(
    ("shape", "size", "peak"),
    [("long_queue", 500_000, 1.0), ("call_centre", 100_000, 1.4), ("breakdowns", 1500, 0.85)],
)
def test_a_model_with_many_rows_or_long_tails_is_refused_where_its_measured_peak_would_not_fit(
    monkeypatch, shape, size, peak
):
    assert refused_figure(monkeypatch, shape, size, limit=0.8 * peak) < 2 * peak


def test_a_wide_array_in_a_step_is_refused_before_it_is_made(monkeypatch):
    """Two thousand numbers in each of 20,000 rows take 0.3 GiB, and their exponentials as much again."""

    def model(J=None):
        decay = numpyro.sample("decay", dist.Beta(2, 2))

        def step(age, care):
            return {"age": 0}, jnp.exp(-decay * (age + 10_000 * care) * jnp.arange(2000)).sum()

        tp.dynamics(step, states={"age": 10_000}, actions={"care": 2}, obs=J)

    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.1")
    with pytest.raises(tp.TSMDPError, match=r"would need about 1\.79 GiB.*smaller arrays"):
        tp.ParametricMDP(model)


@pytest.mark.slow
def test_caps_that_follow_the_stock_give_the_same_car_rental():
    shapes = runpy.run_path(str(BENCHMARK))
    fixed, moving = (
        tp.ParametricMDP(shapes[name](3)).at(rates=[3, 4, 3, 2])
        for name in ("car_rental", "car_rental_by_stock")
    )
    np.testing.assert_array_equal(moving.next_states, fixed.next_states)
    np.testing.assert_allclose(moving.probs, fixed.probs, rtol=1e-12)
    np.testing.assert_allclose(moving.rewards, fixed.rewards, rtol=1e-12, atol=1e-12)


@pytest.mark.slow
def test_rows_that_share_their_noise_and_their_slots_give_the_tables_of_the_car_rental():
    shapes = runpy.run_path(str(BENCHMARK))
    rental = tp.ParametricMDP(shapes["car_rental"](8))
    assert family_of(rental).program.step.slots.patterns is not None
    found, expected = rental.at(rates=[3, 4, 3, 2]), shapes["car_rental_tables"](8, [3, 4, 3, 2])
    np.testing.assert_allclose(oracles.dense(found), expected.probs, rtol=1e-11)
    np.testing.assert_allclose(found.rewards, expected.rewards, rtol=1e-12)


@pytest.mark.parametrize("price_matters", [False, True])
def test_rows_with_the_same_slots_keep_their_own_chances(price_matters):
    def model(J=None):
        chance = numpyro.sample("chance", dist.Beta(2, 2))

        def step(sold, price):
            law = dist.Binomial(9, chance / (1 + price) if price_matters else chance)
            return {"sold": (sold := numpyro.sample("wanted", law))}, price * sold

        tp.dynamics(step, states={"sold": 10}, actions={"price": 2}, obs=J)

    mdp, chances = tp.ParametricMDP(model).at(chance=0.6), np.array([[0.6], [0.3 if price_matters else 0.6]])
    np.testing.assert_allclose(mdp.probs, np.tile(stats.binom.pmf(np.arange(10), 9, chances), (10, 1, 1)))
    np.testing.assert_allclose(mdp.rewards, np.tile([0, 9 * chances[1, 0]], (10, 1)))

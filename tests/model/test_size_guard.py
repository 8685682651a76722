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
import pytest

import tsmdp_ppl as tp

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

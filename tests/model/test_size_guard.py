"""The size guard's figure is near the real peak of memory. benchmarks/model_memory.py has the models."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import pytest

import tsmdp_ppl as tp

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "model_memory.py"
BUILDING = """
import re, runpy, sys, tsmdp_ppl as tp
def peak(cars):
    tp.ParametricMDP(runpy.run_path(sys.argv[1])["car_rental"](cars)).at(rates=[3, 4, 3, 2])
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


def test_a_model_with_many_outcomes_takes_about_what_the_guard_says(monkeypatch):
    figure = refused_figure(monkeypatch, "car_rental", 8, limit=0.2)
    command = [sys.executable, "-c", BUILDING, str(BENCHMARK)]
    peak = float(subprocess.run(command, check=True, capture_output=True).stdout)
    assert figure / 2 < peak < 2 * figure


@pytest.mark.parametrize(
    ("shape", "size", "peak", "share"),
    [("long_queue", 500_000, 1.0, 0.8), ("call_centre", 100_000, 1.4, 0.8), ("breakdowns", 1500, 0.94, 0.5)],
)
def test_a_model_with_many_rows_or_long_tails_is_refused_where_its_measured_peak_would_not_fit(
    monkeypatch, shape, size, peak, share
):
    assert refused_figure(monkeypatch, shape, size, limit=share * peak) < 2 * peak


def test_a_wide_array_in_a_step_is_refused_before_it_is_made(monkeypatch):
    """Two thousand numbers in each of 20,000 rows take 0.3 GiB, and their exponentials as much again."""

    def model(J=None):
        decay = numpyro.sample("decay", dist.Beta(2, 2))

        def step(age, care):
            return {"age": 0}, jnp.exp(-decay * (age + 10_000 * care) * jnp.arange(2000)).sum()

        tp.dynamics(step, states={"age": 10_000}, actions={"care": 2}, obs=J)

    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.1")
    with pytest.raises(tp.TSMDPError, match=r"would need about 1\.49 GiB.*smaller arrays"):
        tp.ParametricMDP(model)

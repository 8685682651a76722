import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import rollout
from scipy import stats

import tsmdp_ppl as tp

INCREMENTS = np.array([1682, 2555, 55]) / 4292  # Rust (1987), bus group 4
THRESHOLD = (np.arange(90) >= 74).astype(int)


@pytest.fixture(scope="module")
def grid_bus(bus):
    none, two = np.meshgrid(np.linspace(0.3, 0.5, 41), np.linspace(0.004, 0.028, 13))
    return bus.on_grid(increments=np.stack([none, 1 - none - two, two], axis=-1).reshape(-1, 3))


def check(mdp, counts):
    return tp.fit(mdp, counts, draws=250, chains=1).check(level=0.1)


def assert_rarely_alarms(checks):
    assert sum(not result.passed for result in checks) <= stats.binom(len(checks), 0.1).ppf(0.999)


@pytest.mark.slow
def test_logs_from_the_model_rarely_raise_an_alarm(grid_bus):
    truth, rng = grid_bus.at(increments=INCREMENTS), np.random.default_rng(0)
    assert_rarely_alarms(
        [check(grid_bus, grid_bus.counts(*rollout(truth, THRESHOLD, 4292, rng))) for _ in range(60)]
    )


@pytest.mark.slow
def test_one_long_walk_through_many_states_rarely_raises_an_alarm():
    """Each state is visited until it is left, once. Its counts are geometric, and far from multinomial."""

    def model(J=None):
        wear = numpyro.sample("wear", dist.Beta(1, 1))
        successors = np.minimum(np.arange(601)[:, None, None] + [0, 1], 600)
        numpyro.deterministic("reward", jnp.zeros((601, 1)))
        numpyro.sample(
            "J", tp.Transitions(jnp.tile(jnp.array([1 - wear, wear]), (601, 1, 1)), successors), obs=J
        )

    mdp, rng, checks = (
        tp.ParametricMDP(model).on_grid(wear=np.linspace(0.07, 0.13, 31)),
        np.random.default_rng(0),
        [],
    )
    for _ in range(20):
        counts = np.zeros((601, 1, 2), dtype=int)
        counts[:600, 0] = np.c_[rng.geometric(0.1, 600) - 1, np.ones(600)]
        checks.append(check(mdp, counts))
    assert_rarely_alarms(checks)


def bus_log(mdp, rows):
    """Sixty transitions from each state, by its own row of increments."""
    counts = np.zeros((90, 2, 3), dtype=int)
    counts[:80, 0] = np.random.default_rng(0).multinomial(60, rows[:80])
    return counts


def test_one_wrong_row_is_named(grid_bus):
    rows = np.tile(INCREMENTS, (90, 1))
    rows[17] = [0.2, 0.4, 0.4]
    counts = bus_log(grid_bus, rows)
    result = tp.fit(grid_bus, counts).check()
    assert not result.passed
    assert np.argwhere(result.row_p_values < 0.05).tolist() == [[17, 0]]
    assert np.isnan(result.row_p_values[:, 1]).all()
    assert f"From state 17, action 0 ('keep'), {counts[17, 0, 2]} of 60 transitions went to state 19" in repr(
        result
    )


def test_a_misfit_spread_over_the_states_is_found(grid_bus):
    shift = np.where(np.arange(90) < 40, -0.08, 0.08)[:, None] * [1, -1, 0]
    result = tp.fit(grid_bus, bus_log(grid_bus, INCREMENTS + shift)).check()
    assert result.p_value < 0.01
    assert "does not fit" in repr(result)

"""Working a model out for a few states gives what working it out for all does."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from operations import CUBE, OPERATIONS

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._evidence import terms
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.restriction import Restriction
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling.visited import restricted_log_likelihood, restriction_of, visited_states


@pytest.mark.slow
@float64
def test_every_operation_under_any_order_of_the_axes():
    rng, states = np.random.default_rng(0), jnp.array([4, 1, 4])
    for first, second in zip(OPERATIONS, rng.permutation(OPERATIONS), strict=True):

        def function(x, first=first, second=second):
            found = second(first(x * CUBE))
            return found, found.transpose(1, 2, 0), found.transpose(2, 0, 1)

        def both(x, function=function):
            return Restriction(function, x)(x, states), [part[states] for part in function(x)]

        for part, whole in zip(*jax.jit(both)(CUBE[0]), strict=True):
            np.testing.assert_allclose(part, whole, 1e-12, 1e-12)


def shop(J=None, R=None):
    """Masked actions, many slots, a noise that depends on the state, and rewards that are learnt."""
    demand = numpyro.sample("demand", dist.Gamma(4.0, 1.0))
    lost = numpyro.sample("lost", dist.Beta(2, 8).expand([2]).to_event(1))

    def step(stock, season, order):
        sold = numpyro.sample("sold", tp.Capped(dist.Poisson(demand * (1 + season)), jnp.minimum(stock, 9)))
        broken = numpyro.sample("broken", dist.Bernoulli(lost[season] * (order > 0)))
        return {"stock": stock - sold + order - broken, "season": 1 - season}, 1.0 * sold

    states = {"stock": 600, "season": 2}
    means = tp.dynamics(
        step,
        states=states,
        actions={"order": [0, 9]},
        allowed=lambda stock, order: stock + order < 600,
        obs=J,
    )
    numpyro.sample("R", tp.Rewards(dist.Normal(means, 2.0)), obs=R)


def call_centre(J=None, T=None):
    calls = numpyro.sample("calls", dist.Gamma(2, 1.0))

    def events(waiting, staff):
        arrival = calls * (waiting < 3999) / (1 + waiting / 1000), {"waiting": waiting + 1}
        return [arrival, (1.0 * jnp.minimum(waiting, staff), {"waiting": waiting - 1})], -1.0 * waiting

    tp.jumps(events, states={"waiting": 4000}, actions={"staff": [1, 2, 3]}, obs=J, times=T)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: models.queue_network(9, (0.9, 0.7, 0.8, 0.6)),
        lambda: tp.ParametricMDP(shop),
        lambda: tp.ParametricMDP(call_centre),
    ],
    ids=["tables", "step", "jumps"],
)
@float64
def test_the_density_and_its_gradient_from_the_visited_states_alone(make):
    family, rng = family_of(make()), np.random.default_rng(0)
    assert restriction_of(family) is not None
    probs = family.example().probs
    visited = (rng.random(len(probs)) < 0.3)[:, None, None]
    counts = rng.integers(0, 4, probs.shape) * (probs > 0) * visited * 1.0
    visits = counts.sum(axis=-1)
    rewards = visits[..., None] * [1, 1.5, 3] if family.program.reward_law else None
    counts = tp.History(counts, visits, rewards, 1.5 * visits if family.layout.timed else None)

    def restricted(free, counts):
        return restricted_log_likelihood(
            family, Point(free, jnp.zeros(0, int)), counts, visited_states(counts)
        )

    def whole(free, counts):
        member = family.program.at_point(Point(free, jnp.zeros(0, int)))
        return terms.log_likelihood(terms.laws(family.layout, member), counts)

    free = jnp.full(family.program.free_size, 0.3)
    both = jax.jit(
        lambda counts: [jax.value_and_grad(density)(free, counts) for density in (restricted, whole)]
    )
    for data in (counts, jax.tree.map(np.zeros_like, counts)):
        for part, expected in zip(*both(data), strict=True):
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(part, expected, 1e-10)


@pytest.mark.slow
def test_a_dense_kernels_proven_zeros_change_no_plan():
    levels = np.arange(80)

    def tank(J=None):
        rise = numpyro.sample("rise", dist.Uniform(0, 0.5))
        # Only far out in the prior's tail does the tank ever burst.
        burst = jnp.maximum(rise - 0.4999, 0) * 1000
        up, down, top = (
            np.eye(80)[np.minimum(levels + 1, 79)],
            np.eye(80)[np.maximum(levels - 1, 0)],
            np.eye(80)[-1],
        )
        rows = [
            (1 - burst) * (rise * up + fall * down + (1 - rise - fall) * np.eye(80)) + burst * top
            for fall in (0.3, 0.5)
        ]
        numpyro.deterministic("reward", -0.05 * levels[:, None] - np.array([0.0, 1.0]))
        numpyro.sample("J", tp.Transitions(jnp.stack(rows, axis=1)), obs=J)

    mdp = tp.ParametricMDP(tank)
    for family in (mdp, mdp.on_grid(rise=[0.2, 0.3])):
        planned = float64(jax.jit(lambda rise, family=family: family.plan({"rise": rise})))
        for rise in (0.25, 0.49999):
            plan, solution = planned(rise), tp.solve(mdp.at(rise=rise))
            np.testing.assert_array_equal(plan.policy, solution.policy)
            assert np.asarray(plan.verified) and float(plan.gain) == pytest.approx(solution.gain, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("arrival", [(0.5, 0.6), (0.9, 0.95)])
def test_a_thin_graphs_head_start_leads_to_the_gain_that_elimination_gives(arrival):
    truth = models.queue_network(74).at(arrival=arrival, balking=1)
    solution = tp.solve(truth)
    # A policy class is always evaluated by elimination.
    alone = tp.solve(
        tp.MDP(truth.probs, truth.rewards, next_states=truth.next_states, policies=[solution.policy])
    )
    assert solution.gain == pytest.approx(alone.gain, 1e-9) and alone.gaps.min() > -1e-7

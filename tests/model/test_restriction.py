"""Working a model out for a few states gives what working it out for all does."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.restriction import Restriction
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._sampling.visited import restriction_of

# Every axis has the same length, so that a wrong axis would go unnoticed by the shapes.
CUBE = np.random.default_rng(0).random((6, 6, 6))
PLACES = np.random.default_rng(1).integers(0, 6, (6, 6, 6))


def along(axis):
    """Operations along one axis of a cube."""
    return [
        lambda x: x.sum(axis, keepdims=True) * x + x.argmax(axis),
        lambda x: jnp.cumsum(jnp.flip(x, axis), axis),
        lambda x: jnp.roll(x, 2, axis),
        lambda x: jnp.diff(jnp.pad(x, [(int(at == axis), 0) for at in range(3)]), axis=axis),
        lambda x: jnp.stack([x, x**2], axis).prod(axis),
        lambda x: jnp.moveaxis(x, axis, 0) * lax.broadcasted_iota(float, x.shape, axis),
        lambda x: jnp.take_along_axis(x, PLACES, axis),
        lambda x: jnp.take(x, PLACES[0, 0], axis),
        lambda x: jnp.tensordot(x, CUBE[0], (axis, 0)) + jnp.tensordot(CUBE[0], x, (1, axis)),
        lambda x: jnp.concatenate(jnp.split(x, [2], axis)[::-1], axis),
        lambda x: jnp.tile(lax.slice_in_dim(x, 0, 6, 2, axis), [1 + (at == axis) for at in range(3)]),
        lambda x: jax.nn.softmax(jnp.expand_dims(x, axis), axis - 3).squeeze(axis),
    ]


OPERATIONS = [
    *(operation for axis in range(3) for operation in along(axis)),
    lambda x: x.reshape(36, 6).reshape(6, 36).reshape(x.shape) + x.ravel()[PLACES * 7],
    lambda x: jnp.einsum("abc,acd->abd", x, CUBE) + jnp.einsum("bac,cad->abd", x, CUBE),
    lambda x: jax.vmap(jax.vmap(lambda row, at: jax.ops.segment_sum(row, at, 6)))(x, PLACES),
    lambda x: x.at[PLACES[0, 0]].add(x) + jax.nn.relu(x - 0.5),
]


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
    whole, probs = Target(family), family.example().probs
    visited = (rng.random(len(probs)) < 0.3)[:, None, None]
    counts = rng.integers(0, 4, probs.shape) * (probs > 0) * visited * 1.0
    visits = counts.sum(axis=-1)
    rewards = visits[..., None] * [1, 1.5, 3] if family.program.reward_law else None
    counts = tp.History(counts, visits, rewards, 1.5 * visits if family.layout.timed else None)

    def density(target, counts):
        return jax.value_and_grad(target.potential)(jnp.full(whole.size, 0.3), jnp.zeros(0, int), counts)

    both = jax.jit(lambda counts: [density(target, counts) for target in (whole.given(counts), whole)])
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

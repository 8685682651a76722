"""IMED-RL (Pesquerel and Maillard, 2022)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.known_rewards import KnownRewards, holding_posterior
from tsmdp_ppl._learners.optimism import State
from tsmdp_ppl._learners.psrl import row_planner
from tsmdp_ppl._learners.strategy import Strategy
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.graph import Plan, Tables, uniformised

_BACKUPS, _NEWTON_STEPS = 10, 30


@dataclasses.dataclass(frozen=True)
class IMEDRL(KnownRewards):
    """At each step, take the action for which the counts least rule out that it is the best in its state.

    An action's index is n K + log n, where n is its visits, and K is the least divergence of its row from one under
    which it would be the best. It is told the same as `UCRL2`. Each row starts with one count, spread evenly over its
    successors. Its guarantee needs every policy to visit every state.
    """

    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule = 1

    def __post_init__(self) -> None:
        self._require_plain_average()
        super().__post_init__()

    def start(self) -> State:
        return State(np.zeros(self.mdp.num_states))

    def begin_epoch(self, state: State, history: History, key: Array) -> tuple[State, Plan]:
        planner, allowed, visits = row_planner(family_of(self.mdp)), self.mdp.allowed, history.visits
        possible = self._successors(history)
        weights = history.counts + possible / jnp.maximum(possible.sum(axis=-1, keepdims=True), 1)
        probs, (rewards, reward_range) = weights / (visits + 1)[..., None], self._rewards(state)
        rewards -= rewards.max(where=allowed, initial=-np.inf)
        lumps = self._lumps
        if history.times is not None:
            probs = uniformised(allowed, probs, rates := jnp.divide(*holding_posterior(history)))
            possible = jnp.concatenate([possible, allowed[..., None]], axis=-1)
            if lumps is not None:
                lumps = jnp.pad(lumps, ((0, 0), (0, 0), (0, 1))) * jnp.where(allowed, rates, 0.0).max()
        earned = rewards if lumps is None else rewards + jnp.sum(probs * lumps, axis=-1)

        # The bias is that of the skeleton, which has the actions that were tried often enough to trust.
        skeleton = allowed & (visits >= jnp.log(jnp.maximum(visits.max(axis=1, keepdims=True), 1)) ** 2)
        tolerance = reward_range / (10 * jnp.sqrt(visits.sum() + 1.0))
        bias, verified = _bias(state.values, planner.among(skeleton), probs, earned, tolerance)

        ahead = bias[planner.graph.next_states] - bias[:, None, None]
        ahead = ahead if lumps is None else ahead + lumps
        potentials = jnp.where(allowed, rewards + jnp.sum(probs * ahead, axis=-1), -jnp.inf)
        behind = potentials.max(axis=1, keepdims=True) - potentials
        index = visits * divergence_to_gain(probs, ahead, possible, behind) + jnp.log(visits)
        policy = jnp.where(allowed, jnp.where(visits > 0, index, -jnp.inf), jnp.inf).argmin(axis=1)
        return state._replace(values=bias), Plan(policy, jnp.array(np.nan), verified)

    def _strategy(self) -> Strategy:
        return super()._strategy()._replace(numbers_held=row_planner(family_of(self.mdp)).numbers_held)


def _bias(
    last: Array, planner: Planner, probs: Array, rewards: Array, tolerance: Array
) -> tuple[Array, Array]:
    """Return the bias, and whether it is verified. If a few backups from the `last` miss it, the planner runs."""
    graph = planner.graph

    def worth(values: Array) -> Array:
        ahead = jnp.sum(probs * (values[graph.next_states] - values[:, None, None]), axis=-1)
        return jnp.where(graph.allowed, rewards + ahead, -jnp.inf)

    def backup(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, change, backups = carry
        values += 0.9 * (change - change[0])
        return values, worth(values).max(axis=1), backups + 1

    def planned(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found = planner.plan(Tables(probs, rewards), worth(carry[0]).argmax(axis=1))
        return found.value_function, ~found.unverified.any()

    first = last, worth(last).max(axis=1), jnp.array(0)
    values, change, _ = lax.while_loop(
        lambda c: (jnp.ptp(c[1]) > tolerance) & (c[2] < _BACKUPS), backup, first
    )
    return when(~(jnp.ptp(change) <= tolerance), planned, (values, jnp.array(True)))


def divergence_to_gain(probs: Array, values: Array, possible: Any, gain: Array) -> Array:
    """Return `[S, A]`: the least KL(probs, q) over the laws q that raise the mean of `values[S, A, K]` by `gain`.

    By duality (Honda and Takemura, 2010), it is the largest E log(1 - x y) over x in [0, 1], where y is each
    value's excess over the wanted mean, as a share of the best one's. That x is the first at which
    E (1 - y) / (1 - x y) falls to 1. Its reciprocal is concave and nearly linear, which suits Newton's method.
    """
    excess = values - (jnp.sum(probs * values, axis=-1) + gain)[..., None]
    room = jnp.where(possible, excess, -jnp.inf).max(axis=-1)
    open_ = (gain > 0) & (room > 0)
    shares = jnp.where((probs > 0) & open_[..., None], excess / room[..., None], 0.0)

    def newton(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, steps = carry
        inverse = 1 / (1 - x[..., None] * shares)
        terms = probs * (1 - shares) * inverse
        level, slope = terms.sum(axis=-1), jnp.sum(terms * shares * inverse, axis=-1)
        following = jnp.minimum(x + jnp.where(slope < 0, level * (1 - level) / slope, 0.0), 1 - 2.0**-30)
        return following, jnp.any(following - x > 1e-3 * following * (1 - x)), steps + 1

    first = jnp.zeros_like(room), jnp.array(True), jnp.array(0)
    x, _, _ = lax.while_loop(lambda c: c[1] & (c[2] < _NEWTON_STEPS), newton, first)
    found = jnp.sum(probs * jnp.log1p(-x[..., None] * shares), axis=-1)
    return jnp.where(gain > 0, jnp.where(room > 0, found, jnp.inf), 0.0)

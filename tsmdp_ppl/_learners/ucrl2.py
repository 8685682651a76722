"""UCRL2 (Jaksch, Ortner and Auer, 2010)."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.checks import chance, finite_number
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._learners.base import History, PlanningLearner
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.told import ToldRewards

_MAX_SWEEPS = 100_000
# Up to this many slots, comparing all pairs in a row is faster than sorting it.
_FEW_SLOTS = 64


class _State(NamedTuple):
    values: Array  # [S] where the next extended value iteration starts
    unverified_plans: Array


@dataclasses.dataclass(frozen=True)
class UCRL2(ToldRewards, PlanningLearner):
    """Each epoch, play the optimal policy of the best MDP whose rows are all within reach of the counts.

    It is told the rewards and each row's possible successors, and nothing of how the rows are related.

    Args:
        delta: the confidence parameter.
        scale: multiplies the published L1 radius, sqrt(14 S log(2 A t / delta) / visits).
    """

    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule = "visits"
    delta: float = 0.05
    scale: float = 1.0

    _UNVERIFIED = (
        "extended value iteration did not converge (see unverified_plans); UCRL2 needs every state to be "
        "reachable from every other"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mdp.policies is not None:
            raise TSMDPError("UCRL2 cannot keep to a restricted policy class; use PolicyUCB or PSRL")
        object.__setattr__(self, "scale", finite_number("scale", self.scale))
        object.__setattr__(self, "delta", chance("delta", self.delta))

    def start(self) -> _State:
        self.mdp._outcomes()
        return _State(jnp.zeros(self.mdp.num_states), jnp.array(0))

    def begin_epoch(self, state: _State, history: History, key: Array) -> tuple[_State, Array]:
        mdp, time, visits = self.mdp, history.visits.sum() + 1, jnp.maximum(history.visits, 1)
        radius = self.scale * jnp.sqrt(
            14 * mdp.num_states * jnp.log(2 * mdp.num_actions * time / self.delta) / visits
        )
        movable = jnp.where(history.visits > 0, radius / 2, 1.0)
        estimate, tolerance = history.counts / visits[..., None], self._reward_range / jnp.sqrt(time)

        def sweep(carry: Any) -> Any:
            values, _, _, sweeps = carry
            ahead = optimistic_means(estimate, movable, values[mdp.next_states], mdp._outcomes())
            action_values = jnp.where(mdp.allowed, self._rewards + ahead, -jnp.inf)
            change = action_values.max(axis=1) - values
            # A partial step, because with known successors the optimistic chain can be periodic.
            values = values + 0.9 * change
            return values - values.min(), action_values, jnp.ptp(change), sweeps + 1

        first = (state.values, jnp.zeros(mdp.allowed.shape), jnp.array(jnp.inf), jnp.array(0))
        values, action_values, span, _ = lax.while_loop(
            lambda c: (c[2] >= tolerance) & (c[3] < _MAX_SWEEPS), sweep, first
        )
        # Wide radii make many actions tie. The least tried one wins, so that the order of the actions is no help.
        tied = action_values >= action_values.max(axis=1, keepdims=True) - 1e-9 * self._reward_range
        policy = jnp.where(tied, history.visits, time).argmin(axis=1)
        return _State(values, state.unverified_plans + (span >= tolerance)), policy


def optimistic_means(estimate: Array, movable: Array, values: Array, possible: Any) -> Array:
    """[S, A]: the highest mean of `values[S, A, K]`, when up to `movable[S, A]` of each row's mass may move."""
    values = jnp.where(possible, values, values.min())
    # Mass goes to the best successor, and is taken from the worst ones.
    kept = estimate - jnp.clip(movable[..., None] - _mass_below(estimate, values), 0.0, estimate)
    best = values.max(axis=-1)
    return best - jnp.sum(kept * (best[..., None] - values), axis=-1)


def _mass_below(estimate: Array, values: Array) -> Array:
    """[S, A, K]: the mass of the slots that come earlier, when a row is ordered by value and then by slot."""
    slots = values.shape[-1]
    if slots <= _FEW_SLOTS:
        own, other = values[..., None, :], values[..., :, None]
        earlier = (other < own) | ((other == own) & np.tri(slots, k=-1, dtype=bool).T)
        return jnp.sum(jnp.where(earlier, estimate[..., None], 0.0), axis=-2)
    order = jnp.argsort(values, axis=-1)
    ordered = jnp.take_along_axis(estimate, order, axis=-1)
    return jnp.put_along_axis(estimate, order, jnp.cumsum(ordered, axis=-1) - ordered, axis=-1, inplace=False)

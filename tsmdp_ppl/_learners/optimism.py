"""The base of optimistic learners: extended value iteration over a set of plausible laws for each row."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.known_rewards import KnownRewards, holding_posterior
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._util.checks import chance, finite_number

_FREE_BACKUPS, _MAX_BACKUPS = 100, 100_000


class State(NamedTuple):
    values: Any  # [S] where the next extended value iteration starts
    rewards: Array | None = None


class Plausible(NamedTuple):
    """The laws that each row may have."""

    # From values `[S, A, K]` to their highest means `[S, A]`. A learner that chooses each row's support also takes
    # the least size `[S, A]` that it may have, and gives the size that it chose.
    best_means: Callable[[Array, Array], tuple[Array, Array]]
    movable: Array  # [S, A] about how much of a row's mass may move, which also widens its rate of jumps


@dataclasses.dataclass(frozen=True)
class Optimist(KnownRewards):
    _: dataclasses.KW_ONLY
    epochs: str | int | EpochRule = "visits"
    delta: float = 0.05
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._require_plain_average()
        super().__post_init__()
        object.__setattr__(self, "scale", finite_number("scale", self.scale))
        object.__setattr__(self, "delta", chance("delta", self.delta))

    @abc.abstractmethod
    def _plausible(self, history: History, estimate: Array, time: Array) -> Plausible:
        """`estimate[S, A, K]` is each row's share of the counts, and zero where it has none."""

    def start(self) -> State:
        return State(np.zeros(self.mdp.num_states))

    def begin_epoch(self, state: State, history: History, key: Array) -> tuple[State, Plan]:
        mdp, time = self.mdp, history.visits.sum() + 1
        plausible = self._plausible(history, history.counts / jnp.maximum(history.visits, 1)[..., None], time)
        movable = jnp.where(history.visits > 0, plausible.movable, 1.0)
        rewards, reward_range = self._rewards(state)
        # Measured from the best, so that a large constant in them all costs no digits.
        rewards -= rewards.max(where=mdp.allowed, initial=-np.inf)
        tolerance = reward_range / jnp.sqrt(time)
        slowest, fastest = _plausible_rates(history, mdp.allowed, movable)
        pace = jnp.max(fastest)

        def backup(carry: Any) -> Any:
            values, _, _, backups, sizes = carry
            # Supports that come and go could keep the values from settling, so in the end they may only grow.
            worth = (
                values[mdp.next_states]
                if self._lumps is None
                else values[mdp.next_states] + pace * self._lumps
            )
            ahead, sizes = plausible.best_means(worth, sizes * (backups > _FREE_BACKUPS))
            if history.times is not None:
                # After a tick of the uniformised chain, whose jump comes early if that is better.
                here = values[:, None]
                ahead = here + jnp.where(ahead > here, fastest, slowest) / pace * (ahead - here)
            action_values = jnp.where(mdp.allowed, rewards + ahead, -jnp.inf)
            change = action_values.max(axis=1) - values
            # A partial step, because with known successors the optimistic chain can be periodic.
            values = values + 0.9 * change
            return values - values.min(), action_values, jnp.ptp(change), backups + 1, sizes

        table = jnp.zeros(mdp.allowed.shape)
        first = (state.values, table, jnp.array(jnp.inf), jnp.array(0), table)
        values, action_values, span, *_ = lax.while_loop(
            lambda c: (c[2] >= tolerance) & (c[3] < _MAX_BACKUPS), backup, first
        )
        # Wide radii make many actions tie. The least tried one wins, so that the order of the actions is no help.
        tied = action_values >= action_values.max(axis=1, keepdims=True) - 1e-9 * reward_range
        policy = jnp.where(tied, history.visits, time).argmin(axis=1)
        return state._replace(values=values), Plan(policy, jnp.array(np.nan), span < tolerance)


def _plausible_rates(history: History, allowed: np.ndarray, movable: Array) -> tuple[Any, Any]:
    """Return `[S, A]` twice: the lowest and the highest rate of jumps. In discrete time both are 1."""
    if history.times is None:
        return 1.0, 1.0
    jumps, waited = holding_posterior(history)
    rates, factor = jnp.where(allowed, jumps / waited, 0.0), 1 + 2 * jnp.minimum(movable, 1)
    return rates / factor, rates * factor


def bisect(holds: Callable[[Array], Array], low: Array, high: Array, steps: int) -> Array:
    """Return, entry by entry, a point just beyond where a condition that `holds` at `low` stops holding."""

    def halve(step: Array, low: Array) -> Array:
        middle = low + width * 0.5 ** (step + 1)
        return jnp.where(holds(middle), middle, low)

    width = high - low
    return lax.fori_loop(0, steps, halve, low) + width * 0.5**steps

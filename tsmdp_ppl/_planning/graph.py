"""What the planners take and give."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.trees import pytree, static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._planning.ordering import EliminationOrder

_SAME_CHANCE = 2.0**-46  # relative, and enough for one chance that was worked out in two ways


@pytree
class PlanningGraph:
    """A `Layout` as arrays: all that planning needs besides the criterion and the `Tables`."""

    next_states: Array  # [S, A, K]
    allowed: Array  # [S, A]
    start_state: Array  # []
    start_probs: Array | None  # [S]
    ordering: EliminationOrder | None  # None if elimination is not needed, or would not fit in memory
    wide: bool = static(False)  # whether to try iteration first
    timed: bool = static(False)  # whether the last slot is that of `uniformised`

    def from_start(self, values: Array) -> Array:
        """Return the mean of `values[S]` over the start."""
        if self.start_probs is None:
            return values[self.start_state]
        return jnp.where(self.start_probs > 0, values, 0.0) @ self.start_probs


class Tables(NamedTuple):
    """The numbers of one MDP on a graph."""

    probs: Any  # [S, A, K]
    rewards: Any  # [S, A]


class Plan(NamedTuple):
    """An optimal policy for some parameters."""

    policy: Array  # [S], or [length, S] where episodes have one
    gain: Array  # [] from the start: the gain, or the value under another criterion
    verified: Array  # [] false if the policy could not be shown to be optimal
    gaps: Any = None  # the policy's shape and [A], as in a `Solution`. Only `mdp.plan` gives them

    @property
    def value(self) -> Array:
        return self.gain


def no_plan(layout: Layout) -> Plan:
    """Return what stands in for a plan before the first one: the first allowed action in every state."""
    policy = np.broadcast_to(layout.allowed.argmax(axis=1), layout.policy_shape)
    return Plan._make([np.array(policy), np.array(np.nan), np.array(True), None])


class Optimum(NamedTuple):
    """A solution of the optimality equations, of which a `Plan` is the summary.

    Where episodes have a length, all but `values` and `unverified` have a first axis for the stage.
    """

    policy: Array  # [S]
    values: Array  # [S] what the criterion maximises, from each state. For the average, these are the gains
    value_function: Array  # [S] the bias h for the average, and otherwise the values V at each stage
    gaps: Array  # [S, A]: g + h - r - P h, or V - Q
    optimal: Array  # [S, A]: the policy's action and those tied with it
    unverified: Array  # [S]: where the optimality equations could not be shown to hold


class Occupancy(NamedTuple):
    """Where a policy goes from a start. It is per step for the long-run average, and otherwise a discounted total."""

    time: Any  # [S, A] spent in each row
    choices: Any  # [S, A] made of each row; in continuous time, there is one at each jump
    passing: Any  # [S, A] for the average, the total choices in the states that are left for good
    unverified: Any  # []


def duplicates(graph: PlanningGraph, probs: Array, policy: Array) -> Array:
    """Return `[S, A]`: the other allowed actions that move as the policy's own does.

    Only their rewards set them apart from it. So they can be ranked however large the rounding of the values is.
    """
    rows = jnp.arange(len(policy))
    chances, successors = probs[rows, policy][:, None], graph.next_states[rows, policy][:, None]
    alike = (abs(probs - chances) <= _SAME_CHANCE * chances) & (
        (graph.next_states == successors) | (chances == 0)
    )
    return graph.allowed & alike.all(axis=-1) & (policy[:, None] != jnp.arange(probs.shape[1]))


def planned(layout: Layout, probs: Any, rewards: Any, rates: Any) -> Tables:
    """Return an MDP's numbers as its planner takes them. An episode earns each stay's mean reward at each jump."""
    if layout.timed and not layout.ticks:
        return Tables(probs, rewards / (rates + (rates == 0)))
    return Tables(uniformised(layout.allowed, probs, rates), rewards)


def unplanned(layout: Layout, found: Occupancy, rates: Any) -> Occupancy:
    """Return the occupancy in an MDP, from that in its `planned` tables, which count ticks or jumps."""
    if layout.ticks:
        return found._replace(choices=found.time * rates, passing=found.passing * rates)
    return found._replace(time=found.time / (rates + (rates == 0))) if layout.timed else found


def uniformised(allowed: np.ndarray, probs: Any, rates: Any) -> Any:
    """Return a jump process as a chain that ticks at its highest rate, with one more slot for staying in place.

    With the rewards per unit of time, it has the same optimal policies, gains and gaps, and a bias that is that rate
    times the process's (Puterman, Markov Decision Processes, section 11.5). Without `rates`, it is `probs`.
    """
    if rates is None:
        return probs
    xp = np if isinstance(rates, np.ndarray) else jnp
    share = xp.where(allowed, rates, 0.0)[..., None]
    share /= share.max()
    return xp.concatenate([probs * share, allowed[..., None] - share], axis=-1)

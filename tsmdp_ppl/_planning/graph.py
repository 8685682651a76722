"""What the planners take and give."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._planning.dead_ends import exits
from tsmdp_ppl._planning.ordering import EliminationOrder, schedule
from tsmdp_ppl._util.checks import fits_in_memory, require_memory

TOO_WIDE = (
    "iteration did not settle, because the chain mixes slowly or the gain differs between states, and the "
    "exact method does not fit in memory; use fewer states"
)
_WORKING_COPIES = 14
# Elimination takes S x W^2 operations and iteration about this many times S x K.
_PRODUCTS = 400
_CHEAP_ELIMINATION, _MANY_PLANS = 2e7, 50
_SAME_CHANCE = 2.0**-46  # relative, and enough for one chance that was worked out in two ways


class Future(NamedTuple):
    """How much of the future counts, under a criterion other than the long-run average."""

    discount: Array  # []
    terminal: Array | None  # [S], or None if no state is
    # [S] if only a terminal state ends the sum: actions that lead towards one, if every possible slot has a chance.
    exits: Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlanningGraph:
    """A `Layout` as arrays: all that planning needs besides the probabilities and rewards."""

    next_states: Array  # [S, A, K]
    allowed: Array  # [S, A]
    start_state: Array  # []
    policies: Array | None  # [C, S]
    ordering: EliminationOrder | None  # None if elimination would not fit in memory
    start_probs: Array | None  # [S]
    future: Future | None
    wide: bool = dataclasses.field(metadata={"static": True})  # whether to try iteration first
    length: int | None = dataclasses.field(metadata={"static": True})  # of an episode
    thin: bool = dataclasses.field(
        default=False, metadata={"static": True}
    )  # wide, yet about as flat as a plane

    def from_start(self, values: Array) -> Array:
        """The mean of `values[S]` over the start."""
        if self.start_probs is None:
            return values[self.start_state]
        return jnp.where(self.start_probs > 0, values, 0.0) @ self.start_probs

    @property
    def numbers_held(self) -> int:
        """About how many numbers one plan works on."""
        lanes = 0 if self.ordering is None else len(self.ordering.lanes)
        return _WORKING_COPIES * (
            len(self.allowed) * lanes + self.next_states.size + (self.length or 0) * self.allowed.size
        )


class Optimum(NamedTuple):
    """A policy that solves the optimality equations, and its values.

    Where episodes have a length, `policy`, `gaps` and `optimal` have a first axis for the stage.
    """

    policy: Array  # [S]
    gains: Array  # [S]; under another criterion than the average, the values at the first stage
    bias: Array  # [S]; under such a criterion, the values at each stage
    gaps: Array  # [S, A]: g + h - r - P h
    optimal: Array  # [S, A]: the policy's action and those tied with it
    unverified: Array  # [S]: where the optimality equations could not be shown to hold


def duplicates(graph: PlanningGraph, probs: Array, policy: Array) -> Array:
    """[S, A]: the other allowed actions that move as the policy's own does.

    Only their rewards set them apart from it. So they can be ranked however large the rounding of the values is.
    """
    rows = jnp.arange(len(policy))
    chances, successors = probs[rows, policy][:, None], graph.next_states[rows, policy][:, None]
    alike = (abs(probs - chances) <= _SAME_CHANCE * chances) & (
        (graph.next_states == successors) | (chances == 0)
    )
    return graph.allowed & alike.all(axis=-1) & (policy[:, None] != jnp.arange(probs.shape[1]))


def uniformised(allowed: np.ndarray, probs: Any, rates: Any) -> Any:
    """A jump process as a chain that ticks at its highest rate, with one more slot for the ticks at which it stays.

    With the rewards per unit of time, it has the same optimal policies, gains and gaps, and a bias that is that rate
    times the process's (Puterman, Markov Decision Processes, section 11.5). Without `rates`, it is `probs`.
    """
    if rates is None:
        return probs
    xp = np if isinstance(rates, np.ndarray) else jnp
    share = xp.where(allowed, rates, 0.0)[..., None]
    share /= share.max()
    return xp.concatenate([probs * share, allowed[..., None] - share], axis=-1)


def make_graph(
    layout: Layout, possible: np.ndarray, *, may_iterate: bool = True, for_draws: bool = False
) -> PlanningGraph:
    """The graph for kernels that are zero outside `possible[S, A, K]`. In continuous time, it is `uniformised`'s.

    A graph `for_draws` is planned on so often that iteration repays its compiling at a smaller size.
    """
    if layout.timed:
        own = np.broadcast_to(np.arange(layout.shape[0])[:, None, None], (*layout.shape[:2], 1))
        possible = np.concatenate(
            [np.broadcast_to(possible, layout.shape), layout.allowed[..., None]], axis=-1
        )
        layout = dataclasses.replace(layout, next_states=np.concatenate([layout.next_states, own], axis=-1))
    future: Any = layout.criterion and (
        layout.discount,
        layout.terminal if layout.terminal.any() else None,
        None,
    )
    if layout.length:
        return _on_device(layout, None, future, wide=False)
    possible = possible & ~layout.terminal[:, None, None]
    if layout.open_ended:
        # Only elimination tells a policy that never ends from one that is slow to.
        future, may_iterate = (*future[:2], exits(layout, possible)), False
    ordering = schedule(layout, possible)
    states, _, slots = layout.shape
    width = len(ordering.lanes)
    plans = _MANY_PLANS if for_draws else 1
    costly = width**2 > _PRODUCTS * slots and plans * states * width**2 > _CHEAP_ELIMINATION
    wide = may_iterate and layout.policies is None and costly
    held = _WORKING_COPIES * states * width
    if not wide:
        require_memory(
            held,
            f"planning over {states:,} states, {width - 1:,} of which must be solved together,",
            "use fewer states, or fewer successors for each",
        )
    graph = _on_device(layout, ordering if fits_in_memory(held) else None, future, wide=wide)
    # A front across a plane has about sqrt(S) states.
    return dataclasses.replace(graph, thin=wide and width**2 <= 16 * states)


def _on_device(
    layout: Layout, ordering: EliminationOrder | None, future: Any, *, wide: bool
) -> PlanningGraph:
    starts, future = layout.start_probs, future and Future._make(future)
    arrays = layout.next_states, layout.allowed, layout.start_state, layout.policies, ordering, starts, future
    return PlanningGraph(*jax.device_put(jax.tree.map(np.array, arrays)), wide=wide, length=layout.length)  # type: ignore[misc]

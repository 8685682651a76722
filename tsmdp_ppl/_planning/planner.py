"""The choice of a planner, and the compiled program that plans. Every driver shares that program."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.blocks import Lanes, for_each
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.flow import taken
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._planning import factorised
from tsmdp_ppl._planning.criteria import (
    WORKING_COPIES,
    Average,
    BestInClass,
    DiscountedSum,
    FiniteHorizon,
    Planner,
    UntilTerminal,
)
from tsmdp_ppl._planning.dead_ends import exits
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph, Tables
from tsmdp_ppl._planning.ordering import schedule, width_at_middle
from tsmdp_ppl._planning.sweeps import Estimate
from tsmdp_ppl._util.checks import fits_in_memory, require_memory
from tsmdp_ppl._util.errors import TSMDPError

TOO_WIDE = (
    "iteration did not settle, because the chain mixes slowly or the gain differs between states, and the "
    "exact method does not fit in memory; use fewer states"
)
# Elimination takes S x W^2 operations and iteration about this many times S x K.
_PRODUCTS = 400
_CHEAP_ELIMINATION, _MANY_PLANS = 2e7, 50
# In an MDP with more numbers than this, the cost of a call does not show beside that of a plan.
_FEW_NUMBERS, _BLOCK_WIDTH = 4096, 16


def planner_for(
    layout: Layout, possible: np.ndarray, *, may_iterate: bool = True, for_draws: bool = False
) -> Planner:
    """Pick the criterion's object and its method, for kernels that are zero outside `possible[S, A, K]`.

    For the average in continuous time, the graph is `uniformised`'s. A planner `for_draws` is used so often that
    iteration repays its compiling at a smaller size.
    """
    if layout.ticks:
        own = np.broadcast_to(np.arange(layout.shape[0])[:, None, None], (*layout.shape[:2], 1))
        possible = np.concatenate(
            [np.broadcast_to(possible, layout.shape), layout.allowed[..., None]], axis=-1
        )
        layout = dataclasses.replace(layout, next_states=np.concatenate([layout.next_states, own], axis=-1))
    possible, ordering, wide, width = possible & ~layout.terminal[:, None, None], None, False, 0
    ways_out: Any = exits(layout, possible) if layout.open_ended else None
    if not layout.length:
        states, ordering = layout.shape[0], schedule(layout, possible)
        costly = _is_costly(layout, width := len(ordering.lanes), _MANY_PLANS if for_draws else 1)
        # Only elimination tells a policy that never ends from one that is slow to.
        wide = may_iterate and costly and layout.policies is None and not layout.open_ended
        if not wide:
            require_memory(
                WORKING_COPIES * states * width,
                f"planning over {states:,} states, {width - 1:,} of which must be solved together,",
                "use fewer states, or fewer successors for each",
            )
        ordering = ordering if fits_in_memory(WORKING_COPIES * states * width) else None
    graph, ends = _graph(layout, ordering, wide), _ends(layout)
    planner: Planner
    if layout.length:
        planner = FiniteHorizon(graph, False, ends[0], ends[1], layout.length)
    elif layout.open_ended:
        planner = UntilTerminal(graph, False, ends[0], ends[1], ways_out)
    elif layout.criterion:
        planner = DiscountedSum(graph, False, *ends)
    elif layout.policies is not None:
        planner = BestInClass(graph, False, policies=layout.policies)
    else:
        planner = Average(graph, False, factorised.suits(graph, width))
    return jax.device_put(to_numpy(planner))


class Sweeper(NamedTuple):
    """A planner that can only `sweep`. Sweeps work on changes of value, so they need no slot that stays in place."""

    planner: DiscountedSum
    slots: Any  # [S, A, fewer than K] those that are left, or None for all

    def sweep(self, tables: Tables, start: Estimate, rounds: Any) -> tuple[Optimum, Estimate]:
        if self.slots is not None:
            rows = jnp.arange(tables.rewards.size).reshape(*tables.rewards.shape, 1)
            tables = tables._replace(
                probs=taken(tables.probs.ravel(), rows * tables.probs.shape[2] + self.slots)
            )
        return self.planner.sweep(tables, start, rounds)


@memoized
def sweeper_for(layout: Layout) -> Sweeper | None:
    """Return one if there is a discount, and the graph looks wide before it is ordered."""
    if layout.discount == 1 or layout.length or not _is_costly(layout, width_at_middle(layout), 1):
        return None
    stays, slots = layout.next_states == np.arange(layout.shape[0])[:, None, None], None
    if (needed := layout.shape[2] - stays.sum(axis=-1).min()) < layout.shape[2] and not layout.dense:
        slots = np.argsort(stays, axis=-1, kind="stable")[..., :needed].astype(np.int32)
        layout = dataclasses.replace(
            layout, next_states=np.take_along_axis(layout.next_states, slots, axis=-1)
        )
    return jax.device_put(
        to_numpy(Sweeper(DiscountedSum(_graph(layout, None, True), False, *_ends(layout)), slots))
    )


def _is_costly(layout: Layout, width: int, plans: int) -> bool:
    """Tell whether iteration should beat so many eliminations with a front of this width."""
    states, _, slots = layout.shape
    return width**2 > _PRODUCTS * slots and plans * states * width**2 > _CHEAP_ELIMINATION


def _graph(layout: Layout, ordering: Any, wide: bool) -> PlanningGraph:
    arrays: Any = (
        layout.next_states.astype(np.int32),
        layout.allowed,
        layout.start_state,
        layout.start_probs,
        ordering,
    )
    return PlanningGraph(*arrays, wide=wide, timed=layout.ticks)  # type: ignore[misc]


def _ends(layout: Layout) -> tuple[Any, Any]:
    return layout.discount, layout.terminal if layout.terminal.any() else None


def starting_afresh(planner: Planner) -> Planner:
    return dataclasses.replace(planner, afresh=jax.device_put(np.True_))


def require_evaluated(planner: Planner, unverified: np.ndarray) -> None:
    """Refuse an evaluation that iteration alone could not verify. Elimination's needs no such proof."""
    if planner.graph.wide and planner.graph.ordering is None and unverified.any():
        raise TSMDPError(f"the policy could not be evaluated: {TOO_WIDE}")


def usual_lanes(layout: Layout) -> Lanes:
    """Return how MDPs of this size go through a program on the CPU. It is the same for every driver."""
    numbers = layout.next_states.size + (layout.length or 0) * layout.allowed.size
    return Lanes(_BLOCK_WIDTH if numbers <= _FEW_NUMBERS else 1)


@Compiled
def plan(planner: Any, lanes: Lanes, due: Array, tables: Any, last: Any) -> tuple[Any, Any]:
    """Return blocks of plans and of optima. Only the runs that are `due[W]` get new ones."""
    return for_each(planner.replan, lanes, due, (tables, last), (last, None))

"""The planner for the members of a family, and the tables that it is given."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import Static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._model.support import conceivable
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.graph import Tables, planned
from tsmdp_ppl._planning.planner import planner_for

_SMALL_DENSE = 64  # states


@memoized
def family_planner(family: Family, on_grid: bool, for_draws: bool = False) -> Planner:
    """Return the planner for the members of a grid, or for any values of the sites."""
    layout, slots = family.layout, used_slots(family, on_grid)
    if slots is None:
        # Prior draws suggest which slots are always zero, but they do not prove it.
        possible = family.finite.possible if on_grid else layout.allowed[..., None]
    else:
        layout = dataclasses.replace(layout, next_states=slots, dense=False)
        possible = np.take_along_axis(_proven(family, on_grid), slots, axis=-1)
    return planner_for(layout, possible, for_draws=for_draws)


def member_tables(layout: Layout, member: Member, slots: Any) -> Tables:
    """Return a member's numbers on the planner's graph. `slots` are the family's `used_slots`."""
    probs, rewards = tables(layout, member)
    if slots is not None:
        probs = jnp.take_along_axis(probs, slots, axis=-1)
    return planned(layout, probs, rewards, member.rates)


def priced_tables(
    layout: Layout, member: Member, slots: Any, given: Any, factors: Mapping[str, Any]
) -> Tables:
    """Do the same for the sum of the reward and some measures, each times its factor. `given` are their own tables."""
    amounts = member.amounts.including(given).including({"reward": member.rewards})
    rewards: Any = sum(factor * amounts.mean(name) for name, factor in factors.items())
    return member_tables(layout, member._replace(rewards=rewards), slots)


class RowMeans(NamedTuple):
    """A member's numbers in its own terms, with those of Q quantities, such as the reward and some measures."""

    probs: Any  # [S, A, K]
    rates: Any  # [S, A] or None
    means: Any  # [Q, S, A]
    random: Any  # [Q] whether the amount differs between the outcomes of some row


def row_means(layout: Layout, member: Member, given: Any, names: Static) -> RowMeans:
    amounts = member.amounts.including(given).including({"reward": member.rewards})
    possible = (amounts.chances > 0) & layout.allowed[..., None]

    def one(name: str) -> tuple[Any, Any]:
        lumps, mean = amounts.lumps.get(name, 0.0), amounts.mean(name)
        high, low = (sign * jnp.where(possible, sign * lumps, -jnp.inf).max(axis=-1) for sign in (1, -1))
        if name in amounts.lumps and not layout.timed:
            # An amount that is certain is free of the rounding in the sum of the chances.
            mean = jnp.where(high == low, high, mean)
        return jnp.where(layout.allowed, mean, 0.0), jnp.any(high > low)

    means, random = map(jnp.array, zip(*map(one, names.value), strict=True))
    return RowMeans(tables(layout, member)[0], member.rates, means, random)


def _proven(family: Family, on_grid: bool) -> np.ndarray:
    """Return `[S, A, K]`: false only where the chance is sure to be zero."""
    # Off its grid, nothing is known of a family that has one.
    return np.ones(family.layout.shape, dtype=bool) if family.grids and not on_grid else conceivable(family)


@memoized
def used_slots(family: Family, on_grid: bool) -> np.ndarray | None:
    """Return `[S, A, fewer than K]`: in a large dense kernel that is mostly zero, the slots that may not be."""
    layout = family.layout
    if not layout.dense or layout.shape[2] <= _SMALL_DENSE:
        return None
    proven = _proven(family, on_grid)
    most = int(proven.sum(axis=-1).max())
    return np.argsort(~proven, axis=-1, kind="stable")[..., :most] if 4 * most <= layout.shape[2] else None

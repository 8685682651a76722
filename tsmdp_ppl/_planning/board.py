"""What the planners take and give."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.checks import fits_in_memory, require_memory
from tsmdp_ppl._base.fronts import Fronts, schedule
from tsmdp_ppl._base.layout import Layout

TOO_WIDE = (
    "iteration did not settle, because the chain mixes slowly or the gain differs between states, and the "
    "exact method does not fit in memory; use fewer states"
)
_WORKING_COPIES = 14
# Elimination takes S x W^2 operations and iteration about this many times S x K.
_PRODUCTS = 400
_CHEAP_ELIMINATION = 2e7


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Board:
    """A `Layout` as arrays: all that planning needs besides the probabilities and rewards."""

    next_states: Array  # [S, A, K]
    allowed: Array  # [S, A]
    start_state: Array  # []
    policies: Array | None  # [C, S]
    fronts: Fronts | None  # None if elimination would not fit in memory
    wide: bool = dataclasses.field(metadata={"static": True})  # whether to try iteration first

    @property
    def numbers_held(self) -> int:
        """About how many numbers one plan works on."""
        lanes = 0 if self.fronts is None else len(self.fronts.lanes)
        return _WORKING_COPIES * (len(self.allowed) * lanes + self.next_states.size)


class Plan(NamedTuple):
    policy: Array  # [S]
    gains: Array  # [S]
    bias: Array  # [S]
    gaps: Array  # [S, A]: g + h - r - P h
    optimal: Array  # [S, A]: the policy's action and those tied with it
    unverified: Array  # [S]: where the optimality equations could not be shown to hold


def make_board(layout: Layout, possible: np.ndarray, *, may_iterate: bool = True) -> Board:
    """The board for kernels that are zero outside `possible[S, A, K]`."""
    fronts = schedule(layout, possible)
    states, _, slots = layout.shape
    width = len(fronts.lanes)
    costly = width**2 > _PRODUCTS * slots and states * width**2 > _CHEAP_ELIMINATION
    wide = may_iterate and layout.policies is None and costly
    held = _WORKING_COPIES * states * width
    if not wide:
        require_memory(
            held,
            f"planning over {states:,} states, {width - 1:,} of which must be solved together,",
            "use fewer states, or fewer successors for each",
        )
    kept = fronts if fits_in_memory(held) else None
    arrays = (layout.next_states, layout.allowed, layout.start_state, layout.policies, kept)
    return Board(*jax.tree.map(jnp.asarray, arrays), wide=wide)  # type: ignore[misc]

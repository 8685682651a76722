"""Which transitions a family allows. Each table is [S, A, K], and marks an outcome's first slot."""

from typing import Any

import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.probe import PRIOR_PROBES
from tsmdp_ppl._util.checks import first


def _is_enumerable(family: Family) -> bool:
    few = np.prod(np.ptp(family.bounds, axis=0) + 1) <= PRIOR_PROBES**2
    return family.is_finite and bool(family.grids or few)


@memoized
def possible(family: Family) -> np.ndarray:
    """Those that had a chance at some value that was tried."""
    return family.layout.merged((family.finite if _is_enumerable(family) else family.findings).possible)


@memoized
def assured(family: Family) -> np.ndarray:
    """Those that had a chance at every value that was tried."""
    return family.layout.merged((family.finite if _is_enumerable(family) else family.findings).assured)


@memoized
def conceivable(family: Family) -> np.ndarray:
    """Those that are not proven to have no chance at any value."""
    layout = family.layout
    leading = layout.first_slot == np.arange(layout.shape[2])
    if _is_enumerable(family) or (possible(family) == leading)[layout.allowed].all():
        return possible(family)
    probs = family.program.evaluate(row(family.prior_values, 0)).probs
    return layout.merged(
        (family.varies(lambda member: member.probs) | (probs > 0)) & layout.allowed[..., None]
    )


def possible_slots(
    family: Family, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray
) -> np.ndarray:
    """The slot that counts each transition, or -1 where the model rules it out."""
    slots = family.layout.slots(states, actions, next_states)
    allowed = possible(family)[states, actions, slots] | (slots < 0)
    if not allowed.all():
        allowed = conceivable(family)[states, actions, slots]
    return np.where(allowed, slots, -1)


def why_impossible(family: Family, state: int, action: int, next_state: int, seen: Any = ()) -> str:
    if not family.layout.allowed[state, action]:
        return f"{family.layout.row_label(state, action)} is not allowed"
    return f"{family.layout.transition_label(state, action, next_state, seen)} is impossible under the model"


def unexplained(family: Family, counts: np.ndarray) -> str:
    """For the message that no value explains `counts`: a transition that may be the cause."""
    if not (unseen := (counts > 0) & ~possible(family)).any():
        return ""
    label = family.layout.slot_label(*first(unseen))
    return f" ({label} had no chance at any value that was tried)"

"""Checking a user's observations against a family."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.holding import checked_times
from tsmdp_ppl._evidence.rewards import checked_statistics
from tsmdp_ppl._layout.alignment import aligned, dims_of, require_same_rows
from tsmdp_ppl._layout.layout import kernel_axes
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import conceivable, possible, possible_slots, why_impossible
from tsmdp_ppl._util.checks import first, float_array, require_memory
from tsmdp_ppl._util.errors import TSMDPError


def empty_history(family: Family) -> History:
    return terms.empty(family.program.observed, family.layout.shape)


def checked_history(family: Family, counts: Any, rewards: Any, times: Any) -> History:
    """A user's J, R and T, in NumPy."""
    checked: Any = _checked_counts(family, counts)
    statistics: Any = checked_statistics(family.layout, family.program.reward_law, rewards)
    visits = checked.sum(axis=-1)
    return History(checked, visits, statistics, times=checked_times(family.layout, visits, times))


def tally(family: Family, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> np.ndarray:
    """The counts J of these transitions, which are three equally long lists of indices or names."""
    layout = family.layout
    require_same_rows("states, actions and next_states", [states, actions, next_states])
    if isinstance(next_states, pd.DataFrame):
        # In a table of transitions, such as a replay's steps, the plain titles are those of the state before.
        titles = [title for title in layout.states.titles if f"next_{title}" in next_states]
        next_states = next_states.assign(**{title: next_states[f"next_{title}"] for title in titles})
    columns = [
        np.atleast_1d(layout.states.indices("states", states)),
        np.atleast_1d(layout.actions.indices("actions", actions)),
        np.atleast_1d(layout.states.indices("next_states", next_states)),
    ]
    if len({column.shape for column in columns}) > 1:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise TSMDPError(f"states, actions and next_states must have the same length, not {shapes}")
    state, action, successor = (column.ravel() for column in columns)
    slot = possible_slots(family, state, action, successor)
    if (slot < 0).any():
        (at,) = first(slot < 0)
        raise TSMDPError(f"transition {at}: {why_impossible(family, state[at], action[at], successor[at])}")
    table = np.zeros(layout.shape, dtype=np.int64)
    np.add.at(table, (state, action, slot), 1)
    return table


def _counts_in_order(family: Family, counts: Any) -> Any:
    """Return labelled counts as the model lays them out. Their last axis may be the next state, or the slot."""
    if not isinstance(counts, xr.DataArray):
        return counts
    layout, (states, actions, slots) = family.layout, family.layout.shape
    axes = kernel_axes(layout.states, layout.actions, None)
    if layout.dense:
        return aligned("the counts", counts, axes, 0)
    if dims_of(axes[2], counts.dims):
        require_memory(3 * states * actions * states, "counts by next state", "build them with mdp.counts")
        dense = float_array("the counts", aligned("the counts", counts, axes, 0))
        if dense.shape != (states, actions, states):
            raise TSMDPError(
                f"counts by next state must have labels, or the shape {(states, actions, states)}"
            )
        moves = np.nonzero(dense)
        if ((slot := layout.slots(*moves)) < 0).any():
            at = tuple(int(part[slot.argmin()]) for part in moves)
            raise TSMDPError(f"{why_impossible(family, *at)}, yet its count is {dense[at]:g}")
        table = np.zeros(layout.shape)
        table[*moves[:2], slot] = dense[moves]
        return table
    found = aligned("the counts", counts, kernel_axes(layout.states, layout.actions, slots), 0)
    # The library's own tables say where each slot leads.
    if "next_state" in found.coords and found.shape == layout.shape:
        successors = found["next_state"].broadcast_like(found).to_numpy()
        if (successors != layout.next_states)[found.to_numpy() != 0].any():
            raise TSMDPError(
                "the slots of the counts do not lead where the model's do, going by their coordinate 'next_state'; "
                "leave the slots in their order, and use the model for which they were counted"
            )
    return found


def _checked_counts(family: Family, counts: Any) -> np.ndarray:
    """A user's J, with each successor's count in its first slot."""
    if isinstance(counts, str | os.PathLike) or hasattr(counts, "columns"):
        raise TSMDPError(
            "the counts must be an array; tp.read_log(log, mdp) makes one from a file or a table"
        )
    table = float_array("the counts", _counts_in_order(family, counts))
    if table.shape != family.layout.shape:
        raise TSMDPError(
            f"the counts must have the shape of the kernel, {family.layout.shape}, not {table.shape}; "
            "mdp.counts builds them"
        )
    if (bad := ~((table >= 0) & (table <= 2**53) & (table == np.floor(table)))).any():
        label = family.layout.transition_label(*family.layout.first_transition(bad))
        raise TSMDPError(f"the count of {label} is {table[first(bad)]:g}, not a whole number from 0 to 2^53")
    merged = family.layout.merged(table.astype(np.int64))
    if (merged > 0)[~possible(family)].any() and (bad := (merged > 0) & ~conceivable(family)).any():
        reason = why_impossible(family, *family.layout.first_transition(bad))
        raise TSMDPError(f"{reason}, yet its count is {merged[first(bad)]}")
    return merged

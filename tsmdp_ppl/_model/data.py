"""Checking a user's observations against a family."""

import os
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.holding import checked_times
from tsmdp_ppl._evidence.records import Spans
from tsmdp_ppl._evidence.rewards import checked_statistics
from tsmdp_ppl._layout.alignment import aligned, dims_of
from tsmdp_ppl._layout.layout import kernel_axes
from tsmdp_ppl._layout.outcomes import slot_coords
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import conceivable, possible, why_impossible
from tsmdp_ppl._model.tally import with_routes
from tsmdp_ppl._util.checks import first, float_array, require_memory
from tsmdp_ppl._util.errors import TSMDPError


def empty_history(family: Family) -> History:
    return terms.empty(family.program.observed, family.layout.shape)


class PartOfEvidence(np.ndarray):
    """Counts beside which there are spans. Learning from them alone would leave those out, so it is refused."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else array.view(type(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def shown_counts(counts: Any, spans: Spans | None) -> np.ndarray:
    """Prepare counts for a user."""
    return np.array(counts).view(np.ndarray if spans is None else PartOfEvidence)


def checked_history(
    family: Family, counts: Any, rewards: Any, times: Any, spans: Spans | None = None
) -> History:
    """A user's J, R and T in NumPy, with any spans that the library made."""
    checked: Any = _checked_counts(family, counts)
    statistics: Any = checked_statistics(family.layout, family.program.reward_law, rewards)
    visits = checked.sum(axis=-1)
    if spans is not None:
        np.add.at(visits, spans.records[:2], spans.records.times * (spans.records.later < 0))
    return History(
        checked, visits, statistics, checked_times(family.layout, visits, times), with_routes(family, spans)
    )


def _counts_in_order(family: Family, counts: Any) -> Any:
    """Return labelled counts as the model lays them out. Their last axis may be the next state, or the slot."""
    if not isinstance(counts, xr.DataArray):
        return counts
    layout, (states, actions, slots) = family.layout, family.layout.shape
    axes = kernel_axes(layout.states, layout.actions, None)
    if layout.dense:
        return aligned("the counts", counts, axes, 0)
    if dims_of(axes[2], counts.dims):
        if layout.observed:
            raise TSMDPError("counts by next state do not say what was observed; build them with mdp.counts")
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
    for name, own in slot_coords(layout).items() if found.shape == layout.shape else ():
        if (
            name in found.coords
            and (found[name].broadcast_like(found) != own).to_numpy()[found.to_numpy() != 0].any()
        ):
            raise TSMDPError(
                f"the slots of the counts do not lead where the model's do, going by their coordinate {name!r}; "
                "leave the slots in their order, and use the model for which they were counted"
            )
    return found


def _checked_counts(family: Family, counts: Any) -> np.ndarray:
    """A user's J, with each successor's count in its first slot."""
    if isinstance(counts, str | os.PathLike) or hasattr(counts, "columns"):
        raise TSMDPError(
            "the counts must be an array; tp.read_log(log, mdp) makes one from a file or a table"
        )
    if isinstance(counts, PartOfEvidence) or getattr(counts, "attrs", {}).get("beside_spans"):
        raise TSMDPError(
            "these counts leave out the longer steps, snapshots or partly seen steps that came with them; give the Log "
            "itself, or agent.history"
        )
    table = float_array("the counts", _counts_in_order(family, counts))
    if table.shape != family.layout.shape:
        raise TSMDPError(
            f"the counts must have the shape of the kernel, {family.layout.shape}, not {table.shape}; "
            "mdp.counts builds them"
        )
    if (bad := ~((table >= 0) & (table <= 2**53) & (table == np.floor(table)))).any():
        label = family.layout.slot_label(*first(bad))
        raise TSMDPError(f"the count of {label} is {table[first(bad)]:g}, not a whole number from 0 to 2^53")
    merged = family.layout.merged(table.astype(np.int64))
    if (merged > 0)[~possible(family)].any() and (bad := (merged > 0) & ~conceivable(family)).any():
        state, action, slot = first(bad)
        reason = why_impossible(family, state, action, *family.layout.outcome(state, action, slot))
        raise TSMDPError(f"{reason}, yet its count is {merged[first(bad)]}")
    return merged

"""Checking where a user's process starts, what it maximises, and where its episodes end."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.alignment import aligned
from tsmdp_ppl._layout.criteria import Discounted, Episodes
from tsmdp_ppl._layout.layout import ROW_TOLERANCE, Layout
from tsmdp_ppl._layout.variables import Variable, Variables
from tsmdp_ppl._model.steps.plain import require_plain_condition
from tsmdp_ppl._model.steps.rows import Rows
from tsmdp_ppl._util.checks import first, float_array, read_only, require_memory
from tsmdp_ppl._util.errors import TSMDPError

_WORKING_COPIES = 12


def with_ends(layout: Layout, criterion: Any, start_probs: Any) -> Layout:
    """The layout under a user's `criterion` and `start_probs`."""
    if start_probs is not None:
        layout = _with_start(layout, start_probs)
    if layout.ends is not None and (over := layout.ends & (layout.start_weights > 0)).any():
        raise TSMDPError(
            f"nothing can happen in {layout.state_label(*first(over))}, where the process starts; give it an event, "
            "or give the model another start_state="
        )
    if criterion is None and layout.ends is not None:
        criterion = Episodes(terminal=layout.ends)
    if criterion is None:
        return dataclasses.replace(layout, criterion=None)
    if not isinstance(criterion, Discounted | Episodes):
        raise TSMDPError(
            f"criterion must be tp.Discounted(...), tp.Episodes(...) or None, not {criterion!r:.60}"
        )
    if layout.policies is not None:
        raise TSMDPError(
            f"a restricted policy class works only with the long-run average, and not with {criterion}"
        )
    if layout.timed and (criterion.discount < 1 or getattr(criterion, "length", None)):
        raise TSMDPError(
            "a model in continuous time works only with the long-run average, or with episodes that have terminal "
            f"states and no length or discount, and not with {criterion}"
        )
    if isinstance(criterion, Episodes):
        require_memory(
            _WORKING_COPIES * (criterion.length or 1) * layout.allowed.size,
            f"planning each stage of {criterion}",
            "use a shorter length, or a discount",
        )
        if criterion.terminal is not None:
            listed = _terminal_states(layout, criterion.terminal)
            listed = listed if layout.ends is None else np.union1d(listed, np.flatnonzero(layout.ends))
            states = tuple(layout.states.marked(listed).tolist())
            if not (states or criterion.length):
                raise TSMDPError("terminal= holds no state, so an episode could never end")
            criterion = dataclasses.replace(criterion, terminal=states or None)
    layout = dataclasses.replace(layout, criterion=criterion)
    if (over := layout.terminal & (layout.start_weights > 0)).any():
        raise TSMDPError(f"an episode would start in {layout.state_label(*first(over))}, which is terminal")
    return layout


def _with_start(layout: Layout, start_probs: Any) -> Layout:
    probs = float_array("start_probs", aligned("start_probs", start_probs, [layout.states], 0))
    if probs.shape != layout.shape[:1]:
        raise TSMDPError(f"start_probs must have shape [S] = {layout.shape[:1]}, not {probs.shape}")
    if not ((probs >= 0).all() and abs(probs.sum() - 1) <= ROW_TOLERANCE):
        raise TSMDPError(
            f"start_probs must be at least 0 and sum to 1; the least is {probs.min():g}, and the sum {probs.sum():g}"
        )
    if layout.start_state not in (0, probs.argmax()):
        raise TSMDPError("start_probs replaces start_state, so give only one of them")
    spread = read_only(probs / probs.sum()) if np.count_nonzero(probs) > 1 else None
    return dataclasses.replace(layout, start_state=int(probs.argmax()), start_probs=spread)


@float64
def _terminal_states(layout: Layout, terminal: Any) -> np.ndarray:
    size = layout.shape[0]
    if callable(terminal):
        states = layout.state_variables or Variables((Variable("state", range(size)),))
        rows = Rows(states, Variables(()), np.ones((size, 1), dtype=bool))
        mask = rows.table("terminal", terminal)
        require_plain_condition("terminal", terminal, rows)
        return np.flatnonzero(mask)
    terminal = list(terminal) if isinstance(terminal, set | frozenset) else terminal
    if hasattr(terminal, "dtype") and terminal.dtype.kind == "b":
        terminal = aligned("terminal", terminal, [layout.states])
    items = np.array([] if isinstance(terminal, Mapping) else terminal, dtype=object)
    if items.size and all(isinstance(item, bool | np.bool_) for item in items.flat):
        if items.shape != (size,):
            raise TSMDPError(f"a mask of terminal states must have shape [S] = ({size},), not {items.shape}")
        return np.flatnonzero(items)
    titles = layout.states.titles
    if len(titles) > 1 and items.shape[1:] == (len(titles),) and not hasattr(terminal, "columns"):
        raise TSMDPError(
            f"the entries of terminal= could be the values of {', '.join(titles)}, or indices; give a dict of the "
            "variables for each state, or one flat list of indices"
        )
    listed = layout.states.indices("terminal", terminal).ravel()
    if len(listed) == size > 2 and listed.max() <= 1:
        raise TSMDPError("terminal= could be a list of states or a mask; give a mask as True and False")
    return np.unique(listed)

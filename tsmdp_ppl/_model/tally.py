"""Adding up records: as counts where they fix the slot of one step, and as spans where they do not."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsmdp_ppl._evidence import routes, terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.records import Records, Spans, distinct, joined, make_records, record_label
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.alignment import require_same_rows
from tsmdp_ppl._layout.outcomes import given_levels, matching
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import conceivable, possible_slots
from tsmdp_ppl._util.errors import TSMDPError

IMPOSSIBLE, SPAN = -1, -2  # in the place of a slot


def slots_of(family: Family, records: Records, watched: Any = False) -> np.ndarray:
    """Return `[N]`: the slot that counts each record, or `SPAN`, or `IMPOSSIBLE`. `watched` is as in `Spans`."""
    layout, found, single = family.layout, np.full(len(records.state), IMPOSSIBLE), records.later < 0
    plain = single & (records.next_state >= 0) & (not layout.observed)
    found[plain] = possible_slots(family, *(column[plain] for column in records[:3]))
    if (steps := picked(records, single & ~plain)).state.size:
        slots = matching(layout, *steps[:4]) & conceivable(family)[steps.state, steps.action]
        number = slots.sum(axis=1)
        found[single & ~plain] = np.select(
            [number == 1, number > 1], [slots.argmax(axis=1), SPAN], IMPOSSIBLE
        )
    if (longer := ~single & layout.allowed[records.state, records.action]).any():
        watched = np.broadcast_to(watched, layout.shape[0])
        fits = routes.is_possible(layout, conceivable(family), picked(records, longer), watched)
        found[longer] = np.where(fits, SPAN, IMPOSSIBLE)
    return found


def why_not(family: Family, records: Records, at: int) -> str:
    """Say why a record is `IMPOSSIBLE`."""
    if not family.layout.allowed[row := (records.state[at], records.action[at])]:
        return f"{family.layout.row_label(*row)} is not allowed"
    return f"{record_label(family.layout, records, at)} is impossible under the model"


def added_up(
    family: Family, records: Records, slots: np.ndarray, watched: Any = False
) -> tuple[Any, Spans | None]:
    """Return the counts J and any spans, without routes, given each record's entry of `slots_of`."""
    counts, counted = np.zeros(family.layout.shape, dtype=records.times.dtype), picked(records, slots >= 0)
    np.add.at(counts, (counted.state, counted.action, slots[slots >= 0]), counted.times)
    rest = picked(records, (slots == SPAN) & (records.times > 0))
    return counts, Spans(rest, np.zeros(len(counts), dtype=bool) | watched) if len(rest.state) else None


def with_routes(family: Family, *parts: Spans | None) -> Spans | None:
    """Return some spans as one, ready for the likelihood of this family."""
    if not (given := [part for part in parts if part is not None]):
        return None
    marked = [np.asarray(part.watched) for part in given if (part.listed.later >= 0).any()] or [
        given[0].watched
    ]
    if any((other != marked[0]).any() for other in marked):
        raise TSMDPError(
            "these snapshots and the earlier ones were read with different states in exact=; use the same"
        )
    records = distinct(joined(*(part.listed for part in given)))[0]
    return routes.routed(family.layout, conceivable(family), records, marked[0])


def merged(family: Family, history: History, batch: History) -> History:
    spans = history.spans if batch.spans is None else with_routes(family, history.spans, batch.spans)
    return terms.merge(history.without_spans(), batch.without_spans())._replace(spans=spans)


def tally(
    family: Family, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike, observed: Any
) -> np.ndarray:
    """Return the counts J of these transitions, which are three equally long lists of indices or names."""
    layout = family.layout
    beside = observed.values() if isinstance(observed, dict) else [observed]
    require_same_rows("states, actions and next_states", [states, actions, next_states, *beside])
    if isinstance(next_states, pd.DataFrame):
        # In a table of transitions, such as a replay's steps, the plain titles are those of the state before.
        titles = [title for title in layout.states.titles if f"next_{title}" in next_states]
        next_states = next_states.assign(**{title: next_states[f"next_{title}"] for title in titles})
    columns = [
        np.atleast_1d(layout.states.indices("states", states)),
        np.atleast_1d(layout.actions.indices("actions", actions)),
        np.atleast_1d(layout.states.indices("next_states", next_states)),
    ]
    if layout.shape[0] == 1:  # The one state need not be repeated.
        columns[::2] = [np.zeros_like(columns[1]) if column.size == 1 else column for column in columns[::2]]
    if len({column.shape for column in columns}) > 1:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise TSMDPError(f"states, actions and next_states must have the same length, not {shapes}")
    state, action, successor = (column.ravel() for column in columns)
    records, which = distinct(
        make_records(state, action, successor, given_levels(layout, observed, len(state)))
    )
    slots = slots_of(family, records)
    if (slots < 0).any():
        kind = which[at := int(np.argmax(slots[which] < 0))]
        lacking = "an observed value is missing, which counts cannot hold; tp.Log reads such rows"
        raise TSMDPError(
            f"transition {at}: {lacking if slots[kind] == SPAN else why_not(family, records, kind)}"
        )
    return added_up(family, records, slots)[0]

"""What parameter values predict for the rows that a log has visited."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsmdp_ppl._evidence import spans, terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.records import Spans
from tsmdp_ppl._jax.trees import Static, picked, to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import successor_probs, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._util.checks import fits_in_memory, require_memory
from tsmdp_ppl._util.errors import warn


def row_probs(family: Family, values: Mapping[str, Any], size: int, rows: Any) -> np.ndarray:
    """Return `[N, R, K]`: the R rows where `rows[S, A]` is true, with each outcome's chance in its first slot."""
    layout = family.layout
    require_memory(
        8.0 * size * rows.sum() * layout.shape[2], f"the predictions of {size:,} draws", "use fewer"
    )
    leads = layout.first_slot[rows] == np.arange(layout.shape[2])
    probs = map_members(family, _row_probs, values, size, *np.nonzero(rows)) * leads
    return probs / probs.sum(axis=-1, keepdims=True)


def distinct_transitions(family: Family, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `[C]`: each one's place among the visited rows, and its slot.

    They are in order of state, action and successor, so that models with different slots can be compared.
    """
    visited = counts.any(axis=-1)
    rows, slots = np.nonzero(counts[visited])
    order = np.lexsort((family.layout.next_states[visited][rows, slots], rows))
    return rows[order], slots[order]


def observed_log_probs(
    family: Family, values: Mapping[str, Any], size: int, history: History
) -> tuple[np.ndarray, np.ndarray]:
    """Return `[C, N]`, the log probabilities of the C distinct observed transitions, and `[C]`, their counts.

    They are in the order of `distinct_transitions`, and then of any spans.
    """
    counts = np.asarray(history.counts)
    visited, (rows, slots) = counts.any(axis=-1), distinct_transitions(family, counts)
    parts = [(row_probs(family, values, size, visited)[:, rows, slots], counts[visited][rows, slots])]
    if history.spans is not None:
        parts.append((span_chances(family, values, size, history.spans), history.spans.listed.times))
    chances, repeats = (np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True))
    with np.errstate(divide="ignore"):
        return np.log(chances.T), repeats


def span_chances(family: Family, values: Mapping[str, Any], size: int, seen: Spans) -> np.ndarray:
    """Return `[N, C]`: the chance of each of the spans that are listed."""
    require_memory(8.0 * size * len(seen.records.times), f"the predictions of {size:,} draws", "use fewer")
    return map_members(family, _span_chances, values, size, seen)[:, seen.records.times > 0]


def row_laws(family: Family, values: Mapping[str, Any], size: int, rows: Any) -> Any:
    """Return `[N, R]`: the law of the rewards or the holding times, in the R rows where `rows[S, A]` is true."""
    return map_members(family, _row_laws, values, size, *np.nonzero(rows))


def derived_values(family: Family, values: Mapping[str, Any], size: int, copies: int = 0) -> dict[str, Any]:
    """Return `[N, ...]` for each of the user's deterministic sites, if these and `copies` more fit in memory."""
    shapes = family.program.derived
    kept = tuple(name for name in shapes if fits_in_memory(16 * (size + copies) * math.prod(shapes[name])))
    for name in shapes.keys() - kept:
        warn(
            f"the deterministic site {name!r} is too large to keep for each draw, and is left out; take fewer draws"
        )
    if not kept:
        return {}
    found = map_members(family, _derived, values, size, Static(kept))
    return dict(zip(kept, to_numpy(found), strict=True))


def _row_probs(layout: Layout, member: Member, states: Any, actions: Any) -> Any:
    return successor_probs(layout, tables(layout, member)[0])[states, actions]


def _span_chances(layout: Layout, member: Member, seen: Spans) -> Any:
    return spans.chances(successor_probs(layout, tables(layout, member)[0]), member.rates, seen)


def _row_laws(layout: Layout, member: Member, states: Any, actions: Any) -> Any:
    return picked(terms.laws(layout, member)[1], (states, actions))


def _derived(layout: Layout, member: Member, names: Static) -> list[Any]:
    return [member.derived[name] for name in names.value]

"""Observations by name, so that they can be carried over to a changed model."""

from typing import Any

import numpy as np

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.records import joined, make_records
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import translated
from tsmdp_ppl._layout.variables import Variable, Variables
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.tally import IMPOSSIBLE, added_up, slots_of, why_not
from tsmdp_ppl._util.errors import TSMDPError

# A name, the values of some variables as text, or the index itself where a model has neither.
_Name = str | dict[str, str] | int


def key_to(layout: Layout, history: History) -> dict[str, Any]:
    """As JSON: the outcome of each count that is not zero, and the names of the states and actions involved."""
    (successors, seen), (states, actions) = (
        layout.outcome(*np.nonzero(history.counts)),
        np.nonzero(_rows(history)),
    )
    states = np.union1d(states, successors)
    if history.spans is not None:
        spans = history.spans.listed
        states = np.concatenate(
            [states, spans.state, spans.next_state, np.flatnonzero(history.spans.watched)]
        )
        actions = np.concatenate([actions, spans.action, spans.later])
    return {
        "successors": successors.tolist(),
        "seen": seen.tolist() if layout.observed else [],
        "values": {variable.name: list(variable.levels) for variable in layout.observed},
        "states": _names(np.unique(states[states >= 0]), layout.state_names, layout.state_variables),
        "actions": _names(np.unique(actions[actions >= 0]), layout.action_names, layout.action_variables),
    }


def moved(
    saved: History, key: dict[str, Any], family: Family, weights: History | None, half_life: Any
) -> tuple[History, History | None]:
    """Lay out for `family` the `saved` history, whose indices `key` names, and any faded `weights` of it.

    A count that lacks a value which the new model observes becomes a span.
    """
    layout, old = family.layout, np.asarray(saved.counts)
    if layout.timed != (saved.times is not None):
        raise TSMDPError("one of the two models is in continuous time, and the other is not")
    to_state = _matched(
        "state", key["states"], old.shape[0], layout.shape[0], layout.state_names, layout.state_variables
    )
    to_action = _matched(
        "action", key["actions"], old.shape[1], layout.shape[1], layout.action_names, layout.action_variables
    )
    theirs = tuple(Variable(name, tuple(levels)) for name, levels in key.get("values", {}).items())
    seen = np.array(key.get("seen", []), dtype=int).reshape(len(key["successors"]), len(theirs))
    left = old[old > 0] if weights is None else weights.counts[old > 0]
    # As a span, a count is as old as it must be to have the weight that is left of it.
    since = (half_life or 0) * np.log2(np.maximum(left / old[old > 0], 1e-300))
    states, actions, _ = np.nonzero(old)
    records = make_records(states, actions, key["successors"], seen, times=old[old > 0], since=since)
    watched = np.zeros(layout.shape[0], dtype=bool)
    if saved.spans is not None:
        records = joined(records, saved.spans.records)
        watched[to_state[:-1][saved.spans.watched]] = True
    records = records._replace(
        **{field: to_state[getattr(records, field)] for field in ("state", "next_state")},
        **{field: to_action[getattr(records, field)] for field in ("action", "later")},
        seen=translated(records.seen, theirs, layout),
    )
    if ((slots := slots_of(family, records, watched)) == IMPOSSIBLE).any():
        raise TSMDPError(
            f"{why_not(family, records, int(np.argmax(slots == IMPOSSIBLE)))}, yet it was observed"
        )

    def by_row(table: Any, *entries: int) -> Any:
        found, (states, actions) = np.zeros((*layout.shape[:2], *entries)), np.nonzero(_rows(saved))
        if table is not None:
            np.add.at(found, (to_state[states], to_action[actions]), table[states, actions])
        return found

    def laid_out(amounts: History, times: np.ndarray) -> History:
        counts, spans = added_up(family, records._replace(times=times), slots, watched)
        rewards = by_row(amounts.rewards, 3) if family.program.reward_law else None
        return History(
            counts, by_row(amounts.visits), rewards, by_row(amounts.times) if layout.timed else None, spans
        )

    faded = weights and laid_out(weights, records.times * np.exp2(records.since / half_life))
    return laid_out(saved, records.times), faded


def _rows(history: History) -> np.ndarray:
    """[S, A]: those of which anything was observed."""
    rows = np.asarray(history.visits) > 0
    if history.rewards is not None:
        rows |= np.asarray(history.rewards)[..., 0] > 0
    return rows if history.times is None else rows | (np.asarray(history.times) > 0)


def _name(index: int, names: tuple[str, ...] | None, variables: Variables | None) -> _Name:
    if variables:
        return {v.name: v.text(at) for v, at in zip(variables.members, variables.places(index), strict=True)}
    return names[index] if names else index


def _names(indices: np.ndarray, names: tuple[str, ...] | None, variables: Variables | None) -> list[Any]:
    return [[index, _name(index, names, variables)] for index in indices.tolist()]


def _comparable(name: _Name) -> Any:
    """The order of the variables does not matter, and a lone variable's value is as good as a name."""
    if not isinstance(name, dict):
        return str(name)
    return frozenset(name.items()) if len(name) > 1 else next(iter(name.values()))


def _matched(
    kind: str,
    saved: list[Any],
    before: int,
    size: int,
    names: tuple[str, ...] | None,
    variables: Variables | None,
) -> np.ndarray:
    """For each old index that `saved` names, the new one. The index -1 stays as it is."""
    index_of, found = (
        {_comparable(_name(at, names, variables)): at for at in range(size)},
        np.full(before + 1, -1),
    )
    for index, name in saved:
        found[index] = index_of.get(_comparable(name), -1)
        if found[index] < 0:
            shown = ", ".join(map("=".join, name.items())) if isinstance(name, dict) else repr(name)
            raise TSMDPError(
                f"it observed the {kind} {shown}, which the new model does not have. States and actions are matched "
                "by name, or by index if they have none"
            )
    return found

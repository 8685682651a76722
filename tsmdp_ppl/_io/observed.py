"""Observations by name, so that they can be carried over to a changed model."""

from typing import Any

import numpy as np

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.variables import Variables
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.support import possible_slots, why_impossible
from tsmdp_ppl._util.errors import TSMDPError

# A name, the values of some variables as text, or the index itself where a model has neither.
_Name = str | dict[str, str] | int


def key_to(layout: Layout, history: History) -> dict[str, Any]:
    """As JSON: the successor of each count that is not zero, and the names of the states and actions involved."""
    successors, (states, actions) = (
        layout.next_states[np.asarray(history.counts) > 0],
        np.nonzero(_rows(history)),
    )
    return {
        "successors": successors.tolist(),
        "states": _names(np.union1d(states, successors), layout.state_names, layout.state_variables),
        "actions": _names(np.unique(actions), layout.action_names, layout.action_variables),
    }


def moved(saved: History, key: dict[str, Any], family: Family, amounts: History) -> History:
    """The `amounts` in the layout of `family`. They are `saved`, whose indices `key` names, or its faded weights."""
    layout, old = family.layout, np.asarray(saved.counts)
    to_state = _matched(
        "state", key["states"], old.shape[0], layout.shape[0], layout.state_names, layout.state_variables
    )
    to_action = _matched(
        "action", key["actions"], old.shape[1], layout.shape[1], layout.action_names, layout.action_variables
    )
    states, actions, _ = np.nonzero(old)
    moves = to_state[states], to_action[actions], to_state[np.array(key["successors"], dtype=int)]
    if ((slots := possible_slots(family, *moves)) < 0).any():
        raise TSMDPError(
            f"{why_impossible(family, *(part[slots.argmin()] for part in moves))}, yet it was observed"
        )
    counts: Any = np.zeros(layout.shape, dtype=amounts.counts.dtype)
    np.add.at(counts, (*moves[:2], slots), amounts.counts[old > 0])

    def by_row(table: Any, *entries: int) -> Any:
        found, (states, actions) = np.zeros((*layout.shape[:2], *entries)), np.nonzero(_rows(saved))
        if table is not None:
            np.add.at(found, (to_state[states], to_action[actions]), table[states, actions])
        return found

    if layout.timed != (saved.times is not None):
        raise TSMDPError("one of the two models is in continuous time, and the other is not")
    rewards = by_row(amounts.rewards, 3) if family.program.reward_law else None
    times = by_row(amounts.times) if layout.timed else None
    return History(counts, counts.sum(axis=-1), rewards, times=times)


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
    """For each old index that `saved` names, the new one."""
    index_of, found = (
        {_comparable(_name(at, names, variables)): at for at in range(size)},
        np.full(before, -1),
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

"""What parameter values predict for the rows that a log has visited."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import successor_probs, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._util.checks import fits_in_memory, require_memory
from tsmdp_ppl._util.errors import warn
from tsmdp_ppl._util.precision import to_numpy


def row_probs(family: Family, values: Mapping[str, Any], size: int, rows: Any) -> np.ndarray:
    """[N, R, K]: the R rows where `rows[S, A]` is true, with each successor's probability in its first slot."""
    layout = family.layout
    require_memory(
        8.0 * size * rows.sum() * layout.shape[2], f"the predictions of {size:,} draws", "use fewer"
    )
    leads = layout.first_slot[rows] == np.arange(layout.shape[2])
    probs = np.asarray(map_members(family, _row_probs, values, size, *np.nonzero(rows))) * leads
    return probs / probs.sum(axis=-1, keepdims=True)


def distinct_transitions(family: Family, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[C]: each one's place among the visited rows, and its slot.

    They are in order of state, action and successor, so that models with different slots can be compared.
    """
    visited = counts.any(axis=-1)
    rows, slots = np.nonzero(counts[visited])
    order = np.lexsort((family.layout.next_states[visited][rows, slots], rows))
    return rows[order], slots[order]


def observed_log_probs(
    family: Family, values: Mapping[str, Any], size: int, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[C, N]` log probabilities of the C distinct observed transitions, and `[C]` how often each was seen.

    They are in the order of `distinct_transitions`.
    """
    visited, (rows, slots) = counts.any(axis=-1), distinct_transitions(family, counts)
    with np.errstate(divide="ignore"):
        return np.log(row_probs(family, values, size, visited)[:, rows, slots].T), counts[visited][
            rows, slots
        ]


def row_laws(family: Family, values: Mapping[str, Any], size: int, rows: Any) -> Any:
    """[N, R]: the `row_law` of the R rows where `rows[S, A]` is true."""
    return to_numpy(map_members(family, _row_laws, values, size, *np.nonzero(rows)))


def reward_range(family: Family, values: Mapping[str, Any], size: int) -> tuple[np.ndarray, np.ndarray]:
    """[S, A]: the lowest and the highest expected reward of each row, over `size` values."""
    rewards = np.asarray(map_members(family, _rewards, values, size))
    return rewards.min(axis=0), rewards.max(axis=0)


def derived_values(family: Family, values: Mapping[str, Any], size: int, copies: int = 0) -> dict[str, Any]:
    """[N, ...] for each of the user's deterministic sites, if there is room for these and `copies` more."""
    shapes = family.program.derived
    kept = tuple(name for name in shapes if fits_in_memory(16 * (size + copies) * math.prod(shapes[name])))
    for name in shapes.keys() - kept:
        warn(
            f"the deterministic site {name!r} is too large to keep for each draw, and is left out; take fewer draws"
        )
    if not kept:
        return {}
    found = map_members(family, _derived, values, size, static=kept)
    return dict(zip(kept, to_numpy(found), strict=True))


def _row_probs(family: Family, member: Member, states: Any, actions: Any) -> Any:
    return successor_probs(family.layout, tables(family.layout, member)[0])[states, actions]


def _rewards(family: Family, member: Member) -> Any:
    return tables(family.layout, member)[1]


def _row_laws(family: Family, member: Member, states: Any, actions: Any) -> Any:
    return jax.tree.map(lambda table: table[states, actions], member.row_law)


def _derived(family: Family, member: Member, *names: str) -> list[Any]:
    return [member.derived[name] for name in names]

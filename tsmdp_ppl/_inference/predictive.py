"""What parameter values predict for the rows that a log has visited."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsmdp_ppl._base.checks import require_memory
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import chances, tables
from tsmdp_ppl._model.program import Member


def row_probs(mdp: ParametricMDP, values: Mapping[str, Any], size: int, rows: Any) -> np.ndarray:
    """[N, R, K]: the R rows where `rows[S, A]` is true, with each successor's probability in its first slot."""
    layout = mdp._layout
    require_memory(
        8.0 * size * rows.sum() * layout.shape[2], f"the predictions of {size:,} draws", "use fewer"
    )
    leads = layout.first_slot[rows] == np.arange(layout.shape[2])

    def one(member: Member, states: Any, actions: Any) -> Any:
        return chances(layout, tables(layout, member)[0])[states, actions]

    probs = np.asarray(map_members(mdp, "rows", one, values, size, *np.nonzero(rows))) * leads
    return probs / probs.sum(axis=-1, keepdims=True)


def observed_log_chances(
    mdp: ParametricMDP, values: Mapping[str, Any], size: int, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[C, N]` log probabilities of the C distinct observed transitions, and `[C]` how often each was seen.

    They are in order of state, action and successor, so that models with different slots can be compared.
    """
    visited = counts.any(axis=-1)
    rows, slots = np.nonzero(counts[visited])
    order = np.lexsort((mdp.next_states[visited][rows, slots], rows))
    rows, slots = rows[order], slots[order]
    with np.errstate(divide="ignore"):
        return np.log(row_probs(mdp, values, size, visited)[:, rows, slots].T), counts[visited][rows, slots]

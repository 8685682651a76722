"""The order in which to eliminate an MDP's states, worked out once from its graph.

States are eliminated one at a time. The *front* holds the states that have been touched and not yet
eliminated, each in a *lane*. With W lanes, evaluating a policy takes S x W^2 time and S x W memory: W is 3
for a queue of any length, and S + 1 for a dense kernel.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from tsmdp_ppl._layout.layout import Layout


class EliminationOrder(NamedTuple):
    """A schedule that is valid for every policy."""

    order: np.ndarray  # [S] the state eliminated at each step
    step: np.ndarray  # [S] the step at which each state is eliminated
    lane: np.ndarray  # [S] the lane of the state eliminated at each step
    lanes: np.ndarray  # [W] 0..W-1; the last lane is the ground, into which anchored states drain
    # [S, A, K] each slot's flat index in a table [step, 2, lane] of the moves out of (0) and into (1) the
    # eliminated state. Slots that stay in place, or are never taken, point one past its end.
    cell: np.ndarray


def schedule(layout: Layout, possible: np.ndarray) -> EliminationOrder:
    """Return the narrowest of a few schedules, for kernels that are zero outside `possible[S, A, K]`."""
    states = layout.shape[0]
    moves = possible & layout.allowed[..., None] & (layout.next_states != np.arange(states)[:, None, None])
    source, target = np.nonzero(moves)[0], layout.next_states[moves]
    graph = layout.graph(moves)
    graph = graph + graph.T

    order = min(_candidate_orders(graph), key=lambda order: _width(graph, order))
    # Tiny MDPs of one size all get the same width, and so share one compilation.
    width = (states if states <= 8 else _width(graph, order)) + 1
    step = np.argsort(order)
    lane = _assign_lanes(_entry_steps(graph, order))
    leaves, arrives = step[source], step[target]
    cell = np.full(layout.shape, states * 2 * width)
    cell[moves] = (2 * np.minimum(leaves, arrives) + (arrives < leaves)) * width + lane[
        np.maximum(leaves, arrives)
    ]
    return EliminationOrder(order, step, lane, np.arange(width), cell)


def width_at_middle(layout: Layout) -> int:
    """Return a quick guess at the width: the fewer of either half's states that a slot joins to the other half.

    It is too high for a narrow graph whose states are numbered in an odd order, or that has slots with no chance.
    """
    (states, actions, slots), successors = layout.shape, layout.next_states.ravel()
    middle = states // 2
    lower, upper = np.split(successors, [middle * actions * slots])
    crossing = np.flatnonzero(np.concatenate([lower >= middle, upper < middle]))
    joined = np.zeros(states, dtype=bool)
    joined[crossing // (actions * slots)] = joined[successors[crossing]] = True
    return int(min(joined[:middle].sum(), joined[middle:].sum()))


def _candidate_orders(graph: csr_array) -> list[np.ndarray]:
    natural = np.arange(graph.shape[0])
    # Hubs, such as the states that a reset leads to, would hide the band that the rest forms.
    degree = np.diff(graph.indptr)
    is_hub = degree > 4 * max(np.median(degree), 1)
    rest = natural[~is_hub]
    banded = rest[csgraph.reverse_cuthill_mckee(graph[rest][:, rest], symmetric_mode=True)]
    return [natural[::-1], natural, np.concatenate([banded, natural[is_hub]])]


def _entry_steps(graph: csr_array, order: np.ndarray) -> np.ndarray:
    """Return, for each step, the step at which the state eliminated there joined the front."""
    step = np.argsort(order)
    entry = np.arange(len(order))
    rows, columns = graph.nonzero()
    np.minimum.at(entry, step[rows], step[columns])
    return entry


def _width(graph: csr_array, order: np.ndarray) -> int:
    entered = np.cumsum(np.bincount(_entry_steps(graph, order), minlength=len(order)))
    return int(np.max(entered - np.arange(len(order))))


def _assign_lanes(entry: np.ndarray) -> np.ndarray:
    lane = [0] * len(entry)
    free: list[int] = []
    opened = eliminated = 0
    arrivals = np.argsort(entry, kind="stable")
    for newcomer, joins in zip(arrivals.tolist(), entry[arrivals].tolist(), strict=True):
        free.extend(lane[eliminated:joins])
        eliminated = joins
        if not free:
            free.append(opened)
            opened += 1
        lane[newcomer] = free.pop()
    return np.array(lane)

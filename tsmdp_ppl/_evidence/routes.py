"""The states through which each span can have passed, laid out as tables for `spans.py`.

A *source* is how a span begins: its state, its actions and what its first step showed. All the spans of a source
share the law of where the process has got to. A *patch* holds the states that some sources can reach, so the work
does not grow with the rest of the model. A *bundle* is a few of one patch's sources, with their spans.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from tsmdp_ppl._evidence.records import Records, Spans, joined, kinds
from tsmdp_ppl._jax.trees import picked, pytree, static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import matching
from tsmdp_ppl._util.checks import first, require_memory
from tsmdp_ppl._util.errors import TSMDPError

LONGEST = 2**40  # steps in one span
_DENSE_STATES = 100  # the most in a patch whose matrix may be made
_SPARSE_SOURCES = 8  # in a bundle of a larger one; any other has one


@pytree
class Paths:
    """P patches of m states, and G bundles of B sources and Q spans. The place m is that of lost or of any states."""

    rows: Any  # [P, m] the flat index into [S, A] of each state's unseen steps, or -1 where the process stays
    to: Any  # [P, m, K] the place to which each slot leads unseen
    enters: Any  # [P, m, K] the other place that it enters, seen or not; or None if no span is exact
    patch: Any  # [G]
    first: Any  # [G, B] the flat row of each source's first step
    lands: (
        Any  # [G, B, K] where each slot of that step leads. A snapshot has one entry, which is its own state
    )
    source: Any  # [G, Q] into B
    end: Any  # [G, Q]
    exact: Any  # [G, Q]
    length: Any  # [G, Q] the steps after the first, or the time
    dense: bool = static(
        True
    )  # whether to square each patch's matrix, or to advance vectors one step at a time
    steps: int = static(
        0
    )  # at least the greatest length or, in continuous time, the jumps that any span needs


class Routes(NamedTuple):
    rows: Any  # [N1] the flat row of each single step
    slots: Any  # [N1, K] the slots that agree with it
    paths: Paths | None
    place: Any  # [N] each record's among the number 1, the single steps' chances and the bundles'


class _Reach(NamedTuple):
    """Where one source can get to."""

    spans: np.ndarray  # its records
    states: np.ndarray  # ascending
    steps: np.ndarray  # that each span needs, or infinity if it cannot happen


def is_possible(layout: Layout, moves: np.ndarray, records: Records, watched: np.ndarray) -> np.ndarray:
    """Return `[N]`: whether each longer record can happen by the slots that are true in `moves[S, A, K]`."""
    found = np.zeros(len(records.state), dtype=bool)
    for reach in _reaches(layout, moves, records, watched):
        found[reach.spans] = np.isfinite(reach.steps)
    return found


def routed(layout: Layout, moves: np.ndarray, records: Records, watched: np.ndarray) -> Spans:
    """Return the spans with their routes. Sizes are rounded up, so that similar logs share their compiled code."""
    single, longer = np.flatnonzero(records.later < 0), np.flatnonzero(records.later >= 0)
    steps, place = (
        picked(records, np.resize(single, _roomy(len(single)))),
        np.zeros(_roomy(len(records.state)), int),
    )
    place[single], paths = 1 + np.arange(len(single)), None
    if len(longer):
        paths, places = _paths(layout, moves, picked(records, longer), watched)
        place[longer] = 1 + len(steps.state) + places
    slots = matching(layout, *steps[:4]) & moves[steps.state, steps.action]
    filling = picked(
        records._replace(times=0 * records.times), np.zeros(len(place) - len(records.state), int)
    )
    return Spans(
        joined(records, filling),
        watched,
        Routes(steps.state * layout.shape[1] + steps.action, slots, paths, place),
    )


def _paths(
    layout: Layout, moves: np.ndarray, records: Records, watched: np.ndarray
) -> tuple[Paths, np.ndarray]:
    """Return the paths of some longer records, and each one's flat place in `[G, Q]`."""
    patches: list[np.ndarray] = []
    actions: list[int] = []
    (patch, rank), room, steps, sources = np.zeros((2, len(records.state)), int), 0, 1, 0
    for reach in _reaches(layout, moves, records, watched):
        action, room = records.later[reach.spans[0]], max(room, _roomy(len(reach.states)))
        if actions[-1:] == [action] and len(union := np.union1d(patches[-1], reach.states)) <= room:
            patches[-1], sources = union, sources + 1
        else:
            patches.append(reach.states)
            actions.append(action)
            sources = 0
            _require_room(16 * len(patches) * room * layout.shape[2])
        patch[reach.spans], rank[reach.spans] = len(patches) - 1, sources
        steps = max(steps, int(reach.steps.max(initial=0, where=np.isfinite(reach.steps))))
    size, slots, count = _roomy(max(map(len, patches))), layout.shape[2], len(patch)
    by_squaring = steps.bit_length() * (len(patches) * size + count) * size**2
    by_stepping = steps * (2000 + 8 * len(kinds(patch, rank)[0]) * size * slots)
    dense = size <= _DENSE_STATES and (layout.timed or by_squaring < by_stepping)
    width = 1 if dense else _roomy(min(rank.max() + 1, _SPARSE_SOURCES))
    group = kinds(patch, rank // width)[1]
    place = np.empty(count, int)
    place[np.argsort(group, kind="stable")] = np.concatenate(list(map(np.arange, np.bincount(group))))
    # Squaring does not repeat its work for each bundle, so short ones are cheap, and need less filling.
    height = _roomy(-(-count // ((group.max() + 1) * (2 if dense else 1))))
    leaders, bundle = kinds(group, place // height)
    shape = _roomy(len(leaders)), height
    held = (
        size * (400 * len(patches) * size + 40 * shape[0] * (size + height))
        if dense
        else 200 * size * width * slots
    )
    _require_room(held + 16 * shape[0] * width * slots)

    rows = np.full((_roomy(len(patches)), size), -1)
    to, enters = np.full((2, *rows.shape, slots), size)
    lands, end = np.empty((count, 1 if layout.timed else slots), int), np.empty(count, int)
    members = np.split(np.argsort(patch, kind="stable"), np.cumsum(np.bincount(patch))[:-1])
    for at, (states, action, own) in enumerate(zip(patches, actions, members, strict=True)):
        places = functools.partial(_places, states, size)
        taken = _taken(layout, states, action)
        following, moving = layout.next_states[states, taken], moves[states, taken]
        rows[at, : len(states)] = np.where(layout.terminal[states], -1, states * layout.shape[1] + taken)
        other = following != states[:, None]
        to[at, : len(states)] = places(following, moving & ~(watched[following] & other))
        enters[at, : len(states)] = places(following, moving & other)
        mine = picked(records, own)
        lands[own] = places(*_first_steps(layout, moves, mine))
        # An end that is out of reach gets a place that nothing reaches.
        end[own] = np.where(mine.next_state < 0, size, places(mine.next_state, True, size + 1))

    def spread(column: Any, fill: Any, size: int = height, at: Any = place % height) -> np.ndarray:
        table = np.full((shape[0], size, *column.shape[1:]), fill, column.dtype)
        table[bundle, at] = column
        return table

    paths = Paths(
        rows,
        to,
        enters if records.exact.any() else None,
        np.resize(patch[leaders], shape[0]),
        spread(records.state * layout.shape[1] + records.action, 0, width, rank % width),
        spread(lands, size, width, rank % width),
        spread(rank % width, 0),
        spread(end, size),
        spread(records.exact, False),
        spread(records.length - (not layout.timed), 0),
        bool(dense),
        2 ** steps.bit_length() - 1 if dense and not layout.timed else _roomy(steps),
    )
    return paths, bundle * height + place % height


def _reaches(layout: Layout, moves: np.ndarray, records: Records, watched: np.ndarray) -> Iterator[_Reach]:
    leaders, which = kinds(records.later, records.state, records.action, *records.seen.T)
    everywhere = np.arange(layout.shape[0])

    @functools.lru_cache(1)
    def graph(action: int) -> Any:
        taken = _taken(layout, everywhere, action)[:, None] == np.arange(layout.shape[1])
        return layout.graph(moves & (taken & ~(layout.terminal | watched)[:, None])[..., None]).astype(float)

    members = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    for leader, spans in zip(leaders, members, strict=False):
        mine, action = picked(records, spans), records.later[leader]
        if layout.timed:
            yield _Reach(spans, *_in_any_time(layout, moves, graph(action), mine, watched))
        else:
            following, moving = _first_steps(layout, moves, picked(records, [leader]))
            yield _Reach(spans, *_in_steps(layout, moves, following[moving], mine))


def _in_steps(
    layout: Layout, moves: np.ndarray, states: np.ndarray, records: Records
) -> tuple[np.ndarray, Any]:
    """Follow the set of states in which the process can be, until that repeats."""
    sets, met, action, lengths = [np.unique(states)], {}, records.later[0], records.length.astype(int) - 1
    while len(sets) <= lengths.max() and (key := sets[-1].tobytes()) not in met:
        met[key], over = len(sets) - 1, layout.terminal[now := sets[-1]]
        sets.append(np.union1d(layout.next_states[now[~over], action][moves[now[~over], action]], now[over]))
    last, cycle = len(sets) - 1, met.get(sets[-1].tobytes(), 0)
    at = np.where(lengths <= last, lengths, cycle + (lengths - cycle) % max(last - cycle, 1))
    fits = [end < 0 or end in sets[index] for end, index in zip(records.next_state, at, strict=True)]
    return np.unique(np.concatenate([*sets, records.state[:1]])), np.where(fits, lengths, np.inf)


def _in_any_time(
    layout: Layout, moves: np.ndarray, graph: Any, records: Records, watched: np.ndarray
) -> tuple[np.ndarray, Any]:
    state, action, end = records.state[0], records.later[0], records.next_state
    following = layout.next_states[state, action][moves[state, action]]
    jumps = 1 + csgraph.dijkstra(graph, indices=[state, *following], min_only=True, unweighted=True)
    states = np.flatnonzero(np.isfinite(jumps))
    passed = states[~(layout.terminal | watched)[states]]
    if (bad := ~layout.allowed[passed, _taken(layout, passed, action)]).any():
        raise TSMDPError(
            f"between two snapshots the process may pass through {layout.state_label(passed[first(bad)])}, where "
            f"{layout.action_label(action)} is not allowed, so what is done there is unknown; allow it, or allow only "
            "one action there"
        )
    fits = (end == state) | ((records.length > 0) & (records.exact | ~watched[end])) | (end < 0)
    return states, np.where(end < 0, 0, np.where(fits, jumps[end], np.inf))


def _first_steps(layout: Layout, moves: np.ndarray, records: Records) -> tuple[np.ndarray, Any]:
    """Return `[N, K]` twice: where each slot of the first step leads, and whether it can have been the one."""
    if layout.timed:
        return records.state[:, None], True
    row = records.state, records.action
    return layout.next_states[row], moves[row] & matching(
        layout, *row, np.full(len(row[0]), -1), records.seen
    )


def _taken(layout: Layout, states: np.ndarray, action: int) -> np.ndarray:
    """Return the action in each state. Between snapshots, a state that allows only one takes that."""
    allowed = layout.allowed[states]
    return np.where(layout.timed & (allowed.sum(axis=1) == 1), allowed.argmax(axis=1), action)


def _places(
    states: np.ndarray, size: int, wanted: np.ndarray, among: Any, otherwise: int | None = None
) -> Any:
    found = np.searchsorted(states, wanted).clip(max=len(states) - 1)
    return np.where(among & (states[found] == wanted), found, otherwise or size)


def _roomy(count: Any) -> int:
    """Round up to 0, 1, 2, 3, 4, 6, 8, 12 and so on."""
    unit = 2 ** max(int(count).bit_length() - 2, 0)
    return -(-int(count) // unit) * unit


def _require_room(numbers: float) -> None:
    require_memory(
        numbers, "following the unseen steps of these records", "use fewer states, or a longer period"
    )

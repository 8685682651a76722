"""Each row of a log as a record: a state, an action, and what is known of where it led."""

from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._evidence.records import Records, make_records
from tsmdp_ppl._io.logs import cells, intervals
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import EMPTY, SET_ASIDE, Reading
from tsmdp_ppl._layout.variables import Variable
from tsmdp_ppl._model.support import possible_slots
from tsmdp_ppl._util.errors import TSMDPError

_IDLE = "If an empty action means that nothing was done, name that action with idle= (--idle)"
_AT_RISK = (
    "If the log has a row for each move that could have been made, keep only those that were made, and one row with "
    "an empty next state for a stay that has not ended"
)
_BRIDGE = (
    'Say what is done between rows: idle="NAME" (--idle) if it is one action, or gaps="hold" (--gaps hold) if a '
    "row's action lasts until the next"
)


class Steps(NamedTuple):
    """For each row of an `Order`."""

    records: Records  # an index that is not known is negative, and a row that is no evidence happened 0 times
    reached: np.ndarray  # the row at which it ends
    duration: Any  # of a stay in continuous time, or NaN where it is not known; otherwise None
    length: np.ndarray  # the steps from this row to the next one that is used
    faults: dict[str, np.ndarray]  # why rows are no evidence; the first reason counts


def steps_of(reading: Reading, order: Order) -> Steps:
    layout, options = reading.family.layout, reading.options
    state, action = (reading.indices(role)[order.rows] for role in ("state", "action"))
    seen = np.array([_observed(reading, variable)[order.rows] for variable in layout.observed], dtype=int)
    seen = seen.reshape(-1, len(state)).T.clip(-1)
    # A unit's last row with no action awaits a decision.
    taken = order.continued | (seen >= 0).any(axis=1)
    if reading.of_transitions:
        next_state = reading.indices("next_state")[order.rows]
        taken |= (next_state >= 0) & bool(reading.roles("next_state") or not reading.roles("action"))
    action = np.where((action == EMPTY) & taken, options.idle, action)
    records = make_records(state, action, next_state if reading.of_transitions else -1, seen)
    duration = intervals.durations(reading, order) if "duration" in reading.at else None
    steps = (_transitions if reading.of_transitions else _trajectories)(reading, order, records, duration)
    records, unused = steps.records, np.any(list(steps.faults.values()), axis=0)
    # What a step showed is evidence, even if it is not known where it led.
    partly = unused & (records.seen >= 0).any(axis=1) & (state >= 0) & (action >= 0) & ~layout.terminal[state]
    partly &= (records.times > 0) & (steps.duration is None or steps.duration >= 0)
    next_state, later = (np.where(partly, -1, column) for column in (records.next_state, records.later))
    records = records._replace(next_state=next_state, later=later, times=records.times * (~unused | partly))
    if options.snapshots:
        exact = options.exact[next_state]
        if "exact" in reading.at:
            flags = reading.cells("exact", cells.level_reader(Variable("exact", range(2))))
            exact |= flags[order.rows[steps.reached]] == 1
        length, steps = np.nan_to_num(steps.duration), steps._replace(duration=None)
        records = records._replace(later=action, length=length, exact=exact & (next_state != state))
    faults = {reason: rows & ~partly for reason, rows in steps.faults.items()}
    return steps._replace(
        records=records._replace(length=records.length * (records.later >= 0)), faults=faults
    )


def _observed(reading: Reading, variable: Variable) -> np.ndarray:
    role = f"observed:{variable.name}"
    if role in reading.at and not reading.options.snapshots:
        return reading.cells(role, reading.header.parsers[role])
    if variable.name == "reward" and "cost" in reading.at:
        return reading.cells("cost", cells.level_reader(Variable("cost", tuple(-variable.numbers))))
    reading.at.pop(role, None)
    return np.full(len(reading.table), -1)


def _transitions(reading: Reading, order: Order, records: Records, duration: Any) -> Steps:
    (state, action, next_state), count = records[:3], records.times
    if "count" in reading.at:
        count = reading.cells("count", cells.count)[order.rows]
    if reading.roles("next_state"):
        waiting = ~order.continued & (state >= 0) & (next_state == EMPTY) & ("id" in reading.at)
    else:
        waiting = ~order.continued & (action == EMPTY)
    faults = {"a unit's last, with no next state yet": waiting}
    columns = {"state": state, "action": action, "next_state": next_state, "count": count}
    if duration is not None:
        columns["duration"] = np.nan_to_num(duration, nan=EMPTY)
        again = order.continued[:-1] & (np.diff(state) == 0) & (np.diff(duration) == 0) & ("id" in reading.at)
        again &= (np.diff(next_state) != 0) & (next_state != state)[:-1] & (next_state >= 0)[1:]
        reading.table.refuse(order.rows[1:][again], "it ends the same stay as the row before it", _AT_RISK)
    for role, column in columns.items():
        faults |= _lacking(reading, order, role, column, ~waiting)
    records = records._replace(next_state=np.where(waiting, -1, next_state), times=count.clip(0))
    return Steps(records, np.arange(len(state)), duration, np.ones(len(state)), faults)


def _trajectories(reading: Reading, order: Order, records: Records, duration: Any) -> Steps:
    layout, options, (state, action) = reading.family.layout, reading.options, records[:2]
    places, ended = np.arange(len(state)), layout.terminal[state] & (state >= 0)
    later = action if options.gaps == "hold" or options.snapshots else np.full(len(state), options.idle)
    bridges = options.snapshots or (not layout.timed and options.gaps != "skip" and later.max() >= 0)
    later = np.where(bridges, later, -1)
    # A row without a state is passed over, if it shows no other action than the one that is taken between rows.
    before = np.maximum.accumulate(np.where(state >= 0, places, 0))
    is_outer = ~order.continued | (order.unit[before] != order.unit) | (state[before] < 0)
    passed = (state < 0) & (bridges and duration is None) & (is_outer | (action == later[before]))
    kept = np.flatnonzero(~(passed & order.continued))
    ahead = kept[np.searchsorted(kept, places, side="right").clip(max=len(kept) - 1)]
    next_state = np.where(order.continued, state[ahead].clip(-1), -1)
    linked, length = (state >= 0) & (next_state >= 0) & ~ended, np.ones(len(state))
    if not layout.timed:
        length = intervals.periods(reading, order, ahead, linked, next_state != state)
    elif duration is None:
        duration = np.where(linked, intervals.elapsed(reading, order, ahead), np.nan)
    faults = _lacking(reading, order, "state", state, ~passed) | {
        "the end of an episode": ended,
        "a unit's last, which only ends a transition": ~order.continued,
        "before a row without a state": next_state < 0,
    }
    faults |= _lacking(reading, order, "action", action, linked)
    if layout.timed:
        faults |= _lacking(reading, order, "duration", np.nan_to_num(duration, nan=EMPTY), linked)
        stays = _stays(reading, records, next_state, linked & (not options.snapshots))
        faults["a stay that ended without a jump, whose time is counted"] = stays
    gaps, early = linked & (length > 1) & (later < 0) & (action >= 0), linked & (length < 1)
    reading.reject(order.rows[early], "the next row comes less than half a period later", empty=True)
    if gaps.any() and (options.gaps != "skip" or 2 * gaps.sum() > linked.sum()):
        raise TSMDPError(
            f"{intervals.between(reading, order, gaps.argmax(), ahead)} is {length[gaps.argmax()]:,} times the period, "
            f"and {gaps.sum():,} of the {linked.sum():,} steps are longer than one. {_BRIDGE}"
        )
    faults |= {"before a gap": gaps, "followed by the next too soon": early}
    records = records._replace(
        next_state=next_state, later=np.where(length > 1, later, -1), length=length * 1.0
    )
    return Steps(records, ahead, duration, np.where(passed, 0, length), faults)


def _lacking(reading: Reading, order: Order, role: str, column: Any, needed: Any) -> dict[str, np.ndarray]:
    """Reject the rows that need this cell and have it empty. Return all that lack it, as an entry of `faults`."""
    rows, remedy = order.rows[(column == EMPTY) & needed], _IDLE if role == "action" else SET_ASIDE
    # So many are no accident, and the rows that are left would not be a fair sample.
    is_meant = role == "action" and len(rows) > max(4, np.sum(needed) / 5)
    reading.reject(rows, f"the {role} is missing", remedy, empty=not is_meant)
    return {f"without a {role}".replace("a a", "an a").replace("_", " "): column < 0}


def _stays(reading: Reading, records: Records, next_state: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Return the rows whose next one repeats the state, unless an event that changes nothing may lie between them."""
    stays = linked & (records.state == next_state) & (records.action >= 0) & (records.seen < 0).all(axis=1)
    if not reading.roles("observed"):
        state = records.state[stays]
        stays[stays] = possible_slots(reading.family, state, records.action[stays], state) < 0
    return stays

"""Each row of a log as a step: a state, an action, and the state that it led to, if that is known."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._io.logs import cells
from tsmdp_ppl._io.logs.amounts import amounts
from tsmdp_ppl._io.logs.clock import Clock, readings
from tsmdp_ppl._io.logs.header import option
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import SKIP, Reading
from tsmdp_ppl._io.logs.table import BadCell
from tsmdp_ppl._model.support import possible_slots
from tsmdp_ppl._util.errors import TSMDPError

# A step may be this share of the period longer or shorter, as months and days with a change of clocks are.
_TOLERANCE = 0.1
_UNEVEN = 1.15  # the longest step over the shortest; for months it is 1.11


class Steps(NamedTuple):
    """For each row of an `Order`. An index that is not known is -1."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    count: np.ndarray  # type: ignore[assignment]  # how often it is counted as a transition
    duration: np.ndarray | None  # in continuous time; NaN where it is not known
    length: np.ndarray  # the steps from this row to the next one


def steps_of(reading: Reading, order: Order) -> Steps:
    state, action = (reading.indices(role)[order.rows] for role in ("state", "action"))
    duration = _durations(reading)[order.rows] if "duration" in reading.at else None
    return (_transitions if reading.of_transitions else _trajectories)(
        reading, order, state, action, duration
    )


def _transitions(reading: Reading, order: Order, state: Any, action: Any, duration: Any) -> Steps:
    next_state, count = reading.indices("next_state")[order.rows], np.ones(len(state), dtype=int)
    if "count" in reading.at:
        count = reading.table.indices(reading.at["count"], "count", cells.count)[order.rows]
    waiting = ~order.continued & (state >= 0) & (next_state < 0) & ("id" in reading.at)
    faults = {"a unit's last, with no next state yet": waiting}
    absent = {"state": state < 0, "action": action < 0, "next_state": next_state < 0, "count": count < 0}
    if duration is not None:
        absent["duration"] = np.isnan(duration)
    for role, rows in absent.items():
        if (rows & ~waiting).any() and not reading.skip:
            raise reading.missing(order.rows[rows & ~waiting].min(), role)
        faults[f"without a {role}".replace("a a", "an a").replace("_", " ")] = rows
    counted = _leave_out(reading, order, faults)
    return Steps(state, action, next_state, count * counted, duration, np.ones(len(state)))


def _trajectories(reading: Reading, order: Order, state: Any, action: Any, duration: Any) -> Steps:
    layout, table, rows = reading.family.layout, reading.table, order.rows
    ended, length = layout.terminal[state] & (state >= 0), np.ones(len(state))
    linked, next_state = order.continued & ~ended, np.append(state[1:], -1)
    unknown = (action < 0) | (duration is not None and np.isnan(duration))
    if order.clock and layout.timed and duration is None:
        duration = np.where(linked & (next_state >= 0), _lengths(reading, order.clock), np.nan)
    elif order.clock and not layout.timed:
        length = _lengths(reading, order.clock) if reading.period else length
    late, early = linked & (length > 1 + _TOLERANCE), linked & (length < 1 - _TOLERANCE)
    if not reading.skip:
        if (state < 0).any():
            raise reading.missing(rows[state < 0].min(), "state")
        if (linked & unknown).any():
            at = int(np.argmax(linked & unknown))
            raise table.error(
                rows[at + 1],
                f"the {'action' if action[at] < 0 else 'duration'} is missing from the row before it in this "
                f"trajectory, {table.place(rows[at])}; fill it in, or use {SKIP}{reading.unnamed_id(rows, at)}",
            )
        if reading.period and (late | early).any():
            at = int(np.argmax(late | early))
            raise TSMDPError(
                f"{_span(reading, order, at)} is {length[at]:.3g} times the period of {reading.period.text}; to leave "
                f"out such steps, use {SKIP}{reading.unnamed_id(rows, at)}"
            )
    faults = {
        "without a state": state < 0,
        "the end of an episode": ended,
        "a unit's last, which only ends a transition": ~order.continued,
        "before a row without a state": next_state < 0,
        "without an action" + " or a duration" * ("duration" in reading.at): unknown,
        "before a gap": late,
        "followed by the next too soon": early,
    }
    if layout.timed:
        faults["a stay that ended without a jump, whose time is counted"] = _stays(
            reading, order, state, action
        )
    counted = _leave_out(reading, order, faults)
    if reading.period and (late | early).sum() > counted.sum() > 0:
        reading.concerns.append(
            f"most steps are left out, because they do not last the period of {reading.period.text}; is it right?"
        )
    if order.clock and "duration" in reading.at:
        _note_late_durations(reading, order.clock, duration, counted)
    if order.clock and not (reading.period or layout.timed) and counted.any():
        _note_unevenness(reading, order, counted)
    return Steps(state, action, next_state, 1 * counted, duration, length)


def _stays(reading: Reading, order: Order, state: Any, action: Any) -> np.ndarray:
    """In continuous time, the rows whose next one only marks the end of the watch, or a change of action.

    Any other repeated state is left to be refused: a log of inspections may have missed jumps.
    """
    marked = np.append(~order.continued[1:] | (action[1:] != action[:-1]), False)
    stays = order.continued & marked & (state == np.append(state[1:], -1)) & (state >= 0) & (action >= 0)
    stays[stays] = possible_slots(reading.family, state[stays], action[stays], state[stays]) < 0
    return stays


def _note_late_durations(reading: Reading, clock: Clock, duration: Any, counted: np.ndarray) -> None:
    """Some logs give the time since the row before. The two columns need not have the same unit."""
    places = np.flatnonzero(counted[:-1] & ~np.isnan(duration[1:]))
    if len(places) < 4:
        return
    with np.errstate(invalid="ignore", divide="ignore"):
        own, later = np.corrcoef([np.diff(clock.ticks)[places], duration[places], duration[places + 1]])[
            0, 1:
        ]
    if later > 0.999 and not own > 0.99:
        reading.concerns.append(
            "each duration matches the time since the row before it, but is taken as the time spent in its own "
            f"row's state; to use the times in its place, give {option('duration', None)}"
        )


def _leave_out(reading: Reading, order: Order, faults: dict[str, np.ndarray]) -> np.ndarray:
    """The rows that have none of these. Each other row is noted under the first that it has."""
    kept = np.ones(len(order.rows), dtype=bool)
    for reason, rows in faults.items():
        reading.left_out[reason] = reading.table.places[np.sort(order.rows[kept & rows])]
        kept &= ~rows
    return kept


def _lengths(reading: Reading, clock: Clock) -> np.ndarray:
    return np.append(np.diff(clock.ticks), 0) / _unit(reading, clock)


def _unit(reading: Reading, clock: Clock) -> float:
    if clock.second and not reading.period:
        raise TSMDPError(
            "the model is in continuous time, so each time must be a plain number, in the unit of time of its rates; "
            'or give that unit, as in period="1h" (--period 1h)'
        )
    return reading.period.ticks(clock) if reading.period else 1.0


def _durations(reading: Reading) -> np.ndarray:
    def read(texts: np.ndarray) -> np.ndarray:
        if len(texts) and all(":" in text for text in texts):
            clock = readings(texts, decimal_point=True, dayfirst=None)[0]
            found = clock.ticks / _unit(reading, clock)
        else:
            found = amounts(texts, decimal_point=True)
        if (found < 0).any():
            raise BadCell(texts[np.argmax(found < 0)], "it must be at least 0")
        return found

    column = reading.table.columns[reading.at["duration"]]
    return column.spread(reading.table.convert(column, "duration", read), np.nan)


def is_uneven(lengths: np.ndarray) -> bool:
    return bool(lengths.max() > _UNEVEN * lengths.min())


def _note_unevenness(reading: Reading, order: Order, counted: np.ndarray) -> None:
    assert order.clock is not None
    places = np.flatnonzero(counted)
    if is_uneven(lengths := np.diff(order.clock.ticks)[places]):
        span = functools.partial(_span, reading, order)
        reading.concerns.append(
            f"the times are uneven, yet each pair of rows counts as one step: compare {span(places[lengths.argmin()])} "
            f"with {span(places[lengths.argmax()])}. Give a step's length with period= (--period), and leave out "
            f"the others with {SKIP}"
        )


def _span(reading: Reading, order: Order, at: Any) -> str:
    assert order.times is not None
    ends = (f"{order.times.text(row)!r} ({reading.table.place(row)})" for row in order.rows[at : at + 2])
    return "the step from {} to {}".format(*ends)

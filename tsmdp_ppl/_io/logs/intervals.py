"""How long each row of a log lasts: in whole periods, or in a continuous model's unit of time."""

from typing import Any

import numpy as np

from tsmdp_ppl._evidence.routes import LONGEST
from tsmdp_ppl._io.logs.amounts import amounts
from tsmdp_ppl._io.logs.clock import Clock, lengths_of_time
from tsmdp_ppl._io.logs.header import option
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.table import BadCells
from tsmdp_ppl._util.errors import TSMDPError

# A step may always be this share of the period longer or shorter, as months and days with a change of clocks are.
_TOLERANCE = 0.1
_UNEVEN = 1.15  # the longest step over the shortest; for months it is 1.11
# Beyond chance: the share by which rounding may change the total time, and its spread beside a step's length.
_MOST_BIAS, _MOST_SCATTER = 0.05, 0.2


def periods(
    reading: Reading, order: Order, ahead: np.ndarray, linked: np.ndarray, changed: np.ndarray
) -> np.ndarray:
    """Return the whole steps from each row to the one `ahead` of it. Those of the `linked` rows are checked."""
    period, steps = reading.options.period, ahead - np.arange(len(ahead))
    if not (order.clock and linked.any()):
        return steps
    if not period:
        each = (order.ticks[ahead] - order.ticks)[linked] / steps[linked]
        if each.max() > _UNEVEN * each.min():
            short, long = (
                between(reading, order, at, ahead)
                for at in np.flatnonzero(linked)[[each.argmin(), each.argmax()]]
            )
            raise TSMDPError(
                f"the times are uneven: compare {short} with {long}. Give a step's length with period= (--period) or, "
                f"if each row is one step whatever its time, give {option('time', None)}"
            )
        return steps
    exact = np.where(order.continued, elapsed(reading, order, ahead), 1.0)
    whole = np.floor(exact + 0.5)
    # The two kinds apart, since those who come early or late may be the ones who have changed.
    for among in (
        (linked & changed, linked & ~changed) if abs(whole - exact)[linked].max() > _TOLERANCE else ()
    ):
        error, length, chance = (whole - exact)[among], exact[among], max(among.sum(), 1) ** -0.5
        is_biased = abs(error.sum()) > (_MOST_BIAS + chance / 2) * length.sum()
        if is_biased or np.linalg.norm(error) > (_MOST_SCATTER + chance / 6) * np.linalg.norm(length):
            worst = np.flatnonzero(among)[abs(error).argmax()]
            raise TSMDPError(
                f"rounding the intervals to whole periods of {period.text} would change the estimates: "
                f"{between(reading, order, worst, ahead)} lasts {exact[worst]:.3g} of them, and the mean is "
                f"{exact[linked].mean():.3g}. Write the model for a shorter period, or in continuous time with "
                "tp.jumps, and then read the log with snapshots=True"
            )
    if whole.max() > LONGEST:
        raise TSMDPError(
            f"{between(reading, order, whole.argmax(), ahead)} lasts {whole.max():.3g} periods; is that right?"
        )
    return whole.astype(int)


def elapsed(reading: Reading, order: Order, ahead: np.ndarray) -> np.ndarray:
    assert order.clock is not None
    return (order.ticks[ahead] - order.ticks) / _unit(reading, order.clock)


def durations(reading: Reading, order: Order) -> np.ndarray:
    """Return each row's own, or NaN. In a trajectory they must agree with any times, unless those just count rows."""

    def read(texts: np.ndarray) -> np.ndarray:
        if len(texts) and all(":" in text for text in texts):
            found = (clock := lengths_of_time(texts)).ticks / _unit(reading, clock)
        else:
            found = amounts(texts, decimal_point=reading.table.decimal_point)
        if (found < 0).any():
            raise BadCells(texts[found < 0], "it must be at least 0")
        return found

    column = reading.table.columns[reading.at["duration"]]
    found = column.spread(reading.table.convert(column, "duration", read), np.nan)[order.rows]
    if order.clock and not reading.of_transitions and (both := (order.continued & (found >= 0))[:-1]).any():
        own, waits = found[:-1][both], np.diff(order.ticks)[both] * 1.0
        if np.ptp(waits) and abs(own - waits * own.sum() / waits.sum()).sum() > own.sum() / 10:
            raise TSMDPError(
                "the durations are not the times from each row to the next. If the times are right, give "
                f"{option('duration', None)}; if each is the time spent in its row's state, give {option('time', None)}"
            )
    return found


def between(reading: Reading, order: Order, at: Any, ahead: np.ndarray) -> str:
    assert order.times is not None
    ends = (f"{order.times.text(row)!r} ({reading.table.place(row)})" for row in order.rows[[at, ahead[at]]])
    return "the step from {} to {}".format(*ends)


def _unit(reading: Reading, clock: Clock) -> float:
    if clock.second and not reading.options.period:
        raise TSMDPError(
            "the model is in continuous time, so each time must be a plain number, in the unit of time of its rates; "
            'or give that unit, as in period="1h" (--period 1h)'
        )
    return reading.options.period.ticks(clock) if reading.options.period else 1.0

"""The rows of a log, by unit and then by time."""

import contextlib
import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.cells import folded
from tsmdp_ppl._io.logs.clock import TIME_OF_DAY, Clock, readings, zoned
from tsmdp_ppl._io.logs.header import cycle_of, is_date, option
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.table import Column
from tsmdp_ppl._util.errors import TSMDPError

_UNTIMED = (
    f"Or, if each unit's rows are in order and none is missing, ignore the times with {option('time', None)}"
)
_ZONE = 'give dates, and name the zone of those without an offset, as in timezone="Europe/Paris" (--timezone)'


class Order(NamedTuple):
    rows: np.ndarray  # [N] of the table
    unit: np.ndarray  # [N] into `names`
    names: list[str]
    clock: Clock | None = None  # [N]
    times: Column | None = None  # as they were written, for the table's rows

    @property
    def continued(self) -> np.ndarray:
        """[N]: whether the next row is the same unit's."""
        return np.append(self.unit[1:] == self.unit[:-1], False)

    @property
    def ticks(self) -> Any:
        return self.clock and self.clock.ticks

    def take(self, places: np.ndarray) -> "Order":
        clock = self.clock and self.clock._replace(ticks=self.clock.ticks[places])
        return self._replace(rows=self.rows[places], unit=self.unit[places], clock=clock)


def put_in_order(reading: Reading) -> Order:
    column = _time_column(reading) if "time" in reading.at else None
    reading.require_roles(times_repeat=bool(column and len(column.texts) < len(reading.table)))
    unit, names = _units(reading)
    rows, period = np.argsort(unit, kind="stable"), reading.options.period
    in_file = Order(rows, unit[rows], names)
    if not column and period and not (reading.of_transitions or "duration" in reading.at):
        raise TSMDPError(f"period needs a column of times; name it with {option('time', 'NAME')}")
    if not column:
        return _with_whole_index(reading, in_file)
    try:
        order = _by_time(reading, in_file, column)
    except TSMDPError as error:
        if not reading.of_transitions:
            raise TSMDPError(f"{error}{f'. {_UNTIMED}' * (not period)}") from None
        reading.give_up("time", error)  # Their counts do not depend on their order.
        reading.at.pop("time of day", None)
        return in_file
    if moved := np.count_nonzero(order.rows != in_file.rows):
        reading.notes["order"] = f"{moved:,} rows were moved, to put each unit's in the order of their times"
    # A clock's readings are rounded, so two jumps may show the same.
    may_tie = reading.family.layout.timed and (not moved or reading.of_transitions)
    may_tie |= reading.of_transitions and ("id" not in reading.at or "count" in reading.at)
    return order if may_tie else _without_copies(reading, order)


def _units(reading: Reading) -> tuple[np.ndarray, list[str]]:
    if "id" in reading.at:
        column = reading.table.columns[reading.at["id"]]
        # Spreadsheets turn 7 into 7.0.
        texts = [re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(text.split())) for text in column.texts]
        # Sorted, so that sums of rewards are rounded alike in whatever order the rows come.
        codes, names = pd.factorize(np.array(texts, dtype=object), sort=True)
        loose = [re.sub(r"\s|[*\ufffd]+$|^\*+|(?<!\d)0+(?=\d)", "", folded(name)) for name in names]
        usual = pd.Series(names).groupby(loose).transform("first").to_numpy()
        faults = {
            f"the id {name!r} could be {usual[at]!r}; spell them alike" if name else "the id is missing": at
            for at, name in enumerate(names)
            if name != usual[at] or not name
        }
        if not faults:
            return codes[column.codes], list(names)
        rows = pd.Series(codes[column.codes]).groupby(codes[column.codes]).indices
        error = reading.table.error({fault: rows[at] for fault, at in faults.items()})
        if not reading.of_transitions:
            raise error
        reading.give_up("id", error)
    return np.zeros(len(reading.table), dtype=int), [""]


def _with_whole_index(reading: Reading, order: Order) -> Order:
    """A DataFrame's row numbers show whether it was filtered, shuffled or put together from several."""
    labels = reading.table.places
    is_numbered = isinstance(labels, pd.Index) and labels.name is None and labels.dtype.kind in "iu"
    if is_numbered and reading.header.is_open("time") and not reading.of_transitions:
        numbers = labels.to_numpy(np.int64)[order.rows]
        # The numbers between two rows of one unit may belong to other units, or to empty rows.
        ranks = np.searchsorted(np.union1d(numbers, reading.left_out["empty"].to_numpy(np.int64)), numbers)
        odd = order.continued[:-1] & ((np.diff(numbers) <= 0) | (np.diff(numbers) > np.diff(ranks)))
        fault = "the index jumps, as if rows had been dropped, moved or joined; add a column of times or ids"
        reading.table.refuse(order.rows[1:][odd], fault, _UNTIMED)
    return order


def _time_column(reading: Reading) -> Column:
    """With its other half, if the date and the time of day have a column each."""
    table, at = reading.table, reading.at["time"]
    for other, title in enumerate(table.titles):
        if other not in reading.at.values() and (is_date(title) or folded(title) == "time"):
            day, hour = (other, at) if is_date(title) else (at, other)
            days, hours = table.columns[day], table.columns[hour]
            if all(map(is_hour := TIME_OF_DAY.fullmatch, hours.texts)) and not any(map(is_hour, days.texts)):
                reading.at |= {"time": day, "time of day": hour}
                dates = np.array([f"{text.removesuffix(' 00:00:00')} " for text in days.texts], dtype=object)
                return Column(pd.Series(dates[days.codes] + hours.texts[hours.codes], dtype=object))
    return table.columns[at]


def _by_time(reading: Reading, in_file: Order, column: Column) -> Order:
    table, (period, dayfirst) = reading.table, (reading.options.period, reading.options.dayfirst)
    table.refuse(np.flatnonzero(~column.given[column.codes]), "the time is missing")
    known: Any = {
        "decimal_point": table.decimal_point,
        "dayfirst": dayfirst,
        "plain": period and not period.in_seconds,
    }
    (ticks, second), *others = table.convert(column, "time", functools.partial(readings, **known))
    if others:
        row: Any = np.argmax((ticks != others[0].ticks)[column.codes])
        raise TSMDPError(
            f"{table.place(row)}: the day and the month of {column.text(row)!r} could be swapped; say which comes "
            "first with dayfirst=True or False (--dayfirst or --no-dayfirst)"
        )
    order = in_file._replace(clock=Clock(ticks[column.codes[in_file.rows]], second), times=column)
    of_day, steps = all(map(TIME_OF_DAY.fullmatch, column.texts)), np.diff(order.ticks) * order.continued[:-1]
    # Rows that run on past midnight or the new year are in order, though their times fall.
    cycle = 86400 if of_day else None if second else cycle_of(table.titles[reading.at["time"]])
    if cycle and ticks.max() <= cycle and (steps > 0).any() and (steps[steps < 0] < -cycle / 2).all():
        table.refuse(order.rows[1:][steps < 0], "the times fall, as if they began again; give whole dates")
    if second and (local := ~zoned(column.texts)[column.codes[order.rows]]).any():
        if reading.options.timezone and not of_day:
            order = order._replace(clock=Clock(order.ticks - _offsets(reading, order, local), second))
        elif not local.all():
            table.refuse(order.rows[local], f"the time has no offset, though others do; {_ZONE}")
        elif (((order.ticks[1:] / second + 3600) % 86400 < 5 * 3600) & (steps > -3600 * second))[
            steps < 0
        ].all():
            falls = (steps < 0) & (
                np.sum(steps < 0) <= max(1, np.sum(steps > 0))
            )  # unless the latest come first
            fault = "the time falls at night, as when the clocks go back; sort the rows, or"
            table.refuse(order.rows[1:][falls], f"{fault} {_ZONE}")
    codes, distinct = pd.factorize(order.ticks, sort=True)
    return order.take(np.argsort(order.unit * len(distinct) + codes, kind="stable"))


def _offsets(reading: Reading, order: Order, local: np.ndarray) -> np.ndarray:
    """Return the ticks by which the `local` times are ahead of UTC. If one comes twice, the order shows which."""
    zone, second = reading.options.timezone, int(order.clock.second)  # type: ignore[arg-type, union-attr]
    naive = pd.Series(pd.to_datetime(order.ticks // second, unit="s"))[local]
    aware = naive.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    for _, own in naive[aware.isna()].groupby(order.unit[local][aware.isna()]):
        with contextlib.suppress(Exception):  # pandas 2 raises pytz's errors
            if (inferred := own.dt.tz_localize(zone, ambiguous="infer")).is_monotonic_increasing:
                aware[own.index] = inferred
    fault = f"the time does not exist in {zone}, or comes twice; add its offset, as in +01:00"
    reading.table.refuse(order.rows[local][aware.isna()], fault)
    ahead = (naive - aware.dt.tz_convert(None)).dt.total_seconds().reindex(range(len(local)), fill_value=0)
    return ahead.to_numpy(np.int64) * second


def _without_copies(reading: Reading, order: Order) -> Order:
    table, tied = reading.table, np.flatnonzero(order.continued[:-1] & (np.diff(order.ticks) == 0))
    may_be_units = "id" not in reading.at and reading.header.is_open("id")
    pairs, differ = table.take(order.rows[np.concatenate([tied, tied + 1])]), np.full(len(tied), may_be_units)
    for at in set(range(len(table.columns))) - {
        reading.at.get(role) for role in ("id", "time", "time of day")
    }:
        texts = np.array(list(map(folded, pairs.columns[at].texts)), dtype=object)
        differ |= np.not_equal(*texts[pairs.columns[at].codes].reshape(2, -1))
    units = f"If they are of different units, name the column that says so with {option('id', 'NAME')}"
    copies = f"; exact copies are dropped under {option('id', None)}" * may_be_units
    fault = "rows have the same unit and time; keep one, with what really happened"
    table.refuse(np.unique(order.rows[[tied[differ], tied[differ] + 1]]), fault, units + copies, _UNTIMED)
    reading.left_out["an exact copy"] = table.places[np.sort(order.rows[tied + 1])]
    return order.take(np.delete(np.arange(len(order.rows)), tied + 1))

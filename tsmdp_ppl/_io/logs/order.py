"""The rows of a log, by unit and then by time."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.cells import folded
from tsmdp_ppl._io.logs.clock import TIME_OF_DAY, Clock, readings
from tsmdp_ppl._io.logs.header import cycle_of, is_date, option
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.table import Column
from tsmdp_ppl._util.errors import TSMDPError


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

    def take(self, places: np.ndarray) -> "Order":
        clock = self.clock and self.clock._replace(ticks=self.clock.ticks[places])
        return self._replace(rows=self.rows[places], unit=self.unit[places], clock=clock)


def put_in_order(reading: Reading) -> Order:
    unit, names = _units(reading)
    rows = np.argsort(unit, kind="stable")
    in_file = Order(rows, unit[rows], names)
    if "time" not in reading.at:
        if reading.period and not (reading.of_transitions or "duration" in reading.at):
            raise TSMDPError(f"period needs a column of times; name it with {option('time', 'NAME')}")
        return in_file
    try:
        return _by_time(reading, in_file)
    except TSMDPError as error:
        if reading.of_transitions:  # their counts do not depend on their order
            reading.give_up("time", error)
            reading.at.pop("time of day", None)
            return in_file
        if reading.period or (reading.family.layout.timed and "duration" not in reading.at):
            raise
        raise TSMDPError(
            f"{error}. Or, if each unit's rows are already in order and none is missing or repeated, ignore the "
            f"times with {option('time', None)}"
        ) from None


def _units(reading: Reading) -> tuple[np.ndarray, list[str]]:
    column = reading.table.columns[reading.at["id"]] if "id" in reading.at else None
    if column and (blank := column.texts == "").any():
        error = reading.missing(blank[column.codes].argmax(), "id", "")
        if not reading.of_transitions:
            raise error
        reading.give_up("id", error)
    if not column or "id" not in reading.at:
        return np.zeros(len(reading.table), dtype=int), [""]
    # Spreadsheets turn 7 into 7.0.
    texts = [re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(text.split())) for text in column.texts]
    # Sorted, so that sums of rewards are rounded alike in whatever order the rows come.
    codes, names = pd.factorize(np.array(texts, dtype=object), sort=True)
    loose = pd.Series(
        [re.sub(r"\s|[*\ufffd]+$|^\*+|(?<!\d)0+(?=\d)", "", folded(name)) for name in names], dtype=object
    )
    if (alike := loose.duplicated()).any() and not reading.of_transitions:
        one, other = names[loose == loose[alike.idxmax()]][:2]
        reading.concerns.append(
            f"the ids {one!r} and {other!r} are taken as two units; if they are one, spell them alike"
        )
    return codes[column.codes], list(names)


def _time_column(reading: Reading) -> Column:
    """With its other half, if the date and the time of day have a column each."""
    table, at = reading.table, reading.at["time"]
    for other, title in enumerate(table.titles):
        if other not in reading.at.values() and (is_date(title) or folded(title) == "time"):
            day, hour = (other, at) if is_date(title) else (at, other)
            days, hours = table.columns[day], table.columns[hour]
            if all(map(TIME_OF_DAY.fullmatch, hours.texts)) and not any(
                map(TIME_OF_DAY.fullmatch, days.texts)
            ):
                reading.at |= {"time": day, "time of day": hour}
                dates = np.array([f"{text.removesuffix(' 00:00:00')} " for text in days.texts], dtype=object)
                return Column(pd.Series(dates[days.codes] + hours.texts[hours.codes], dtype=object))
    return table.columns[at]


def _by_time(reading: Reading, in_file: Order) -> Order:
    table, title = reading.table, reading.table.titles[reading.at["time"]]
    column, plain = _time_column(reading), bool(reading.period and not reading.period.in_seconds)
    read = functools.partial(
        readings, decimal_point=table.decimal_point, dayfirst=reading.dayfirst, plain=plain
    )
    clocks = table.convert(column, "time", read) if column.given.any() else []
    ways = [
        in_file._replace(clock=Clock(column.spread(ticks, 0)[in_file.rows], second), times=column)
        for ticks, second in clocks
    ]
    given = column.given[column.codes]
    if not given.all():
        raise reading.missing(given.argmin(), "time", "")
    if len(ways) > 1:
        row = in_file.rows[np.argmax(_ticks(ways[0]) != _ticks(ways[1]))]
        raise TSMDPError(
            f"{table.place(row)}: the day and the month of {column.text(row)!r} could be swapped; say which comes "
            "first with dayfirst=True or False (--dayfirst or --no-dayfirst)"
        )
    (order,) = ways
    _require_no_wrap(reading, order, title)
    rank = np.unique(clocks[0].ticks, return_inverse=True)[1][column.codes][order.rows]
    sorted_already = _is_sorted(order)
    order = order.take(np.argsort(order.unit * len(column.texts) + rank, kind="stable"))
    if reading.family.layout.timed and (sorted_already or reading.of_transitions):
        return order  # a clock's readings are rounded, so two jumps may show the same
    if reading.of_transitions and ("id" not in reading.at or "count" in reading.at):
        return order
    return _without_copies(reading, order)


def _require_no_wrap(reading: Reading, order: Order, title: str) -> None:
    """Rows that run on past midnight or the new year are in order, though their times fall."""
    assert order.clock is not None and order.times is not None
    ticks, second = order.clock
    of_day = all(map(TIME_OF_DAY.fullmatch, order.times.texts))
    cycle = 86400 if of_day else None if second else cycle_of(title)
    if not cycle or ticks.max() > cycle:
        return
    steps = np.where(order.continued[:-1], np.diff(ticks), 0)
    if (steps > 0).any() and (falls := steps < 0).any() and steps[falls].max() < -cycle / 2:
        before, after = order.rows[falls.argmax() :][:2]
        raise TSMDPError(
            f"the times go from {order.times.text(before)!r} to {order.times.text(after)!r} at "
            f"{reading.table.place(after)}, as if they began again; give whole dates, or sort the rows"
        )


def _without_copies(reading: Reading, order: Order) -> Order:
    table, ticks = reading.table, _ticks(order)
    tied = np.flatnonzero(order.continued[:-1] & (ticks[1:] == ticks[:-1]))
    if not len(tied):
        return order
    pairs, differ = table.take(order.rows[np.concatenate([tied, tied + 1])]), np.zeros(len(tied), dtype=bool)
    for at, column in enumerate(pairs.columns):
        if at not in [reading.at.get(role) for role in ("id", "time", "time of day")]:
            differ |= np.not_equal(
                *np.array(list(map(folded, column.texts)), dtype=object)[column.codes].reshape(2, -1)
            )
    first, second = order.rows[tied[differ.argmax()] + np.arange(2)]
    assert order.times is not None
    whose = f" for {order.names[order.unit[tied[differ.argmax()]]]!r}" if "id" in reading.at else ""
    same = f"{table.place(first)} and {table.place(second)} have the same time, {order.times.text(first)!r}{whose}"
    units = f"if they are of different units, name the column that says so with {option('id', 'NAME')}"
    if differ.any():
        if reading.of_transitions:
            reading.concerns.append(
                f"{same}, and both are counted; remove one, or ignore the times with {option('time', None)}"
            )
        raise TSMDPError(f"{same}, but differ; remove one or, {units}")
    if "id" not in reading.at:
        reading.concerns.append(f"{same}, and such copies are counted once; {units}")
    reading.left_out["an exact copy"] = table.places[np.sort(order.rows[tied + 1])]
    return order.take(np.delete(np.arange(len(order.rows)), tied + 1))


def _ticks(order: Order) -> Any:
    assert order.clock is not None
    return order.clock.ticks


def _is_sorted(order: Order) -> bool:
    return not np.any(order.continued[:-1] & (np.diff(_ticks(order)) < 0))

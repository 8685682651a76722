"""Whether a column that is not used could change how a log is read. Its cells tell, whatever its title is."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs import cells
from tsmdp_ppl._io.logs.clock import readings
from tsmdp_ppl._io.logs.header import is_of_time, option, question, word, words
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.steps import Steps, is_uneven
from tsmdp_ppl._io.logs.table import Column
from tsmdp_ppl._model.support import possible_slots
from tsmdp_ppl._util.errors import TSMDPError

_OF_A_TRANSITION = ("state", "action", "next_state")
_OF_WEIGHTS = {"weight", "weights", "total", "num", "tally", "cnt", "obs", "observations", "cases"}


def doubts(reading: Reading, order: Order, steps: Steps) -> Iterator[str]:
    """One for each such column."""
    yield from _of_the_index(reading, order, steps)
    header, tests = reading.header, {"next_state": _as_next, "time": _as_time, "id": _as_id}
    tests = {"count": _as_count} if reading.of_transitions else tests
    vacant = [role for role in tests if role not in {*reading.at, *reading.unusable} and header.is_open(role)]
    for at, title in enumerate(reading.table.titles):
        # A column of times that is not used has been set aside on purpose, or has had its own message.
        if at in reading.at.values() or (is_of_time(title) and "time" not in vacant and not order.clock):
            continue
        reasons = {}
        for role in vacant:
            with contextlib.suppress(TSMDPError):
                if reason := tests[role](reading, order, steps, at):
                    reasons[role] = reason
        if reasons:
            role, *others = reasons
            also = f". It could also be the {' or the '.join(others)} column" * bool(others)
            yield question(role, title, f", since {reasons[role]}, but it is not used") + also
        elif "id" in reading.at and not (order.clock or reading.of_transitions):
            yield from _as_second_id(reading, order, steps, at)


def _of_the_index(reading: Reading, order: Order, steps: Steps) -> Iterator[str]:
    """A DataFrame's row numbers show whether it was filtered, shuffled or put together from several."""
    labels = reading.table.places
    if reading.of_transitions or order.clock or not reading.header.is_open("time"):
        return
    if not (isinstance(labels, pd.Index) and labels.name is None and labels.dtype.kind in "iu"):
        return
    numbers = labels.to_numpy(np.int64)[order.rows]
    # The numbers between two rows of one unit may belong to other units.
    missing = np.diff(numbers) - np.diff(np.unique(numbers, return_inverse=True)[1])
    if (odd := (steps.count[:-1] > 0) & ((np.diff(numbers) <= 0) | (missing > 0))).any():
        before, after = numbers[odd.argmax() :][:2]
        yield (
            f"the index goes from {before} to {after}, as if rows had been dropped, moved or joined, yet those two "
            f"rows are taken as one transition. Add a column of times or ids, or say that the order is right with "
            f"{option('time', None)}"
        )


def _as_count(reading: Reading, order: Order, steps: Steps, at: int) -> str | None:
    title = reading.table.titles[at]
    if title == "epoch":  # as in a replay's steps
        return None
    column = reading.table.columns[at]
    plain = (text.replace(",", "").replace(".", "").replace(" ", "") for text in column.texts[column.given])
    if not (column.given.any() and all(map(str.isdigit, plain))) or set(column.texts) <= {"1", "1.0"}:
        return None
    if not words(title) & _OF_WEIGHTS and (
        not _lists_each_once(reading, order, steps, at)
        or (len(steps.count) > 2 and _numbers_the_rows(column))
    ):
        return None
    return "it holds numbers that could say how often each row happened"


def _lists_each_once(reading: Reading, order: Order, steps: Steps, at: int) -> bool:
    """A table of counts lists no transition twice. A log may hold several, such as one for each week and site."""
    counted = steps.count > 0
    rows, transitions = order.rows[counted], _numbered([part[counted] for part in steps[:3]])
    taken = {at, *(reading.at[role] for whole in _OF_A_TRANSITION for role in reading.roles(whole))}
    others = [column for place, column in enumerate(reading.table.columns) if place not in taken]
    labels = [column.codes[rows] for column in others if 2 * len(column.texts) <= len(rows)]
    for parts in ([], *([label] for label in labels), labels):
        tables = _numbered([np.zeros_like(rows), *parts])
        # Tables of one row each would pass whatever the log is.
        long_enough = not parts or 2 * len(pd.unique(tables)) <= len(rows)
        if long_enough and len(pd.unique(_numbered([tables, transitions]))) == len(rows):
            return True
    return False


def _numbered(parts: list[np.ndarray]) -> np.ndarray:
    """A number from 0 for each combination of these indices."""
    numbers = np.zeros(len(parts[0]), dtype=int)
    for part in parts:
        numbers = pd.factorize(numbers * (part.max(initial=0) + 1) + part)[0]
    return numbers


def _numbers_the_rows(column: Column) -> bool:
    numbers = [cells.whole_number(text, 2**53) for text in column.texts]
    return any(numbers == list(range(first, first + len(column.codes))) for first in (0, 1))


def _as_next(reading: Reading, order: Order, steps: Steps, at: int) -> str | None:
    roles, linked = reading.roles("state"), steps.count > 0
    for role in roles:
        with contextlib.suppress(TSMDPError):
            after, before = (
                reading.table.indices(place, "", reading.header.parsers[role])[order.rows]
                for place in (at, reading.at[role])
            )
            if (after[linked] < 0).any() or after.min() == after.max() or (after == before).all():
                continue
            known = (steps.state >= 0) & (steps.action >= 0) & (after >= 0)
            if len(roles) == 1:
                fits = (
                    possible_slots(reading.family, steps.state[known], steps.action[known], after[known]) >= 0
                ).all()
            else:  # any flag would fit a variable with two values
                fits = after.max() > 1 or (after[:-1] == before[1:])[linked[:-1]].all()
            if fits:
                return f"its cells are values that the {word(role)} could take next"
    return None


def _as_time(reading: Reading, order: Order, steps: Steps, at: int) -> str | None:
    column, linked = reading.table.columns[at], steps.count[:-1] > 0
    if not (column.given.all() and linked.any()):
        return None
    ticks, second = readings(column.texts, decimal_point=True, dayfirst=reading.dayfirst)[0]
    ticks = ticks[column.codes][order.rows]
    lengths = np.diff(ticks)[linked]
    if second is None:
        # Measurements are out of order too. But they are not evenly spaced once sorted, nor always falling.
        by_time = np.lexsort((ticks, order.unit))
        spacing = np.diff(ticks[by_time])[order.continued[:-1]]
        regular = spacing.min() > 0 and np.mean(spacing == np.median(spacing)) > 0.5
        return (
            "its numbers would put the rows in another order"
            if (lengths < 0).all() or (regular and lengths.min() < 0)
            else None
        )
    if lengths.min() < 0:
        return "its times would put the rows in another order"
    return "its times show gaps between the rows" if lengths.min() > 0 and is_uneven(lengths) else None


def _as_id(reading: Reading, order: Order, steps: Steps, at: int) -> str | None:
    changes = _changes(reading.table.columns[at], order, steps)
    if not len(changes):
        return None
    return f"it {_change(reading, order, at, changes[0])}, and those rows are joined as one transition"


def _as_second_id(reading: Reading, order: Order, steps: Steps, at: int) -> Iterator[str]:
    """The machines of two sites may share their numbers. The column then keeps each value for one run of rows."""
    column = reading.table.columns[at]
    changes = _changes(column, order, steps)
    if 0 < 2 * len(changes) <= steps.count.sum() and column.given.all():
        runs = len(pd.unique(order.unit * len(column.texts) + column.codes[order.rows]))
        if runs >= len(changes) + len(order.names):
            yield (
                f"{reading.table.titles[at]!r} is not used, and it {_change(reading, order, at, changes[0])}, within "
                "one id. If another trajectory begins there, make one id of the two columns; if not, add a column of "
                "times"
            )


def _changes(column: Column, order: Order, steps: Steps) -> np.ndarray:
    """The transitions across which a column changes, unless nearly every row has a value of its own."""
    codes = column.codes[order.rows]
    return np.flatnonzero(
        (steps.count[:-1] > 0) & (codes[1:] != codes[:-1]) & (len(column.texts) <= 0.9 * len(codes))
    )


def _change(reading: Reading, order: Order, at: int, place: int) -> str:
    column, (before, after) = reading.table.columns[at], order.rows[place : place + 2]
    return (
        f"goes from {column.text(before)!r:.40} to {column.text(after)!r:.40} at {reading.table.place(after)}"
    )

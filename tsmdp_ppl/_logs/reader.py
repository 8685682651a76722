"""`read_log`."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._logs import cells as cell_text
from tsmdp_ppl._logs.header import Header
from tsmdp_ppl._logs.tables import Row, file_rows, frame_rows
from tsmdp_ppl._model.family import ParametricMDP, require_family

_MAX_COUNT = 2**53
_REMEMBERED = 2**17  # spellings for each column, so that memory stays bounded


def read_log(
    path: str | os.PathLike[str] | pd.DataFrame,
    mdp: ParametricMDP,
    *,
    columns: Mapping[str, str | None] | None = None,
    labels: str | None = None,
    encoding: str | None = None,
) -> np.ndarray:
    """The counts J of a log: a CSV or TSV file, or a DataFrame. Every row is counted, or is an error.

    With a `next_state` column, each row is one transition, or `count` of them. Without one, the rows are
    trajectories in time order, and each leads to the next row with the same `id`.

    Args:
        columns: the log's title for `"state"`, `"action"`, `"next_state"`, `"count"`, `"id"` or `"time"`,
            where it is not that word. None says that the log has no such column.
        labels: `"names"` or `"indices"`, for a model whose names are themselves numbers.
        encoding: the file's, if it is not UTF-8, UTF-16 or a common Windows encoding.
    """
    require_family("read_log", mdp)
    if labels not in (None, "names", "indices"):
        raise unknown("value of labels", labels, ("names", "indices"))
    header = Header(columns or {}, needs_action=mdp.num_actions > 1)
    if isinstance(path, pd.DataFrame):
        source, unit, rows = "the DataFrame", "row", frame_rows(path)
    elif isinstance(path, str | os.PathLike):
        source, unit, rows = os.fspath(path), "line", file_rows(path, header, encoding)
    else:
        raise TSMDPError(f"the log must be a file's path or a pandas DataFrame, not a {type(path).__name__}")
    try:
        with contextlib.closing(rows):  # type: ignore[type-var]
            return _count(rows, unit, header, mdp, labels)
    except TSMDPError as error:
        raise TSMDPError(f"{source}: {error}") from None


def _count(
    rows: Iterator[Row], unit: str, header: Header, mdp: ParametricMDP, labels: str | None
) -> np.ndarray:
    place, titles = next(rows)
    try:
        tally = _Tally(mdp, header.positions(titles), labels)
    except TSMDPError as error:
        raise TSMDPError(f"{unit} {place}: {error}") from None
    width = 1 + max(at for at, title in enumerate(titles) if title.strip())
    for place, cells in rows:
        try:
            if len(cells) != len(titles):
                if any(map(str.strip, cells[len(titles) :])):
                    raise TSMDPError(f"it has {len(cells)} cells, and the header has {width}")
                cells += [""] * (len(titles) - len(cells))
            tally.add(cells)
        except TSMDPError as error:
            # Rows that hold no data are rare, so they are recognised only once they have failed to parse.
            blank = not any(map(cell_text.folded, cells))
            header_again = tally.has_next_state and [*map(cell_text.folded, cells)] == [
                *map(cell_text.folded, titles)
            ]
            if not (blank or header_again):
                raise TSMDPError(f"{unit} {place}: {error}") from None
    return tally.table()


class _Tally:
    def __init__(self, mdp: ParametricMDP, positions: dict[str, int], labels: str | None) -> None:
        self._mdp, self._at = mdp, positions
        self.has_next_state = "next_state" in positions
        self.add = self._add_transition if self.has_next_state else self._add_to_trajectory
        states = cell_text.Vocabulary("state", mdp.num_states, mdp.state_names, labels).index
        actions = cell_text.Vocabulary("action", mdp.num_actions, mdp.action_names, labels).index
        self._state, self._next_state = (
            self._reader("state", states, 0),
            self._reader("next_state", states, 0),
        )
        self._action, self._count = self._reader("action", actions, 0), self._reader("count", _parse_count, 1)
        self._id = self._reader("id", _parse_id, "")
        self._counts: collections.Counter[tuple[int, int, int]] = collections.Counter()
        # For each trajectory: its latest state, action (None if blank) and time.
        self._ends: dict[str, tuple[int, int | None, float]] = {}

    def _reader(self, role: str, parse: Callable[[str], Any], absent: Any) -> Callable[[list[str]], Any]:
        if role not in self._at:
            return lambda cells: absent

        @functools.lru_cache(_REMEMBERED)
        def read(text: str) -> Any:
            if not text.strip():
                raise TSMDPError(f"the {role} is missing")
            try:
                return parse(text)
            except TSMDPError as error:
                raise TSMDPError(
                    f"the {role} is {next(cell_text.decodings(text)).strip()!r:.60}: {error}"
                ) from None

        at = self._at[role]
        return lambda cells: read(cells[at])

    def _add_transition(self, cells: list[str]) -> None:
        self._record((self._state(cells), self._action(cells), self._next_state(cells)), self._count(cells))

    def _add_to_trajectory(self, cells: list[str]) -> None:
        state, trajectory, time = self._state(cells), self._id(cells), self._time(cells)
        # A trajectory's last row needs no action.
        action = (
            None if "action" in self._at and not cells[self._at["action"]].strip() else self._action(cells)
        )
        if action is not None and not self._mdp.allowed[state, action]:
            raise TSMDPError(self._mdp._impossible(state, action, state))
        if trajectory in self._ends:
            before, taken, earlier = self._ends[trajectory]
            if taken is None:
                raise TSMDPError("the action is missing from the row before it in this trajectory")
            if time <= earlier:
                raise TSMDPError(
                    f"the time goes from {earlier:g} to {time:g}; sort each trajectory, name the id column, or "
                    "ignore the times with columns={'time': None} (--column time=-)"
                )
            self._record((before, taken, state), 1)
        self._ends[trajectory] = state, action, time

    def _time(self, cells: list[str]) -> float:
        """NaN, which passes every comparison, unless there is a numeric time."""
        try:
            return float(cells[self._at["time"]]) if "time" in self._at else np.nan
        except ValueError:
            return np.nan

    def _record(self, transition: tuple[int, int, int], count: int) -> None:
        # A table may list impossible transitions with a count of zero.
        if (
            count
            and not self._counts[transition]
            and self._mdp._possible_slots(*np.array(transition)[:, None]) < 0
        ):
            raise TSMDPError(self._mdp._impossible(*transition))
        self._counts[transition] += count

    def table(self) -> np.ndarray:
        if not self._counts:
            cause = (
                "no trajectory has two rows; is the id a row number?"
                if self._ends
                else "it has only a header"
            )
            raise TSMDPError(f"the log holds no transition: {cause}")
        if max(self._counts.values()) > _MAX_COUNT:
            raise TSMDPError("a transition's counts add up to more than 2^53")
        states, actions, successors = np.array(list(self._counts)).T
        table = np.zeros(self._mdp._layout.shape, dtype=np.int64)
        np.add.at(
            table,
            (states, actions, self._mdp._layout.slots(states, actions, successors)),
            list(self._counts.values()),
        )
        return table


def _parse_count(text: str) -> int:
    count = cell_text.whole_number(text, _MAX_COUNT)
    if count is None:
        raise TSMDPError("it must be a whole number")
    return count


def _parse_id(text: str) -> str:
    return re.sub(r"^([0-9]+)\.0$", r"\1", text.strip())

"""One reading of a log: its rows of data, the role of each column, and the faults that have been found so far."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._io.logs.cells import folded
from tsmdp_ppl._io.logs.clock import Period
from tsmdp_ppl._io.logs.header import Header, option, word
from tsmdp_ppl._io.logs.table import Table
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._util.errors import TSMDPError

EMPTY, UNREADABLE = -1, -2  # in the place of a cell's index
SET_ASIDE = 'Mend such rows, or set them aside with bad_rows="skip" (--bad-rows skip)'
UNLESS_ZERO = 'If that means 0, write it. If it is unknown, give bad_rows="skip" (--bad-rows skip)'


class Options(NamedTuple):
    """Those of a `Log`, checked."""

    period: Period | None
    gaps: str
    idle: int  # or -1
    snapshots: bool
    exact: np.ndarray  # [S]
    timezone: Any
    dayfirst: bool | None
    skips_bad_rows: bool


class Reading:
    def __init__(self, family: Family, header: Header, table: Table, options: Options) -> None:
        self.family, self.header, self.table, self.options = family, header, table, options
        self.left_out: dict[str, Any] = {}  # the places of rows, by the reason
        self.notes: dict[str, str] = {}  # by role: why it is not used, or what was done
        self.faults: dict[str, Any] = {}  # the rows that have each
        self.remedies: dict[str, None] = {}
        try:
            self.at = header.positions(table.titles)  # the column of each role that is used
        except TSMDPError as error:
            raise TSMDPError(f"{self.table.header_place}: {error}") from None
        self.of_transitions = header.of_transitions(self.at)
        self._drop_rows_without_data()
        self._require_titles()

    @property
    def unused(self) -> list[str]:
        return [
            title or f"column {at + 1}, which has no title"
            for at, title in enumerate(self.table.titles)
            if at not in self.at.values() and (title or any(self.table.columns[at].texts))
        ]

    def roles(self, whole: str) -> list[str]:
        """Those that hold the state, the action or the next state."""
        return [role for role in (whole, *self.header.parts.get(whole, ())) if role in self.at]

    def indices(self, whole: str) -> np.ndarray:
        """Each row's state, action or next state. It is negative where a cell is empty or cannot be read."""
        roles, layout = self.roles(whole), self.family.layout
        if whole == "next_state" and whole not in roles and 0 < len(roles) < len(self.header.parts[whole]):
            pairs = zip(self.header.parts[whole], self.header.parts["state"], strict=True)
            roles = [after if after in self.at else before for after, before in pairs]
        found = [self.cells(role, self.header.parsers[role]) for role in roles]
        if roles in ([], [whole]):
            unknown = whole == "action" and layout.shape[1] > 1
            return found[0] if found else np.full(len(self.table), EMPTY * unknown)
        variables: Any = layout.action_variables if whole == "action" else layout.state_variables
        least, most = np.min(found, axis=0), np.max(found, axis=0)
        if whole == "action":  # Half an action is not an empty one.
            least[half := np.flatnonzero((least == EMPTY) & (most >= 0))] = UNREADABLE
            self.reject(half, "part of the action is missing", empty=True)
        return np.where(least < 0, least, variables.index(found))

    def cells(self, role: str, parse: Callable[[str], int]) -> np.ndarray:
        """Each row's whole number, as for `indices`. "None" is a value if it is one of the names."""
        column, reasons = self.table.columns[self.at[role]], {}
        found = np.full(len(column.texts), EMPTY)
        for code in np.flatnonzero(column.texts != ""):
            try:
                found[code] = parse(column.texts[code])
            except TSMDPError as error:
                if column.given[code]:
                    found[code], reasons[column.texts[code]] = UNREADABLE, str(error)
        for fault, rows in column.faults(word(role), reasons).items() if reasons else ():
            self.reject(rows, fault)
        return found[column.codes]

    def reject(self, rows: np.ndarray, fault: str, remedy: str = SET_ASIDE, *, empty: bool = False) -> None:
        """Note some rows that cannot be used, unless the options say to skip them."""
        if len(rows) and not (self.options.skips_bad_rows or (empty and self.options.gaps == "skip")):
            self.faults[fault], self.remedies[remedy] = np.union1d(self.faults.get(fault, rows), rows), None

    def require_roles(self, times_repeat: bool) -> None:
        """Refuse unused columns if one could be the id or the time that trajectories need, or transitions' count."""
        is_placed = "id" in self.at or ("time" in self.at and not times_repeat)
        needed = ["id", "time"] if not self.of_transitions else [] if is_placed else ["count"]
        lacking = [role for role in needed if role not in self.at and self.header.is_open(role)]
        if (unused := self.header.overlooked(self.unused)) and lacking:
            flags, roles = " ".join(f"--column {role}=-" for role in lacking), " or the ".join(lacking)
            raise TSMDPError(
                f"no column was found for the {roles}, and {unused} are not used. Name it, as in "
                f"{option(lacking[0], 'NAME')}{', or name an id' * self.of_transitions}, or say that there is none "
                f"with columns={dict.fromkeys(lacking)} ({flags})"
            )

    def give_up(self, role: str, error: Exception) -> None:
        """Go on without the column of this role."""
        self.notes[role] = f"the column {self.table.titles[self.at.pop(role)]!r} is not used ({error})"

    def _drop_rows_without_data(self) -> None:
        table, titles = self.table, list(map(folded, self.table.titles))
        lead = next((self.at[role] for role in self.roles("state") + self.roles("action")), 0)
        suspects = np.flatnonzero(table.columns[lead].where(lambda text: folded(text) in ("", titles[lead])))
        texts = [
            np.array(list(map(folded, own.texts)), object)[own.codes] for own in table.take(suspects).columns
        ]
        blank, again = (
            np.all(np.equal(np.array(texts).T, np.array(row, object)), axis=1) for row in ("", titles)
        )
        data = np.delete(np.arange(len(table)), suspects[blank | again])
        if len(titles) == 1 and (np.diff(data) == 1).any():
            # With one column, an empty row is how a missing state looks, unless the whole file is double-spaced.
            blank &= (suspects < data[0]) | (suspects > data[-1])
        # Where only their order links the rows, a second header may or may not begin another trajectory.
        again &= self.of_transitions or "time" in self.at
        self.left_out["empty"] = table.places[suspects[blank]]
        self.left_out["the header again"] = table.places[suspects[again]]
        if (blank | again).any():
            self.table = table.take(np.delete(np.arange(len(table)), suspects[blank | again]))
        if not len(self.table):
            raise TSMDPError("the log holds no transition: it has only a header")

    def _require_titles(self) -> None:
        """A cell beyond the last title means that its row has slipped."""
        table = self.table
        width = 1 + max(at for at, title in enumerate(table.titles) if title)
        filled = np.array([column.where(bool) for column in table.columns[max(width, table.width) :]])
        if filled.any():
            cells = (len(table.titles) - filled[::-1].argmax(axis=0)) * filled.any(axis=0)
            rows = {n: np.flatnonzero(cells == n) for n in set(cells) - {0}}
            raise table.error({f"it has {n} cells, and the header has {width}": rows[n] for n in rows})

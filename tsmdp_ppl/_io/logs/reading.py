"""One reading of a log: its rows of data, the role of each column, and what has been noticed so far."""

import dataclasses
from typing import Any

import numpy as np

from tsmdp_ppl._io.logs.cells import folded
from tsmdp_ppl._io.logs.clock import Period
from tsmdp_ppl._io.logs.header import Header, has_next_state, option, word
from tsmdp_ppl._io.logs.table import Table
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._util.errors import TSMDPError

SKIP = 'gaps="skip" (--gaps skip)'


@dataclasses.dataclass(eq=False)
class Reading:
    family: Family
    header: Header
    table: Table
    period: Period | None
    skip: bool
    dayfirst: bool | None
    at: dict[str, int] = dataclasses.field(default_factory=dict)  # the column of each role that is used
    left_out: dict[str, Any] = dataclasses.field(default_factory=dict)  # the places of rows, by the reason
    unusable: dict[str, str] = dataclasses.field(default_factory=dict)  # why a role's column is not used
    concerns: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        try:
            self.at = self.header.positions(self.table.titles)
        except TSMDPError as error:
            raise TSMDPError(f"{self.table.header_place}: {error}") from None
        if self.table.cut_short:
            self.concerns.append(
                f"{self.table.place(-1)} has too few cells and no line end, so the file may have been cut short"
            )
        self._drop_rows_without_data()
        self._require_titles()

    @property
    def of_transitions(self) -> bool:
        return has_next_state(self.at)

    def roles(self, whole: str) -> list[str]:
        """Those that hold the state, the action or the next state."""
        return [role for role in (whole, *self.header.parts.get(whole, ())) if role in self.at]

    def indices(self, whole: str) -> np.ndarray:
        """Each row's state, action or next state, or -1 where it has none."""
        roles, layout = self.roles(whole), self.family.layout
        if whole == "next_state" and whole not in roles and len(roles) < len(self.header.parts[whole]):
            pairs = zip(self.header.parts[whole], self.header.parts["state"], strict=True)
            roles = [after if after in self.at else before for after, before in pairs]
        found = [self.table.indices(self.at[role], word(role), self.header.parsers[role]) for role in roles]
        if roles in ([], [whole]):
            return found[0] if found else np.zeros(len(self.table), dtype=int)
        variables: Any = layout.action_variables if whole == "action" else layout.state_variables
        return np.where(np.min(found, axis=0) < 0, -1, variables.index(found))

    def missing(self, row: Any, whole: str, remedy: str = f"; fill it in, or use {SKIP}") -> TSMDPError:
        columns = {role: self.table.columns[self.at[role]] for role in self.roles(whole)}
        role, column = min(columns.items(), key=lambda item: item[1].given[item[1].codes[row]])
        what = f"{column.text(row)!r}, which stands for no value" if column.text(row) else "missing"
        return self.table.error(row, f"the {word(role)} is {what}{remedy}")

    def unnamed_id(self, rows: np.ndarray, at: int) -> str:
        """For an error in the step from `rows[at]` to the next: a hint if those rows may be of two units."""
        if self.of_transitions or "id" in self.at or not self.header.is_open("id"):
            return ""
        for place, (title, column) in enumerate(zip(self.table.titles, self.table.columns, strict=False)):
            changes = np.diff(column.codes[rows]) != 0
            if place not in self.at.values() and column.given.all() and changes[at] and changes.mean() <= 0.5:
                return f". But if {title!r} tells the units apart, say so with {option('id', title)}"
        return ""

    def give_up(self, role: str, error: Exception) -> str:
        """Go on without the column of this role. It gives the reason."""
        self.unusable[role] = f"the column {self.table.titles[self.at.pop(role)]!r} is not used ({error})"
        return self.unusable[role]

    def _drop_rows_without_data(self) -> None:
        table, titles = self.table, list(map(folded, self.table.titles))
        lead = self.at[self.roles("state")[0]]
        suspects = np.flatnonzero(table.columns[lead].where(lambda text: folded(text) in ("", titles[lead])))
        blank, again = (
            np.all(
                [
                    column.where(test)
                    for column, test in zip(table.take(suspects).columns, tests, strict=True)
                ],
                axis=0,
            )
            for tests in (
                [lambda text: not folded(text)] * len(titles),
                [_same_as(title) for title in titles],
            )
        )
        data = np.delete(np.arange(len(table)), suspects[blank | again])
        if len(titles) == 1 and (np.diff(data) == 1).any():
            # With one column, an empty row is how a missing state looks, unless the whole file is double-spaced.
            blank &= (suspects < data[0]) | (suspects > data[-1])
        # Where only their order links the rows, a second header may or may not begin another trajectory.
        again &= self.of_transitions or "time" in self.at
        self.left_out |= {
            "empty": table.places[suspects[blank]],
            "the header again": table.places[suspects[again]],
        }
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
            row = filled.any(axis=0).argmax()
            cells = len(table.titles) - filled[::-1, row].argmax()
            raise table.error(row, f"it has {cells} cells, and the header has {width}")


def _same_as(title: str) -> Any:
    return lambda text: folded(text) == title

"""Which row is the header, and which column holds what."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tsmdp_ppl._io.logs.cells import folded, parsers
from tsmdp_ppl._io.logs.table import cell_text
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._util.errors import TSMDPError, unknown

HEADER_WITHIN = 200  # rows
# Titles that are taken at their word, with case and punctuation removed.
_TITLES = {
    "state": {"state"},
    "action": {"action"},
    "next_state": {"nextstate", "statenext"},
    "count": {"count", "counts"},
    "id": {"id", "episode", "episodeid", "trajectory", "trajectoryid"},
    "time": {"time", "t", "step", "timestep", "period"},
    "reward": {"reward", "rewards"},
    "cost": {"cost", "costs"},
}
# In continuous time the clock's readings count, so a column that numbers the steps will not do.
_TIMED_TITLES = {"time": {"time", "t"}, "duration": {"duration"}}
# Titles that fill a role only if nothing better does, in this order.
_DATES, _CYCLES = {"date", "datetime", "timestamp"}, {"day": 31, "week": 53, "month": 12}
_SECOND_BEST = [("id", {"unit", "unitid"}), ("time", _DATES), ("time", set(_CYCLES))]
# Words in other titles that hint at a role. Ignoring such a column could change the counts, so we ask.
_HINTS = {
    "next_state": {"next", "to", "successor", "destination", "after", "new", "state"},
    "count": {"count", "counts", "n", "freq", "frequency", "occurrences", "times", "transitions"},
    "id": {"id", "uid", "episode", "trajectory", "run", "trial", "unit", "subject", "seed", "serial"},
}


class Header:
    """Finds the roles among a row of titles. `columns` maps a role to its title, or to None if it is absent.

    A step model's variables are roles too, such as "state:stock" and "next_state:next_stock". Users leave out the
    part before the colon.
    """

    def __init__(self, columns: Mapping[str, str | None], layout: Layout, labels: str | None) -> None:
        self.parsers, self._timed = parsers(layout, labels), layout.timed
        self._optional = [f"next_state:next_{name}" for name in _unchanging(layout)]
        self.parts = {
            whole: [role for role in self.parsers if role.startswith(f"{whole}:")]
            for whole in ("state", "action", "next_state")
        }
        own = {role: {_key(word(role))} for roles in self.parts.values() for role in roles}
        for role, before in zip(self.parts["next_state"], self.parts["state"], strict=True):
            own[role].add(_key(f"{word(before)}_next"))
        usual = _TITLES | (_TIMED_TITLES if layout.timed else {})
        titles = {role: keys.difference(*own.values()) for role, keys in usual.items()} | own
        roles = {word(role): role for role in titles}
        for name in columns.keys() - roles.keys():
            raise unknown("column role", name, roles)
        self._given = {roles[name]: title for name, title in columns.items()}
        self._titles = titles | {
            role: set() if title is None else {_key(str(title))} for role, title in self._given.items()
        }
        self.named = [role for role, title in self._given.items() if title is not None]
        self._required = list(dict.fromkeys(["state", *["action"] * (layout.shape[1] > 1), *self.named]))

    def is_open(self, role: str) -> bool:
        """Whether the user has said nothing of this role."""
        return role not in self._given

    def merit(self, rows: Sequence[Sequence[str]]) -> tuple[int, bool, int, int]:
        """How well the best of these rows serves as a header. Its third entry is minus that row's number."""
        return max(
            (len(self._matches(cells[:1000])), any(map(str.strip, cells)), -at, len(cells))
            for at, cells in enumerate(rows)
        )

    def find(self, rows: Sequence[Sequence[str]]) -> int:
        """The row with the most known titles, unless an earlier header has data of its own."""
        best = -self.merit(rows)[2]
        for row in filter(lambda row: self.is_complete(rows[row]), range(best)):
            role, (at, *_) = next(
                item for item in self._matches(rows[row]).items() if item[0] in self.parsers
            )
            for cells in rows[row + 1 : best]:
                with contextlib.suppress(TSMDPError, IndexError):
                    self.parsers[role](cells[at].strip())
                    return row
        return best

    def is_complete(self, titles: Sequence[str]) -> bool:
        found = self._matches(titles[:1000])
        return all(role in found for role in self._wanted(found))

    def positions(self, titles: Sequence[str]) -> dict[str, int]:
        """The column of each role that the log has."""
        found = self._matches(titles)
        wanted = self._wanted(found)
        for role in wanted:
            if role not in found:
                raise TSMDPError(
                    f"there is no column {self._given.get(role) or word(role)!r} among {list(titles)!r:.200}; "
                    f"add a header, or name it with {option(word(role), 'NAME')}"
                )
        found = {
            role: ats for role, ats in found.items() if role in wanted or not self._in_parts(role, found)
        }
        of_transitions = has_next_state(found)
        if "count" in found and not of_transitions:
            raise TSMDPError(
                f"rows with a count need a next_state column; name it with {option('next_state', 'NAME')}"
            )
        # The counts do not depend on these, so a doubt about them is no reason to stop.
        for role in ("reward", "cost", *("id", "time") * of_transitions):
            if len(found.get(role, ())) > 1 and role not in self.named:
                del found[role]
        for role, ats in found.items():
            if len(ats) > 1 and (role != "time" or self._timed):
                raise TSMDPError(
                    f"{[titles[at] for at in ats]} could each be the {word(role)} column; rename or name one"
                )
        positions = {role: ats[0] for role, ats in found.items()}
        if len(set(positions.values())) < len(positions):
            raise TSMDPError("one column is named for two roles")
        if self._timed:
            _require_clock(positions)
        for role in filter(self.is_open, ["count"] if of_transitions else _HINTS):
            for at, title in enumerate(titles):
                if role not in found and at not in positions.values() and _hints_at(role, title):
                    raise TSMDPError(question(role, title))
        return positions

    def _matches(self, titles: Sequence[str]) -> dict[str, list[int]]:
        """The columns that could fill each role. One that the user has assigned fills no other."""
        keys = list(map(_key, titles))
        found = {
            role: [at for at, key in enumerate(keys) if key in known] for role, known in self._titles.items()
        }
        assigned = {at for role in self._given for at in found[role]}
        found = {
            role: [at for at in ats if role in self._given or at not in assigned]
            for role, ats in found.items()
        }
        taken = {at for ats in found.values() for at in ats}
        for role, known in _SECOND_BEST:
            if self.is_open(role) and not found[role] and not (self._timed and known is _CYCLES):
                found[role] = [at for at, key in enumerate(keys) if key in known and at not in taken]
        return {role: ats for role, ats in found.items() if ats}

    def _in_parts(self, whole: str, found: Mapping[str, list[int]]) -> bool:
        """A model with variables wants a column for each, unless the log has one for them all."""
        parts = self.parts.get(whole, [])
        return bool(found.keys() & parts or (parts and whole in self._required and whole not in found))

    def _wanted(self, found: Mapping[str, list[int]]) -> list[str]:
        split = [whole for whole in self.parts if self._in_parts(whole, found)]
        optional = self._optional if "state" in split else []
        parts = [
            part for whole in split for part in self.parts[whole] if part in found or part not in optional
        ]
        return [role for role in self._required if role not in split] + parts


def has_next_state(roles: Iterable[str]) -> bool:
    return any(role.startswith("next_state") for role in roles)


def is_of_time(title: str) -> bool:
    return _key(title) in _TITLES["time"] | _DATES | _CYCLES.keys()


def is_date(title: str) -> bool:
    return _key(title) in _DATES


def cycle_of(title: str) -> int | None:
    """The greatest number, if a time with this title may begin again, as the weeks do each year."""
    return _CYCLES.get(_key(title))


def word(role: str) -> str:
    return role.rpartition(":")[2]


def words(title: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title))))


def option(role: str, title: str | None) -> str:
    return f"columns={{{role!r}: {title!r}}} (--column {role}={'-' if title is None else title})"


def question(role: str, title: str, reason: str = "") -> str:
    return (
        f"{title!r} may be the {role} column{reason}; use it with {option(role, title)}, or say that there is none "
        f"with {option(role, None)}"
    )


def _unchanging(layout: Layout) -> list[str]:
    """The state variables that no step changes, such as a unit's site. They need no column for their next value."""
    if not (variables := layout.state_variables):
        return []
    before = variables.places(np.nonzero(layout.allowed)[0][:, None])
    after = variables.places(layout.next_states[layout.allowed])
    return [name for name, old, new in zip(variables.names, before, after, strict=True) if (old == new).all()]


def _require_clock(positions: Mapping[str, int]) -> None:
    if "duration" not in positions and ("time" not in positions or has_next_state(positions)):
        raise TSMDPError(
            "the model is in continuous time, so the log needs a column 'duration', or trajectories with a column "
            f"'time'; name one with {option('duration', 'NAME')}"
        )
    if "count" in positions:
        raise TSMDPError(
            "beside a count, a duration could be each jump's or the total; give each jump its own row"
        )


def _key(title: str) -> str:
    return re.sub(r"[\s_.\-#\"]", "", folded(cell_text(title[:1000])))


def _hints_at(role: str, title: str) -> bool:
    misspelt = role == "next_state" and difflib.get_close_matches(_key(title), _TITLES[role], cutoff=0.8)
    return bool(_HINTS[role] & words(title) or misspelt)

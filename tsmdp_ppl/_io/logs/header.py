"""Which row is the header, and which column holds what."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tsmdp_ppl._io.logs.cells import folded, parsers
from tsmdp_ppl._io.logs.table import cell_text
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.visibility import unobserved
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
_TIMED_TITLES = {"time": {"time", "t"}, "duration": {"duration"}, "exact": {"exact"}}
# Titles that fill a role only if nothing better does, in this order.
_DATES, _CYCLES = {"date", "datetime", "timestamp"}, {"day": 31, "week": 53, "month": 12}
_SECOND_BEST = [("id", {"unit", "unitid"}), ("time", _DATES), ("time", set(_CYCLES))]


class Header:
    """Finds the roles among a row of titles. `columns` maps a role to its title, or to None if it is absent.

    A step model's variables are roles too, such as "state:stock", "next_state:next_stock" and "observed:sales". Users
    leave out the part before the colon.
    """

    def __init__(
        self, columns: Mapping[str, str | None], family: Family, labels: str | None, snapshots: bool
    ) -> None:
        layout = self._layout = family.layout
        self.parsers, self._timed = parsers(layout, labels), layout.timed
        self._optional = [f"next_state:next_{name}" for name in _unchanging(layout)]
        self.parts = {
            whole: [role for role in self.parsers if role.startswith(f"{whole}:")]
            for whole in ("state", "action", "next_state", "observed")
        }
        own = {role: {_key(word(role))} for roles in self.parts.values() for role in roles}
        for role, before in zip(self.parts["next_state"], self.parts["state"], strict=True):
            own[role].add(_key(f"{word(before)}_next"))
        usual = _TITLES | (_TIMED_TITLES if layout.timed else {})
        titles = {role: keys.difference(*own.values()) for role, keys in usual.items()} | own
        roles = {word(role): role for role in titles}
        unstated = family.program.step.unstated if family.program.step else ()
        self._unstated = {_key(site): site for site in unstated if site not in columns}
        for name in columns.keys() - roles.keys():
            if name not in unstated:
                raise unknown("column role", name, roles)
            if columns[name] is not None:
                raise unobserved(name, f"the model does not observe {name!r}")
        self._given = {roles.get(name, name): title for name, title in columns.items()}
        absent = [role for role, title in self._given.items() if title is None]
        self._aside = {
            key for role, keys in [*titles.items(), *_SECOND_BEST] if role in absent for key in keys
        }
        self._aside |= set(map(_key, absent))
        self._titles = titles | {
            role: set() if title is None else {_key(str(title))} for role, title in self._given.items()
        }
        self.named = [role for role, title in self._given.items() if title is not None]
        needed = [whole for whole, size in zip(("state", "action"), layout.shape, strict=False) if size > 1]
        if "action" in needed and {"action", *self.parts["action"]}.intersection(absent):
            needed.remove("action")
        needed += [role for role in self.parts["observed"] if role not in absent and not snapshots]
        self._required = list(dict.fromkeys([*needed, *self.named]))

    def is_open(self, role: str) -> bool:
        """Whether the user has said nothing of this role."""
        return role not in self._given

    def of_transitions(self, roles: Iterable[str]) -> bool:
        """Whether each row is a whole step. It is where the model has only one state."""
        return self._layout.shape[0] == 1 or any(role.startswith("next_state") for role in roles)

    def overlooked(self, titles: Iterable[str]) -> list[str]:
        """Return those of some unused titles that were not set aside. None may be a site of the step."""
        for title in titles:
            if site := self._unstated.get(_key(title)):
                error = unobserved(site, f"the column {title!r} is named after a site that is not observed")
                raise TSMDPError(f"{error}. To set the column aside, give {option(site, None)}")
        return [title for title in titles if _key(title) not in self._aside]

    def merit(self, rows: Sequence[Sequence[str]]) -> tuple[int, bool, int, int]:
        """How well the best of these rows serves as a header. Its third entry is minus that row's number."""
        return max(
            (len(self._matches(cells[:1000])), any(map(str.strip, cells)), -at, len(cells))
            for at, cells in enumerate(rows)
        )

    def find(self, rows: Sequence[Sequence[str]]) -> int:
        """The row with the most known titles, unless an earlier header has data of its own."""
        best = -self.merit(rows)[2]
        earlier = (row for row in range(best) if self.is_complete(rows[row]))
        return next((row for row in earlier if self.holds_data(rows[row], rows[row + 1 : best])), best)

    def holds_data(self, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
        """Whether any of these rows has a state and an action where the titles have them."""
        found = self._matches(titles)
        places = {role: found[role][0] for role in found if role.startswith(("state", "action"))}
        for cells in rows if places else ():
            with contextlib.suppress(TSMDPError, IndexError):
                [self.parsers[role](cells[at].strip()) for role, at in places.items()]
                return True
        return False

    def is_complete(self, titles: Sequence[str]) -> bool:
        found = self._matches(titles[:1000])
        return all(role in found for role in self._wanted(found))

    def positions(self, titles: Sequence[str]) -> dict[str, int]:
        """The column of each role that the log has."""
        found = self._matches(titles)
        for role in (wanted := self._wanted(found)):
            if role not in found:
                none = f", or say that there is none with {option(word(role), None)}" * ("observed:" in role)
                raise TSMDPError(
                    f"there is no column {self._given.get(role) or word(role)!r} among {list(titles)!r:.200}; "
                    f"add a header, or name it with {option(word(role), 'NAME')}{none}"
                )
        found = {role: found[role] for role in found if role in wanted or not self._in_parts(role, found)}
        of_transitions = self.of_transitions(found)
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
        if len({(at, role in ("id", "time")) for role, at in positions.items()}) < len(positions):
            raise TSMDPError("one column is named for two roles")
        if self._timed:
            _require_clock(positions, of_transitions)
        return positions

    def _matches(self, titles: Sequence[str]) -> dict[str, list[int]]:
        """The columns that could fill each role. One that the user has assigned fills no other."""
        keys = list(map(_key, titles))
        found = {
            role: [at for at, key in enumerate(keys) if key in own] for role, own in self._titles.items()
        }
        for role in filter(self.is_open, found):
            # But the id or the time may be a variable too.
            others = self._given.keys() - ({"id", "time"} if ":" in role else set())
            found[role] = [at for at in found[role] if not any(at in found[other] for other in others)]
        taken = {at for ats in found.values() for at in ats}
        for role, known in _SECOND_BEST:
            if self.is_open(role) and not found[role] and not (self._timed and known is _CYCLES):
                found[role] = [at for at, key in enumerate(keys) if key in known and at not in taken]
        return {role: ats for role, ats in found.items() if ats}

    def _in_parts(self, whole: str, found: Mapping[str, list[int]]) -> bool:
        """A model with variables wants a column for each, unless the log has one for them all."""
        parts = self.parts.get(whole, []) * (whole != "observed")
        return bool(found.keys() & parts or (parts and whole in self._required and whole not in found))

    def _wanted(self, found: Mapping[str, list[int]]) -> list[str]:
        split = [whole for whole in self.parts if self._in_parts(whole, found)]
        optional = self._optional if "state" in split else []
        parts = [
            part for whole in split for part in self.parts[whole] if part in found or part not in optional
        ]
        return [
            role for role in self._required if role not in split + ["observed:reward"] * ("cost" in found)
        ] + parts


def is_date(title: str) -> bool:
    return _key(title) in _DATES


def cycle_of(title: str) -> int | None:
    """The greatest number, if a time with this title may begin again, as the weeks do each year."""
    return _CYCLES.get(_key(title))


def word(role: str) -> str:
    return role.partition(":")[2] or role


def option(role: str, title: str | None) -> str:
    return f"columns={{{role!r}: {title!r}}} (--column {role}={'-' if title is None else title})"


def _unchanging(layout: Layout) -> list[str]:
    """The state variables that no step changes, such as a unit's site. They need no column for their next value."""
    if not (variables := layout.state_variables):
        return []
    before = variables.places(np.nonzero(layout.allowed)[0][:, None])
    after = variables.places(layout.next_states[layout.allowed])
    return [name for name, old, new in zip(variables.names, before, after, strict=True) if (old == new).all()]


def _require_clock(positions: Mapping[str, int], of_transitions: bool) -> None:
    if "duration" not in positions and ("time" not in positions or of_transitions):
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

"""Which column holds what."""

import difflib
import re
from collections.abc import Mapping, Sequence

from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._logs.cells import decodings, folded

# Titles that are taken at their word, with case and punctuation removed.
_TITLES = {
    "state": {"state"},
    "action": {"action"},
    "next_state": {"nextstate", "statenext"},
    "count": {"count", "counts"},
    "id": {"id", "episode", "episodeid", "trajectory", "trajectoryid"},
    "time": {"time", "t", "step", "timestep", "period"},
}
# Words in other titles that hint at a role. Ignoring such a column could change the counts, so we ask.
_HINTS = {
    "next_state": {"next", "to", "successor", "destination", "after", "new", "state"},
    "count": {"count", "counts", "n", "freq", "frequency", "occurrences", "times", "transitions"},
    "id": {"id", "uid", "episode", "trajectory", "run", "trial", "unit", "subject", "seed", "serial"},
}


class Header:
    """Finds the roles among a row of titles. `columns` maps a role to its title, or to None if it is absent."""

    def __init__(self, columns: Mapping[str, str | None], needs_action: bool) -> None:
        for role in columns.keys() - _TITLES.keys():
            raise unknown("column role", role, _TITLES)
        self._given = columns
        self._titles = _TITLES | {
            role: set() if title is None else {_key(str(title))} for role, title in columns.items()
        }
        wanted = [
            "state",
            *["action"] * needs_action,
            *(role for role, title in columns.items() if title is not None),
        ]
        self._required = list(dict.fromkeys(wanted))

    def matches(self, titles: Sequence[str]) -> dict[str, list[int]]:
        """The columns that could fill each role. One that the user has assigned fills no other."""
        found = {
            role: [at for at, title in enumerate(titles) if keys & set(map(_key, decodings(title)))]
            for role, keys in self._titles.items()
        }
        assigned = {at for role in self._given for at in found[role]}
        found = {
            role: [at for at in ats if role in self._given or at not in assigned]
            for role, ats in found.items()
        }
        return {role: ats for role, ats in found.items() if ats}

    def positions(self, titles: Sequence[str]) -> dict[str, int]:
        """The column of each role that the log uses."""
        found, shown = self.matches(titles), [next(decodings(title)).strip() for title in titles]
        for role in self._required:
            if role not in found:
                raise TSMDPError(
                    f"there is no column {self._given.get(role) or role!r} among {shown!r:.200}; "
                    f"add a header, or name it with {_option(role, 'NAME')}"
                )
        if "next_state" in found:
            found = {role: ats for role, ats in found.items() if role not in ("id", "time")}
        elif "count" in found:
            raise TSMDPError(
                f"rows with a count need a next_state column; name it with {_option('next_state', 'NAME')}"
            )
        for role, ats in found.items():
            if len(ats) > 1 and role != "time":
                raise TSMDPError(
                    f"{[shown[at] for at in ats]} could each be the {role} column; rename or name one"
                )
        positions = {role: ats[0] for role, ats in found.items()}
        if len(set(positions.values())) < len(positions):
            raise TSMDPError("one column is named for two roles")

        open_roles = ["count"] if "next_state" in found else list(_HINTS)
        for role in (role for role in open_roles if role not in found and role not in self._given):
            for at, title in enumerate(shown):
                if at not in positions.values() and _hints_at(role, title):
                    raise TSMDPError(
                        f"{title!r} may be the {role} column; use it with {_option(role, title)}, or say that "
                        f"there is none with columns={{{role!r}: None}} (--column {role}=-)"
                    )
        return positions


def _key(title: str) -> str:
    return re.sub(r"[\s_.\-#\"]", "", folded(title))


def _hints_at(role: str, title: str) -> bool:
    words = re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)))
    misspelt = role == "next_state" and difflib.get_close_matches(_key(title), _TITLES[role], cutoff=0.8)
    return bool(_HINTS[role].intersection(words) or misspelt)


def _option(role: str, title: str) -> str:
    return f"columns={{{role!r}: {title!r}}} (--column {role}={title})"

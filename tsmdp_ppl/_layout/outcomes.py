"""What a step shows besides its successor: a user's observed values, and the slots that agree with them.

A value is held as its place among the levels of a layout's `observed` variable, or as -1 if it is not known.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.variables import Variable
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import variable_names


def matching(layout: Layout, states: Any, actions: Any, next_states: Any, seen: np.ndarray) -> np.ndarray:
    """Return `[N, K]`: the slots that agree with all that is known of N steps. A successor may be -1 too."""
    found = (layout.next_states[states, actions] == next_states[:, None]) | (next_states[:, None] < 0)
    for at, levels in enumerate(seen.T):
        found &= (layout.shown[states, actions, :, at] == levels[:, None]) | (levels[:, None] < 0)
    return found


def given_levels(layout: Layout, given: Any, size: int) -> np.ndarray:
    """Return `[size, V]` from a user's `observed=`, whose entries are values or lists. None is a missing value."""
    names, given = [variable.name for variable in layout.observed], {} if given is None else given
    if not isinstance(given, Mapping | pd.DataFrame):
        raise TSMDPError(f'observed must be a dict such as {{"sales": 3}}, not {given!r:.60}')
    for name in given if isinstance(given, Mapping) else ():
        if name not in names:
            raise unknown("name in observed=", name, names)
    found = np.full((size, len(names)), -1)
    for at, variable in enumerate(layout.observed):
        if variable.name not in given:
            raise TSMDPError(
                f"this model observes {variable.name!r}, so give observed={{{variable.name!r}: ...}}"
            )
        values = np.array(given[variable.name], dtype=object)
        if values.ndim and values.size != size:
            raise TSMDPError(
                f"observed has {values.size:,} values of {variable.name!r} for {size:,} transitions"
            )
        known = ~pd.isna(values := np.broadcast_to(values.ravel(), size))
        found[known, at] = variable.parsed("observed", values[known])
    return found


def values_of(layout: Layout, seen: np.ndarray) -> dict[str, np.ndarray]:
    """Return the values for levels `[..., V]` that are all known."""
    return {v.name: np.array(v.levels)[seen[..., at]] for at, v in enumerate(layout.observed)}


def slot_coords(layout: Layout) -> dict[str, np.ndarray]:
    """Return the tables `[S, A, K]` that tell the slots apart, by their names in a dataset."""
    values = values_of(layout, layout.shown)
    names = variable_names(values)
    return {"next_state": layout.next_states} | {f"observed_{names[name]}": values[name] for name in values}


def translated(seen: np.ndarray, theirs: tuple[Variable, ...], layout: Layout) -> np.ndarray:
    """Return another model's levels `[N, V]` as this layout's. A value that it does not have is beyond its levels."""
    found, column = (
        np.full((len(seen), len(layout.observed)), -1),
        {v.name: at for at, v in enumerate(theirs)},
    )
    for at, variable in enumerate(layout.observed):
        if (other := column.get(variable.name)) is not None:
            own = {variable.text(place): place for place in range(len(variable.levels))}
            places = [
                own.get(theirs[other].text(place), len(own)) for place in range(len(theirs[other].levels))
            ]
            found[:, at] = np.array([*places, -1])[seen[:, other]]
    return found

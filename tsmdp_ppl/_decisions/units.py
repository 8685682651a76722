"""Where the units of a fleet are now."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.reader import Log, details, placed_units, require_read_for
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.alignment import require_same_rows
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._util.checks import index_array
from tsmdp_ppl._util.errors import TSMDPError


class Units(NamedTuple):
    """N units whose states are known."""

    ids: pd.Index  # [N]
    state: np.ndarray  # [N]
    stage: np.ndarray  # [N] zero unless episodes have a length
    active: np.ndarray  # [N] its episode has not ended
    ready: np.ndarray  # [N] it awaits a decision
    under_way: np.ndarray  # [N] an action that it has already been given in this step, or -1

    def among(self, chosen: np.ndarray) -> "Units":
        return picked(self, chosen)


def units_of(layout: Layout, name: str, given: Any, stage: Any) -> Units:
    """Check a user's `Log`, or the states of some units and any stages. Errors call the states `name`."""
    if stage is not None and (isinstance(given, Log) or not layout.length):
        raise TSMDPError(
            "stage= is for states that come without a log, in a model whose episodes have a length"
        )
    units = _logged(layout, given) if isinstance(given, Log) else _listed(layout, name, given, stage)
    if not len(units.ids):
        raise TSMDPError(f"{name} holds no unit whose state is known")
    return units


def logged_units(log: Log) -> pd.DataFrame:
    """Return a log's table of units, unless it cannot say where they are."""
    if "count" in details(log).account.used:
        raise TSMDPError(
            "a table of counts does not say what state each unit is in; give a row for each step"
        )
    return placed_units(log)


def by_id(ids: pd.Index) -> np.ndarray:
    """Return the order of the ids, in which M2 comes before M10."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)) + str(name) for name in ids]
    return np.argsort(np.array(keys, dtype=object), kind="stable")


def _logged(layout: Layout, log: Log) -> Units:
    require_read_for(log, layout)
    table = logged_units(log).query("state >= 0 and not absent")
    state, under_way = table["state"].to_numpy(), table["under_way"].to_numpy()
    stage = table["stage"].to_numpy() if layout.length else 0 * state
    active = ~layout.terminal[state] & (stage < (layout.length or 1))
    return Units(table.index, state, stage, active, (table["obstacle"] == "").to_numpy(), under_way)


def _listed(layout: Layout, name: str, given: Any, stage: Any) -> Units:
    labelled = isinstance(given, pd.Series | pd.DataFrame)
    if isinstance(given, pd.Series) and set(given.index.names) <= {"state", *layout.states.titles} - {"id"}:
        raise TSMDPError(
            f"{name} needs a state for each unit, as in log.current, and not a number for each state"
        )
    if isinstance(given, Mapping) and layout.state_variables is None and given:
        raise TSMDPError(f"{name} is a dict; for states by id, give pd.Series({name})")
    found = layout.states.indices(name, given)
    if found.ndim > 1:
        raise TSMDPError(f"{name} must list one state for each unit, and it has shape {found.shape}")
    state = found.ravel()
    if layout.length and stage is None:
        raise TSMDPError(
            "where episodes have a length, the best action depends on how many steps a unit has taken; give stage=, "
            f"or give the Log itself as {name}"
        )
    require_same_rows(f"{name} and stage", [given, stage])
    stages = index_array("stage", 0 if stage is None else stage, layout.length or 1)
    if stages.shape not in ((), state.shape):
        raise TSMDPError(f"stage must be one number, or one for each of the {len(state):,} units")
    ids, active = (
        given.index if labelled and found.ndim else pd.RangeIndex(len(state)),
        ~layout.terminal[state],
    )
    return Units(ids, state, stages + 0 * state, active, active, np.full(len(state), -1))

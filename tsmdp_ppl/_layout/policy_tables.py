"""The forms in which a user may give a policy: an array, a list, a dict of variables, or a labelled table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._layout.alignment import Axis, Labelled, aligned, dims_of
from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._util.checks import float_array
from tsmdp_ppl._util.errors import TSMDPError


def action_indices(name: str, policy: Any, states: Labels, actions: Labels, outer: Axis | None) -> np.ndarray:
    """Return the index of the action in each state, `[S]`, or in each state along an `outer` axis, `[N, S]`."""

    def in_order(table: Any) -> Any:
        if isinstance(table, xr.DataArray):
            inner = len(dims_of(states, table.dims)) or 1
            return aligned(name, table, [outer, states] if outer and table.ndim > inner else [states])
        if isinstance(table, pd.DataFrame) and not actions.are_columns_of(table):
            return aligned(name, table, [outer or "policy", states]).to_numpy()
        return aligned(name, table, [states])

    if isinstance(policy, Mapping):
        return actions.indices(name, {title: in_order(column) for title, column in policy.items()})
    if outer and isinstance(policy, list | tuple) and any(_is_table(part, actions) for part in policy):
        rows = [action_indices(name, part, states, actions, None) for part in policy]
        return actions.indices(name, [actions.marked(row) for row in rows])
    if actions.are_columns_of(policy) and states.are_columns_of(policy):
        if isinstance(outer, Labels) and "stage" in set(policy.columns) - {*states.titles, *actions.titles}:
            if not policy["stage"].isin(range(outer.size)).all():
                raise TSMDPError(f"the stages of {name} must run from 0 to {outer.size - 1}")
            stages = [policy[policy["stage"] == stage] for stage in range(outer.size)]
            return np.stack([action_indices(name, rows, states, actions, None) for rows in stages])
        policy = policy.set_index(states.titles)
    return actions.indices(name, in_order(policy))


def action_chances(policy: Any, states: Labels, actions: Labels, length: int | None) -> np.ndarray | None:
    """Return the chances `[S, A]` of a stochastic policy, or None if this policy names its actions."""
    shape = states.size, actions.size
    if isinstance(policy, xr.DataArray) and dims_of(actions, policy.dims):
        return float_array("policy", aligned("policy", policy, [states, actions], 0))
    table = np.asarray(policy) if isinstance(policy, list | tuple) and np.ndim(policy[:1]) == 2 else policy
    if isinstance(policy, pd.DataFrame):
        if actions.are_columns_of(policy) or "stage" in (policy.index.name, policy.columns.name):
            return None
        if policy.shape != (length, states.size) or dims_of(actions, policy.columns.names):
            return float_array("policy", aligned("policy", policy, [states, actions], 0))
        table = policy.to_numpy()
    if isinstance(policy, xr.DataArray) and "stage" in policy.dims:
        return None
    # A policy by stage can have the same shape, but it holds whole numbers.
    kinds = "f" if (length, states.size) == shape else "biuf"
    if getattr(table, "shape", ()) != shape or getattr(table, "dtype", np.dtype("O")).kind not in kinds:
        return None
    return float_array("policy", aligned("policy", policy, [states, actions], 0))


def _is_table(part: Any, actions: Labels) -> bool:
    """Tell a whole labelled policy from the variables of one action."""
    if isinstance(part, Mapping):
        return any(np.ndim(column) for column in part.values())
    is_row = isinstance(part, pd.Series) and actions.titles[0] in part.index
    return isinstance(part, Labelled) and part.ndim > 0 and not is_row

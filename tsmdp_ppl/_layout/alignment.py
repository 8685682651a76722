"""Putting a user's pandas or xarray table in the model's order. Its labels are matched, or it is refused."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

Labelled = pd.Series | pd.DataFrame | xr.DataArray
# The labels along an axis. A string is the name of an axis whose order does not matter.
Axis = Labels | str

STATISTICS = Labels("statistic", 3, ("count", "sum", "sum_of_squares"))


def aligned(name: str, table: Any, axes: Sequence[Axis], fill: Any = None) -> Any:
    """Return a labelled table with these axes, each in the model's order. Anything else is returned as it is.

    A DataFrame that is given one axis keeps its columns. Entries that a table lacks get `fill`, or are an error.
    """
    if isinstance(table, xr.DataArray):
        return _aligned_array(name, table, axes, fill)
    if isinstance(table, list | tuple) and len(axes) > 1:
        return [aligned(name, part, axes[1:], fill) for part in table]
    if not isinstance(table, pd.Series | pd.DataFrame) or table.ndim < len(axes):
        return table
    if len(axes) == 2 and (_is_titled(table.index, axes[1]) or _is_titled(table.columns, axes[0])):
        table = table.T
    for number, axis in enumerate(axes):
        if isinstance(axis, Labels):
            found = _positions(name, axis, table.axes[number], fill)
            if not np.array_equal(found, np.arange(axis.size)):
                table = table.set_axis(found, axis=number)
                table = table.reindex(**{("index", "columns")[number]: range(axis.size)}, fill_value=fill)
    return table


def dims_of(axis: Axis, dims: Sequence[Hashable]) -> list[Hashable]:
    """Return those of `dims` that make up this axis: one with its name, or one for each of its variables."""
    if isinstance(axis, str):
        spellings = [[axis]]
    elif axis.kind == "next_state":
        spellings = [[axis.kind], [f"next_{title}" for title in axis.titles]]
    else:
        spellings = [[axis.kind], axis.titles, [f"truth_{axis.kind}"]]
    return next((list(names) for names in spellings if set(names) <= set(dims)), [])


def require_same_rows(name: str, columns: Sequence[Any]) -> None:
    """Refuse columns that are to be read side by side, if they hold the same rows in different orders."""
    rows = [column.index for column in columns if isinstance(column, pd.Series | pd.DataFrame)]
    for one, other in zip(rows, rows[1:] + rows[:1], strict=True):
        if not one.equals(other) and one.is_unique and len(one) == len(other) and one.isin(other).all():
            raise TSMDPError(
                f"{name} have the same labels in different orders; call .sort_index() on each, or .to_numpy() if "
                "they go together as they stand"
            )


def require_site_order(site: str, value: Any, ndim: int, known: Sequence[Labels]) -> None:
    """Refuse a value of a site with `ndim` axes, or a grid of values, unless its labels agree with its order.

    A site's entries have no names. So labels must count from 0, be those of a posterior's summary, or be the
    `known` names or one variable's values, in the model's order.
    """
    if isinstance(value, list | tuple) and ndim:
        for part in value:
            require_site_order(site, part, ndim, known)
    if not (isinstance(value, Labelled) and ndim and value.ndim):
        return
    remedy = "Put its entries in the order that the model uses, and call .to_numpy() on it"
    if isinstance(value, xr.DataArray):
        extra = max(value.ndim - ndim, 0)
        numbered = {dim: re.fullmatch(r"(.+_)?dim_(\d+)", str(dim)) for dim in value.dims}
        moved = any(
            found and int(found[2]) + extra * bool(found[1]) != at
            for at, found in enumerate(numbered.values())
        )
        unplaced = [value.sizes[dim] for dim, found in numbered.items() if not found and value.sizes[dim] > 1]
        if moved or len(set(unplaced)) < len(unplaced):
            raise TSMDPError(
                f"the value of {site!r} has the dimensions {value.dims}, which may be transposed. {remedy}"
            )
        indexes = [value.get_index(dim) for dim in value.dims]
    else:
        indexes = value.axes
    orders = [order for axis in known for order in _orders(axis)]
    for labels in indexes[-ndim:]:
        counted = range(len(labels))
        if list(labels) not in (list(counted), [f"{site}[{at}]" for at in counted], *orders):
            raise TSMDPError(
                f"the value of {site!r} has the labels {labels.tolist()!r:.80}, which cannot be matched, since a "
                f"site's entries are numbered from 0. {remedy}"
            )


def _orders(axis: Labels) -> list[list[Any]]:
    members = axis.variables.members if axis.variables else ()
    return [list(axis.names or ()), *(list(variable.levels) for variable in members)]


def _is_titled(labels: pd.Index, axis: Axis) -> bool:
    return bool(dims_of(axis, labels.names))


def _positions(name: str, axis: Labels, labels: pd.Index, fill: Any) -> np.ndarray:
    """Return the index of each label. None may come twice, and without a `fill` none may be missing."""
    if labels.name in {"state", "action"} - {axis.kind.removeprefix("next_"), *axis.titles}:
        raise TSMDPError(
            f"{name} has an entry for each {labels.name}, where it needs one for each {axis.kind}"
        )
    found = axis.positions(name, labels)
    times = np.bincount(found, minlength=axis.size)
    if (bad := (times > 1) | ((times == 0) & (fill is None))).any():
        (at,) = first(bad)
        raise TSMDPError(f"{name} has {'more than one' if times[at] else 'no'} entry for {axis.label(at)}")
    return found


def _aligned_array(name: str, table: xr.DataArray, axes: Sequence[Axis], fill: Any) -> xr.DataArray:
    # An axis that xarray had to name itself stands for the one in its place.
    groups = [dims_of(axis, table.dims) or [f"dim_{at}"] for at, axis in enumerate(axes)]
    if sorted(str(dim) for group in groups for dim in group) != sorted(map(str, table.dims)):
        wanted = tuple(axis if isinstance(axis, str) else axis.kind for axis in axes)
        raise TSMDPError(
            f"{name} has the dimensions {table.dims}, and needs {wanted} in any order. Rename them, select from any "
            "other, or call .to_numpy() on it if it is laid out as the model is"
        )
    order = []
    for axis, dims in zip(axes, groups, strict=True):
        dim = dims[0] if len(dims) == 1 else " ".join(map(str, dims))
        if len(dims) > 1:
            table = table.stack({dim: dims})
        order.append(dim)
        if isinstance(axis, Labels) and (labels := _labels_along(table, dim, axis)) is not None:
            found = _positions(name, axis, labels, fill)
            table = table.reset_index(dim, drop=True) if dim in table.indexes else table
            table = table.assign_coords({dim: found}).reindex({dim: np.arange(axis.size)}, fill_value=fill)
    return table.transpose(*order)


def _labels_along(table: xr.DataArray, dim: Hashable, axis: Labels) -> pd.Index | None:
    """Return the labels of a dimension under the titles of the axis, or None if it has none."""
    own = [title for title, coordinate in table.coords.items() if coordinate.dims == (dim,)]
    if titles := dims_of(axis, [title for title in own if title != dim]) or [dim] * (dim in own):
        columns = pd.DataFrame({title: table[title].to_numpy() for title in titles})
        if axis.kind == "next_state" and titles != [axis.kind]:
            columns = columns.rename(columns=lambda title: title.removeprefix("next_"))
        return columns.set_index(list(columns)).index
    return None

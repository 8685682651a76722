"""Checking a user's `measures=`, and limits on them."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.variables import Variable, Variables
from tsmdp_ppl._model.steps.plain import require_plain_function
from tsmdp_ppl._model.steps.rows import Rows
from tsmdp_ppl._util.checks import first, float_array, read_only
from tsmdp_ppl._util.errors import TSMDPError, unknown


def by_name(measures: Any) -> dict[str, Any]:
    """Return a user's `measures=` as a dict."""
    measures = {} if measures is None else measures
    if not (isinstance(measures, Mapping) and all(isinstance(name, str) and name for name in measures)):
        raise TSMDPError(f'measures must be a dict by name, such as {{"jobs": table}}, not {measures!r:.60}')
    return dict(measures)


@float64
def measure_tables(
    layout: Layout, measures: Mapping[str, Any], rows: Rows | None = None, *, by_slot: bool = False
) -> dict[str, np.ndarray]:
    """Return each measure as a table `[S, A]` or, where `by_slot` allows, as one that broadcasts to `[S, A, K]`.

    `rows` are a step model's. In any other model, a function is given the indices `state` and `action`.
    """
    found = {}
    for name, given in measures.items():
        role, allowed = f"the measure {name!r}", layout.allowed
        if callable(given):
            own = Rows(*((rows.states, rows.actions) if rows else _lone_variables(layout)), allowed)
            table = 1.0 * own.table(role, given)
            require_plain_function(role, given, own)
        else:
            table = float_array(role, layout.in_order(role, given))
        if by_slot and fits_slots(table.shape, layout.shape):
            allowed = allowed[..., None]
        elif name == "reward":
            raise TSMDPError('"reward" is not a measure; choose another name')
        elif table.shape != allowed.shape:
            other = f" or [S, A, K] = {layout.shape}" * by_slot
            raise TSMDPError(f"{role} must have shape [S, A] = {allowed.shape}{other}, not {table.shape}")
        if (bad := allowed & ~np.isfinite(table)).any():
            raise TSMDPError(f"{role} is not finite in {layout.row_label(*first(bad)[:2])}")
        found[name] = read_only(np.nan_to_num(table, copy=False, posinf=0, neginf=0))
    return found


def fits_slots(shape: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    """Tell whether a table of this shape has three axes, and broadcasts to the kernel's."""
    return len(shape) == 3 and all(size in (1, full) for size, full in zip(shape, kernel, strict=True))


def checked_limits(layout: Layout, limits: Any, measures: Collection[str]) -> dict[str, float]:
    """Return a user's `limits=` as a dict, which is empty if there are none."""
    limits = {} if limits is None else limits
    if not isinstance(limits, Mapping):
        raise TSMDPError(f'limits must be a dict by measure, such as {{"jobs": 3}}, not {limits!r:.60}')
    for name, limit in limits.items():
        if not measures:
            raise TSMDPError(
                f"the model has no measure to limit; make {name!r} a deterministic site of its step, or give it "
                "in measures="
            )
        if name not in measures:
            raise unknown("measure", name, measures)
        if isinstance(limit, bool | np.timedelta64) or not (
            isinstance(limit, numbers.Real) and np.isfinite(float(limit))
        ):
            raise TSMDPError(f"the limit on {name!r} must be a finite number, not {limit!r:.60}")
    if limits and layout.length:
        raise TSMDPError(
            f"limits do not work where episodes have a length, as in {layout.criterion}; use a discount or the "
            "long-run average, or take a price for the measure off the reward"
        )
    if limits and layout.policies is not None:
        raise TSMDPError(
            "limits do not work with a restricted policy class; leave out policies=, or keep only those that "
            "tp.evaluate shows to be within the limits"
        )
    return {name: float(limit) for name, limit in limits.items()}


def _lone_variables(layout: Layout) -> tuple[Variables, Variables]:
    states, actions = (
        Variables((Variable(axis.kind, axis.names or range(axis.size)),)) for axis in layout.axes
    )
    return states, actions

"""Forecasts side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._figures import styles
from tsmdp_ppl._util.errors import TSMDPError, unknown

_MOST_MARKED = 30  # steps


def by_name(forecasts: Any) -> dict[str, xr.Dataset]:
    if isinstance(forecasts, xr.Dataset):
        forecasts = {"forecast": forecasts}
    elif isinstance(forecasts, list | tuple):
        forecasts = {f"forecast {number}": one for number, one in enumerate(forecasts, 1)}
    given = list(forecasts.values()) if isinstance(forecasts, Mapping) else []
    if not given or not all(
        isinstance(one, xr.Dataset) and {"draw", "step"} <= set(one.dims) for one in given
    ):
        raise TSMDPError("plots.forecast needs the result of Posterior.forecast, or a dict of them by name")
    return {str(name): one for name, one in forecasts.items()}


def draw(ax: Any, forecasts: Mapping[str, xr.Dataset], variable: str, cumulative: bool) -> list[Any]:
    """Return a line for each forecast."""
    lines = []
    for number, one in enumerate(forecasts.values()):
        known = {"cost": -one["reward"]} if "reward" in one else {}
        known |= {str(name): table for name, table in one.items() if set(table.dims) == {"draw", "step"}}
        if variable not in known:
            raise unknown("quantity", variable, known)
        values, along = (
            known[variable].transpose("draw", "step").to_numpy(),
            one.coords.get("time", one["step"]),
        )
        along = along if along.dims == ("step",) else one["step"]
        values = values.cumsum(axis=1) if cumulative else values
        style = styles.line_style(number) | ({} if len(along) <= _MOST_MARKED else {"marker": ""})
        (line,) = ax.plot(along, values.mean(axis=0), **style)
        band = np.quantile(values, [0.025, 0.975], axis=0, method="inverted_cdf")
        ax.fill_between(along, *band, color=line.get_color(), alpha=0.18, linewidth=0)
        lines.append(line)
    ax.locator_params(axis="x", integer=along.name == "step")
    ax.set_xlabel(along.name)
    ax.set_ylabel(f"{variable} {'so far' if cumulative else 'in each step'}", parse_math=False)
    return lines

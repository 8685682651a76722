"""Runs and sweeps, reshaped into one kind of table."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from tsmdp_ppl._base.errors import TSMDPError, unknown

Results: TypeAlias = xr.Dataset | Sequence[xr.Dataset] | Mapping[str, xr.Dataset] | pd.DataFrame

CURVE_LABELS = {
    "gap_regret": "gap regret",
    "regret": "regret",
    "suboptimal_steps": "suboptimal steps",
    "suboptimal_policy_steps": "steps under a suboptimal policy",
    "epochs": "epochs",
}
_NOT_RESULTS = "the results must come from simulate (one, or a list or dict of them), sweep or load_sweep"
_OF_A_LEARNER = ("learner", "epoch_rule", "learner_options")
FIXED_COLUMNS = (
    "task",
    "model",
    "truth",
    "learner",
    "epoch_rule",
    "seed",
    "time",
    *CURVE_LABELS,
    "final_epochs_cut",
)


def as_table(results: Results, variable: str) -> pd.DataFrame:
    """A sweep's table as it is, or what `simulate` returned as one."""
    if variable not in CURVE_LABELS:
        raise unknown("variable", variable, CURVE_LABELS)
    if not isinstance(results, pd.DataFrame):
        return _gathered(results)
    if not {"task", "learner", "seed", "time", variable} <= set(results):
        raise TSMDPError(_NOT_RESULTS)
    if results.empty:
        raise TSMDPError("there are no results")
    return results


def _gathered(results: Any) -> pd.DataFrame:
    if isinstance(results, Mapping) and not isinstance(results, xr.Dataset):
        named = list(results.items())
    else:
        named = [(None, runs) for runs in (results if isinstance(results, list | tuple) else [results])]
    if not (
        named and all(isinstance(runs, xr.Dataset) and "tsmdp_runs_format" in runs.attrs for _, runs in named)
    ):
        raise TSMDPError(_NOT_RESULTS)
    frames: dict[tuple[str, str], pd.DataFrame] = {}
    horizons: dict[str, int] = {}
    for name, runs in named:
        model, truth, parts = runs.attrs["model"], runs.attrs["truth"], by_learner(runs)
        task = f"{model}, {truth}"
        if horizons.setdefault(task, int(runs["time"].max())) != runs["time"].max():
            raise TSMDPError("the runs end at different times; cut the longer with .sel(time=slice(horizon))")
        for own, part in parts.items():
            label = own if name is None else f"{name}" + f": {own}" * (len(parts) > 1)
            if (task, label) in frames:
                raise TSMDPError(
                    f'two of the runs are of {label}; name them, as in {{"a": runs_a, "b": runs_b}}'
                )
            frames[task, label] = tidy(part).assign(learner=label, task=task, model=model, truth=truth)
    return pd.concat(frames.values())


def varied_options(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name not in FIXED_COLUMNS]


def at_horizon(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["time"].to_numpy() == table.groupby("task")["time"].transform("max").to_numpy()]


def by_learner(runs: xr.Dataset) -> dict[str, xr.Dataset]:
    """Each learner's runs, under a label that names its epoch rule."""
    parts = [runs]
    if "learner" in runs.coords:
        runs = runs if "learner" in runs.dims else runs.expand_dims("learner")
        parts = [_restored(runs.isel(learner=index)) for index in range(runs.sizes["learner"])]
    return {f"{part.attrs['learner']} ({part.attrs['epoch_rule']})": part for part in parts}


def combined(parts: list[xr.Dataset]) -> xr.Dataset:
    """Several learners' runs on one task, along a dimension `learner`. What a learner does not report is NaN."""
    if len(parts) == 1:
        return parts[0]
    runs = xr.concat(
        parts, "learner", data_vars="all", coords="minimal", compat="override", combine_attrs="override"
    )
    runs.attrs = {
        name: value for name, value in runs.attrs.items() if name not in (*_OF_A_LEARNER, "sampler")
    }
    return runs.assign_coords(
        {name: ("learner", [part.attrs[name] for part in parts]) for name in _OF_A_LEARNER}
    )


def _restored(part: xr.Dataset) -> xr.Dataset:
    absent = [name for name, variable in part.items() if variable.isnull().all()]
    return part.drop_vars([*absent, *_OF_A_LEARNER]).assign_attrs(
        {name: part[name].item() for name in _OF_A_LEARNER}
    )


def tidy(runs: xr.Dataset) -> pd.DataFrame:
    """One row for each learner, seed and checkpoint."""
    frames = []
    for run in by_learner(runs).values():
        frame = run[list(CURVE_LABELS)].to_dataframe(["seed", "time"]).reset_index()
        frame.insert(0, "epoch_rule", run.attrs["epoch_rule"])
        frame.insert(0, "learner", run.attrs["learner"])
        frames.append(frame.assign(epochs_cut=frame["seed"].map(run["epochs_cut"].to_series())))
    return pd.concat(frames, ignore_index=True).rename(columns={"epochs_cut": "final_epochs_cut"})


def write_csv(table: pd.DataFrame, path: Any) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    texts = {
        name: table[name].map(as_text) for name in table if not pd.api.types.is_numeric_dtype(table[name])
    }
    table.assign(**texts).rename(columns=as_text).to_csv(path, index=False)

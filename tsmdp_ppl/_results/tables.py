"""Runs and sweeps, reshaped into one kind of table."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from tsmdp_ppl._io.runs_file import CURVES, RUNS_FORMAT
from tsmdp_ppl._io.truths import same_truths, with_truth_ids
from tsmdp_ppl._results.settings import PREFIXES, call_of, joined, options_of
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.files import require_format
from tsmdp_ppl._util.text import escaped

Results: TypeAlias = xr.Dataset | Sequence[xr.Dataset] | Mapping[str, xr.Dataset] | pd.DataFrame

CURVE_LABELS = {
    "gap_regret": "gap regret",
    "regret": "regret",
    "suboptimal_steps": "suboptimal steps",
    "suboptimal_policy_steps": "steps under a suboptimal policy",
    "epochs": "epochs",
    "elapsed": "time elapsed",  # in continuous time only
    "episodes": "episodes",  # in a model with episodes only
}
_OPTIONAL_CURVES = {"elapsed": "in continuous time", "episodes": "with episodes"}
_NOT_RESULTS = "the results must come from simulate (one, or a list or dict of them), sweep or load_sweep"
_OF_A_LEARNER = ("learner", "epoch_rule", "learner_options")
_NUMBERS, _MOST_LISTED = re.compile(r"\[[-+\d.e, \[\]]*\]"), 6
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
    "truth_id",
)


def as_table(results: Results, variable: str) -> pd.DataFrame:
    """Return a sweep's table as it is, or what `simulate` returned as one."""
    if variable not in CURVE_LABELS:
        raise unknown("variable", variable, CURVE_LABELS)
    results = results if isinstance(results, pd.DataFrame) else _gathered(results)
    if variable in _OPTIONAL_CURVES and (variable not in results or results[variable].isna().any()):
        raise TSMDPError(f'only runs {_OPTIONAL_CURVES[variable]} have the curve "{variable}"')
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
    tasks: dict[str, dict[str, xr.Dataset]] = {}
    for name, runs in named:
        _require_runs(runs, "a run")
        parts = by_learner(runs)
        for own, part in parts.items():
            part = with_truth_ids(part)
            task = tasks.setdefault(_task_of(part, tasks), {})
            label = own if name is None else f"{name}" + f": {own}" * (len(parts) > 1)
            if label in task and task[label].attrs["model"] != part.attrs["model"]:
                label += f" on {part.attrs['model']}"
            if label in task:
                raise TSMDPError(
                    f'two of the runs are of {label}; name them, as in {{"a": runs_a, "b": runs_b}}'
                )
            task[label] = part
    tables, late = [], any("delay" in runs.attrs for _, runs in named)
    for title, parts in tasks.items():
        for label, part in parts.items():
            labels = {"task": title, "model": call_of(part.attrs["model"])[0], "truth": part.attrs["truth"]}
            labels |= {"delay": part.attrs.get("delay", 0)} if late else {}
            tables.append((tidy(part).assign(learner=label, **labels), part))
    return joined(tables)


def _task_of(runs: xr.Dataset, tasks: dict[str, dict[str, xr.Dataset]]) -> str:
    """Return the name of the task that was played in the same truths, or else a new name."""
    name = ", ".join(runs.attrs[part] for part in ("model", "criterion", "truth") if part in runs.attrs)
    for task, members in tasks.items():
        if all(same_truths(runs, other) for other in members.values()):
            if next(iter(members.values()))["time"].max() == runs["time"].max():
                return task
            if task == name:
                raise TSMDPError(
                    "the runs end at different times; cut the longer with .sel(time=slice(horizon))"
                )
    numbered = (f"{name} ({number})" for number in range(2, len(tasks) + 2))
    return next(task for task in (name, *numbered) if task not in tasks)


def _require_runs(runs: xr.Dataset, source: object) -> None:
    require_format(source, runs.attrs["tsmdp_runs_format"], RUNS_FORMAT)
    present = {*runs.variables, *runs.attrs}
    for name in ("seed", "time", *CURVES, "epochs_cut", "learner", "epoch_rule", "model", "truth"):
        if name not in present:
            raise TSMDPError(f"{source} lacks {name!r}; {_NOT_RESULTS}")
    if runs.sizes.get("seed", 1) < (asked := runs.attrs.get("seeds_asked_for", 0)):
        raise TSMDPError(
            f"{source} holds only the first of {asked:,} seeds to finish, which are not typical; run the others, "
            'and join the two with xarray.concat([others, these], "seed")'
        )


def read_runs(file: Any, source: object, otherwise: str) -> xr.Dataset:
    """Read a runs.nc. The error names its `source`, and says `otherwise`."""
    try:
        runs = xr.load_dataset(file, engine="h5netcdf")
        runs.attrs["tsmdp_runs_format"]
    # Damage surfaces as whatever HDF5, h5netcdf or xarray trips over first.
    except Exception as error:
        raise TSMDPError(f"{source} {otherwise}") from error
    _require_runs(runs, source)
    return runs


def varied_options(table: pd.DataFrame) -> list[str]:
    """Return the names of those that a sweep was told to vary."""
    return [name for name in table if name not in FIXED_COLUMNS and not str(name).startswith(PREFIXES)]


def short_titles(tasks: Iterable[Any]) -> dict[Any, str]:
    """Return a distinct heading for each task, in which a long list of numbers is only counted."""

    def counted(numbers: re.Match[str]) -> str:
        size = numbers[0].count(",") + 1
        return numbers[0] if size <= _MOST_LISTED else f"[{size:,} numbers]"

    titles = {task: _NUMBERS.sub(counted, str(task)) for task in tasks}
    alike = collections.Counter(titles.values())
    return {
        task: title + f" (task {number})" * (alike[title] > 1)
        for number, (task, title) in enumerate(titles.items(), 1)
    }


def at_horizon(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["time"].to_numpy() == table.groupby("task")["time"].transform("max").to_numpy()]


def by_learner(runs: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return each learner's runs, under a label that names its epoch rule."""
    parts = [runs]
    if "learner" in runs.coords:
        runs = runs if "learner" in runs.dims else runs.expand_dims("learner")
        parts = [_restored(runs.isel(learner=index)) for index in range(runs.sizes["learner"])]
    return {
        learner_label(part.attrs["learner"], options_of(part), part.attrs.get("delay")): part
        for part in parts
    }


def learner_label(name: str, settings: Mapping[str, Any], delay: int | None = None) -> str:
    half_life = settings.get("half_life") if name == "TSMDP" else None
    draws = name == "InformationDirected" and settings.get("draws", 16) != 16 and f"{settings['draws']} draws"
    parts = settings["epochs"], draws, half_life and f"half-life {half_life:g}", delay and f"delay {delay}"
    return f"{name} ({', '.join(str(part) for part in parts if part)})"


def combined(parts: list[xr.Dataset]) -> xr.Dataset:
    """Join several learners' runs on one task along a dimension `learner`. What one does not report is NaN."""
    if len(parts) == 1:
        return parts[0]
    runs = xr.concat(
        parts,
        "learner",
        data_vars="all",
        coords="minimal",
        compat="override",
        combine_attrs="override",
        join="outer",
        fill_value={"truth_id": ""},
    )
    runs.attrs = {
        name: value for name, value in runs.attrs.items() if name not in (*_OF_A_LEARNER, "sampler")
    }
    return runs.assign_coords(
        {name: ("learner", [part.attrs[name] for part in parts]) for name in _OF_A_LEARNER}
    )


def _restored(part: xr.Dataset) -> xr.Dataset:
    absent = [name for name, variable in part.items() if variable.isnull().all()]
    # A learner that was interrupted has fewer seeds.
    finished = part.dropna("seed", subset=["epochs_cut"])
    return finished.drop_vars([*absent, *_OF_A_LEARNER]).assign_attrs(
        {name: part[name].item() for name in _OF_A_LEARNER}
    )


def tidy(runs: xr.Dataset) -> pd.DataFrame:
    """Return one row for each learner, seed and checkpoint."""
    frames = []
    for run in by_learner(runs).values():
        frame = (
            run[[name for name in CURVE_LABELS if name in run]].to_dataframe(["seed", "time"]).reset_index()
        )
        frame.insert(0, "epoch_rule", run.attrs["epoch_rule"])
        frame.insert(0, "learner", run.attrs["learner"])
        by_seed = with_truth_ids(run)[["epochs_cut", "truth_id"]]
        frames.append(
            frame.assign(
                **{str(name): frame["seed"].map(column.to_series()) for name, column in by_seed.items()}
            )
        )
    return pd.concat(frames, ignore_index=True).rename(columns={"epochs_cut": "final_epochs_cut"})


def write_csv(table: pd.DataFrame, path: Any) -> None:
    """Write to a path or a stream. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return escaped(cell) if isinstance(cell, str) else cell

    texts = {
        name: table[name].map(as_text) for name in table if not pd.api.types.is_numeric_dtype(table[name])
    }
    # pandas would write the system's line end, which a stream then translates a second time.
    table.assign(**texts).rename(columns=as_text).to_csv(path, index=False, lineterminator="\n")


def write_netcdf(data: xr.Dataset | xr.DataTree, path: Path, encoding: Any = None) -> None:
    """Build the file in memory, since HDF5 crashes the process if one of its own writes fails."""
    # The view is released at once, since Python 3.13 complains if it is left in a traceback.
    with data.to_netcdf(engine="h5netcdf", encoding=encoding) as content, path.open("wb") as file:
        file.write(content)

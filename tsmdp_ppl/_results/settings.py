"""What differs between some runs, as columns: a model's arguments, a truth's sites and a learner's options."""

import ast
import collections
import json
from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

PREFIXES = ("model.", "truth.", "learner.")


def joined(parts: Sequence[tuple[pd.DataFrame, xr.Dataset]]) -> pd.DataFrame:
    """Join the tables of some runs, each of one task and learner, with a column for each setting that is varied.

    It is varied if it differs between the tasks of one model, or between one task's learners of one class.
    """
    settings, kinds = [_settings(table, runs) for table, runs in parts], collections.defaultdict(list)
    for own in settings:
        for owner, found in own.items():
            kinds[owner].append(set(found.items()))
    varied = {name for sets in kinds.values() for name, _ in set.union(*sets) - set.intersection(*sets)}
    tables = []
    for (table, _), own in zip(parts, settings, strict=True):
        # What a sweep was told to vary has a column already.
        wanted = varied - {f"model.{name}" for name in table}
        tables.append(table.assign(**{n: found[n] for found in own.values() for n in found if n in wanted}))
    return pd.concat(tables, ignore_index=True)


def call_of(model: str) -> tuple[str, dict[str, Any]]:
    """Split a name such as `queue(capacity=50)` into the function's name and its arguments, if it has that form."""
    try:
        match ast.parse(model, mode="eval").body:
            case ast.Call(func=ast.Name(id=name), args=[], keywords=arguments):
                return name, {str(one.arg): ast.literal_eval(one.value) for one in arguments}
    except (SyntaxError, ValueError, TypeError):
        pass
    return model, {}


def options_of(runs: xr.Dataset) -> dict[str, Any]:
    """Return the options of the runs' learner."""
    return json.loads(runs.attrs.get("learner_options", "{}")) | {"epochs": runs.attrs["epoch_rule"]}


def _settings(table: pd.DataFrame, runs: xr.Dataset) -> dict[tuple[str, ...], dict[str, Any]]:
    """Return the settings by whose they are. Of a truth, only the sites that are one number count."""
    (model, arguments), stated = call_of(runs.attrs["model"]), runs.attrs["truth"]
    truth = json.loads(stated) if stated.startswith("{") else {}
    of_model = {f"model.{name}": value for name, value in arguments.items()}
    of_model |= {f"truth.{site}": value for site, value in truth.items() if isinstance(value, int | float)}
    found = {
        (model,): of_model,
        (runs.attrs["learner"], *table["task"][:1]): {
            f"learner.{name}": value for name, value in options_of(runs).items()
        },
    }
    return {owner: {name: _cell(value) for name, value in own.items()} for owner, own in found.items()}


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float | str) else str(value)

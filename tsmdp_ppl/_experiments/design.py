"""An experiment's description, expanded into cells: one model, truth and learner each."""

import itertools
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._base.checks import whole_number
from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._drivers.simulation import checked_seeds
from tsmdp_ppl._experiments.names import named_family, named_learner, spec_label
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._reports.tables import FIXED_COLUMNS

_ANY = object
_EXPERIMENT = {"horizon": _ANY, "seeds": _ANY, "tasks": list, "learners": list}
_TASK = {"model": _ANY, "label": str, "options": Mapping, "vary": Mapping, "grid": Mapping, "truths": list}
_LEARNER = {"name": _ANY, "label": str, "options": Mapping}


class Cell(NamedTuple):
    labels: dict[str, Any]  # its rows' columns: task, model, truth, learner and each varied option
    learner: Learner
    truth: dict[str, Any] | None  # None for a draw from the prior
    horizon: int

    @property
    def title(self) -> str:
        return f"{self.labels['learner']} on {self.labels['task']}"


def expand(experiment: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[list[Cell], list[int]]:
    """Every cell, built and checked, and the seeds."""
    folder = Path()
    if not isinstance(experiment, Mapping):
        folder, experiment = Path(experiment).parent, _read(Path(experiment))
    _check("the experiment", experiment, _EXPERIMENT, required=list(_EXPERIMENT))
    for kind, keys in {"tasks": _TASK, "learners": _LEARNER}.items():
        for entry in experiment[kind]:
            _check(f"[[{kind}]]", entry, keys, required=list(keys)[:1])
    horizon, seeds = (
        whole_number("horizon", experiment["horizon"], low=1),
        checked_seeds(experiment["seeds"], 2000),
    )

    cells = [
        cell for task in experiment["tasks"] for cell in _cells(task, experiment["learners"], horizon, folder)
    ]
    titles: set[str] = set()
    for cell in cells:
        if cell.title in titles:
            raise TSMDPError(
                f"the experiment has {cell.title} twice; give the tasks or learners different labels"
            )
        titles.add(cell.title)
    return cells, seeds


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        return tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except (OSError, ValueError) as error:
        raise TSMDPError(f"{path} cannot be read as TOML: {error}") from None


def _check(where: str, entry: Any, keys: Mapping[str, Any], required: list[str]) -> None:
    if not isinstance(entry, Mapping):
        raise TSMDPError(f"{where} must be a table of keys, not {entry!r}")
    for key, value in entry.items():
        if key not in keys:
            raise unknown(f"key in {where}:", key, keys)
        if not isinstance(value, keys[key]) or (keys[key] is list and not value):
            wanted = {list: "a list of tables", Mapping: "a table", str: "text"}[keys[key]]
            raise TSMDPError(f"{key} in {where} must be {wanted}, not {value!r}")
    for key in required:
        if key not in entry:
            raise TSMDPError(f"{where} needs the key {key!r}")


def _cells(task: Mapping[str, Any], learners: list[Any], horizon: int, folder: Path) -> Iterator[Cell]:
    model, options, vary = (
        task.get("label", spec_label(task["model"])),
        task.get("options", {}),
        task.get("vary", {}),
    )
    for name, values in vary.items():
        if not isinstance(values, list) or not values:
            raise TSMDPError(f"vary.{name} must be a list of values, not {values!r}")
        if name in (*options, *FIXED_COLUMNS):
            raise TSMDPError(f"vary.{name} is also in options, or is the name of a result's column")
    for values in itertools.product(*vary.values()):
        varied = dict(zip(vary, values, strict=True))
        mdp = named_family(task["model"], {**options, **varied}, dict(task.get("grid", {})), folder)
        for given in task.get("truths", [None]):
            if not isinstance(given, Mapping | None):
                raise TSMDPError(f"each of truths must be a table of site values, not {given!r}")
            truth = None if given is None else mdp.at(**given)
            plain = None if given is None else {site: np.asarray(given[site]).tolist() for site in mdp.sites}
            stated = "from the prior" if plain is None else _pairs(plain)
            columns = {
                name: np.asarray(value).item() if np.ndim(value) == 0 else str(value)
                for name, value in varied.items()
            }
            labels = {
                "task": ", ".join(filter(None, [model, _pairs(varied), stated])),
                "model": model,
                "truth": stated,
            }
            for entry in learners:
                learner = named_learner(entry["name"], mdp, truth, dict(entry.get("options", {})), folder)
                label = entry.get("label", f"{type(learner).__name__} ({learner._rule!r})")
                yield Cell(labels | {"learner": label} | columns, learner, plain, horizon)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())

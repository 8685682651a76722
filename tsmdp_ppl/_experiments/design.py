"""An experiment's description, expanded into cells: one model, truth and learner each."""

import itertools
import math
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._experiments import truths
from tsmdp_ppl._experiments.names import named_family, named_learner, spec_label, truth_family, under
from tsmdp_ppl._learners.base import Learner, settings_of
from tsmdp_ppl._learners.identity import as_stored
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._results.tables import FIXED_COLUMNS, learner_label
from tsmdp_ppl._run.scenario import make_scenario
from tsmdp_ppl._run.simulation import MAX_HORIZON, checked_seeds
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.files import as_path

_MAX_CELLS = 100_000
_ANY = object
_EXPERIMENT = {"horizon": _ANY, "seeds": _ANY, "tasks": list, "learners": list}
_TASK = {"model": _ANY, "label": str, "options": Mapping, "vary": Mapping, "grid": Mapping, "truths": list}
_OF_THE_CRITERION = ("discount", "episode_length")
_TASK |= dict.fromkeys((*_OF_THE_CRITERION, "truth_model", "delay"), _ANY)
_TASK |= {"truth_options": Mapping, "learners": list}
_LEARNER = {"name": _ANY, "label": str, "options": Mapping}


class Cell(NamedTuple):
    labels: dict[str, Any]  # its rows' columns: task, model, truth, learner and each varied option
    learner: Learner
    truth: truths.Stated
    horizon: int
    truth_model: ParametricMDP | None = None  # if it is not the learner's
    delay: int = 0

    @property
    def title(self) -> str:
        return f"{self.labels['learner']} on {self.labels['task']}"


def expand(
    experiment: str | os.PathLike[str] | Mapping[str, Any], guarded: Collection[str]
) -> tuple[list[Cell], list[int]]:
    """Every cell, built and checked, and the seeds. `guarded` names the learners whose default rule is that one."""
    folder = Path()
    if not isinstance(experiment, Mapping):
        folder, experiment = as_path(experiment).parent, _read(as_path(experiment))
    _check("the experiment", experiment, _EXPERIMENT, required=list(_EXPERIMENT))
    for kind, keys in {"tasks": _TASK, "learners": _LEARNER}.items():
        for entry in experiment[kind]:
            _check(f"[[{kind}]]", entry, keys, required=list(keys)[:1])
    horizon, seeds = (
        whole_number("horizon", experiment["horizon"], low=1, high=MAX_HORIZON),
        checked_seeds(experiment["seeds"], 2000),
    )

    cells = [
        cell
        for task in experiment["tasks"]
        for cell in _cells(task, experiment["learners"], horizon, folder, guarded)
    ]
    titles: set[str] = set()
    for cell in cells:
        if cell.title in titles:
            raise TSMDPError(
                f"the experiment has {cell.title} twice; give the tasks or learners different labels, "
                "or, if two learners are meant to differ in their epochs, name the rule of each"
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
            wanted = {
                list: "a list of names" if key == "learners" and "model" in keys else "a list of tables",
                Mapping: "a table",
                str: "text",
            }[keys[key]]
            raise TSMDPError(f"{key} in {where} must be {wanted}, not {value!r}")
    for key in required:
        if key not in entry:
            raise TSMDPError(f"{where} needs the key {key!r}")


def _cells(
    task: Mapping[str, Any], learners: list[Any], horizon: int, folder: Path, guarded: Collection[str]
) -> Iterator[Cell]:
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
    delays = task.get("delay", 0)
    if "delay" in task and "delay" in vary:
        raise TSMDPError(
            "the task has a delay, and also varies a model's option of that name; rename the option"
        )
    delays = [
        whole_number("delay", delay)
        for delay in (delays if isinstance(delays, list) and delays else [delays])
    ]
    learners = _chosen(learners, task.get("learners"))
    size = math.prod(map(len, vary.values())) * len(task.get("truths", [None])) * len(delays) * len(learners)
    if size > _MAX_CELLS:
        raise TSMDPError(
            f"the task {model} has {size:,} combinations, and the limit is {_MAX_CELLS:,}; vary less"
        )
    for values in itertools.product(*vary.values()):
        varied = dict(zip(vary, values, strict=True))
        mdp = named_family(task["model"], {**options, **varied}, dict(task.get("grid", {})), folder)
        mdp = under(mdp, *map(task.get, _OF_THE_CRITERION))
        other = None
        if "truth_model" in task or "truth_options" in task:
            own = {} if "truth_model" in task else {**options, **varied}
            spec, changed = task.get("truth_model", task["model"]), dict(task.get("truth_options", {}))
            other = truth_family(mdp, spec, own | changed, folder)
        columns = {
            name: np.asarray(value).item() if np.ndim(value) == 0 else str(value)
            for name, value in varied.items()
        }
        for given, delay in itertools.product(task.get("truths", [None]), delays):
            stated, late = (
                truths.checked(other or mdp, given, horizon),
                {"delay": delay} if "delay" in task else {},
            )
            truth, text = (
                truths.built(other or mdp, stated),
                _truth_text(stated) + (f" of {other.name}" if other else ""),
            )
            title = ", ".join(filter(None, [model, _pairs(varied | late), text]))
            labels = {"task": title, "model": model, "truth": text}
            for entry in learners:
                learner = named_learner(entry["name"], mdp, truth, dict(entry.get("options", {})), folder)
                learner = as_stored(learner, type(learner).__name__ in guarded)
                # A learner that takes no delay is refused now.
                make_scenario(learner, truth, horizon, delay)
                label = entry.get("label", learner_label(type(learner).__name__, settings_of(learner)))
                yield Cell(
                    labels | {"learner": label} | columns | late, learner, stated, horizon, other, delay
                )


def _chosen(learners: list[Any], wanted: list[Any] | None) -> list[Any]:
    """Those that a task asks for, by label or by name."""
    names = [{spec_label(entry["name"]), entry.get("label")} - {None} for entry in learners]
    for name in wanted or ():
        if not any(str(name) in own for own in names):
            raise unknown("learner of the experiment:", str(name), sorted(set().union(*names)))
    return [entry for entry, own in zip(learners, names, strict=True) if wanted is None or own & set(wanted)]


def _truth_text(stated: truths.Stated) -> str:
    if stated is None:
        return "from the prior"
    if truths.is_changing(stated):
        return "; ".join(f"at {time}: {_truth_text(one)}" for time, one in stated.items())
    return _pairs(stated)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())

"""The dataset that `simulate` returns. docs/formats.md describes it."""

import importlib.metadata
import json
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from tsmdp_ppl._base.layout import Layout
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.version import VERSION
from tsmdp_ppl._drivers.world import SCORES
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._model.identity import description

RUNS_FORMAT = 1
CURVES = (*SCORES, "epochs")


class Outcome(NamedTuple):
    """One seed's run."""

    records: np.ndarray  # [T, 5] CURVES at each checkpoint
    counts: np.ndarray  # [S, A, K]
    rewards: Any  # [S, A, 3], or None
    numbers: dict[str, Any]


def as_dataset(
    learner: Learner,
    truths: list[MDP],
    drawn: bool,
    seeds: list[int],
    times: np.ndarray,
    outcomes: list[Outcome],
) -> xr.Dataset:
    layout = learner.mdp._layout
    records = np.stack([outcome.records for outcome in outcomes])
    variables: dict[str, Any] = {
        name: (("seed", "time"), records[..., index].astype(float if "regret" in name else np.int64))
        for index, name in enumerate(CURVES)
    }
    variables["counts"] = (("seed", *count_dims(layout)), np.stack([outcome.counts for outcome in outcomes]))
    if outcomes[0].rewards is not None:
        dims = ("seed", "state", "action", "statistic")
        variables["reward_statistics"] = (dims, np.stack([outcome.rewards for outcome in outcomes]))
    for name in outcomes[0].numbers:
        variables[name] = ("seed", [outcome.numbers[name] for outcome in outcomes])

    parameters = truths[0].parameters
    for site, value in (parameters or {}).items():
        axes = ("seed", *(f"{site}_dim_{axis}" for axis in range(value.ndim)))
        variables[f"true_{site}"] = (axes, np.stack([(truth._parameters or {})[site] for truth in truths]))
    if drawn:
        truth = "prior"
    elif parameters is not None and truths[0]._layout is layout:
        truth = json.dumps({site: value.tolist() for site, value in parameters.items()})
    else:
        truth = "tables"
        variables |= _truth_tables(truths[0])

    settings = learner._settings()
    attributes = {
        "tsmdp_runs_format": RUNS_FORMAT,
        "learner": type(learner).__name__,
        "epoch_rule": settings["epochs"],
        **({"sampler": settings["sampler"]} if "sampler" in settings else {}),
        "learner_options": json.dumps(settings, default=repr),
        "truth": truth,
        "horizon": int(times[-1]),
        **description(learner.mdp),
        "versions": json.dumps(versions()),
    }
    return xr.Dataset(variables, {"seed": seeds, "time": times, **count_coords(layout)}, attributes)


def count_dims(layout: Layout) -> tuple[str, str, str]:
    return "state", "action", "next_state" if layout.dense else "slot"


def count_coords(layout: Layout) -> dict[str, Any]:
    states = list(layout.state_names or range(layout.shape[0]))
    coords: dict[str, Any] = {"state": states, "action": list(layout.action_names or range(layout.shape[1]))}
    return coords | {"next_state": states if layout.dense else (count_dims(layout), layout.next_states)}


def versions() -> dict[str, str]:
    others = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpyro", "numpy")}
    return {"tsmdp_ppl": VERSION, **others}


def _truth_tables(truth: MDP) -> dict[str, Any]:
    rows, slots = ("state", "action"), ("state", "action", "truth_slot")
    noise = truth.reward_noise
    tables = {
        "truth_probs": (slots, truth.probs),
        "truth_next_states": (slots, np.array(truth.next_states)),
        "truth_rewards": (rows, truth.rewards),
        "truth_reward_noise": ((), noise) if isinstance(noise, str) else (rows, noise),
        "truth_allowed": (rows, truth.allowed),
    }
    return (
        tables
        if truth.policies is None
        else tables | {"truth_policies": (("policy", "state"), truth.policies)}
    )

"""The dataset that `simulate` returns. docs/formats.md describes it."""

import importlib.metadata
import json
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._io.truths import changing_id
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import slot_coords
from tsmdp_ppl._learners.base import Learner, settings_of
from tsmdp_ppl._learners.identity import options_text
from tsmdp_ppl._model.identity import description
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._util.text import variable_names
from tsmdp_ppl._util.version import VERSION

RUNS_FORMAT = 2
CURVES = ("regret", "suboptimal_steps", "gap_regret", "suboptimal_policy_steps", "epochs")
_REAL_CURVES = ("regret", "gap_regret", "elapsed")


class Outcome(NamedTuple):
    """One seed's run."""

    seed: int
    gains: np.ndarray  # each phase's optimal gain, or optimal value
    records: np.ndarray  # [T, ...] the curves at each checkpoint
    history: History
    numbers: dict[str, Any]


def curves_of(layout: Layout) -> tuple[str, ...]:
    return CURVES + ("elapsed",) * layout.timed + ("episodes",) * layout.episodic


def as_dataset(
    learner: Learner,
    truths: list[tuple[MDP, ...]],
    stated: str,
    starts: tuple[int, ...],
    times: np.ndarray,
    outcomes: list[Outcome],
) -> xr.Dataset:
    """`truths` are by outcome and phase, and the phases begin at the times `starts`."""
    layout = layout_of(learner.mdp)
    records = np.stack([outcome.records for outcome in outcomes])
    variables: dict[str, Any] = {
        name: (("seed", "time"), records[..., index].astype(float if name in _REAL_CURVES else np.int64))
        for index, name in enumerate(curves_of(layout))
    }
    history = jax.tree.map(lambda *tables: np.stack(tables), *(outcome.history for outcome in outcomes))
    variables["counts"] = (("seed", *count_dims(layout)), history.counts)
    if history.rewards is not None:
        variables["reward_statistics"] = (("seed", "state", "action", "statistic"), history.rewards)
    if history.times is not None:
        variables["times"] = (("seed", "state", "action"), history.times)
    gains, optimum = np.stack([outcome.gains for outcome in outcomes]), f"optimal_{measure(layout.criterion)}"
    # A matrix product would round a seed's mean differently beside other seeds.
    variables[optimum] = ("seed", (gains * (np.diff([*starts, times[-1]]) / times[-1])).sum(axis=1))
    for name in outcomes[0].numbers:
        variables[name] = ("seed", [outcome.numbers[name] for outcome in outcomes])

    ids = {own: changing_id(own, starts) for own in set(truths)}
    variables["truth_id"] = ("seed", [ids[own] for own in truths])
    variables |= _true_parameters(truths)
    if len(starts) > 1:
        variables |= {"phase": ("phase", list(starts)), f"phase_{optimum}": (("seed", "phase"), gains)}
    elif stated == "tables":
        variables |= _truth_tables(truths[0][0])

    settings = settings_of(learner)
    attributes = {
        "tsmdp_runs_format": RUNS_FORMAT,
        "learner": type(learner).__name__,
        "epoch_rule": settings["epochs"],
        **({"sampler": settings["sampler"]} if "sampler" in settings else {}),
        "learner_options": options_text(learner),
        "truth": stated,
        "horizon": int(times[-1]),
        **description(family_of(learner.mdp)),
        "versions": json.dumps(versions()),
    }
    return xr.Dataset(
        variables,
        {"seed": [outcome.seed for outcome in outcomes], "time": times, **count_coords(layout)},
        attributes,
    )


def count_dims(layout: Layout) -> tuple[str, str, str]:
    return "state", "action", "next_state" if layout.dense else "slot"


def count_coords(layout: Layout) -> dict[str, Any]:
    states = list(layout.state_names or range(layout.shape[0]))
    coords: dict[str, Any] = {"state": states, "action": list(layout.action_names or range(layout.shape[1]))}
    if layout.dense:
        return coords | {"next_state": states}
    return coords | {name: (count_dims(layout), table) for name, table in slot_coords(layout).items()}


def versions() -> dict[str, str]:
    others = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpyro", "numpy")}
    return {"tsmdp_ppl": VERSION, **others}


def _true_parameters(truths: list[tuple[MDP, ...]]) -> dict[str, Any]:
    """The sites that every phase's truth has, in the same shape."""
    found, (first, *later) = {}, [truth.parameters or {} for truth in truths[0]]
    for site, name in variable_names(first).items():
        if all(site in other and other[site].shape == first[site].shape for other in later):
            values = np.array([[(truth.parameters or {})[site] for truth in own] for own in truths])
            axes = [f"{name}_dim_{axis}" for axis in range(first[site].ndim)]
            found[f"true_{name}"] = (
                (("seed", "phase", *axes), values) if later else (("seed", *axes), values[:, 0])
            )
    return found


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
    for name, table in list(slot_coords(layout_of(truth)).items())[1:]:
        tables[f"truth_{name}"] = slots, table
    if truth.rates is not None:
        tables["truth_rates"] = rows, truth.rates
    return (
        tables
        if truth.policies is None
        else tables | {"truth_policies": (("policy", "state"), truth.policies)}
    )

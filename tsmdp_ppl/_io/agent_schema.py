"""The name under which each part of an agent's state is stored. docs/formats.md lists them.

The names are the format, and the fields are not: renaming a field changes only a key of `_SCHEMA`.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import all_leaves

from tsmdp_ppl._learners import optimism, policy_ucb, psrl
from tsmdp_ppl._learners.drawing import Drawn
from tsmdp_ppl._learners.state import AgentState, Clock
from tsmdp_ppl._model.data import History, Step
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._planning.members import Plan
from tsmdp_ppl._sampling.forgetting import Faded
from tsmdp_ppl._sampling.mixture import Mixture
from tsmdp_ppl._sampling.modes import Mode
from tsmdp_ppl._sampling.moves import Report
from tsmdp_ppl._sampling.nuts import Chain, Health
from tsmdp_ppl._sampling.sampler import SamplerState


def _names(alike: str, **other: str) -> dict[str, str]:
    """By field: those that are stored under the same word, and the others. An empty name adds no level."""
    return {name: name for name in alike.split()} | other


_SCHEMA: dict[type, dict[str, str]] = {
    AgentState: _names("memory policy history visits_before clock key unverified_plans delayed"),
    History: _names("counts visits rewards times"),
    Step: _names("state action slot next_state reward duration"),
    Clock: _names("time epochs length previous_length longest_length cut ended stage episodes"),
    Drawn: _names("faded", sampler="", plan=""),
    Faded: _names("history row_times time read_at"),
    SamplerState: _names("fault", kept="posterior", last="theta"),
    Plan: _names("policy gain verified"),
    Point: _names("free discrete"),
    Chain: _names("point step_size expected visited last health", mixture="atlas"),
    Mixture: _names("size counts centre_potentials leverage searched_at remembered", modes="patches"),
    Mode: _names("centre discrete scale unscale log_volume energy"),
    Report: _names("acceptance diverged leapfrogs energy potential", mode="patch"),
    Health: _names(
        "transitions acceptance leapfrogs divergences deepest_trees retunings repairs stuck_draws disagreements"
    ),
    psrl.State: _names("rewards", plan=""),
    optimism.State: _names("values rewards", plan=""),
    policy_ucb.State: _names("arm pulls steps earned pulled rewards"),
}


def named(agent: AgentState) -> dict[str, np.ndarray]:
    """Its arrays, in the order of `jax.tree.leaves`. A user's own state is named by its place."""
    return {name: np.asarray(node) for name, node in _walk(agent) if all_leaves([node])}


def from_version_1(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 1 counted unverified plans in each learner's state, and its log weights had no checksum."""
    fresh = named(blank)
    counters = [
        count for name, count in arrays.items() if name.endswith(".unverified_plans") and name not in fresh
    ]
    arrays = arrays | {"unverified_plans": np.array(sum(counters) if counters else -1)}
    for name, node in _walk(blank):
        if isinstance(node, Plan):
            arrays = {f"{name}.{part}": fresh[f"{name}.{part}"] for part in _SCHEMA[Plan].values()} | arrays
        if isinstance(node, SamplerState) and not isinstance(node.last, Point):
            # From a blank start, the weights are worked out again at the next draw.
            arrays[f"{name}.posterior"] = node.kept
    return arrays


def _walk(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    yield name, node
    if not all_leaves([node]):
        ours = type(node).__module__.startswith("tsmdp_ppl.")
        for (key,), child in jax.tree.leaves_with_path(node, lambda other: other is not node):
            part = _SCHEMA[type(node)][key.name] if ours else jax.tree_util.keystr((key,), simple=True)
            yield from _walk(child, f"{name}.{part}" if name and (part or not ours) else name or part)

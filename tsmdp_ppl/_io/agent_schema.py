"""The name under which each part of an agent's state is stored. docs/formats.md lists them.

The names are the format, and the fields are not: renaming a field changes only a key of `_SCHEMA`.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.tree_util import all_leaves

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.records import Records, Spans
from tsmdp_ppl._learners import optimism, policy_ucb, psrl
from tsmdp_ppl._learners.clock import Clock
from tsmdp_ppl._learners.drawing import Drawn
from tsmdp_ppl._learners.state import AgentState
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._sampling.base import Health, Info, Report, SamplerState
from tsmdp_ppl._sampling.chart import Pull
from tsmdp_ppl._sampling.forgetting import Faded
from tsmdp_ppl._sampling.gaussians import Mode, Strides
from tsmdp_ppl._sampling.mixture import Mixture
from tsmdp_ppl._sampling.nuts import Chain
from tsmdp_ppl._sampling.tuning import Tuning


def _names(alike: str, **other: str) -> dict[str, str]:
    """By field: those that are stored under the same word, and the others. An empty name adds no level."""
    return {name: name for name in alike.split()} | other


_SCHEMA: dict[type, dict[str, str]] = {
    AgentState: _names("memory policy history visits_before clock key"),
    History: _names("counts visits rewards times spans"),
    Spans: _names("watched routes", records=""),
    Records: _names("state action next_state seen later length exact since times"),
    Step: _names("state action slot next_state reward duration"),
    Clock: _names("time epochs length previous_length longest_length cut ended stage episodes"),
    Drawn: _names("faded", sampler=""),
    Faded: _names("history row_times time read_at"),
    SamplerState: _names("", kept="posterior", last="theta", info=""),
    Info: _names("fault", health="posterior.health", report="posterior.last"),
    Plan: _names("policy gain verified gaps"),
    Point: _names("free discrete"),
    Chain: _names("point expected visited", mixture="atlas", tuning=""),
    Tuning: _names("step_size caution strides strain"),
    Strides: _names("shared own"),
    Pull: _names("precision mean"),
    Mixture: _names(
        "size evidence centre_potentials leverage searched_at spanned pull remembered", modes="patches"
    ),
    Mode: _names("centre discrete scale unscale widths log_volume energy"),
    Report: _names("acceptance diverged leapfrogs energy potential step_size", mode="patch"),
    Health: _names(
        "transitions acceptance leapfrogs divergences deepest_trees retunings repairs stuck_draws disagreements"
    ),
    psrl.State: _names("rewards"),
    optimism.State: _names("values rewards"),
    policy_ucb.State: _names("arm pulls steps earned pulled rewards"),
}


def named(agent: AgentState) -> dict[str, np.ndarray]:
    """Its arrays, in the order of `jax.tree.leaves`. A user's own state is named by its place.

    Spans are stored without their routes, which follow from the model.
    """
    if (spans := agent.history.spans) is not None:
        agent = agent._replace(history=agent.history._replace(spans=Spans(spans.listed, spans.watched)))
    return {name: np.asarray(node) for name, node in _walk(agent) if all_leaves([node])}


def stored_history(arrays: dict[str, np.ndarray], name: str) -> History:
    """Return the history that is stored under this name. It raises a KeyError if part of its spans is missing."""
    spans = None
    if any(key.startswith(f"{name}.spans.") for key in arrays):
        records = Records._make(
            arrays[f"{name}.spans.{_SCHEMA[Records][field]}"] for field in Records._fields
        )
        spans = Spans(records, arrays[f"{name}.spans.watched"])
    return History._make(
        [*(arrays.get(f"{name}.{_SCHEMA[History][field]}") for field in History._fields[:-1]), spans]
    )


def _from_version_1(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 1 counted unverified plans in each learner's state, and its log weights had no checksum."""
    fresh = named(blank)
    counters = [
        count for name, count in arrays.items() if name.endswith(".unverified_plans") and name not in fresh
    ]
    arrays = arrays | {"unverified_plans": np.array(sum(counters) if counters else -1)}
    for name, node in _walk(blank):
        if isinstance(node, Plan):
            arrays = {f"{name}.{part}": fresh[f"{name}.{part}"] for part in Plan._fields[:3]} | arrays
        if isinstance(node, SamplerState) and not isinstance(node.last, Point):
            # From a blank start, the weights are worked out again at the next draw.
            arrays[f"{name}.posterior"] = node.kept
    return arrays


def _from_version_2(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 2 packed a mixture's evidence in one array, and did not report the step size of a transition."""
    arrays = dict(arrays)
    if arrays.get("unverified_plans", 0) > 0:
        # The policy was not verified, so a new epoch replaces it.
        arrays["clock.ended"] = np.array(True)
    for name, node in _walk(blank):
        if isinstance(node, Report):
            arrays.setdefault(f"{name}.step_size", np.asarray(node.step_size))
        if isinstance(node, Mixture) and f"{name}.counts" in arrays:
            counts, statistics = np.split(arrays[f"{name}.counts"], node.evidence.counts.shape[-1:], axis=-1)
            parts = {"counts": counts, "visits": counts.sum(axis=-1), "rewards": statistics}
            parts["times"] = statistics[..., 1:2].sum(axis=-1)
            arrays |= {f"{name}.evidence.{field}": table for field, table in parts.items()}
    return arrays


def _from_version_3(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 3 had no spans."""
    return arrays | {
        f"{name}.spanned": np.array(0.0) for name, node in _walk(blank) if isinstance(node, Mixture)
    }


def _from_version_4(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 4 had no caution, and its modes were dense and in the model's own coordinates."""
    for name, node in _walk(blank):
        if isinstance(node, Tuning | Mixture):
            fresh = {own: np.asarray(leaf) for own, leaf in _walk(node, name) if all_leaves([leaf])}
            added = ("caution", "strain", "shared", "own", "widths", "precision", "mean")
            # Modes in other coordinates are of no use, and the next draw finds them again from the evidence.
            outdated = isinstance(node, Mixture) and (node.pull.mean.size or node.modes.widths.size)
            arrays = arrays | {own: leaf for own, leaf in fresh.items() if outdated or own.endswith(added)}
    return arrays


def _from_version_5(arrays: dict[str, np.ndarray], blank: AgentState) -> dict[str, np.ndarray]:
    """Version 5's plans had no gaps, so those of a plan that a user's learner keeps are unknown."""
    plans = {name: node for name, node in _walk(blank) if isinstance(node, Plan) and node.gaps is not None}
    return arrays | {f"{name}.gaps": np.full(np.shape(plan.gaps), np.nan) for name, plan in plans.items()}


# Each leads from one version to the next.
UPGRADES = (_from_version_1, _from_version_2, _from_version_3, _from_version_4, _from_version_5)


def _walk(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    yield name, node
    if not all_leaves([node]):
        ours = type(node).__module__.startswith("tsmdp_ppl.")
        for (key,), child in jax.tree.leaves_with_path(node, lambda other: other is not node):
            part = _SCHEMA[type(node)][key.name] if ours else jax.tree_util.keystr((key,), simple=True)
            yield from _walk(child, f"{name}.{part}" if name and (part or not ours) else name or part)

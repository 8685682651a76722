"""The long-run behaviour of the true MDP: stationary laws, return times and the diameter."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse import csgraph
from scipy.special import log_softmax

from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning.chains import gains_of, stationary
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.graph import Plan, PlanningGraph, Tables, no_plan
from tsmdp_ppl._planning.planner import planner_for, starting_afresh
from tsmdp_ppl._util.errors import TSMDPError

_DIAMETER_WORK = 2e8  # states^2 x lanes^2; it takes one plan for each target state
_stationary, _gains = Compiled(stationary), Compiled(gains_of)


class Stationary(NamedTuple):
    """For C policies. Logs, because a mass can be far below the smallest float."""

    log_share: np.ndarray  # [C, S] the long-run share of time in each state, from the start state
    log_return_time: np.ndarray  # [C, S] from each state to itself; infinite if it is transient


def stationary_laws(truth: MDP, policies: np.ndarray) -> Stationary:
    graph = planner_for(layout_of(truth), truth.probs > 0, may_iterate=False).graph
    return Stationary(*map(np.array, zip(*(_law(truth, graph, policy) for policy in policies), strict=True)))


def _law(truth: MDP, graph: PlanningGraph, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moves = (truth.probs > 0) & (policy[:, None] == np.arange(truth.num_actions))[..., None]
    edges = layout_of(truth).graph(moves)
    count, component = csgraph.connected_components(edges, connection="strong")
    sources, targets = (component[ends] for ends in edges.nonzero())
    closed = np.setdiff1d(np.arange(count), sources[sources != targets])
    log_mass, label = map(np.array, _stationary(graph.ordering, truth.probs, policy))
    if len(np.unique(label[np.isfinite(log_mass)])) != len(closed):
        raise TSMDPError(
            "a set of states is left with a chance under 1e-300, so its stationary law is out of reach"
        )

    within, log_share = np.full(truth.num_states, -np.inf), np.full(truth.num_states, -np.inf)
    entered = np.intersect1d(closed, component[layout_of(truth).reachable(moves)])
    for members in (component == number for number in closed):
        within[members] = log_softmax(log_mass[members])
    for members in (component == number for number in entered):
        chance = 1.0
        if len(entered) > 1:
            # The chance of ending in a class is the gain of a reward for being in it.
            inside = np.broadcast_to(members[:, None] * 1.0, truth.rewards.shape)
            gains = np.asarray(_gains(graph.ordering, truth.probs, inside, policy))
            chance = max(float(gains[truth.start_state]), 1e-300)
        log_share[members] = within[members] + np.log(chance)
    return log_share, -within


def diameter(truth: MDP) -> float | None:
    """Return the longest, over pairs of states, of the least expected time between them, or None if too costly."""
    if csgraph.connected_components(layout_of(truth).graph(truth.probs > 0), connection="strong")[0] > 1:
        return np.inf
    planner = planner_for(dataclasses.replace(layout_of(truth), policies=None), truth.probs > 0)
    graph = planner.graph
    if graph.ordering is None or (truth.num_states * len(graph.ordering.lanes)) ** 2 > _DIAMETER_WORK:
        return None
    longest, unverified = to_numpy(
        _slowest_arrivals(starting_afresh(planner), no_plan(layout_of(truth)), truth.probs)
    )
    return None if unverified.any() else float(longest.max())


@Compiled
def _slowest_arrivals(planner: Planner, blank: Plan, probs: Array) -> tuple[Array, Array]:
    def to(target: Array) -> tuple[Array, Array]:
        # Stop at the target, and pay 1 a step until then: the bias is minus the time taken.
        away = jnp.broadcast_to((jnp.arange(len(probs)) != target)[:, None], probs.shape[:2])
        _, result = planner.replan(Tables(probs * away[..., None], -1.0 * away), blank)
        return jnp.ptp(result.value_function), result.unverified.any() | jnp.any(result.values < -0.5)

    return lax.map(to, jnp.arange(len(probs)))

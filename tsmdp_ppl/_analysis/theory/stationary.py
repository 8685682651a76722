"""The long-run behaviour of the true MDP: stationary laws, return times and the diameter."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse import csgraph
from scipy.special import log_softmax

from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning.chains import evaluate, stationary
from tsmdp_ppl._planning.graph import PlanningGraph, make_graph
from tsmdp_ppl._planning.planner import plan
from tsmdp_ppl._util.compiler import jit
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.precision import to_numpy

_DIAMETER_WORK = 2e8  # states^2 x lanes^2; it takes one plan for each target state


class Stationary(NamedTuple):
    """For C policies. Logs, because a mass can be far below the smallest float."""

    log_share: np.ndarray  # [C, S] the long-run share of time in each state, from the start state
    log_return_time: np.ndarray  # [C, S] from each state to itself; infinite if it is transient


def stationary_laws(truth: MDP, policies: np.ndarray) -> Stationary:
    graph = make_graph(layout_of(truth), truth.probs > 0, may_iterate=False)
    return Stationary(*map(np.array, zip(*(_law(truth, graph, policy) for policy in policies), strict=True)))


def _law(truth: MDP, graph: PlanningGraph, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moves = (truth.probs > 0) & (policy[:, None] == np.arange(truth.num_actions))[..., None]
    edges = layout_of(truth).graph(moves)
    count, component = csgraph.connected_components(edges, connection="strong")
    sources, targets = (component[ends] for ends in edges.nonzero())
    closed = np.setdiff1d(np.arange(count), sources[sources != targets])
    log_mass, label = map(np.array, jit(stationary)(graph.ordering, truth.probs, policy))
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
            gains = jit(evaluate)(graph.ordering, graph.next_states, truth.probs, inside, policy).gains
            chance = max(float(gains[truth.start_state]), 1e-300)
        log_share[members] = within[members] + np.log(chance)
    return log_share, -within


def diameter(truth: MDP) -> float | None:
    """The longest, over pairs of states, of the least expected time between them. None if out of reach."""
    if csgraph.connected_components(layout_of(truth).graph(truth.probs > 0), connection="strong")[0] > 1:
        return np.inf
    graph = make_graph(dataclasses.replace(layout_of(truth), policies=None), truth.probs > 0)
    if graph.ordering is None or (truth.num_states * len(graph.ordering.lanes)) ** 2 > _DIAMETER_WORK:
        return None
    longest, unverified = to_numpy(jit(_slowest_arrivals)(graph, truth.probs))
    return None if unverified.any() else float(longest.max())


def _slowest_arrivals(graph: PlanningGraph, probs: Array) -> tuple[Array, Array]:
    def to(target: Array) -> tuple[Array, Array]:
        # Stop at the target, and pay 1 a step until then: the bias is minus the time taken.
        away = jnp.broadcast_to((jnp.arange(len(probs)) != target)[:, None], graph.allowed.shape)
        result = plan(graph, probs * away[..., None], -1.0 * away)
        return jnp.ptp(result.bias), result.unverified.any() | jnp.any(result.gains < -0.5)

    return lax.map(to, jnp.arange(len(probs)))

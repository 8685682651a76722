"""The long-run behaviour of the true MDP: stationary laws, return times and the diameter."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse import csgraph
from scipy.special import log_softmax

from tsmdp_ppl._base.chains import evaluate, stationary
from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.precision import to_numpy
from tsmdp_ppl._planning.board import Board, make_board
from tsmdp_ppl._planning.planner import plan

_DIAMETER_WORK = 2e8  # states^2 x lanes^2; it takes one plan for each target state


class Laws(NamedTuple):
    """For C policies. Logs, because a mass can be far below the smallest float."""

    log_share: np.ndarray  # [C, S] the long-run share of time in each state, from the start state
    log_return_time: np.ndarray  # [C, S] from each state to itself; infinite if it is transient


def laws(truth: MDP, policies: np.ndarray) -> Laws:
    board = make_board(truth._layout, truth.probs > 0, may_iterate=False)
    return Laws(*map(np.array, zip(*(_law(truth, board, policy) for policy in policies), strict=True)))


def _law(truth: MDP, board: Board, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moves = (truth.probs > 0) & (policy[:, None] == np.arange(truth.num_actions))[..., None]
    graph = truth._layout.graph(moves)
    count, component = csgraph.connected_components(graph, connection="strong")
    sources, targets = (component[ends] for ends in graph.nonzero())
    closed = np.setdiff1d(np.arange(count), sources[sources != targets])
    log_mass, label = map(np.array, jit(stationary)(board.fronts, truth.probs, policy))
    if len(np.unique(label[np.isfinite(log_mass)])) != len(closed):
        raise TSMDPError(
            "a set of states is left with a chance under 1e-300, so its stationary law is out of reach"
        )

    within, log_share = np.full(truth.num_states, -np.inf), np.full(truth.num_states, -np.inf)
    entered = np.intersect1d(closed, component[truth._layout.reachable(moves)])
    for members in (component == number for number in closed):
        within[members] = log_softmax(log_mass[members])
    for members in (component == number for number in entered):
        chance = 1.0
        if len(entered) > 1:
            # The chance of ending in a class is the gain of a reward for being in it.
            inside = np.broadcast_to(members[:, None] * 1.0, truth.rewards.shape)
            gains = jit(evaluate)(board.fronts, board.next_states, truth.probs, inside, policy).gains
            chance = max(float(gains[truth.start_state]), 1e-300)
        log_share[members] = within[members] + np.log(chance)
    return log_share, -within


def diameter(truth: MDP) -> float | None:
    """The longest, over pairs of states, of the least expected time between them. None if out of reach."""
    if csgraph.connected_components(truth._layout.graph(truth.probs > 0), connection="strong")[0] > 1:
        return np.inf
    board = make_board(dataclasses.replace(truth._layout, policies=None), truth.probs > 0)
    if board.fronts is None or (truth.num_states * len(board.fronts.lanes)) ** 2 > _DIAMETER_WORK:
        return None
    longest, unverified = to_numpy(jit(_slowest_arrivals)(board, truth.probs))
    return None if unverified.any() else float(longest.max())


def _slowest_arrivals(board: Board, probs: Array) -> tuple[Array, Array]:
    def to(target: Array) -> tuple[Array, Array]:
        # Stop at the target, and pay 1 a step until then: the bias is minus the time taken.
        away = jnp.broadcast_to((jnp.arange(len(probs)) != target)[:, None], board.allowed.shape)
        result = plan(board, probs * away[..., None], -1.0 * away)
        return jnp.ptp(result.bias), result.unverified.any() | jnp.any(result.gains < -0.5)

    return lax.map(to, jnp.arange(len(probs)))

"""A head start for the planner on a long, thin graph, such as two long queues, from SciPy's sparse LU.

Such a graph is too wide to eliminate by fronts, and mixes too slowly for a Krylov solver. But its sparse factors are
small. They subtract probabilities, so nothing here is trusted: the planner goes on from the result, and verifies it.
"""

import numpy as np
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import splu

from tsmdp_ppl._planning.graph import PlanningGraph
from tsmdp_ppl._util.checks import fits_in_memory

_LEAK = 1e-10  # a chance of ending at each step, which makes every policy's equations regular
_REFINEMENTS, _LOOK_AHEAD, _MOST_ROUNDS = 3, 30, 60
_NUMBERS_IN_FACTORS = 500  # for each state


def suits(graph: PlanningGraph, width: int) -> bool:
    """Tell whether a wide graph, whose front has `width` lanes, is about as flat as a plane: sqrt(S) across."""
    states = len(graph.allowed)
    return graph.wide and width**2 <= 16 * states and fits_in_memory(_NUMBERS_IN_FACTORS * states)


def head_start(
    graph: PlanningGraph, probs: np.ndarray, rewards: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a policy and its bias, by policy iteration, or None if the factors are of no use."""
    allowed, (states, actions, slots) = np.asarray(graph.allowed), probs.shape
    rows, sources = np.arange(states), np.arange(states * actions).repeat(slots)
    kernel = csc_array(
        (probs.ravel(), (sources, np.ravel(graph.next_states))), (states * actions, states)
    ).tocsr()
    kernel.eliminate_zeros()
    rewards = np.where(allowed, rewards - rewards[allowed].max(), -np.inf)

    def improved(policy: np.ndarray, bias: np.ndarray, backups: int) -> np.ndarray:
        """It looks some steps ahead, because a change of policy would otherwise spread by one state a round."""
        for _ in range(backups + 1):
            worth = rewards + (kernel @ bias).reshape(states, actions)
            best = np.maximum.reduce(list(worth.T))
            bias = bias + 0.9 * (best - bias)
        tied = worth[rows, policy] >= best + 1e-9 * rewards[rows, policy].min()
        return np.where(tied, policy, worth.argmax(axis=1))

    policy = improved(allowed.argmax(axis=1), bias := np.zeros(states), _LOOK_AHEAD)
    for _ in range(_MOST_ROUNDS):
        chain, reward = kernel[rows * actions + policy], rewards[rows, policy]
        matrix = ((1 + _LEAK) * eye_array(states) - chain).tocsc()
        try:
            factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError:  # rows may add up to a little over 1
            return None
        for _ in range(_REFINEMENTS):
            left = reward + chain @ bias - bias
            gain = left.mean() + _LEAK * factors.solve(left - left.mean())[0]
            bias = bias + factors.solve(left - gain)
            bias -= bias[0]
        # The gain differs between states, or the chain mixes too slowly even for this.
        if not np.ptp(reward + chain @ bias - bias) <= -1e-6 * reward.min():
            return None
        if np.array_equal(following := improved(policy, bias, _LOOK_AHEAD), policy):
            break
        policy = following
    return policy, bias

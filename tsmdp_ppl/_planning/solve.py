"""`solve`: the planner for one known MDP."""

import dataclasses

import numpy as np

from tsmdp_ppl._base.checks import first
from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.layout import Layout
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.precision import float64, to_numpy
from tsmdp_ppl._planning.board import TOO_WIDE, make_board
from tsmdp_ppl._planning.planner import plan


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """An average-reward optimal policy and its values.

    Attributes:
        policy: `[S]`. Ties go to the lowest action, or to the first policy of a restricted class.
        gain: the long-run reward per step from the start state.
        gains: `[S]`, the same from each state.
        bias: `[S]`, relative values h with g + h = r + P h under `policy`; zero at the start state.
        gaps: `[S, A]`, the Bellman gaps g + h - r - P h; infinite where an action is masked.
        optimal_actions: `[S, A]`, true for the policy's actions and those tied with them.
    """

    policy: np.ndarray
    gain: float
    gains: np.ndarray
    bias: np.ndarray
    gaps: np.ndarray
    optimal_actions: np.ndarray
    _mdp: MDP

    def __repr__(self) -> str:
        return f"gain {self.gain:.10g}\n{self._mdp._layout.policy_text(self.policy)}"


@float64
def solve(mdp: MDP) -> Solution:
    """The policy with the best long-run average reward from every state, verified, or an error."""
    if not isinstance(mdp, MDP):
        raise TSMDPError(f"solve needs an MDP, such as family.at(...), not a {type(mdp).__name__}")
    layout, probs = _without_zeros(mdp)
    board = make_board(layout, probs > 0)
    result = to_numpy(jit(plan)(board, probs, mdp.rewards))
    gains, bias, unverified = np.asarray(result.gains), np.asarray(result.bias), np.asarray(result.unverified)
    if unverified.any() and board.fronts is None:
        raise TSMDPError(f"no policy could be verified as optimal: {TOO_WIDE}")
    if unverified.any():
        raise TSMDPError(
            f"the policy could not be verified as optimal in {mdp._layout.state_label(*first(unverified))}: "
            f"the chain mixes too slowly for float64 (the bias spans {np.ptp(bias):.3g}); "
            "set negligible probabilities to zero, or use fewer states"
        )
    return Solution(
        policy=np.asarray(result.policy),
        gain=float(gains[mdp.start_state]),
        gains=gains,
        bias=bias - bias[mdp.start_state],
        gaps=np.where(mdp.allowed, result.gaps, np.inf),
        optimal_actions=np.asarray(result.optimal),
        _mdp=mdp,
    )


def _without_zeros(mdp: MDP) -> tuple[Layout, np.ndarray]:
    """The layout and probabilities, in fewer slots if the kernel is large and nearly all zero."""
    if mdp.probs.shape[2] <= 64:
        return mdp._layout, mdp.probs
    taken = mdp.probs > 0
    lengths = taken.sum(axis=-1, keepdims=True)
    # A power of two, so that similar MDPs share a compilation.
    slots = 2 ** int(lengths.max() - 1).bit_length()
    if 4 * slots > taken.shape[2]:
        return mdp._layout, mdp.probs
    filled, where = np.arange(slots) < lengths, np.unravel_index(np.flatnonzero(taken), taken.shape)
    probs, successors = np.zeros(filled.shape), np.zeros(filled.shape, dtype=int)
    probs[filled], successors[filled] = mdp.probs[where], mdp.next_states[where]
    return dataclasses.replace(mdp._layout, next_states=successors, dense=False), probs


def lost_gain(solution: Solution) -> np.ndarray:
    """[S]: the start state's gain less each state's, and exactly zero where they differ only by rounding."""
    lost = solution.gain - solution.gains
    return np.where(np.abs(lost) > 1e-12 * (abs(solution.gain) + np.abs(solution.gains)), lost, 0.0)

"""The true MDP, as the tables that a simulation reads."""

from typing import NamedTuple

import numpy as np

from tsmdp_ppl._base.checks import first
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._planning.solve import lost_gain, solve

SCORES = ("regret", "suboptimal_steps", "gap_regret", "suboptimal_policy_steps")


class World(NamedTuple):
    """In the family's slots, whatever the truth's own layout."""

    thresholds: np.ndarray  # [S, A, K]: a uniform number falls in the slot whose index is how many it reaches
    scores: np.ndarray  # [S, A, 3]: what each action adds to the first three SCORES
    gain: np.ndarray  # []
    rewards: np.ndarray  # [S, A, 2]: the mean, and a standard deviation that is negative for Bernoulli


def make_world(mdp: ParametricMDP, truth: MDP) -> World:
    probs = aligned_probs(mdp, truth)
    cumulative = np.cumsum(probs, axis=-1)
    # Rounding must never let a number run past the last possible slot.
    thresholds = np.where(cumulative >= cumulative[..., -1:], np.inf, cumulative)
    best = solve(truth)
    # A state that can no longer earn the start state's gain costs the difference at every step.
    gaps = np.where(truth.allowed, best.gaps, 0.0) + lost_gain(best)[:, None]
    scores = np.stack([best.gain - truth.rewards, ~best.optimal_actions, gaps], axis=-1)
    bernoulli = isinstance(truth.reward_noise, str)
    if mdp._program.reward_law == "bernoulli" and not bernoulli:
        raise TSMDPError('the model expects rewards of 0 or 1, so the truth needs reward_noise="bernoulli"')
    rewards = np.stack(np.broadcast_arrays(truth.rewards, -1.0 if bernoulli else truth.reward_noise), axis=-1)
    return World(thresholds, scores, np.array(best.gain), rewards)


def aligned_probs(mdp: ParametricMDP, truth: MDP) -> np.ndarray:
    """The truth's kernel in the family's slots, on the rows that a run can reach; zero elsewhere."""
    if not isinstance(truth, MDP):
        raise TSMDPError(f"the truth must be an MDP, such as mdp.at(...), not a {type(truth).__name__}")
    if truth.allowed.shape != mdp.allowed.shape:
        raise TSMDPError(
            f"the truth has {truth.num_states} states and {truth.num_actions} actions, "
            f"but the model has {mdp.num_states} and {mdp.num_actions}"
        )
    if truth.start_state != mdp.start_state:
        raise TSMDPError(f"the truth starts in state {truth.start_state}, but the model in {mdp.start_state}")
    if (masked := mdp.allowed & ~truth.allowed).any():
        raise TSMDPError(f"the model allows {mdp._layout.row_label(*first(masked))}, which the truth masks")

    moves = (truth.probs > 0) & mdp.allowed[..., None]
    moves &= truth._layout.reachable(moves)[:, None, None]

    states, actions, _ = np.nonzero(moves)
    successors = truth.next_states[moves]
    if truth._layout is mdp._layout and not mdp._grids:
        # A member of the family shows that its own transitions are possible, however rarely the prior does.
        slots = mdp._layout.first_slot[moves]
    else:
        slots = mdp._possible_slots(states, actions, successors)
    if (slots < 0).any():
        (at,) = first(slots < 0)
        label = mdp._layout.transition_label(states[at], actions[at], successors[at])
        raise TSMDPError(
            f"the truth makes the transition {label} with probability {truth.probs[moves][at]:.3g}, "
            "and the model rules it out"
        )
    probs = np.zeros(mdp._layout.shape)
    np.add.at(probs, (states, actions, slots), truth.probs[moves])
    return probs

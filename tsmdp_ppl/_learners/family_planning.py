"""The planner, applied to the members of a family."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from tsmdp_ppl._base.checks import require_memory
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.flow import when
from tsmdp_ppl._model.batch import map_members, scan_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._planning.board import TOO_WIDE, Board, make_board
from tsmdp_ppl._planning.planner import first_guess, follow, plan


def family_board(mdp: ParametricMDP) -> Board:
    """Call it once outside `jit` before any use inside."""
    if "board" not in mdp._cache:
        # Prior draws suggest which slots are always zero, but only enumeration proves it.
        possible = mdp._finite.possible if mdp._grids else mdp._layout.allowed[..., None]
        mdp._cache["board"] = make_board(mdp._layout, possible)
    return mdp._cache["board"]


class Plans(NamedTuple):
    """The optimal policies of N members."""

    policy: Array  # [N, S]
    gain: Array  # [N], from the start state
    optimal: Array  # [N, S, A]
    unverified: Array  # [N]


def plan_all(mdp: ParametricMDP, values: Mapping[str, Any], size: int) -> Plans:
    """Plan at each of `size` values, in one compiled batch.

    A draw starts from an earlier draw's policy. A member of a finite family starts afresh, so that it gets
    the very policy that `solve` gives.
    """
    require_memory(size * mdp.allowed.size, f"planning for {size:,} parameter values", "use fewer")
    board = family_board(mdp)

    def one(member: Member, guess: Array) -> tuple[Array, Plans]:
        probs, rewards = tables(mdp._layout, member)
        guess = when(mdp.is_finite | (guess[0] < 0), lambda _: first_guess(board, probs, rewards), guess)
        result = plan(board, probs, rewards, guess)
        gain, unverified = result.gains[mdp.start_state], result.unverified.any()
        return result.policy, Plans(result.policy, gain, result.optimal, unverified)

    return scan_members(mdp, "plan", one, values, size, np.full(mdp.num_states, -1), board.numbers_held)


def finite_plans(mdp: ParametricMDP) -> Plans:
    if "plans" not in mdp._cache:
        mdp._cache["plans"] = plan_all(mdp, mdp._finite.values, len(mdp._finite.log_prior))
    return mdp._cache["plans"]


def policy_gains(mdp: ParametricMDP, policy: np.ndarray, values: Mapping[str, Any], size: int) -> np.ndarray:
    """[N]: the gain of `policy[S]` from the start state, at each of `size` values."""
    board = family_board(mdp)

    def one(member: Member, policy: Array) -> tuple[Array, Array]:
        result = follow(board, *tables(mdp._layout, member), policy)
        return result.gains[mdp.start_state], result.unverified.any()

    gains, unverified = map_members(mdp, "gain", one, values, size, policy, numbers_each=board.numbers_held)
    # Elimination gets the gain right even where the bias is beyond it.
    if board.fronts is None and unverified.any():
        raise TSMDPError(f"the policy could not be evaluated: {TOO_WIDE}")
    return np.asarray(gains)

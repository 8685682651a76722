"""The planner, applied to the members of a family."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from tsmdp_ppl._base.chains import evaluate
from tsmdp_ppl._base.checks import require_memory
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._planning.planner import Board, Plan, make_board, plan


def family_board(mdp: ParametricMDP) -> Board:
    """Call it once outside `jit` before any use inside."""
    if "board" not in mdp._cache:
        # Prior draws suggest which slots are always zero, but only enumeration proves it.
        possible = mdp._finite.possible if mdp._grids else mdp._layout.allowed[..., None]
        mdp._cache["board"] = make_board(mdp._layout, possible)
    return mdp._cache["board"]


def plan_member(mdp: ParametricMDP, member: Member, guess: Array | None = None) -> Plan:
    return plan(family_board(mdp), *tables(mdp._layout, member), guess)


def unverified_concern(count: int) -> list[str]:
    message = (
        "some policies could not be verified as optimal for their draw, whose chain mixes too slowly for "
        "float64 (see unverified_plans); keep the prior away from such values"
    )
    return [message] if count else []


class Plans(NamedTuple):
    """The optimal policies of N members."""

    policy: Array  # [N, S]
    gain: Array  # [N], from the start state
    optimal: Array  # [N, S, A]
    unverified: Array  # [N]


def plan_all(mdp: ParametricMDP, values: Mapping[str, Any], size: int) -> Plans:
    """Plan at each of `size` values, in one compiled batch."""
    require_memory(size * mdp.allowed.size, f"planning for {size:,} parameter values", "use fewer")
    family_board(mdp)

    def one(member: Member) -> Plans:
        result = plan_member(mdp, member)
        return Plans(result.policy, result.gains[mdp.start_state], result.optimal, result.unverified.any())

    return map_members(mdp, "plan", one, values, size)


def finite_plans(mdp: ParametricMDP) -> Plans:
    if "plans" not in mdp._cache:
        mdp._cache["plans"] = plan_all(mdp, mdp._finite.values, len(mdp._finite.log_prior))
    return mdp._cache["plans"]


def policy_gains(mdp: ParametricMDP, policy: np.ndarray, values: Mapping[str, Any], size: int) -> Array:
    """[N]: the gain of `policy[S]` from the start state, at each of `size` values."""
    board = family_board(mdp)

    def one(member: Member, policy: Array) -> Array:
        return evaluate(board.fronts, board.next_states, *tables(mdp._layout, member), policy).gains[
            mdp.start_state
        ]

    return map_members(mdp, "gain", one, values, size, policy)

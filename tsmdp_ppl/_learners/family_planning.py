"""The planner, applied to the members of a family."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member, Values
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


def finite_policies(mdp: ParametricMDP) -> tuple[Array, Array]:
    """The optimal policy `[M, S]` of every member of a finite family, and whether it is unverified `[M]`."""
    if "policies" not in mdp._cache:
        family_board(mdp)

        def one(_: None, values: Values) -> tuple[None, tuple[Array, Array]]:
            result = plan_member(mdp, mdp._program.at_values(values))
            return None, (result.policy, jnp.any(result.unverified))

        size = len(mdp._finite.log_prior)
        mdp._cache["policies"] = jax.jit(lambda values: lax.scan(one, None, values, size)[1])(
            mdp._finite.values
        )
    return mdp._cache["policies"]

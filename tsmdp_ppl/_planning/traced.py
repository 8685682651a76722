"""One member's tables, plan and evaluations inside compiled code, which cannot raise an error.

A plan that fails is not `verified`, and any other result that fails is NaN.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._layout.policy_forms import is_playable
from tsmdp_ppl._model import probe
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.evaluation import total
from tsmdp_ppl._planning.graph import Plan, Tables, no_plan, unplanned
from tsmdp_ppl._planning.members import family_planner, member_tables, used_slots


class ModelTables(NamedTuple):
    """The numbers of one MDP, as an `MDP` has them. All are zero in masked rows."""

    probs: Any  # [S, A, K]
    rewards: Any  # [S, A]
    rates: Any  # [S, A] in continuous time, and otherwise None
    reward_sd: Any  # [S, A] if the model learns from normal rewards, and otherwise None
    measures: dict[str, Any]  # [S, A] by name


def tables(family: Family, values: dict[str, Any]) -> ModelTables:
    member = family.program.at_values(values)
    return _unless(~probe.is_valid(family.layout, member), _model_tables(family, member))


def plan(family: Family, values: dict[str, Any], guess: Array | None) -> Plan:
    (member, planner, numbers), layout, last = _to_plan(family, values), family.layout, no_plan(family.layout)
    if guess is not None:
        usable = (jnp.asarray(guess)[..., None] == np.arange(layout.shape[1])) & layout.allowed
        last = last._replace(policy=jnp.argmax(usable * 1 + layout.allowed, axis=-1))
    found, optimum = dataclasses.replace(planner, afresh=guess is None).replan(numbers, last)
    gaps = jnp.where(layout.allowed, optimum.gaps, jnp.inf)
    return found._replace(verified=found.verified & probe.is_valid(layout, member), gaps=gaps)


def totals(family: Family, values: dict[str, Any], policy: Array) -> tuple[Array, Array, dict[str, Array]]:
    """Return the value, the occupancy and the measures of an `Evaluation`."""
    (member, planner, numbers), layout = _to_plan(family, values), family.layout
    own, start = _model_tables(family, member), jnp.asarray(layout.start_weights)
    found = unplanned(layout, planner.occupancy(numbers, policy, start), own.rates)
    value, measures = jax.tree.map(lambda table: total(found.time, table), (own.rewards, own.measures))
    return _unless(found.unverified | _is_unfit(family, member, policy), (value, found.time, measures))


def state_values(family: Family, values: dict[str, Any], policy: Array) -> Array:
    """Return `[S]`: the values of an `Evaluation`."""
    member, planner, numbers = _to_plan(family, values)
    found, unverified = planner.evaluate(numbers, policy)
    if family.layout.open_ended:
        # The planner takes a loop that never ends for a cost, whatever the sign of its rewards.
        costs, prizes = (
            planner.evaluate(numbers._replace(rewards=jnp.minimum(sign * numbers.rewards, 0)), policy)[0]
            for sign in (1, -1)
        )
        found = jnp.where(jnp.isinf(found), costs - prizes, found)
    return _unless(unverified | _is_unfit(family, member, policy), found)


def _to_plan(family: Family, values: dict[str, Any]) -> tuple[Member, Planner, Tables]:
    member = family.program.at_values(values)
    return (
        member,
        family_planner(family, False),
        member_tables(family.layout, member, used_slots(family, False)),
    )


def _model_tables(family: Family, member: Member) -> ModelTables:
    probs, rewards = probe.tables(layout := family.layout, member)
    if layout.shared_slots is not None:
        probs = probe.successor_probs(layout, probs) * (layout.first_slot == np.arange(layout.shape[2]))
    probs /= jnp.where(layout.allowed, probs.sum(axis=-1), 1.0)[..., None]
    sd, amounts = member.reward_law and member.reward_law[1], member.amounts.including(family.measure_tables)
    by_row = rewards, member.rates, sd, amounts.measures()
    return ModelTables(probs, *jax.tree.map(lambda table: jnp.where(layout.allowed, table, 0.0), by_row))


def _is_unfit(family: Family, member: Member, policy: Array) -> Array:
    return ~(probe.is_valid(family.layout, member) & is_playable(policy, family.layout.allowed))


def _unless(failed: Array, found: Any) -> Any:
    return jax.tree.map(lambda table: jnp.where(failed, jnp.nan, table), found)

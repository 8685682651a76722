"""The tables, the plan and a policy's evaluation at values of the sites, which a user's own code may trace."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import require_float64
from tsmdp_ppl._jax.trees import is_traced, picked
from tsmdp_ppl._layout.alignment import require_site_order
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.policy_forms import is_playable
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import is_valid, successor_probs, tables
from tsmdp_ppl._planning.evaluation import Evaluation, checked_policy, evaluate, total
from tsmdp_ppl._planning.graph import Plan, no_plan, unplanned
from tsmdp_ppl._planning.many import Members
from tsmdp_ppl._planning.members import family_planner, member_tables, used_slots
from tsmdp_ppl._planning.solve import solve
from tsmdp_ppl._util.errors import TSMDPError

_MOST_LOOKED_UP = 4096  # members of a finite family that is not on a grid


class ModelTables(NamedTuple):
    """The numbers of one MDP, as its attributes of the same names give them. All are zero in masked rows."""

    probs: Any  # [S, A, K]
    rewards: Any  # [S, A]
    rates: Any  # [S, A] in continuous time, and otherwise None
    reward_sd: Any  # [S, A] if the model learns from normal rewards, and otherwise None
    measures: dict[str, Any]  # [S, A] by name


def tables_at(family: Family, values: Mapping[str, Any]) -> ModelTables:
    if not is_traced(_checked("tables", family, values)):
        mdp = family.at(values)
        sd = mdp.reward_noise if family.program.reward_law == "normal" else None
        return ModelTables(mdp.probs, mdp.rewards, mdp.rates, sd, mdp.measures)
    return _tables(family, _latent("tables", family, values))


def _tables(family: Family, values: dict[str, Any]) -> ModelTables:
    layout, member = family.layout, family.program.at_values(values)
    probs, rewards = tables(layout, member)
    if layout.shared_slots is not None:
        probs = successor_probs(layout, probs) * (layout.first_slot == np.arange(layout.shape[2]))
    probs /= jnp.where(layout.allowed, probs.sum(axis=-1), 1.0)[..., None]
    sd, measures = member.reward_law and member.reward_law[1], member.amounts.including(family.measure_tables)
    by_row = rewards, member.rates, sd, measures.measures()
    found = ModelTables(probs, *jax.tree.map(lambda table: jnp.where(layout.allowed, table, 0.0), by_row))
    return _unless(~is_valid(layout, member), found)


def plan_at(family: Family, values: Mapping[str, Any], guess: Any) -> Plan:
    layout = family.layout
    if guess is not None and np.shape(guess) != layout.policy_shape:
        wanted = f"{'[length, S]' if layout.length else '[S]'} = {layout.policy_shape}"
        raise TSMDPError(f"guess must have shape {wanted}, not {np.shape(guess)}")
    if not is_traced((_checked("plan", family, values), guess)):
        solution = solve(family.at(values))
        return Plan._make([solution.policy, np.float64(solution.value), np.True_, solution.gaps])
    latent = _latent("plan", family, values)
    few = family.is_finite and np.prod(np.ptp(family.bounds, axis=0) + 1) <= _MOST_LOOKED_UP
    if not (family.grids or few):
        return _planned(family, latent, guess)
    # A member's plan is looked up, which is far quicker. Any other values are planned for.
    same = jnp.ones(len(family.finite.log_prior), dtype=bool)
    for name, column in family.finite.values.items():
        same &= (column == latent[name]).reshape(len(column), -1).all(axis=1)
    return when(~same.any(), lambda _: _planned(family, latent, guess), picked(_plans(family), same.argmax()))


def evaluation_at(family: Family, values: Mapping[str, Any], policy: Any) -> Evaluation:
    layout = family.layout
    if not is_traced((_checked("evaluate", family, values), policy)):
        return evaluate(family.at(values), policy)
    latent, policy = _latent("evaluate", family, values), _traceable_policy(layout, policy)
    own, planner = _tables(family, latent), family_planner(family, False)
    numbers = member_tables(layout, family.program.at_values(latent), used_slots(family, False))
    found = unplanned(
        layout, planner.occupancy(numbers, policy, jnp.asarray(layout.start_weights)), own.rates
    )
    by_state, unverified = planner.evaluate(numbers, policy)
    if layout.open_ended:
        # The planner takes a loop that never ends for a cost, whatever the sign of its rewards.
        costs, prizes = (
            planner.evaluate(numbers._replace(rewards=jnp.minimum(sign * numbers.rewards, 0)), policy)[0]
            for sign in (1, -1)
        )
        by_state = jnp.where(jnp.isinf(by_state), costs - prizes, by_state)
    failed = ~is_playable(policy, layout.allowed) | jnp.isnan(own.rewards[0, 0]) | found.unverified
    # The value is summed from the occupancy, so that a caller who reads no `values` does not pay for them.
    value, measures = jax.tree.map(lambda table: total(found.time, table), (own.rewards, own.measures))
    return _unless(failed, Evaluation(value, _unless(unverified, by_state), found.time, measures, layout))


def _checked(caller: str, family: Family, values: Any) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise TSMDPError(f"{caller} needs a dict of values by site, not a {type(values).__name__}")
    # Beside a traced value, a labelled one goes straight to JAX, which reads it by position.
    for site in family.program.sites:
        require_site_order(site.name, values.get(site.name), len(site.shape), family.layout.axes)
    return dict(values)


def _latent(caller: str, family: Family, values: Mapping[str, Any]) -> dict[str, Any]:
    require_float64(caller)
    latent = family.latent(values)
    for site in family.program.sites:
        latent[site.name] = jnp.asarray(latent[site.name], dtype=int if site.discrete else float)
        site.require_shape(latent[site.name].shape)
    return latent


def _traceable_policy(layout: Layout, policy: Any) -> Array:
    if not is_traced(policy):
        return jnp.asarray(checked_policy(layout, policy))
    policy, shapes = jnp.asarray(policy), (layout.policy_shape, layout.shape[:1])
    if policy.dtype.kind in "iu" and policy.shape in shapes:
        return jnp.broadcast_to(policy, layout.policy_shape)
    if policy.dtype.kind == "f" and policy.shape == layout.allowed.shape:
        return policy
    raise TSMDPError(
        f"policy must be integers of shape {layout.policy_shape}, or chances of shape {layout.allowed.shape}, not "
        f"{policy.dtype} of shape {policy.shape}"
    )


def _unless(failed: Array, found: Any) -> Any:
    """Compiled code cannot raise an error, so a result that has failed is all NaN."""
    return jax.tree.map(lambda table: jnp.where(failed, jnp.nan, table), found)


@memoized
def _plans(family: Family) -> Plan:
    """Return those of a finite family's members."""
    found = Members(family, family.finite.values, len(family.finite.log_prior)).plans(gaps=True)
    return jax.device_put(Plan(*found[:3], np.where(family.layout.allowed, found.gaps, np.inf)))


def _planned(family: Family, values: dict[str, Any], guess: Array | None) -> Plan:
    layout, planner, last = family.layout, family_planner(family, False), no_plan(family.layout)
    if guess is not None:
        usable = (jnp.asarray(guess)[..., None] == np.arange(layout.shape[1])) & layout.allowed
        last = last._replace(policy=jnp.argmax(usable * 1 + layout.allowed, axis=-1))
    member = family.program.at_values(values)
    planner = dataclasses.replace(planner, afresh=guess is None)
    found, optimum = planner.replan(member_tables(layout, member, used_slots(family, False)), last)
    gaps = jnp.where(layout.allowed, optimum.gaps, jnp.inf)
    return found._replace(verified=found.verified & is_valid(layout, member), gaps=gaps)

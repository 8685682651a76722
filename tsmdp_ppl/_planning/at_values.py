"""`ParametricMDP.plan`: the plan at values of the sites, which a user's own code may trace."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.precision import require_float64
from tsmdp_ppl._jax.trees import is_traced, picked
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import is_valid
from tsmdp_ppl._planning.graph import Plan, no_plan
from tsmdp_ppl._planning.many import lookup
from tsmdp_ppl._planning.members import family_planner, member_tables, used_slots
from tsmdp_ppl._planning.solve import solve
from tsmdp_ppl._util.errors import TSMDPError

_MOST_LOOKED_UP = 4096  # members of a finite family that is not on a grid


def plan_at(family: Family, values: Mapping[str, Any], guess: Any) -> Plan:
    layout = family.layout
    if not isinstance(values, Mapping):
        raise TSMDPError(f"plan needs a dict of values by site, not a {type(values).__name__}")
    if guess is not None and np.shape(guess) != layout.policy_shape:
        wanted = f"{'[length, S]' if layout.length else '[S]'} = {layout.policy_shape}"
        raise TSMDPError(f"guess must have shape {wanted}, not {np.shape(guess)}")
    if not is_traced((dict(values), guess)):
        solution = solve(family.at(values))
        return Plan._make([solution.policy, np.float64(solution.value), np.True_])
    require_float64("plan")
    latent = family.latent(values)
    for site in family.program.sites:
        latent[site.name] = jnp.asarray(latent[site.name], dtype=int if site.discrete else float)
        site.require_shape(latent[site.name].shape)
    few = family.is_finite and np.prod(np.ptp(family.bounds, axis=0) + 1) <= _MOST_LOOKED_UP
    if not (family.grids or few):
        return _planned(family, latent, guess)
    # A member's plan is looked up, which is far quicker. Any other values are planned for.
    same = jnp.ones(len(family.finite.log_prior), dtype=bool)
    for name, column in family.finite.values.items():
        same &= (column == latent[name]).reshape(len(column), -1).all(axis=1)
    return when(
        ~same.any(), lambda _: _planned(family, latent, guess), picked(lookup(family).plans, same.argmax())
    )


def _planned(family: Family, values: dict[str, Any], guess: Array | None) -> Plan:
    layout, planner, last = family.layout, family_planner(family, False), no_plan(family.layout)
    if guess is not None:
        usable = (jnp.asarray(guess)[..., None] == np.arange(layout.shape[1])) & layout.allowed
        last = last._replace(policy=jnp.argmax(usable * 1 + layout.allowed, axis=-1))
    member = family.program.at_values(values)
    planner = dataclasses.replace(planner, afresh=guess is None)
    found, _ = planner.replan(member_tables(layout, member, used_slots(family, False)), last)
    return found._replace(verified=found.verified & is_valid(layout, member))

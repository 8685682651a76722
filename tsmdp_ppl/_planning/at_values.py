"""The tables, the plan and a policy's evaluation at values of the sites, which a user's own code may trace.

Plain values go to `solve` and `evaluate`. Traced ones go to `traced.py` or, far more quickly, are looked up among
the answers that it gave once for the members of a finite family.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.flow import when
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import require_float64
from tsmdp_ppl._jax.trees import is_traced, picked
from tsmdp_ppl._layout.alignment import require_site_order
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._planning import traced
from tsmdp_ppl._planning.evaluation import Evaluation, checked_policy, evaluate
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._planning.many import Members
from tsmdp_ppl._planning.members import family_planner
from tsmdp_ppl._planning.solve import solve
from tsmdp_ppl._planning.traced import ModelTables
from tsmdp_ppl._util.errors import TSMDPError

_MOST_LOOKED_UP = 4096  # members of a finite family that is not on a grid
# Tables and evaluations are kept only if they take at most 64 MiB each, and some seconds to work out.
_MOST_KEPT, _MOST_WORK = 2**23, 2**34
_WORK_FOR_A_SLOT = 16  # in steps of an elimination


def tables_at(family: Family, values: Mapping[str, Any]) -> ModelTables:
    if not is_traced(_checked("tables", family, values)):
        mdp = family.at(values)
        sd = mdp.reward_noise if family.program.reward_law == "normal" else None
        return ModelTables(mdp.probs, mdp.rewards, mdp.rates, sd, mdp.measures)
    latent = _latent("tables", family, values)
    return _looked_up(family, latent, _tables(family), functools.partial(traced.tables, family, latent))


def plan_at(family: Family, values: Mapping[str, Any], guess: Any) -> Plan:
    layout = family.layout
    if guess is not None and np.shape(guess) != layout.policy_shape:
        wanted = f"{'[length, S]' if layout.length else '[S]'} = {layout.policy_shape}"
        raise TSMDPError(f"guess must have shape {wanted}, not {np.shape(guess)}")
    if not is_traced((_checked("plan", family, values), guess)):
        solution = solve(family.at(values))
        return Plan._make([solution.policy, np.float64(solution.value), np.True_, solution.gaps])
    latent = _latent("plan", family, values)
    return _looked_up(family, latent, _plans(family), functools.partial(traced.plan, family, latent, guess))


def evaluation_at(family: Family, values: Mapping[str, Any], policy: Any, long_run: bool) -> Evaluation:
    judged = _in_the_long_run(family) if long_run else family
    if not is_traced((_checked("evaluate", family, values), policy)):
        return evaluate(judged.at(values), policy)
    latent, policy = _latent("evaluate", family, values), _traceable_policy(family.layout, policy)
    anew = functools.partial(traced.totals, judged, latent, policy)
    if policy.dtype.kind == "f" or (known := _totals(family, judged)) is None:
        value, occupancy, measures = anew()
    else:
        policies, marks, table = known
        at = (_mark(policy) == marks).argmax()
        is_new = (picked(policies, at) != policy).any()
        value, occupancy, measures = _looked_up(family, latent, table, anew, at, is_new=is_new)
    # They are worked out apart, so that XLA drops their cost if the caller does not read them.
    parts: Any = value, traced.state_values(judged, latent, policy), occupancy, measures, judged.layout
    return Evaluation(*parts)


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
    policy = jnp.asarray(policy)
    if policy.dtype.kind in "iu" and policy.shape in (layout.policy_shape, layout.shape[:1]):
        return jnp.broadcast_to(policy.astype(int), layout.policy_shape)
    if policy.dtype.kind == "f" and policy.shape == layout.allowed.shape:
        return policy / jnp.where(
            abs((sums := policy.sum(axis=1, keepdims=True, dtype=float)) - 1) < 1e-6, sums, 1
        )
    raise TSMDPError(
        f"policy must be integers of shape {layout.policy_shape}, or chances of shape {layout.allowed.shape}, not "
        f"{policy.dtype} of shape {policy.shape}"
    )


@memoized
def _in_the_long_run(family: Family) -> Family:
    if family.layout.episodic:
        raise TSMDPError("long_run=True needs a system that runs on without end, and this model has episodes")
    return family.with_criterion(None) if family.layout.criterion else family


def _looked_up(
    family: Family, latent: Any, known: Any, anew: Callable[[], Any], *index: Any, is_new: Any = False
) -> Any:
    """Return a member's entry of the `known` answers, whose first axis is the member. Work out any other `anew`."""
    if known is None:
        return anew()
    same = jnp.ones(_members(family), dtype=bool)
    for name, column in family.finite.values.items():
        same &= (column == latent[name]).reshape(len(column), -1).all(axis=1)
    return when(is_new | ~same.any(), lambda _: anew(), picked(known, (same.argmax(), *index)))


def _members(family: Family) -> int:
    """Return how many members the family has, or 0 if they are not to be looked up."""
    few = family.is_finite and np.prod(np.ptp(family.bounds, axis=0) + 1) <= _MOST_LOOKED_UP
    return len(family.finite.log_prior) if family.grids or few else 0


@memoized
def _plans(family: Family) -> Plan | None:
    if not (size := _members(family)):
        return None
    found = Members(family, family.finite.values, size).plans(gaps=True)
    return jax.device_put(Plan(*found[:3], np.where(family.layout.allowed, found.gaps, np.inf)))


@memoized
def _tables(family: Family) -> ModelTables | None:
    if not 0 < _members(family) * family.layout.next_states.size <= _MOST_KEPT:
        return None
    return _every_table(family, family.finite.values, family.finite.log_prior)


@memoized
def _totals(family: Family, judged: Family) -> tuple[Array, np.ndarray, Any] | None:
    """Return the P policies that are optimal for some member, their marks, and `[M, P]` totals under `judged`."""
    if (plans := _plans(family)) is None:
        return None
    layout, policies = family.layout, np.unique(plans.policy, axis=0)
    ordering, pairs = family_planner(judged, False).graph.ordering, len(policies) * _members(family)
    work = _WORK_FOR_A_SLOT * (family.program.outcomes + (layout.length or 1) * layout.next_states.size)
    work += (
        0 if layout.length else layout.shape[0] * (len(ordering.lanes) if ordering else layout.shape[0]) ** 2
    )
    if pairs * layout.allowed.size > _MOST_KEPT or pairs * work > _MOST_WORK:
        return None
    table = _every_total(judged, family.finite.values, family.finite.log_prior, policies)
    return jax.device_put(policies), np.array(list(map(_mark, policies))), table


def _mark(policy: Any) -> Any:
    """Return a number that is quicker to search for than the policy, and nearly always differs between two."""
    return (policy * np.random.default_rng(0).integers(2**32, size=policy.shape)).sum()


# The priors give the loops their length in a family that has no sites.
@Compiled
def _every_table(family: Family, values: Any, log_priors: Array) -> ModelTables:
    return lax.map(lambda own: traced.tables(family, own[0]), (values, log_priors))


@Compiled
def _every_total(family: Family, values: Any, log_priors: Array, policies: Array) -> Any:
    return lax.map(
        lambda own: lax.map(functools.partial(traced.totals, family, own[0]), policies), (values, log_priors)
    )

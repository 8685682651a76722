"""The planner, applied to the members of a family."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.probe import is_valid, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._model.support import conceivable
from tsmdp_ppl._planning.graph import TOO_WIDE, PlanningGraph, make_graph, uniformised
from tsmdp_ppl._planning.planner import first_guess, follow, plan
from tsmdp_ppl._planning.solve import solve
from tsmdp_ppl._util import flow
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.compiler import is_traced
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.memo import Notes, memoized
from tsmdp_ppl._util.precision import require_float64

SUBSAMPLE = 200  # the draws on which a search tries each policy
_SMALL_DENSE = 64  # states
# The family, site and index that a traced value was picked by.
_picked: Notes[tuple[Family, str, Array]] = Notes()


class Plan(NamedTuple):
    """An optimal policy for some parameters."""

    policy: Array  # [S], or [length, S] where episodes have one
    gain: Array  # [] from the start: the gain, or the value under another criterion
    verified: Array  # [] false if the policy could not be shown to be optimal

    @property
    def value(self) -> Array:
        return self.gain


class Plans(NamedTuple):
    """The optimal policies of N members."""

    policy: Array  # [N, S]
    gain: Array  # [N], as in a `Plan`
    optimal: Array  # [N, S, A]
    verified: Array  # [N]
    gains: Array  # [N, S], from each state


def no_plan(family: Family) -> Plan:
    """What stands in a learner's state before its first epoch."""
    policy = np.broadcast_to(family.layout.allowed.argmax(axis=1), family.layout.policy_shape)
    return Plan._make([np.array(policy), np.array(np.nan), np.array(True)])


@memoized
def family_graph(family: Family, on_grid: bool, for_draws: bool = False) -> PlanningGraph:
    layout, slots = family.layout, _used_slots(family, on_grid)
    if slots is None:
        # Prior draws suggest which slots are always zero, but they do not prove it.
        possible = family.finite.possible if on_grid else layout.allowed[..., None]
        return make_graph(layout, possible, for_draws=for_draws)
    narrow = dataclasses.replace(layout, next_states=slots, dense=False)
    return make_graph(
        narrow, np.take_along_axis(_proven(family, on_grid), slots, axis=-1), for_draws=for_draws
    )


def batch_graph(family: Family) -> PlanningGraph:
    """For many members at once. Those of a finite family are planned just as `solve` would."""
    # For the average, iteration would fail on every draw of a model whose gain differs between states.
    for_draws = family.layout.discount < 1 and not family.is_finite
    return family_graph(family, False, True) if for_draws else family_graph(family, bool(family.grids))


def _proven(family: Family, on_grid: bool) -> np.ndarray:
    """[S, A, K]: false only where the chance is sure to be zero."""
    # Off its grid, nothing is known of a family that has one.
    return np.ones(family.layout.shape, dtype=bool) if family.grids and not on_grid else conceivable(family)


@memoized
def _used_slots(family: Family, on_grid: bool) -> np.ndarray | None:
    """[S, A, fewer than K]: for a large dense kernel that is mostly zero, slots that include all the others."""
    layout = family.layout
    if not layout.dense or layout.shape[2] <= _SMALL_DENSE:
        return None
    proven = _proven(family, on_grid)
    most = int(proven.sum(axis=-1).max())
    return np.argsort(~proven, axis=-1, kind="stable")[..., :most] if 4 * most <= layout.shape[2] else None


def voided(value: Array, failed: Array) -> Array:
    """NaN for a draw that failed, so that it cannot pass for one. A discrete site has no NaN, and gets -1."""
    return jnp.where(failed, jnp.nan if value.dtype.kind == "f" else -1, value)


def member_values(family: Family, index: Array, failed: Array) -> dict[str, Array]:
    """A finite family's member, by site. `plan_at` knows these very arrays again, and looks their plan up."""
    values = {
        site: voided(jnp.asarray(column)[index], failed) for site, column in family.finite.values.items()
    }
    for site, value in values.items():
        _picked.add(value, (family, site, index))
    return values


def plan_at(family: Family, values: Mapping[str, Any], guess: Any) -> Plan:
    if not isinstance(values, Mapping):
        raise TSMDPError(f"plan needs a dict of values by site, not a {type(values).__name__}")
    if guess is not None and np.shape(guess) != family.layout.policy_shape:
        wanted = f"{'[length, S]' if family.layout.length else '[S]'} = {family.layout.policy_shape}"
        raise TSMDPError(f"guess must have shape {wanted}, not {np.shape(guess)}")
    if not is_traced((dict(values), guess)):
        solution = solve(family.at(values))
        return Plan._make([solution.policy, np.float64(solution.value), np.True_])
    require_float64("plan")
    index = _picked_index(family, family.latent(values))
    if index is None:
        return _plan(family, family.latent(values), guess)
    plans = finite_plans(family)
    return Plan(plans.policy[index], plans.gain[index], plans.verified[index])


def _picked_index(family: Family, values: dict[str, Any]) -> Array | None:
    notes = {site: _picked.get(value) or (None, None, None) for site, value in values.items()}
    index = next((note[2] for note in notes.values()), None)
    return (
        index
        if all(note[:2] == (family, site) and note[2] is index for site, note in notes.items())
        else None
    )


def _tables(family: Family, member: Member, anywhere: bool = False) -> tuple[Array, Array]:
    probs, rewards = tables(family.layout, member)
    if (slots := _used_slots(family, bool(family.grids) and not anywhere)) is not None:
        probs = jnp.take_along_axis(probs, slots, axis=-1)
    return uniformised(family.layout.allowed, probs, member.rates), rewards


def _plan(family: Family, values: dict[str, Any], guess: Array | None) -> Plan:
    layout, graph = family.layout, family_graph(family, False)
    for site in family.program.sites:
        values[site.name] = jnp.asarray(values[site.name], dtype=int if site.discrete else float)
        site.require_shape(values[site.name].shape)
    if guess is not None:
        usable = (jnp.asarray(guess)[..., None] == np.arange(layout.shape[1])) & layout.allowed
        guess = jnp.argmax(usable * 1 + layout.allowed, axis=-1)
    member = family.program.at_values(values)
    found = plan(graph, *_tables(family, member, anywhere=True), guess)
    return Plan(
        found.policy, graph.from_start(found.gains), ~found.unverified.any() & is_valid(layout, member)
    )


def plan_all(family: Family, values: Mapping[str, Any], size: int) -> Plans:
    """Plan at each of `size` values, in one compiled batch.

    A draw starts from an earlier draw's policy. A member of a finite family starts afresh, so that it gets
    the very policy that `solve` gives.
    """
    stages = family.layout.length or 1
    require_memory(
        size * (stages * family.layout.allowed.size + family.layout.shape[0]),
        f"planning for {size:,} parameter values",
        "use fewer",
    )
    held, guess = batch_graph(family).numbers_held, np.full(family.layout.shape[0], -1)
    return map_members(family, _plan_member, values, size, guess, hinted=True, numbers_each=held)


def _plan_member(family: Family, member: Member, guess: Array) -> Any:
    graph, (probs, rewards) = batch_graph(family), _tables(family, member)
    if not graph.length:
        guess = flow.when(
            family.is_finite | (guess[0] < 0), lambda _: first_guess(graph, probs, rewards), guess
        )
    found = plan(graph, probs, rewards, guess)
    plans = Plans(
        found.policy, graph.from_start(found.gains), found.optimal, ~found.unverified.any(), found.gains
    )
    return (guess if graph.length else found.policy,), plans


@memoized
def finite_plans(family: Family) -> Plans:
    return plan_all(family, family.finite.values, len(family.finite.log_prior))


def policy_gains(family: Family, policy: np.ndarray, values: Mapping[str, Any], size: int) -> np.ndarray:
    """[N, S]: the gains or the values of a policy, at each of `size` values.

    A policy of floats is stochastic: `[S, A]`, the chance of each action.
    """
    stochastic = policy.dtype.kind == "f"
    graph = _mixed_graph(family) if stochastic else batch_graph(family)
    function = _mixed_gains if stochastic else _gains
    # On the CPU, a search's subsample of the draws and all of them share one compiled program.
    block = min(size, SUBSAMPLE) if flow.batch_size(graph.numbers_held) == 1 else size
    found = [
        map_members(family, function, row(values, at), block, policy, numbers_each=graph.numbers_held)
        for at in np.resize(np.arange(size), (-(-size // block), block))
    ]
    gains, unverified = (np.concatenate(parts)[:size] for parts in zip(*found, strict=True))
    # Elimination gets the gain right even where the bias is beyond it.
    if graph.wide and graph.ordering is None and unverified.any():
        raise TSMDPError(f"the policy could not be evaluated: {TOO_WIDE}")
    return gains


def _gains(family: Family, member: Member, policy: Array) -> tuple[Array, Array]:
    return follow(batch_graph(family), *_tables(family, member), policy)


@memoized
def _mixed_graph(family: Family) -> PlanningGraph:
    """That of a stochastic policy's chain: one action, which has the slots of all."""
    layout, successors = family.layout, np.asarray(batch_graph(family).next_states)
    possible = np.broadcast_to(layout.allowed[..., None], successors.shape)
    shape = (len(successors), 1, -1)
    chain = dataclasses.replace(
        layout,
        next_states=successors.reshape(shape),
        dense=False,
        allowed=np.ones(shape[:2], dtype=bool),
        policies=None,
        timed=False,
    )
    return make_graph(chain, possible.reshape(shape), for_draws=batch_graph(family).wide)


def _mixed_gains(family: Family, member: Member, chances: Array) -> tuple[Array, Array]:
    probs, rewards = _tables(family, member)
    if member.rates is not None:
        # An action is chosen at each jump, so its share of the time grows with the wait that it brings.
        chances = jnp.where(chances > 0, chances / member.rates, 0.0)
        chances /= chances.sum(axis=1, keepdims=True)
    probs = (chances[..., None] * probs).reshape(len(probs), 1, -1)
    rewards = (chances * rewards).sum(axis=1, keepdims=True)
    return follow(_mixed_graph(family), probs, rewards, jnp.zeros(family.layout.policy_shape, dtype=int))

"""What files record about a model: enough to repeat a run, and to notice that the model has changed."""

import hashlib
import inspect
import json
from typing import Any

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._layout.criteria import criterion_record
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.finite import as_given
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member

_WITNESSES = 32
_ROUNDING = 1e-12
# A fingerprint without "exact_noise" has NumPyro's own chances for a step's noise. They round differently, and JAX
# 0.10's beta function puts them off by 1e-6, which the reward at a cap multiplies.
_NOISE_ROUNDING, _BETA_ROUNDING = 1e-10, 1e-3


def description(family: Family) -> dict[str, str]:
    """The model's name, its function's source where Python has it, and the family's options as JSON."""
    try:
        source = inspect.getsource(getattr(family.model, "func", family.model))
    except (OSError, TypeError):
        source = ""
    options: dict[str, Any] = {
        "start_state": family.layout.start_state,
        "allowed": None if family.layout.allowed.all() else family.layout.allowed.tolist(),
        "policies": None if family.layout.policies is None else family.layout.policies.tolist(),
        "grid": {site: as_given(axis).tolist() for site, axis in family.grids.items()},
    }
    if family.layout.start_probs is not None:
        options["start_probs"] = family.layout.start_probs.tolist()
    named = {"model": family.name}
    if criterion := family.layout.criterion:
        options["criterion"], named["criterion"] = criterion_record(criterion), repr(criterion)
    return named | {"model_source": source, "model_options": json.dumps(options)}


@memoized
def fingerprint(family: Family) -> dict[str, Any]:
    """What the model computes at a few parameter values, as JSON.

    It is behaviour that is recorded, not code, so that a model may be tidied, and JAX upgraded.
    """
    witnesses = {site: column[:_WITNESSES].tolist() for site, column in family.prior_values.items()}
    sums = _sums(family, witnesses)
    return {"structure": _structure(family), "witnesses": witnesses, "sums": sums, "exact_noise": True}


@float64
def difference(family: Family, recorded: dict[str, Any]) -> str | None:
    """A respect in which `family` is not the model with the `recorded` fingerprint."""
    for part, value in _structure(family).items():
        # A part that came after the file was written had its default then, which is recorded as nothing.
        if recorded["structure"].get(part, "") != value:
            return part
    changed, of_tables = [], _ROUNDING
    if (step := family.program.step) and not recorded.get("exact_noise"):
        of_tables = _BETA_ROUNDING if step.beta_noise else _NOISE_ROUNDING
    for part, sums in _sums(family, recorded["witnesses"]).items():
        (now, _), (then, size) = np.array(sums), np.array(recorded["sums"][part])
        rounding = _ROUNDING if part in ("prior", "grid") else of_tables
        if now.shape != then.shape or not np.all(np.abs(now - then) <= rounding * size):
            changed.append(part)
    return " and ".join(changed) or None


def has_same_slots(family: Family, recorded: dict[str, Any]) -> bool:
    """Whether counts mean the same in `family` as in the model with the `recorded` fingerprint."""
    parts, ours = ("number of states, actions or slots", "successors", "names"), _structure(family)
    return not family.layout.observed and all(recorded["structure"].get(part) == ours[part] for part in parts)


def _structure(family: Family) -> dict[str, str]:
    def digest(table: np.ndarray | None) -> str:
        return "" if table is None else hashlib.sha256(table.astype("<i8").tobytes()).hexdigest()

    observed = [[variable.name, *variable.levels] for variable in family.layout.observed]
    criterion, starts = family.layout.criterion, family.layout.start_probs
    return {
        "observed values": digest(family.layout.shown) + json.dumps(observed) if observed else "",
        "criterion": json.dumps(criterion_record(criterion)) if criterion else "",
        "start probabilities": digest(None if starts is None else np.round(starts * 2.0**40)),
        "number of states, actions or slots": str(family.layout.shape),
        "sites": str([(site.name, site.shape, site.discrete) for site in family.program.sites]),
        "successors": digest(None if family.layout.dense else family.layout.next_states),
        "allowed actions": digest(family.layout.allowed),
        "policy class": digest(family.layout.policies),
        "start state": str(family.layout.start_state),
        "names": hashlib.sha256(
            json.dumps([family.layout.state_names, family.layout.action_names]).encode()
        ).hexdigest(),
        "grid": str(sorted(family.grids)),
    }


def _sums(family: Family, witnesses: dict[str, Any]) -> dict[str, Any]:
    """For each part of the model, weighted sums of its numbers, and the magnitudes that bound their rounding."""
    values = {site: np.array(column) for site, column in witnesses.items()}
    sums = map_members(family, _member_sums, values, _WITNESSES)
    if family.grids:
        columns = list(family.finite.values.values())
        if family.finite.uneven:  # Results from when the spacing was ignored rest on another prior.
            columns.append(np.ones(1))
        sums["grid"] = np.transpose([_summed(column) for column in columns])
    return {part: np.nan_to_num(pair, posinf=1e300, neginf=-1e300).tolist() for part, pair in sums.items()}


def _member_sums(layout: Layout, member: Member) -> dict[str, Any]:
    probs, rewards = tables(layout, member)
    if member.rates is not None:
        probs = jnp.concatenate([probs, probs * member.rates[..., None]])
    # A log density is a difference of terms that are larger than itself.
    prior = member.log_prior.clip(-1e300, 1e300), 1e3 + abs(member.log_prior).clip(0, 1e300)
    if member.reward_law is not None:
        rewards = jnp.concatenate([rewards, *(part for part in member.reward_law if part is not None)])
    return {"prior": prior, "transition probabilities": _summed(probs), "rewards": _summed(rewards)}


def _summed(table: Any) -> Any:
    terms = table.ravel() * (2 + np.cos(np.arange(table.size) ** 2 % 100_003))
    return terms.sum(), abs(terms).sum() + 1e-300

"""What files record about a model: enough to repeat a run, and to notice that the model has changed."""

import hashlib
import inspect
import json
from typing import Any

import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._base.precision import float64, to_numpy
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.finite import as_given
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Member

_WITNESSES = 32


def description(mdp: ParametricMDP) -> dict[str, str]:
    """The model's name, its function's source where Python has it, and the family's options as JSON."""
    try:
        source = inspect.getsource(getattr(mdp.model, "func", mdp.model))
    except (OSError, TypeError):
        source = ""
    options: dict[str, Any] = {
        "start_state": mdp.start_state,
        "allowed": None if mdp.allowed.all() else mdp.allowed.tolist(),
        "policies": None if mdp.policies is None else mdp.policies.tolist(),
        "grid": {site: as_given(axis).tolist() for site, axis in mdp._grids.items()},
    }
    return {"model": mdp.name, "model_source": source, "model_options": json.dumps(options)}


@float64
def fingerprint(mdp: ParametricMDP) -> dict[str, Any]:
    """What the model computes at a few parameter values, as JSON.

    It is behaviour that is recorded, not code, so that a model may be tidied, and JAX upgraded.
    """
    if "fingerprint" not in mdp._cache:
        witnesses = {site: column[:_WITNESSES].tolist() for site, column in mdp._probed.items()}
        found = {"structure": _structure(mdp), "witnesses": witnesses, "sums": _sums(mdp, witnesses)}
        mdp._cache["fingerprint"] = found
    return mdp._cache["fingerprint"]


@float64
def difference(mdp: ParametricMDP, recorded: dict[str, Any]) -> str | None:
    """A respect in which `mdp` is not the model with the `recorded` fingerprint."""
    for part, value in _structure(mdp).items():
        if recorded["structure"][part] != value:
            return part
    changed = []
    for part, sums in _sums(mdp, recorded["witnesses"]).items():
        (now, _), (then, size) = np.array(sums), np.array(recorded["sums"][part])
        if now.shape != then.shape or not np.all(np.abs(now - then) <= 1e-12 * size):
            changed.append(part)
    return " and ".join(changed) or None


def _structure(mdp: ParametricMDP) -> dict[str, str]:
    def digest(table: np.ndarray | None) -> str:
        return "" if table is None else hashlib.sha256(table.astype("<i8").tobytes()).hexdigest()

    return {
        "number of states, actions or slots": str(mdp._layout.shape),
        "sites": str([(site.name, site.shape, site.discrete) for site in mdp._program.sites]),
        "successors": digest(None if mdp._layout.dense else mdp.next_states),
        "allowed actions": digest(mdp.allowed),
        "policy class": digest(mdp.policies),
        "start state": str(mdp.start_state),
        "names": hashlib.sha256(json.dumps([mdp.state_names, mdp.action_names]).encode()).hexdigest(),
        "grid": str(sorted(mdp._grids)),
    }


def _sums(mdp: ParametricMDP, witnesses: dict[str, Any]) -> dict[str, Any]:
    """For each part of the model, weighted sums of its numbers, and the magnitudes that bound their rounding."""

    def summed(table: Any) -> Any:
        terms = table.ravel() * (2 + np.cos(np.arange(table.size) ** 2 % 100_003))
        return terms.sum(), abs(terms).sum() + 1e-300

    def one(member: Member) -> dict[str, Any]:
        probs, rewards = tables(mdp._layout, member)
        # A log density is a difference of terms that are larger than itself.
        prior = member.log_prior.clip(-1e300, 1e300), 1e3 + abs(member.log_prior).clip(0, 1e300)
        if member.reward_law is not None:
            rewards = jnp.concatenate([rewards, *(part for part in member.reward_law if part is not None)])
        return {"prior": prior, "transition probabilities": summed(probs), "rewards": summed(rewards)}

    values = {site: np.array(column) for site, column in witnesses.items()}
    sums = to_numpy(map_members(mdp, "sums", one, values, _WITNESSES))
    if mdp._grids:
        sums["grid"] = np.transpose([summed(column) for column in mdp._finite.values.values()])
    return {part: np.nan_to_num(pair, posinf=1e300, neginf=-1e300).tolist() for part, pair in sums.items()}

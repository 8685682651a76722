"""The sites that a step model emits, and what it tells the library beside them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
from jax import Array

from tsmdp_ppl._evidence.transitions import MergedTransitions
from tsmdp_ppl._model.amounts import Amounts
from tsmdp_ppl._model.steps.slots import Slots
from tsmdp_ppl._util.errors import TSMDPError, unknown


class StepFacts(NamedTuple):
    """What is known of a step, or of some events, whatever the parameters are."""

    slots: Slots
    noise: list[
        tuple[str, int]
    ]  # each one's name and number of values. An outcome's number has a digit for each
    unstated: tuple[str, ...]  # the sites that are said neither to be observed nor to be hidden
    beta_noise: bool = False  # whether a noise is negative binomial or beta-binomial


class Outcomes(NamedTuple):
    """The O outcomes of each row at some parameters, in NumPy."""

    factors: list[Any]  # [S, A, O] each noise's chance given the earlier ones, or the events' rates
    payoffs: Any  # [S, A, O]
    flow: Any = 0.0  # [S, A] in continuous time, the reward per unit of time


def emit(facts: StepFacts, probs: Array, rewards: Array, amounts: Amounts, sound: Any, obs: Any) -> Array:
    """The sites "reward" and "J", and the value of the latter.

    A traced model cannot raise an error. So a row that is not `sound` gets a reward of NaN, which costs the sampler
    nothing, and whoever finds that runs the model again on plain numbers, to be told the cause.
    """
    allowed = facts.slots.rows.allowed
    numpyro.deterministic("reward", jnp.where(allowed, jnp.where(sound, rewards, jnp.nan), 0.0))
    notes = {"step": facts, "amounts": amounts}
    return numpyro.sample("J", MergedTransitions(probs, facts.slots.next_states), obs=obs, infer=notes)


def facts_of(site: dict[str, Any]) -> StepFacts | None:
    """Return those of a site "J", if a step model emitted it."""
    return site["infer"].get("step")


def amounts_of(site: dict[str, Any]) -> Amounts | None:
    """Return those of a site "J", if a step model emitted it."""
    return site["infer"].get("amounts")


def checked_sites(option: str, given: Any, known: Collection[str]) -> tuple[str, ...]:
    """Return the names in a user's `observed=` or `hidden=`."""
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple):
        raise TSMDPError(f"{option} must be a list of names, not {given!r:.60}")
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise unknown(f"name in {option}=", name, known)
    return tuple(dict.fromkeys(names))

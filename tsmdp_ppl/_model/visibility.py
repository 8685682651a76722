"""What a step's records reveal of its noise, and whether the model's likelihood makes the right use of that."""

import math
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._model.family import Family, unlike_draws
from tsmdp_ppl._model.steps.sites import Outcomes
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

_ROUNDING = 1e-6  # as a share; a user's constants may have been rounded to float32


class SlotRewards(NamedTuple):
    """Rewards that follow from what is observed, whatever the parameters are."""

    flow: np.ndarray  # [S, A] for each unit of time, which is 0 in discrete time
    lumps: np.ndarray  # [S, A, K] for each step that ends in that slot


def unobserved(name: str, cause: str) -> TSMDPError:
    return TSMDPError(
        f"{cause}. If the records show it, name it in the model, as in observed=[{name!r}]; a deterministic site of "
        'the step or "reward" can be named too. If they do not, say so with observed=[] or, beside other observed '
        f"values, with hidden=[{name!r}]"
    )


@memoized
def require_learnable(family: Family) -> None:
    """Refuse a step model whose likelihood leaves a noise out, or counts one twice."""
    if not (step := family.program.step) or family.layout.timed:
        return
    live = (family.layout.allowed & ~family.layout.terminal[:, None])[..., None]
    slot, width = step.slots.of_outcome, family.layout.shape[2]
    if family.program.reward_law:
        _require_apart(family, np.where(live, slot, 0))
    for at, (name, size) in enumerate(step.noise):
        shape = *slot.shape[:2], math.prod(count for _, count in step.noise[:at]), size, -1
        used = (live & (slot < width)).reshape(shape)
        if name not in step.unstated or _varies(slot.reshape(shape), used):
            continue
        drawn = _outcomes(family)
        is_set = any(not np.allclose(other.factors[at], drawn[0].factors[at], 1e-9, 0) for other in drawn)
        if is_set and not any(_sways_later_noise(family, one, at, slot, used) for one in drawn):
            raise unobserved(
                name,
                f"a parameter sets the noise {name!r}, but neither the next state nor anything observed reveals it, so "
                "nothing would be learnt from it",
            )


@memoized
def slot_rewards(family: Family) -> SlotRewards | None:
    """Return them if the model observes enough to tell what each step paid."""
    if not ((step := family.program.step) and family.layout.observed):
        return None
    (one, *others), slot = _outcomes(family), step.slots.of_outcome
    states, actions, width = family.layout.shape
    lumps = np.zeros((states, actions, width + 1))
    used = (slot < width) & np.any([_chances(own) > 0 for own in (one, *others)], axis=0)
    np.put_along_axis(lumps, np.where(used, slot, width), one.payoffs, axis=-1)
    paid = np.take_along_axis(lumps, slot, axis=-1)[used]
    if all(
        np.allclose(own.payoffs[used], paid) and np.array_equal(own.flow, one.flow) for own in (one, *others)
    ):
        return SlotRewards(one.flow * family.layout.allowed, lumps[..., :width])
    return None


@float64
def _outcomes(family: Family) -> list[Outcomes]:
    return [family.program.ask("outcomes", values) for values in unlike_draws(family.prior_values)]


def _chances(outcomes: Outcomes, noises: slice = slice(None)) -> np.ndarray:
    return math.prod(outcomes.factors[noises], start=np.ones(outcomes.payoffs.shape))


def _varies(table: np.ndarray, among: np.ndarray, rounding: Any = 0) -> bool:
    """Tell whether the entries `among` differ anywhere along the fourth axis, which is that of one noise."""
    high, low = (np.where(among, sign * table, -np.inf).max(axis=3) for sign in (1, -1))
    return bool((high + low > rounding).any())


def _sways_later_noise(
    family: Family, outcomes: Outcomes, at: int, slot: np.ndarray, used: np.ndarray
) -> bool:
    """Tell whether the value of a noise changes the law of the slot, or the mean of a reward that is observed."""
    later, occurs = _chances(outcomes, slice(at + 1, None)), _chances(outcomes).reshape(used.shape) > 0
    marks = [np.cos(slot), *[outcomes.payoffs] * bool(family.program.reward_law)]
    means = (np.where(occurs, (later * mark).reshape(used.shape), 0).sum(axis=-1) for mark in marks)
    return any(_varies(mean, (used & occurs).any(axis=-1), _ROUNDING * abs(mean).max()) for mean in means)


def _require_apart(family: Family, slot: np.ndarray) -> None:
    """The likelihood multiplies the chances of a step's slot and of its reward, so the two must be independent."""
    for outcomes in _outcomes(family):
        chances = _chances(outcomes)
        payoffs = np.where(chances > 0, outcomes.payoffs, 0.0)
        shares = chances / chances.sum(axis=-1, keepdims=True)
        deviations = payoffs - (shares * payoffs).sum(axis=-1, keepdims=True)
        if (bad := abs((shares * deviations * np.sqrt(slot)).sum(axis=-1)) > 1e-9 * abs(payoffs).max()).any():
            raise TSMDPError(
                f'in {family.layout.row_label(*first(bad))}, the mean of the site "R" depends on a noise that the next '
                'state or an observed value also shows, so that noise would count twice. Remove the site "R", and '
                'name what the records show in the model, as in observed=["reward"]'
            )

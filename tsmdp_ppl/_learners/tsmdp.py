"""Thompson sampling for MDPs: steps 1, 2 and 3(c) of Algorithm 1."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.checks import whole_number
from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._base.precision import to_numpy
from tsmdp_ppl._learners.base import History, Learner, Step
from tsmdp_ppl._learners.family_planning import family_board, finite_plans, plan_member
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import is_valid
from tsmdp_ppl._posteriors import exact, nuts
from tsmdp_ppl._posteriors.choice import resolve_sampler
from tsmdp_ppl._posteriors.health import concerns, summary
from tsmdp_ppl._posteriors.target import Target


class _State(NamedTuple):
    posterior: Any
    theta: Any  # this epoch's draw, in the form that the sampler gives it
    policy: Array  # [S]
    unverified_plans: Array
    fault: Array


@dataclasses.dataclass(frozen=True)
class TSMDP(Learner):
    """Each epoch, draw parameters from the posterior and play the policy that is optimal for them.

    Args:
        mdp: the family and its prior.
        epochs: when an epoch ends: `"guarded"` or `"return"`.
        sampler: `"exact"` enumerates a finite family, `"nuts"` samples any, and `"auto"` prefers the first.
        sweeps: NUTS transitions in each epoch. More make successive draws less alike.
    """

    _: dataclasses.KW_ONLY
    sampler: str = "auto"
    sweeps: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_sampler(self.mdp, self.sampler)
        object.__setattr__(self, "sweeps", whole_number("sweeps", self.sweeps, low=1))

    @functools.cached_property
    def _method(self) -> "_Enumeration | _Nuts":
        exactly = resolve_sampler(self.mdp, self.sampler) == "exact"
        return _Enumeration(self.mdp) if exactly else _Nuts(self.mdp, self.sweeps)

    def start(self) -> _State:
        posterior, theta = self._method.start()
        policy = jnp.asarray(self.mdp.allowed.argmax(axis=1))
        return _State(posterior, theta, policy, jnp.array(0), jnp.array(Fault.NONE.value))

    def begin_epoch(self, state: _State, history: History, key: Array) -> tuple[_State, Array]:
        posterior, theta, fault = self._method.sample(state.posterior, history, key)
        policy, unverified = self._method.plan(theta, state.policy)
        return _State(posterior, theta, policy, state.unverified_plans + unverified, fault), policy

    def observe(self, state: _State, step: Step) -> _State:
        return state._replace(posterior=self._method.update(state.posterior, step))

    def absorb(self, state: _State, counts: Array) -> _State:
        return state._replace(posterior=self._method.absorb(state.posterior, counts))

    def _fault(self, state: _State) -> Array:
        return state.fault

    def _draw(self, state: _State) -> dict[str, np.ndarray]:
        return self._method.values(state.theta)

    def _health(self, state: _State) -> dict[str, Any]:
        sampling = summary(state.posterior) if isinstance(self._method, _Nuts) else {}
        return sampling | {"unverified_plans": int(state.unverified_plans)}

    def _concerns(self, health: Mapping[str, Any], epochs: int) -> list[str]:
        found = concerns(health, epochs) if isinstance(self._method, _Nuts) else []
        if health["unverified_plans"]:
            found.append(
                "some policies could not be verified as optimal for their draw, whose chain mixes too slowly "
                "for float64 (see unverified_plans); keep the prior away from such values"
            )
        return found

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"sampler": resolve_sampler(self.mdp, self.sampler)}
        return {
            key: value for key, value in settings.items() if key != "sweeps" or settings["sampler"] == "nuts"
        }


class _Enumeration:
    """The posterior is a log weight for each member, and a draw is an index."""

    def __init__(self, mdp: ParametricMDP) -> None:
        self._members = mdp._finite
        self._log_chances = exact.log_chances(mdp)
        self._plans = finite_plans(mdp)

    def start(self) -> tuple[Array, Array]:
        return jnp.asarray(self._members.log_prior), jnp.array(0)

    def sample(self, log_weights: Array, history: History, key: Array) -> tuple[Array, Array, Array]:
        top = log_weights.max()
        fault = jnp.where(jnp.isfinite(top), Fault.NONE.value, Fault.NO_POSTERIOR.value)
        return log_weights - top, exact.draw_index(key, log_weights), fault

    def plan(self, index: Array, previous: Array) -> tuple[Array, Array]:
        return self._plans.policy[index], self._plans.unverified[index]

    def update(self, log_weights: Array, step: Step) -> Array:
        return log_weights + self._log_chances[step.state, step.action, step.slot]

    def absorb(self, log_weights: Array, counts: Array) -> Array:
        return log_weights + exact.log_likelihoods(self._log_chances, counts)

    def values(self, index: Array) -> dict[str, np.ndarray]:
        return {site: np.array(column[int(index)]) for site, column in self._members.values.items()}


class _Nuts:
    """The posterior is the counts and a chain that follows them, and a draw is the chain's position."""

    def __init__(self, mdp: ParametricMDP, sweeps: int) -> None:
        self._mdp, self._target, self._sweeps = mdp, Target(mdp), sweeps
        family_board(mdp)

    def start(self) -> tuple[nuts.Chain, Any]:
        chain = nuts.start_chain(self._target)
        return chain, chain.point

    def sample(self, chain: nuts.Chain, history: History, key: Array) -> tuple[nuts.Chain, Any, Array]:
        chain = nuts.advance(self._target, chain, history.counts, key, self._sweeps)
        valid = is_valid(self._mdp._layout, self._target.member(chain.point))
        fault = jnp.where(valid, Fault.NONE.value, Fault.BAD_DRAW.value)
        return chain, chain.point, jnp.where(nuts.has_mass(chain), fault, Fault.NO_POSTERIOR.value)

    def plan(self, point: Any, previous: Array) -> tuple[Array, Array]:
        result = plan_member(self._mdp, self._target.member(point), guess=previous)
        return result.policy, result.unverified.any()

    def update(self, chain: nuts.Chain, step: Step) -> nuts.Chain:
        return chain

    def absorb(self, chain: nuts.Chain, counts: Array) -> nuts.Chain:
        return chain

    def values(self, point: Any) -> dict[str, np.ndarray]:
        return to_numpy(self._target.values(point))

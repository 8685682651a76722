"""What a sampler is, and what it reports of a draw."""

import abc
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence.history import History, Step


class Report(NamedTuple):
    """What one NUTS transition did."""

    acceptance: Array
    diverged: Array
    leapfrogs: Array
    energy: Array
    potential: Array
    mode: Array  # the mode that it ran in
    step_size: Array


class Health(NamedTuple):
    """A chain's counts of events. The first five leave out warm-up."""

    transitions: Array
    acceptance: Array
    leapfrogs: Array
    divergences: Array
    deepest_trees: Array
    retunings: Array
    repairs: Array
    stuck_draws: Array
    disagreements: Array


class Info(NamedTuple):
    """The diagnostics of a draw, or of all draws so far. Only NUTS has the last two."""

    fault: Any  # [] the first `Fault`
    health: Any = None
    report: Any = None  # of the last transition

    def then(self, later: "Info") -> "Info":
        """Return the diagnostics of these draws and the `later` ones together."""
        health = jax.tree.map(operator.add, self.health, later.health)
        return Info(jnp.where(self.fault > 0, self.fault, later.fault), health, later.report)


class SamplerState(NamedTuple):
    """All that is carried from one draw to the next."""

    kept: Any  # the sampler's own: log weights, or a chain
    last: Any  # the last draw: a member's index, or a `Point`
    info: Info  # of all draws so far


class BaseSampler(abc.ABC):
    """A way to choose parameters given the evidence. It is a pytree, whose settings are arguments of compiled code."""

    @abc.abstractmethod
    def start(self) -> SamplerState:
        """Return the state before the first draw, in NumPy."""

    @abc.abstractmethod
    def draw(self, kept: Any, evidence: History, key: Array) -> tuple[Any, Any, Info]:
        """Return what to keep, the draw and its diagnostics. The key's raw words must be uniform."""

    @abc.abstractmethod
    def values(self, drawn: Any) -> dict[str, Array]:
        """Return a draw's value of each site."""

    @abc.abstractmethod
    def tables(self, drawn: Any) -> Any:
        """Return what the family's planner needs of a draw."""

    @property
    def observes(self) -> bool:
        """Whether `observe` does anything."""
        return False

    def observe(self, kept: Any, step: Step) -> Any:
        return kept

    def advance(self, state: SamplerState, evidence: History, key: Array) -> SamplerState:
        """Draw, and add the draw's diagnostics to the earlier ones."""
        kept, drawn, info = self.draw(state.kept, evidence, key)
        return SamplerState(kept, drawn, state.info.then(info))

    def advance_by(self, state: SamplerState, evidence: History, keys: Array) -> tuple[SamplerState, Any]:
        """Draw once for each key. Return the last state, and the stack of the draws."""

        def one(state: SamplerState, key: Array) -> tuple[SamplerState, Any]:
            state = self.advance(state, evidence, key)
            return state, state.last

        return jax.lax.scan(one, state, keys)

"""What a learner is."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.keys import seed_key
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import nodes, to_numpy
from tsmdp_ppl._learners.epochs import Episode, EpochRule, Guarded, Return, as_rule
from tsmdp_ppl._learners.policies import conformed
from tsmdp_ppl._learners.strategy import AsChosen, Draw, Methods, Strategy
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._sampling.base import Info, SamplerState
from tsmdp_ppl._sampling.nuts import aged
from tsmdp_ppl._util.content import shown
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.users_code import is_library


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC):
    """An immutable description of an algorithm: pure functions over a state, which is a pytree of arrays."""

    mdp: ParametricMDP
    epochs: str | int | EpochRule | None = dataclasses.field(default="guarded", kw_only=True)
    # The rule that `epochs=None` stands for in a model without episodes, if the class has one.
    _default_epochs: ClassVar[Any] = None

    def __post_init__(self) -> None:
        episodic, rule = family_of(self.mdp, "a learner").layout.episodic, rule_of(self)
        if isinstance(rule, Episode) and not episodic:
            raise TSMDPError('epochs="episode" needs a model with criterion=tp.Episodes(...)')
        # An episode's end is the return to the start.
        if episodic and (self.epochs is None or isinstance(rule, Guarded | Return)):
            object.__setattr__(self, "epochs", "episode")

    def __reduce__(self) -> tuple[Any, ...]:
        """A learner is pickled as its options, without what it has compiled."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        return functools.partial(type(self), **options), ()

    @functools.cached_property
    def _memo(self) -> dict[Any, Any]:
        """Built-in learners that differ only in their epochs share one. A user's class may hide state from `==`."""
        if not is_library(type(self).__module__):
            return {}
        return _shared_memo(family_of(self.mdp), type(self), repr(self._settings() | {"epochs": None}))

    @abc.abstractmethod
    def start(self) -> Any:
        """Return the state before any observation. It runs outside `jit`, before the other functions."""

    @abc.abstractmethod
    def begin_epoch(self, state: Any, history: History, key: Array) -> tuple[Any, Any]:
        """Return the next state, and the policy `[S]` to play in this epoch, or a plan from `mdp.plan`.

        The policy may also be `[S, A]` floats, the chance of each action. Where episodes have a length, it may have a
        first axis for the stage.
        """

    def observe(self, state: Any, step: Step) -> Any:
        """Return the state after one step. A learner that reads only `History` needs none."""
        return state

    def absorb(self, state: Any, batch: History) -> Any:
        """Return the state after a batch of outside observations. A learner that defines `observe` needs this too."""
        return state

    def played_draw(self, state: Any) -> dict[str, Any]:
        """Return the values by site that this epoch's policy is for, if there are any. Replays and agents show them."""
        return {}

    @memoized
    def _parts(self) -> Strategy:
        methods = (getattr(type(self), name) for name in ("start", "begin_epoch", "observe"))
        found = (
            self._strategy()
            if all(is_library(method.__module__) for method in methods)
            else self._as_written()
        )
        return found._replace(told=self._told, samplers=self._samplers, values=Compiled(self.played_draw))

    def _strategy(self) -> Strategy:
        """A built-in learner may split `begin_epoch` into a draw and a plan, to share the planner's program."""
        return self._as_written()

    def _as_written(self) -> Strategy:
        """Return the strategy whose draw is all of `begin_epoch`."""
        family, observes = family_of(self.mdp), type(self).observe is not Learner.observe
        memory = self._told(to_numpy(self.start()), np.zeros(family.layout.allowed.shape))
        # Only a trace tells which form the policies have.
        _, form, _ = jax.eval_shape(self._choose, memory, empty_history(family), seed_key(0))
        first = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), form)
        return Strategy(Methods(self._choose, self.observe, observes), AsChosen(), first)

    def _choose(self, state: Any, history: History, key: Array) -> tuple[Any, Plan, Draw]:
        """Run `begin_epoch`, and gather the diagnostics of any plans and samplers that it shows."""
        given = jax.tree.map(jnp.shape, state)
        state, chosen = self.begin_epoch(state, history, key)
        if jax.tree.map(jnp.shape, state) != given:
            raise TSMDPError(
                "begin_epoch must return a state with the structure and the shapes that start gave"
            )
        plans = [chosen] * isinstance(chosen, Plan) + nodes(state, Plan)
        policy = conformed(layout_of(self.mdp), chosen.policy if isinstance(chosen, Plan) else chosen)
        verified: Any = jnp.stack([jnp.all(plan.verified) for plan in plans]).all() if plans else None
        is_known = (isinstance(chosen, Plan) or len(plans) == 1) and not jnp.ndim(plans[0].gain)
        plan = Plan(policy, jnp.asarray(plans[0].gain if is_known else np.nan, float), verified)
        infos = [sampler.info for sampler in self._samplers(state)]
        fault = jnp.stack([jnp.array(0), *(jnp.max(info.fault) for info in infos)]).max()
        info = infos[0] if len(infos) == 1 and not jnp.ndim(infos[0].fault) else Info(fault)
        return state, plan, Draw(self.played_draw(state), info)

    def _samplers(self, state: Any) -> list[SamplerState]:
        """A user's learner keeps them wherever it likes, so they are found by their type."""
        return nodes(state, SamplerState)

    def _told(self, state: Any, rewards: np.ndarray) -> Any:
        """Return the state once a truth with these rewards holds. Only the rivals listen."""
        return state

    def _settings(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return options | {"epochs": shown(rule_of(self))}


def rule_of(learner: Learner) -> EpochRule:
    """Return the rule by which the learner's epochs end."""
    return as_rule(learner._default_epochs if learner.epochs is None else learner.epochs)


def settings_of(learner: Learner) -> dict[str, Any]:
    """Return the options, as outputs record them."""
    return learner._settings()


def strategy_of(learner: Learner) -> Strategy:
    return learner._parts()


@memoized
def first_state(learner: Learner, changing: bool) -> Any:
    """Return the state before any observation, in a world whose truth is `changing` or is not."""

    def is_sampler(node: Any) -> bool:
        return isinstance(node, SamplerState)

    # A changing truth moves the posterior faster than a chain expects. This changes only how often it is retuned.
    state = learner.start()
    if changing:
        state = jax.tree.map(
            lambda node: aged(node, 1.0) if is_sampler(node) else node, state, is_leaf=is_sampler
        )
    return to_numpy(state)


@float64
def current_draw(learner: Learner, state: Any) -> dict[str, np.ndarray]:
    """Return this epoch's parameters by site, if the learner is known to play its draw."""
    return to_numpy(strategy_of(learner).values(state, brief=True))


@memoized
def _shared_memo(family: Family, kind: type, options: str) -> dict[Any, Any]:
    return {}


def require_learner(caller: str, learner: object) -> None:
    if not isinstance(learner, Learner):
        raise TSMDPError(f"{caller} needs a learner, such as tp.TSMDP(mdp), not a {type(learner).__name__}")

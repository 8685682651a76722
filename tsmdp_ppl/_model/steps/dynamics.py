"""`dynamics`: a model in discrete time, from its step."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from tsmdp_ppl._jax.folding import Evaluation
from tsmdp_ppl._jax.jaxprs import sources, trace
from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._model.amounts import Amounts
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.steps.calling import Call, UsersFunction, following, scalar
from tsmdp_ppl._model.steps.constants import answer, remembered
from tsmdp_ppl._model.steps.laws import adds_up
from tsmdp_ppl._model.steps.masses import REMEDY
from tsmdp_ppl._model.steps.noise import Noise, Outcome, has_beta_function
from tsmdp_ppl._model.steps.plain import CALLS, checked_rows, require_plain_condition, require_plain_meaning
from tsmdp_ppl._model.steps.randomness import require_no_own_draws
from tsmdp_ppl._model.steps.rows import UNUSED, Rows, Values, make_rows, require_room
from tsmdp_ppl._model.steps.sites import Outcomes, StepFacts, checked_sites, emit
from tsmdp_ppl._model.steps.slots import Slots
from tsmdp_ppl._model.steps.undefined import digest, require_defined, signature
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

# For each noise site, how many values each of its entries can take.
_Sizes = Sequence[np.ndarray]


def dynamics(
    step: Callable[..., Any],
    *,
    states: Mapping[str, Any],
    actions: Mapping[str, Any],
    allowed: Callable[..., Any] | ArrayLike | None = None,
    observed: Sequence[str] | None = None,
    hidden: Sequence[str] | None = None,
    obs: ArrayLike | None = None,
) -> Array:
    """Inside a model, give the sites `"J"` and `"reward"` by saying what happens in one step.

    Args:
        step: a function of the variables, each a scalar. It returns a dict of the state variables that change,
            and the reward. Its `numpyro.sample` sites are noise with finitely many values, and are enumerated.
            Each of its `numpyro.deterministic` sites that is one number is a measure.
        states, actions: by name, a count n (for 0 to n - 1), a list of numbers, or a list of strings. `step` is
            given a number itself, and a string's index. With no variables there is one state, or one action.
        allowed: a function of the variables, or a table `[S, A]`, that is false where an action may not be taken.
        observed: what the records show of a step besides the next state: names of its noises, of its
            `deterministic` sites, or `"reward"`. An empty list says that they show nothing else.
        hidden: beside a list of what is observed, the step's sites of which the records are known to show nothing.
        obs: the counts J.

    Returns:
        The expected rewards `[S, A]`, from which a site `"R"` can be made.
    """
    rows = remembered(lambda: make_rows(states, actions, allowed))
    stepper = _Stepper(rows, UsersFunction("the step", step, rows.variables))
    remembered(lambda: require_no_own_draws("the step", step))
    sites, names = remembered(stepper.sites)
    stepper = dataclasses.replace(stepper, observed=checked_sites("observed", observed, [*names, "reward"]))
    stated = stepper.observed + checked_sites("hidden", hidden, names)
    sizes = remembered(lambda: stepper.sizes(sites))
    slots = remembered(lambda: Slots(rows, stepper.successors(sizes), stepper.shown(sizes)))

    is_shared = remembered(lambda: slots.patterns is not None and stepper.has_one_law(sizes))

    def outcomes() -> Outcomes:
        return Outcomes(*rows.map(stepper.each_outcome(sizes, functools.partial(_weighed, sizes))))

    answer(
        meaning=lambda: stepper.require_meaning(sizes, allowed),
        outcomes=lambda: Evaluation(outcomes).results(),
    )
    (factors, payoffs), measures = rows.map(
        stepper.each_outcome(sizes, lambda taken: (_weighed(sizes, taken), taken.measures))
    )
    chances: Any = math.prod(factors, start=jnp.ones(payoffs.shape))
    weights = chances[0, 0] if is_shared else chances
    paid = jnp.where(jnp.isfinite(payoffs) | (weights > 0), payoffs, 0.0)
    rewards = paid @ weights if is_shared else jnp.sum(chances * paid, axis=-1)
    if not is_traced(chances):
        stepper.check(sizes, slots, factors, chances)
    sound = ~slots.leaks(chances).any(axis=-1)
    facts = StepFacts(
        slots,
        [(site.name, _count([size])) for site, size in zip(sites, sizes, strict=True)],
        tuple(name for name in names if name not in stated and (observed is None or stepper.observed)),
        any(site.is_beta for site in sites),
    )
    emit(
        facts,
        slots.merged(weights),
        rewards,
        Amounts(chances, {}, measures | {"reward": payoffs}),
        sound,
        obs,
    )
    return rewards


class _Site(NamedTuple):
    """What is known of a noise site before its outcomes are listed."""

    name: str
    shape: tuple[int, ...]
    widest: Any  # None if it has to be worked out
    is_beta: bool  # as `has_beta_function` tells


@dataclasses.dataclass(frozen=True)
class _Taken:
    """One step, at one outcome of its noise."""

    sites: list[Noise]
    following: Values
    reward: Array
    shown: dict[str, Any]  # what is observed
    measures: dict[str, Any]


def _weighed(sizes: _Sizes, taken: _Taken) -> tuple[list[Array], Array]:
    chances = [
        site.exists * site.chance(int(size.max())) for site, size in zip(taken.sites, sizes, strict=True)
    ]
    return chances, taken.reward


def _chance(sizes: _Sizes, taken: _Taken) -> Any:
    return math.prod(_weighed(sizes, taken)[0], start=1.0)


def _count(sizes: _Sizes) -> int:
    return math.prod(int(entry) for size in sizes for entry in size.flat)


def _offsets(sizes: _Sizes, outcome: Any) -> list[np.ndarray]:
    """For each site, its entries' offsets in the outcomes with these numbers."""
    found, stride = [], _count(sizes)
    for size in sizes:
        strides = stride // np.cumprod(size).reshape(size.shape)
        found.append(np.reshape(outcome, np.shape(outcome) + (1,) * size.ndim) // strides % size)
        stride //= _count([size])
    return found


@dataclasses.dataclass(frozen=True)
class _Stepper:
    rows: Rows
    step: UsersFunction
    observed: tuple[str, ...] = ()

    def take(self, values: Values, offsets: Sequence[Array]) -> _Taken:
        call = self.step(values, lambda: Outcome(offsets))
        return _Taken(call.noise.sites, *self._parts(values, call), call.measures)

    def _parts(self, values: Values, call: Call) -> tuple[Values, Any, dict[str, Any]]:
        if not (isinstance(result := call.result, tuple | list) and len(result) == 2):
            raise TSMDPError(
                "the step must return a dict of the state variables that change, and then the reward"
            )
        after, reward = following(self.rows.states, values, result[0]), scalar("the reward", result[1]) * 1.0
        sites = call.noise.values | {"reward": reward}
        for name in self.observed:
            if np.shape(sites[name]):
                raise TSMDPError(
                    f"the observed {name!r} must be one number; give each of its entries a deterministic site"
                )
        return after, reward, {name: scalar(f"the observed {name!r}", sites[name]) for name in self.observed}

    def each_outcome(self, sizes: _Sizes, read: Callable[[_Taken], Any]) -> Callable[[Values], Any]:
        """A function of the variables that gives [O, ...]: what `read` finds in each outcome."""
        offsets = _offsets(sizes, np.arange(count := _count(sizes)))
        return lambda values: jax.vmap(lambda at: read(self.take(values, at)), axis_size=count)(offsets)

    def require_meaning(self, sizes: _Sizes, allowed: Any) -> None:
        """Check that the step and `allowed` mean what Python says. The parameters must not be traced."""

        def consequences(taken: _Taken) -> tuple[Any, Array, Array]:
            outcome = self.rows.successor(taken.following) + sum(map(jnp.arcsinh, taken.shown.values()))
            return _chance(sizes, taken), outcome + digest(taken.measures), taken.reward

        def read(values: Values, call: Call) -> dict[str, Any]:
            after, reward, shown = self._parts(values, call)
            found = {f"the next value of {name!r}": after[name] for name in after} | {"the reward": reward}
            found |= {f"the observed {name!r}": shown[name] for name in shown}
            return found | {f"the measure {name!r}": value for name, value in call.measures.items()}

        if callable(allowed):
            require_plain_condition("allowed", allowed, self.rows)
        in_row = self.each_outcome(sizes, consequences)
        require_defined("the step", self.rows, lambda values: signature(*in_row(values)))
        require_plain_meaning(self.step, read, self.rows, *self._cases(sizes))

    def _cases(self, sizes: _Sizes) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Choose states, actions and values of the noise to check, among the outcomes that have a chance."""

        def over(states: np.ndarray, actions: np.ndarray, function: Any, *columns: Any) -> Any:
            numbers = self.rows.states.numbers(states) | self.rows.actions.numbers(actions)
            return Evaluation(lambda: jax.vmap(function, axis_size=len(states))(numbers, *columns)).results()

        def noise(values: Values, offsets: Sequence[Array]) -> list[Array]:
            return [site.value for site in self.take(values, offsets).sites]

        states, actions = checked_rows(self.rows)
        possible = over(states, actions, self.each_outcome(sizes, functools.partial(_chance, sizes))) > 0
        generator, chosen = np.random.default_rng(0), []
        for row, outcomes in enumerate(map(np.flatnonzero, possible)):
            # The greatest noise comes first in a third of the rows, and the least in another third.
            ordered = [*outcomes[[-1, 0]][row % 3 :], *generator.permutation(outcomes)[:CALLS]]
            chosen += [(row, at) for at in list(dict.fromkeys(ordered))[: max(1, CALLS // 2 // len(states))]]
        picked, outcome = np.transpose(chosen)
        states, actions = states[picked], actions[picked]
        return states, actions, over(states, actions, noise, _offsets(sizes, outcome))

    def sites(self) -> tuple[list[_Site], list[str]]:
        """Trace the step once, to see what noise it has, and the names of all its sites."""
        found, names = [], []

        def look(values: Values) -> None:
            outcome = self.step(values, lambda: Outcome([])).noise
            names.extend(outcome.values)
            for site in outcome.sites:
                widest = None if is_traced(site.widest) else site.widest
                found.append(_Site(site.name, site.value.shape, widest, has_beta_function(site.law)))

        jax.eval_shape(look, self.rows.values(0, 0))
        return found, names

    def sizes(self, sites: list[_Site]) -> _Sizes:
        sizes: list[np.ndarray] = []
        for name, shape, widest, _ in sites:
            widest = self._widest(name, sizes) if widest is None else np.asarray(widest)
            sizes.append(
                np.broadcast_to(np.clip(np.nan_to_num(widest), 0, 2.0**61).astype(np.int64) + 1, shape)
            )
            require_room(self.rows.states.size, self.rows.actions.size, _count(sizes))
        return sizes

    def _widest(self, name: str, earlier: _Sizes) -> np.ndarray:
        """Of the next site, over all rows and all outcomes of the earlier sites."""

        def read(taken: _Taken) -> Array:
            site = taken.sites[len(earlier)]
            return jnp.broadcast_to(site.widest, site.value.shape)

        remedy = "let the parameter set chances, and not the number of values"
        what = f"the range of the noise {name!r}"
        return self.rows.constant(self.each_outcome(earlier, read), what, remedy).max((0, 1, 2))

    def has_one_law(self, sizes: _Sizes) -> bool:
        """Tell whether the outcomes' chances are sure to be the same in every state and under every action."""
        values = self.rows.values(0, 0)
        traced, _ = trace(self.each_outcome(sizes, functools.partial(_chance, sizes)), values)
        return not sources(traced, list(values))[0]

    def successors(self, sizes: _Sizes) -> np.ndarray:
        def successor(taken: _Taken) -> Array:
            exists = jnp.array([True, *(site.exists for site in taken.sites)]).all()
            return jnp.where(exists, self.rows.successor(taken.following), UNUSED)

        def table(read: Callable[[_Taken], Any], what: str) -> Any:
            remedy = "let the parameter set the chances of a noise, and the noise set the next state"
            return self.rows.constant(self.each_outcome(sizes, read), what, remedy)

        try:
            return table(successor, "the next state")
        except TSMDPError:
            for name in self.rows.states.names:
                table(lambda taken, name=name: taken.following[name], f"the next value of {name!r}")  # type: ignore[misc]
            raise

    def shown(self, sizes: _Sizes) -> dict[str, np.ndarray]:
        """Return `[S, A, O]` for each thing that is observed."""

        def table(name: str) -> Any:
            remedy = 'observe the noise that it follows from, or learn an unknown amount with a site "R"'
            read = self.each_outcome(sizes, lambda taken: taken.shown[name])
            return self.rows.constant(read, f"the observed {name!r}", remedy)

        return {name: table(name) for name in self.observed}

    def check(self, sizes: _Sizes, slots: Slots, factors: list[Array], chances: Array) -> None:
        """On plain numbers."""

        def replayed(state: int, action: int, outcome: int) -> _Taken:
            return self.take(
                self.rows.values(state, action), list(map(jnp.asarray, _offsets(sizes, outcome)))
            )

        so_far = np.ones(())
        for index, factor in enumerate(factors):
            so_far = so_far * np.asarray(factor, dtype=float)
            totals = so_far.sum(axis=-1) / _count(sizes[index + 1 :])
            if (bad := self.rows.allowed & ~adds_up(totals, factor.dtype)).any():
                raise TSMDPError(
                    f"the noise {self.sites()[0][index].name!r} is no distribution in "
                    f"{self.rows.label(*first(bad))}: its valid "
                    f"chances sum to {totals[first(bad)]:.7g}. {REMEDY}"
                )
        if (leaks := np.asarray(slots.leaks(chances))).any():
            *row, outcome = first(leaks)
            taken = replayed(row[0], row[1], outcome)
            noise = (
                f"the outcome {describe({site.name: site.value for site in taken.sites})}"
                if sizes
                else "the step"
            )
            raise TSMDPError(
                f"in {self.rows.label(*row)}, {noise} has chance {chances[*row, outcome]:.3g} and leads to "
                f"{self.rows.stray(taken.following)}. Keep it in range, as with jnp.clip, "
                "or forbid the action with allowed="
            )

"""A NumPyro model, traced once into the few JAX functions that the rest of the library calls.

Tracing once also fixes the model: changing a global later cannot make two parts of a run disagree.
"""

import contextlib
import dataclasses
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax import jaxprs
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.detach import detached
from tsmdp_ppl._jax.folding import folded
from tsmdp_ppl._jax.keys import seed_key
from tsmdp_ppl._jax.memo import Owner
from tsmdp_ppl._jax.numpyro_parts import BackwardScans, compute_log_probs, potential_energy
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._model.amounts import Amounts
from tsmdp_ppl._model.measures import fits_slots
from tsmdp_ppl._model.sites import (
    Trace,
    WithoutData,
    checked_reward_law,
    checked_shape,
    checked_support,
    draws_follow_density,
    has_mass,
    is_timed,
    support_range,
    support_text,
)
from tsmdp_ppl._model.spreads import spread_of
from tsmdp_ppl._model.steps.constants import ask, remembering
from tsmdp_ppl._model.steps.rows import HELD_PER_OUTCOME
from tsmdp_ppl._model.steps.sites import amounts_of, facts_of
from tsmdp_ppl._util.errors import TSMDPError, unknown

T = TypeVar("T")
Values = dict[str, Array]
_HANDLER_STACK = threading.RLock()
_SMALL_MODEL = 2000  # outcomes; checking such a model takes less time than optimising the check would


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Run a model unseen by other threads and by the caller's handlers: NumPyro has one stack for them all."""
    with _HANDLER_STACK, handlers.block():
        yield


@dataclasses.dataclass(frozen=True)
class Site:
    """A latent site. Its entries are `span` of a `Point`'s `free` or `discrete` vector."""

    name: str
    shape: tuple[int, ...]
    discrete: bool
    free_shape: tuple[int, ...]
    span: slice
    support: str
    backward: bool  # in a reversed `scan`, where NumPyro takes the steps in the opposite order to its trace's

    def as_substituted(self, value: Array) -> Array:
        return value[::-1] if self.backward else value

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise TSMDPError(f"{self.name!r} must have shape {self.shape}, not {shape}")


class Point(NamedTuple):
    """The parameters in the sampler's coordinates."""

    free: Array  # [D] the continuous sites, mapped onto all of R^D
    discrete: Array  # [N]


class Member(NamedTuple):
    """The model at one value of its parameters."""

    values: Values
    derived: Values  # the user's own deterministic sites, but for those that are measures
    probs: Array  # [S, A, K]
    rewards: Array  # [S, A]
    reward_law: tuple[Array, Array | None] | None  # [S, A] the mean and any sd of observed rewards
    rates: Array | None  # [S, A] of jumps, in continuous time
    next_states: Array | None  # [S, A, K]; None for a dense kernel, and for a step model's, which cannot vary
    log_prior: Array  # [] the density of the values or of the point, whichever was given
    log_probs: Values  # of each site and factor; at a point, of the factors and other observed sites alone
    spreads: dict[str, tuple[Array, Array]]  # for each continuous site that has a `spread_of`
    supported: Values  # [] for each site: does its distribution give its value any mass?
    bounds: Array  # [2, N] the range of each discrete entry; infinite where there is none
    amounts: Any  # the `Amounts`, without those of the family's own tables; None at a point


class Program(Owner):
    """The model's sites and functions. Build and call it in 64-bit mode.

    Args:
        measure_sites: for some measures, the name of the deterministic site that holds each.

    Attributes:
        measures: the names of the model's own measures.
        at_values: `Values -> Member`.
        at_point: `Point -> Member`, with the Jacobian in `log_prior`.
        derived: the shape of each of the user's deterministic sites.
        draw: `key -> (Values, Point)`, from each site's own distribution.
        reward_law: `"bernoulli"` or `"normal"` if the model learns from observed rewards, or else None.
        timed: whether it is in continuous time.
        observed: the names of the sites that observe the evidence.
        step: a step model's `StepFacts`, or else None.
        outcomes: how many chances one evaluation works out. A step model has more of these than slots.
            Wide working arrays, such as the terms of a tail, count as the outcomes that would take as much room.
        has_spreads: whether a `Member` has any.
        drawable: whether `draw` follows the prior. It does not with factors, scales, masks or improper priors.
    """

    def __init__(self, model: Callable[..., Any], measure_sites: Mapping[str, str]) -> None:
        if not callable(model):
            raise TSMDPError(f"the model must be a function such as `def model(J=None)`, not {model!r:.60}")
        self._keywords, self.measure_sites = _keywords(model), measure_sites
        self._model = detached(model)
        self.drawable, self.outcomes = True, 0
        self._structures: dict[int, Any] = {}
        with tracing():
            try:
                jax.eval_shape(lambda key: folded(lambda: self._read_sites(key)), seed_key(0))
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                raise TSMDPError(
                    "the model must work on traced values: use jax.numpy and jnp.where, not NumPy, math or "
                    f"`if`, on anything that depends on a parameter ({str(error).splitlines()[0]})"
                ) from error
            self.free_size = sum(math.prod(site.free_shape) for site in self.sites if not site.discrete)
            self.discrete_size = sum(math.prod(site.shape) for site in self.sites if site.discrete)
            self.draw = self._frozen(self._draw, seed_key(0))
            values, point = jax.eval_shape(self.draw, seed_key(0))
            try:
                self.at_values = self._frozen(self._at_values, values)
                self.at_point = self._frozen(self._at_point, point)
            except (AssertionError, ValueError) as error:
                raise TSMDPError(
                    "the model is still random when every latent site has a value. NumPyro cannot set a site "
                    "that is hidden by handlers.block, or in a scan or cond inside handlers.scope, and a plate "
                    f"may not subsample ({type(error).__name__}: {error})"
                ) from error
        self.is_small = self.outcomes <= _SMALL_MODEL
        self._evaluate = Compiled(self._by_row)
        shapes = jax.eval_shape(self.at_values, values)
        self.derived = {name: leaf.shape for name, leaf in shapes.derived.items()}
        self.has_spreads = bool(shapes.spreads)
        self.measures = [name for name in shapes.amounts.names if name != "reward"]

    def evaluate(self, values: Values) -> Any:
        """Return the `Member` that `at_values` gives, in NumPy, with its measures' means. Call it outside `jit`."""
        member = to_numpy(self._evaluate(values, brief=self.is_small))
        return member._replace(amounts=Amounts(member.probs, member.amounts, {}))

    def _by_row(self, values: Values) -> Member:
        member = self.at_values(values)
        return member._replace(amounts=member.amounts.measures())

    def constrain(self, point: Point) -> tuple[Values, Array]:
        """The point's values, and the log Jacobian of the map to them. Call it inside `tracing`."""
        trace, free = self._trace_at(point, self._without_data)[1], self._split(point)[0]
        jacobians = [
            biject_to(trace[site.name]["fn"].support)
            .log_abs_det_jacobian(site.as_substituted(free[site.name]), trace[site.name]["value"])
            .sum()
            for site in self.sites
            if not site.discrete
        ]
        return {site.name: trace[site.name]["value"] for site in self.sites}, sum(jacobians, jnp.zeros(()))

    def whole(self, point: Point, history: History) -> tuple[Array, Array]:
        """The log density and the rewards that NumPyro's own samplers would find. Call it inside `tracing`."""

        def unobserved_rewards(site: dict[str, Any]) -> Array | None:
            return history.rewards if site["name"] == "R" and site["value"] is None else None

        model = handlers.substitute(
            lambda: self._call(history.counts, R=history.rewards, T=history.times),
            substitute_fn=unobserved_rewards,
        )
        log_density, trace = self._trace_at(point, model)
        return log_density, jnp.asarray(trace["reward"]["value"], dtype=float)

    def next_states(self, values: Values) -> Any:
        return self.step.slots.next_states if self.step else self.evaluate(values).next_states

    def raise_own_error(self, values: Values, where: str) -> None:
        """A step model that is run on plain numbers can say what is wrong with it, in the user's terms."""
        if self.step:
            try:
                with tracing(), numpyro.validation_enabled(False):
                    self._trace_given(values)
            except TSMDPError as error:
                raise TSMDPError(f"{where.strip()}{', ' * bool(where)}{error}") from None

    def ask(self, question: str, values: Values) -> Any:
        """Ask a step model, at these values, for its `"outcomes"`, or to check that its `"meaning"` is Python's."""
        with tracing(), numpyro.validation_enabled(False):
            return ask(lambda: self._trace_given(values), question)

    def _frozen(self, function: Callable[[Any], Any], example: Any) -> Callable[[Any], Any]:
        """Return `function` as it is now, for arguments like `example`."""
        closed, shapes = jaxprs.trace(lambda argument: folded(lambda: function(argument)), example)
        self.outcomes = max(self.outcomes, int(jaxprs.numbers_held(closed) / HELD_PER_OUTCOME))
        return jaxprs.as_function(closed, shapes)

    def _trace_given(self, values: Values) -> Trace:
        return handlers.trace(handlers.substitute(self._without_data, self._substitutes(values))).get_trace()

    def _substitutes(self, values: Values) -> Values:
        return {site.name: site.as_substituted(jnp.asarray(values[site.name])) for site in self.sites}

    def _call(self, counts: Any, **data: Any) -> None:
        extra = {name: value for name, value in data.items() if name in self._keywords and value is not None}
        with remembering(self._structures):
            self._model(J=counts, **extra) if "J" in self._keywords else self._model(counts, **extra)

    def _without_data(self, counts: Any = None) -> None:
        with WithoutData():
            self._call(counts, T=jnp.zeros(self.shape[:2]) if counts is not None and self.timed else None)

    def _trace_prior(self, key: Array, counts: Any = None) -> Trace:
        def draw(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            prior, key, repeats = site["fn"], site["kwargs"]["rng_key"], site["kwargs"]["sample_shape"]
            # A value that the model substitutes itself is replaced, as it is in NumPyro's samplers.
            key = numpyro.prng_key() if key is None else key
            try:
                value = prior.sample(key, repeats)
            except NotImplementedError:
                self.drawable = False
                onto = biject_to(prior.support)
                shape = onto.inverse_shape(prior.shape(repeats))
                value = onto(jax.random.uniform(key, shape, minval=-2, maxval=2))
            return jnp.asarray(value, dtype=int if prior.support.is_discrete else float)

        with handlers.trace() as trace, handlers.substitute(substitute_fn=draw), handlers.seed(rng_seed=key):
            self._without_data(counts)
        return trace

    def _read_sites(self, key: Array) -> None:
        backward = BackwardScans()
        with backward:
            trace = self._trace_prior(key)
        self.shape: tuple[int, ...] = checked_shape(trace)
        self.timed, self.step = is_timed(trace), facts_of(trace["J"])
        self.outcomes = self.step.slots.strays.size if self.step else math.prod(self.shape)
        if not self._trace_prior(key, jnp.zeros(self.shape, dtype=int))["J"]["is_observed"]:
            raise TSMDPError('the site "J" must observe the model\'s argument: add obs=J to it')
        self.reward_law = checked_reward_law(trace)
        self._check_measure_sites(trace)
        self.observed = {name for name, site in trace.items() if site["type"] == "data"}
        self.sites: list[Site] = []
        used = {True: 0, False: 0}
        for name, site in trace.items():
            if site["type"] == "param":
                raise TSMDPError(
                    f"the site {name!r} is a numpyro.param; give it a prior, or make it a constant"
                )
            if site["type"] != "sample":
                continue
            self.drawable &= draws_follow_density(site)
            if site["is_observed"]:
                continue
            support, shape = checked_support(name, site["fn"]), jnp.shape(site["value"])
            discrete = bool(support.is_discrete)
            free_shape = shape if discrete else tuple(biject_to(support).inverse_shape(shape))
            span = slice(used[discrete], used[discrete] + math.prod(free_shape))
            used[discrete] = span.stop
            text = support_text(site["fn"])
            self.sites.append(Site(name, shape, discrete, free_shape, span, text, name in backward.names))

    def _check_measure_sites(self, trace: Trace) -> None:
        known = [name for name, site in trace.items() if site["type"] == "deterministic"]
        for name, site in self.measure_sites.items():
            if site not in known:
                raise unknown(f"deterministic site, outside any step, for the measure {name!r}:", site, known)
            shape = jnp.shape(trace[site]["value"])
            by_row = shape == self.shape[:2] and name != "reward"
            if not (by_row or (not self.step and fits_slots(shape, self.shape))):
                raise TSMDPError(
                    f"the site {site!r} has shape {shape}, and a measure needs [S, A] = {self.shape[:2]}"
                    + f" or [S, A, K] = {self.shape}" * (not self.step)
                )

    def _draw(self, key: Array) -> tuple[Values, Point]:
        trace = self._trace_prior(key)
        values = {site.name: trace[site.name]["value"] for site in self.sites}
        free = [
            site.as_substituted(biject_to(trace[site.name]["fn"].support).inv(values[site.name]))
            for site in self.sites
            if not site.discrete
        ]
        discrete = [site.as_substituted(values[site.name]) for site in self.sites if site.discrete]
        return values, Point(_joined(free, float), _joined(discrete, int))

    def _at_values(self, values: Values) -> Member:
        log_probs, trace = compute_log_probs(self._without_data, (), {}, self._substitutes(values))
        member = self._member(trace, sum(log_probs.values(), jnp.zeros(())), log_probs)
        amounts = amounts_of(trace["J"]) or Amounts(member.probs, {"reward": member.rewards}, {})
        named = {name: jnp.asarray(trace[site]["value"], float) for name, site in self.measure_sites.items()}
        return member._replace(amounts=amounts.including(named))

    def _at_point(self, point: Point) -> Member:
        log_prior, trace = self._trace_at(point, self._without_data)
        jacobians = {f"_{site.name}_log_det" for site in self.sites}
        others = {
            name: site["fn"].log_prob(site["value"]).sum()
            for name, site in trace.items()
            if site["type"] == "sample" and site["is_observed"] and name not in jacobians
        }
        return self._member(trace, log_prior, others)

    def _split(self, point: Point) -> tuple[Values, Values]:
        return (
            {
                site.name: point.free[site.span].reshape(site.free_shape)
                for site in self.sites
                if not site.discrete
            },
            {
                site.name: point.discrete[site.span].reshape(site.shape)
                for site in self.sites
                if site.discrete
            },
        )

    def _trace_at(self, point: Point, model: Callable[[], None]) -> tuple[Array, Trace]:
        free, discrete = self._split(point)
        with handlers.trace() as trace:
            energy = potential_energy(handlers.substitute(model, discrete), (), {}, free)
        return -jnp.asarray(energy, dtype=float), trace

    def _member(self, trace: Trace, log_prior: Array, log_probs: Values) -> Member:
        values = {site.name: trace[site.name]["value"] for site in self.sites}
        priors = {site.name: trace[site.name]["fn"] for site in self.sites}
        ranges = [support_range(priors[site.name], site.shape) for site in self.sites if site.discrete]
        # NumPyro clamps a chance of 0 or 1, which enough data would outweigh.
        masses = {name: has_mass(site) for name, site in trace.items() if site["type"] == "sample"}
        kernel = trace["J"]["fn"]
        spreads = {
            site.name: spread_of(priors[site.name], site.free_shape)
            for site in self.sites
            if not (site.discrete or "_control_flow_done" in trace[site.name])
        }
        return Member(
            values=values,
            derived={
                name: jnp.asarray(site["value"])
                for name, site in trace.items()
                if site["type"] == "deterministic"
                and name not in ("reward", *self.measure_sites.values())
                and _is_array(site["value"])
            },
            probs=kernel.probs.astype(float),
            rewards=jnp.asarray(trace["reward"]["value"], dtype=float),
            reward_law=trace["R"]["fn"].parts() if self.reward_law else None,
            rates=trace["T"]["fn"].rates if self.timed else None,
            next_states=None if kernel.next_states is None or self.step else jnp.asarray(kernel.next_states),
            log_prior=sum(
                (jnp.where(mass, 0.0, -jnp.inf) for mass in masses.values() if mass is not True), log_prior
            ),
            log_probs=log_probs,
            spreads={name: spread for name, spread in spreads.items() if spread},
            supported={
                name: jnp.all(priors[name].support(value)) & masses[name] for name, value in values.items()
            },
            bounds=jnp.concatenate([jnp.zeros((2, 0)), *ranges], axis=1),
            amounts=None,
        )


def _is_array(value: Any) -> bool:
    return (
        isinstance(value, Array | np.ndarray | np.number | int | float)
        and jnp.result_type(value).kind in "biuf"
    )


def _joined(parts: list[Array], dtype: type) -> Array:
    return jnp.concatenate([jnp.zeros(0, dtype), *map(jnp.ravel, parts)])


def _keywords(model: Callable[..., Any]) -> set[str]:
    """Which of J, R and T the model takes by name."""
    signature = inspect.signature(model)
    others = {"R", "T"} & set(signature.parameters)
    with contextlib.suppress(TypeError):
        signature.bind(J=None)
        return {"J", *others}
    with contextlib.suppress(TypeError):
        signature.bind(None)
        return others
    raise TSMDPError(
        f"the model must take the counts as its one required argument, `def model(J=None)`, not "
        f"{signature}; fix other arguments with functools.partial"
    )

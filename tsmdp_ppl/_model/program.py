"""A NumPyro model, traced once into the few JAX functions that the rest of the library calls.

Tracing once also fixes the model: changing a global later cannot make two parts of a run disagree.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from jax.extend.core import jaxpr_as_fun
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.precision import seed_key
from tsmdp_ppl._model.detach import detached
from tsmdp_ppl._model.sites import (
    Trace,
    checked_reward_law,
    checked_shape,
    checked_support,
    is_data,
    support_range,
    support_text,
)

Values = dict[str, Array]
# Jacobians are recorded as sites, since only those can leave the body of a `scan`.
_JACOBIAN = "_log_jacobian_of_"


@dataclasses.dataclass(frozen=True)
class Site:
    """A latent site. Its entries are `span` of a `Point`'s `free` or `discrete` vector."""

    name: str
    shape: tuple[int, ...]
    discrete: bool
    free_shape: tuple[int, ...]
    span: slice
    support: str


class Point(NamedTuple):
    """The parameters in the sampler's coordinates."""

    free: Array  # [D] the continuous sites, mapped onto all of R^D
    discrete: Array  # [N]


class Member(NamedTuple):
    """The model at one value of its parameters."""

    values: Values
    probs: Array  # [S, A, K]
    rewards: Array  # [S, A]
    reward_law: tuple[Array, Array | None] | None  # [S, A] the mean and any sd of observed rewards
    next_states: Array | None  # [S, A, K]
    log_prior: Array  # [] the density of the values or of the point, whichever was given
    supported: Values  # [] for each site: is its value in the prior's support?
    bounds: Array  # [2, N] the range of each discrete entry; infinite where there is none


class Program:
    """The model's sites and functions. Build and call it in 64-bit mode.

    Attributes:
        at_values: `Values -> Member`.
        at_point: `Point -> Member`, with the Jacobian in `log_prior`.
        draw: `key -> (Values, Point)`, from each site's own distribution.
        reward_law: `"bernoulli"` or `"normal"` if the model learns from observed rewards, or else None.
        drawable: whether `draw` follows the prior. It does not if there are factors or improper priors.
    """

    def __init__(self, model: Callable[..., Any]) -> None:
        if not callable(model):
            raise TSMDPError(f"the model must be a function such as `def model(J=None)`, not {model!r:.60}")
        self._keyword = _takes_keyword(model)
        self._model = detached(model)
        self.drawable = True
        try:
            jax.eval_shape(self._read_sites, seed_key(0))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TSMDPError(
                "the model must work on traced values: use jax.numpy and jnp.where, not NumPy, math or `if`, "
                f"on anything that depends on a parameter ({str(error).splitlines()[0]})"
            ) from error
        self.free_size = sum(math.prod(site.free_shape) for site in self.sites if not site.discrete)
        self.discrete_size = sum(math.prod(site.shape) for site in self.sites if site.discrete)
        self.draw = _frozen(self._draw, seed_key(0))
        values, point = jax.eval_shape(self.draw, seed_key(0))
        self.at_values = _frozen(self._at_values, values)
        self.at_point = _frozen(self._at_point, point)

    def _run(self, choose: Callable[[dict[str, Any]], Any], counts: Any = None, key: Any = None) -> Trace:
        """Trace the model, with `choose(site)` as the value of each latent site."""

        def substitute(site: dict[str, Any]) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            return jnp.zeros(site["fn"].shape(), dtype=int) if is_data(site) else choose(site)

        with handlers.trace() as trace, handlers.substitute(substitute_fn=substitute):
            model = self._model if key is None else handlers.seed(self._model, key)
            model(J=counts) if self._keyword else model(counts)
        return trace

    def _run_prior(self, key: Array, counts: Any = None) -> Trace:
        def choose(site: dict[str, Any]) -> Array:
            prior, key, repeats = (
                site["fn"],
                site["kwargs"]["rng_key"],
                site["kwargs"].get("sample_shape", ()),
            )
            try:
                value = prior.sample(key, repeats)
            except NotImplementedError:
                self.drawable = False
                onto = biject_to(prior.support)
                shape = onto.inverse_shape(prior.shape(repeats))
                value = onto(jax.random.uniform(key, shape, minval=-2, maxval=2))
            return jnp.asarray(value, dtype=int if prior.support.is_discrete else float)

        return self._run(choose, counts, key)

    def _read_sites(self, key: Array) -> None:
        trace = self._run_prior(key)
        self.shape: tuple[int, ...] = checked_shape(trace)
        if not self._run_prior(key, jnp.zeros(self.shape, dtype=int))["J"]["is_observed"]:
            raise TSMDPError('the site "J" must observe the model\'s argument: add obs=J to it')
        self.reward_law = checked_reward_law(trace)
        self.sites: list[Site] = []
        used = {True: 0, False: 0}
        for name, site in trace.items():
            if site["type"] == "param":
                raise TSMDPError(
                    f"the site {name!r} is a numpyro.param; give it a prior, or make it a constant"
                )
            if site["type"] != "sample" or is_data(site):
                continue
            if site["is_observed"]:
                self.drawable = False
                continue
            support, shape = checked_support(name, site["fn"]), jnp.shape(site["value"])
            discrete = bool(support.is_discrete)
            free_shape = shape if discrete else tuple(biject_to(support).inverse_shape(shape))
            span = slice(used[discrete], used[discrete] + math.prod(free_shape))
            used[discrete] = span.stop
            self.sites.append(Site(name, shape, discrete, free_shape, span, support_text(site["fn"])))

    def _draw(self, key: Array) -> tuple[Values, Point]:
        trace = self._run_prior(key)
        values = {site.name: trace[site.name]["value"] for site in self.sites}
        free = [
            biject_to(trace[site.name]["fn"].support).inv(values[site.name])
            for site in self.sites
            if not site.discrete
        ]
        discrete = [values[site.name] for site in self.sites if site.discrete]
        return values, Point(_joined(free, float), _joined(discrete, int))

    def _at_values(self, values: Values) -> Member:
        return self._member(self._run(lambda site: values[site["name"]]))

    def _at_point(self, point: Point) -> Member:
        sites = {site.name: site for site in self.sites}

        def choose(message: dict[str, Any]) -> Array:
            site = sites[message["name"]]
            if site.discrete:
                return point.discrete[site.span].reshape(site.shape)
            onto, free = biject_to(message["fn"].support), point.free[site.span].reshape(site.free_shape)
            # Inside NumPyro's `scan`, the site is met once for each step.
            if (step := message["infer"].get("_scan_current_index")) is not None:
                free = free[step]
            value = onto(free)
            jacobian = jnp.sum(onto.log_abs_det_jacobian(free, value))
            numpyro.deterministic(f"{_JACOBIAN}{site.name}", jacobian)
            return value

        return self._member(self._run(choose))

    def _member(self, trace: Trace) -> Member:
        densities = [
            jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))
            for name, site in trace.items()
            if site["type"] == "sample" and not is_data(site)
        ]
        densities += [jnp.sum(site["value"]) for name, site in trace.items() if name.startswith(_JACOBIAN)]
        values = {site.name: trace[site.name]["value"] for site in self.sites}
        priors = {site.name: trace[site.name]["fn"] for site in self.sites}
        ranges = [support_range(priors[site.name], site.shape) for site in self.sites if site.discrete]
        kernel = trace["J"]["fn"]
        return Member(
            values=values,
            probs=kernel.probs.astype(float),
            rewards=jnp.asarray(trace["reward"]["value"], dtype=float),
            reward_law=trace["R"]["fn"].parts() if self.reward_law else None,
            next_states=None if kernel.next_states is None else jnp.asarray(kernel.next_states),
            log_prior=sum(densities, jnp.zeros(())),
            supported={name: jnp.all(priors[name].support(value)) for name, value in values.items()},
            bounds=jnp.concatenate([jnp.zeros((2, 0)), *ranges], axis=1),
        )


def _frozen(function: Callable[[Any], Any], example: Any) -> Callable[[Any], Any]:
    """`function` as it is now, for arguments like `example`."""
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(example)
    run, structure = jaxpr_as_fun(jaxpr), jax.tree.structure(result)
    return lambda argument: jax.tree.unflatten(structure, run(*jax.tree.leaves(argument)))


def _joined(parts: list[Array], dtype: type) -> Array:
    return jnp.concatenate([jnp.zeros(0, dtype), *map(jnp.ravel, parts)])


def _takes_keyword(model: Callable[..., Any]) -> bool:
    signature = inspect.signature(model)
    try:
        signature.bind(J=None)
    except TypeError:
        try:
            signature.bind(None)
        except TypeError:
            raise TSMDPError(
                f"the model must take the counts as its one required argument, `def model(J=None)`, not "
                f"{signature}; fix other arguments with functools.partial"
            ) from None
        return False
    return True

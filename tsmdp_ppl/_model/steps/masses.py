"""Laws that are made of other laws, among them `Capped`, and which closed form belongs to a NumPyro law."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._jax.numpyro_parts import HurdleProbs, ZeroInflatedLogits, ZeroInflatedProbs
from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._layout.layout import ROW_TOLERANCE
from tsmdp_ppl._model.steps import laws
from tsmdp_ppl._model.steps.laws import Law, adds_up, entry, positive
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.errors import TSMDPError


class Capped(dist.Distribution):
    """min(X, n), where X follows a law on the counts 0, 1, 2, ... The chance of n is the law's P(X >= n).

    Args:
        law: such as a `Poisson`, a `Geometric` or a `NegativeBinomial2`.
        n: a whole number. In a step, it may depend on the variables.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    pytree_data_fields = ("law", "n")

    def __init__(self, law: Any, n: ArrayLike, *, validate_args: bool | None = None) -> None:
        if not (isinstance(law, dist.Distribution) and law.support.is_discrete and not law.event_shape):
            raise TSMDPError(
                f"Capped needs a law on the counts, such as a Poisson, not a {type(law).__name__}"
            )
        if not is_traced(low := read(law).bounds()[0]) and np.any(np.asarray(low) < 0):
            raise TSMDPError("Capped needs a law on the counts, and this one has values under 0")
        if not is_traced(n) and not np.all((np.asarray(n) >= 0) & (np.asarray(n) % 1 == 0)):
            raise TSMDPError(f"Capped needs a whole number n of at least 0, not {n!r}")
        self.law, self.n = law, n
        super().__init__(np.broadcast_shapes(law.batch_shape, jnp.shape(n)), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.n)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.minimum(self.law.expand(self.batch_shape).sample(key, sample_shape), self.n)

    def log_prob(self, value: ArrayLike) -> Array:
        if is_traced(self.n):
            raise TSMDPError("outside a step, the n of Capped must be a known number")
        whole, size = jnp.clip(jnp.asarray(value), 0, self.n).astype(int), int(np.max(self.n)) + 1
        law = _Capped(self)
        total = law.mass(jnp.arange(size).reshape(-1, *[1] * law.rank), size).sum(axis=0)
        sound = adds_up(total, total.dtype)
        if not is_traced(sound) and not np.all(sound):
            raise TSMDPError(f"the chances of the law in Capped do not add up to 1. {REMEDY}")
        chance = law.mass(whole, size)
        possible = (value == whole) & (chance > 0)
        logs = jnp.where(possible, jnp.log(jnp.where(possible, chance, 1.0)), -jnp.inf)
        return jnp.where(sound, logs, jnp.nan)


REMEDY = (
    "Keep a chance from 0 to 1, a list of chances adding up to 1, and a rate or a count at least 0. If a capped "
    f"law reaches over {laws.FURTHEST:,} values beyond its cap, list its capped chances in a Categorical"
)


class _Capped(Law):
    def mass(self, value: Any, size: int) -> Array:
        if not is_traced(cap := self.law.n):
            table, tail = self._inner(jnp.asarray(cap), size)
            return jnp.where(value < cap, entry(table, value), (value == cap) * tail)
        # Such a cap may differ in every row and outcome, so the tails of all caps are summed once and looked up.
        table, last = self._inner(jnp.asarray(size - 1), size)
        head = jnp.where(np.arange(size) < size - 1, table, jnp.zeros_like(last)[..., None])
        tails = jax.lax.cumsum(head, head.ndim - 1, reverse=True) + last[..., None]
        place = jnp.where(value < cap, value, jnp.where(value == cap, value + size, -1))
        return entry(jnp.concatenate([head, tails], axis=-1), place)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        own, counts = jnp.asarray(self.law.n), np.arange(size)
        table, tail = self._inner(jnp.minimum(cap, own), size)
        table = jnp.where(counts < own[..., None], table, (counts == own[..., None]) * tail[..., None])
        return table, (cap <= own) * tail

    def _inner(self, cap: Array, size: int) -> tuple[Array, Array]:
        """A cap that is not whole gets no chance, and so the total falls short."""
        require_memory(8 * size, f"Capped, with {size:,} values,", "use a lower n")
        table, tail = read(self.law.law).split(cap, size)
        return table, tail if cap.dtype.kind in "iu" else (cap % 1 == 0) * tail


class _Mixture(Law):
    """Its values are those of all its parts, whereas NumPyro gives it the support of one."""

    def __init__(self, weights: Sequence[Any], parts: Sequence[Law]) -> None:
        self.parts = [(positive(weight), part) for weight, part in zip(weights, parts, strict=True)]

    def bounds(self) -> tuple[Any, Any]:
        lows, highs = zip(*(part.bounds() for _, part in self.parts), strict=True)
        low = functools.reduce((jnp if is_traced(lows) else np).minimum, lows)
        if any(high is None for high in highs):
            return low, None
        return low, functools.reduce((jnp if is_traced(highs) else np).maximum, highs)

    def mass(self, value: Any, size: int) -> Array:
        total = jnp.zeros(())
        for weight, part in self.parts:
            low = part.bounds()[0]
            total += weight * (value >= low) * positive(part.mass(jnp.where(value >= low, value, low), size))
        return total

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        table, tail = jnp.zeros(size), jnp.zeros(())
        for weight, part in self.parts:
            its_table, its_tail = part.split(cap, size)
            table, tail = table + weight[..., None] * its_table, tail + weight * its_tail
        return table, tail


class _SameFamily(Law):
    """A mixture whose parts lie along the last axis of one law."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        self.weights, self.parts = _shares(law), read(law.component_distribution)

    def mass(self, value: Any, size: int) -> Array:
        return (self.weights * positive(self.parts.mass(value[..., None], size))).sum(axis=-1)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        table, tail = self.parts.split(cap[..., None], size)
        return (self.weights[..., None] * table).sum(axis=-2), (self.weights * tail).sum(axis=-1)


class _NonZero(Law):
    """A law given that its value is not 0. It has no chances if that cannot happen."""

    def __init__(self, whole: Law) -> None:
        self.whole = whole

    def bounds(self) -> tuple[Any, Any]:
        return self.whole.bounds()

    def mass(self, value: Any, size: int) -> Array:
        return (value != 0) * self.whole.mass(value, size) * self._scale()

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        (table, tail), scale = self.whole.split(jnp.maximum(cap, 1), size + 1), self._scale()
        return table[..., :size] * (np.arange(size) > 0) * scale[..., None], tail * scale

    def _scale(self) -> Array:
        table, tail = self.whole.split(jnp.ones((), int), 2)
        rest = 1 - table[..., 0]
        # The tail has the more digits. It is not the rest if there are values under 0, or if mass is missing.
        share = jnp.where(abs(tail - rest) <= ROW_TOLERANCE, tail, rest)
        return jnp.where(share > 0, 1 / jnp.where(share > 0, share, 1.0), 0.0)


def _shares(mixture: Any) -> Array:
    weights: Any = read(mixture.mixing_distribution)
    if not isinstance(weights, laws.Categorical):
        return positive(weights.split(jnp.zeros((), int), mixture.mixture_size)[0])
    return positive(weights.chances())


def _general_mixture(law: Any) -> Law:
    for part in law.component_distributions:
        if not (part.support.is_discrete or isinstance(unwrapped(part), dist.Delta)):
            raise TSMDPError(f"a mixture of counts cannot hold a {type(part).__name__}, which is continuous")
    return _Mixture(list(jnp.moveaxis(_shares(law), -1, 0)), list(map(read, law.component_distributions)))


def _gated(law: Any, otherwise: Law) -> Law:
    """Return the law that is 0 with the chance of the gate."""
    if (logits := getattr(law, "gate_logits", None)) is None:
        return _Mixture([law.gate, 1 - law.gate], [laws.Point(0), otherwise])
    return _Mixture([jax.nn.sigmoid(logits * 1.0), jax.nn.sigmoid(-logits * 1.0)], [laws.Point(0), otherwise])


CLOSED_FORMS: dict[type, Callable[[Any], Law]] = {
    **dict.fromkeys([dist.BernoulliProbs, dist.BernoulliLogits], laws.Bernoulli),
    **dict.fromkeys([dist.BinomialProbs, dist.BinomialLogits], laws.Binomial),
    **dict.fromkeys([dist.CategoricalProbs, dist.CategoricalLogits], laws.Categorical),
    **dict.fromkeys([dist.GeometricProbs, dist.GeometricLogits], laws.Geometric),
    **dict.fromkeys([dist.GammaPoisson, dist.NegativeBinomialLogits], laws.NegativeBinomial),
    **dict.fromkeys(
        [ZeroInflatedProbs, ZeroInflatedLogits],
        lambda law: _gated(law, read(law.base_dist)),
    ),
    HurdleProbs: lambda law: _gated(law, _NonZero(read(law.base_dist))),
    dist.BetaBinomial: laws.BetaBinomial,
    dist.BetaNegativeBinomial: laws.BetaNegativeBinomial,
    dist.Delta: lambda law: laws.Point(law.v),
    dist.DiscreteUniform: laws.DiscreteUniform,
    dist.MixtureGeneral: _general_mixture,
    dist.MixtureSameFamily: _SameFamily,
    dist.OrderedLogistic: laws.OrderedLogistic,
    dist.Poisson: laws.Poisson,
    Capped: _Capped,
}


def unwrapped(law: Any) -> Any:
    """Return the law without the wrappers that only change its shape."""
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    return law


def family(law: Any, known: Any) -> type | None:
    """Return the nearest of the law's classes among those `known`, unless a subclass has its own `log_prob`."""
    nearest: Any = next((kind for kind in type(law).__mro__ if kind in known), None)
    return nearest if nearest and type(law).log_prob is nearest.log_prob else None


def read(law: Any) -> Law:
    """Return the closed form of a NumPyro law on whole numbers, or else one that reads its `log_prob`."""
    kind = family(law := unwrapped(law), CLOSED_FORMS)
    return CLOSED_FORMS[kind](law) if kind else Law(law)

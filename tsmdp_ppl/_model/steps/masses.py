"""The chances of a discrete law's values, with zeros that are exact and gradients that are finite there.

NumPyro's own `log_prob` clamps a chance of 0 to about 1e-16, which would make an impossible transition possible.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy.special import gammaln

from tsmdp_ppl._model.layout import ROW_TOLERANCE
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.compiler import is_traced
from tsmdp_ppl._util.errors import TSMDPError

# Up to this many entries, a masked sum is faster than a gather, whose gradient is a scatter.
_FEW_ENTRIES = 32
_TAIL_TERMS = 32


class Capped(dist.Distribution):
    """min(X, n), where X follows a law on the counts 0, 1, 2, ... All the mass from n upwards is at n.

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
        if not is_traced(low := bounds(law)[0]) and np.any(np.asarray(low) < 0):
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
        whole = jnp.clip(jnp.asarray(value), 0, self.n).astype(int)
        return jnp.where(value == whole, jnp.log(mass(self, whole, int(np.max(self.n)) + 1)), -jnp.inf)


def bounds(law: Any) -> tuple[Any, Any]:
    """The least and the greatest value. The latter is None if there is none."""
    if isinstance(law.support, type(constraints.boolean)):
        return 0, 1
    return getattr(law.support, "lower_bound", -np.inf), getattr(law.support, "upper_bound", None)


def mass(law: Any, value: Array, size: int) -> Array:
    """The chance of each whole `value` from the law's least. No value of the law is `size` or more above that.

    Arguments that make no distribution give a NaN or a negative number.
    """
    if isinstance(law, dist.BernoulliProbs):
        return jnp.where(value == 1, law.probs, (value == 0) * (1.0 - law.probs))
    if isinstance(law, dist.BernoulliLogits):
        return (value <= 1) * jax.nn.sigmoid(jnp.where(value == 1, law.logits, -law.logits))
    if isinstance(law, dist.CategoricalProbs | dist.CategoricalLogits):
        return _entry(jnp.asarray(law.probs), value)
    if isinstance(law, dist.BinomialProbs | dist.BinomialLogits):
        return _binomial(law.total_count, law.probs, value, size)
    if isinstance(law, dist.DiscreteUniform):
        return ((value >= law.low) & (value <= law.high)) / jnp.maximum(law.high - law.low + 1.0, 1)
    if isinstance(law, dist.Poisson):
        rate = jnp.where(law.rate == 0, 1.0, law.rate)
        found = jnp.exp(value * jnp.log(rate) - rate - _log_factorial(value, size))
        return jnp.where(law.rate == 0, value == 0, found)
    if isinstance(law, Capped):
        return _capped(law, value, size)
    inside = law.support(value)
    return jnp.where(inside, jnp.exp(law.log_prob(jnp.where(inside, value, bounds(law)[0]))), 0.0)


def _entry(table: Array, index: Array) -> Array:
    """Along the last axis, and zero beyond it."""
    size = table.shape[-1]
    if size <= _FEW_ENTRIES:
        return jnp.where(index[..., None] == np.arange(size), table, 0.0).sum(axis=-1)
    shape = np.broadcast_shapes(table.shape[:-1], index.shape)
    table, index = jnp.broadcast_to(table, (*shape, size)), jnp.broadcast_to(index, shape)
    return jnp.take_along_axis(table, index[..., None], axis=-1, mode="fill", fill_value=0)[..., 0]


def _log_factorial(count: Any, size: int) -> Array:
    """From a table where that reaches, because XLA would work out a log gamma again for every gradient."""
    if size:
        return jnp.asarray(gammaln(np.arange(size) + 1.0))[jnp.clip(count, 0, size - 1).astype(int)]
    return jax.scipy.special.gammaln(jnp.maximum(count, 0) + 1.0)


def _binomial(trials: Any, chance: Array, wins: Array, size: int) -> Array:
    inner, losses = (chance > 0) & (chance < 1), trials - wins
    safe = jnp.where(inner, chance, 0.5)
    ways = _log_factorial(trials, size) - _log_factorial(wins, size) - _log_factorial(losses, size)
    found = jnp.exp(ways + wins * jnp.log(safe) + losses * jnp.log1p(-safe))
    found = jnp.where(inner, found, jnp.where(chance > 0.5, losses, wins) == 0)
    sound = (abs(chance - 0.5) <= 0.5 + ROW_TOLERANCE) & (trials % 1 == 0)
    return jnp.where(sound, jnp.where(losses < 0, 0.0, found), jnp.nan)


def _capped(capped: Capped, value: Array, size: int) -> Array:
    law, terms = capped.law, size + _TAIL_TERMS
    require_memory(8 * terms, f"Capped, with {size:,} values,", "use a lower n")
    counts = jnp.arange(terms).reshape(-1, *[1] * len(law.batch_shape))
    # A table of factorials would not reach to a Binomial's number of trials.
    table = jnp.moveaxis(mass(law, counts, terms * isinstance(law, dist.Poisson)), 0, -1)
    cap = jnp.asarray(capped.n)
    # The tail is summed as far as the table goes, since 1 less the head would lose a small one to rounding.
    rest = 1 - table.sum(axis=-1)
    tail = jnp.where(np.arange(terms) >= cap[..., None], table, 0.0).sum(axis=-1)
    tail += jnp.where(rest <= 4 * terms * jnp.finfo(table.dtype).eps, 0.0, rest)
    tail = jnp.where(cap % 1 == 0, tail, jnp.nan)
    return jnp.where(value < cap, _entry(table[..., :size], value), (value == cap) * tail)

"""The chances and the tails of NumPyro's laws on whole numbers, from closed forms.

NumPyro's own `log_prob` clamps a chance of 0 to about 1e-16, which would make an impossible transition possible,
and it is wrong or has no gradient at the edges of several laws. Here zeros are exact, and gradients are finite.
Arguments that make no distribution give chances that do not add up to 1, which `dynamics` refuses.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy.special import gammaln

from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._layout.layout import ROW_TOLERANCE
from tsmdp_ppl._model.steps.series import NEVER, log, log_factorial, log_multisets, sum_from

# A tail under this is summed, since 1 less the head would lose it to rounding.
_SMALL_TAIL = 1e-3
# How many values beyond a cap are summed, where the tail has no closed form and no fixed end.
FURTHEST = 2048


class Law:
    """A NumPyro law on whole numbers. This class reads any such law by its `log_prob`, and its subclasses do not."""

    def __init__(self, law: Any) -> None:
        self.law, self.rank = law, len(law.batch_shape)

    def bounds(self) -> tuple[Any, Any]:
        """Return the least and the greatest value. The latter is None if there is none."""
        support = self.law.support
        if isinstance(support, type(constraints.boolean)):
            return 0, 1
        return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", None)

    def mass(self, value: Any, size: int) -> Array:
        """Return the chance of each whole `value`.

        A value is at least 0 or the law's least. A law whose least is 0 has no value of `size` or more.
        """
        inside = self.law.support(value)
        return jnp.where(inside, jnp.exp(self.law.log_prob(jnp.where(inside, value, self.bounds()[0]))), 0.0)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        """Return a table `[..., size]` whose entries under `cap` are the law's chances, and P(X >= cap).

        The cap is from 0 to `size - 1`. A law that is known only by its `log_prob` may lack some mass, so its tail
        is summed. It gets no chances at all unless that sum has settled, and the whole comes to 1.
        """
        table, tail, settled = self._summed(cap, size)
        sound = settled & adds_up(table.sum(axis=-1), table.dtype)
        return jnp.where(sound[..., None], table[..., :size], 0.0), jnp.where(sound, tail, 0.0)

    def _summed(self, cap: Array, size: int) -> tuple[Array, Array, Array]:
        """Return a long table, its sum from `cap`, and whether its last term is too small to matter."""
        high = self.bounds()[1]
        endless = high is None or is_traced(high) or np.max(high) > size + 8 * FURTHEST
        terms = size + (FURTHEST if endless else max(int(np.max(high)), 0) + 1)
        tail = _from(cap, table := self._table(terms))
        return table, tail, terms * table[..., -1] <= 1e-9 * tail

    def _table(self, terms: int) -> Array:
        counts = jnp.arange(terms).reshape(-1, *[1] * self.rank)
        return jnp.moveaxis(self.mass(counts, terms), 0, -1)


class Point(Law):
    """One value for certain."""

    def __init__(self, value: Any) -> None:
        self.value, self.rank = value, jnp.ndim(value)

    def bounds(self) -> tuple[Any, Any]:
        return self.value, self.value

    def mass(self, value: Any, size: int) -> Array:
        return jnp.where(value == self.value, 1.0, 0.0)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        return self._table(size), jnp.where((self.value >= cap) & (self.value % 1 == 0), 1.0, 0.0)


class Categorical(Law):
    """A law whose chances are listed."""

    def chances(self) -> Array:
        """Return the chances along the last axis."""
        by_logits = isinstance(self.law, dist.CategoricalLogits)
        return jax.nn.softmax(self.law.logits) if by_logits else jnp.asarray(self.law.probs)

    def mass(self, value: Any, size: int) -> Array:
        return entry(self.chances(), value)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        table = positive(self.chances())
        spare = jnp.zeros((*table.shape[:-1], size))
        return jnp.concatenate([table, spare], axis=-1)[..., :size], _from(cap, table)


class Bernoulli(Categorical):
    """It is given by a chance or by its logit."""

    def chances(self) -> Array:
        return self._table(2)

    def mass(self, value: Any, size: int) -> Array:
        law = self.law
        if isinstance(law, dist.BernoulliLogits):
            return (value <= 1) * jax.nn.sigmoid(jnp.where(value == 1, law.logits, -law.logits))
        return jnp.where(value == 1, law.probs, (value == 0) * (1.0 - law.probs))


class OrderedLogistic(Categorical):
    """Its chances are products, since NumPyro's differences of sigmoids lose the small ones."""

    def chances(self) -> Array:
        cuts = jnp.asarray(self.law.cutpoints) * 1.0
        above = cuts - jnp.asarray(self.law.predictor)[..., None]
        gaps = jnp.where(cuts[..., :-1] == cuts[..., 1:], -0.0, cuts[..., :-1] - cuts[..., 1:])

        def padded(factors: Array, before: int, after: int) -> Array:
            return jnp.pad(factors, [(0, 0)] * (factors.ndim - 1) + [(before, after)], constant_values=1.0)

        ends = padded(jax.nn.sigmoid(above), 0, 1) * padded(jax.nn.sigmoid(-above), 1, 0)
        return ends * padded(-jnp.expm1(gaps), 1, 1)


class DiscreteUniform(Law):
    """Both of its ends are among its values."""

    def mass(self, value: Any, size: int) -> Array:
        return self._share((value >= self.law.low) & (value <= self.law.high))

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        beyond = jnp.maximum(self.law.high + 1 - jnp.maximum(cap, self.law.low), 0)
        return self._table(size), self._share(beyond)

    def _share(self, values: Any) -> Array:
        low, high = self.law.low, self.law.high
        return values * ((low % 1 == 0) & (high % 1 == 0)) / jnp.maximum(high - low + 1.0, 1)


class Poisson(Law):
    """A rate of 0 gives 0 for certain."""

    def mass(self, value: Any, size: int) -> Array:
        return self._terms(self.law.rate, value, log_factorial(value, size))

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        counts, rate = np.arange(_light_reach(size), dtype=float), jnp.asarray(self.law.rate)
        table = self._terms(rate[..., None], counts, gammaln(counts + 1))
        return table[..., :size], _tail(table, cap, _from(cap, table), rate >= 0)

    @staticmethod
    def _terms(rate: Any, value: Any, log_factorials: Any) -> Array:
        return jnp.exp(value * log(rate) - jnp.where(rate >= 0, rate, -NEVER) - log_factorials)


class Binomial(Law):
    """It is given by a chance or by its logit."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        self.win, self.lose, sound = _coin(law, isinstance(law, dist.BinomialLogits))
        self.sound = sound & (law.total_count % 1 == 0)

    def mass(self, value: Any, size: int) -> Array:
        trials = self.law.total_count
        losses = trials - value
        ways = log_factorial(trials, size) - log_factorial(value, size) - log_factorial(losses, size)
        return _exp_where(self.sound & (losses >= 0), ways + value * self.win + losses * self.lose)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        wins, trials = np.arange(_light_reach(size)), jnp.asarray(self.law.total_count)
        losses, sound = trials[..., None] - wins, self.sound & (trials >= 0)
        # A running product, since the factorial of a great many trials has too few digits.
        ways = jnp.cumsum(log((losses + 1.0) / np.maximum(wins, 1)) * (wins > 0), axis=-1)
        logs = ways + wins * self.win[..., None] + losses * self.lose[..., None]
        table = _exp_where(sound[..., None] & (losses >= 0), logs)
        return table[..., :size], _tail(table, cap, _from(cap, table), sound)


class Geometric(Law):
    """The failures before a first success. If none can succeed, every cap is reached."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        self.win, self.lose, self.sound = _coin(law, isinstance(law, dist.GeometricLogits))

    def mass(self, value: Any, size: int) -> Array:
        return _exp_where(self.sound, self.win + value * self.lose)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        return self._table(size), _exp_where(self.sound, cap * self.lose)


class _Smooth(Law):
    """A law whose tail may be long, and whose chances follow a formula that also takes real numbers."""

    sound: Any

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        table = self._table(size)
        small = sum_from(cap, lambda value: self.mass(value, size), self.rank)
        return table, _tail(table, cap, small, self.sound)


class NegativeBinomial(_Smooth):
    """A `GammaPoisson` in any of its forms. A mean of 0 gives 0 for certain."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        if isinstance(law, dist.NegativeBinomialProbs | dist.NegativeBinomialLogits):
            self.more, self.stop, sound = _coin(law, isinstance(law, dist.NegativeBinomialLogits))
        else:
            self.more, self.stop, _ = _coin_of_logits(-log(abs(law.rate)))
            sound = (law.rate >= 0) | jnp.isinf(law.rate)
        self.sound, (self.stops,) = _weights(sound, law.concentration)

    def mass(self, value: Any, size: int) -> Array:
        logs = log_multisets(self.stops, value) + self.stops * self.stop + value * self.more
        return _exp_where(self.sound, logs)


class BetaNegativeBinomial(_Smooth):
    """Its tail falls as a power."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        arguments = law.concentration1, law.concentration0, law.n
        self.sound, self.arguments = _weights(law.concentration0 > 0, *arguments)

    def mass(self, value: Any, size: int) -> Array:
        more, stop, stops = self.arguments
        at_zero = log_multisets(stop, stops) - log_multisets(more + stop, stops)
        ways = log_multisets(stops, value) + log_multisets(more, value)
        return _exp_where(self.sound, at_zero + ways - log_multisets(more + stop + stops, value))


class BetaBinomial(Law):
    """One of its two concentrations may be 0."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        arguments = law.concentration1, law.concentration0, law.total_count
        sound = (law.concentration1 + law.concentration0 > 0) & (law.total_count % 1 == 0)
        self.sound, (self.wins, self.losses, self.trials) = _weights(sound, *arguments)

    def mass(self, value: Any, size: int) -> Array:
        ways = log_multisets(self.wins, value) + log_multisets(self.losses, self.trials - value)
        logs = ways - log_multisets(self.wins + self.losses, self.trials)
        return _exp_where(self.sound & (value <= self.trials), logs)

    def split(self, cap: Array, size: int) -> tuple[Array, Array]:
        table, small, settled = self._summed(cap, size)
        # With a concentration under 1, the chances rise again towards the greatest value.
        settled = (settled & (self.losses >= 1)) | (self.trials < table.shape[-1])
        tail = _tail(table, cap, small, self.sound)
        sound = settled | (tail > _SMALL_TAIL)
        return jnp.where(sound[..., None], table[..., :size], 0.0), jnp.where(sound, tail, 0.0)


def entry(table: Array, index: Array) -> Array:
    """Look an index up along the last axis, and give zero beyond it."""
    size = table.shape[-1]
    shape = np.broadcast_shapes(table.shape[:-1], index.shape)
    place = jnp.broadcast_to(jnp.clip(index, 0, size - 1).astype("uint32"), shape)
    found = jnp.take_along_axis(jnp.broadcast_to(table, (*shape, size)), place[..., None], -1, mode="clip")
    return jnp.where(place == index, found[..., 0], 0.0)


def adds_up(total: Any, dtype: Any) -> Any:
    """Tell where a total of chances is 1, but for the rounding of the type in which they were worked out."""
    return abs(total - 1) <= max(ROW_TOLERANCE, 1000 * float(jnp.finfo(dtype).eps))


def positive(chances: Any) -> Array:
    """Put zero in the place of nonsense, which then shows in the total, and cannot cancel in a sum."""
    return jnp.where(chances > 0, chances, 0.0)


def _from(cap: Array, table: Array) -> Array:
    return jnp.where(np.arange(table.shape[-1]) >= cap[..., None], table, 0.0).sum(axis=-1)


def _tail(table: Array, cap: Array, small: Array, sound: Any) -> Array:
    """Return P(X >= cap) for a law that adds up to 1 where it is `sound`, given a sum that holds if it is small."""
    rest = 1 - jnp.where(np.arange(table.shape[-1]) < cap[..., None], table, 0.0).sum(axis=-1)
    return jnp.where(sound, jnp.where(rest > _SMALL_TAIL, rest, small), 0.0)


def _light_reach(size: int) -> int:
    """Return how many terms hold all of a small tail, for a law that spreads no more than a Poisson."""
    return size + 16 + 5 * math.isqrt(size)


def _exp_where(condition: Any, logs: Array) -> Array:
    return jnp.exp(jnp.where(condition, logs, NEVER))


def _coin(law: Any, by_logits: bool) -> tuple[Array, Array, Any]:
    """Return the logs of the law's chance and of 1 less it, and whether it is a chance."""
    if by_logits:
        return _coin_of_logits(law.logits)
    chance, under = law.probs, law.probs < 1
    against = jnp.where(under, jnp.log1p(-jnp.where(under, chance, 0.0)), NEVER)
    return log(chance), against, abs(chance - 0.5) <= 0.5 + ROW_TOLERANCE


def _coin_of_logits(logits: Any) -> tuple[Array, Array, Any]:
    finite = jnp.where(abs(logits) < -NEVER, logits, jnp.where(logits > 0, -NEVER, NEVER))
    return jax.nn.log_sigmoid(finite), jax.nn.log_sigmoid(-finite), ~jnp.isnan(logits)


def _weights(sound: Any, *numbers: Any) -> tuple[Any, list[Array]]:
    """Return where the numbers are also finite and at least 0, and each number with 1 where it is not.

    A number that all rows share stays one number, so what follows from it alone is worked out once.
    """
    kept = []
    for number in numbers:
        usable = (number >= 0) & (number < np.inf)
        sound = sound & usable
        kept.append(jnp.where(usable, number, 1.0))
    return sound, kept

"""UCRL3 (Bourel, Maillard and Talebi, 2020)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._learners.optimism import Optimist, Plausible, bisect

_PEELING = 1.12  # the paper's eta
_NEGLIGIBLE = 10  # its gamma


@dataclasses.dataclass(frozen=True)
class UCRL3(Optimist):
    """`UCRL2`, with an interval for each successor's chance, and little hope in successors that were never seen.

    It is told the same as `UCRL2`.

    Args:
        delta: the confidence parameter.
        scale: multiplies the deviation that the published bounds allow.
    """

    def _plausible(self, history: History, estimate: Array, time: Array) -> Plausible:
        states, visits = self.mdp.num_states, jnp.maximum(history.visits, 1)
        delta = self.delta / (states * self.mdp.num_actions * (3 + 3 * states))
        low, high = intervals(estimate, visits[..., None], delta, self.scale)
        possible = self._successors(history)
        high = jnp.where(history.visits[..., None] > 0, high, 1.0) * possible
        slack = _NEGLIGIBLE * jnp.sum(estimate > 0, axis=-1) / visits.max() ** (2 / 3)

        def best_means(values: Array, sizes: Array) -> tuple[Array, Array]:
            return near_best_means(values, estimate > 0, low, high, slack * jnp.ptp(values), possible, sizes)

        return Plausible(best_means, jnp.max(high - estimate, axis=-1))


def intervals(estimate: Array, visits: Array, delta: float, scale: float) -> tuple[Array, Array]:
    """Return the chances that a Bernstein bound and a sub-Gaussian one both allow. Each holds at all times at once."""
    grown = jnp.log(_PEELING * visits)
    level = _PEELING * jnp.log(grown * (grown + np.log(_PEELING)) / (np.log(_PEELING) ** 2 * delta)) / visits
    width = 2 * (1 + 1 / visits) * jnp.log(2 * jnp.sqrt(visits + 1) / delta) / visits

    def allows(chance: Array) -> Array:
        variance, centred = chance * (1 - chance), 0.5 - chance
        # The optimal sub-Gaussian constant of a coin. Below a chance over a half, its variance will do.
        proxy = jnp.where(jnp.abs(centred) < 1e-6, 0.25, centred / (2 * jnp.arctanh(2 * centred)))
        proxy = jnp.where((chance > estimate) & (chance >= 0.5), variance, proxy)
        bound = jnp.minimum(jnp.sqrt(2 * variance * level) + level / 3, jnp.sqrt(proxy * width))
        return jnp.abs(chance - estimate) <= scale * bound

    ends = jnp.stack([jnp.zeros_like(estimate), jnp.ones_like(estimate)])
    low, high = jnp.clip(bisect(allows, jnp.stack([estimate, estimate]), ends, 28), 0, 1)
    return low, high


def near_best_means(
    values: Array, seen: Array, low: Array, high: Array, slack: Array, possible: Any, least: Any = 0
) -> tuple[Array, Array]:
    """Return `[S, A]`: the highest mean of `values[S, A, K]` with chances from `low` to `high`, on a chosen support.

    The support has the slots that were `seen`, and the best of the others, until those left out could add no more
    than `slack`, nor more than the support's own. Mass that it cannot hold goes to the worst successor. It takes in at
    least the `least[S, A]` best others, and the second result is how many it did.
    """
    worst = jnp.where(possible, values, values.max()).min(axis=-1)
    worth = jnp.where(possible, values - worst[..., None], 0.0)
    # From the best slot down, along the first axis.
    order = jnp.argsort(-worth, axis=-1)
    worth, seen, low, high = (
        jnp.moveaxis(jnp.take_along_axis(table, order, axis=-1), -1, 0) for table in (worth, seen, low, high)
    )
    floor, spare = jnp.sum(low * worth, axis=0), 1 - low.sum(axis=0)
    rank = jnp.where(seen, 0, lax.associative_scan(jnp.add, 1 * ~seen))  # among the others, from 1

    def poured(mass: Any, room: Array) -> Array:
        """Return the worth of this much mass, when it fills the best slots first."""

        def fill(carry: tuple[Array, Array], slot: tuple[Array, Array]) -> Any:
            (left, total), taken = carry, jnp.minimum(carry[0], slot[0])
            return (left - taken, total + taken * slot[1]), None

        return lax.scan(fill, (mass + 0 * floor, 0 * floor), (room, worth))[0][1]

    def inside(size: Array) -> Array:
        return floor + poured(spare, (high - low) * (rank <= size))

    def too_few(size: Array) -> Array:
        outside = poured(1.0, high * (rank > size))
        return outside > jnp.minimum(slack, inside(size))

    steps = len(worth).bit_length()
    size = bisect(too_few, 0 * floor - 1, 0 * floor - 1 + 2**steps, steps)
    size = jnp.maximum(size, jnp.maximum(least, ~seen[0]))
    return worst + inside(size), size

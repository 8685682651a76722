"""The likelihood of observed rewards: the extension that the paper's section 2 mentions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._model.alignment import STATISTICS, aligned
from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._util.checks import first, float_array
from tsmdp_ppl._util.errors import TSMDPError


class Rewards(dist.Distribution):
    """The reward statistics R, as one observation `[S, A, 3]`: each row's count, sum and sum of squares.

    Args:
        law: one reward's distribution in each state and action: a `Bernoulli` or a `Normal` of shape `[S, A]`.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support = constraints.independent(constraints.real, 3)
    pytree_data_fields = ("law",)

    def __init__(self, law: Any, *, validate_args: bool | None = None) -> None:
        if (
            not isinstance(law, dist.Normal | dist.BernoulliProbs | dist.BernoulliLogits)
            or len(law.batch_shape) != 2
        ):
            raise TSMDPError("Rewards needs a Bernoulli or a Normal whose parameters have shape [S, A]")
        self.law = law
        super().__init__(event_shape=(*law.batch_shape, 3), validate_args=validate_args)

    def parts(self) -> tuple[Array, Array | None]:
        """The mean `[S, A]`, and the standard deviation of a `Normal`."""
        mean = jnp.broadcast_to(self.law.mean, self.law.batch_shape) * 1.0
        if not isinstance(self.law, dist.Normal):
            return mean, None
        return mean, jnp.broadcast_to(self.law.scale, mean.shape) * 1.0

    def log_prob(self, value: ArrayLike) -> Array:
        (mean, sd), statistics = self.parts(), jnp.asarray(value)
        count, total, _ = jnp.moveaxis(statistics, -1, 0)
        sound = (count >= 0) & ((total >= 0) & (total <= count) if sd is None else True)
        return jnp.where(sound, reward_log_likelihood(mean, sd, statistics), -jnp.inf).sum(axis=(-2, -1))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The statistics of one reward from each row."""
        return statistics_of(self.law.sample(key, sample_shape))


def statistics_of(reward: Array) -> Array:
    return jnp.stack([jnp.ones_like(reward), reward, reward**2], axis=-1) * 1.0


def reward_log_likelihood(mean: Array, sd: Array | None, statistics: Array) -> Array:
    """Of each row's `statistics[..., 3]`. Without `sd`, the rewards are Bernoulli."""
    count, total, squares = jnp.moveaxis(statistics, -1, 0)
    if sd is None:
        wins, losses = jnp.where(total > 0, mean, 1.0), jnp.where(count > total, 1 - mean, 1.0)
        return total * jnp.log(wins) + (count - total) * jnp.log(losses)
    # Through the sample mean, so that the part which depends on `mean` does not cancel.
    average, sd = total / jnp.where(count > 0, count, 1), jnp.where(count > 0, sd, 1.0)
    scatter = squares - total * average + count * (average - mean) ** 2
    return -scatter / (2 * sd**2) - count * jnp.log(sd * np.sqrt(2 * np.pi))


def checked_statistics(layout: Layout, law: str | None, statistics: Any) -> np.ndarray | None:
    """A user's R. `law` is the model's: `"bernoulli"`, `"normal"` or None."""
    if law is None:
        if statistics is not None:
            raise TSMDPError('rewards were given, but the model has no site "R" to learn from them')
        return None
    shape = (*layout.shape[:2], 3)
    if statistics is None:
        raise TSMDPError(
            f"this model learns from rewards, so give rewards= too: shape {shape}, zero for none"
        )
    table = float_array("rewards", aligned("rewards", statistics, [*layout.axes, STATISTICS], 0))
    if table.shape != shape:
        raise TSMDPError(
            f"rewards must have shape {shape}, with a count, sum and sum of squares, not {table.shape}"
        )
    count, total, squares = np.moveaxis(table, -1, 0)
    sound = np.isfinite(table).all(axis=-1) & (count >= 0) & (count == np.floor(count))
    sound &= np.where(
        count > 0, layout.allowed & (total**2 <= count * squares * (1 + 1e-6)), ~table.any(axis=-1)
    )
    if law == "bernoulli":
        sound &= (total == squares) & (total == np.floor(total))
    if not sound.all():
        at = first(~sound)
        raise TSMDPError(
            f"the rewards of {layout.row_label(*at)} cannot have the count, sum and sum of squares {table[at].tolist()}"
        )
    return table

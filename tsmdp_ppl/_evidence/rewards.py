"""The likelihood of observed rewards: the extension that the paper's section 2 mentions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.term import Increments, Term
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._layout.alignment import STATISTICS, aligned
from tsmdp_ppl._layout.layout import Layout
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
        """Return the mean `[S, A]`, and the standard deviation of a `Normal`."""
        mean = jnp.broadcast_to(self.law.mean, self.law.batch_shape) * 1.0
        if not isinstance(self.law, dist.Normal):
            return mean, None
        return mean, jnp.broadcast_to(self.law.scale, mean.shape) * 1.0

    def log_prob(self, value: ArrayLike) -> Array:
        (mean, sd), statistics = self.parts(), jnp.asarray(value)
        count, total, _ = jnp.moveaxis(statistics, -1, 0)
        sound = (count >= 0) & ((total >= 0) & (total <= count) if sd is None else True)
        return jnp.where(sound, RewardTerm(mean, sd).by_row(statistics), -jnp.inf).sum(axis=(-2, -1))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Return the statistics of one reward from each row."""
        return statistics_of(self.law.sample(key, sample_shape))


def statistics_of(reward: Any) -> Any:
    """Return `[..., 3]`: the count, sum and sum of squares of each reward alone."""
    xp = np if isinstance(reward, np.ndarray) else jnp
    return xp.stack([xp.ones_like(reward), reward, reward**2], axis=-1) * 1.0


@pytree
class RewardTerm(Term):
    mean: Any  # [S, A]
    sd: Any  # [S, A], or None if the rewards are Bernoulli

    site = "R"
    field = "rewards"

    @classmethod
    def of(cls, layout: Layout, member: Any) -> "RewardTerm | None":
        return None if member.reward_law is None else cls(*member.reward_law)

    @staticmethod
    def empty(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {"rewards": np.zeros((*shape[:2], 3))}

    @staticmethod
    def increments(step: Step) -> Increments:
        return (
            {}
            if step.reward is None
            else {"rewards": ((step.state, step.action), statistics_of(step.reward))}
        )

    def by_row(self, statistics: Any) -> Array:
        """Return the log likelihood of each row's `statistics[..., 3]`."""
        mean, (count, total, squares) = self.mean, jnp.moveaxis(statistics, -1, 0)
        if self.sd is None:
            wins, losses = jnp.where(total > 0, mean, 1.0), jnp.where(count > total, 1 - mean, 1.0)
            return total * jnp.log(wins) + (count - total) * jnp.log(losses)
        # Through the sample mean, so that the part which depends on `mean` does not cancel.
        average, sd = total / jnp.where(count > 0, count, 1), jnp.where(count > 0, self.sd, 1.0)
        scatter = squares - total * average + count * (average - mean) ** 2
        return -scatter / (2 * sd**2) - count * jnp.log(sd * np.sqrt(2 * np.pi))

    def log_likelihood(self, history: History) -> Array:
        return self.by_row(history.rewards).sum()

    def coordinates(self) -> Array:
        if self.sd is None:
            return jnp.stack([self.mean**0.5, (1 - self.mean) ** 0.5], axis=-1)
        return jnp.stack([self.mean / self.sd.sum(0), jnp.log(self.sd) / 2**0.5], axis=-1)

    def example(self, allowed: np.ndarray, history: History) -> History:
        usable = allowed & (True if self.sd is not None else (self.mean > 1e-3) & (self.mean < 1 - 1e-3))
        return history._replace(rewards=usable[..., None] * jnp.array([3.0, 1.0, 1.0]))

    @staticmethod
    def pruned(history: History, least: float) -> History:
        rewards = history.rewards
        return history if rewards is None else history._replace(rewards=rewards * (rewards[..., :1] > least))


def checked_statistics(layout: Layout, law: str | None, statistics: Any) -> np.ndarray | None:
    """Check a user's statistics R. `law` is the model's: `"bernoulli"`, `"normal"` or None."""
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

"""The likelihood of the time that a process in continuous time spends in each state and action."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.term import Increments, Term
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._util.checks import first, float_array
from tsmdp_ppl._util.errors import TSMDPError


@pytree
class HoldingTerm(Term):
    """The wait for each row's next jump is exponential."""

    rates: Any  # [S, A] the total of the row's events

    site = "T"
    field = "times"

    @classmethod
    def of(cls, layout: Layout, member: Any) -> "HoldingTerm | None":
        return None if member.rates is None else cls(member.rates)

    @staticmethod
    def empty(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {"times": np.zeros(shape[:2])}

    @staticmethod
    def increments(step: Step) -> Increments:
        return {} if step.duration is None else {"times": ((step.state, step.action), step.duration)}

    def by_row(self, jumps: Array, times: Array) -> Array:
        """Return the log likelihood of each row's time, in which there were so many jumps."""
        return jumps * jnp.log(jnp.where(jumps > 0, self.rates, 1.0)) - times * self.rates

    def log_likelihood(self, history: History) -> Array:
        return self.by_row(history.visits, history.times).sum()

    def coordinates(self) -> Array:
        return jnp.log(self.rates + (self.rates == 0))[..., None] / 2

    def example(self, allowed: np.ndarray, history: History) -> History:
        return history._replace(times=jnp.where(allowed & (self.rates > 0), 0.7 / self.rates, 0.0))


class HoldingTimes(dist.Distribution):
    """The times T `[S, A]`, in which there were `jumps[S, A]`. With the jump chain's, its density is the path's."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support = constraints.independent(constraints.nonnegative, 2)
    pytree_data_fields = ("rates", "jumps")

    def __init__(self, rates: Array, jumps: Array) -> None:
        self.rates, self.jumps = rates, jumps
        super().__init__(event_shape=rates.shape)

    def log_prob(self, value: ArrayLike) -> Array:
        if jnp.shape(value)[-2:] != self.rates.shape:
            raise TSMDPError(f"T must have shape [S, A] = {self.rates.shape}, not {jnp.shape(value)}")
        times = jnp.asarray(value)
        return jnp.where(times >= 0, HoldingTerm(self.rates).by_row(self.jumps, times), -jnp.inf).sum(
            (-2, -1)
        )

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        waits = jax.random.gamma(key, jnp.maximum(self.jumps, 1), (*sample_shape, *self.rates.shape))
        return jnp.where(self.jumps > 0, waits / self.rates, 0.0)


def checked_times(layout: Layout, visits: np.ndarray, times: Any) -> np.ndarray | None:
    """Check a user's times T, which go with the jumps `visits[S, A]`."""
    if not layout.timed:
        if times is not None:
            raise TSMDPError(
                "times were given, but the model is in discrete time; tp.jumps makes one that uses them"
            )
        return None
    if times is None:
        raise TSMDPError(
            f"this model is in continuous time, so give times= too: the time spent in each state and action, "
            f"with shape {visits.shape}. tp.Log reads both from a log"
        )
    table = float_array("times", layout.in_order("times", times, 0))
    if table.shape != visits.shape:
        raise TSMDPError(f"times must have shape [S, A] = {visits.shape}, not {table.shape}")
    for bad, fault in [
        (~((table >= 0) & (table < np.inf)), "it must be finite and at least 0"),
        ((table > 0) & ~layout.allowed, "that action is not allowed there"),
    ]:
        if bad.any():
            raise TSMDPError(
                f"the time spent in {layout.row_label(*first(bad))} is {table[first(bad)]:g}; {fault}"
            )
    if visits.any() and not table.any():
        raise TSMDPError(
            "the times are all 0, yet there are jumps; give the time spent in each state and action"
        )
    return table

"""What was done in each state, according to some evidence. That includes the steps that a span does not show."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from tsmdp_ppl._evidence import spans, terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.paid_rewards import spanning_values
from tsmdp_ppl._model.probe import successor_probs, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._model.tally import with_routes

DRAWS = 64  # over which the unseen steps are averaged


def shares(visits: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """[S, A]: each action's share of a state's visits or, if it has none, of its row of `otherwise`."""
    taken = np.where(visits.any(axis=1, keepdims=True), visits, otherwise)
    return taken / taken.sum(axis=1, keepdims=True)


def expected_visits(family: Family, history: History, values: Mapping[str, Any]) -> np.ndarray:
    """Return `[S, A]`: the mean number of steps or jumps from each row, over `DRAWS` values from the posterior."""
    visits = np.asarray(history.counts).sum(axis=-1)
    return (
        visits
        if history.spans is None
        else visits + map_members(family, _steps, values, DRAWS, history)[1].mean(axis=0)
    )


def likeliest_visits(family: Family, history: History) -> np.ndarray:
    """Do the same with no posterior, by weighing some values that span the family."""
    if history.spans is None:
        return np.asarray(history.counts).sum(axis=-1)
    (values, size), history = (
        spanning_values(family),
        history._replace(spans=with_routes(family, history.spans)),
    )
    values = row(values, np.linspace(0, size - 1, DRAWS).astype(int))
    fits, steps = map_members(family, _steps, values, DRAWS, history._replace(rewards=None))
    usable = np.isfinite(fits)
    return np.asarray(history.counts).sum(axis=-1) + np.tensordot(softmax(fits[usable]), steps[usable], 1)


def _steps(layout: Layout, member: Member, history: History) -> tuple[Array, Array]:
    """Return the log likelihood of the transitions, and `[S, A]`: the steps that the spans are expected to hold.

    Every path's chance has a row's probabilities as a factor once for each step from that row. So the slope of the log
    likelihood, in a weight on the row, is the mean number of those steps.
    """
    probs = successor_probs(layout, tables(layout, member)[0])
    value, slopes = jax.value_and_grad(
        lambda weights: spans.log_likelihood(probs * weights[..., None], member.rates, history.spans)
    )(jnp.ones(layout.shape[:2]))
    return value + terms.laws(layout, member)[0].log_likelihood(history), slopes

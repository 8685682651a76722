"""Planning by products with the kernel alone, for graphs too wide to eliminate.

For any h, the optimal gain from every state is at most the largest entry of max_a r(a) + P(a) h - h, and a
policy's gain is at least the smallest entry of its own r + P h - h (Odoni, 1969). So an h that levels those
entries proves the policy optimal, however h was found. None exists if the optimal gain differs between states.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from tsmdp_ppl._jax.flow import maxima, taken
from tsmdp_ppl._planning.chains import input_rounding
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph
from tsmdp_ppl._planning.improvement import Search, policy_iteration

# Both relative to `scale_of`.
_RESIDUAL = 1e-11
TIE = 1e-9
_KRYLOV_STEPS = 1000
FEW_SLOTS = 12
_RESCUE_BACKUPS = 1000
_MAX_RESCUES = 12
_ROUGH_ROUNDS, _MAX_ROUNDS = 30, 230


def centred(graph: PlanningGraph, rewards: Array) -> tuple[Array, Array]:
    """Return the rewards less the one nearest to zero, and that one. None grows more than twofold."""
    sides = (jnp.where(graph.allowed & (own <= 0), own, -jnp.inf).ravel() for own in (rewards, -rewards))
    below, above = maxima(*map(lax.stop_gradient, sides))
    level = jnp.where(below >= above, below, -above)
    return rewards - level, level


def mean_change(probs: Array, successors: Array) -> Callable[[Array], Array]:
    """Return the map from `values[S]` to their mean change in a step of rows `[S, ..., K]`. Call it outside a loop.

    Slot by slot and with unchecked indices, it is five times as quick as a sum over the last axis.
    """
    probs, successors = jnp.moveaxis(probs, -1, 0), jnp.moveaxis(successors, -1, 0).astype("int32")
    few = len(probs) <= FEW_SLOTS
    parts = list(zip(probs, successors, strict=True)) if few else [(probs, successors)]

    def change(values: Array) -> Array:
        here = values.reshape(-1, *[1] * (probs.ndim - 2))
        terms = [chances * (taken(values, places) - here) for chances, places in parts]
        return sum(terms[1:], terms[0]) if few else terms[0].sum(axis=0)

    return change


def action_values(graph: PlanningGraph, probs: Array, rewards: Array, values: Array) -> Array:
    """Return `[S, A]`: r + P h - h, for `values` h."""
    return jnp.where(graph.allowed, rewards + mean_change(probs, graph.next_states)(values), -jnp.inf)


def value_iteration(
    graph: PlanningGraph, probs: Array, rewards: Array, values: Array, backups: int | Array
) -> Array:
    change, rewards = mean_change(probs, graph.next_states), jnp.where(graph.allowed, rewards, -jnp.inf)

    def backup(_: Array, values: Array) -> Array:
        # A partial step damps the oscillation of periodic chains.
        values = values + 0.9 * (rewards + change(values)).max(axis=1)
        return values - values[graph.start_state]

    return lax.fori_loop(0, backups, backup, values)


def iterate(
    graph: PlanningGraph, probs: Array, rewards: Array, guess: Array, bias: Array | None = None
) -> Optimum:
    """Improve `guess[S]`, from any `bias[S]`. Where an evaluation fails, value iteration moves on instead.

    While the policy still changes, it is evaluated only roughly, and only a clearly better action is taken.
    """
    rows, given = jnp.arange(len(guess)), rewards
    rewards, level = centred(graph, given)
    given_rounding = input_rounding(given, level)

    def improve(search: Search) -> Search:
        policy, (values, rescues, changed, _) = search.trial, search.notes
        roughly = changed & (search.rounds < _ROUGH_ROUNDS)
        values, helped, solved = _evaluate(graph, probs, rewards, policy, values, roughly)
        values = value_iteration(graph, probs, rewards, values, jnp.where(helped, 0, _RESCUE_BACKUPS))
        worth = action_values(graph, probs, rewards, values)
        error = jnp.where(helped & ~solved, jnp.ptp(worth[rows, policy]), 0.0)
        kept = ties(worth, rewards, policy, given_rounding + error)[rows, policy]
        settled, rescues = solved & kept.all(), rescues + ~helped
        trial, done = jnp.where(kept, policy, worth.argmax(axis=1)), settled | (rescues >= _patience(graph))
        return search._replace(trial=trial, done=done, notes=(values, rescues, ~kept.all(), settled))

    first = jnp.zeros(len(guess)) if bias is None else bias, jnp.array(0), jnp.array(True), jnp.array(False)
    policy, _, _, (values, _, _, settled), _ = policy_iteration(graph, guess, improve, first, _MAX_ROUNDS)
    worth = action_values(graph, probs, rewards, values)
    tied, gain = ties(worth, rewards, policy, given_rounding), worth[rows, policy].mean()
    gaps = jnp.where(tied, 0.0, gain - worth)
    return Optimum(
        tied.argmax(axis=1),
        jnp.full(len(rows), level + gain),
        values,
        gaps,
        tied,
        jnp.full(len(rows), ~settled),
    )


def _patience(graph: PlanningGraph) -> int:
    """Return how many rescues to try: about as many as cost the same as the elimination that would follow."""
    if graph.ordering is None:
        return _MAX_RESCUES
    affordable = len(graph.ordering.lanes) ** 2 // (graph.next_states.shape[2] * _RESCUE_BACKUPS)
    return max(1, min(affordable, _MAX_RESCUES))


def ties(worth: Array, rewards: Array, policy: Array, given_rounding: Array) -> Array:
    """Return `[S, A]`: the actions whose `worth` is too near the best to be told from it."""
    own = jnp.arange(len(policy)), policy
    return (
        worth
        >= worth.max(axis=1, keepdims=True) - TIE * scale_of(rewards[own], worth[own].mean()) - given_rounding
    )


def scale_of(reward: Array, gain: Array) -> Array:
    """Return a policy's largest reward, unless that dwarfs its gain and its other rewards, as a rare penalty can."""
    sizes = jnp.abs(reward)
    smallest = jnp.where(sizes > 0, sizes, jnp.inf).min()
    return jnp.minimum(sizes.max(), 1e3 * jnp.maximum(jnp.abs(gain), smallest))


def _evaluate(
    graph: PlanningGraph, probs: Array, rewards: Array, policy: Array, values: Array, roughly: Array
) -> tuple[Array, Array, Array]:
    """Return the best guess at the policy's bias, whether the method worked, and whether the guess is exact."""
    rows = jnp.arange(len(policy))
    drift, reward = mean_change(probs[rows, policy], graph.next_states[rows, policy]), rewards[rows, policy]

    def unevenness(values: Array) -> Array:
        return jnp.ptp(reward + drift(values))

    def level(values: Array) -> Array:
        return unevenness(values) <= _RESIDUAL * scale_of(reward, jnp.mean(reward + drift(values)))

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        values, before, _, calls = carry
        rough = roughly & (calls == 0)
        # The start state's entry of the correction stands for the gain, which makes the system regular.
        left = reward + drift(values)
        correction, _ = bicgstab(
            lambda x: x[graph.start_state] - drift(x),
            left - left.mean(),
            tol=jnp.where(rough, 1e-3, 1e-6),
            maxiter=_KRYLOV_STEPS,
        )
        refined = values + correction - correction[graph.start_state]
        after = unevenness(refined)
        # A breakdown leaves NaNs, which XLA's maximum of a long vector can skip.
        helped = jnp.isfinite(refined).all() & (after < before / 10)
        # A rough solve that does not help is followed by a close one.
        return jnp.where(helped, refined, values), jnp.where(helped, after, before), helped | rough, calls + 1

    def unfinished(carry: tuple[Array, ...]) -> Array:
        values, now, helped, _ = carry
        return helped & ~level(values) & ~(roughly & (now < first[1]))

    first: tuple[Array, ...] = (values, unevenness(values), jnp.array(True), jnp.array(0))
    values, _, helped, _ = lax.while_loop(unfinished, refine, first)
    return values, helped | level(values), level(values)

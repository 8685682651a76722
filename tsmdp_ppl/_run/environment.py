"""The true MDP, as the tables that a simulation reads."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._evidence.records import make_records, record_label
from tsmdp_ppl._jax.keys import START_STREAM
from tsmdp_ppl._layout.criteria import criterion_text
from tsmdp_ppl._layout.outcomes import translated
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._model.tally import SPAN, slots_of
from tsmdp_ppl._planning.solve import lost_gain, solve_quietly, values_by_stage
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError


class Environment(NamedTuple):
    """In the family's slots, whatever the truth's own layout."""

    thresholds: np.ndarray  # [S, A, K]: a uniform number falls in the slot whose index is how many it reaches
    # [S, A, 3], with a first axis for any stages: what each action adds to the regret, the suboptimal steps and
    # the gap regret.
    scores: np.ndarray
    gain: np.ndarray  # [] the optimal gain, or the optimal value under another criterion
    rewards: np.ndarray  # [S, A, 2]: the mean, and a standard deviation that is negative for Bernoulli
    # [S, A] in continuous time, the mean wait for a jump. The average's regret is then per unit of time.
    waits: np.ndarray | None
    # [S] for each stage: under such a criterion, the discounted optimal value of a next state. A step's regret
    # is V(s) - r less that, which adds up to an episode's optimal value less its rewards.
    ahead: np.ndarray | None
    start: np.ndarray  # [] the first state


def blank_environment(family: Family) -> Environment:
    """Return an environment of the right shapes, to compile with."""
    layout = family.layout
    *rows, slots = layout.shape
    tables = (
        np.zeros((*rows, slots)),
        np.zeros((*layout.policy_shape, rows[1], 3)),
        np.zeros(()),
        np.zeros((*rows, 2)),
    )
    ahead = np.zeros(layout.policy_shape) if layout.criterion else None
    return Environment(*tables, np.zeros(rows) if layout.timed else None, ahead, np.array(layout.start_state))


def environments_of(family: Family, truths: Sequence[MDP]) -> Callable[[int], list[Environment]]:
    """Return the map from a seed to its environment under each of the truths, which follow one another."""
    makers = []
    reached: Any = False
    for truth in truths:
        probs = aligned_probs(family, truth, reached)
        reached = probs.any(axis=(1, 2))
        makers.append(_environment_of(family, truth, probs))
    return lambda seed: [make(seed) for make in makers]


def _environment_of(family: Family, truth: MDP, probs: np.ndarray) -> Callable[[int], Environment]:
    """Seeds differ only in where they start."""
    layout = family.layout
    cumulative = np.cumsum(probs, axis=-1)
    # Rounding must never let a number run past the last possible slot.
    thresholds = np.where(cumulative >= cumulative[..., -1:], np.inf, cumulative)
    best = solve_quietly(truth)
    gaps = np.where(truth.allowed, best.gaps, 0.0)
    waits: Any = None if truth.rates is None else 1 / np.where(truth.rates > 0, truth.rates, 1)
    bernoulli = isinstance(truth.reward_noise, str)
    if family.program.reward_law == "bernoulli" and not bernoulli:
        raise TSMDPError('the model expects rewards of 0 or 1, so the truth needs reward_noise="bernoulli"')
    rewards = np.stack(np.broadcast_arrays(truth.rewards, -1.0 if bernoulli else truth.reward_noise), axis=-1)

    @functools.cache
    def scored(start: int) -> Environment:
        if layout.criterion:
            values, gain, lost = values_by_stage(best), best.value, np.zeros(())
            regret = values[..., None] - truth.rewards * (1 if waits is None else waits)
            ahead = layout.discount * (np.vstack([values[1:], 0 * values[:1]]) if layout.length else values)
        else:
            # A state that can no longer earn the start state's gain costs the difference at every step.
            gain, lost, ahead = best.gains[start], lost_gain(truth, best, start)[:, None], None
            regret = gain - truth.rewards
        scores = np.stack(
            [regret, ~best.optimal_actions, (gaps + lost) * (waits if layout.ticks else 1)], axis=-1
        )
        return Environment(thresholds, scores, np.array(gain), rewards, waits, ahead, np.array(start))

    def of_seed(seed: int) -> Environment:
        if layout.start_probs is None:
            return scored(layout.start_state)
        start = np.random.default_rng([seed, START_STREAM]).choice(
            len(layout.start_probs), p=layout.start_probs
        )
        # Starts with the same gain share their tables.
        alike = 0 if layout.criterion else int(np.argmax(best.gains == best.gains[start]))
        return scored(alike)._replace(start=np.array(start))

    return of_seed


def aligned_probs(family: Family, truth: MDP, reached: np.ndarray | bool = False) -> np.ndarray:
    """Return the truth's kernel in the family's slots, on the rows that a run can reach; zero elsewhere.

    `reached[S]` marks the states where an earlier truth may have left the run.
    """
    if truth.allowed.shape != family.layout.allowed.shape:
        raise TSMDPError(
            f"the truth has {truth.num_states} states and {truth.num_actions} actions, "
            f"but the model has {family.layout.shape[0]} and {family.layout.shape[1]}"
        )
    own = layout_of(truth)
    if own.timed != family.layout.timed:
        raise TSMDPError(
            f"only the {'truth' if own.timed else 'model'} is in continuous time; both must be, or neither"
        )
    for theirs, ours in [
        (own.state_variables, family.layout.state_variables),
        (own.action_variables, family.layout.action_variables),
    ]:
        if theirs and ours and theirs != ours and theirs.labels() != ours.labels():
            raise TSMDPError(
                f"the truth's variables ({theirs}) are not the model's ({ours}), in the same order"
            )
    family.layout.require_order_of(own, "the truth")
    if own.criterion != family.layout.criterion:
        raise TSMDPError(
            f"the truth has {criterion_text(own.criterion)}, but the model has "
            f"{criterion_text(family.layout.criterion)}; give both the same criterion="
        )
    if any(one.start_probs is not None for one in (own, family.layout)):
        if not np.allclose(own.start_weights, family.layout.start_weights, rtol=1e-6, atol=0):
            raise TSMDPError("the truth's start_probs are not the model's; give both the same")
    elif truth.start_state != family.layout.start_state:
        raise TSMDPError(
            f"the truth starts in {own.state_label(truth.start_state)}, "
            f"but the model in {family.layout.state_label(family.layout.start_state)}"
        )
    if (masked := family.layout.allowed & ~truth.allowed).any():
        raise TSMDPError(f"the model allows {family.layout.row_label(*first(masked))}, which the truth masks")

    moves = (truth.probs > 0) & family.layout.allowed[..., None]
    moves &= (own.reachable(moves, reached) & ~own.terminal)[:, None, None]

    states, actions, _ = np.nonzero(moves)
    successors, seen = own.outcome(*np.nonzero(moves))
    records = make_records(states, actions, successors, translated(seen, own.observed, family.layout))
    if layout_of(truth) is family.layout and not family.grids:
        # A member of the family shows that its own transitions are possible, however rarely the prior does.
        slots = family.layout.first_slot[moves]
    else:
        slots = slots_of(family, records)
    if (slots == SPAN).any():
        names = [variable.name for variable in family.layout.observed]
        raise TSMDPError(
            f"the model observes {names}, and the truth does not; give its step the same observed="
        )
    if (slots < 0).any():
        (at,) = first(slots < 0)
        label = record_label(family.layout, records, at)
        raise TSMDPError(
            f"the truth makes the transition {label} with probability {truth.probs[moves][at]:.3g}, "
            "and the model rules it out"
        )
    probs = np.zeros(family.layout.shape)
    np.add.at(probs, (states, actions, slots), truth.probs[moves])
    return probs

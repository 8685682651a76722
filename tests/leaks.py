"""One random MDP with rare moves, solved by the library and by brute force in exact fractions."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import oracles

import tsmdp_ppl as tp

VERDICTS = ("right", "refused", "changed by a shift or scale", "wrong")
# (scale, shift) of the rewards
UNITS = [(1, 0), (1, 1e3), (1, -1e9), (1e-9, 0), (3.7, 0)]


@functools.cache
def problem(seed):
    rng = np.random.default_rng(seed)
    probs, rewards = oracles.leaky_mdp(rng, states=3 + seed % 3)
    return probs, rewards, oracles.exact_optimal_gains(probs, rewards).astype(float)


def verdict(seed):
    """The worst that happens in any of the units."""
    probs, rewards, best = problem(seed)
    policies = set()
    for scale, shift in UNITS:
        try:
            solution = tp.solve(tp.MDP(probs.astype(float), scale * rewards + shift))
        except tp.TSMDPError:
            continue
        earned = oracles.exact_gains(probs, rewards, solution.policy).astype(float)
        if np.abs([earned - best, (solution.gains - shift) / scale - best]).max() > 1e-6:
            return "wrong"
        policies.add((scale, shift, tuple(solution.policy)))
    if len({policy for *_, policy in policies}) > 1:
        return "changed by a shift or scale"
    return "right" if len(policies) == len(UNITS) else "refused"


def episode_verdict(seed, discount=Fraction(1)):
    """The same for a sum that ends in a terminal state. Most steps are free, and action 0 may end it for a prize."""
    rng = np.random.default_rng(seed)
    states = 3 + seed % 3
    probs, _ = oracles.leaky_mdp(rng, states + 1)
    rewards = -1 * (rng.random((states + 1, 2)) < 0.2)
    for state in np.flatnonzero(rng.random(states) < 0.8):
        probs[state, 0], rewards[state, 0] = [Fraction(0)] * states + [Fraction(1)], rng.integers(1, 5)
    rewards[-1] = 0
    criterion = tp.Episodes(terminal=[states], discount=float(discount))
    policies = map(list, itertools.product(range(2), repeat=states))
    sums = [
        found
        for policy in policies
        if (found := oracles.exact_sums(probs, rewards, policy, discount)) is not None
    ]
    try:
        solution = tp.solve(tp.MDP(probs.astype(float), rewards, criterion=criterion))
    except tp.TSMDPError as error:
        if "cannot end" in str(error):
            return "wrong" if sums else "right"
        return (
            "right" if "pays more than ending" in str(error) and np.max(sums, axis=0).min() < 0 else "refused"
        )
    best = np.max(sums, axis=0).astype(float)
    earned = oracles.exact_sums(probs, rewards, solution.policy[:-1], discount)
    if earned is None:
        return "wrong"
    return "right" if np.allclose([earned.astype(float), solution.values[:-1]], best, 1e-6, 1e-6) else "wrong"

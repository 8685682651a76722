"""Forecasts of a fleet beside what then happens to it, in a simulator that shares no code with them."""

import crews
import numpy as np
from scipy.special import expit

import tsmdp_ppl as tp

POLICY = np.tile([0, 1, 0, 0, 2], 3)
START = np.arange(30) % 15
QUANTITIES = ["cost", "jobs", "downtime", "failures"]


def prior(family):
    counts = family.counts([], [], [])
    return tp.fit(family, counts, times=0.0 * counts[..., 0] if "continuous time" in str(family) else None)


def on_a_grid(fleet):
    return fleet.on_grid(usual=[-1.5], spread=[0.8], log_odds=np.linspace(-3, 0, 5), mend=[0.3, 0.6, 0.9])


def trials(family, count, draws, seed=0):
    """The quarter's totals `[count, 4]` under truths from the prior, and their forecasts `[count, 4, draws]`.

    Each truth first shows 45 steps, which leave its parameters about as much in doubt as its luck.
    """
    rng, happened, expected = np.random.default_rng(seed), [], []
    levels = np.linspace(-3, 0, 5)
    weights, mends = np.exp(-0.5 * ((levels + 1.5) / 0.8) ** 2), np.array([0.3, 0.6, 0.9])
    for trial in range(count):
        wear = expit(rng.choice(levels, 3, p=weights / weights.sum()))
        mend = rng.choice(mends, p=mends * (1 - mends) / (mends * (1 - mends)).sum())
        states, actions = np.tile([1, 6, 11], 15), np.arange(45) % 2
        mended, worn = actions * (rng.random(45) < mend), rng.random(45) < wear[states // 5]
        posterior = tp.fit(family, family.counts(states, actions, states - mended + worn), seed=trial)
        found = posterior.forecast(POLICY, start=START, draws=draws, seed=trial).sum("step")
        expected.append([-found["reward"], *(found[name] for name in QUANTITIES[1:])])
        happened.append(crews.weeks(POLICY.take, START, 13, rng, wear, mend).sum(axis=-1))
    return np.array(happened), np.array(expected)


def ranks(happened, expected, rng):
    """Where each outcome falls among its forecast's draws, with ties broken at random. They should be uniform."""
    below, equal = (np.sum(test(expected, happened[..., None]), axis=-1) for test in (np.less, np.equal))
    return (below + rng.random(below.shape) * (equal + 1)) / (expected.shape[-1] + 1)

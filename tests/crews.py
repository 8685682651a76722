"""The built-in fleet under a limit on its jobs, worked out without the library."""

import itertools

import fleet_logs
import numpy as np
import oracles
from scipy.special import logit

JOBS = np.tile([0.0, 1, 1], (15, 1))
NEW = np.repeat([0, 5, 10], [14, 13, 13])  # forty new machines


def known(fleet):
    """The family whose only member is that of `fleet_logs.kernel`."""
    return fleet.on_grid(usual=[0], spread=[1], log_odds=[logit(fleet_logs.WEAR)], mend=[fleet_logs.MEND])


def bound(states, jobs):
    """The least cost a week if the limit had to hold only on average, and the price of a job."""
    (probs, rewards), start = fleet_logs.kernel(), np.bincount(states, minlength=15) / len(states)
    found = oracles.limited_program(probs, rewards, JOBS >= 0, JOBS[None], [jobs / len(states)], start)
    return len(states) * found.fun, -found.ineqlin.marginals[0]


def priced_ranking(price):
    """[S] twice: each state's best job, and its advantage before the price, by relative value iteration."""
    (probs, rewards), bias = fleet_logs.kernel(), np.zeros(15)
    for _ in range(5000):
        bias = (bias + (rewards - price * JOBS + probs @ bias).max(axis=1)) / 2
        bias -= np.repeat(bias[::5], 5)
    worth = rewards + probs @ bias
    return 1 + worth[:, 1:].argmax(axis=1), worth[:, 1:].max(axis=1) - worth[:, 0]


def serving(job, priority, jobs):
    """The rule that gives their `job[S]` to the machines of highest `priority[S]`, if it is positive."""

    def actions(states):
        rank = np.argsort(np.argsort(-priority[states], axis=-1, kind="stable"), axis=-1)
        return job[states] * ((rank < jobs) & (priority[states] > 0))

    return actions


def weeks(rule, states, steps, rng, wear=fleet_logs.WEAR, mend=fleet_logs.MEND):
    """The cost, jobs, downtime and failures `[4, ..., steps]` of machines in `states[..., N]`, one by one."""
    (site, grade), found = np.divmod(states, 5), []
    for _ in range(steps):
        action = rule(5 * site + grade)
        mended = (action == 1) & (grade > 0) & (grade < 4) & (rng.random(grade.shape) < mend)
        after = np.where(action == 2, 0, grade - mended)
        following = np.minimum(after + (rng.random(grade.shape) < wear[site]), 4)
        cost = fleet_logs.RUNNING[grade] + fleet_logs.WORK[action]
        found.append(np.sum([cost, action > 0, grade == 4, (following == 4) & (after < 4)], axis=-1))
        grade = following
    return np.stack(found, axis=-1)


def small_fleet(sites, jobs, advise):
    """The exact costs a week of the best policy for a few machines together, and of `advise(states)`."""
    probs, rewards = fleet_logs.kernel()
    own = [slice(5 * site, 5 * site + 5) for site in sites]
    plans = [
        plan for plan in itertools.product(range(3), repeat=len(sites)) if np.count_nonzero(plan) <= jobs
    ]
    kernel, paid = np.ones((len(plans), 1, 1)), np.zeros((len(plans), 1))
    for grades, actions in zip(own, np.transpose(plans), strict=True):
        kernel = np.array(
            [np.kron(joint, probs[grades, a, grades]) for joint, a in zip(kernel, actions, strict=True)]
        )
        paid = (paid[:, :, None] + rewards[grades][:, actions].T[:, None]).reshape(len(plans), -1)
    kernel, paid = kernel.swapaxes(0, 1), paid.T
    joint = 5 * np.array(sites) + np.array(list(np.ndindex((5,) * len(sites))))
    advised = np.array([plans.index(tuple(advise(states))) for states in joint])
    best = oracles.optimal_gains(kernel, paid, np.ones(paid.shape, dtype=bool))
    return -best[0], -oracles.policy_gains(kernel, paid, advised)[0]

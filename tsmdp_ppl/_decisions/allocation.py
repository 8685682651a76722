"""Sharing limited resources among the units of a fleet in one step.

Each unit begins with the best of the actions that use least. A *job* moves it to an action that is worth more and uses
more. Jobs are taken in the order of their gain for what they use, and one that no longer fits is passed over. That is
optimal if every job uses the same amount of one resource, and otherwise it is the greedy rule for a knapsack.
"""

from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-9  # as a share of a job, so that three jobs of 0.1 fit in 0.3


class Ranking(NamedTuple):
    """The J jobs of C kinds of unit, in the order in which they are taken. There are M resources."""

    least: np.ndarray  # [C] the action of a unit that gets no job
    best_job: np.ndarray  # [C] the action of its first job, or `least` if it has none
    priority: (
        np.ndarray
    )  # [C] that job's gain for what it uses; 0 without one, or infinite if `least` uses some
    kind: np.ndarray  # [J]
    source: np.ndarray  # [J] the action that it replaces
    target: np.ndarray  # [J]
    use: np.ndarray  # [C, A, M]


def uses_least(use: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return `[C, A]`: the allowed actions that use the least of every resource."""
    return allowed & (use <= use.min(axis=1, keepdims=True, where=allowed[..., None], initial=np.inf)).all(
        axis=-1
    )


def ranking(worth: np.ndarray, use: np.ndarray, weights: np.ndarray) -> Ranking:
    """Rank the jobs by `worth[C, A]`, which is minus infinity for a masked action. `weights[M]` add up their use."""
    kinds, allowed, size = np.arange(len(worth)), worth > -np.inf, use @ weights
    least = np.where(uses_least(use, allowed), worth, -np.inf).argmax(axis=1)

    def gains_from(action: np.ndarray) -> np.ndarray:
        more, gain = (table - table[kinds, action][:, None] for table in (size, worth))
        return np.where(allowed & (more > 0), gain / np.where(more > 0, more, 1), -np.inf)

    first = gains_from(least)
    kind, target = np.nonzero(first > 0)
    jobs, reached = [(first[kind, target], kind, least[kind], target)], least
    # A unit that has had its first job may go on to a larger one, which gains less for what it adds.
    while (going := (gains := gains_from(reached)).max(axis=1) > 0).any():
        ahead = np.where(going, gains.argmax(axis=1), reached)
        later = going & (reached != least)
        jobs.append((gains.max(axis=1)[later], kinds[later], reached[later], ahead[later]))
        reached = ahead
    gain, kind, source, target = map(np.concatenate, zip(*jobs, strict=True))
    order, has_job = np.argsort(-gain, kind="stable"), first.max(axis=1) > -np.inf
    priority = np.where(has_job, first.max(axis=1), np.where(size[kinds, least] > 0, np.inf, 0.0))
    best_job = np.where(has_job, first.argmax(axis=1), least)
    return Ranking(least, best_job, priority, kind[order], source[order], target[order], use)


def least_use(ranked: Ranking, counts: np.ndarray) -> np.ndarray:
    """Return `[D, M]`: what D fleets use without any job, if they have `counts[D, C]` units of each kind."""
    return counts @ ranked.use[np.arange(len(ranked.least)), ranked.least]


def allocate(ranked: Ranking, counts: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Return `[D, C, A]`: how many units take each action, if the jobs may use `room[D, M]` beyond `least_use`."""
    taken, room = np.zeros((*counts.shape, ranked.use.shape[1]), dtype=int), room.copy()
    taken[:, np.arange(counts.shape[1]), ranked.least] = counts
    present = counts.sum(axis=0)[ranked.kind] > 0
    kinds, sources, targets = ranked.kind[present], ranked.source[present], ranked.target[present]
    extras = ranked.use[kinds, targets] - ranked.use[kinds, sources]
    smallest = np.minimum.accumulate(extras[::-1])[::-1]  # among each job and all later ones
    for kind, source, target, extra, needed in zip(kinds, sources, targets, extras, smallest, strict=True):
        if (needed * (1 - _ROUNDING) > room.max(axis=0).clip(0)).any():
            break
        fitting = np.floor((room[:, extra > 0] / extra[extra > 0]).min(axis=1) + _ROUNDING)
        moved = np.clip(fitting, 0, taken[:, kind, source]).astype(int)
        taken[:, kind, source] -= moved
        taken[:, kind, target] += moved
        room -= moved[:, None] * extra
    return taken

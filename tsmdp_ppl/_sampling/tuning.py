"""How a chain adapts its steps, and how it knows that they cannot be made to work.

A mode's Gaussian fit is a good metric for most posteriors. On a thin, curved ridge it covers only a short piece, and
trajectories that leave the piece diverge, so the ridge's ends are seldom reached. A chain that shows signs of that
becomes *wary* for good. It then widens the metric by the strides that it makes in warm-up, which grow until they span
the ridge, and it shortens its steps at each further divergence.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._sampling.base import Report
from tsmdp_ppl._sampling.gaussians import Strides
from tsmdp_ppl._sampling.moves import Move
from tsmdp_ppl._util.errors import Fault

_LONGEST_STEP = 1.1  # in standard deviations; the leapfrog integrator is unstable from 2
_BOLD_SWEEPS = 60
# A trajectory with a lower acceptance has nearly diverged. With long steps, a Gaussian is a little rough too.
_ROUGH, _ROUGH_IF_LONG, _LONG_STEP = 0.2, 0.05, 0.9
# A trajectory of more leapfrog steps that also goes further shows that the metric does not fit. One that is only long
# may be going round and round a perfect Gaussian, in step with its period.
_LONG_TRAJECTORY, _FAR = 127, 7
_MOST_CAUTION, _FORGIVEN = 12, 2e-4  # the second is how much of it each clean transition takes away
_MOST_STRAIN, _STRAIN_RATE = 0.85, 0.05
# NUTS is sure to see a U-turn in a trajectory that has gone between these angles round a Gaussian.
_LEAST_TURN, _MOST_TURN, _FEW_COORDINATES = np.pi + 0.3, 2 * np.pi - 0.7, 32


class Tuning(NamedTuple):
    step_size: Array  # [], in the metric's standard deviations
    caution: (
        Array  # [] at least 1 in a wary chain, and else 0. Each unit halves the rejection that is aimed at
    )
    strides: Strides
    strain: Array  # [] the share of late transitions that did not move, or were cut off at the greatest depth


def first_tuning(size: int, shared: int) -> Tuning:
    strides = Strides._make([np.zeros((shared, shared)), np.zeros(size - shared)])
    return Tuning._make([np.array(0.9 * size**-0.25), np.array(0.0), strides, np.array(0.0)])


def afresh(tuning: Tuning) -> Tuning:
    """Forget any strides, and the steps that suited them, since the posterior is now far narrower."""
    first = first_tuning(len(tuning.strides.shared) + len(tuning.strides.own), len(tuning.strides.shared))
    step_size = jnp.where(tuning.caution > 0, first.step_size, tuning.step_size)
    return first._replace(step_size=step_size, caution=jnp.minimum(tuning.caution, 1))


def next_step(tuning: Tuning) -> Array:
    """Return the step size to use, which is a little shorter than the adapted one if that would resonate.

    In a Gaussian with many coordinates, every trajectory turns at the same rate. If one doubling takes it from under
    half a turn to over a whole one, NUTS misses the U-turn and goes round and round.
    """
    if len(tuning.strides.shared) + len(tuning.strides.own) <= _FEW_COORDINATES:
        return tuning.step_size
    angle = 2 * jnp.arcsin(tuning.step_size / 2)  # of one leapfrog step
    leapfrogs = 2 ** jnp.ceil(jnp.log2(_LEAST_TURN / angle + 1)) - 1
    # A wary chain's metric is wider than the posterior, so its angles are not known.
    longest = jnp.where(tuning.caution > 0, jnp.inf, 2 * jnp.sin(_MOST_TURN / leapfrogs / 2))
    return jnp.minimum(tuning.step_size, longest)


def adapted(
    tuning: Tuning,
    report: Report,
    move: Move,
    acceptance: Any,
    index: Array,
    warmup: Array,
    is_wary: Array,
) -> Tuning:
    """Learn from the transition with this `index`. After the `warmup`, only a sign of trouble changes the steps."""
    held = index >= warmup
    # The rate falls with the sweeps that are left, so a long warm-up starts boldly and all end gently.
    rate = jnp.where(held, 0.0, 0.1 + jnp.minimum((warmup - index) / _BOLD_SWEEPS, 1))
    boost = 2 ** jnp.minimum(tuning.caution, _MOST_CAUTION)
    change = rate * jnp.maximum(1 - acceptance - boost * (1 - report.acceptance), -1)
    # Early in a warm-up, trouble says only that the steps are not yet adapted.
    counts = held | (
        index >= jnp.where(is_wary, jnp.maximum(warmup / 2, _BOLD_SWEEPS / 2), jnp.minimum(warmup / 2, 20))
    )
    is_rough = report.acceptance < jnp.where(tuning.step_size > _LONG_STEP, _ROUGH_IF_LONG, _ROUGH)
    is_rough |= (report.leapfrogs > _LONG_TRAJECTORY) & (move.reach > _FAR)
    trouble = counts & (report.diverged | (~is_wary & is_rough))
    step_size = jnp.clip(tuning.step_size * jnp.exp(change - 0.35 * trouble), 1e-9, _LONGEST_STEP)
    caution = jnp.where(trouble, tuning.caution + 1, jnp.maximum(tuning.caution - _FORGIVEN, is_wary))
    weight = (is_wary & ~held) / (6 + index / 6)
    strides = jax.tree.map(lambda mean, new: mean + weight * (new - mean), tuning.strides, move.stride)
    return tuning._replace(step_size=step_size, caution=caution, strides=strides)


def strained(tuning: Tuning, in_vain: Array) -> Tuning:
    return tuning._replace(strain=tuning.strain + _STRAIN_RATE * (in_vain - tuning.strain))


def tuning_fault(tuning: Tuning) -> Array:
    divergent = (tuning.caution > _MOST_CAUTION) * Fault.DIVERGENT.value
    return jnp.where(tuning.strain > _MOST_STRAIN, Fault.STUCK.value, divergent)

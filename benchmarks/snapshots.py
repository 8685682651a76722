"""Fit 2,000 snapshots at distinct intervals, beside two NumPyro models of them that are written by hand.

One takes a matrix exponential for each interval. The other uses the closed form that this chain happens to have.
The first is so slow that it is compared on one chain of 100 draws. All times include compiling.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import tsmdp_ppl as tp

PRIOR = dist.LogNormal(-2.0, 1.0).expand([3]).to_event(1)
RNG = np.random.default_rng(0)
START, LENGTH = RNG.integers(0, 3, 2000), RNG.uniform(0.2, 8, 2000)
STAYS = RNG.exponential(1 / np.array([0.09, 0.16, 0.26]), (2000, 3)) * (np.arange(3) >= START[:, None])
END = (STAYS.cumsum(axis=1) <= LENGTH[:, None]).sum(axis=1)


def stages(J: Any = None, T: Any = None) -> None:
    rates = numpyro.sample("rates", PRIOR)

    def events(stage: Any) -> Any:
        return [((stage < 3) * rates[jnp.minimum(stage, 2)], {"stage": stage + 1})], stage < 3

    tp.jumps(events, states={"stage": 4}, actions={}, obs=J, times=T)


def by_expm(rates: Any) -> Any:
    generator = jnp.diag(rates, 1) - jnp.diag(jnp.append(rates, 0.0))
    return jax.vmap(lambda length: jax.scipy.linalg.expm(generator * length))(LENGTH)[
        np.arange(2000), START, END
    ]


def by_closed_form(rates: Any) -> Any:
    """Bateman's sum of exponentials, which needs rates that differ."""
    leaving, (start, end, term, other) = jnp.append(rates, 0.0), np.indices((4, 4, 4, 4))
    between = (start <= other) & (other <= end)
    flows = jnp.where(between & (other < end), leaving[other], 1.0).prod(axis=-1)
    apart = jnp.where(between & (other != term), leaving[other] - leaving[term], 1.0).prod(axis=-1)
    weights = ((start <= term) & (term <= end))[..., 0] * flows / apart
    return (weights[START, END] * jnp.exp(-leaving * LENGTH[:, None])).sum(axis=1)


def ours(chains: int, draws: int) -> Any:
    mdp, rows = (
        tp.ParametricMDP(stages),
        pd.DataFrame({"stage": START, "next_stage": END, "duration": LENGTH}),
    )
    return tp.fit(mdp, tp.Log(rows, mdp, snapshots=True), chains=chains, draws=draws).samples["rates"]


def by_hand(chances: Callable[[Any], Any], chains: int, draws: int) -> Any:
    def model() -> None:
        numpyro.factor("snapshots", jnp.log(chances(numpyro.sample("rates", PRIOR))).sum())

    with jax.enable_x64(True):
        options = {"num_chains": chains, "chain_method": "sequential", "progress_bar": False}
        (mcmc := MCMC(NUTS(model), num_warmup=300, num_samples=draws, **options)).run(jax.random.key(0))
        return np.asarray(mcmc.get_samples(group_by_chain=True)["rates"])


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, np.ndarray]:
    began = time.perf_counter()
    means = work(*arguments).mean(axis=(0, 1))
    return time.perf_counter() - began, means.round(3)


if __name__ == "__main__":
    for chances, size in [(by_closed_form, (4, 1000)), (by_expm, (1, 100))]:
        if chances.__name__ in (sys.argv[1:] or [chances.__name__]):
            (mine, found), (theirs, expected) = timed(ours, *size), timed(by_hand, chances, *size)
            print(
                f"{chances.__name__}, {size}: {mine:.1f} s against {theirs:.1f} s, a ratio of {mine / theirs:.2f}"
            )
            print(f"  means {found} and {expected}")

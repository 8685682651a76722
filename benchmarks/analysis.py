"""The time of `analyze` against the number of parameters, with 50 policies. Run: python benchmarks/analysis.py

The family is a bandit of 50 arms as a two-state MDP, in which nearly every parameter is confusing. The search
for Theorem 1's constant would take any time that it is given, so it is timed at a limit of 0: its first bounds.
"""

import time
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp

ARMS = 50


def family(size: int) -> tp.ParametricMDP:
    means = np.random.default_rng(0).uniform(0.2, 0.8, (size, ARMS))
    means[:, 0], means[0, 1:] = 0.55, 0.5

    def model(J=None):
        mean = jnp.asarray(means)[numpyro.sample("which", dist.DiscreteUniform(0, size - 1))]
        numpyro.deterministic("reward", jnp.tile(jnp.array([[0.0], [1.0]]), (1, ARMS)))
        numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([1 - mean, mean], axis=-1), (2, 1, 1))), obs=J)

    return tp.ParametricMDP(model)


def timed(mdp: tp.ParametricMDP, time_limit: float) -> tuple[float, tp.Analysis]:
    truth, began = mdp.at(which=0), time.perf_counter()
    analysis = tp.analyze(mdp, truth, time_limit=time_limit)
    return time.perf_counter() - began, analysis


def main() -> None:
    warnings.simplefilter("ignore", tp.TSMDPWarning)
    timed(family(100), 0)
    print("parameters  policies  first call (s)  second call (s)  interval for C, at limits of 0 and 10 s")
    for size in (1_000, 3_000, 10_000, 30_000):
        mdp = family(size)
        (first, _), (second, quick), (_, searched) = (
            timed(mdp, 0),
            timed(mdp, 0),
            timed(mdp, 10 * (size == 10_000)),
        )
        intervals = [
            f"[{low:.1f}, {high:.1f}]" for low, high in (quick.theorem1_interval, searched.theorem1_interval)
        ]
        print(
            f"{size:10,}{len(quick.policies):10}{first:16.2f}{second:17.2f} ",
            *intervals[: 1 + (size == 10_000)],
        )


if __name__ == "__main__":
    main()

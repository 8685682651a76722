"""Maintenance of a fleet whose machines wear faster at some sites than at others."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp

RUN, SERVICE, REPLACE = range(3)
FINEST = 1e-3  # no invoice is taken to be more exact than this amount, or than this share of itself


def fleet(
    sites: Sequence[str] = ("north", "south", "west"),
    running: Sequence[float] = (0, 4, 12, 30, 200),
    service: float = 45,
    replacement: float = 160,
    learn_costs: bool = False,
) -> tp.ParametricMDP:
    """When to service or replace a machine, whose chance of wearing by a grade is unknown at each site.

    A step in grade g costs `running[g]`. Grade 0 is new, and the last grade has failed. A service costs `service`
    more, and mends one grade with an unknown chance, unless the machine has failed. A replacement costs
    `replacement` more, and brings grade 0. Then the machine may wear. With `learn_costs`, these costs are only
    guesses at their proportions, and `scale` is the unknown factor on them all. An invoice then has a standard
    deviation with two parts: `noise`, and the share `scatter` of its mean.

    The measures are `jobs` (services and replacements), `downtime` (steps that begin failed) and new `failures`.
    """
    guesses = np.array([*running, service, replacement], dtype=float)
    failed = len(running) - 1
    if failed < 1 or not np.all(guesses >= 0) or (learn_costs and not replacement):
        raise tp.TSMDPError(
            "running must list two grades or more, no cost may be negative, and a guessed replacement may not be free"
        )

    def model(J: ArrayLike | None = None, R: ArrayLike | None = None) -> None:
        usual = numpyro.sample("usual", dist.Normal(-1.5, 1.0))
        spread = numpyro.sample("spread", dist.LogNormal(-0.5, 0.5))
        log_odds = numpyro.sample("log_odds", dist.Normal(usual, spread).expand([len(sites)]).to_event(1))
        wear = numpyro.deterministic("wear", jax.nn.sigmoid(log_odds))
        mend = numpyro.sample("mend", dist.Beta(2.0, 2.0))
        costs = _learnt(guesses) if learn_costs else jnp.asarray(guesses)

        def step(site: Any, grade: Any, action: Any) -> Any:
            mended = numpyro.sample("mended", dist.Bernoulli(mend)) * (action == SERVICE) * (grade < failed)
            worn = numpyro.sample("worn", dist.Bernoulli(wear[site]))
            after = jnp.where(action == REPLACE, 0, jnp.maximum(grade - mended, 0))
            work = (action == SERVICE) * costs[-2] + (action == REPLACE) * costs[-1]
            numpyro.deterministic("jobs", action != RUN)
            numpyro.deterministic("downtime", grade == failed)
            numpyro.deterministic("failures", (after == failed - 1) * worn)
            return {"grade": jnp.minimum(after + worn, failed)}, -costs[grade] - work

        states, actions = {"site": sites, "grade": failed + 1}, {"action": ["run", "service", "replace"]}
        rewards = tp.dynamics(step, states=states, actions=actions, observed=[], obs=J)
        if learn_costs:
            noise = numpyro.sample("noise", dist.LogNormal(np.log(guesses.mean() / 5), 6.0))
            scatter = numpyro.sample("scatter", dist.LogNormal(-1.5, 1.5))
            variance = FINEST**2 + noise**2 + (FINEST**2 + scatter**2) * rewards**2
            numpyro.sample("R", tp.Rewards(dist.Normal(rewards, jnp.sqrt(variance))), obs=R)

    name = f"fleet({sites=}, {running=}, {service=}, {replacement=}, {learn_costs=})"
    return tp.ParametricMDP(model, name=name, dims={"log_odds": ["site"], "wear": ["site"]})


def _learnt(guesses: np.ndarray) -> Any:
    """Sample the costs. A failed machine is nearly always replaced, so those two are a sum and a share of it."""
    sums = np.append(guesses[:-3], [guesses[-3] + guesses[-1], guesses[-2]])
    scale, free = numpyro.sample("scale", dist.LogNormal(4.0, 6.0)), sums == 0
    sizes = numpyro.sample("sizes", dist.LogNormal(jnp.log(scale * sums[~free]), 1.5).to_event(1))
    costs = jnp.zeros(len(sums)).at[np.flatnonzero(~free)].set(sizes)
    if free.any():
        extras = numpyro.sample(
            "extras", dist.Normal(np.zeros(free.sum()), scale * sums.mean() / 10).to_event(1)
        )
        costs = costs.at[np.flatnonzero(free)].set(extras)
    share = numpyro.sample("share", dist.Beta(*(1 + 2 * guesses[[-1, -3]] / sums[-2])))
    return numpyro.deterministic("costs", jnp.append(costs.at[-2].multiply(1 - share), share * costs[-2]))

"""Hard posteriors whose marginals are known, from a closed form or by quadrature in SciPy."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from examples import one_row, row_counts, two_modes
from scipy import special, stats

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling.target import Target


class Case(NamedTuple):
    mdp: tp.ParametricMDP
    history: Callable  # from a share of the data
    rank: Callable  # from values by site and their history, to one quantity's quantile in its exact posterior


def history_of(counts, times=None):
    counts = np.round(counts).astype(np.int64)
    return tp.History(counts, counts.sum(axis=-1), times=times)


def potential_in_the_models_terms(mdp, counts, free):
    """The sampler's potential at a point of the model's, with the change of coordinates undone by autodiff."""
    target, none = Target(family_of(mdp)).given(history_of(counts)), jnp.zeros(0, int)
    target = target.under(jax.tree.map(lambda field: field + 0.7, target.chart.no_pull()))

    def own(free):
        return target.from_model(Point(free, none)).free

    return target.potential(own(free), none) - jnp.linalg.slogdet(jax.jacfwd(own)(free))[1]


def quantile(values, grid, log_density):
    mass = special.softmax(log_density)
    return np.interp(values, grid, np.cumsum(mass) - mass / 2)


def visited(truth, action, steps):
    """The counts that one action is expected to bring in the long run, wherever it is allowed."""
    states, chosen = np.arange(len(truth.probs)), np.where(truth.allowed[:, action], action, 0)
    chain, counts = np.eye(len(states)), np.zeros(truth.probs.shape)
    np.add.at(chain, (states[:, None], truth.next_states[states, chosen]), truth.probs[states, chosen])
    shares = np.linalg.matrix_power(chain / 2, 4096)[0]
    counts[states, chosen] = steps * shares[:, None] * truth.probs[states, chosen]
    return counts


def ridge(steps=40_000):
    """The data fix only a product."""

    def model(J=None):
        chance = numpyro.sample("sent", dist.Uniform(0, 1)) * numpyro.sample("kept", dist.Uniform(0, 1))
        one_row([chance, 1 - chance], J)

    def rank(values, history):
        grid = np.linspace(0.1, 1, 20_000)
        below = stats.beta(*history.counts[0, 0] + 1).logcdf(grid)
        return quantile(values["sent"], grid, below - np.log(grid))

    return Case(tp.ParametricMDP(model), lambda part: history_of(part * steps * row_counts(2, 8) / 10), rank)


def eight_groups(J=None, centred=True):
    usual, spread = numpyro.sample("mu", dist.Normal(0, 1.5)), numpyro.sample("tau", dist.HalfNormal(1))
    with numpyro.plate("groups", 8):
        drawn = numpyro.sample("logits", dist.Normal(usual, spread) if centred else dist.Normal(0, 1))
    chance = jax.nn.sigmoid(drawn if centred else usual + spread * drawn)
    numpyro.deterministic("reward", jnp.zeros((2, 8)))
    numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([chance, 1 - chance], axis=-1), (2, 1, 1))), obs=J)


def funnel(centred=True):
    wins = np.array([9, 11, 10, 8, 12, 10, 9, 11])
    counts = np.stack([np.stack([wins, 40 - wins], axis=-1), np.zeros((8, 2))])

    def rank(values, history):
        spread, usual = np.linspace(0.001, 2.999, 1500)[:, None], np.linspace(-3.5, 1, 91)
        nodes, weights = np.polynomial.hermite_e.hermegauss(41)
        chance = special.expit(usual[:, None] + spread[..., None] * nodes)
        joint = stats.norm(0, 1.5).logpdf(usual) + stats.halfnorm.logpdf(spread)
        for won, lost in history.counts[0]:
            joint = joint + np.log(chance**won * (1 - chance) ** lost @ weights)
        return quantile(values["tau"], spread[:, 0], special.logsumexp(joint, axis=1))

    mdp = tp.ParametricMDP(functools.partial(eight_groups, centred=centred))
    return Case(mdp, lambda part: history_of(part * counts), rank)


def mirror():
    """Two modes of unequal mass."""
    counts = np.array([[(510, 490), (10, 14)], [(0, 0), (0, 0)]])

    def rank(values, history):
        grid, ((down, up), (minus, plus)) = np.linspace(-0.9999, 0.9999, 20_000), history.counts[0]
        of_square = stats.binom(down + up, grid**2).logpmf(up)
        return quantile(
            values["theta"], grid, of_square + stats.binom(minus + plus, 0.5 + 0.1 * grid).logpmf(plus)
        )

    return Case(tp.ParametricMDP(two_modes), lambda part: history_of(part * counts), rank)


def boundary():
    """The posterior is piled against a wall, beyond which the model gives no mass."""

    def model(J=None):
        chance = numpyro.sample("chance", dist.Uniform(0, 1))
        numpyro.factor("wall", jnp.where(chance > 0.3, 0.0, -jnp.inf))
        one_row([chance, 1 - chance], J)

    def rank(values, history):
        law = stats.beta(*history.counts[0, 0] + 1)
        return 1 - law.sf(values["chance"]) / law.sf(0.3)

    return Case(tp.ParametricMDP(model), lambda part: history_of(part * row_counts(112, 288)), rank)


def pricing_rank(values, history, shelf, price=4, delivery=3):
    """One price shows only the demand at that price."""
    demand, worth = np.exp(np.linspace(-1, 1, 2001))[:, None], np.linspace(-1.5, 4, 2201)
    seen, likelihood = history.counts[:, 2], 0.0
    successors = models_pricing(shelf).next_states[:, 2]
    for stock, slot in np.argwhere(seen):
        sold = np.arange(stock + 1)
        chances = np.where(sold < stock, stats.poisson.pmf(sold, demand), stats.poisson.sf(stock - 1, demand))
        left, reached = stock - sold, successors[stock, slot]
        ways = 2 / 3 * (left == reached) + 1 / 3 * (np.minimum(left + delivery, shelf) == reached)
        likelihood = likelihood + seen[stock, slot] * np.log(chances @ ways)[:, None]
    market = np.log(demand) + price / np.exp(worth)
    joint = likelihood + stats.norm(1.5, 0.5).logpdf(market) + stats.norm(1, 0.5).logpdf(worth)
    return quantile(np.log(values["worth"]), worth, special.logsumexp(joint, axis=0))


models_pricing = functools.cache(models.pricing)


def pricing(steps=10_000, shelf=3):
    mdp = models_pricing(shelf)
    counts = visited(mdp.at(market=4.5, worth=2.7), 2, steps)
    return Case(mdp, lambda part: history_of(part * counts), functools.partial(pricing_rank, shelf=shelf))


def admission(steps=100_000):
    """If all are admitted, nothing tells the classes apart, so the first one's share keeps its prior."""
    mdp = models.admission()
    counts = visited(mdp.at(arrival=[1.0, 1.0], service=1.0), 2, steps)
    times = counts.sum(axis=-1) / (2 + np.minimum(np.arange(9), 3))[:, None]

    def rank(values, history):
        return stats.beta(2, 2).cdf(values["arrival"][..., 0] / values["arrival"].sum(axis=-1))

    return Case(mdp, lambda part: history_of(part * counts, part * times), rank)


def fitted_ranks(case, chains, draws, seed=0):
    """[chain, draw]"""
    history = case.history(1)
    posterior = tp.fit(case.mdp, history.counts, times=history.times, chains=chains, draws=draws, seed=seed)
    return case.rank(posterior.samples, history)


def live_ranks(case, chains, draws, parts=(1 / 8, 1 / 4, 1 / 2, 1)):
    """[chain, draw], from chains that are carried along as the data grow."""
    sampler, histories, ranks = tp.Sampler(case.mdp), list(map(case.history, parts)), []

    @jax.jit
    def stage(state, history, key):
        return jax.lax.scan(
            lambda state, key: sampler.draw(state, history, key), state, jax.random.split(key, draws)
        )

    with jax.enable_x64(True):
        states = [sampler.start()] * chains
        for number, history in enumerate(histories):
            keys = jax.random.split(jax.random.key(number), chains)
            states, values = zip(*map(stage, states, [history] * chains, keys), strict=True)
            ranks.append(case.rank(jax.tree.map(lambda *each: np.array(each), *values), history))
    return np.concatenate(ranks, axis=1)


def shop(products, days=40):
    """Return a shop with a hierarchy over its products, its counts, and the posterior mean and sd of the spread."""

    def model(J=None):
        usual, spread = (
            numpyro.sample("usual", dist.Normal(1, 1)),
            numpyro.sample("spread", dist.HalfNormal(1)),
        )
        demand = numpyro.sample("demand", dist.LogNormal(usual, spread).expand([products]).to_event(1))

        def step(product, stock, order):
            shelf = jnp.minimum(stock + order, 8)
            sold = numpyro.sample("sold", tp.Capped(dist.Poisson(demand[product]), shelf))
            return {"stock": shelf - sold}, 3 * sold - order - 2 * (order > 0) - 0.2 * (shelf - sold)

        tp.dynamics(step, states={"product": products, "stock": 9}, actions={"order": [0, 4, 8]}, obs=J)

    # Each day began with an empty shelf and an order of 4.
    rng, mdp, first = np.random.default_rng(0), tp.ParametricMDP(model), 9 * np.arange(products).repeat(days)
    sold = np.minimum(rng.poisson(rng.lognormal(0.7, 0.4, (products, 1)), (products, days)), 4)
    logs, usual, spread = np.linspace(-2, 4, 601), np.linspace(0.2, 1.2, 51), np.linspace(0.15, 0.9, 76)
    law = stats.poisson(np.exp(logs))
    likelihood = np.exp(np.vstack([law.logpmf(np.arange(4)[:, None]), law.logsf(3)])[sold].sum(axis=1))
    evidence = np.log(stats.norm.pdf(logs, usual[:, None, None], spread[:, None]) @ likelihood.T).sum(axis=-1)
    mass = special.softmax(
        evidence + stats.norm(1, 1).logpdf(usual[:, None]) + stats.halfnorm.logpdf(spread)
    ).sum(0)
    moments = mass @ spread, np.sqrt(mass @ spread**2 - (mass @ spread) ** 2)
    return mdp, mdp.counts(first, np.ones_like(first), first + 4 - sold.ravel()), moments


def stacked_ranks(case, sweeps=tp.InformationDirected.sweeps, chains=16, stacks=40):
    """[chain, stack, draw], from chains that take stacks of 16 draws once the data have grown to the whole."""
    sampler, found = tp.Sampler(case.mdp, sweeps=sweeps), []
    for chain in range(chains):
        state = sampler.start()
        for number, part in enumerate([1 / 8, 1 / 4, 1 / 2] + [1] * stacks):
            key = jax.random.fold_in(jax.random.key(chain), number)
            state, values = sampler.draw(state, case.history(part), key, draws=16)
            found += [values] * (part == 1)
    ranks = case.rank(jax.tree.map(lambda *each: np.array(each), *found), case.history(1))
    return ranks.reshape(chains, stacks, 16)


def successive_correlations(ranks):
    """[chain], between the neighbours in a stack."""
    return np.array([np.corrcoef(own[:, 1:].ravel(), own[:, :-1].ravel())[0, 1] for own in ranks])

"""Every law that a step accepts, plain and capped, against SciPy."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.distributions import constraints
from scipy import integrate, stats
from scipy.special import expit, softmax
from statistics_checks import assert_chain_mean

import tsmdp_ppl as tp

INF = np.inf
# The caps, and the values that the plain laws keep within.
CAPS, VALUES = [0, 1, 2, 7, 25, 300], np.arange(-2, 301)
# The state that each value leads to. Those from 13 to 24 share one, and so do those from 26 to 299.
PLACES = np.cumsum((VALUES <= 13) | np.isin(VALUES, [25, 26, 300])) - 1
# Far enough for every small tail in the table.
COUNTS = np.arange(-2, 60_000)


def listed(chances, low=0):
    return np.pad(chances, (low + 2, len(COUNTS) - len(chances) - low - 2)) * 1.0


def point(value):
    return listed([1], int(value))


def binomial_of_logit(n, logit):
    """It counts the rarer side, whose chance has all its digits."""
    return stats.binom.pmf(COUNTS if logit < 0 else n - COUNTS, n, expit(-abs(logit)))


def beta_binomial(a, b, n):
    if a == 0 or b == 0:
        return point(n * (b == 0))
    return stats.binom.pmf(COUNTS, n, a / (a + b)) if a > 1e12 else stats.betabinom.pmf(COUNTS, int(n), a, b)


def negative_binomial(stops, odds):
    """SciPy takes 1 / (1 + odds), which has too few digits if the odds are tiny. Then the limit is a Poisson."""
    if stops == 0 or odds == 0:
        return point(0)
    if odds < 1e-13:
        return stats.poisson.pmf(COUNTS, stops * odds) if stops > 1 else geometric(1 / (1 + odds), odds)
    return stats.nbinom.pmf(COUNTS, stops, 1 / (1 + odds))


def geometric(chance, rest):
    return (COUNTS >= 0) * chance * rest ** abs(COUNTS)


def ordered(predictor):
    cuts = np.array([-INF, -1, 0.5, 2, INF]) - predictor
    return listed(np.diff(stats.logistic.cdf(cuts)) if predictor > 0 else -np.diff(stats.logistic.sf(cuts)))


def inflated(gate, chances, rest=None):
    return gate * point(0) + (1 - gate if rest is None else rest) * chances


def nonzero(chances):
    return chances * (COUNTS != 0) / chances[COUNTS != 0].sum()


def poisson(rate):
    return stats.poisson.pmf(COUNTS, rate)


def pair(chance):
    return dist.Categorical(jnp.array([chance, 1 - chance]))


class Logarithmic(dist.Distribution):
    """A user's own law, on 1, 2, 3, ..."""

    support = constraints.positive_integer

    def __init__(self, chance, share=1.0):
        self.chance, self.share = chance, share
        super().__init__()

    def log_prob(self, value):
        return value * jnp.log(self.chance) + jnp.log(self.share / value / -jnp.log1p(-self.chance))


class Triangle(dist.Poisson):
    """A user's own law on 0 to 3, whose parent has other chances."""

    support = constraints.integer_interval(0, 3)

    def log_prob(self, value):
        return jnp.log((value + self.rate) / (6 + 4 * self.rate))


class Row(NamedTuple):
    """A law, SciPy's chances of `COUNTS`, and arguments for both. An argument of the type int has no gradient."""

    ours: Any
    theirs: Any
    cases: list
    forms: tuple = ("plain", "capped")


ENDLESS = ("capped",)
CHANCES = [(0,), (1,), (0.3,), (1e-30,), (0.9,)]
LOGITS = [(-INF,), (INF,), (0.0,), (0.7,), (-50.0,), (50.0,), (-800.0,), (800.0,)]
LAWS = {
    "BernoulliProbs": Row(dist.Bernoulli, lambda p: stats.bernoulli.pmf(COUNTS, p), CHANCES),
    "BernoulliLogits": Row(lambda x: dist.Bernoulli(logits=x), lambda x: binomial_of_logit(1, x), LOGITS),
    "BinomialProbs": Row(
        dist.Binomial,
        lambda n, p: stats.binom.pmf(COUNTS, n, p),
        [(n, p) for n in (0, 1, 7, 300) for (p,) in CHANCES],
    ),
    "BinomialProbs of many trials": Row(
        dist.Binomial,
        lambda n, p: stats.binom.pmf(COUNTS, n, p),
        [(10**12, 2e-12), (10**6, 2e-4), (1000, 0.2), (1000, 0.5)],
        ENDLESS,
    ),
    "BinomialLogits": Row(
        lambda n, x: dist.Binomial(n, logits=x), binomial_of_logit, [(n, *x) for n in (0, 4) for x in LOGITS]
    ),
    "CategoricalProbs": Row(
        lambda p: dist.Categorical(jnp.array([1 - p, 0, p / 4, 3 * p / 4])),
        lambda p: listed([1 - p, 0, p / 4, 3 * p / 4]),
        CHANCES,
    ),
    "CategoricalLogits": Row(
        lambda x: dist.Categorical(logits=jnp.append(jnp.array([0, -INF, x]), -np.arange(40))),
        lambda x: listed(softmax([0, -INF, x, *-np.arange(40)])),
        [x for x in LOGITS if x != (INF,)],
    ),
    "OrderedLogistic": Row(
        lambda x: dist.OrderedLogistic(x, jnp.array([-1, 0.5, 2])), ordered, [(0.3,), (-50.0,), (50.0,)]
    ),
    "DiscreteUniform": Row(
        lambda low, high: dist.DiscreteUniform(low, high),
        lambda low, high: stats.randint.pmf(COUNTS, low, high + 1),
        [(0, 0), (0, 5), (3, 3), (2, 30)],
    ),
    "BetaBinomial": Row(
        dist.BetaBinomial,
        beta_binomial,
        [
            *[(6.0, 8.0, 12), (0.1, 0.2, 30), (2.0, 3.0, 0), (0, 2.0, 5), (2.0, 0, 5), (1e14, 3e14, 30)],
            *[(1.5, 60.0, 300), (1e-6, 0.5, 300), (2.0, 400.0, 30), (150.0, 200.0, 300)],
        ],
    ),
    "Poisson": Row(
        dist.Poisson, poisson, [(0,), (1e-30,), (0.1,), (3.0,), (12.0,), (200.0,), (248.0,), (1e4,)], ENDLESS
    ),
    "GeometricProbs": Row(
        dist.Geometric, lambda p: stats.geom.pmf(COUNTS + 1, p), [*CHANCES[1:], (0.1,), (1e-3,)], ENDLESS
    ),
    "GeometricLogits": Row(
        lambda x: dist.Geometric(logits=x), lambda x: geometric(expit(x), expit(-x)), LOGITS, ENDLESS
    ),
    "GammaPoisson": Row(
        lambda stops, scale: dist.GammaPoisson(stops, 1 / scale),
        negative_binomial,
        [(3.0, 0), (0, 2.0), (3.0, 0.5), (0.2, 20.0), (1e-5, 1e3), (2.0, 1e6)],
        ENDLESS,
    ),
    "NegativeBinomial2": Row(
        dist.NegativeBinomial2,
        lambda mean, stops: negative_binomial(stops, mean / stops),
        [(0, 3.0), (1.0, 9.0), (5.0, 0.3), (20.0, 2.0), (3.0, 1e16), (220.0, 500.0), (1e-4, 2.0)],
        ENDLESS,
    ),
    "NegativeBinomialProbs": Row(
        dist.NegativeBinomial,
        lambda stops, p: negative_binomial(stops, p / (1 - p)),
        [(3.0, 0), (2.5, 0.3), (1, 1e-30), (0.5, 0.95)],
        ENDLESS,
    ),
    "NegativeBinomialLogits": Row(
        lambda stops, x: dist.NegativeBinomial(stops, logits=x),
        lambda stops, x: negative_binomial(stops, np.exp(x)),
        [(3.0, -INF), (2.5, 0.3), (1, -50.0), (2.0, 50.0), (2.0, -800.0)],
        ENDLESS,
    ),
    "BetaNegativeBinomial": Row(
        dist.BetaNegativeBinomial,
        lambda a, b, n: stats.betanbinom.pmf(COUNTS, n, b, a) if a else point(0),
        [(2.0, 0.5, 3), (2.0, 9.0, 3), (0, 2.0, 3), (30.0, 200.0, 5)],
        ENDLESS,
    ),
    "ZeroInflatedPoisson": Row(
        dist.ZeroInflatedPoisson,
        lambda gate, rate: inflated(gate, poisson(rate)),
        [(0.3, 0), (0, 2.0), (1, 2.0), (0.3, 2.0), (0, 0)],
        ENDLESS,
    ),
    "ZeroInflatedProbs": Row(
        lambda gate: dist.ZeroInflatedDistribution(dist.DiscreteUniform(1, 3), gate=gate),
        lambda gate: inflated(gate, stats.randint.pmf(COUNTS, 1, 4)),
        CHANCES,
    ),
    "ZeroInflatedLogits": Row(
        lambda x: dist.ZeroInflatedDistribution(dist.Binomial(9, 0.4), gate_logits=x),
        lambda x: inflated(expit(x), stats.binom.pmf(COUNTS, 9, 0.4), expit(-x)),
        LOGITS,
    ),
    "HurdlePoisson": Row(
        dist.HurdlePoisson,
        lambda gate, rate: inflated(gate, nonzero(poisson(rate))) if rate else point(0),
        [(0, 2.0), (1, 2.0), (0.3, 2.0), (0.3, 1e-20), (1, 0)],
        ENDLESS,
    ),
    "HurdleProbs": Row(
        lambda gate, p: dist.HurdleDistribution(dist.Binomial(4, p), gate=gate),
        lambda gate, p: inflated(gate, nonzero(stats.binom.pmf(COUNTS, 4, p))),
        [(0.3, *p) for p in CHANCES[1:]],
    ),
    "HurdleLogits": Row(
        lambda x: dist.HurdleDistribution(dist.DiscreteUniform(-2, 2), gate_logits=x),
        lambda x: inflated(expit(x), nonzero(stats.randint.pmf(COUNTS, -2, 3)), expit(-x)),
        LOGITS,
        ("plain",),
    ),
    "MixtureGeneral": Row(
        lambda p: dist.Mixture(pair(p), [dist.Binomial(1, 0.5), dist.Binomial(4, 0.5)]),
        lambda p: p * stats.binom.pmf(COUNTS, 1, 0.5) + (1 - p) * stats.binom.pmf(COUNTS, 4, 0.5),
        CHANCES,
    ),
    "MixtureGeneral with a Delta": Row(
        lambda p: dist.MixtureGeneral(
            pair(p), [dist.Delta(2), dist.Poisson(3.0)], support=constraints.nonnegative_integer
        ),
        lambda p: p * point(2) + (1 - p) * poisson(3),
        CHANCES,
        ENDLESS,
    ),
    "MixtureSameFamily": Row(
        lambda p, rate: dist.Mixture(pair(p), dist.Poisson(jnp.array([rate, 4.0]))),
        lambda p, rate: p * poisson(rate) + (1 - p) * poisson(4),
        [(0, 1.0), (1, 0), (0.3, 0), (0.3, 9.0)],
        ENDLESS,
    ),
    "MixtureSameFamily of Bernoullis": Row(
        lambda p: dist.Mixture(pair(0.25), dist.Bernoulli(jnp.array([p, 0.0]))),
        lambda p: stats.bernoulli.pmf(COUNTS, p / 4),
        CHANCES,
    ),
    "Capped": Row(
        lambda rate, n: tp.Capped(dist.Poisson(rate), n),
        lambda rate, n: (n > COUNTS) * poisson(rate) + point(n) * stats.poisson.sf(n - 1, rate),
        [(2.0, 0), (2.0, 2), (0, 7), (0.1, 10)],
    ),
    "a law of one's own": Row(Logarithmic, lambda p: stats.logser.pmf(COUNTS, p), [(0.3,), (0.9,)], ENDLESS),
    "a subclass": Row(Triangle, lambda a: listed((np.arange(4) + a) / (6 + 4 * a)), [(0.5,), (2.0,)]),
}
WAYS = np.array(list(itertools.product(range(5), repeat=3)))
VECTORS = {
    "MultinomialProbs": Row(
        lambda n, p: dist.Multinomial(n, jnp.array([p / 4, 1 - p, 3 * p / 4])),
        lambda n, p: multinomial(n, [p / 4, 1 - p, 3 * p / 4]),
        [(n, *p) for n in (0, 1, 4) for p in CHANCES],
    ),
    "MultinomialLogits": Row(
        lambda n, x: dist.Multinomial(n, logits=jnp.array([0, x, 1])),
        lambda n, x: multinomial(n, softmax([0, x, 1])),
        [(n, *x) for n in (0, 3) for x in LOGITS if x != (INF,)],
    ),
    "DirichletMultinomial": Row(
        lambda n, a: dist.DirichletMultinomial(jnp.array([a, 8, 0.5]), n),
        lambda n, a: [
            way.sum() == n and (n == 0 or stats.dirichlet_multinomial.pmf(way, [a, 8, 0.5], n))
            if a
            else (way.sum() == n and way[0] == 0) * stats.betabinom.pmf(way[1], n, 8, 0.5)
            for way in WAYS
        ],
        [(n, a) for n in (0, 2, 4) for a in (0, 1e-9, 9.0)],
    ),
}


def multinomial(n, chances):
    """As a product of Poissons given their total, since SciPy's own takes the last chance as 1 less the rest."""
    return (WAYS.sum(axis=1) == n) * stats.poisson.pmf(WAYS, chances).prod(axis=1) / stats.poisson.pmf(n, 1)


def capped(chances, cap):
    rest = 1 - chances[cap > COUNTS].sum()
    tail = rest if rest > 1e-3 else chances[cap <= COUNTS].sum()
    return np.where(cap > VALUES, chances[: len(VALUES)], (cap == VALUES) * tail)


def moves(number):
    """Return how fast an argument moves with the parameter. One at an edge stays there, as in `demand * trading`."""
    return number if isinstance(number, float) and np.isfinite(number) else 0.0


def assert_agree(row, draw, expected, size, caps):
    """Compare the chances of the next state in each case and at each cap, and the slope of each case's likelihood."""
    columns = [np.array(column) for column in zip(*row.cases, strict=True)]
    speeds = np.vectorize(moves)(np.array(row.cases, dtype=object)).T

    def table(shift):
        shifted = [[one + shift * moves(one) for one in case] for case in row.cases]
        return np.array([expected(row.theirs(*case)) for case in shifted], dtype=float)

    def likelihood(theta):
        def step(case, cap):
            arguments = [
                jnp.array(column)[case] + (jnp.array(speed)[case] * theta[case] if speed.any() else 0)
                for column, speed in zip(columns, speeds, strict=True)
            ]
            return {"place": draw(row.ours(*arguments), cap)}, 0

        with handlers.trace() as trace, numpyro.validation_enabled(False):
            allowed = lambda place, case, cap: (place == 0) | ((case == 0) & (cap == caps[0]))  # noqa: E731
            actions = {"case": len(row.cases), "cap": caps}
            tp.dynamics(step, states={"place": size}, actions=actions, allowed=allowed, obs=0)
        law = trace["J"]["fn"]
        found = jnp.zeros(weights.shape).reshape(-1, size)
        found = found.at[np.arange(len(found))[:, None], law.next_states[0]].add(law.probs[0])
        found = found.reshape(weights.shape)
        return (weights * jnp.log(jnp.where(weights > 0, found, 1))).sum(), found

    truth, shift = table(0), 1e-5
    weights = (truth > 1e-200) * np.random.default_rng(0).uniform(1, 2, truth.shape)
    with jax.enable_x64(True):
        slopes, found = jax.device_get(jax.jit(jax.grad(likelihood, has_aux=True))(np.zeros(len(row.cases))))
    np.testing.assert_allclose(found, truth, rtol=1e-9, atol=1e-290)
    up, down = (np.log(np.where(weights > 0, table(by), 1)) for by in (shift, -shift))
    each = weights * (up - down) / (2 * shift)
    np.testing.assert_array_less(
        abs(slopes - each.sum(axis=(1, 2))), 1e-6 * (abs(each) + weights).sum(axis=(1, 2))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "form"), [(name, form) for name in LAWS for form in LAWS[name].forms])
def test_a_law_has_scipys_chances_and_slopes(name, form):
    def draw(law, cap):
        value = numpyro.sample("x", tp.Capped(law, cap) if form == "capped" else law)
        return jnp.array(PLACES)[value - VALUES[0]]

    def expected(chances):
        tables = [capped(chances, cap) for cap in CAPS] if form == "capped" else [chances[: len(VALUES)]]
        return [np.bincount(PLACES, table) for table in tables]

    assert_agree(LAWS[name], draw, expected, PLACES[-1] + 1, CAPS if form == "capped" else [0])


@pytest.mark.slow
@pytest.mark.parametrize("name", VECTORS)
def test_a_law_of_vectors_has_scipys_chances_and_slopes(name):
    def draw(law, _):
        return numpyro.sample("x", law) @ np.array([25, 5, 1])

    assert_agree(VECTORS[name], draw, lambda chances: [chances], len(WAYS), [0])


def test_the_tables_hold_every_discrete_law_of_numpyros():
    def kinds(kind):
        return {kind}.union(*map(kinds, kind.__subclasses__()))

    public = [
        kind for kind in kinds(dist.Distribution) if kind.__module__.startswith("numpyro.distributions")
    ]
    discrete = {
        kind.__name__
        for kind in public
        if kind.__module__.endswith((".discrete", ".conjugate", ".mixtures"))
        or kind.support is constraints.boolean
    }
    assert {name for name in discrete if not name.startswith("_")} <= {*LAWS, *VECTORS}


def family(noise, size=6):
    def model(J=None):
        theta = numpyro.sample("theta", dist.Uniform(0, 1))

        def step(last):
            value = numpyro.sample("x", noise(theta, last))
            return {"last": jnp.ravel(value)[0]}, 0

        tp.dynamics(step, states={"last": size}, actions={"only": 1}, obs=J)

    return tp.ParametricMDP(model)


NO_LAWS = {
    "a Categorical that falls short": lambda p, n: tp.Capped(dist.Categorical(jnp.array([0.2, 0.3, 0.1])), 2),
    "a negative chance in the tail": lambda p, n: tp.Capped(dist.Categorical(jnp.array([0.5, 0.7, -0.2])), 1),
    "one's own law that falls short": lambda p, n: tp.Capped(Logarithmic(p / 2, 0.9), 3),
    "one's own law with a tail out of reach": lambda p, n: tp.Capped(Logarithmic(0.9999), 3),
    "a masked law": lambda p, n: tp.Capped(dist.Poisson(p).mask(False), 3),
    "a hurdle that nothing clears": lambda p, n: tp.Capped(dist.HurdlePoisson(p, 1.0 * n), 3),
    "a negative mean": lambda p, n: tp.Capped(dist.NegativeBinomial2(p - n, 2), 3),
    "a chance over 1": lambda p, n: tp.Capped(dist.Geometric(p + n), 3),
    "a gate over 1": lambda p, n: tp.Capped(dist.ZeroInflatedPoisson(p + n, 2.0), 3),
    "a cap that is not whole": lambda p, n: tp.Capped(dist.Poisson(p), n / 2),
    "values under 0": lambda p, n: tp.Capped(dist.DiscreteUniform(n - 1, 9), 3),
    "a Multinomial that falls short": lambda p, n: dist.Multinomial(n, jnp.array([p / 2, 0.5])),
    "half a trial": lambda p, n: dist.Multinomial(n / 2, jnp.array([p, 1 - p])),
    "negative trials": lambda p, n: dist.Multinomial(n - 5, jnp.array([p, 1 - p, 0])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NO_LAWS)
def test_missing_mass_is_refused(name):
    with pytest.raises(tp.TSMDPError, match="'x' is no distribution"):
        family(NO_LAWS[name])


@pytest.mark.slow
def test_outside_a_step_capped_refuses_missing_mass_and_has_finite_slopes():
    with pytest.raises(tp.TSMDPError, match="do not add up to 1"):
        tp.Capped(Logarithmic(0.5, 0.9), 3).log_prob(3)
    slope = jax.grad(lambda rate: jnp.exp(tp.Capped(dist.Binomial(1, rate), 3).log_prob(np.arange(4)))[1])
    assert slope(0.3) == pytest.approx(1, rel=1e-5)


def test_trials_that_differ_on_plain_numbers_are_refused():
    with pytest.raises(tp.TSMDPError, match="two readings"):
        family(lambda p, n: dist.Multinomial(2 if isinstance(n, int) else 1, jnp.array([p, 1 - p])))


def shop(sales):
    def model(J=None):
        demand = numpyro.sample("demand", dist.Gamma(3, 1))

        def step(trading):
            sold = numpyro.sample("sold", tp.Capped(sales(demand, trading), 2))
            return {"trading": 1 - trading, "last": sold}, sold

        tp.dynamics(step, states={"trading": 2, "last": 3}, actions={"only": 1}, obs=J)

    return tp.ParametricMDP(model)


def test_a_shut_shop_sells_nothing():
    mdp = shop(lambda _, trading: dist.Geometric(1 / (1 + 2 * trading)))
    assert tp.solve(mdp.at(demand=1)).gain == pytest.approx(5 / 9)


@pytest.mark.slow
def test_a_mean_of_zero_in_another_row_leaves_the_posterior_right():
    def density(demand):
        law = stats.nbinom(3, 3 / (3 + demand))
        return stats.gamma.pdf(demand, 3) * law.pmf(0) ** 3 * law.pmf(1) ** 5 * law.sf(1) ** 6 * 1e8

    mdp = shop(lambda demand, trading: dist.NegativeBinomial2(demand * trading, 3))
    ends = [{"trading": 0, "last": sold} for sold in np.repeat([0, 1, 2], [3, 5, 6])]
    posterior = tp.fit(mdp, mdp.counts([{"trading": 1, "last": 0}] * 14, [{"only": 0}] * 14, ends))
    mean = integrate.quad(lambda x: x * density(x), 0, 60)[0] / integrate.quad(density, 0, 60)[0]
    assert_chain_mean(np.ravel(posterior.samples["demand"]), mean)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [1, 2, 4])
def test_multinomials_whose_trials_follow_from_the_state_and_from_earlier_noise(kinds):
    chances, worth = np.arange(1, kinds + 1) / sum(range(kinds + 1)), np.arange(1, kinds + 1) ** 2

    def ward(J=None):
        risk = numpyro.sample("risk", dist.Uniform(0, 1))

        def step(beds):
            ill = numpyro.sample("ill", dist.Binomial(beds, risk))
            fates = numpyro.sample("fates", dist.Multinomial(jnp.array([ill, 1]), jnp.array(chances)))
            return {"beds": fates[0, 0]}, (fates.sum(axis=0) @ worth) ** 2

        tp.dynamics(step, states={"beds": 6}, actions={"only": 1}, obs=J)

    truth, beds = tp.ParametricMDP(ward).at(risk=0.4), np.arange(6)
    found = np.zeros((6, 6))
    np.add.at(found, (beds[:, None], truth.next_states[:, 0]), truth.probs[:, 0])
    np.testing.assert_allclose(found, stats.binom.pmf(beds, beds[:, None], 0.4 * chances[0]), rtol=1e-12)
    mean, square = chances @ worth, chances @ worth**2
    variance = beds * (0.4 * square - (0.4 * mean) ** 2) + square - mean**2
    np.testing.assert_allclose(truth.rewards[:, 0], variance + ((0.4 * beds + 1) * mean) ** 2, rtol=1e-12)

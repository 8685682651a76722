"""Models written with NumPyro's handlers get NumPyro's own density, or are refused."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from examples import machine, one_row, row_counts
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import log_density, potential_energy
from posteriors import potential_in_the_models_terms
from scipy import special, stats
from statistics_checks import assert_chain_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling.target import Target


def coin(prior):
    """A family in which `prior()` is the chance of the first outcome."""

    def model(J=None):
        chance = prior()
        one_row([chance, 1 - chance], J)

    return tp.ParametricMDP(model)


@pytest.fixture(scope="module")
def scoped():
    def prior():
        with (
            handlers.scope(prefix="pump"),
            handlers.block(hide_fn=lambda site: site["type"] == "deterministic"),
        ):
            chance = numpyro.sample("p", dist.Beta(2, 8))
        numpyro.deterministic("odds", chance / (1 - chance))
        numpyro.sample("draw", dist.Normal().expand([2]))
        return chance

    return tp.fit(coin(prior), row_counts(0, 5))


@pytest.mark.slow
def test_a_prior_inside_scope_and_block_keeps_its_jacobian(scoped):
    assert_chain_mean(scoped.samples["pump/p"].ravel(), 2 / 15)


@pytest.mark.slow
def test_deterministic_sites_are_reported_and_can_be_passed_back(scoped):
    chance = scoped.samples["pump/p"]
    np.testing.assert_allclose(scoped.samples["odds"], chance / (1 - chance))
    assert scoped.summary().loc["odds", "mean"] == pytest.approx(np.mean(chance / (1 - chance)))
    np.testing.assert_array_equal(scoped.to_arviz().posterior["odds"], scoped.samples["odds"])
    draw = {site: column[0, 0] for site, column in scoped.samples.items()}
    assert scoped.mdp.at(**draw).probs[0, 0, 0] == pytest.approx(chance[0, 0])
    with pytest.raises(tp.TSMDPError, match="'odds' is deterministic"):
        scoped.mdp.at(**draw | {"odds": 99})


@pytest.mark.slow
def test_sites_with_any_name_are_saved(scoped, tmp_path):
    scoped.to_arviz().to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    saved = xr.load_dataset(tmp_path / "posterior.nc", group="posterior")
    np.testing.assert_array_equal(saved["pump.p"], scoped.samples["pump/p"])
    np.testing.assert_array_equal(saved["draw_"], scoped.samples["draw"])
    grid = scoped.mdp.on_grid(**{"pump/p": [0.25], "draw": [0.0]})
    tp.simulate(tp.TSMDP(grid), None, horizon=2, seeds=1).to_netcdf(tmp_path / "runs.nc", engine="h5netcdf")
    assert xr.load_dataset(tmp_path / "runs.nc")["true_pump.p"] == 0.25


@pytest.mark.slow
def test_a_reversed_scans_draw_gives_the_kernel_that_was_sampled():
    def prior():
        def step(_, high):
            return None, numpyro.sample("x", dist.Uniform(0, high))

        return scan(step, None, jnp.array([1.0, 0.5, 0.1]), reverse=True)[1][0]

    mdp = coin(prior)
    draws = tp.fit(mdp, row_counts(80, 20)).samples["x"].reshape(-1, 3)
    assert_chain_mean(draws[:, 0], 81 / 102)
    assert mdp.at(x=draws[0]).probs[0, 0, 0] == pytest.approx(draws[0, 0])


def scaled_normal():
    with handlers.scale(scale=4.0):
        return jax.nn.sigmoid(numpyro.sample("x", dist.Normal()))


def masked_normal():
    return jax.nn.sigmoid(numpyro.sample("x", dist.Normal().mask(False)))


@pytest.mark.parametrize(("prior", "power"), [(scaled_normal, 4), (masked_normal, 0)])
def test_a_scaled_or_masked_prior_is_honoured_and_never_drawn_from_as_if_plain(prior, power):
    mdp, grid = coin(prior), np.array([-1.0, 0.0, 2.0])
    mean = tp.fit(mdp.on_grid(x=grid), row_counts(0, 0)).summary().loc["x", "mean"]
    assert mean == pytest.approx(special.softmax(-power * grid**2 / 2) @ grid)
    with pytest.raises(tp.TSMDPError, match="a truth cannot be drawn from a prior that is improper, scaled"):
        tp.simulate(tp.TSMDP(mdp), None, horizon=1, seeds=1)


def paying(J=None, R=None, *, around):
    mean = numpyro.sample("mean", dist.Normal()) * jnp.ones((1, 1))
    numpyro.deterministic("reward", mean)
    numpyro.sample("J", tp.Transitions(jnp.ones((1, 1, 1))), obs=J)
    with around():
        numpyro.sample("R", tp.Rewards(dist.Normal(mean, 1)), obs=R)


def bounded(J=None, *, around):
    with around():
        chance = numpyro.sample("p", dist.Beta(2, 8))
    one_row([chance, 1 - chance], J)


def doubling(J=None):
    machine(None if J is None else 2 * J)


def peeking(J=None):
    machine(J)
    numpyro.factor("again", 0.0 if J is None else -J.sum())


def scoped_scan(J=None):
    with handlers.scope(prefix="all"):
        scan(lambda _, __: (None, numpyro.sample("x", dist.Normal())), None, None, length=2)
    machine(J)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (functools.partial(paying, around=lambda: handlers.scale(scale=0.1)), '"R" must be a plain'),
        (functools.partial(paying, around=lambda: handlers.mask(mask=False)), '"R" must be a plain'),
        (functools.partial(bounded, around=lambda: handlers.scale(scale=3.0)), "two readings"),
        (functools.partial(bounded, around=lambda: handlers.block(expose=["p"])), "two readings"),
        (functools.partial(bounded, around=lambda: handlers.block(hide=["p"])), "still random"),
        (doubling, "two readings"),
        (peeking, "two readings"),
        (scoped_scan, "still random"),
    ],
)
def test_a_model_that_numpyro_reads_otherwise_is_refused(model, message):
    with pytest.raises(tp.TSMDPError, match=message):
        tp.ParametricMDP(model)


LAWS = {
    "real": lambda top: dist.Normal(top, 2),
    "positive": lambda top: dist.Gamma(2, top),
    "moving": lambda top: dist.Uniform(-top, top),
    "truncated": lambda top: dist.TruncatedNormal(0, 1, low=top),
    "simplex": lambda top: dist.Dirichlet(top * jnp.ones(3) + 1),
    "transformed": lambda top: dist.TransformedDistribution(
        dist.Beta(2, 3), dist.transforms.AffineTransform(top, 2)
    ),
}
WRAPPERS = {
    "scope": lambda: handlers.scope(prefix="a"),
    "plate": lambda: numpyro.plate("units", 2),
    "scale": lambda: handlers.scale(scale=2.0),
    "mask": lambda: handlers.mask(mask=False),
    "block": lambda: handlers.block(hide_fn=lambda site: site["type"] == "deterministic"),
    "reparam": lambda: handlers.reparam(config=reparameterization),
}


def reparameterization(site):
    inner = getattr(site["fn"], "base_dist", None)
    if isinstance(site["fn"], dist.MaskedDistribution):
        return None  # which NumPyro cannot reparameterize
    if (
        site["name"].endswith("x")
        and dist.Normal in (type(site["fn"]), type(inner))
        and site["fn"].support.event_dim == 0
    ):
        return LocScaleReparam(0) if site["fn"].support is dist.constraints.real else None
    return (
        TransformReparam()
        if site["name"].endswith("x") and type(site["fn"]) is dist.TransformedDistribution
        else None
    )


@pytest.mark.slow
@settings(max_examples=20)
@given(
    law=st.sampled_from(sorted(LAWS)),
    wrappers=st.lists(st.sampled_from(sorted(WRAPPERS)), max_size=3, unique=True),
)
def test_both_samplers_get_numpyros_density_under_any_handlers(law, wrappers):
    def model(J=None):
        top = numpyro.sample("top", dist.Uniform(0.5, 2))
        with contextlib.ExitStack() as stack:
            for name in wrappers:
                stack.enter_context(WRAPPERS[name]())
            chance = 0.5 + 0.4 * jnp.tanh(jnp.ravel(numpyro.sample("x", LAWS[law](top)))[0] / 5)
        one_row([chance, 1 - chance], J)

    try:
        mdp, counts = tp.ParametricMDP(model), row_counts(3, 1)
    except tp.TSMDPError as error:
        # Only there does NumPyro's own sampler leave the density that it prints.
        assert "two readings" in str(error) and law != "real" and {"scale", "mask"} & set(wrappers)
        return
    with jax.enable_x64(True):
        target, sites = Target(family_of(mdp)), family_of(mdp).program.sites

        @jax.jit
        def densities(free):
            by_site = {site.name: free[site.span].reshape(site.free_shape) for site in sites}
            member = family_of(mdp).program.at_values(target.member(Point(free, jnp.zeros(0, int))).values)
            ours = member.log_prior + 3 * jnp.log(member.probs[0, 0, 0]) + jnp.log(member.probs[0, 0, 1])
            theirs = (
                potential_energy(model, (counts,), {}, by_site),
                log_density(model, (counts,), {}, member.values)[0],
            )
            return (potential_in_the_models_terms(mdp, counts, free), ours), theirs

        np.testing.assert_allclose(*densities(jnp.linspace(-0.5, 0.7, target.size)), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        lambda: numpyro.sample("k", dist.Bernoulli(1.0)),
        lambda: numpyro.sample("k", dist.Binomial(1, 1.0).expand([1]).to_event(1))[0],
        lambda: (
            numpyro.sample(
                "seen", dist.Bernoulli(1.0 * (k := numpyro.sample("k", dist.Bernoulli(0.5)))), obs=1
            )
            * k
        ),
    ],
)
def test_no_amount_of_data_revives_a_value_with_no_prior_mass(prior):
    posterior = tp.fit(coin(lambda: 0.9 - 0.8 * prior()), row_counts(200, 0))
    assert (posterior.samples["k"] == 1).all()


def test_a_range_that_moves_only_rarely_is_not_taken_for_fixed():
    def prior():
        boom = numpyro.sample("boom", dist.Bernoulli(1e-6))
        return numpyro.sample("orders", dist.Binomial(1 + 3 * boom, 0.5)) / 4

    assert not coin(prior).is_finite


SPREAD = np.array([0.1, 0.3])


def offset_model(J=None, spread=lambda: SPREAD):
    chance = jax.nn.sigmoid(jnp.sum(numpyro.sample("x", dist.Normal(0, 1)) * spread()))
    one_row([chance, 1 - chance], J)


class Settings:
    spread = np.array([0.1, 0.3])

    def __call__(self, J=None):
        offset_model(J, lambda: self.spread)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    spread: np.ndarray

    def model(self, J=None):
        offset_model(J, lambda: self.spread)


def vmapped(spread):
    scaled = jax.vmap(lambda one: one * spread)
    return lambda J=None: offset_model(J, lambda: scaled(jnp.ones(1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        handlers.reparam(offset_model, config={"x": LocScaleReparam(0)}),
        Settings(),
        Slotted(np.array([0.1, 0.3])).model,
        vmapped(np.array([0.1, 0.3])),
    ],
    ids=["handler", "class", "slots", "vmap"],
)
def test_arrays_behind_any_wrapper_stay_exact_for_us_and_usable_by_numpyro(model):
    first = tp.ParametricMDP(model)
    held = jax.make_jaxpr(
        lambda x: log_density(model, (row_counts(1, 1),), {}, dict.fromkeys(first.sites, x))[0]
    )(0.5)
    assert {np.dtype(constant.dtype).itemsize for constant in held.consts} == {4}
    if isinstance(model, handlers.reparam):
        MCMC(NUTS(model), num_warmup=2, num_samples=2, progress_bar=False).run(
            jax.random.key(0), row_counts(1, 1)
        )
    found = tp.ParametricMDP(model).at(**dict.fromkeys(first.sites, 1.0)).probs[0, 0, 0]
    assert found == pytest.approx(special.expit(0.4), rel=1e-14)


@pytest.mark.slow
def test_families_can_be_made_on_many_threads_and_inside_a_handler():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            made = list(pool.map(lambda _: tp.ParametricMDP(machine), range(4)))
    finally:
        sys.setswitchinterval(interval)
    with handlers.trace() as outer, handlers.scope(prefix="mine"):
        made.append(tp.ParametricMDP(machine))
    assert not outer
    assert [mdp.at(wear=0.25).probs[0, 0, 1] for mdp in made] == [0.25] * 5


@pytest.mark.slow
def test_a_transition_that_only_the_priors_tail_allows_is_counted_and_fitted():
    mdp = coin(lambda: jnp.exp(-numpyro.sample("rate", dist.Uniform(0, 1e8))))
    counts = mdp.counts([0], [0], [0])
    assert counts.sum() == 1
    assert_chain_mean(tp.fit(mdp, counts).samples["rate"].ravel(), stats.expon.mean())
    assert tp.Agent(tp.PSRL(mdp), counts=counts).counts.sum() == 1


def test_impossible_is_said_only_where_the_models_operations_prove_it():
    gate = np.array([0.0, 0.0, 0.0, 1.0])

    def model(J=None):
        x = numpyro.sample("x", dist.Uniform(0, 1))
        window = jnp.where(abs(x - 0.3) < 1e-9, 0.1, 0.0)
        row = (jnp.diag(gate) @ jnp.full(4, x / 2)).at[1].add(window) + gate * jnp.sin(x) / 4
        one_row(row.at[0].set(1 - row.sum()), J)

    mdp = tp.ParametricMDP(model)
    assert mdp.counts([0, 0], [0, 0], [1, 3])[0, 0].tolist() == [0, 1, 0, 1]
    with pytest.raises(tp.TSMDPError, match="-> state 2 is impossible"):
        mdp.counts([0], [0], [2])


def test_a_members_probabilities_give_the_likelihood_of_the_familys_counts():
    mdp = models.queue(3)
    counts, probs = mdp.counts([0, 3], [0, 1], [0, 3]), mdp.at(theta=0.4).probs
    assert special.xlogy(counts, probs).sum() == pytest.approx(np.log(0.6 * (1 - 0.8 * 0.6)))


def test_negative_counts_have_no_probability():
    probs, counts = np.full((2, 1, 2), 0.5), row_counts(4, -3)
    assert tp.Transitions(probs, validate_args=True).log_prob(counts) == -np.inf
    assert tp.Transitions(probs, validate_args=True).log_prob(abs(counts) / 2) == -np.inf
    assert tp.Transitions(probs).log_prob(abs(counts) / 2) == pytest.approx(3.5 * np.log(0.5))
    assert tp.Rewards(dist.Bernoulli(np.full((1, 1), 0.5))).log_prob(np.array([[[1.0, 3, 3]]])) == -np.inf

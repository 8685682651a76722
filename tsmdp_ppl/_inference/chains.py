"""NUTS chains on one fixed posterior. They run the program that draws for a simulation."""

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.blocks import Lanes, block_of, unpack
from tsmdp_ppl._jax.keys import numbered_words, seed_words
from tsmdp_ppl._jax.trees import picked, to_numpy
from tsmdp_ppl._learners.drawing import PosteriorDrawer
from tsmdp_ppl._learners.strategy import Draw
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import probe
from tsmdp_ppl._model.support import unexplained
from tsmdp_ppl._run.programs import draw, lanes_for
from tsmdp_ppl._sampling import health
from tsmdp_ppl._sampling.base import SamplerState
from tsmdp_ppl._sampling.health import arviz_statistics
from tsmdp_ppl._sampling.nuts import Nuts
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.errors import Fault, TSMDPError, warn

_WARMUP = 300
_WORST_RHAT = 1.05


def sampled(family: Family, history: History, chains: int, draws: int, seed: int, acceptance: float) -> Draws:
    """Run independent chains, each with its own search for modes. Their draws are a sweep apart, with no repairs."""
    drawer = jax.device_put(to_numpy(PosteriorDrawer(Nuts(family, 1, acceptance, _WARMUP, 0), None)))
    lanes = lanes_for(family.layout, (drawer.start(), history.spans))
    streams = [range(first, min(first + lanes.width, chains)) for first in range(0, chains, lanes.width)]
    parts = [
        _run(family, drawer, lanes, history, [seed_words(seed, at) for at in own], draws) for own in streams
    ]
    states, (values, info) = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    size = chains * draws
    flat = {site: column.reshape(size, *column.shape[2:]) for site, column in values.items()}
    if info.fault.any():
        # The prior's draws were checked, but the data have led somewhere else. This names the cause.
        probe(family.layout, family.program, flat, size)
        raise TSMDPError(Fault(info.fault.max()).message)
    for concern in health.concerns(health.summary([states]), size):
        warn(concern)
    for site, column in values.items():
        if (worst := np.nanmax(convergence(column)[0], initial=0)) > _WORST_RHAT:
            warn(
                f"the chains disagree about {site!r} (R-hat {worst:.2f}), so the draws may not follow the "
                "posterior; take more draws, or reparameterize the model"
            )
    return Draws(
        flat, np.full(size, 1 / size), np.arange(size).reshape(chains, draws), arviz_statistics(info.report)
    )


def _run(
    family: Family,
    drawer: PosteriorDrawer,
    lanes: Lanes,
    history: History,
    words: list[np.ndarray],
    draws: int,
) -> tuple[SamplerState, Draw]:
    """Return the last state of each of a block's chains, and their draws `[chain, draw, ...]`."""
    due = jax.device_put(np.arange(lanes.width) < len(words))
    keys = np.stack(
        [numbered_words(own, np.arange(draws)) for own in np.resize(words, (lanes.width, 2))], axis=1
    )
    memory, evidence = jax.device_put([block_of([part], lanes.width) for part in (drawer.start(), history)])
    program, found = draw.prepare(drawer, lanes, due, memory, evidence, keys[0]), []
    for number, key in enumerate(keys):
        memory, _, drawn, fault = program(drawer, lanes, due, memory, evidence, key)
        found.append(drawn)
        # Reading a result waits for it, so it is done only often enough to keep the queue of calls short.
        if (number % 8 == 0 or number == draws - 1) and (np.asarray(fault) == Fault.NO_POSTERIOR).any():
            raise TSMDPError(Fault.NO_POSTERIOR.message + unexplained(family, np.asarray(history.counts)))
    by_chain = jax.tree.map(
        lambda *each: np.stack([np.asarray(one)[: len(words)] for one in each], axis=1), *found
    )
    return picked(unpack(memory).sampler, slice(len(words))), unpack(by_chain)


def convergence(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the split R-hat and the effective sample size of `samples[chain, draw, ...]`, or NaN for too few."""
    if samples.shape[1] < 4:
        return np.full(samples.shape[2:], np.nan), np.full(samples.shape[2:], np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(split_gelman_rubin(samples * 1.0)), np.asarray(effective_sample_size(samples * 1.0))

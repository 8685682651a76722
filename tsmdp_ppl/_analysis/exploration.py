"""Thompson sampling for a fleet: each unit follows the plan of a posterior draw of its own."""

import zlib

import numpy as np

from tsmdp_ppl._analysis.fit import Posterior, decisions_of


def drawn_policies(posterior: Posterior, units: int, seed: int) -> np.ndarray:
    """A policy for each of some units. The posterior must have at least as many draws."""
    flat = {site: np.concatenate(posterior.samples[site]) for site in posterior.mdp.sites}
    # With the counts, so that a unit does not keep its place in the posterior from one day to the next.
    rng = np.random.default_rng([seed, zlib.crc32(posterior.counts.tobytes())])
    chosen = rng.permutation(min(map(len, flat.values()), default=units))[:units]
    # A power of two, so that a fleet can grow without compiling again.
    size = max(64, 2 ** (units - 1).bit_length())
    values = {site: column[np.resize(chosen, size)] for site, column in flat.items()}
    plans = decisions_of(posterior).plans_at(values, (np.arange(size) < units) / units)
    return np.asarray(plans.policy)[:units]

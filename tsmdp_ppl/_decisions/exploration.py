"""Thompson sampling for a fleet: each unit follows the plan of a posterior draw of its own."""

import zlib

import numpy as np

from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._evidence.terms import span_weight
from tsmdp_ppl._model.family import row


def drawn_policies(decisions: Decisions, units: int, seed: int) -> np.ndarray:
    """Return a policy for each of some units. The posterior must have at least as many draws."""
    flat, seen = decisions.draws.taken(decisions.draws.picks.ravel()), decisions.history
    # With the counts, so that a unit does not keep its place in the posterior from one day to the next.
    rng = np.random.default_rng([seed, zlib.crc32(np.asarray(seen.counts).tobytes(), int(span_weight(seen)))])
    chosen = rng.permutation(min(map(len, flat.values()), default=units))[:units]
    return decisions.plans_at(row(flat, chosen), np.full(units, 1 / units)).policy

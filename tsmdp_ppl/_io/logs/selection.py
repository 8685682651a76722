"""Refusing a log in which what went unrecorded depends on what happened.

The likelihood passes over an empty cell and an unseen step. That is right only if they are missing for other reasons.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from tsmdp_ppl._evidence.records import Records, kinds
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import UNLESS_ZERO, Reading
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.support import conceivable
from tsmdp_ppl._util.errors import TSMDPError

_LEVEL = 1e-3  # the most that a sound log's chance of being refused can be


def require_written_zeros(reading: Reading, order: Order, records: Records) -> None:
    """Refuse the empty cells of an observed value that is never 0, if they are many or values next to 0 are common."""
    layout, used = reading.family.layout, records.times > 0
    for at, variable in enumerate(() if reading.options.skips_bad_rows else layout.observed):
        if variable.is_text or f"observed:{variable.name}" not in reading.at:
            continue
        sizes, empty = abs(variable.numbers * 1.0), used & (records.seen[:, at] < 0)
        known = picked(records, used & ~empty)
        seen = sizes[known.seen[:, at]]
        if sizes.all() or not seen.all() or empty.sum() < 3:
            continue
        # A sale of 1 from a stock of 1 is no sign that none would be common.
        most = (sizes[layout.shown[..., at]] * conceivable(reading.family)).max(axis=-1)
        capped = (seen == most[known.state, known.action]) & (seen < sizes.max())
        least = (seen == sizes.min(initial=np.inf, where=sizes > 0)) & ~capped
        if 5 * empty.sum() > used.sum() or 20 * least.sum() > used.sum():
            fault = f"the value of {variable.name!r} is missing, in a column that has no zeros"
            reading.table.refuse(order.rows[empty], fault, UNLESS_ZERO)


def require_undated_ends(reading: Reading, records: Records) -> None:
    """Refuse longer steps and snapshots in which the rows of a state that is never left seem to date its entry.

    If such a state is only found at a visit, a longer interval from the same row is at least as likely to end there.
    The test counts those ends among each row's shorter intervals. The binomial tail bounds that of such a sum of
    hypergeometric counts (Hoeffding, 1956).
    """
    layout, later = reading.family.layout, np.unique(records.later[records.later >= 0])
    if not later.size:
        return
    records = picked(records, (records.times > 0) & (records.next_state >= 0) & ~records.exact)
    leaves = conceivable(reading.family) & (layout.next_states != np.arange(layout.shape[0])[:, None, None])
    closed = layout.terminal | (~leaves[:, later].any(axis=(1, 2)) & layout.allowed[:, later].all(axis=1))
    ends = records.times * (closed[records.next_state] & ~closed[records.state])
    if not ends.any():
        return
    row = kinds(records.state, records.action)[1]
    short = records.length < pd.Series(records.length).groupby(row).transform("median").to_numpy()
    shares = np.bincount(row, records.times * short) / np.bincount(row, records.times)
    seen, expected = int(ends[short].sum()), ends @ shares[row]
    if bdtrc(seen - 1, int(ends.sum()), expected / ends.sum()) > _LEVEL:
        return
    state = layout.state_label(int(np.bincount(records.next_state, ends * short).argmax()))
    remedy = "name" if layout.timed else "write the model in continuous time, give snapshots=True, and name"
    raise TSMDPError(
        f"the intervals that end in {state} are too short to have ended at ordinary visits: {seen:,} are among the "
        f"shorter ones, where at most about {expected:,.0f} would be. If its row has the very time at which it was "
        f"entered, {remedy} that state in exact= (--exact). If it was only found then, say exact=[] (--exact -)"
    )

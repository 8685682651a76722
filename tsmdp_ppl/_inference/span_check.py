"""Do the longer steps and snapshots fit the model? Bayes factors for letting those from one row end otherwise.

They are martingales with mean 1 under the model, like those for transitions, provided that the time of a visit does not
depend on what it will find. A row's shorter and longer spans are tested apart, so that a breach of that shows too.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from tsmdp_ppl._evidence.records import Records, Spans, distinct, joined, kinds
from tsmdp_ppl._inference.predictive import span_chances
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.tally import with_routes

_DRAWS, _ENDS = 100, 6  # the most that are used, and the most usual ends of a group that are tested
_TILTS = np.outer([-1, 1], 2.0 ** np.arange(-4, 3)).ravel()  # of the log odds of an end, or of its log hazard


class SpanTest(NamedTuple):
    """Whether the spans of one group end in one way as often as they should."""

    row: tuple[int, int]
    evidence: float  # the log Bayes factor, times the share of all such tests that this one has
    text: str


def span_tests(family: Family, spans: Spans, values: Mapping[str, Any], size: int) -> list[SpanTest]:
    layout, watched, records = family.layout, np.asarray(spans.watched), spans.listed
    records = picked(records, records.later >= 0)
    # Where only some changes bring a row of their own, the model does not say how the other visits end.
    if not records.times.size or (records.exact & ~watched[records.next_state]).any():
        return []
    cases = list(_cases(records))
    blank = records._replace(seen=np.full_like(records.seen, -1), exact=np.zeros_like(records.exact))
    parts = (picked(blank, own)._replace(next_state=np.full(len(own), end)) for own, end, _ in cases)
    (asked, which), index = distinct(joined(*parts)), np.linspace(0, size - 1, min(size, _DRAWS)).astype(int)
    routed: Any = with_routes(family, Spans(asked, watched))
    chances = span_chances(family, row(values, index), len(index), routed)
    groups = sum(end < 0 for _, end, _ in cases)
    share, found = np.log(len(index) * len(_TILTS) * groups * layout.shape[0]), []
    stops = np.cumsum([len(own) for own, _, _ in cases])[:-1]
    for (own, end, whole), places in zip(cases, np.split(which, stops), strict=True):
        mine, chance = picked(records, own), chances[:, places]
        if end < 0:
            unstopped, test = chance, _of_hazard(mine, chance) if whole and watched.any() else None
        else:
            test = _of_odds(mine, end, chance / unstopped)
        if test:
            ratios, seen, expected = test
            where = "at an exact time" if end < 0 else f"in {layout.state_label(end)}"
            text = (
                f"From {layout.row_label(mine.state[0], mine.action[0])}, {seen:,} of {mine.times.sum():,} intervals "
                f"that lasted {mine.length.min():.3g} to {mine.length.max():.3g} ended {where}; the model expects "
                f"{expected:,.1f}"
            )
            found.append(SpanTest((mine.state[0], mine.action[0]), logsumexp(ratios) - share, text))
    return found


def _cases(records: Records) -> Iterator[tuple[np.ndarray, int, bool]]:
    """Yield a group's records, an end, and whether they are a whole row's. Each group's first end is -1, for any."""
    begun = kinds(records.state, records.action)[1]
    for whole in pd.Series(begun).groupby(begun).indices.values():
        yield whole, -1, True
        # An exact row sets the length of its own interval, so it is not sorted by that.
        visits = whole[~records.exact[whole]]
        lengths = records.length[visits]
        longer = lengths >= np.median(lengths) if len(visits) else lengths > 0
        longer = lengths > lengths.min(initial=np.inf) if longer.all() else longer
        for own in filter(len, (visits[~longer], visits[longer])):
            ends = np.bincount(records.next_state[own], records.times[own])
            for end in [-1, *np.argsort(-ends)[: min(_ENDS, np.count_nonzero(ends))]]:
                yield own, end, False


def _of_odds(records: Records, end: int, chance: np.ndarray) -> Any:
    """Return the log likelihood ratio under each tilt and draw, and the observed and the expected number."""
    if not ((chance > 1e-12) & (chance < 1 - 1e-12)).any():
        return None
    seen = records.times[records.next_state == end].sum()
    ratios = [tilt * seen - np.log1p(chance * np.expm1(tilt)) @ records.times for tilt in _TILTS]
    return ratios, seen, (chance @ records.times).mean()


def _of_hazard(records: Records, survival: np.ndarray) -> Any:
    """Do the same for the exact ends, given the chance that none came before each interval was over."""
    seen, due = records.times[records.exact].sum(), -np.log(survival) @ records.times
    if due.max() < 1e-9:
        return None
    return [tilt * seen - np.expm1(tilt) * due for tilt in _TILTS], seen, due.mean()

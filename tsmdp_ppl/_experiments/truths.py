"""A truth as an experiment file or a command line states it: by values, by the word "prior", or by times of change."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._run.scenario import Truth
from tsmdp_ppl._util.errors import TSMDPError

# None for a draw from the prior, values by site, or one of those for each time of change, under its digits.
Stated = dict[str, Any] | None


def is_changing(stated: Any) -> bool:
    return bool(stated) and all(isinstance(one, Mapping | str | None) for one in stated.values())


def checked(mdp: ParametricMDP, given: Any, horizon: int) -> Stated:
    """In plain numbers and lists. At a change, a site that is not mentioned keeps its value."""
    if not (isinstance(given, Mapping) and is_changing(given) and all(str(key).isdecimal() for key in given)):
        return _values(mdp, given, None)
    times = sorted(given, key=int)
    if int(times[0]) != 0 or len(set(map(int, times))) < len(times):
        raise TSMDPError("a truth that changes needs one entry for time 0, and one for each time of change")
    if int(times[-1]) >= horizon:
        raise TSMDPError(f"the truth changes at {int(times[-1]):,}, but the horizon is {horizon:,}")
    phases, last = {}, None
    for time in times:
        phases[str(int(time))] = last = _values(mdp, given[time], last)
    return phases if len(phases) > 1 else last


def _values(mdp: ParametricMDP, given: Any, before: Stated) -> Stated:
    if given is None or (isinstance(given, str) and given == "prior"):
        return None
    if not isinstance(given, Mapping):
        raise TSMDPError(
            f'each of truths must be a table of site values or "prior", not {given!r:.80}; truth_model names '
            "another model to take them from"
        )
    values = {**(before or {}), **given}
    mdp.at(**values)
    return {site: np.asarray(values[site]).tolist() for site in mdp.sites}


def built(mdp: ParametricMDP, stated: Stated) -> Truth:
    if stated is None:
        return mdp
    if is_changing(stated):
        return {int(time): mdp if one is None else mdp.at(**one) for time, one in stated.items()}
    return mdp.at(**stated)

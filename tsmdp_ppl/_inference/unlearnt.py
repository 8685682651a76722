"""The parameters on which the best policy depends, and the likelihood of the evidence does not."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._planning.many import Members
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.errors import TSMDPError

_DRAWS = 40  # under which the policy is looked at
_MOST_APART = 12  # with more candidates than this, those of a site are judged together


def unlearnt(family: Family, history: History, draws: Draws) -> tuple[str, ...]:
    """Return their names. An entry is changed on its own, or with its whole row if the row is tied, as a simplex is."""
    values, parts = draws.spread(_DRAWS), []
    for latent in family.program.sites:
        free = latent.shape[: -1 if latent.free_shape != latent.shape else None]
        parts += [(latent.name, at) for at in np.ndindex(free)]
    if not parts or not (family.layout.allowed.sum(axis=1) > 1).any():
        return ()
    # Each entry of each site, numbered by its part.
    owners = {site: np.zeros(column.shape[1:], dtype=int) for site, column in values.items()}
    extremes = np.zeros((len(parts), 2), dtype=int)
    for number, (site, at) in enumerate(parts):
        owners[site][at], leading = number, values[site][:, *at].reshape(_DRAWS, -1)[:, 0]
        extremes[number] = leading.argmin(), leading.argmax()
    low, high = np.moveaxis(np.asarray(_log_likelihoods(family, history, values, owners, extremes)), -1, 0)
    flat = np.flatnonzero(
        np.all(np.isclose(low, high, 1e-12, 1e-9), axis=1) & (extremes[:, 0] != extremes[:, 1])
    )
    groups = [[at] for at in flat]
    if len(flat) > _MOST_APART:
        groups = [own for site in values if (own := [at for at in flat if parts[at][0] == site])]
    swaying = _sways_policy(family, values, owners, groups) if groups else []
    return tuple(
        f"{parts[at][0]}{list(parts[at][1]) or ''}"
        for own, sways in zip(groups, swaying, strict=True)
        if sways
        for at in own
    )


@Compiled
def _log_likelihoods(family: Family, history: History, values: Any, owners: Any, extremes: Array) -> Array:
    """Return `[P, 2, 2]`: under the first and the last draw, with each part taken from its two extreme draws."""

    def one(case: Array) -> Array:
        part, base, other = case // 4, case // 2 % 2 * (_DRAWS - 1), extremes[case // 4, case % 2]
        member = family.program.at_values(
            {site: jnp.where(owners[site] == part, own[other], own[base]) for site, own in values.items()}
        )
        return terms.log_likelihood(
            terms.laws(family.layout, member._replace(probs=tables(family.layout, member)[0])), history
        )

    return lax.map(one, jnp.arange(4 * len(extremes))).reshape(-1, 2, 2)


def _sways_policy(family: Family, values: Any, owners: Any, groups: list[list[Any]]) -> Any:
    """Tell for each group of parts whether taking it from another draw ever makes a draw's policy a worse one."""
    changed = {
        site: np.concatenate(
            [own, *(np.where(np.isin(owners[site], group), np.roll(own, 1, axis=0), own) for group in groups)]
        )
        for site, own in values.items()
    }
    try:
        plans = Members(family, changed, _DRAWS * (1 + len(groups))).plans()
    except TSMDPError:  # No decision can be made, and whoever asks for one is told why.
        return [False] * len(groups)
    first = picked(plans.policy, np.arange(len(plans.policy)) % _DRAWS)
    holds = np.take_along_axis(plans.optimal, first[..., None], axis=-1)[..., 0] | family.layout.terminal
    return ~holds.reshape(1 + len(groups), -1)[1:].all(axis=1)

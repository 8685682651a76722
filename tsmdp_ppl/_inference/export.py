"""A posterior as ArviZ's groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._base.version import VERSION
from tsmdp_ppl._drivers.results import count_coords, count_dims
from tsmdp_ppl._inference import loo
from tsmdp_ppl._inference.arviz_bridge import untied
from tsmdp_ppl._inference.predictive import observed_log_chances, row_probs
from tsmdp_ppl._inference.sampling import Draws
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import prior_draws

POSTERIOR_FORMAT = 1


def groups(
    mdp: ParametricMDP,
    counts: np.ndarray,
    draws: Draws,
    seed: int,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
) -> dict[str, xr.Dataset]:
    shape, layout, rng = draws.picks.shape, mdp._layout, np.random.default_rng([seed, 1])
    for site, names in dims.items():
        if site not in mdp.sites:
            raise unknown("latent site", site, mdp.sites)
        if isinstance(names, str) or len(names) != len(mdp.sites[site]):
            raise TSMDPError(f"dims[{site!r}] must list a name for each axis of shape {mdp.sites[site]}")
    labels = count_coords(layout) | dict(coords)

    def group(variables: dict[str, tuple[Sequence[str], Any]]) -> xr.Dataset:
        attributes = {
            "inference_library": "tsmdp_ppl",
            "inference_library_version": VERSION,
            "model": mdp.name,
        }
        data = xr.Dataset(variables, attrs=attributes | {"tsmdp_posterior_format": POSTERIOR_FORMAT})
        return data.assign_coords(
            {dim: labels.get(str(dim), np.arange(size)) for dim, size in data.sizes.items()}
        )

    def by_draw(arrays: Mapping[str, np.ndarray], axes: Mapping[str, Sequence[str]]) -> xr.Dataset:
        return group(
            {
                name: (
                    ("chain", "draw", *axes.get(name, [f"{name}_dim_{i}" for i in range(array.ndim - 2)])),
                    array,
                )
                for name, array in arrays.items()
            }
        )

    values, visited = draws.taken(draws.picks.ravel()), counts.any(axis=-1)
    replicated = np.zeros((draws.picks.size, *layout.shape), dtype=np.int64)
    probs = row_probs(mdp, values, draws.picks.size, visited)
    replicated[:, visited] = rng.multinomial(counts[visited].sum(axis=-1), probs)
    successors = {"next_state": labels["next_state"]}
    found = {
        "posterior": by_draw(draws.taken(draws.picks), dims),
        "sample_stats": by_draw(draws.stats, {}),
        "observed_data": group({"J": (count_dims(layout), counts.copy())}).assign_coords(successors),
        "posterior_predictive": by_draw(
            {"J": replicated.reshape(shape + layout.shape)}, {"J": count_dims(layout)}
        ).assign_coords(successors),
    }
    if counts.any():
        log_chances, repeats = observed_log_chances(mdp, values, draws.picks.size, counts)
        by_fold = untied(loo.folds(repeats) @ log_chances).T.reshape(*shape, -1)
        found["log_likelihood"] = by_draw({"J": by_fold}, {"J": ["fold"]})
    if (prior := _prior(mdp, draws.picks.size, seed, rng)) is not None:
        found["prior"] = by_draw({site: column[None] for site, column in prior.items()}, dims)
    return found


def _prior(
    mdp: ParametricMDP, size: int, seed: int, rng: np.random.Generator
) -> dict[str, np.ndarray] | None:
    if mdp._grids:
        index = rng.choice(len(mdp._finite.log_prior), size, p=np.exp(mdp._finite.log_prior))
        return {site: column[index] for site, column in mdp._finite.values.items()}
    return prior_draws(mdp._program, size, seed) if mdp._program.drawable else None

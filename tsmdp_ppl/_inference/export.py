"""A posterior as ArviZ's groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._inference import loo
from tsmdp_ppl._inference.predictive import (
    derived_values,
    distinct_transitions,
    observed_log_probs,
    row_probs,
)
from tsmdp_ppl._io.runs_file import count_coords, count_dims
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.outcomes import slot_coords
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import prior_draws
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._results.arviz_bridge import untied
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import variable_names
from tsmdp_ppl._util.version import VERSION

POSTERIOR_FORMAT = 1


def groups(
    family: Family,
    history: History,
    draws: Draws,
    samples: Mapping[str, np.ndarray],
    seed: int,
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
    by: str,
) -> dict[str, xr.Dataset]:
    shape, layout, rng = draws.picks.shape, family.layout, np.random.default_rng([seed, 1])
    counts = np.asarray(history.counts)
    for site, names in dims.items():
        if site not in samples:
            raise unknown("latent site", site, samples)
        if isinstance(names, str) or len(names) != samples[site].ndim - 2:
            raise TSMDPError(
                f"dims[{site!r}] must list a name for each axis of shape {samples[site].shape[2:]}"
            )
    labels = count_coords(layout) | dict(coords)

    def group(variables: dict[str, tuple[Sequence[str], Any]]) -> xr.Dataset:
        attributes = {
            "inference_library": "tsmdp_ppl",
            "inference_library_version": VERSION,
            "model": family.name,
        }
        data = xr.Dataset(variables, attrs=attributes | {"tsmdp_posterior_format": POSTERIOR_FORMAT})
        return data.assign_coords(
            {dim: labels.get(str(dim), np.arange(size)) for dim, size in data.sizes.items()}
        )

    def by_draw(arrays: Mapping[str, np.ndarray], axes: Mapping[str, Sequence[str]]) -> xr.Dataset:
        def axes_of(site: str, name: str) -> Sequence[str]:
            return axes.get(site, [f"{name}_dim_{axis}" for axis in range(arrays[site].ndim - 2)])

        # A variable with the name of an axis would be taken for its labels.
        names = variable_names(
            arrays, ["chain", "draw", *(axis for site in arrays for axis in axes_of(site, site))]
        )
        return group(
            {names[site]: (("chain", "draw", *axes_of(site, names[site])), arrays[site]) for site in arrays}
        )

    values, size, visited = draws.taken(draws.picks.ravel()), draws.picks.size, counts.any(axis=-1)
    log_priors = map_members(family, _log_priors, values, size)
    found = {
        "posterior": by_draw(samples, dims),
        "sample_stats": by_draw(draws.stats, {}),
        "log_prior": by_draw(
            {site: np.reshape(np.array(terms), shape) for site, terms in log_priors.items()}, {}
        ),
    }
    if counts.any() or history.spans is not None:
        log_probs, repeats = observed_log_probs(family, values, size, history)
        folds = loo.folds(repeats)
        found["log_likelihood"] = by_draw(
            {"J": untied(folds @ log_probs).T.reshape(*shape, -1)}, {"J": ["fold"]}
        )
    probs = row_probs(family, values, size, visited)
    axes: tuple[str, ...]
    if by == "fold":
        if not counts.any() or history.spans is not None:
            raise TSMDPError('by="fold" needs at least one transition, and all must be whole single steps')
        axes, extra, (observed, replicated) = ("fold",), {}, _by_fold(family, counts, probs, folds, rng)
    else:
        axes, extra, observed = (
            count_dims(layout),
            {name: labels[name] for name in slot_coords(layout)},
            counts.copy(),
        )
        replicated = np.zeros((size, *layout.shape), dtype=np.int64)
        replicated[:, visited] = rng.multinomial(counts[visited].sum(axis=-1), probs)
    found["observed_data"] = group({"J": (axes, observed)} | _span_columns(history)).assign_coords(extra)
    if history.spans is not None:
        found["observed_data"]["J"].attrs["beside_spans"] = 1
    if history.times is not None:
        found["constant_data"] = group({"T": (("state", "action"), history.times)})
    replicas = {"J": replicated.reshape(shape + observed.shape)}
    found["posterior_predictive"] = by_draw(replicas, {"J": axes}).assign_coords(extra)
    if (prior := _prior(family, size, seed, rng)) is not None:
        prior |= (
            derived_values(family, prior, size) if samples.keys() >= family.program.derived.keys() else {}
        )
        found["prior"] = by_draw({site: column[None] for site, column in prior.items()}, dims)
    return found


def _span_columns(history: History) -> dict[str, tuple[Sequence[str], Any]]:
    if history.spans is None:
        return {}
    columns = {
        name: column * 1
        for name, column in history.spans.listed._asdict().items()
        if column.size and name != "since"
    }
    found = {
        f"span_{name}": (("span", "observed")[: column.ndim], column) for name, column in columns.items()
    }
    return found | {"span_watched": (("state",), history.spans.watched * 1)}


def _log_priors(layout: Layout, member: Member) -> Any:
    return member.log_probs


def _by_fold(
    family: Family, counts: np.ndarray, probs: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each fold's next states, `[F]`, and its replicas from the same rows under `probs`, `[N, F]`."""
    (rows, slots), successors = (
        distinct_transitions(family, counts),
        family.layout.next_states[counts.any(axis=-1)],
    )
    replicas = []
    for fold in folds:
        visits = np.bincount(rows, fold, len(successors)).astype(np.int64)
        drawn = rng.multinomial(visits[visits > 0], probs[:, visits > 0])
        replicas.append(np.sum(drawn * successors[visits > 0], axis=(1, 2)))
    # As floats, since ArviZ 0.23 would smooth whole numbers along the folds, as if they were a curve.
    # Uniform noise breaks the ties instead, which makes a discrete PIT uniform.
    observed, replicated = folds @ successors[rows, slots], np.stack(replicas, axis=1)
    return observed + rng.uniform(-0.5, 0.5, observed.shape), replicated + rng.uniform(
        -0.5, 0.5, replicated.shape
    )


def _prior(family: Family, size: int, seed: int, rng: np.random.Generator) -> dict[str, np.ndarray] | None:
    if family.draws_by_enumeration:
        index = rng.choice(len(family.finite.log_prior), size, p=np.exp(family.finite.log_prior))
        return {site: column[index] for site, column in family.finite.values.items()}
    return prior_draws(family.program, size, seed)[0] if family.program.drawable else None

"""Which sampler a family gets."""

from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._model.family import ParametricMDP

SAMPLERS = ("auto", "exact", "nuts")


def resolve_sampler(mdp: ParametricMDP, sampler: str) -> str:
    """`"exact"` or `"nuts"`."""
    if sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    if sampler == "exact" and not mdp.is_finite:
        raise TSMDPError(
            f"the exact sampler needs a finite family, and {mdp._infinite_sites()[0]!r} has infinitely many "
            "values; put it on a grid, or use NUTS"
        )
    if sampler == "nuts" and mdp._grids:
        raise TSMDPError(
            "NUTS cannot sample a family on a grid; leave out the grid, or use the exact sampler"
        )
    return "exact" if mdp.is_finite and sampler != "nuts" else "nuts"

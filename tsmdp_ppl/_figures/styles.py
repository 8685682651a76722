"""How series are told apart, in print as well as in colour, and how they are named."""

from typing import Any

_DASHES, _MARKERS = ("-", "--", ":", "-."), "os^DvPX<>ph"
# For the legend of a plot that leaves no corner free.
ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4, "frameon": False}


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def line_style(number: int) -> dict[str, Any]:
    """Return the dashes and the marker of a series. The pair repeats only after 44."""
    return {"linestyle": _DASHES[number % len(_DASHES)], "marker": marker(number), "markersize": 4}


def legend(ax: Any, handles: list[Any], labels: list[str], **style: Any) -> None:
    # Handed over explicitly, and not parsed, so that "_first" and "$5 a step" appear as written.
    for text in ax.legend(handles, labels, **style).get_texts():
        text.set_parse_math(False)

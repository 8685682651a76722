"""Results as text or JSON."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tsmdp_ppl._layout.criteria import criterion_record
from tsmdp_ppl._parametric import ParametricMDP
from tsmdp_ppl._util.errors import TSMDPWarning


def described(mdp: ParametricMDP) -> dict[str, Any]:
    """The model's name, and its criterion if it has one."""
    return {"model": mdp.name} | ({"criterion": criterion_record(mdp.criterion)} if mdp.criterion else {})


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """The library's warnings inside the block. Each is shown as usual, but only once."""
    noted: list[str] = []
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any) -> None:
        if str(message) not in noted:
            noted.extend([str(message)] * issubclass(category, TSMDPWarning))
            show(message, category, *place)

    with warnings.catch_warnings():
        warnings.showwarning = note  # type: ignore[assignment]
        yield noted


def print_json(value: Any) -> None:
    print(as_json(value))


def as_json(value: Any) -> str:
    """Strict JSON: NaN becomes null, and an infinity the text "inf" or "-inf"."""

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            item = item.tolist()
        if isinstance(item, Mapping):
            return {str(key): plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)
        return item

    return json.dumps(plain(value), indent=2)

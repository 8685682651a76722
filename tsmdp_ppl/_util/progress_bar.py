"""Showing that code is being compiled, and how far a run has come."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_FIRST_LINE, _BETWEEN_LINES, _LONG_RUN = 5, 60, 600  # seconds
_COMPILING = "compiling, which takes a few seconds the first time"


@contextlib.contextmanager
def compiling(shown: bool | None) -> Iterator[None]:
    """A line that is gone afterwards. By default it is shown in a terminal or a notebook."""
    if shown is None and "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        line = sys.modules["IPython.display"].display({"text/plain": _COMPILING}, raw=True, display_id=True)
        try:
            yield
        finally:
            line.update({"text/plain": ""}, raw=True)
    elif sys.stderr.isatty() if shown is None else shown:
        with tqdm(bar_format=_COMPILING, leave=False):
            yield
    else:
        yield


def progress_bar(total: int, shown: bool | None, unit: str = "steps", delay: float = 0) -> tqdm:
    """By default a bar in a terminal or a notebook after `delay` seconds, and elsewhere a line a minute if the end is
    far off.
    """
    style = {"total": total, "unit": f" {unit}", "unit_scale": True, "leave": False}
    if shown is None and not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return _Logged(**style)
    return tqdm(**style, disable=shown is not None and not shown, delay=0 if shown else delay)


class _Logged(tqdm):
    _due: float = 0

    def display(self, msg: str | None = None, pos: Any = None) -> bool:
        elapsed = self.format_dict["elapsed"]
        if (
            msg is None
            and elapsed >= max(self._due, _FIRST_LINE)
            and elapsed * (self.total - self.n) > _LONG_RUN * self.n
        ):
            self._due = elapsed + _BETWEEN_LINES
            print(f"tsmdp: {self}", file=sys.stderr, flush=True)
        return False

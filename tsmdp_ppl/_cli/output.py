"""Printing, and the --out folder."""

import argparse
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.files import replacing


def add_out(parser: argparse.ArgumentParser, files: Sequence[str], default: str = "") -> None:
    parser.add_argument("--out", type=Path, metavar="FOLDER", help=f"write {', '.join(files)} there{default}")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace those files if the folder is in use"
    )


def check_out(arguments: argparse.Namespace) -> None:
    """Refuse an unusable --out before any work is done."""
    out = arguments.out
    if out is None:
        return
    nearest = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise TSMDPError(f"--out needs a folder, and {nearest} is not one")
    if not os.access(nearest, os.W_OK):
        raise TSMDPError(f"--out cannot be written: no permission for {nearest}")
    if nearest == out and any(out.iterdir()) and not arguments.overwrite:
        raise TSMDPError(f"{out} already exists and is not empty; choose another --out, or add --overwrite")


def write_out(arguments: argparse.Namespace, writers: Mapping[str, Callable[[Path], object]]) -> None:
    # Again, because another command may have filled the folder while this one ran.
    check_out(arguments)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, write in writers.items():
        with replacing(arguments.out / name) as path:
            write(path)
    if not arguments.json:
        print(f"\nwrote {', '.join(writers)} to {arguments.out}")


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


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column is aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        print("  ".join([label.ljust(widths[0]), *aligned]))


def print_comparison(table: Any, label: str) -> None:
    """The table from `compare`."""

    def interval(row: Any, name: str) -> str:
        return f"{row[name]:,.1f} [{row[f'{name}_low']:,.1f}, {row[f'{name}_high']:,.1f}]"

    for task, rows in table.groupby("task", sort=False):
        lines = [[task, "seeds", f"{label} [95%]", f"less {rows['baseline'].iloc[0]}, paired"]]
        for row in rows.to_dict("records"):
            paired = "" if row["learner"] == row["baseline"] else interval(row, "difference")
            lines.append([f"  {row['learner']}", str(row["seeds"]), interval(row, "mean"), paired])
        print_table(lines)


def figure(panels: int, title: str) -> tuple[Any, Any]:
    """A figure that needs no display, and its row of axes."""
    from matplotlib.figure import Figure

    made = Figure(figsize=(4 * panels, 4), dpi=130, layout="constrained")
    made.suptitle(title, parse_math=False, wrap=True)
    return made, made.subplots(1, panels)


def save_with_one_legend(made: Any, path: Path) -> None:
    """The panels show the same learners, so one legend below them serves all, and hides no curve."""
    legend = made.axes[0].get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    for ax in made.axes:
        ax.get_legend().remove()
    shared = made.legend(
        legend.legend_handles, labels, loc="outside lower center", ncols=len(made.axes), frameon=False
    )
    for text in shared.get_texts():
        text.set_parse_math(False)
    made.savefig(path)

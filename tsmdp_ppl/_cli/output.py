"""The --out folder, and the figures that go in it."""

import argparse
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tsmdp_ppl._util import folders
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path


def add_out(parser: argparse.ArgumentParser, files: Sequence[str], default: str = "") -> None:
    parser.add_argument(
        "--out", type=as_path, metavar="FOLDER", help=f"write {', '.join(files)} there{default}"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace those files if the folder is in use"
    )
    parser.set_defaults(files=files)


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
    if nearest == out and folders.contents(out) and not arguments.overwrite:
        raise TSMDPError(f"{out} already exists and is not empty; choose another --out, or add --overwrite")
    folders.require_replaceable(out, arguments.files)


def write_out(
    arguments: argparse.Namespace,
    writers: Mapping[str, Callable[[Path], object]],
    outdated: Iterable[str] = (),
) -> None:
    """Write all these files and remove the `outdated` ones, or leave the folder as it was."""
    with folders.sole_writer(arguments.out):
        # Again, because another command may have filled the folder while this one ran.
        check_out(arguments)
        folders.replace_files(arguments.out, writers, outdated)
    if not arguments.json:
        print(f"\nwrote {', '.join(writers)} to {arguments.out}")


def figure(panels: int, title: str) -> tuple[Any, Any]:
    """A figure that needs no display, and its row of axes."""
    from matplotlib.figure import Figure

    made = Figure(figsize=(4 * panels, 4), dpi=130, layout="constrained")
    # Matplotlib's own wrapping reads text between dollar signs as mathematics, whatever parse_math says.
    made.suptitle(textwrap.fill(title, 42 * panels), parse_math=False)
    return made, made.subplots(1, panels)


def save_with_one_legend(made: Any, path: Path) -> None:
    """The panels show the same learners, so one legend below them serves all, and hides no curve."""
    import matplotlib

    legend = made.axes[0].get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    for ax in made.axes:
        ax.get_legend().remove()
    shared = made.legend(
        legend.legend_handles,
        labels,
        loc="outside lower center",
        ncols=len(made.axes),
        frameon=False,
        handlelength=3,
    )
    for text in shared.get_texts():
        text.set_parse_math(False)
    # Many journals refuse the Type 3 fonts that Matplotlib puts in a PDF by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        made.savefig(path)

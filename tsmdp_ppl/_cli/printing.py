"""Results as text or JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any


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

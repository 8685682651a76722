"""A column of numbers, as people write them. The whole column decides which mark is the decimal one."""

import contextlib
import re
import unicodedata

import numpy as np

from tsmdp_ppl._io.logs.table import BadCells

_CURRENCY = re.compile(
    r"[$€£¥₹₽₩]|\b(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr)\b", re.IGNORECASE
)
_GROUPS = r"[1-9][0-9]{{0,2}}(?:(?:{0}[0-9]{{3}})+|(?:[ '\u2019][0-9]{{3}})+)"
_SPELLING = r"[+-]?(?:" + _GROUPS + r"|[0-9]+|(?={1}[0-9]))(?:{1}[0-9]*)?"
_WITH_POINT, _WITH_COMMA = (
    re.compile(_SPELLING.format(*marks) + r"(?:[eE][+-]?[0-9]+)?") for marks in ((",", r"\."), (r"\.", ","))
)
_FOR_POINT, _FOR_COMMA = str.maketrans("", "", ", '\u2019"), str.maketrans(",", ".", ". '\u2019")


def number_readings(text: str) -> tuple[float, float]:
    """Return the number that a cell is with a decimal point, and with a decimal comma. NaN says that it is none."""
    bare = unicodedata.normalize("NFKC", _CURRENCY.sub("", text)).replace("\u2212", "-").strip()
    # Accountants put a negative amount in brackets, or its minus after it.
    if bare.endswith("-") or bare[:1] + bare[-1:] == "()":
        bare = "-" + bare[:-1].removeprefix("(").strip()
    bare = bare.replace("- ", "-")
    return (
        float(bare.translate(_FOR_POINT)) if _WITH_POINT.fullmatch(bare) else np.nan,
        float(bare.translate(_FOR_COMMA)) if _WITH_COMMA.fullmatch(bare) else np.nan,
    )


def amounts(texts: np.ndarray, *, decimal_point: bool) -> np.ndarray:
    """Floats. With `decimal_point`, 1.234 is taken as a decimal unless another cell shows that it is not."""
    if decimal_point or not all(_WITH_COMMA.fullmatch(text) for text in texts):
        with contextlib.suppress(ValueError):
            if np.isfinite(found := texts.astype(float)).all():
                return found
    if len(signs := list(dict.fromkeys(_CURRENCY.findall("\n".join(texts).upper())))) > 1:
        raise BadCells(
            [text for text in texts if signs[1] in text.upper()],
            f"other rows are in {signs[0]}; use one currency",
        )
    point, comma = np.isfinite(both := np.array(list(map(number_readings, texts))).reshape(-1, 2).T)
    if not (point | comma).all():
        raise BadCells(texts[~(point | comma)], "it must be a plain number")
    if not (point.all() or comma.all()):
        odd, above = (point, comma) if point.argmin() > comma.argmin() else (comma, point)
        raise BadCells(texts[~odd], f"its decimal mark is not that of {texts[above.argmin()]!r} above it")
    doubtful = [text for text in texts[both[0] != both[1]] if "," in text or not decimal_point]
    if point.all() and comma.all() and doubtful:
        raise BadCells(doubtful, "its mark could be for thousands or decimals; write it as 1234 or 1.2340")
    return both[0] if point.all() else both[1]

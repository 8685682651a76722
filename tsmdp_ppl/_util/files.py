"""Writing files so that a crash never leaves half of one."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from tsmdp_ppl._util.errors import TSMDPError


def as_path(path: str | os.PathLike[str]) -> Path:
    """A user's path, in which `~` is the home folder."""
    if not isinstance(path, str | os.PathLike):
        raise TSMDPError(f"a path must be text or a pathlib.Path, not {path!r:.60}")
    return Path(os.path.expanduser(path))


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` only once it is complete and on disk."""
    final = Path(os.path.realpath(as_path(path)))
    temporary = final.with_name(f".{final.stem}.{secrets.token_hex(4)}.partial{final.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if final.exists():
            temporary.chmod(final.stat().st_mode)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


def require_format(source: object, version: object, latest: int) -> None:
    if version not in range(1, latest + 1):
        raise TSMDPError(
            f"{source} has format version {version}, and this tsmdp_ppl reads up to {latest}; upgrade to read it"
        )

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
        with naming_failures(path):
            yield temporary
            finish(temporary, final)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    try:
        temporary.replace(final)
    except OSError as error:
        raise not_replaced(path, error, temporary) from None


def finish(written: Path, final: Path) -> None:
    """See that a file is on disk, and give it the permissions of the one that it will replace."""
    with written.open("rb+") as file:
        os.fsync(file.fileno())
    if final.exists():
        written.chmod(final.stat().st_mode)


@contextlib.contextmanager
def naming_failures(path: object) -> Iterator[None]:
    """Have a failed write name the user's path, and not a temporary one or none."""
    try:
        yield
    except OSError as error:
        raise _like(
            error, f"{path} could not be written ({error.strerror or error}); nothing was replaced"
        ) from None


def not_replaced(what: object, error: OSError, kept: Path) -> OSError:
    """The error for finished output that could not take the old one's place."""
    return _like(
        error,
        f"{what} could not be replaced ({error.strerror or error}), as happens while another program has a file "
        f"open; the finished output is in {kept}",
    )


def _like(error: OSError, message: str) -> OSError:
    """An error of the same class and number, whose text is `message` alone."""
    like = type(error)(message)
    like.errno = error.errno
    return like


def require_format(source: object, version: object, latest: int) -> None:
    if version not in range(1, latest + 1):
        raise TSMDPError(
            f"{source} has format version {version}, and this tsmdp_ppl reads up to {latest}; upgrade to read it"
        )

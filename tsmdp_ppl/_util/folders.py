"""Replacing several files of a folder at one stroke, while the folder and its other files stay where they are.

The new files are written in `new`, in a hidden working folder, and the old ones get a second name in `old`. Each
file of the folder then becomes a symbolic link through the link `current`, so one rename of `current` from `old` to
`new` changes them all. Last, the files take the places of their links. So a kill at any moment leaves all the old
files or all the new ones, and the next write clears up.

Where there are no symbolic links, all the old files are moved to `old` before any new one is moved in. A kill can
then leave some of one set in the working folder, but never an old file beside a new one.
"""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import filelock

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import finish, naming_failures, not_replaced

_WORK, _LOCK = ".tsmdp-writing", ".tsmdp-lock"


def contents(folder: Path) -> list[str]:
    """The names in a folder, but for what a killed write left that holds no result."""
    return [
        path.name
        for path in folder.iterdir()
        if path.name not in (_WORK, _LOCK) and (path.exists() or not _is_our_link(path))
    ]


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse names that stand for something other than a plain file."""
    for path in (folder / name for name in names):
        if path.is_dir() or (path.is_symlink() and not _is_our_link(path)):
            raise TSMDPError(
                f"{path} is a {'link' if path.is_symlink() else 'folder'}, so it cannot be replaced together with "
                "the other results; move it, or choose another folder"
            )


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make the folder, wait for any other process that writes results there, and clear up after a killed one."""
    with contextlib.ExitStack() as stack:
        with naming_failures(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(NotImplementedError):  # some network file systems have no locks
                stack.enter_context(filelock.FileLock(folder / _LOCK))
        stack.callback(_discard, folder / _LOCK)
        _settle(folder)
        yield


def replace_files(
    folder: Path, writers: Mapping[str, Callable[[Path], object]], outdated: Iterable[str] = ()
) -> None:
    """Write a file with each of `writers` and remove the `outdated` ones, all or none. Call it as `sole_writer`."""
    names, new = list(dict.fromkeys([*writers, *outdated])), folder / _WORK / "new"
    require_replaceable(folder, names)
    try:
        for name, write in writers.items():
            with naming_failures(folder / name):
                new.mkdir(parents=True, exist_ok=True)
                write(new / name)
                finish(new / name, folder / name)
        try:
            _switch(folder, names)
        except OSError as error:
            kept = new.rename(folder / f"new-results-{secrets.token_hex(4)}")
            raise not_replaced(f"the results in {folder}", error, kept) from None
    finally:
        _settle(folder)


def _switch(folder: Path, names: list[str]) -> None:
    """Make the new files the current ones, by the last operation here."""
    work = folder / _WORK
    old, current = work / "old", work / "current"
    present = [name for name in names if (folder / name).exists()]
    old.mkdir()
    if os.name == "posix":
        with contextlib.suppress(OSError):
            current.symlink_to("old")
    if not current.is_symlink():
        for name in present:
            (folder / name).replace(old / name)
        current.touch()
        return

    def point(link: Path, target: str) -> None:
        (work / "link").symlink_to(target)
        (work / "link").replace(link)

    for name in present:
        try:
            os.link(folder / name, old / name)
        except OSError:  # another user's file, or no hard links
            shutil.copy2(folder / name, old / name)
    for name in names:
        point(folder / name, f"{_WORK}/current/{name}")
    point(current, "new")


def _settle(folder: Path) -> None:
    """Move the current files, whether old or new, to their places, and remove the working folder."""
    work = folder / _WORK
    if not work.exists():
        return
    current, old = work / "current", work / "old"
    source = work / "new" if os.path.lexists(current) and current.resolve() != old.resolve() else old
    for file in list(source.glob("*")):
        place = folder / file.name
        if _is_our_link(place) or not os.path.lexists(place):
            try:
                file.replace(place)
            except OSError as error:
                raise OSError(
                    error.errno, f"{place} could not be put in place ({error.strerror}); it is in {source}"
                ) from None
    for link in filter(_is_our_link, list(folder.iterdir())):
        link.unlink()
    # First, since without `current` these would be taken for the current files.
    if old.exists():
        shutil.rmtree(old)
    shutil.rmtree(work)


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink() == Path(_WORK, "current", path.name)


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows refuses, and there filelock removes it
        path.unlink()

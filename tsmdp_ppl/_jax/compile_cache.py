"""Compiled code kept on disk, and fused loops. Both are settings of the whole process."""

import contextlib
import os
from pathlib import Path

import filelock
import jax
from jax.experimental.compilation_cache import compilation_cache

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path

# Compiles each small loop as one kernel. JAX 0.10 otherwise schedules its operations one by one.
FUSED_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
MAX_BYTES = 2**27  # JAX looks at every entry whenever it adds one, so a larger cache would slow compiling


def use_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled code on disk, so that later processes need not compile it again, and fuse small loops.

    Both are settings of JAX for the whole process. Loops are fused only if JAX has not computed anything yet,
    and XLA_FLAGS does not name a file of flags. Damaged entries are removed, and JAX keeps the folder to 128 MiB, or
    to `jax_compilation_cache_max_size` if you have set that.

    Args:
        folder: the default is tsmdp_ppl in XDG_CACHE_HOME or ~/.cache. If JAX_COMPILATION_CACHE_DIR is set, the
            default is that folder, which is left to JAX and your own settings.
            What is in it is run as code, so it should not be a folder that others can write to.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    # XLA takes a value that does not begin with a dash for the name of a file.
    if flags[:1] in ("", "-") and "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {FUSED_LOOPS}".strip()
    if folder is not None or "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
            path = Path(home, "tsmdp_ppl").expanduser() if folder is None else as_path(folder)
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _repair(path)
        except (OSError, RuntimeError) as error:
            raise TSMDPError(f"the folder for compiled code cannot be used: {error}") from None
        if jax.config.values["jax_compilation_cache_max_size"] == -1:
            jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(str(path.absolute()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _repair(folder: Path) -> None:
    """Remove the damaged entries, which JAX never replaces, among those changed or read since the last call."""
    stamp, suspects = folder / "checked", []
    with filelock.FileLock(folder / ".lockfile", timeout=10):  # JAX's own lock
        checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
        stamp.touch()
        for entry in folder.glob(f"*-{'[0-9a-f]' * 64}-cache"):
            # JAX notes each use in this file. JAX 0.10 stores nothing more once an entry lacks it.
            used = entry.with_name(entry.name.removesuffix("cache") + "atime")
            if not used.exists():
                used.touch()
                os.utime(used, (0, 0))
            status = entry.stat()
            if max(status.st_mtime_ns, status.st_ctime_ns, used.stat().st_mtime_ns) >= checked:
                suspects.append(entry)
    for entry in suspects:
        with contextlib.suppress(FileNotFoundError):  # another process has removed it
            if not _is_whole(entry.read_bytes()):
                entry.unlink()


def _is_whole(entry: bytes) -> bool:
    # Which compressor JAX uses depends on what is installed, and it has no public reader.
    from jax._src.compilation_cache import decompress_executable

    try:
        return bool(decompress_executable(entry))
    except Exception:
        return False

"""Compiled code kept on disk, and fused loops. Both are settings of the whole process."""

import contextlib
import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path

# Compiles each small loop as one kernel. JAX 0.10 otherwise schedules its operations one by one.
FUSED_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
MAX_BYTES = 2**30


def use_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled code on disk, so that later processes need not compile it again, and fuse small loops.

    Both are settings of JAX for the whole process. Loops are fused only if JAX has not computed anything yet.

    Args:
        folder: the default is JAX_COMPILATION_CACHE_DIR, or else tsmdp_ppl in XDG_CACHE_HOME or ~/.cache.
            What is in it is run as code, so it should not be a folder that others can write to.
    """
    if "xla_backend_extra_options" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {FUSED_LOOPS}".strip()
    if folder is not None or "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
            path = Path(home, "tsmdp_ppl").expanduser() if folder is None else as_path(folder)
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            tidy(path)
        except (OSError, RuntimeError) as error:
            raise TSMDPError(f"the folder for compiled code cannot be used: {error}") from None
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(str(path.absolute()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def tidy(folder: Path) -> None:
    """Remove the entries that were cut short, which JAX never replaces, and the least used beyond `MAX_BYTES`."""
    stamp, entries = folder / "checked", []
    checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
    stamp.touch()
    for path in folder.glob(f"*-{'[0-9a-f]' * 64}-cache"):
        with contextlib.suppress(FileNotFoundError):  # another process is tidying too
            status = path.stat()
            if status.st_mtime_ns >= checked and not _is_whole(path.read_bytes()):
                path.unlink()
            else:
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MAX_BYTES:
            path.unlink(missing_ok=True)


def _is_whole(entry: bytes) -> bool:
    try:
        # Which compressor JAX uses depends on what is installed, and it has no public reader.
        from jax._src.compilation_cache import decompress_executable
    except ImportError:
        return True
    try:
        return bool(decompress_executable(entry))
    except Exception:
        return False

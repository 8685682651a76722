"""The memory and the cores that this process may use, inside a container or a batch job too."""

import contextlib
import ctypes
import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


@functools.cache
def memory() -> float:
    total = 16 * 2**30
    with contextlib.suppress(AttributeError, OSError, ValueError):
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([total, *(limit for (limit,) in limits)])


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([count, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def return_free_memory() -> None:
    """Hand the gaps in the heap back to the system. glibc would keep the hundreds of MiB that compiling leaves."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each one above it. Version 2 has no controller."""
    lines = []
    with contextlib.suppress(OSError):
        lines = (_ROOT / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (_ROOT / "sys/fs/cgroup" / controller / part for part in (own, *own.parents)):
                # A group may lack the file, or say "max".
                with contextlib.suppress(OSError, ValueError):
                    yield [int(word) for file in files for word in (group / file).read_text().split()]

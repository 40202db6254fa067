"""Refuse work that cannot fit in memory before it starts, and prepare the allocator."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import psutil

# Asking the system costs more than a small job does, and a small job always fits.
_ALWAYS_FITS = 16 * 2**20
_CGROUP = Path("/sys/fs/cgroup")


def require_memory(n_bytes: float, task: str, remedy: str) -> None:
    """Raise a MemoryError that names `task` and `remedy` unless `n_bytes` are free."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise MemoryError(
            f"{task} needs about {n_bytes / 1e9:.2f} GB of memory, but {free / 1e9:.2f} GB "
            f"are available. {remedy}"
        )


def available_memory() -> int:
    """Return the bytes left under the machine's, the container's and the process's limits."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                room.append(limit - taken)
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            try:
                room.append(int((_CGROUP / name).read_text()) - used.rss)
            except (OSError, ValueError):  # no such controller, or "max"
                continue
    return max(0, int(min(room)))


@cache
def warm_allocator() -> None:
    """Make glibc reuse temporary arrays, which it hands back to the system in a fresh process.

    It stops once it has seen a large block freed. The block is never touched, so it costs nothing.
    """
    np.empty(31 * 2**20, np.uint8)

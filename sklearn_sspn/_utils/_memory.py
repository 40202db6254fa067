"""Refuse work that cannot fit in memory before it starts."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

# Asking the system costs more than a small job does, and a small job always fits.
_ALWAYS_FITS = 16 * 2**20
_PROC = Path("/proc/self")
# By the type of mount: the files with a group's limit and usage, and the part of that usage which
# is only cache, and which the kernel frees before it kills anything.
_CGROUP_FILES = {
    "cgroup2": (
        "memory.max",
        "memory.current",
        {"active_file", "inactive_file", "slab_reclaimable"},
    ),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        {"total_active_file", "total_inactive_file"},
    ),
}


def require_memory(n_bytes: float, task: str, remedy: str) -> None:
    """Raise a MemoryError that names `task` and `remedy` unless `n_bytes` are free."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise MemoryError(
            f"{task} needs about {n_bytes / 1e9:.2f} GB of memory, but {free / 1e9:.2f} GB "
            f"are available. {remedy}"
        )


def available_memory() -> int:
    """Return the bytes left under the machine's, the control groups' and the process's limits."""
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                room.append(limit - taken)
        with suppress(OSError):  # a sandbox may hide /proc
            room += _room_in_groups(used.rss)
    return max(0, int(min(room)))


def _room_in_groups(own_bytes: int) -> Iterator[int]:
    """Yield what is left under each limit, which a group shares with all the groups below it."""
    for kind, folder in _groups():
        limit_file, usage_file, cache_keys = _CGROUP_FILES[kind]
        try:
            limit = int((folder / limit_file).read_text())
        except (OSError, ValueError):  # no such controller, or "max"
            continue
        used = own_bytes
        with suppress(OSError, ValueError):
            usage = int((folder / usage_file).read_text())
            lines = map(str.split, (folder / "memory.stat").read_text().splitlines())
            used = usage - sum(int(value) for key, value in lines if key in cache_keys)
        yield limit - used


def _groups() -> Iterator[tuple[str, Path]]:
    """Yield the type and the folder of this process's control groups and of their ancestors."""
    own = {}
    for line in (_PROC / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (_PROC / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind in own and (kind == "cgroup2" or "memory" in system.split()[-1].split(",")):
            # A container sees only its own part of the tree, which starts at `root`.
            root, folder = mount.split()[3:5]
            inside = own[kind].relative_to(root) if own[kind].is_relative_to(root) else ""
            group = PurePosixPath(inside)
            yield from ((kind, Path(folder, part)) for part in (group, *group.parents))


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which slows importing and compiling but finds little there."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def warm_allocator() -> None:
    """Make glibc reuse temporary arrays, which it hands back to the system in a fresh process.

    It stops once it has seen a large block freed. The block is never touched, so it costs nothing.
    Without it, the features of a small image take thousands of page faults, and a third longer.
    """
    np.empty(31 * 2**20, np.uint8)

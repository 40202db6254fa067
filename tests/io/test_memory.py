"""The memory guard under control groups, which are mocked as files."""

import sys

import pytest

from sklearn_sspn._utils import _memory, require_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
MB = 10**6
VERSIONS = {
    1: (
        "4:cpu,memory:",
        "cgroup cgroup rw,cpu,memory",
        "limit_in_bytes",
        "usage_in_bytes",
        "total_",
    ),
    2: ("0::", "cgroup2 cgroup2 rw", "max", "current", ""),
}


@pytest.fixture(params=VERSIONS)
def groups(request, tmp_path, monkeypatch):
    line, system, limit_name, usage_name, prefix = VERSIONS[request.param]
    monkeypatch.setattr(_memory, "_PROC", tmp_path)

    def groups(own, sizes, root="/"):
        """Give each folder its limit, usage and file cache, in megabytes."""
        (tmp_path / "cgroup").write_text(f"5:pids:/other\n{line}{own}\n")
        mounts = (
            f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {tmp_path}/fs rw shared:9 - {system}"
        )
        (tmp_path / "mountinfo").write_text(mounts)
        for name, (limit, usage, cache) in sizes.items():
            folder = tmp_path / "fs" / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"memory.{limit_name}").write_text(f"{limit * MB if limit else 'max'}\n")
            (folder / f"memory.{usage_name}").write_text(f"{usage * MB}\n")
            stat = (f"{prefix}{kind}_file {cache * MB // 2}\n" for kind in ("active", "inactive"))
            (folder / "memory.stat").write_text(f"shmem 5000000\n{''.join(stat)}")

    return groups


@pytest.mark.parametrize(
    ("own", "sizes", "root"),
    [
        ("/slurm/job/step", {"slurm/job": (500, 400, 0), "slurm/job/step": (None, 10, 0)}, "/"),
        ("/a/b", {"a": (900, 800, 0), "a/b": (500, 10, 0), "other": (20, 19, 0)}, "/"),
        ("/a", {"a": (500, 500, 100)}, "/"),
        ("/", {"": (500, 400, 0)}, "/"),
        ("/docker/1/sub", {"": (900, 500, 0), "sub": (300, 200, 0)}, "/docker/1"),
    ],
    ids=["ancestor", "busy neighbour", "cache", "container", "container without a namespace"],
)
def test_the_tightest_group_decides(groups, own, sizes, root):
    groups(own, sizes, root)
    require_memory(99 * MB, "This", "Do less.")
    with pytest.raises(MemoryError, match=r"This needs .* 0.10 GB are available. Do less."):
        require_memory(101 * MB, "This", "Do less.")


def test_without_groups_the_machine_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(_memory, "_PROC", tmp_path)
    require_memory(20 * MB, "This", "Do less.")
    with pytest.raises(MemoryError):
        require_memory(10**16, "This", "Do less.")

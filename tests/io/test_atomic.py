import os
import subprocess
import sys

import pytest

from sklearn_sspn._utils._files import atomic_write
from sklearn_sspn.io import load_images


def test_the_file_appears_only_at_the_end(tmp_path):
    path = tmp_path / "new" / ("a" * 250)
    with atomic_write(path) as temporary:
        temporary.write_text("whole")
        assert not path.exists()
    assert path.read_text() == "whole"
    assert list(path.parent.iterdir()) == [path]
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_an_interruption_keeps_the_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")

    def interrupted():
        with atomic_write(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="needs links and permission bits")
def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not a file"), atomic_write(tmp_path):
        pass


def test_a_dead_process_leaves_nothing_that_looks_like_an_image(tmp_path, save):
    path = save("a.png")
    before = path.read_bytes()
    script = (
        "import os, sys\n"
        "from sklearn_sspn._utils._files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as t: t.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert len(list(tmp_path.glob(".*.part"))) == 1
    assert path.read_bytes() == before
    assert load_images(tmp_path).names == ("a.png",)


@pytest.mark.parametrize("error", [OSError(28, "No space left"), OSError("No space left")])
def test_a_failed_write_names_the_file(tmp_path, error):
    with pytest.raises(OSError, match="No space left.*a.sspn'"), atomic_write(tmp_path / "a.sspn"):
        raise error

"""Kernels are cached, never stale, and work wherever the package is installed or sent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from joblib import parallel_config

from sklearn_sspn import SSPNSegmenter
from tests.features.painting import assert_same, scenes

ROOT = Path(__file__).parents[1]
FILES = {
    "__init__.py": "",
    "constants.py": "SCALE = 10",
    "deepest.py": "@kernel()\ndef one():\n    return 1",
    "inner.py": "from toy.deepest import one\n@kernel()\ndef two():\n    return one() + 1",
    "outer.py": "from toy.constants import SCALE\nfrom toy.inner import two\n"
    "@kernel()\ndef answer():\n    return SCALE * two() + 3",
}


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (tmp_path / "toy" / name).write_text(f"from sklearn_sspn._utils import kernel\n{text}\n")
    return tmp_path / "toy"


def python(*arguments, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    done = subprocess.run(
        [sys.executable, "-B", *arguments],
        cwd=cwd,
        env=environment | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def answer_and_cache_hits(toy, **variables):
    code = "from toy.outer import answer as f; print(f(), len(f.compiled.stats.cache_hits))"
    return tuple(map(int, python("-c", code, cwd=toy.parent, **variables).split()))


def test_an_upgrade_runs_no_stale_code(toy):
    assert answer_and_cache_hits(toy) == (23, 0)
    assert answer_and_cache_hits(toy) == (23, 1)
    for name, old, new, expected in [
        ("deepest.py", "return 1", "return 2", 33),
        ("constants.py", "10", "20", 63),
        ("outer.py", "+ 3", "+ 4", 64),
    ]:
        # Some installers give all files one date.
        before = (toy / name).stat()
        (toy / name).write_text((toy / name).read_text().replace(old, new))
        os.utime(toy / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert answer_and_cache_hits(toy) == (expected, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="its cache folder ignores HOME")
def test_a_read_only_installation(toy, tmp_path):
    # A file in a folder's place stops even root from writing there.
    (toy / "__pycache__").touch()
    (tmp_path / "locked").touch()
    for home, hits in ("locked", 0), ("home", 1):
        variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / home))
        assert answer_and_cache_hits(toy, **variables) == (23, 0)
        assert answer_and_cache_hits(toy, **variables) == (23, hits)


def test_a_kernel_that_both_python_and_a_kernel_call(toy):
    code = "from toy.outer import *; print(answer(), two(), answer())"
    for _ in "compiled", "cached":
        assert python("-c", code, cwd=toy.parent).split() == ["23", "2", "23"]


def test_an_untested_numba_takes_no_shortcuts(toy):
    code = (
        "from sklearn_sspn._utils import _numba as n; n._TESTED = (0, 0); "
        "del n._Compiler, n._load; "
        "from toy.outer import answer as f; print(f(), len(f.compiled.stats.cache_hits))"
    )
    for hits in "0", "1":
        assert python("-c", code, cwd=toy.parent).split() == ["23", hits]


def test_a_users_own_functions_compile_as_ever(toy):
    # They share Numba's own helpers, such as max, with the kernel that was compiled before.
    (toy / "clip.py").write_text(
        "from sklearn_sspn._utils import kernel\n@kernel()\ndef clip(x):\n    return max(x, 0.0)"
    )
    code = (
        "import gc, numba; from toy.clip import clip; clip(1.0); "
        "own = numba.cfunc('f8(f8)')(lambda x: max(x, 0.0) + clip(-x)); "
        "print(own.ctypes(-2.0), own.ctypes(3.0), gc.isenabled())"
    )
    for _ in "compiled", "cached":
        assert python("-c", code, cwd=toy.parent).split() == ["2.0", "3.0", "True"]


def test_the_features_kernels_stay_within_their_arrays():
    names = "features/test_filters", "features/test_maps", "pixel_model/test_perceptron"
    files = [f"tests/{name}.py" for name in names]
    python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *files, cwd=ROOT, NUMBA_BOUNDSCHECK="1")


@pytest.fixture(scope="module")
def fitted():
    X, y = scenes(4)
    model = SSPNSegmenter("flat", fit_weights=False, max_pixels=500, random_state=0).fit(X, y)
    X.flags.writeable = False
    expected = model.predict(X)
    return model.set_params(n_jobs=2), X, expected


def test_in_fresh_joblib_workers(fitted):
    model, X, expected = fitted
    with parallel_config("loky", max_nbytes=0):
        assert_same(model.predict(X), expected)


def test_in_a_fresh_dask_worker(fitted, tmp_path):
    from tests.test_parallel import local_cluster

    distributed = pytest.importorskip("distributed")
    model, X, expected = fitted
    with (
        local_cluster(distributed, tmp_path, n_workers=1, processes=True) as cluster,
        distributed.Client(cluster),
        parallel_config("dask"),
    ):
        assert_same(model.predict(X), expected)

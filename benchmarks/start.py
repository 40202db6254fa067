"""Time whole ``sspn`` commands: the first on a machine, which compiles, and the later ones.

Usage: python -m benchmarks.start --data DIR [--release DIR] [--parts NAME ...] [--rounds N]

``--release`` names a folder that holds another version's ``sklearn_sspn``, to run side by side.
Each version fits its default model to three street scenes, and predicts a fourth of 320x240 pixels.
Times are the processor's, with BLAS on one thread. Linux and macOS report them.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np


class Version:
    """A fresh installation of the package that is in `source`, in a folder of its own."""

    def __init__(self, name: str, source: Path, folder: Path) -> None:
        self.name, self.folder = name, folder
        leftovers = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source / "sklearn_sspn", folder / "sklearn_sspn", ignore=leftovers)
        compileall.compile_dir(folder, quiet=1)  # as pip does

    def forget(self) -> "Version":
        """Empty Numba's cache."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        return self

    def fit(self) -> float:
        return self.run("fit ../train --ignore 255 -o model.sspn --overwrite")

    def predict(self) -> float:
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        return self.run("predict model.sspn ../test -o results")

    def run(self, line: str) -> float:
        """Return the seconds that a command takes. Python finds the package in `folder` first."""
        variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        variables |= {"PYTHONPATH": str(self.folder), "NUMBA_CACHE_DIR": str(self.folder / "cache")}
        before = sum(os.times()[2:4])
        done = subprocess.run(
            [sys.executable, "-m", "sklearn_sspn", *line.split()],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(f"sspn {line} failed in {self.name}:\n{done.stderr}")
        return sum(os.times()[2:4]) - before


def compare(title: str, versions: list[Version], job: Callable[[Version], float], n: int) -> None:
    # The versions take turns, so that a change in the machine's speed meets them all.
    rounds = np.array([[job(version) for version in versions] for _ in range(n)])
    times = zip(versions, np.median(rounds, axis=0), strict=True)
    line = ", ".join(f"{version.name} {spent:.2f} s" for version, spent in times)
    if len(versions) > 1:
        shares = rounds[:, 0] / rounds[:, 1]
        line += f"; {np.median(shares):.0%} ({shares.min():.0%} to {shares.max():.0%})"
    print(f"{title}: {line}", flush=True)


def fit(versions: list[Version], n_rounds: int) -> None:
    compare("the first fit", versions, lambda version: version.forget().fit(), n_rounds)
    compare("a later fit", versions, Version.fit, n_rounds)


def predict(versions: list[Version], n_rounds: int) -> None:
    for version in versions:
        if not (version.folder / "model.sspn").exists():
            version.fit()
    compare("the first predict", versions, lambda version: version.forget().predict(), n_rounds)
    compare("a later predict", versions, Version.predict, 5 * n_rounds)


def usage(versions: list[Version], n_rounds: int) -> None:
    compare("--help", versions, lambda version: version.run("--help"), 5 * n_rounds)


PARTS = {part.__name__: part for part in (fit, predict, usage)}


def copy_first(source: Path, target: Path, count: int) -> None:
    target.mkdir(parents=True)
    for path in sorted(source.iterdir())[:count]:
        shutil.copy(path, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="how often each version compiles")
    arguments = parser.parse_args()
    sources = {"this version": Path(__file__).parents[1], "the release": arguments.release}
    scenes = arguments.data / "stanford"
    with tempfile.TemporaryDirectory() as scratch:
        for kind in "images", "masks":
            copy_first(scenes / "train" / kind, Path(scratch, "train", kind), 3)
        copy_first(scenes / "test" / "images", Path(scratch, "test"), 1)
        versions = [Version(name, s, Path(scratch, name)) for name, s in sources.items() if s]
        for name in arguments.parts:
            PARTS[name](versions, arguments.rounds)


if __name__ == "__main__":
    main()

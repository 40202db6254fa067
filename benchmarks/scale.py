"""Measure how time and memory grow with pixels, classes, objects, images and workers.

Usage: python -m benchmarks.scale --data DIR [--release DIR] [--parts NAME ...]

``--release`` names a folder that holds another version's ``sklearn_sspn``, to run side by side.
Peak memory is read as Linux reports it.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from joblib.externals.loky import get_reusable_executor
from PIL import Image
from scipy import ndimage

from benchmarks import tasks
from benchmarks.cases import load_cases
from sklearn_sspn import SSPNSegmenter, infer_sspn
from sklearn_sspn.io import load_folder, load_model
from sklearn_sspn.metrics import mean_iou


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def mean_times(job, inputs: list) -> np.ndarray:
    """Return the mean seconds that `job` takes on an input: in all, and outside the kernel."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_stime
    spent = sum(seconds(job, *arguments) for arguments in inputs)
    in_kernel = resource.getrusage(resource.RUSAGE_SELF).ru_stime - before
    return np.array([spent, spent - in_kernel]) / len(inputs)


def in_new_process(function, *arguments):
    """Run a function on its own, so that its peak memory can be told from this process's."""
    # A spawned process would start from this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def collage(arrays: list, rows: int, columns: int):
    """Lay out copies of equally large arrays, so that a large image is as hard as small ones."""
    cycle = [arrays[i % len(arrays)] for i in range(rows * columns)]
    return np.vstack([np.hstack(cycle[i : i + columns]) for i in range(0, len(cycle), columns)])


@dataclass
class Version:
    """The package in `folder`, run in new processes on one core, with a model of its own."""

    name: str
    folder: Path
    bench: "Bench"

    @cached_property
    def model(self) -> Path:
        """The default model, fitted on street scenes."""
        path = self.bench.scratch / f"{self.name} {self.bench.n_images}.sspn"
        if not path.exists():
            self.run("fit", path, self.bench.data / "stanford" / "train", self.bench.n_images)
        return path

    def predict(self, images: Path, n_jobs: int = 1, repeats: int = 1) -> dict:
        return self.run("predict", self.model, images, n_jobs, repeats)

    def run(self, *arguments) -> dict:
        variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        command = [sys.executable, Path(__file__).with_name("probe.py"), *map(str, arguments)]
        environment = os.environ | variables | {"PYTHONPATH": str(self.folder)}
        result = json.loads(subprocess.check_output(command, env=environment))
        if not Path(result["package"]).is_relative_to(self.folder):
            raise SystemExit(f"There is no sklearn_sspn in {self.folder}.")
        return result


class Bench:
    """What the parts share. The first of the `versions` is this one."""

    def __init__(self, data: Path, release: Path | None, scratch: Path, n_images: int) -> None:
        self.data, self.scratch, self.n_images = data, scratch, n_images
        folders = {"this version": Path(__file__).parents[1], "the release": release}
        self.versions = [Version(name, f.resolve(), self) for name, f in folders.items() if f]

    def model(self) -> SSPNSegmenter:
        return load_model(self.versions[0].model)

    def images(self, kind: str) -> Path:
        """Return a file with street scenes of 320x240 pixels, or with one of 24 megapixels."""
        cases = load_cases(self.data).cases
        images = [case.image for case in cases if case.image.shape == (240, 320, 3)]
        if kind == "collage":
            images = [collage(images, 17, 19)[:4000, :6000]]
        elif kind == "enlarged photograph":
            images = [Image.fromarray(images[0]).resize((6000, 4000), Image.Resampling.BICUBIC)]
        np.save(self.scratch / "images.npy", np.array(images))
        return self.scratch / "images.npy"


def small(bench: Bench) -> None:
    images = bench.images("scenes")
    # The versions take turns, so that a change in the machine's speed meets them all.
    rounds = [[v.predict(images, repeats=3)["cpu"] for v in bench.versions] for _ in range(3)]
    times = np.median(rounds, axis=0)
    for version, spent in zip(bench.versions, times, strict=True):
        ratio = f"{spent / times[0]:.1f} times ours"
        print(f"predict at 320x240, {version.name}: {1000 * spent:.1f} ms, {ratio}")


def large(bench: Bench) -> None:
    for kind in ("collage", "enlarged photograph"):
        images = bench.images(kind)
        results = [version.predict(images) for version in bench.versions]
        ours, two = results[0], bench.versions[0].predict(images, n_jobs=2)
        for version, result in zip(bench.versions, results, strict=True):
            print(
                f"predict on a 24-megapixel {kind}, {version.name}: {result['cpu']:.1f} s, "
                f"{result['cpu'] / ours['cpu']:.1f} times ours; peak {result['peak']:.2f} GB"
            )
        print(
            f"with n_jobs=2: {ours['wall'] / two['wall']:.2f} times faster by the clock; peak "
            f"{two['peak']:.2f} GB; identical: {ours['labels'] == two['labels']}"
        )


def pixels(bench: Bench) -> None:
    parsing = load_cases(bench.data)
    cases = [case for case in parsing.cases if case.image.shape == (240, 320, 3)]
    costs, images = [case.costs for case in cases], [case.image for case in cases]
    model = bench.model()

    def parse(name):
        return lambda costs, image: infer_sspn(costs, parsing.grammars[name], image=image)

    jobs = {name: parse(name) for name in ("flat_10", "height_2")}
    jobs["predict"] = lambda _, image: model.predict([image])
    medium, large = ((collage(costs, *n), collage(images, *n)) for n in ((2, 5), (10, 10)))
    sizes = list(zip(costs, images, strict=True)) * 3, [medium] * 3, [large]
    for name, job in jobs.items():
        job(costs[0], images[0])
        # The sizes take turns, so that a change in the machine's speed meets them all.
        rounds = np.array([[mean_times(job, inputs) for inputs in sizes] for _ in range(3)])
        times = np.median(rounds[..., 0], axis=0)
        first, second = np.median(rounds[:, 1:] / rounds[:, :-1], axis=0)
        print(
            f"{name}: 0.08, 0.8 and 7.7 megapixels take {times[0]:.3f}, {times[1]:.2f} and "
            f"{times[2]:.1f} s; ratios {first[0]:.1f} and {second[0]:.1f}, or {first[1]:.1f} and "
            f"{second[1]:.1f} outside the kernel"
        )


def classes(bench: Bench) -> None:
    noise = np.random.default_rng(0).normal(size=(240, 320, 100))
    costs = ndimage.gaussian_filter(noise, (8, 8, 0))
    costs = (2 * costs / costs.std()).astype(np.float32)
    grammar = f"Scene -> {' '.join(map(str, range(100)))} [boundary=2]"
    used = len(np.unique(infer_sspn(costs, grammar).labels))
    print(f"100 classes at 320x240: {seconds(infer_sspn, costs, grammar):.2f} s, {used} in use")


def objects(bench: Bench) -> None:
    split = tasks.mosaics(bench.data)[0]
    model = SSPNSegmenter(random_state=0, **split.options).fit(split.X_train, split.y_train)
    image, mask = (
        np.pad(collage(arrays, 6, 6)[:1920, :1920], [(40, 40)] * 2 + extra, "edge")
        for arrays, extra in ((split.X_test, [(0, 0)]), (split.y_test, []))
    )
    start = time.perf_counter()
    (parse,) = model.parse([image])
    count, spent = parse.instances.max(), time.perf_counter() - start
    print(
        f"2000x2000 mosaic of 256 held-out cells: {spent:.0f} s with features, {count} instances, "
        f"mean IoU {100 * mean_iou([mask], [parse.labels]):.1f}"
    )


def workers(bench: Bench) -> None:
    model = bench.model()
    images = list(load_folder(bench.data / "stanford" / "test").images[:100])
    times, results = {"alone": [], "starting": [], "running": []}, {}
    for _ in range(5):
        get_reusable_executor(reuse=True).shutdown()
        for name, spent in times.items():
            start = time.perf_counter()
            results[name] = model.set_params(n_jobs=1 if name == "alone" else 2).predict(images)
            spent.append(time.perf_counter() - start)
    one, cold, warm = map(np.median, times.values())
    same = all(map(np.array_equal, results["alone"], results["running"]))
    print(
        f"predict on 100 images: {one:.1f} s with n_jobs=1; {one / warm:.2f} times faster with 2 "
        f"running workers, and {one / cold:.2f} times if they must start; identical: {same}"
    )


def _fit_stanford(data: Path, n_jobs: int) -> float:
    train = load_folder(data / "stanford" / "train", ignore=255)
    model = SSPNSegmenter(n_jobs=n_jobs, random_state=0)
    return seconds(model.fit, list(train.images), list(train.masks))


def fit(bench: Bench) -> None:
    spent, peak = in_new_process(_fit_stanford, bench.data, 1)
    print(f"fit on stanford/train in one process: {spent:.0f} s, peak {peak:.2f} GB")
    print(f"with n_jobs=2: {_fit_stanford(bench.data, 2):.0f} s")


PARTS = {part.__name__: part for part in (small, large, pixels, classes, objects, workers, fit)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--images", type=int, default=8, help="how many the models are fitted on")
    parser.add_argument("--keep", type=Path, help="a folder in which fitted models are reused")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(arguments.data, arguments.release, folder, arguments.images)
        for name in arguments.parts:
            PARTS[name](bench)


if __name__ == "__main__":
    main()

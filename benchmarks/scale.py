"""Measure how time and memory grow with pixels, classes, objects, images and workers.

Usage: python -m benchmarks.scale --data DIR [--parts NAME ...]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from joblib.externals.loky import get_reusable_executor
from PIL import Image
from scipy import ndimage

from benchmarks import tasks
from benchmarks.cases import load_cases
from sklearn_sspn import SSPNSegmenter, infer_sspn
from sklearn_sspn.io import load_folder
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


def street_model(data: Path, n_images: int = 60) -> SSPNSegmenter:
    train = load_folder(data / "stanford" / "train", ignore=255)
    model = SSPNSegmenter("flat", random_state=0, n_jobs=2)
    return model.fit(train.images[:n_images], train.masks[:n_images]).set_params(n_jobs=1)


def pixels(data: Path) -> None:
    parsing = load_cases(data)
    cases = [case for case in parsing.cases if case.image.shape == (240, 320, 3)]
    costs, images = [case.costs for case in cases], [case.image for case in cases]
    model = street_model(data)

    def parse(name):
        return lambda costs, image: infer_sspn(costs, parsing.grammars[name], image=image)

    jobs = {name: parse(name) for name in ("flat_10", "height_2")}
    jobs["predict"] = lambda _, image: model.predict([image])
    medium, large = ((collage(costs, *n), collage(images, *n)) for n in ((2, 5), (10, 10)))
    sizes = list(zip(costs, images, strict=True)) * 3, [medium] * 3, [large]
    for name, job in jobs.items():
        # The sizes take turns, so that a change in the machine's speed meets them all.
        rounds = np.array([[mean_times(job, inputs) for inputs in sizes] for _ in range(5)])
        times = np.median(rounds[..., 0], axis=0)
        first, second = np.median(rounds[:, 1:] / rounds[:, :-1], axis=0)
        print(
            f"{name}: 0.08, 0.8 and 7.7 megapixels take {times[0]:.3f}, {times[1]:.2f} and "
            f"{times[2]:.1f} s; ratios {first[0]:.1f} and {second[0]:.1f}, or {first[1]:.1f} and "
            f"{second[1]:.1f} outside the kernel"
        )


def _predict_large(model: SSPNSegmenter, data: Path, kind: str) -> float:
    images = [case.image for case in load_cases(data).cases if case.image.shape == (240, 320, 3)]
    if kind == "collage":
        image = collage(images, 17, 19)[:4000, :6000].copy()
    else:
        image = np.asarray(
            Image.fromarray(images[0]).resize((6000, 4000), Image.Resampling.BICUBIC)
        )
    return seconds(model.predict, [image])


def large(data: Path) -> None:
    model = street_model(data)
    for kind in ("collage", "enlarged photograph"):
        spent, peak = in_new_process(_predict_large, model, data, kind)
        print(f"predict on a 24-megapixel {kind}, 8 classes: {spent:.0f} s, peak {peak:.2f} GB")


def classes(data: Path) -> None:
    noise = np.random.default_rng(0).normal(size=(240, 320, 100))
    costs = ndimage.gaussian_filter(noise, (8, 8, 0))
    costs = (2 * costs / costs.std()).astype(np.float32)
    grammar = f"Scene -> {' '.join(map(str, range(100)))} [boundary=2]"
    used = len(np.unique(infer_sspn(costs, grammar).labels))
    print(f"100 classes at 320x240: {seconds(infer_sspn, costs, grammar):.2f} s, {used} in use")


def objects(data: Path) -> None:
    split = tasks.mosaics(data)[0]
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


def workers(data: Path) -> None:
    model = street_model(data)
    images = list(load_folder(data / "stanford" / "test").images[:100])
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


def fit(data: Path) -> None:
    spent, peak = in_new_process(_fit_stanford, data, 1)
    print(f"fit on stanford/train in one process: {spent:.0f} s, peak {peak:.2f} GB")
    print(f"with n_jobs=2: {_fit_stanford(data, 2):.0f} s")


PARTS = {part.__name__: part for part in (pixels, large, classes, objects, workers, fit)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments.data)


if __name__ == "__main__":
    main()

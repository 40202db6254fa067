"""Measure the U-Net: beside the default and a plain network, on objects, volumes and marked images.

Usage: python -m benchmarks.networks --data DIR --results FILE [--parts NAME ...] [--tasks NAME ...]

Everything takes about four hours of one core. Each result is added to FILE when it is ready, and is
not measured again, so the command can be stopped and repeated. `--parts` alone prints the tables.
"""

import argparse
import json
import multiprocessing
import resource
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.accuracy import timed
from benchmarks.rules import count_leaks
from benchmarks.tasks import SUITE, Split, _read, suite
from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter, metrics
from sklearn_sspn.features import DeepFeatures
from sklearn_sspn.io import load_folder
from sklearn_sspn.networks import UNet

METHODS = ("default", "unet", "peer", "deep", "scratch")
TRAININGS = ("unmarked", "marked", "penalised", "blanked")
# The labels of the heart's wall, and of the cavity that it encloses.
ENCLOSURE = (2, 3)


def fit(method: str, X, y, options, kind=SSPNSegmenter, **more):
    """Return a fitted estimator, and the columns that describe its fit."""
    model = kind(random_state=options.seed)
    if method != "default":
        encoder = {"encoder": None} if method == "scratch" else {}
        model.set_params(classifier=UNet(**encoder, n_steps=options.steps or "auto"))
    if method == "deep":
        model.set_params(features=DeepFeatures())
    columns = {"fit s": timed(lambda: model.fit(X, y, **more))[1]}
    if method != "default":
        columns |= {"steps": model.classifier_.n_steps_, "share": model.classifier_.share_}
    return model, columns


def with_share(model, share: float):
    """Return a function that gives the likeliest classes, if the network has this share."""
    whole = model._image_model

    def predict(image):
        model._image_model = replace(whole, classifier=replace(whole.classifier, share=share))
        probabilities, model._image_model = model.predict_proba([image])[0], whole
        return model.classes_[probabilities.argmax(axis=-1)]

    return predict


def score(task: str, split: Split, predict) -> dict:
    predict(split.X_test[0])
    found, seconds = timed(lambda: [predict(image) for image in split.X_test])
    columns = {
        "mean IoU": 100 * metrics.mean_iou(split.y_test, found),
        "regions": metrics.region_count_error(split.y_test, found),
        "predict s": seconds / len(found),
    }
    return columns | ({"leaks": count_leaks(found, *ENCLOSURE)} if task == "heart" else {})


def run_suite(task: str, draw: int, method: str, options):
    """Yield the method's scores. For a U-Net, add its parts' from the same fit, before parsing."""
    split = suite(task, options.data)[draw]
    if method == "peer":
        # The peer trains for as long as our whole fit, and is told what that found out.
        ours = options.done.get(("suite", task, draw, "unet"))
        if ours is None:
            raise SystemExit("The peer needs the time of the method unet. Measure that first.")
        predict, seconds = timed(peers.unet, split, ours["fit s"], ours["normalises"])
        yield method, score(task, split, predict) | {"fit s": seconds}
        return
    model, columns = fit(method, split.X_train, split.y_train, options)
    if method != "default":
        for name, share in {"network alone": 1, "mixture": columns["share"]}.items():
            yield f"{method}, {name}", score(task, split, with_share(model, share))
    columns |= {"normalises": model.normalize_ is not None}
    yield method, score(task, split, lambda image: model.predict([image])[0]) | columns


def run_objects(task: str, draw: int, method: str, options):
    X, y = (_read(options.data / "suite" / task / part)[:24] for part in ("images", "masks"))
    train = range(8 * draw, 8 * draw + 8)
    test = [i for i in range(len(X)) if i not in train]
    X_train, y_train, X_test, y_test = ([z[i] for i in n] for n in (train, test) for z in (X, y))
    model, columns = fit(method, X_train, y_train, options, SSPNInstanceSegmenter)
    found = model.predict(X_test)
    quality = metrics.panoptic_quality(y_test, found)
    yield method, {"F1": metrics.object_f1(y_test, found), "panoptic": quality} | columns


def run_volumes(task: str, draw: int, method: str, options):
    """Yield the mean Dice over the test volumes and the classes but 0. A draw is only a seed."""
    train, test = (load_folder(options.data / "volumes" / task / x) for x in ("train", "test"))
    seeded = argparse.Namespace(**vars(options) | {"seed": options.seed + draw})
    model, columns = fit(method, train.images, train.masks, seeded)
    found, seconds = timed(model.predict, test.images)
    dice = [
        2 * np.sum((truth == k) & (labels == k)) / (np.sum(truth == k) + np.sum(labels == k))
        for truth, labels in zip(test.masks, found, strict=True)
        for k in model.classes_[1:]
    ]
    yield method, {"Dice": np.mean(dice), "predict s": seconds / len(found)} | columns


def callipers(mask, shift=(0, 0)):
    """Mark four crosses just outside the objects: above, below and on either side of them."""
    points, marks = np.argwhere(mask > 0), np.zeros(mask.shape, bool)
    for axis, sign in ((0, -1), (0, 1), (1, -1), (1, 1)):
        ends = points[sign * points[:, axis] == (sign * points[:, axis]).max()]
        centre = ends[len(ends) // 2] + shift + 6 * sign * np.eye(2, dtype=int)[axis]
        row, column = np.clip(centre, 4, np.array(mask.shape) - 5)
        marks[row - 4 : row + 5, column - 1 : column + 2] = True
        marks[row - 1 : row + 2, column - 4 : column + 5] = True
    return marks


def pen(mask, shift=(0, 0)):
    """Mark a line, two pixels wide, that runs around the objects just outside them."""
    distances = ndimage.distance_transform_edt(np.roll(mask, shift, (0, 1)) <= 0)
    return (distances > 4) & (distances <= 6)


def run_marks(task: str, draw: int, method: str, options):
    """Train with marks beside the hearts. Test without any, and with some elsewhere."""
    split, rng = suite("heart", options.data)[draw], np.random.default_rng(0)
    mark = {"callipers": callipers, "pen": pen}[task]
    marks = list(map(mark, split.y_train))
    angles = rng.uniform(0, 2 * np.pi, len(split.y_test))
    shifts = np.rint(30 * np.c_[np.sin(angles), np.cos(angles)]).astype(int)
    misleading = list(map(mark, split.y_test, shifts))

    def drawn(images, masks):
        return [np.where(m, np.uint8(255), x) for x, m in zip(images, masks, strict=True)]

    X = split.X_train if method == "unmarked" else drawn(split.X_train, marks)
    if method == "blanked":
        X = list(map(np.ma.masked_array, X, marks))
    more = {"spurious": marks} if method == "penalised" else {}
    model, columns = fit("unet", X, split.y_train, options, **more)
    alone = with_share(model, 1)
    for name, images in {"clean": split.X_test, "misled": drawn(split.X_test, misleading)}.items():
        columns[name] = 100 * metrics.mean_iou(split.y_test, model.predict(images))
        columns[f"{name}, alone"] = 100 * metrics.mean_iou(split.y_test, list(map(alone, images)))
    yield method, columns


def run_windows(task: str, draw: int, method: str, options):
    """Fit twice with one seed, and predict a mosaic of the test images whole and in windows."""
    split = suite(task, options.data)[draw]
    first, second = (fit(method, split.X_train, split.y_train, options)[0] for _ in range(2))
    same = np.array_equal(*(model.predict_proba(split.X_test[:1])[0] for model in (first, second)))
    image = np.block([split.X_test[i : i + 3] for i in (0, 3, 6)])
    whole = first.predict([image])[0]
    windows = first.predict_into(image, np.empty_like(whole), window=256, relax=True)
    yield method, {"repeats": same, "agreement %": 100 * np.mean(whole == windows)}


def run_memory(task: str, draw: int, method: str, options):
    """Yield the peak memory of a new process that fits to 40 files, and to 400."""
    columns = {}
    for n in (40, 400):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            columns[f"MB for {n}"] = pool.submit(_peak_memory, n, method, options).result()
    yield method, columns


def _peak_memory(n_images: int, method: str, options) -> float:
    torch.set_num_threads(1)
    data = load_folder(options.data / "stanford" / "train", ignore=255)
    fit(method, data.images[:n_images], data.masks[:n_images], options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


# Each part's function, tasks, methods and number of draws.
PARTS = {
    "suite": (run_suite, SUITE, METHODS, 3),
    "objects": (run_objects, ("nuclei", "stained_nuclei"), METHODS[:2], 3),
    "volumes": (run_volumes, ("heart", "hippocampus"), METHODS[:2], 1),
    "marks": (run_marks, ("callipers", "pen"), TRAININGS, 3),
    "windows": (run_windows, ("steel",), ("unet",), 1),
    "memory": (run_memory, ("stanford",), ("unet",), 1),
}


def show(done: dict) -> None:
    """Print the means over the draws, and over the suite's tasks where all have the same draws."""
    groups = defaultdict(dict)
    for (part, task, draw, method), columns in sorted(done.items()):
        groups[part, task, method][draw] = columns
    for method in sorted({method for part, _, method in groups if part == "suite"}):
        tasks = [groups.get(("suite", task, method), {}) for task in SUITE]
        for draw in set.intersection(*map(set, tasks)):
            names = [name for name in tasks[0][draw] if name != "normalises"]
            means = {name: np.mean([task[draw][name] for task in tasks]) for name in names}
            groups["suite", "all six", method][draw] = means
    for (part, task, method), draws in groups.items():
        rows = list(draws.values())
        cells = (f"{name} {np.mean([row[name] for row in rows]):.4g}" for name in rows[0])
        print(f"{part:<8}{task:<15}{method:<23}draws {sorted(draws)}", *cells, sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True, help="a file of JSON lines")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS + TRAININGS)
    parser.add_argument("--draws", nargs="+", type=int, choices=range(3))
    parser.add_argument("--steps", type=int, help="of each network; use another file of results")
    parser.add_argument("--seed", type=int, default=0, help="likewise")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(1)

    lines = options.results.read_text().splitlines() if options.results.exists() else []
    options.done = {tuple(key): columns for key, columns in map(json.loads, lines)}
    for part in options.parts:
        run, tasks, methods, n_draws = PARTS[part]
        for draw in options.draws or range(n_draws):
            for task in (task for task in tasks if task in (options.tasks or tasks)):
                for method in (m for m in methods if m in (options.methods or methods)):
                    if (part, task, draw, method) in options.done:
                        continue
                    for name, columns in run(task, draw, method, options):
                        options.done[part, task, draw, name] = columns
                        with options.results.open("a") as file:
                            print(json.dumps([[part, task, draw, name], columns]), file=file)
    show(options.done)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

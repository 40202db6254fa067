"""Measure how true the default's outlines are, and its speed, beside another version's.

Usage: python -m benchmarks.outlines --data DIR --work DIR [--release DIR] [--tasks NAME ...]

``--release`` names a folder that holds another version's ``sklearn_sspn``. Each version fits its
own default models, and keeps them in ``--work``; delete those of a version that has changed.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import label, regionprops

from benchmarks.tasks import SUITE, Split, suite
from benchmarks.versions import served
from sklearn_sspn import metrics

# An outline runs straight if it follows an axis for this many pixels.
RUN = 8
SERVER = """
import os, pickle, sys, time, warnings
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import load_model, save_model
warnings.simplefilter("ignore")
while sys.stdin.buffer.peek(1):
    command, *arguments = pickle.load(sys.stdin.buffer)
    start, labels = time.process_time(), None
    if command == "fit":
        path, X, y = arguments
        if not os.path.exists(path):
            save_model(SSPNSegmenter(random_state=0).fit(X, y), path)
        model = load_model(path)
    else:
        labels = model.predict(arguments)[0]
    pickle.dump((labels, time.process_time() - start), sys.stdout.buffer)
    sys.stdout.flush()
"""


def straight_share(masks: list) -> float:
    """Return the percentage of the outlines that lies in straight runs."""
    lengths = []
    for mask in [*masks, *map(np.transpose, masks)]:
        between = (mask[1:] != mask[:-1]) & (mask[1:] >= 0) & (mask[:-1] >= 0)
        runs, _ = ndimage.label(between, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
        lengths += np.bincount(runs.ravel())[1:].tolist()
    return 100 * sum(n for n in lengths if n >= RUN) / sum(lengths)


def perimeter_errors(truths: list, found: list) -> np.ndarray:
    """Return the error in percent of each true disc's perimeter. A lost disc has none."""
    errors = []
    for truth, labels in zip(truths, found, strict=True):
        regions = label(labels)
        perimeters = [0] + [region.perimeter_crofton for region in regionprops(regions)]
        for disc in regionprops(label(truth)):
            measured = perimeters[regions[tuple(map(round, disc.centroid))]]
            errors.append(100 * (measured / disc.perimeter_crofton - 1))
    return np.array(errors)


def noisy_discs(draw: int) -> Split:
    """Draw four discs in each image, under noise as strong as their contrast."""
    rng, X, y = np.random.default_rng(draw), [], []
    rows, columns = np.indices((160, 160))
    for _ in range(24):
        centres = rng.uniform(34, 46, (4, 2)) + 80 * np.indices((2, 2)).reshape(2, 4).T
        discs = [np.hypot(rows - r, columns - c) < rng.uniform(10, 30) for r, c in centres]
        y.append(np.any(discs, axis=0).astype(int))
        X.append((y[-1] + rng.normal(size=rows.shape)).astype(np.float32))
    return Split(X[:8], y[:8], X[8:], y[8:])


def compare(task: str, split: Split, versions: dict, models: dict) -> dict:
    """Return each version's columns."""
    for name, ask in versions.items():
        ask("fit", models[name], split.X_train, split.y_train)
        ask("predict", split.X_test[0])
    # The versions take turns on each image, so that a busy machine slows all alike.
    runs = [[ask("predict", x) for ask in versions.values()] for x in 3 * split.X_test]
    rows = {}
    for name, own in zip(versions, zip(*runs, strict=True), strict=True):
        found, seconds = map(list, zip(*own, strict=True))
        found = found[: len(split.X_test)]
        rows[name] = {
            "mean IoU": 100 * metrics.mean_iou(split.y_test, found),
            "predict ms": 1000 * np.median(np.reshape(seconds, (3, -1)), axis=0).mean(),
            "straight %": straight_share(found),
            "in truth": straight_share(split.y_test),
        }
        if task == "discs":
            errors = perimeter_errors(split.y_test, found)
            rows[name] |= {"perimeter %": errors.mean(), "unsigned": np.abs(errors).mean()}
    return rows


def show(task: str, name: str, rows: list[dict]) -> None:
    cells = (f"{key} {np.mean([row[key] for row in rows]):6.2f}" for key in rows[0])
    print(f"{task:<15}{name:<9}", *cells, sep="  ", flush=True)


def main() -> None:
    tasks = [*SUITE, "stained_nuclei", "discs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--draws", nargs="+", type=int, choices=range(3), default=range(3))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    folders = {"ours": Path(__file__).parents[1], "release": options.release}

    with ExitStack() as stack:
        versions = {
            name: stack.enter_context(served(f, SERVER)) for name, f in folders.items() if f
        }
        whole = defaultdict(list)
        for task in options.tasks:
            rows = defaultdict(list)
            for draw in options.draws:
                split = noisy_discs(draw) if task == "discs" else suite(task, options.data)[draw]
                models = {n: options.work.resolve() / f"{n} {task} {draw}.sspn" for n in versions}
                for name, row in compare(task, split, versions, models).items():
                    rows[name].append(row)
            for name, own in rows.items():
                show(task, name, own)
                whole[name] += own * (task in SUITE)
        for name, own in whole.items() if set(SUITE) <= set(options.tasks) else ():
            show("suite", name, own)


if __name__ == "__main__":
    main()

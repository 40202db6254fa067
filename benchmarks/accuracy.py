"""Compare our classifier and our grammars with the tools that users would otherwise pick.

Usage: python -m benchmarks.accuracy --data DIR [--tasks NAME ...] [--methods NAME ...]
"""

import argparse
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.tasks import SUITE, TASKS, Split
from sklearn_sspn import SSPNSegmenter, metrics
from sklearn_sspn.features import DeepFeatures

OURS = ("classifier", "flat", "learned", "crf", "deep")
COLUMNS = ("accuracy", "mean IoU", "regions", "calibr.", "fit s", "predict s")
FORMATS = (".1f", ".1f", ".1f", ".3f", ".1f", ".3f")


def timed(function, *arguments, clock=time.process_time):
    start = clock()
    return function(*arguments), clock() - start


def measure(split: Split, predict, fit_seconds=np.nan, calibration=np.nan, items=None) -> list:
    """Return the columns for a function that labels one test image."""
    items = split.X_test if items is None else items
    predict(items[0])
    results, seconds = timed(lambda: [predict(item) for item in items])
    labels = [getattr(result, "labels", result) for result in results]
    if split.objects_per_image and hasattr(results[0], "instances"):
        counts = np.array([result.instances.max() for result in results])
        print(f"# {counts.mean():.2f} instances an image, of {split.objects_per_image}")
    accuracy, iou = (
        100 * f(split.y_test, labels) for f in (metrics.pixel_accuracy, metrics.mean_iou)
    )
    regions = metrics.region_count_error(split.y_test, labels)
    return [accuracy, iou, regions, calibration, fit_seconds, seconds / len(items)]


def calibration_error(model, split: Split) -> float:
    """Return the mean gap between confidence and accuracy, in 15 bins of confidence."""
    gaps, total = np.zeros(16), 0
    for image, mask in zip(split.X_test, split.y_test, strict=True):
        probabilities = model.predict_proba([image])[0][mask >= 0]
        confidence = probabilities.max(axis=-1)
        is_right = model.classes_[probabilities.argmax(axis=-1)] == mask[mask >= 0]
        gaps += np.bincount((15 * confidence).astype(int), confidence - is_right, len(gaps))
        total += len(confidence)
    return np.abs(gaps).sum() / total


def run_ours(split: Split, methods: list[str], arguments, memory: str):
    """Yield methods with their columns. The cache gives every grammar the same class costs."""

    def fit(grammar, **options):
        options |= {"n_jobs": arguments.jobs, "random_state": arguments.seed, "memory": memory}
        model = SSPNSegmenter(grammar, **split.options, **options)
        clock = time.process_time if arguments.jobs == 1 else time.perf_counter
        _, seconds = timed(model.fit, split.X_train, split.y_train, clock=clock)
        if arguments.grammars:
            print(f"# normalize_={model.normalize_}\n{model.grammar_}")
        return model.set_params(n_jobs=1), seconds

    def parser(model):
        return lambda image: model.parse([image])[0]

    if "deep" in methods:
        model, seconds = fit("auto", features=DeepFeatures())
        yield "deep", measure(split, parser(model), seconds)
    if not {"classifier", "flat", "learned", "crf"} & set(methods):
        return
    model, seconds = fit("auto")
    if "classifier" in methods:

        def alone(image):
            return model.classes_[model.predict_proba([image])[0].argmax(axis=-1)]

        yield "classifier", measure(split, alone, calibration=calibration_error(model, split))
    if "crf" in methods:

        def score(numbers, found):
            truth = [split.y_test[i] for i in numbers]
            return metrics.mean_iou(truth, [model.classes_[own] for own in found])

        crf = peers.dense_crf(list(model.predict_proba(split.X_test)), split, score)
        numbers = range(len(split.X_test))
        yield "crf", measure(split, lambda i: model.classes_[crf(i)], items=numbers)
    if "flat" in methods:
        yield "flat", measure(split, parser(fit("flat")[0]))
    if "learned" in methods:
        yield "learned", measure(split, parser(model), seconds)


def show(task: str, method: str, rows: list) -> None:
    means = zip(np.mean(rows, axis=0), FORMATS, strict=True)
    cells = (format(value, form).replace("nan", "-") for value, form in means)
    each = " ".join(f"{row[1]:.1f}" for row in rows[:3])
    print(f"{task:<19}{method:<13}", *(f"{cell:>9}" for cell in cells), f" {each}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=SUITE)
    choices = [*peers.PEERS, *OURS]
    parser.add_argument("--methods", nargs="+", choices=choices, default=OURS[:3])
    parser.add_argument("--splits", type=int, help="use only the first so many of each task")
    parser.add_argument("--jobs", type=int, default=1, help="for our fits; prediction uses one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--grammars", action="store_true", help="print what is learned")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*seems to have")

    print(f"{'task':<19}{'method':<13}", *(f"{name:>9}" for name in COLUMNS), " IoU by split")
    suite = defaultdict(list)
    for task in arguments.tasks:
        rows = defaultdict(list)
        for split in TASKS[task](arguments.data)[: arguments.splits]:
            for name in (name for name in peers.PEERS if name in arguments.methods):
                rows[name].append(measure(split, *timed(peers.PEERS[name], split)))
            with tempfile.TemporaryDirectory() as memory:
                for name, row in run_ours(split, arguments.methods, arguments, memory):
                    rows[name].append(row)
        for method, own in rows.items():
            show(task, method, own)
            suite[method] += [own] * (task in SUITE)
    for method, tasks in suite.items():
        if len(tasks) == len(SUITE):
            show("suite", method, np.mean(tasks, axis=0))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

"""Compare scikit-image's trainable segmentation, our classifier, and flat and learned grammars.

Usage: python -m benchmarks.accuracy --data DIR [--tasks NAME ...] [--jobs N]
"""

import argparse
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from benchmarks.tasks import TASKS, Split
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._data import class_numbers, confusion_scores

METHODS = ("scikit-image", "classifier", "flat", "learned")
METRICS = (confusion_scores.accuracy, confusion_scores.mean_iou)


@dataclass
class Record:
    """One method on one task: per split, each test image's confusion matrix, and the times."""

    confusions: list = field(default_factory=list)
    fit: list = field(default_factory=list)
    predict: list = field(default_factory=list)

    def add(self, split: Split, predict, fit_seconds: float) -> list:
        start = time.perf_counter()
        results = predict(split.X_test)
        self.predict.append((time.perf_counter() - start) / len(split.X_test))
        self.fit.append(fit_seconds)
        labels = sorted({int(v) for y in split.y_train + split.y_test for v in np.unique(y)} - {-1})
        n, matrices = len(labels), []
        for mask, result in zip(split.y_test, results, strict=True):
            truth, guess = (
                class_numbers(mask, labels),
                class_numbers(getattr(result, "labels", result), labels),
            )
            matrices.append(np.bincount((truth * n + guess)[truth >= 0], None, n * n).reshape(n, n))
        self.confusions.append(np.array(matrices))
        return results

    def repeat(self, other: "Record", fit_seconds: float) -> None:
        """Take the last predictions of a method that arrived at the same model."""
        self.confusions.append(other.confusions[-1])
        self.predict.append(other.predict[-1])
        self.fit.append(fit_seconds)

    def score(self, metric, draws=None):
        """Average the splits' scores, each pooled over its images or over resamples of them."""
        draws = draws or [np.ones(len(c)) for c in self.confusions]
        pairs = zip(draws, self.confusions, strict=True)
        return 100 * np.mean([metric(np.tensordot(d, c, 1)) for d, c in pairs], axis=0)


def interval(learned: Record, flat: Record, metric) -> str:
    """Give the difference, with a 95% interval from resampling the test images of both alike."""
    rng = np.random.default_rng(0)
    draws = [rng.multinomial(len(c), np.full(len(c), 1 / len(c)), 2000) for c in flat.confusions]
    gains = learned.score(metric, draws) - flat.score(metric, draws)
    low, high = np.quantile(gains, [0.025, 0.975])
    return f"{learned.score(metric) - flat.score(metric):+.1f} [{low:+.1f}, {high:+.1f}]"


def fit_forest(split: Split, jobs: int):
    """Train as scikit-image's gallery example does, on as many pixels as we sample."""
    features = partial(multiscale_basic_features, sigma_min=1, sigma_max=16, channel_axis=-1)
    rng, rows, targets = np.random.default_rng(0), [], []
    for image, mask in zip(split.X_train, split.y_train, strict=True):
        labelled = rng.permutation(np.flatnonzero(mask != -1))[: 150_000 // len(split.X_train)]
        rows.append(features(image).reshape(mask.size, -1)[labelled])
        targets.append(mask.ravel()[labelled])
    forest = RandomForestClassifier(50, max_depth=10, max_samples=0.05, n_jobs=jobs, random_state=0)
    forest.fit(np.concatenate(rows), np.concatenate(targets)).set_params(n_jobs=1)

    def predict(image):
        stack = features(image, workers=1)
        return forest.predict(stack.reshape(-1, stack.shape[-1])).reshape(stack.shape[:-1])

    return lambda X: [predict(image) for image in X]


def run(splits: list[Split], arguments) -> tuple[dict[str, Record], list[str]]:
    records, notes = {method: Record() for method in METHODS}, []
    for split in splits:
        if not arguments.no_peer:
            start = time.perf_counter()
            forest = fit_forest(split, arguments.jobs)
            records["scikit-image"].add(split, forest, time.perf_counter() - start)
        # With one seed, both grammars get the very same class costs.
        learned = None
        for method, grammar in (("learned", "auto"), ("flat", "flat")):
            model = SSPNSegmenter(grammar, objective=arguments.objective, **split.options)
            start = time.perf_counter()
            model.set_params(n_jobs=arguments.jobs, random_state=arguments.seed)
            model.fit(split.X_train, split.y_train).set_params(n_jobs=1)
            spent = time.perf_counter() - start
            if model.grammar_ == learned:
                records[method].repeat(records["learned"], spent)
                continue
            parses = records[method].add(split, model.parse, spent)
            if method == "learned":
                learned = model.grammar_
                notes.append(str(model.grammar_))
            if method == "learned" and split.objects_per_image:
                counts = np.array([parse.instances.max() for parse in parses])
                error = np.abs(counts / split.objects_per_image - 1).mean()
                notes.append(f"{counts.mean():.2f} instances an image, mean error {error:.1%}")

        def alone(X, model=model):
            return [model.classes_[model.predict_proba([x])[0].argmax(axis=-1)] for x in X]

        records["classifier"].add(split, alone, np.nan)
    return {method: record for method, record in records.items() if record.fit}, notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=2, help="for fitting; prediction uses one")
    parser.add_argument("--objective", default="accuracy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peer", action="store_true", help="leave out scikit-image")
    arguments = parser.parse_args()

    row = "{:<19} {:<13} {:>8} {:>8} {:>7} {:>9}  {}".format
    print(row("task", "method", "accuracy", "mean IoU", "fit s", "predict s", "learned - flat"))
    appendix = []
    for task in arguments.tasks:
        records, notes = run(TASKS[task](arguments.data), arguments)
        for method, record in records.items():
            scores = [f"{record.score(metric):.1f}" for metric in METRICS]
            fit = f"{np.mean(record.fit):.0f}".replace("nan", "-")
            gains = [interval(record, records["flat"], m) for m in METRICS if method == "learned"]
            predict = f"{np.mean(record.predict):.2f}"
            print(row(task, method, *scores, fit, predict, ", ".join(gains)), flush=True)
        appendix += [f"\nLearned on {task}:", *notes]
    print("\n".join(appendix))


if __name__ == "__main__":
    main()

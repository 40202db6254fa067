"""Measure what hard rules add to the classifier alone and to flat smoothing.

Usage: python -m benchmarks.rules --data DIR [--tasks NAME ...] [--draws N]

It takes about three minutes on one core. All methods of a draw share one classifier.
"leaks" counts the test images in which the inner class touches anything but its wall.

The task "volumes" gives the Dice score on thick MRI slices for three seeds, and counts the
structures that are erased whole. It needs the extra "medical", and takes five minutes more.
With --floats, its values run from 0 to 1.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.tasks import TASKS, Split
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import load_folder
from sklearn_sspn.metrics import mean_iou, region_count_error

HEART = """
Scene  -> 0 Right+ Left+ [most=1]
Left   -> Muscle Cavity  [layout=nested]
Right  -> 1
Muscle -> 2
Cavity -> 3
"""
# As the manual writes one: no class has a production of its own.
PLAIN_HEART = """
Scene -> 0 1 Left+ [most=1]
Left  -> 2 3       [layout=nested{}]
"""
COATING = """
Section -> 0 Film 0 [layout=stacked]
Film    -> Oxide Crack
Oxide   -> 1
Crack   -> 2
"""
# A written grammar or "auto", and the labels of a wall and of what it encloses.
RULES = {
    "heart": ("auto", (2, 3)),
    "heart_scribbles": (HEART, (2, 3)),
    "coating": (COATING, None),
    "blood_5": ("auto", (128, 255)),
}


def count_leaks(masks: list, wall: int, inner: int) -> int:
    touched = (mask[ndimage.binary_dilation(mask == inner)] for mask in masks)
    return sum(not np.isin(labels, [wall, inner, -1]).all() for labels in touched)


def predictions(split: Split, rules: str, seed: int) -> tuple[dict[str, list], str]:
    """Return each method's test masks, and the fitted rules."""
    found = {"true masks": split.y_test}
    grammars = {"flat": "flat", "learned" if rules == "auto" else "written": rules}
    with tempfile.TemporaryDirectory() as cache:
        for method, grammar in grammars.items():
            model = SSPNSegmenter(grammar, memory=cache, random_state=seed, **split.options)
            model.fit(split.X_train, split.y_train)
            if method == "flat":
                probabilities = model.predict_proba(split.X_test)
                found["classifier"] = [model.classes_[p.argmax(axis=-1)] for p in probabilities]
            found[method] = list(model.predict(split.X_test))
    return found, "; ".join(str(p) for p in model.grammar_.productions if p.has_boundary)


def dice_scores(truths: list, masks: list) -> np.ndarray:
    """Return the score of each structure in each volume."""
    pairs = [(a == k, b == k) for a, b in zip(truths, masks, strict=True) for k in (1, 2, 3)]
    return np.array([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def volumes(data: Path, seeds: range, as_floats: bool, methods: list[str] | None) -> None:
    train, test = (load_folder(data / "volumes/heart" / part) for part in ("train", "test"))
    X, X_test = ([np.asarray(x) for x in files.images] for files in (train, test))
    y, y_test = list(train.masks), list(test.masks)
    if as_floats:
        X, X_test = ([x / np.float32(x.max()) for x in images] for images in (X, X_test))
    grammars = {"learned": "auto", "flat": "flat", "written": PLAIN_HEART.format("")}
    grammars["by slice"] = PLAIN_HEART.format(", axis=-3")
    scores: dict[str, list] = {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as cache:
            for method in methods or grammars:
                options = {"spacing": (10, 1.5, 1.5), "memory": cache, "random_state": seed}
                model = SSPNSegmenter(grammars[method], **options).fit(X, y)
                scores.setdefault(method, []).append(dice_scores(y_test, model.predict(X_test)))
                rules = "; ".join(str(p) for p in model.grammar_.productions if p.has_boundary)
                print(
                    f"# seed {seed}, {method}, {scores[method][-1].mean():.3f}: {rules}", flush=True
                )
        alone = [p.argmax(axis=-1) for p in model.predict_proba(X_test)]
        scores.setdefault("classifier", []).append(dice_scores(y_test, alone))
    for method, rows in scores.items():
        dice, by_seed = np.array(rows), np.mean(rows, axis=1).round(3)
        erased = f"{(dice < 0.05).sum()} of {dice.size} erased"
        print(f"volumes  {method:<11} Dice {dice.mean():.3f} {by_seed}  {erased}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=[*RULES, "volumes"], default=list(RULES))
    parser.add_argument("--floats", action="store_true")
    parser.add_argument("--methods", nargs="+", choices=["learned", "flat", "written", "by slice"])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    row = "{:<16} {:<11} {:>8} {:>12} {:>9}".format
    print(row("task", "method", "mean IoU", "region error", "leaks"))
    fitted = []
    for task in arguments.tasks:
        if task == "volumes":
            seeds = range(arguments.seed, arguments.seed + arguments.draws)
            volumes(arguments.data, seeds, arguments.floats, arguments.methods)
            continue
        grammar, enclosure = RULES[task]
        splits = TASKS[task](arguments.data)[: arguments.draws]
        draws = [predictions(split, grammar, arguments.seed) for split in splits]
        fitted += [f"{task}: {rules}" for _, rules in draws]
        for method in draws[0][0]:
            pairs = [(s.y_test, found[method]) for s, (found, _) in zip(splits, draws, strict=True)]
            iou = 100 * np.mean([mean_iou(*pair) for pair in pairs])
            error = np.mean([region_count_error(*pair) for pair in pairs])
            masks = [mask for _, own in pairs for mask in own]
            leaks = f"{count_leaks(masks, *enclosure)} of {len(masks)}" if enclosure else "-"
            print(row(task, method, f"{iou:.1f}", f"{error:.2f}", leaks), flush=True)
    print("\nRules:", *fitted, sep="\n")


if __name__ == "__main__":
    main()

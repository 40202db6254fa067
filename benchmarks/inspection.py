"""Measure ``validation_`` and ``sklearn_sspn.inspection`` on the few-label suite.

    python -m benchmarks.inspection --data DIR [--parts ...] [--tasks ...] [--draws N]

validation   mean IoU in ``validation_`` against that on the test images
uncertainty  AUROC for the parse's wrong pixels, and CPU time against ``predict``
masks        ranks of three spoilt masks among 24, by weight and by held-out loss; and refits
suggestions  the gain from ten suggested windows against ten random ones, from two masks
explain      on generated scenes: saliency for a planted cue, and learners shown the examples

All parts take about 20 minutes on one core, half of it for the suggestions. The first three share
their fits, and the time grows with the tasks and the draws.
"""

import argparse
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import label as label_regions
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.tasks import SUITE, _masks, _read, suite
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.datasets import make_scenes
from sklearn_sspn.features import FilterFeatures
from sklearn_sspn.inspection import explain, review_masks, suggest_regions, uncertainty
from sklearn_sspn.metrics import mean_iou

# These tasks have images beyond the 24, on which a refit can be tested.
HAVE_MORE = ("heart", "nuclei")
# Ten windows of this share of an image's side add about half an image.
WINDOW = 0.22
splits = cache(suite)


@cache
def fitted(task: str, data: Path, draw: int) -> SSPNSegmenter:
    split = splits(task, data)[draw]
    return SSPNSegmenter(random_state=draw).fit(split.X_train, split.y_train)


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def report(title: str, columns: list[str], measure, options) -> np.ndarray:
    """Print each task's means over the draws, and return every draw's figures."""
    print(f"\n{title}\n{'':10}" + "".join(f"{column:>12}" for column in columns))
    found = []
    for task in [*options.tasks, "mean"]:
        if task != "mean":
            found.append([measure(task, options.data, draw) for draw in range(options.draws)])
        means = np.mean(found if task == "mean" else found[-1:], axis=(0, 1))
        print(f"{task:10}" + "".join(f"{mean:12.2f}" for mean in means), flush=True)
    return np.array(found).reshape(-1, len(columns))


def validation(options) -> None:
    def measure(task, data, draw):
        model, split = fitted(task, data, draw), splits(task, data)[draw]
        own = 100 * model.validation_.grammar.mean_iou
        test = 100 * mean_iou(split.y_test, model.predict(split.X_test))
        return own, test, own - test, abs(own - test)

    report("Mean IoU", ["validation_", "test", "difference", "its size"], measure, options)


def doubts(options) -> None:
    def measure(task, data, draw):
        model, split = fitted(task, data, draw), splits(task, data)[draw]
        uncertainty(model, split.X_test[:1])  # compiles
        labels, predicting = timed(model.predict, split.X_test)
        maps, doubting = timed(uncertainty, model, split.X_test)
        plain = [1 - own.max(axis=-1) for own in model.predict_proba(split.X_test)]
        truth, labels, maps, plain = (
            np.concatenate([own.ravel()[::7] for own in arrays])
            for arrays in (split.y_test, labels, maps, plain)
        )
        is_wrong = (labels != truth)[truth >= 0]
        areas = (100 * roc_auc_score(is_wrong, own[truth >= 0]) for own in (maps, plain))
        return *areas, doubting / predicting

    found = report("AUROC", ["uncertainty", "1 - top", "x predict"], measure, options)
    print(f"Higher in {(found[:, 0] > found[:, 1]).sum()} of {len(found)} draws.")


def spoil(masks: list, rng: np.random.Generator) -> tuple[list, np.ndarray]:
    """Swap one mask's two commonest classes, replace one, and leave out one's largest object."""
    masks = [mask.copy() for mask in masks]
    varied = [i for i, mask in enumerate(masks) if len(np.unique(mask[mask >= 0])) > 1]
    swapped, replaced, lacking, donor = chosen = rng.choice(varied, 4, replace=False)
    mask = masks[swapped]
    first, second = np.argsort(-np.bincount(mask[mask >= 0]))[:2]
    masks[swapped] = np.select([mask == first, mask == second], [second, first], mask)
    sides = zip(masks[replaced].shape, masks[donor].shape, strict=True)
    masks[replaced] = masks[donor][np.ix_(*[np.arange(n) * other // n for n, other in sides])]
    mask = masks[lacking]
    ground = np.bincount(mask[mask >= 0]).argmax()
    regions = label_regions(np.where(mask == ground, 0, mask + 1))
    mask[regions == 1 + np.bincount(regions.ravel())[1:].argmax()] = ground
    return masks, chosen[:3]


def masks(options) -> None:
    refits = []

    def measure(task, data, draw):
        split = splits(task, data)[0]
        X = split.X_train + split.X_test
        y, spoilt = spoil(split.y_train + split.y_test, np.random.default_rng(draw))
        # A review takes only the features and the exposure from the model, and nothing trained.
        review = review_masks(fitted(task, data, draw), X, y, random_state=draw)
        if task in HAVE_MORE and draw == 0:
            refits.append((task, X, y, review.weights))
        by_weight, by_loss = (
            100 * np.isin(spoilt, order[:4]) for order in (review.order, np.argsort(-review.losses))
        )
        return *by_weight, by_weight.mean(), by_loss.mean()

    columns = ["swapped", "replaced", "left out", "all", "by loss"]
    report("Spoilt masks among the four lowest weights, in per cent", columns, measure, options)
    for task, X, y, weights in refits:
        folder, model = options.data / "suite" / task, SSPNSegmenter("flat", random_state=0)
        images, truth = _read(folder / "images")[24:48], _masks(folder / "masks")[24:48]
        truth = [np.sign(mask) ** 2 for mask in truth] if task == "nuclei" else truth
        plain, weighted = (
            100 * mean_iou(truth, model.fit(X, y, own).predict(images)) for own in (None, weights)
        )
        print(f"{task}: mean IoU {plain:.1f}, refitted with the weights {weighted:.1f}", flush=True)


def suggestions(options) -> None:
    def measure(task, data, draw):
        """Label two of a draw's training images, and choose windows from its other six."""
        split, rng = splits(task, data)[draw], np.random.default_rng(draw)
        X, y = split.X_train, split.y_train
        model = SSPNSegmenter("flat", random_state=draw).fit(X[:2], y[:2])
        side = round(WINDOW * np.sqrt(y[0].size))
        regions = suggest_regions(model, X[2:], 10, size=side, random_state=draw)
        models = [model]
        for windows in [(r.image, r.window) for r in regions], random_windows(y[2:], side, rng):
            partial = {image: np.full_like(y[2 + image], -1) for image, _ in windows}
            for image, window in windows:
                partial[image][window] = y[2 + image][window]
            more = X[:2] + [X[2 + image] for image in partial], y[:2] + list(partial.values())
            models.append(clone(model).fit(*more))
        start, *ends = (100 * mean_iou(split.y_test, m.predict(split.X_test)) for m in models)
        return start, *(end - start for end in ends)

    found = report("Mean IoU and its gain", ["two masks", "suggested", "random"], measure, options)
    lead = found[:, 1] - found[:, 2]
    error = lead.std() / np.sqrt(max(len(lead) - 1, 1))
    print(f"Ahead in {(lead > 0).sum()} of {len(lead)} draws, by {lead.mean():.2f} +- {error:.2f}.")


def random_windows(masks: list, side: int, rng: np.random.Generator) -> list:
    """Draw ten windows that do not overlap."""
    taken, found = [np.zeros(mask.shape, bool) for mask in masks], []
    while len(found) < 10:
        image = int(rng.integers(len(masks)))
        window = tuple(
            slice(i, i + side) for i in rng.integers(np.add(masks[image].shape, 1 - side))
        )
        if not taken[image][window].any():
            taken[image][window] = True
            found.append((image, window))
    return found


def cued_scene(kind: int, rng: np.random.Generator) -> tuple:
    """Paint a disc whose class shows only in the colour of a dot nearby. Also give both places."""
    grid, centre = np.indices((64, 64)).transpose(1, 2, 0), rng.integers(22, 42, 2)
    angle = rng.uniform(0, 2 * np.pi)
    dot = centre + 14 * np.array([np.sin(angle), np.cos(angle)])
    disc, cue = (np.linalg.norm(grid - at, axis=-1) <= r for at, r in ((centre, 6), (dot, 4)))
    image = np.full((64, 64, 3), 0.35)
    image[disc], image[cue] = 0.8, (0.9, 0.2, 0.2) if kind == 1 else (0.2, 0.3, 0.9)
    image += rng.normal(0, 0.04, image.shape)
    return image.astype(np.float32), disc * kind, tuple(centre.tolist()), cue


def explanations(_) -> None:
    rng = np.random.default_rng(1)
    X, y, points, cues = zip(*(cued_scene(1 + i % 2, rng) for i in range(36)), strict=True)
    X, y = list(X), list(y)
    print("\nFor 12 discs, whether the saliency peaks within two pixels of the cue (chance: 2%):")
    # A model that normalises can tell the classes by the blue dot alone, which widens a range.
    for normalize in None, "auto":
        model = SSPNSegmenter("flat", normalize=normalize, random_state=0).fit(X[:24], y[:24])
        found = []
        for image, mask, point, cue in zip(X[24:], y[24:], points[24:], cues[24:], strict=True):
            own = explain(model, image, point, X[:24], y[:24], against=3 - mask[point])
            near, peak = ndimage.binary_dilation(cue, iterations=2), own.saliency.argmax()
            found.append((near.ravel()[peak], roc_auc_score(cue.ravel(), own.saliency.ravel())))
        hits, area = 100 * np.mean(found, axis=0)
        print(f"  {normalize=}: {hits:.0f}%, and its AUROC for the cue's pixels is {area:.1f}")
    print("A logistic regression on four examples' filters agrees with the model, in per cent:")
    teach("cued scenes", model, X, y, 24, rng)
    X, y = make_scenes(20, shape=(64, 80), random_state=0)
    teach("farm scenes", SSPNSegmenter("flat", random_state=0).fit(X[:8], y[:8]), X, y, 8, rng)


def teach(title: str, model: SSPNSegmenter, X, y, n_train: int, rng: np.random.Generator) -> None:
    """Judge the examples by another learner, on other features, than those that chose them."""
    features = np.array(list(FilterFeatures().fit(X[:n_train]).transform(X)))
    features /= np.maximum(features[:n_train].std(axis=(0, 1, 2)), 1e-6)
    y, found = np.array(y[:n_train]), []

    def some(where, n):
        return tuple(rng.choice(np.argwhere(where), n).T)

    for i, labels in enumerate(model.predict(X[n_train:]), n_train):
        for label in np.unique(labels):
            point = tuple(int(along[0]) for along in some(labels == label, 1))
            own = explain(model, X[i], point, X[:n_train], y, n_masks=0)
            pair = [label, own.runner_up]
            chosen = [features[p.image][p.point] for p in own.examples + own.counterexamples]
            drawn = [np.vstack([features[some(y == k, 2)] for k in pair]) for _ in range(10)]
            probes = {k: features[i][some(labels == k, 100)] for k in pair if k in labels}
            scores = []
            for rows in chosen, *drawn:
                learner = LogisticRegression().fit(rows, np.repeat(pair, 2))
                elsewhere = np.mean([learner.predict(own) == k for k, own in probes.items()])
                scores.append((learner.predict([features[i][point]])[0] == label, elsewhere))
            found.append([scores[0], np.mean(scores[1:], axis=0)])
    (at, around), (random_at, random_around) = 100 * np.mean(found, axis=0)
    print(
        f"  {title}, {len(found)} points: {at:.1f} there and {around:.1f} elsewhere; with random "
        f"examples {random_at:.1f} and {random_around:.1f}",
        flush=True,
    )


PARTS = {
    "validation": validation,
    "uncertainty": doubts,
    "masks": masks,
    "suggestions": suggestions,
    "explain": explanations,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds suite/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tasks", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--draws", type=int, choices=(1, 2, 3), default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for part in options.parts:
        print(f"({part}: {timed(PARTS[part], options)[1]:.0f} CPU-seconds)", flush=True)


if __name__ == "__main__":
    main()

"""Find objects: accuracy beside watersheds, and the time and memory that it takes."""

import argparse
import itertools
import time
import tracemalloc
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import feature, filters, segmentation
from sklearn.metrics import roc_auc_score

from benchmarks import shapes, tasks
from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._objects import Comparison
from sklearn_sspn.inspection import uncertainty
from sklearn_sspn.io import load_folder
from sklearn_sspn.measure import object_table
from sklearn_sspn.metrics import mean_iou, object_count_error, object_f1, panoptic_quality

ROW = "{:<18} {:<28} {:>6} {:>6} {:>12}".format


def report(task: str, method: str, truth: list, found: list) -> None:
    scores = [f"{metric(truth, found):.3f}" for metric in (object_f1, panoptic_quality)]
    print(ROW(task, method, *scores, f"{object_count_error(truth, found):.1%}"), flush=True)


def watershed(mask, apart: float | None, spacing):
    """Split a mask between the peaks of its distance transform, or with None not at all."""
    regions = ndimage.label(mask)[0]
    if apart is None:
        return regions
    distance = ndimage.distance_transform_edt(mask, spacing)
    smooth = ndimage.gaussian_filter(distance, 1 / np.array(spacing))
    footprint = np.ones([2 * max(1, round(apart / step)) + 1 for step in spacing], bool)
    peaks = feature.peak_local_max(smooth, footprint=footprint, exclude_border=False)
    markers = np.zeros(mask.shape, bool)
    markers[tuple(peaks.T)] = True
    markers = ndimage.label(markers, np.ones((3,) * mask.ndim))[0]
    split = segmentation.watershed(-distance, markers, mask=mask)
    return np.where(split > 0, split, mask * (regions + split.max()))


def without_specks(maps: list, least: float) -> list:
    return [ids * (np.bincount(ids.ravel()) >= least)[ids] for ids in maps]


def tuned(masks: list, truth: list, new_masks: list, parts: bool, spacing) -> list:
    """Choose a watershed's distance and the least size on training images, and apply them."""
    masks, truth = masks[:12], truth[:12]
    sizes = np.concatenate([np.unique(ids[ids > 0], return_counts=True)[1] for ids in truth])
    radius = (np.median(sizes) * np.prod(spacing)) ** (1 / len(spacing)) / 1.7
    scores = {}
    for apart in radius * np.array([0.35, 0.6, 1, 1.6]) if parts else [None]:
        split = [watershed(mask, apart, spacing) for mask in masks]
        for least in np.median(sizes) * np.array([0.02, 0.08, 0.2]):
            scores[apart, least] = object_f1(truth, without_specks(split, least))
    apart, least = max(scores, key=scores.get)
    return without_specks([watershed(mask, apart, spacing) for mask in new_masks], least)


def otsu(image):
    smooth = ndimage.gaussian_filter(image.astype(float), 1)
    return ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))


def compare(task: str, model, X: list, y: list, X_test: list, y_test: list) -> None:
    """Score a model, and other ways to split its own mask and Otsu's."""
    spacing, found = model.spacing or (1, 1), list(model.predict(X_test))
    report(task, "SSPNInstanceSegmenter", y_test, found)
    ours = [ids > 0 for ids in model.predict(X[:12])], [ids > 0 for ids in found]
    theirs = list(map(otsu, X[:12])), list(map(otsu, X_test))
    for method, (train, test), parts in (
        ("its mask, connected regions", ours, False),
        ("its mask, watershed", ours, True),
        ("Otsu, watershed", theirs, True),
    ):
        report(task, method, y_test, tuned(train, y, test, parts, spacing))


def predict_ratio(task: str, objects, classes, X: list) -> None:
    times = np.empty((3, 2))
    for row, (i, model) in itertools.product(times, enumerate((objects, classes))):
        start = time.process_time()
        model.predict(X)
        row[i] = (time.process_time() - start) / len(X)
    ours, plain = 1000 * times.min(axis=0)
    print(f"{task}: predict {ours:.0f} ms, {ours / plain:.2f} times SSPNSegmenter's {plain:.0f} ms")


@cache
def _nuclei(data: Path, name: str = "nuclei") -> tuple[list, list]:
    files = load_folder(data / "suite" / name, instances=True)
    return list(files.images), list(files.masks)


def nuclei(options) -> None:
    X, y = _nuclei(options.data)
    for draw in options.draws:
        train = slice(8 * draw, 8 * draw + 8)
        X_test, y_test = (items[: train.start] + items[train.stop : 24] for items in (X, y))
        model = SSPNInstanceSegmenter(random_state=options.seed).fit(X[train], y[train])
        compare(f"nuclei, draw {draw}", model, X[train], y[train], X_test, y_test)
        if draw == 0:
            plain = SSPNSegmenter(random_state=options.seed).fit(
                X[train], [m > 0 for m in y[train]]
            )
            predict_ratio("nuclei", model, plain, X_test)


def checks(options) -> None:
    """Compare the held-out F1 with the test's, and see whether wrong objects are doubtful."""
    for name in "nuclei", "stained_nuclei":
        (X, y), scores = _nuclei(options.data, name), []
        for draw in options.draws:
            train = slice(8 * draw, 8 * draw + 8)
            X_test, y_test = (items[: train.start] + items[train.stop : 24] for items in (X, y))
            model = SSPNInstanceSegmenter(random_state=options.seed).fit(X[train], y[train])
            found = model.predict(X_test)
            scores.append((model.validation_.f1, object_f1(y_test, found)))
            auc = doubt_auc(y_test, found, uncertainty(model, X_test))
            text = "{}, draw {}: held-out F1 {:.3f}, test F1 {:.3f}, AUC of uncertainty {:.3f}"
            print(text.format(name, draw, *scores[-1], auc), flush=True)
        gaps = np.subtract(*np.transpose(scores))
        print(f"{name}: held-out minus test {gaps.mean():+.3f}, unsigned {abs(gaps).mean():.3f}")


def doubt_auc(truth: list, found: list, maps: list) -> float:
    """Return how well a predicted object's mean uncertainty tells that it has no match."""
    is_wrong, doubts = [], []
    for true, ids, doubt in zip(truth, found, maps, strict=True):
        pairs, numbers = Comparison.of(true.astype(int), ids), np.arange(1, ids.max() + 1)
        is_wrong.extend(~np.isin(numbers, pairs.predicted[pairs.iou >= 0.5]))
        doubts.extend(ndimage.mean(doubt, ids, numbers))
    return roc_auc_score(is_wrong, doubts)


def nuclei_48(options) -> None:
    X, y = _nuclei(options.data)
    model = SSPNInstanceSegmenter(random_state=options.seed).fit(X[:48], y[:48])
    compare("nuclei, 48 images", model, X[:48], y[:48], X[48:], y[48:])


def mosaics(options) -> None:
    """Use the touching mosaics, in which each ninth of an image is one cell."""
    tiles = np.kron(np.arange(1, 10).reshape(3, 3), np.ones((56, 56), int))
    for fold, split in enumerate(tasks.mosaics(options.data, touching=True)):
        ids, truth = ([tiles * (mask > 0) for mask in y] for y in (split.y_train, split.y_test))
        settings, task = {"random_state": options.seed, **split.options}, f"mosaics, fold {fold}"
        objects = SSPNInstanceSegmenter(**settings).fit(split.X_train, ids, labels=split.y_train)
        plain = SSPNSegmenter(**settings).fit(split.X_train, split.y_train)
        report(task, "SSPNInstanceSegmenter", truth, objects.predict(split.X_test))
        ours, other = (
            mean_iou(split.y_test, [parse.labels for parse in model.parse(split.X_test)])
            for model in (objects, plain)
        )
        print(f"  mean IoU {ours:.3f}, and SSPNSegmenter's {other:.3f}")
        predict_ratio(task, objects, plain, split.X_test)


def volumes(options) -> None:
    train, test = (shapes.collection(shapes.ellipsoids, n, seed) for seed, n in enumerate((2, 4)))
    model = SSPNInstanceSegmenter(spacing=(4, 1, 1), random_state=options.seed).fit(*train)
    compare("ellipsoids", model, *train, *test)


def unround(options) -> None:
    for draw in shapes.worms, shapes.lobes, shapes.grains:
        train, test = (shapes.collection(draw, n, seed) for seed, n in enumerate((4, 6)))
        model = SSPNInstanceSegmenter(random_state=options.seed).fit(*train)
        compare(draw.__name__, model, *train, *test)


def crowds(options) -> None:
    """Predict, measure and score collages of about 2,000 and 20,000 objects."""
    small = {"shape": (112, 112), "spacing": (1, 1), "radius": 5, "count": 80}
    X, y = shapes.collection(shapes.ellipsoids, 8, 0, **small)
    model = SSPNInstanceSegmenter(random_state=options.seed).fit(X[:3], y[:3])
    object_f1(y[:1], model.predict(X[:1]))
    for shape in (5, 5), (10, 25):
        plan = np.random.default_rng(0).integers(3, 8, shape)
        image = np.block([[X[i] for i in row] for row in plan])
        truth = np.block([[y[i] for i in row] for row in plan])
        truth += (truth > 0) * np.kron(100 * np.arange(plan.size).reshape(shape), 1 + 0 * y[0])
        marks = [time.process_time()]
        (parse,) = model.parse([image])
        found = parse.instances
        marks.append(time.process_time())
        object_table(parse, image)
        marks.append(time.process_time())
        score = object_f1([truth], [found])
        marks.append(time.process_time())
        tracemalloc.start()
        object_f1([truth], [found := model.predict([image])[0]])
        object_table(found, image)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{len(np.unique(truth)) - 1:,} objects: F1 {score:.3f}, peak {peak / 1e6:.0f} MB, "
            "predict {:.2f} s, measure {:.2f} s, score {:.2f} s".format(*np.diff(marks)),
            flush=True,
        )


PARTS = {
    part.__name__: part for part in (nuclei, checks, nuclei_48, mosaics, volumes, unround, crowds)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="for the nuclei and the mosaics")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--draws", nargs="+", type=int, choices=range(3), default=range(3))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data is None and {"nuclei", "checks", "nuclei_48", "mosaics"} & set(options.parts):
        parser.error("the nuclei and the mosaics need --data")
    warnings.filterwarnings("ignore", ".*may be poor")
    print(ROW("task", "method", "F1", "PQ", "count error"))
    for name in options.parts:
        start = time.process_time()
        PARTS[name](options)
        print(f"({name} took {time.process_time() - start:.0f} s of CPU)", flush=True)


if __name__ == "__main__":
    main()

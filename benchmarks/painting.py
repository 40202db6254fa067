"""Paint as a user would, and measure accuracy, the time per stroke, and the objects found.

    python -m benchmarks.painting accuracy latency objects --data DIR [--cache FILE]

The simulated user paints one stroke per class, and then twelve more, each into the largest mistake.
The peer is what ilastik and scikit-image's tutorial use: a random forest on cached filters.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage import feature, measure
from sklearn.ensemble import RandomForestClassifier

from benchmarks.tasks import SUITE, _masks, _read
from sklearn_sspn.interactive import LiveSegmenter
from sklearn_sspn.metrics import object_f1

N_CORRECTIONS = 12
HALF_WIDTH, HALF_LENGTH = 1, 15


def paint(strokes, truth, region, half_length=HALF_LENGTH):
    """Paint 3 by 31 pixels through the deepest point of a region, but only on its true label."""
    depth = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    centre = np.unravel_index(depth.argmax(), depth.shape)
    boxes = [
        tuple(slice(max(c - h, 0), c + h + 1) for c, h in zip(centre, halves, strict=True))
        for halves in ((HALF_WIDTH, half_length), (half_length, HALF_WIDTH))
    ]
    box = max(boxes, key=lambda box: region[box].sum())
    strokes[box][truth[box] == truth[centre]] = truth[centre]


def largest_region(labels):
    """Return the largest connected region of one label, leaving out -1."""
    regions = measure.label(labels, background=-1, connectivity=1)
    return regions == 1 + np.bincount(regions.ravel(), minlength=2)[1:].argmax()


def mean_iou(truth, labels):
    classes, labels = np.unique(truth[truth >= 0]), np.where(truth < 0, -1, labels)
    pairs = ((truth == k, labels == k) for k in classes)
    return 100 * np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def forest(image, filters=None, **options):
    axis = -1 if image.ndim == 3 else None
    stack = feature.multiscale_basic_features(image, channel_axis=axis, **(filters or {}))
    rows = np.ascontiguousarray(stack.reshape(-1, stack.shape[-1]), np.float32)

    def segment(strokes):
        is_painted = strokes.ravel() >= 0
        model = RandomForestClassifier(100, random_state=0, **options)
        model.fit(rows[is_painted], strokes.ravel()[is_painted])
        return np.where(strokes >= 0, strokes, model.predict(rows).reshape(strokes.shape))

    return segment


def live(image):
    segmenter = LiveSegmenter([image], random_state=0)
    return lambda strokes: segmenter.update(0, strokes).predict(0)


def session(method, image, truth):
    """Return the mean IoU after each stroke, and the mean time of the corrections."""
    segment, strokes = method(image), np.full(truth.shape, -1)
    for label in np.unique(truth[truth >= 0]):
        paint(strokes, truth, largest_region(np.where(truth == label, label, -1)))
    labels = segment(strokes)
    scores, times = [mean_iou(truth, labels)], []
    for _ in range(N_CORRECTIONS):
        if (mistakes := np.where(labels != truth, truth, -1)).max() >= 0:
            paint(strokes, truth, largest_region(mistakes))
        start = time.process_time()
        labels = segment(strokes)
        times.append(time.process_time() - start)
        assert (labels == strokes)[strokes >= 0].all(), "A painted pixel lost its label."
        scores.append(mean_iou(truth, labels))
    return scores, np.mean(times)


def pairs_of(data, task, first, count):
    """Return some images of a task that have at least two classes, with their masks."""
    folder = data / "suite" / task
    masks = _masks(folder / "masks")
    masks = [(mask != 0).astype(int) for mask in masks] if task == "nuclei" else masks
    pairs = list(zip(_read(folder / "images"), masks, strict=True))[first:]
    return [(x, y) for x, y in pairs if len(np.unique(y[y >= 0])) > 1][:count]


def accuracy(options):
    path = options.cache
    cache = json.loads(path.read_text()) if path and path.exists() else {}
    print(f"{'':10}{'mean IoU after 0, 4 and 12 corrections, and seconds a stroke':>62}")
    print(f"{'':10}{'forest':>31}{'live':>31}")
    table = []
    for task in SUITE:
        results = []
        for k, pair in enumerate(pairs_of(options.data, task, options.first, options.count)):
            if (key := f"{task} {options.first} {k}") not in cache:
                cache[key] = session(forest, *pair)
            both = cache[key], session(live, *pair)
            results.append([[*np.take(scores, [0, 4, -1]), seconds] for scores, seconds in both])
        if path:
            path.write_text(json.dumps(cache))
        table.append(np.mean(results, axis=0))
        _print_row(task, table[-1])
    _print_row("mean", np.mean(table, axis=0))


def _print_row(name, row):
    cells = (f"{a:10.1f}{b:7.1f}{c:7.1f}{seconds:7.3f}" for a, b, c, seconds in row)
    print(f"{name:10}", *cells, sep="", flush=True)


def latency(options):
    """Time a view of 512 by 512 pixels: alone, in a 100-megapixel file, and in a volume."""
    image, truth = pairs_of(options.data, "streets", 0, 1)[0]
    image, truth = np.tile(image, (3, 2, 1))[:512, :512], np.tile(truth, (3, 2))[:512, :512]
    with tempfile.TemporaryDirectory() as folder:
        path, corner = Path(folder, "large.tif"), 5000
        large = np.roll(np.tile(image, (20, 20, 1)), (corner, corner), (0, 1))
        tifffile.imwrite(path, large, tile=(256, 256))
        del large
        cases = {
            "512 x 512": (image, np.s_[:, :]),
            "10,240 x 10,240": (path, np.s_[corner : corner + 512, corner : corner + 512]),
            "200 x 512 x 512": (np.broadcast_to(image, (200, 512, 512, 3)), np.s_[100, :, :]),
        }
        session(live, image[:64, :64], truth[:64, :64])  # loads the compiled code
        print(f"{len(np.unique(truth[truth >= 0]))} classes. Seconds from stroke to labels:")
        print(f"{'':18}{'first':>8}{'median':>8}{'slowest':>8}")
        for name, (source, window) in cases.items():
            segmenter, times = LiveSegmenter([source], random_state=0), []

            def segment(strokes, segmenter=segmenter, window=window, times=times):
                start = time.process_time()
                labels = segmenter.update(0, strokes, window).predict(0, window)
                times.append(time.process_time() - start)
                return labels

            session(lambda _, segment=segment: segment, image, truth)
            print(f"{name:18}{times[0]:8.3f}{np.median(times[1:]):8.3f}{max(times[1:]):8.3f}")


def object_strokes(truth, rng, n_objects=20, n_background=5):
    """Paint a short stroke in some objects, and on the background of randomly placed squares."""
    strokes, ids = np.full(truth.shape, -1), np.unique(truth[truth > 0])
    for number in rng.permutation(ids)[:n_objects]:
        region = truth == number
        paint(strokes, truth, region, half_length=max(1, int(np.sqrt(region.sum()) / 3)))
    for y, x in rng.permutation(np.argwhere(truth == 0))[:n_background]:
        region, square = np.zeros(truth.shape, bool), np.s_[y : y + 16, x : x + 16]
        region[square] = truth[square] == 0
        paint(strokes, truth, region)
    return strokes


def objects(options):
    for task in ("nuclei", "stained_nuclei"):
        folder, scores = options.data / "suite" / task, []
        pairs = zip(_read(folder / "images"), _read(folder / "masks"), strict=True)
        for k, (image, truth) in enumerate(pairs):
            strokes = object_strokes(truth.astype(int), np.random.default_rng(k))
            segmenter = LiveSegmenter([image], instances=True, random_state=0)
            scores.append(object_f1([truth], [segmenter.update(0, strokes).predict(0)]))
        halves = " and ".join(f"{np.mean(half):.3f}" for half in np.array_split(scores, 2))
        print(f"{task}: F1 {np.mean(scores):.3f} on {len(scores)} images; {halves} by halves")


def main():
    parts = {part.__name__: part for part in (accuracy, latency, objects)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="a file that keeps the forest's results")
    parser.add_argument("--first", type=int, default=0, help="each task's first image")
    parser.add_argument("--count", type=int, default=3, help="how many images of each task")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()

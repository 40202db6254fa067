"""Count the objects that a model loses when its test images are changed in harmless ways.

Each model is fitted to eight images. An object is a connected part of the true foreground. It was
found if more than half of it is foreground in the result, and is lost if less than half as much is
after a change. Objects that a change cuts or covers by more than a quarter are not counted.

Usage: python -m benchmarks.robustness --data DIR [--tasks NAME ...] [--draws K ...]
"""

import argparse
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from benchmarks.tasks import Split, suite
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn.io import load_folder

TASKS = ("blood", "heart", "nuclei")
_SMALLEST = 20


def load(task: str, data: Path, draw: int) -> Split:
    if task != "blood":
        return suite(task, data)[draw]
    files = load_folder(data / "blood")
    X, y = (list(items)[::12][:24] for items in (files.images, files.masks))
    own = slice(8 * draw, 8 * draw + 8)
    return Split(X[own], y[own], X[: own.start] + X[own.stop :], y[: own.start] + y[own.stop :])


def _padded(array, margins, mode):
    return np.pad(array, [*margins, *[(0, 0)] * (array.ndim - 2)], mode)


# A change takes an image and its objects' ids, and the next test image with its own. It returns
# the changed image, and the ids of what is still to be seen.


def side_by_side(image, ids, other, other_ids):
    rows = max(len(image), len(other))

    def joined(parts, mode):
        return np.hstack([_padded(x, [(0, rows - len(x)), (0, 0)], mode) for x in parts])

    return joined([image, other], "edge"), joined([ids, other_ids], "constant")


def shifted(image, ids, *_):
    """Move the view by a quarter, towards the side on which the objects have the most room."""
    room = {}
    for axis in (0, 1):
        along = np.flatnonzero(ids.any(axis=1 - axis)).tolist() or [0]
        room[axis, 0], room[axis, 1] = ids.shape[axis] - 1 - along[-1], along[0]
    axis, is_backwards = max(room, key=room.get)
    n, margins, window = ids.shape[axis] // 4, [(0, 0)] * 2, [slice(None)] * 2
    margins[axis], window[axis] = ((0, n), slice(n, None)) if is_backwards else ((n, 0), slice(-n))
    return _padded(image, margins, "edge")[*window], _padded(ids, margins, "constant")[*window]


def speck(image, ids, *_):
    """Saturate a square of 0.5% of the image, as far from the objects as may be."""
    half = round(np.sqrt(0.005 * ids.size) / 2)
    distances = ndimage.distance_transform_edt(np.pad(ids == 0, 1))[1:-1, 1:-1]
    centre = np.unravel_index(distances.argmax(), ids.shape)
    square = tuple(slice(max(i - half, 0), i + half) for i in centre)
    image, ids = image.copy(), ids.copy()
    image[square], ids[square] = np.iinfo(image.dtype).max, 0
    return image, ids


def _row(image, ids, value):
    """Overwrite the row that crosses the most foreground."""
    image, ids, row = image.astype(np.int16), ids.copy(), np.count_nonzero(ids, axis=1).argmax()
    image = np.ma.array(image) if value is np.ma.masked else image
    image[row], ids[row] = value, 0
    return image, ids


CHANGES = {
    "side by side": side_by_side,
    "shifted": shifted,
    "speck": speck,
    "masked row": lambda image, ids, *_: _row(image, ids, np.ma.masked),
    "row of 0": lambda image, ids, *_: _row(image, ids, 0),
    "row of -9999": lambda image, ids, *_: _row(image, ids, -9999),
}


def found_shares(model, image, ids, n_ids: int):
    """Return the share of each object that is foreground in the result, and any warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        labels = np.ma.filled(model.predict([image])[0], 0)
    sizes = np.bincount(ids.ravel(), minlength=n_ids)
    shares = np.bincount(ids[labels != 0], minlength=n_ids) / np.maximum(sizes, 1)
    return shares, sizes, [str(warning.message) for warning in caught]


def run(model, split: Split, changes: list[str], verbose: bool = False):
    """Yield for each change and test image whether an object was lost, and whether it warned."""
    objects, n_ids = [], 1
    for mask in split.y_test:
        ids, count = ndimage.label(mask > 0)
        objects.append(np.where(ids > 0, ids + n_ids - 1, 0))
        n_ids += count
    before, sizes = np.zeros((2, n_ids))
    pairs = list(zip(split.X_test, objects, strict=True))
    for i, pair in enumerate(pairs):
        shares, own_sizes, said = found_shares(model, *pair, n_ids)
        before += shares
        sizes += own_sizes
        if verbose and said:
            print(f"# unchanged {i}: {said}")
        yield "unchanged", False, bool(said)
    was_found = (before > 0.5) & (sizes >= _SMALLEST) & (np.arange(n_ids) > 0)
    for name in changes:
        for i, pair in enumerate(pairs):
            changed = CHANGES[name](*pair, *pairs[(i + 1) % len(pairs)])
            after, left, said = found_shares(model, *changed, n_ids)
            lost = was_found & (left >= 0.75 * sizes) & (after < before / 2)
            if verbose and lost.any():
                print(f"# {name} {i}: lost objects of {sizes[lost].tolist()} pixels; {said}")
            yield name, bool(lost.any()), bool(said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--changes", nargs="*", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--draws", nargs="+", type=int, choices=range(3), default=range(3))
    parser.add_argument("--memory", help="a folder in which fits are cached")
    parser.add_argument("--verbose", action="store_true", help="print each loss and warning")
    arguments = parser.parse_args()

    print(f"{'task':<8}{'change':<14}{'images':>8}{'all kept':>10}{'warned':>8}{'silent loss':>13}")
    for task in arguments.tasks:
        results = defaultdict(list)
        for draw in arguments.draws:
            split = load(task, arguments.data, draw)
            model = SSPNSegmenter(random_state=0, memory=arguments.memory)
            model.fit(split.X_train, split.y_train)
            for name, *result in run(model, split, arguments.changes, arguments.verbose):
                results[name].append(result)
        for name, rows in results.items():
            lost, warned = np.transpose(rows)
            counts = f"{len(rows):>8}{(~lost).sum():>10}{warned.sum():>8}"
            print(f"{task:<8}{name:<14}{counts}{(lost & ~warned).sum():>13}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

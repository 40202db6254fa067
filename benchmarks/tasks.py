"""The data sets of the accuracy benchmark, each as one or more training and test splits."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from sklearn_sspn.io import load_folder

STANFORD = ("sky", "tree", "road", "grass", "water", "building", "mountain", "foreground")
SUITE = ("streets", "heart", "steel", "cracks", "coating", "nuclei")
CELL_TYPES = ("neutrophil", "lymphocyte", "monocyte", "eosinophil")
BLOOD = {0: "background"} | {
    2 * i + j + 1: f"{kind}_{part}"
    for i, kind in enumerate(CELL_TYPES)
    for j, part in enumerate(("cytoplasm", "nucleus"))
}


@dataclass
class Split:
    X_train: list
    y_train: list
    X_test: list
    y_test: list
    options: dict = field(default_factory=dict)
    objects_per_image: int | None = None
    # Only the U-Net is told these.
    is_upright: bool = True
    may_mirror: bool = True


def _load(folder: Path, **options) -> tuple[list, list]:
    data = load_folder(folder, **options)
    return list(data.images), list(data.masks)


def _pick(items: list, numbers) -> list:
    return [items[i] for i in numbers]


def _read(folder: Path) -> list:
    return [np.array(Image.open(path)) for path in sorted(folder.iterdir())]


def _masks(folder: Path) -> list:
    return [np.where(mask == 255, -1, mask.astype(int)) for mask in _read(folder)]


def suite(task: str, data: Path) -> list[Split]:
    """Of a task's first 24 images, draw k trains on numbers 8k to 8k + 7 and tests on the rest."""
    folder = data / "suite" / task
    X, y = _read(folder / "images")[:24], _masks(folder / "masks")[:24]
    if task.endswith("nuclei"):
        y = [(mask != 0).astype(int) for mask in y]
    is_upright = task in ("streets", "heart", "coating")
    return [
        Split(
            X[i : i + 8],
            y[i : i + 8],
            X[:i] + X[i + 8 :],
            y[:i] + y[i + 8 :],
            is_upright=is_upright,
            may_mirror=task != "heart",
        )
        for i in (0, 8, 16)
    ]


def nuclei_exposed(data: Path, gain: float = 1, offset: float = 0) -> list[Split]:
    """Test on images of another exposure, rounded as a camera would."""
    splits = suite("nuclei", data)
    for split in splits:
        split.X_test = [
            np.rint(gain * x.astype(float) + offset).astype(np.uint16) for x in split.X_test
        ]
    return splits


def heart_scribbles(data: Path) -> list[Split]:
    X, y = _read(data / "suite/heart/images"), _masks(data / "suite/heart/masks")
    return [Split(X[:70], _masks(data / "suite/heart_scribbles")[:70], X[70:], y[70:])]


def stanford(data: Path) -> list[Split]:
    train, test = (_load(data / "stanford" / part, ignore=255) for part in ("train", "test"))
    return [Split(*train, *test, {"class_names": dict(enumerate(STANFORD))})]


def _few(split: Split, n_images: int, n_draws: int = 2) -> list[Split]:
    """Draw disjoint small training sets."""
    order = np.random.default_rng(0).permutation(len(split.X_train))
    return [
        Split(
            _pick(split.X_train, chosen),
            _pick(split.y_train, chosen),
            split.X_test,
            split.y_test,
            split.options,
        )
        for chosen in order[: n_images * n_draws].reshape(n_draws, n_images)
    ]


def stanford_10(data: Path) -> list[Split]:
    return _few(stanford(data)[0], 10)


def blood_5(data: Path) -> list[Split]:
    X, y = _load(data / "blood")
    return _few(Split(X[1::3] + X[2::3], y[1::3] + y[2::3], X[::3], y[::3]), 5)


def typed_blood(data: Path) -> list[Split]:
    """Label each cell's two parts by its type, leaving out the one basophil. Three folds."""
    files = load_folder(data / "blood")
    with (data / "blood" / "types.csv").open(newline="") as file:
        types = {int(number): int(kind) for number, kind in list(csv.reader(file))[1:]}
    cells = []
    for name, image, mask in zip(files.names, files.images, files.masks, strict=True):
        number = int(Path(name).stem)
        if (kind := types[number]) <= len(CELL_TYPES):
            labels = np.select([mask == 128, mask == 255], [2 * kind - 1, 2 * kind])
            cells.append((number % 3, image, labels.astype(np.uint8)))
    return [
        Split(
            *([c[i] for c in cells if (c[0] == fold) == held] for held in (0, 1) for i in (1, 2)),
            {"class_names": BLOOD},
        )
        for fold in range(3)
    ]


def _tight(image, mask, side: int = 56):
    """Crop a cell so closely that its neighbours in a mosaic touch it."""
    centre = np.round(ndimage.center_of_mass(mask > 0)).astype(int)
    top, left = np.clip(centre - side // 2, 0, np.array(mask.shape) - side)
    return image[top : top + side, left : left + side], mask[top : top + side, left : left + side]


def _full_size(image, mask, side: int = 120):
    """Extend the few smaller pictures with copies of their edges."""
    margins = [(0, max(side - length, 0)) for length in mask.shape]
    image, mask = np.pad(image, [*margins, (0, 0)], "edge"), np.pad(mask, margins, "edge")
    return image[:side, :side], mask[:side, :side]


def mosaic(X: list, y: list, side: int, seed: int = 0) -> tuple[list, list]:
    """Shuffle cells of one size into mosaics of `side` by `side`."""
    order = np.random.default_rng(seed).permutation(len(X))
    plans = order[: len(X) // side**2 * side**2].reshape(-1, side, side)

    def tile(items, plan):
        return np.concatenate([np.concatenate(_pick(items, row), axis=1) for row in plan])

    return [tile(X, plan) for plan in plans], [tile(y, plan) for plan in plans]


def mosaics(data: Path, touching: bool = False) -> list[Split]:
    def build(X, y):
        X, y = zip(*map(_tight if touching else _full_size, X, y), strict=True)
        return mosaic(X, y, 3)

    return [
        Split(*build(s.X_train, s.y_train), *build(s.X_test, s.y_test), s.options, 9)
        for s in typed_blood(data)
    ]


def aerial(data: Path) -> list[Split]:
    """Two folds, of alternate images."""
    X, y = _load(data / "aerial", ignore=["#9B9B9B", "black"])
    return [Split(X[i::2], y[i::2], X[1 - i :: 2], y[1 - i :: 2]) for i in (0, 1)]


def scribble(mask):
    """Keep strokes three pixels wide along the middle of each region, as a person might draw."""
    strokes = np.full(mask.shape, -1)
    for label in np.unique(mask[mask >= 0]):
        core = ndimage.binary_erosion(mask == label, iterations=2)
        strokes[ndimage.binary_dilation(skeletonize(core))] = label
    return strokes


def _scribbled(X: list, y: list) -> list[Split]:
    """Train on strokes in one image, and score on the rest of its pixels."""
    splits = []
    for image, mask in zip(X, y, strict=True):
        mask = mask.astype(int)
        strokes = scribble(mask)
        splits.append(Split([image], [strokes], [image], [np.where(strokes < 0, mask, -1)]))
    return splits


def scribbles_stanford(data: Path) -> list[Split]:
    return _scribbled(*(part[:10] for part in _load(data / "stanford" / "test", ignore=255)))


def scribbles_aerial(data: Path) -> list[Split]:
    split = aerial(data)[0]
    return _scribbled(split.X_test[::3], split.y_test[::3])


TASKS: dict[str, Callable[[Path], list[Split]]] = {
    **{task: partial(suite, task) for task in SUITE},
    "nuclei_half": partial(nuclei_exposed, gain=0.5),
    "nuclei_twice": partial(nuclei_exposed, gain=2),
    "nuclei_offset": partial(nuclei_exposed, offset=30),
    "heart_scribbles": heart_scribbles,
    "typed_blood": typed_blood,
    "mosaics": mosaics,
    "mosaics_touching": lambda data: mosaics(data, touching=True),
    "stanford": stanford,
    "stanford_2": lambda data: _few(stanford(data)[0], 2),
    "stanford_10": stanford_10,
    "blood_5": blood_5,
    "aerial": aerial,
    "scribbles_stanford": scribbles_stanford,
    "scribbles_aerial": scribbles_aerial,
}

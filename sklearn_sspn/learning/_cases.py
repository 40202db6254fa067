"""The held-out images on which grammars are tried, and how many of them a fit can afford."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array, Window, tiles
from sklearn_sspn.learning._masks import LARGEST_WHOLE, Masks

# The most `work` in one trial of a grammar, on whole images and on windows.
_WHOLE_WORK, _WINDOW_WORK = 4.5e6, 2e6
_WINDOW = 2**17
# Whole images are used if this many of them, or all, are affordable.
_FEWEST_WHOLE = 4
_MOST_WINDOWED = 8


def work(n_pixels: int, n_classes: int) -> float:
    """Estimate the time of a parse, in pixels of an image with up to 8 classes."""
    times = max(1, n_classes / 8)
    return (n_pixels + 5000 * times) * times


@dataclass(frozen=True)
class Case:
    """An image, or a window of one, with costs from a classifier that did not see it.

    Attributes
    ----------
    edges : dict
        For each blur, the contrast without a floor.
    truth : ndarray
        Class numbers, or IGNORED.
    valid : ndarray or None
        Where the image has data, if not everywhere.
    """

    image: int
    costs: Array
    edges: dict[float, Array]
    truth: Array
    weight: float
    valid: Array | None


@dataclass(frozen=True)
class Plan:
    """Which `images` become cases: whole, or `n_windows` windows of `window` pixels from each."""

    images: list[int]
    n_windows: int = 0
    window: int = 0

    @classmethod
    def of(cls, masks: Masks, seed: int) -> "Plan":
        """Choose images at random, but those with rare classes first."""
        n_classes, numbers = masks.areas.shape[1], np.array(list(masks.summaries))
        order = _covering(masks.areas, np.random.default_rng(seed))
        sizes = np.array([summary.size for summary in masks.summaries.values()])[order]
        n_whole = int((np.cumsum([work(n, n_classes) for n in sizes]) <= _WHOLE_WORK).sum())
        if sizes.max() <= LARGEST_WHOLE and n_whole >= min(len(masks), _FEWEST_WHOLE):
            return cls(sorted(numbers[order[:n_whole]].tolist()))
        window = int(_WINDOW / max(1, n_classes / 8))
        n_windows = max(1, int(_WINDOW_WORK / work(window, n_classes)))
        images = sorted(numbers[order[: min(n_windows, _MOST_WINDOWED)]].tolist())
        return cls(images, n_windows // len(images), window)

    @property
    def is_whole(self) -> bool:
        """Whether the cases are whole images, on which rules about images can be judged."""
        return not self.n_windows

    def windows(self, truth: Array) -> list[Window]:
        """Choose the windows of one image."""
        if self.is_whole:
            return [tuple(slice(0, length) for length in truth.shape)]
        windows, n_bins = list(tiles(truth.shape, self.window)), int(truth.max()) + 1 - IGNORED
        areas = np.array([np.bincount(truth[w].ravel() - IGNORED, None, n_bins) for w in windows])
        labelled = np.flatnonzero(areas[:, 1:].any(axis=1))
        order = labelled[_covering(areas[labelled, 1:], np.random.default_rng(0))]
        return [windows[i] for i in sorted(order[: self.n_windows])]


def _covering(areas: Array, rng: np.random.Generator) -> Array:
    """Shuffle the rows, and put first a few that show each class between them."""
    order = rng.permutation(len(areas))
    present = areas[order] > 0
    first = np.zeros(len(order), bool)
    for k in np.argsort(present.sum(axis=0), kind="stable"):
        if not present[first, k].any():
            first[present[:, k].argmax()] |= present[:, k].any()
    return np.concatenate([order[first], order[~first]])


def parts_of(case: Case, n_cases: int) -> list[Window]:
    """Divide a case so that there are enough parts in all to tell a gain from noise."""
    return list(tiles(case.truth.shape, math.ceil(case.truth.size / max(1, 8 // n_cases))))

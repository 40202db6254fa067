"""Choose the windows that are most worth labelling next."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from sklearn_sspn._data import IGNORED, as_collection, check_pairs, class_numbers, count_labels
from sklearn_sspn._prediction import Predictor
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.inspection._subject import (
    Sight,
    Subject,
    check_count,
    embed,
    mask_for,
    seed_of,
)
from sklearn_sspn.inspection._uncertainty import N_PARSES, measure_uncertainty

# Pixels that are sampled for each window's worth of an image, and the limits per image.
_PER_WINDOW, _N_POINTS = 40, (200, 10_000)
_N_KINDS, _N_CLUSTERED = 48, 6000
# A model that has seen little is also wrong where it is sure.
_LEAST_DOUBT = 0.02
# Each window that an image already has multiplies the worth of its next by this.
_SAME_IMAGE = 0.5


@dataclass(frozen=True)
class Region:
    """A window that :func:`suggest_regions` chose.

    Attributes
    ----------
    image : int
        The number of its image in `X`.
    window : tuple of slice
        Its pixels, as in ``mask[region.window]``.
    uncertainty : float
        The mean of :func:`uncertainty` there. Labelled pixels and those without data count as 0.
    """

    image: int
    window: Window
    uncertainty: float


class _Survey(NamedTuple):
    """An image's candidate windows, and which of some sampled pixels each holds."""

    starts: Array
    sides: Array
    means: Array
    holds: csr_array
    descriptions: Array
    doubt_per_point: float


def suggest_regions(
    estimator: Any,
    X: Any,
    n: int = 10,
    *,
    size: int | tuple[int, ...] = 64,
    y: Any = None,
    random_state: Any = 0,
) -> list[Region]:
    """Choose windows to label next: doubtful ones, that differ from one another.

    Doubtful pixels are clustered by how the classifier sees them. Each window is then the one that
    adds most to the clusters that the earlier ones lack. Read more in the
    :ref:`guide <suggest_regions>`.

    Parameters
    ----------
    estimator : SSPNSegmenter, Pipeline or search
        Fitted. Windows count the pixels of its predictions.
    X : collection of images
        The images to choose from.
    n : int, default=10
        How many windows.
    size : int or tuple of int, default=64
        Their side, or their length along each spatial axis. In a volume, one number means a square
        within one slice. They are no larger than their image.
    y : collection of masks, optional
        What is labelled so far, with the estimator's `ignore_label` elsewhere. Labelled pixels are
        not worth labelling again.
    random_state : int, RandomState or None, default=0
        Seeds the sampling.

    Returns
    -------
    list of Region
        The best first. They do not overlap, so there are fewer than `n` if no more fit.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import suggest_regions
    >>> X, y = make_scenes(6, grammar="Scene -> sky grass cow", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X[:4], y[:4])
    >>> best = suggest_regions(segmenter, X[4:], 3, size=8)[0]
    >>> X[4:][best.image][best.window].shape
    (8, 8, 3)
    """
    subject, seed = Subject.of(estimator), seed_of(random_state)
    check_count(n, "n")
    sides, inputs = _check_size(size, subject.model.spec.n_spatial), subject.inputs(X)
    masks = [] if y is None else [as_collection(y, "y")]
    for own in masks:
        check_pairs(inputs, own, ("X", "y"))
    shared = subject.predictor, subject.segmenter.ignore_label, sides, seed
    found = subject.map(_survey, shared, inputs, "Finding doubts", *masks)
    surveys = {i: survey for i, survey in enumerate(found) if survey is not None}
    return _choose(surveys, n, seed) if surveys else []


def _check_size(size: Any, n_spatial: int) -> Shape:
    sides = tuple(size) if np.iterable(size) else (1,) * (n_spatial - 2) + (size, size)
    if len(sides) != n_spatial:
        raise ValueError(f"size must be one number, or one for each of {n_spatial} axes: {size!r}.")
    for side in sides:
        check_count(side, "size")
    return sides


def _survey(
    shared: tuple[Predictor, Any, Shape, int], sight: Sight, masks: Any = None
) -> _Survey | None:
    """Sample pixels in proportion to their doubt, and put a window around some of them."""
    predictor, ignore_label, wanted, seed = shared
    shape, rng = sight.maps.shape, np.random.default_rng(seed)
    is_open = np.ones(shape, bool) if sight.valid is None else sight.valid.copy()
    if masks is not None:
        mask = mask_for(sight, masks)
        is_open &= class_numbers(mask, list(count_labels(mask, ignore_label, "y"))) == IGNORED
    if not is_open.any():
        return None
    doubt = np.where(is_open, measure_uncertainty(sight, predictor, N_PARSES, seed), 0)
    sides = np.minimum(wanted, shape)
    n_points = int(np.clip(_PER_WINDOW * is_open.sum() / sides.prod(), *_N_POINTS))
    cumulated = np.cumsum(doubt + _LEAST_DOUBT * is_open, dtype=float)
    steps = (np.arange(n_points) + 1 - rng.random(n_points)) / n_points * cumulated[-1]
    points = np.unravel_index(np.searchsorted(cumulated, steps), shape)
    places = np.transpose(points)

    centres = rng.permutation(places)[: n_points // 4]
    starts = np.unique((centres - sides // 2).clip(0, shape - sides), axis=0)
    middles = (starts + (sides - 1) / 2) / sides
    held = KDTree(places / sides).query_ball_point(middles, 0.5, p=np.inf)
    ends = np.cumsum([0, *map(len, held)])
    holds = csr_array((np.ones(ends[-1]), np.concatenate(held), ends), (len(starts), n_points))
    means = np.array([doubt[_window(start, sides)].mean() for start in starts])
    descriptions = embed(predictor.image_model, sight.maps, points)
    return _Survey(starts, sides, means, holds, descriptions, cumulated[-1] / n_points)


def _choose(surveys: dict[int, _Survey], n: int, seed: int) -> list[Region]:
    """Add windows greedily. The worth of a kind of pixel is the root of how much is covered."""
    worth = _doubt_by_kind(list(surveys.values()), seed)
    images = np.repeat(list(surveys), [len(own.starts) for own in surveys.values()])
    starts = np.vstack([own.starts for own in surveys.values()])
    means = np.concatenate([own.means for own in surveys.values()])
    importance, covered = np.sqrt(worth.sum(axis=0)), np.zeros(worth.shape[1])
    factors, regions = np.ones(len(worth)), list[Region]()
    while len(regions) < n and factors.any():
        gains = (np.sqrt(covered + worth) - np.sqrt(covered)) @ importance
        best = int(np.argmax(np.where(factors > 0, gains * factors, -1)))
        image, sides = int(images[best]), surveys[images[best]].sides
        regions.append(Region(image, _window(starts[best], sides), float(means[best])))
        covered += worth[best]
        overlaps = (np.abs(starts - starts[best]) < sides).all(axis=1)
        factors[images == image] *= np.where(overlaps, 0, _SAME_IMAGE)[images == image]
    return regions


def _doubt_by_kind(surveys: list[_Survey], seed: int) -> Array:
    """Cluster the sampled pixels, and return each window's doubt in each cluster."""
    n_points = sum(len(own.descriptions) for own in surveys)
    step = math.ceil(n_points / _N_CLUSTERED)
    clusters = KMeans(_N_KINDS, n_init=1, max_iter=20, random_state=seed)
    # A plain image has fewer kinds of pixels than that.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters.fit(np.vstack([own.descriptions[::step] for own in surveys]))
    kinds = (np.eye(_N_KINDS)[clusters.predict(own.descriptions)] for own in surveys)
    pairs = zip(surveys, kinds, strict=True)
    return np.vstack([own.doubt_per_point * (own.holds @ kind) for own, kind in pairs])


def _window(start: Array, sides: Array) -> Window:
    return tuple(slice(i, i + n) for i, n in zip(start.tolist(), sides.tolist(), strict=True))

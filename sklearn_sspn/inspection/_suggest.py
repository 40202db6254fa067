"""Choose the windows that are most worth labelling next."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.exceptions import ConvergenceWarning

from sklearn_sspn._data import as_collection, check_count, check_pairs, count_labels
from sklearn_sspn._prediction import Predictor, PreparedImage
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.inspection._model import InspectedModel, mask_for, seed_of
from sklearn_sspn.inspection._uncertainty import measure_uncertainty

# How many pixels are sampled for each window's area, and the least and the most per image.
_PER_WINDOW, _N_POINTS = 40, (200, 10_000)
_N_CLUSTERS, _N_CLUSTERED = 48, 6000
# Every pixel has this much doubt, since a model with few labels is also wrong where it is sure.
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


class _Candidates(NamedTuple):
    """An image's candidate windows, and which of some sampled pixels each holds."""

    starts: Array
    sides: Array
    means: Array
    holds: csr_array
    embeddings: Array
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
    estimator : SSPNSegmenter, SSPNInstanceSegmenter, Pipeline or search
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
    model, seed = InspectedModel(estimator, takes_objects=True), seed_of(random_state)
    check_count(n, "n")
    sides, inputs = _check_size(size, model.spec.n_spatial), model.inputs(X)
    # With an item per image, `map` refuses a file of several frames, which no Region could name.
    masks = [None] * len(inputs) if y is None else as_collection(y, "y")
    check_pairs(inputs, masks, ("X", "y"))
    propose = partial(
        _propose, model.predictor, model.segmenter.ignore_label, sides, seed, y is not None
    )
    results = model.map(propose, inputs, masks, title="Finding doubts")
    candidates = {i: result for i, result in enumerate(results) if result is not None}
    return _choose(candidates, n, seed) if candidates else []


def _check_size(size: Any, n_spatial: int) -> Shape:
    sides = tuple(size) if np.iterable(size) else (1,) * (n_spatial - 2) + (size, size)
    if len(sides) != n_spatial:
        raise ValueError(f"size must be one number, or one for each of {n_spatial} axes: {size!r}.")
    for side in sides:
        check_count(side, "size")
    return sides


def _propose(
    predictor: Predictor,
    ignore_label: Any,
    size: Shape,
    seed: int,
    has_mask: bool,
    image: PreparedImage,
    masks: Any,
) -> _Candidates | None:
    """Sample pixels in proportion to their doubt, and put a window around some of them."""
    shape, rng = image.shape, np.random.default_rng(seed)
    is_unlabelled = np.ones(shape, bool) if image.valid is None else image.valid.copy()
    if has_mask:
        mask = mask_for(image, masks)
        known = list(count_labels(mask, ignore_label, "y"))
        is_unlabelled &= ~np.isin(np.asarray(mask), known) | np.ma.getmaskarray(mask)
    if not is_unlabelled.any():
        return None
    image.keeps_features = True
    doubt = np.where(is_unlabelled, measure_uncertainty(predictor, seed, image), 0)
    sides = np.minimum(size, shape)
    n_points = int(np.clip(_PER_WINDOW * is_unlabelled.sum() / sides.prod(), *_N_POINTS))
    cumulated = np.cumsum(doubt + _LEAST_DOUBT * is_unlabelled, dtype=float)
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
    embeddings = image.model.classifier.embed(image.maps, points)
    return _Candidates(starts, sides, means, holds, embeddings, cumulated[-1] / n_points)


def _choose(candidates: dict[int, _Candidates], n: int, seed: int) -> list[Region]:
    """Add windows greedily. A cluster is worth the square root of its doubt that is covered."""
    worth = _doubt_by_cluster(list(candidates.values()), seed)
    images = np.repeat(list(candidates), [len(c.starts) for c in candidates.values()])
    starts = np.vstack([c.starts for c in candidates.values()])
    means = np.concatenate([c.means for c in candidates.values()])
    importance, covered = np.sqrt(worth.sum(axis=0)), np.zeros(worth.shape[1])
    factors, regions = np.ones(len(worth)), list[Region]()
    while len(regions) < n and factors.any():
        gains = (np.sqrt(covered + worth) - np.sqrt(covered)) @ importance
        best = int(np.argmax(np.where(factors > 0, gains * factors, -1)))
        image, sides = int(images[best]), candidates[images[best]].sides
        regions.append(Region(image, _window(starts[best], sides), float(means[best])))
        covered += worth[best]
        overlaps = (np.abs(starts - starts[best]) < sides).all(axis=1)
        factors[images == image] *= np.where(overlaps, 0, _SAME_IMAGE)[images == image]
    return regions


def _doubt_by_cluster(candidates: list[_Candidates], seed: int) -> Array:
    """Cluster the sampled pixels, and return each window's doubt in each cluster."""
    from sklearn.cluster import KMeans  # slow to import

    n_points = sum(len(c.embeddings) for c in candidates)
    step = math.ceil(n_points / _N_CLUSTERED)
    clusters = KMeans(_N_CLUSTERS, n_init=1, max_iter=20, random_state=seed)
    # A plain image has fewer distinct pixels than there are clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters.fit(np.vstack([c.embeddings[::step] for c in candidates]))
    counts = (c.holds @ np.eye(_N_CLUSTERS)[clusters.predict(c.embeddings)] for c in candidates)
    return np.vstack([c.doubt_per_point * n for c, n in zip(candidates, counts, strict=True)])


def _window(start: Array, sides: Array) -> Window:
    return tuple(slice(i, i + n) for i, n in zip(start.tolist(), sides.tolist(), strict=True))

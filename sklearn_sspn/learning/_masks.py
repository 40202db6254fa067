"""What whole masks show: which classes occur, what touches what, and in how many pieces."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import IGNORED, find_regions
from sklearn_sspn._utils import Array, Shape, neighbours, tiles

# Larger masks are read in tiles, which say nothing about the number of objects.
LARGEST_WHOLE = 2**21
# Objects smaller than this share of a typical one are slips of the pen.
_SPECK = 0.02


@dataclass(frozen=True)
class Regions:
    """The connected regions of a mask, as a graph.

    Attributes
    ----------
    classes, sizes, rims : ndarray of shape (n_regions,)
        Each region's class, its pixels, and those on the edges of the last two axes.
    steps : ndarray of shape (4, n_steps)
        Two regions, an axis, and how often the second follows the first along that axis.
    films : ndarray of shape (n_axes, 4)
        For each axis: the commonest class at which columns start, the columns, those that hold
        another class, and the pixels of the former that lie between pixels of others.
    n_open : int
        The length of the outline between labelled and unlabelled pixels.
    """

    classes: Array
    sizes: Array
    rims: Array
    steps: Array
    films: Array
    n_open: int

    @classmethod
    def of(cls, truth: Array) -> "Regions":
        """Read a mask of class numbers."""
        regions, classes = find_regions(truth, diagonal=False)
        edges = [regions[..., [0, -1], :].ravel(), regions[..., [0, -1]].ravel()]
        rims, steps = np.bincount(np.concatenate(edges), minlength=len(classes)), []
        for axis in range(truth.ndim):
            first, second = (regions[side] for side in neighbours(axis))
            differ = first != second
            pairs = first[differ].astype(np.int64) * len(classes) + second[differ]
            pairs, counts = np.unique(pairs, return_counts=True)
            u, v = np.divmod(pairs, len(classes))
            steps.append(np.array([u - 1, v - 1, np.full_like(u, axis), counts]))
        found = np.hstack(steps)
        is_open = (found[:2] < 0).any(axis=0)
        films = np.array([_film(np.moveaxis(truth, axis, 0)) for axis in range(truth.ndim)])
        sizes = np.bincount(regions.ravel(), minlength=len(classes))
        n_open = int(found[3, is_open].sum())
        return cls(classes[1:], sizes[1:], rims[1:], found[:, ~is_open], films, n_open)

    def objects(self, classes: list[int]) -> Array:
        """Return the sizes of the connected objects that some classes make up together."""
        chosen = np.isin(self.classes, classes)
        if len(classes) == 1 or not chosen.any():
            return np.asarray(self.sizes[chosen])
        u, v = self.steps[:2, chosen[self.steps[0]] & chosen[self.steps[1]]]
        graph = coo_array((np.ones(len(u)), (u, v)), (len(chosen),) * 2)
        sizes = np.bincount(connected_components(graph, directed=False)[1], self.sizes * chosen)
        return sizes[sizes > 0]


def _film(truth: Array) -> list[int]:
    outer = int(np.bincount(truth[0].ravel() - IGNORED).argmax()) + IGNORED
    other = (truth != outer) & (truth != IGNORED)
    after = np.logical_or.accumulate(other)
    between = after & np.logical_or.accumulate(other[::-1])[::-1] & (truth == outer)
    return [outer, after[-1].size, int(after[-1].sum()), int(between.sum())]


@dataclass(frozen=True)
class MaskSummary:
    """A mask's shape, its pixels of each class, and its regions, whole or tile by tile."""

    shape: Shape
    areas: Array
    regions: list[Regions]

    @classmethod
    def of(cls, truth: Array, n_classes: int) -> "MaskSummary":
        """Summarise a mask of class numbers."""
        regions = [Regions.of(truth[tile]) for tile in tiles(truth.shape, LARGEST_WHOLE)]
        areas = np.sum([np.bincount(r.classes, r.sizes, n_classes) for r in regions], axis=0)
        return cls(truth.shape, areas, regions)

    @property
    def size(self) -> int:
        """The number of pixels, labelled or not."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Masks:
    """The summaries of all training masks, by image. They may be crops of larger masks."""

    summaries: dict[int, MaskSummary]
    are_crops: bool = False

    def __len__(self) -> int:
        return len(self.summaries)

    @cached_property
    def areas(self) -> Array:
        """The pixels of each class in each mask."""
        return np.array([summary.areas for summary in self.summaries.values()])

    @cached_property
    def regions(self) -> list[Regions]:
        """The regions of each mask, or of each tile of a very large one."""
        return [own for summary in self.summaries.values() for own in summary.regions]

    @cached_property
    def are_partial(self) -> bool:
        """Whether most pixels are unlabelled, so that anything may be missing from a mask."""
        return bool(self.areas.sum() < sum(s.size for s in self.summaries.values()) / 2)

    @cached_property
    def are_scribbles(self) -> bool:
        """Whether the labels are partial, and mostly stop short of the outlines between classes."""
        closed = sum(int(own.steps[3].sum()) for own in self.regions)
        return self.are_partial and closed < 0.2 * sum(own.n_open for own in self.regions)

    @cached_property
    def steps(self) -> Array:
        """How often, along each axis, each class is followed by each other."""
        n_classes = self.areas.shape[1]
        steps = np.zeros((len(self.regions[0].films), n_classes, n_classes))
        for regions in self.regions:
            u, v, axis, counts = regions.steps
            np.add.at(steps, (axis, regions.classes[u], regions.classes[v]), counts)
        return steps

    @cached_property
    def contacts(self) -> Array:
        """The length of the outline between each two classes."""
        steps: Array = self.steps.sum(axis=0)
        return steps + steps.T

    @cached_property
    def n_inland(self) -> Array:
        """The regions of each class that keep off the image's edge."""
        classes = np.concatenate([own.classes[own.rims == 0] for own in self.regions])
        return np.bincount(classes, minlength=self.areas.shape[1])

    @cached_property
    def outside(self) -> int:
        """The class that has the most of the images' edges."""
        n_classes = self.areas.shape[1]
        rims = np.sum([np.bincount(r.classes, r.rims, n_classes) for r in self.regions], axis=0)
        return int(np.lexsort([self.areas.sum(axis=0), rims])[-1])

    def count(self, classes: list[int]) -> Array:
        """Count, in each mask, the objects that some classes make up together, specks apart."""
        sizes = [own.objects(classes) for own in self.regions]
        pooled = np.concatenate(sizes).astype(float)
        typical = (pooled**2).sum() / max(pooled.sum(), 1)
        # A mask's largest object is no speck, or the grammar could not produce that class there.
        return np.array([max((own >= _SPECK * typical).sum(), min(len(own), 1)) for own in sizes])

    def typical_size(self) -> float:
        """Return the size of the region that a typical pixel lies in, for the median class."""
        classes = np.concatenate([own.classes for own in self.regions])
        sizes = np.concatenate([own.sizes for own in self.regions]).astype(float)
        areas = np.bincount(classes, sizes)
        typical = np.bincount(classes, sizes**2)[areas > 0] / areas[areas > 0]
        return float(np.quantile(typical, 0.5, method="lower"))

"""Statistics of the masks: which classes occur, what touches what, and in how many pieces."""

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
class RegionGraph:
    """The connected regions of a mask, as a graph.

    Attributes
    ----------
    classes, sizes : ndarray of shape (n_regions,)
        Each region's class, and its pixels.
    edge_pixels, lengths : ndarray of shape (n_axes, n_regions)
        Its pixels at the two ends of each axis, and in a volume its length along each.
    steps : ndarray of shape (4, n_steps)
        Two regions, an axis, and how often the second follows the first along that axis.
    films : ndarray of shape (n_axes, 4)
        For the lines of pixels along each axis: the class that most lines start with, the number
        of lines, the number that cross another class, and how many pixels of the first class lie
        between pixels of others. These tell whether a thin layer runs across the image.
    n_open : int
        The length of the outline between labelled and unlabelled pixels.
    """

    classes: Array
    sizes: Array
    edge_pixels: Array
    lengths: Array
    steps: Array
    films: Array
    n_open: int

    @classmethod
    def of(cls, truth: Array) -> "RegionGraph":
        """Read a mask of class numbers."""
        regions, classes = find_regions(truth, diagonal=False)
        edge_pixels, lengths = np.zeros((2, truth.ndim, len(classes)), np.int64)
        steps = []
        for axis in range(truth.ndim):
            ends = regions.take([0, -1], axis)
            edge_pixels[axis] = np.bincount(ends.ravel(), minlength=len(classes))
            for plane in np.moveaxis(regions, axis, 0) if truth.ndim == 3 else ():
                lengths[axis] += np.bincount(plane.ravel(), minlength=len(classes)) > 0
            first, second = (regions[side] for side in neighbours(axis))
            differ = first != second
            pairs = first[differ].astype(np.int64) * len(classes) + second[differ]
            pairs, counts = np.unique(pairs, return_counts=True)
            u, v = np.divmod(pairs, len(classes))
            steps.append(np.array([u - 1, v - 1, np.full_like(u, axis), counts]))
        borders = np.hstack(steps)
        is_open = (borders[:2] < 0).any(axis=0)
        films = np.array([_film(np.moveaxis(truth, axis, 0)) for axis in range(truth.ndim)])
        sizes = np.bincount(regions.ravel(), minlength=len(classes))
        n_open = int(borders[3, is_open].sum())
        extents = edge_pixels[:, 1:], lengths[:, 1:]
        return cls(classes[1:], sizes[1:], *extents, borders[:, ~is_open], films, n_open)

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
    regions: list[RegionGraph]

    @classmethod
    def of(cls, truth: Array, n_classes: int) -> "MaskSummary":
        """Summarise a mask of class numbers."""
        regions = [RegionGraph.of(truth[tile]) for tile in tiles(truth.shape, LARGEST_WHOLE)]
        areas = np.sum([np.bincount(r.classes, r.sizes, n_classes) for r in regions], axis=0)
        return cls(truth.shape, areas, regions)

    @property
    def size(self) -> int:
        """The number of pixels, labelled or not."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class MaskStatistics:
    """The summaries of all training masks, by image. They may be crops of larger masks.

    With a `slice_axis`, the contacts and the edges are those within the slices along that axis,
    which is counted from the end.
    """

    summaries: dict[int, MaskSummary]
    are_crops: bool = False
    slice_axis: int | None = None

    def __len__(self) -> int:
        return len(self.summaries)

    @cached_property
    def areas(self) -> Array:
        """The pixels of each class in each mask."""
        return np.array([summary.areas for summary in self.summaries.values()])

    @cached_property
    def regions(self) -> list[RegionGraph]:
        """The regions of each mask, or of each tile of a very large one."""
        return [graph for summary in self.summaries.values() for graph in summary.regions]

    @cached_property
    def are_partial(self) -> bool:
        """Whether most pixels are unlabelled, so that anything may be missing from a mask."""
        return bool(self.areas.sum() < sum(s.size for s in self.summaries.values()) / 2)

    @cached_property
    def are_scribbles(self) -> bool:
        """Whether the labels are partial, and mostly stop short of the outlines between classes."""
        closed = sum(int(graph.steps[3].sum()) for graph in self.regions)
        return self.are_partial and closed < 0.2 * sum(graph.n_open for graph in self.regions)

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
        steps: Array = np.delete(self.steps, self.slice_axis or [], axis=0).sum(axis=0)
        return steps + steps.T

    @cached_property
    def n_interior(self) -> Array:
        """The number of regions of each class that do not touch the image's edge, in any slices."""
        counts = np.zeros(self.areas.shape[1])
        for graph in self.regions:
            n_slices = 1 if self.slice_axis is None else graph.lengths[self.slice_axis]
            np.add.at(counts, graph.classes, n_slices * (self._edge_pixels(graph) == 0))
        return counts

    def _edge_pixels(self, graph: RegionGraph) -> Array:
        across = [axis for axis in (-3, -2, -1) if axis != (self.slice_axis or -3)]
        pixels: Array = graph.edge_pixels[across].sum(axis=0)
        return pixels

    @cached_property
    def outside(self) -> int:
        """The class that covers the most of the images' edges."""
        n_classes = self.areas.shape[1]
        edge_pixels = np.sum(
            [np.bincount(r.classes, self._edge_pixels(r), n_classes) for r in self.regions], axis=0
        )
        return int(np.lexsort([self.areas.sum(axis=0), edge_pixels])[-1])

    def count(self, classes: list[int]) -> Array:
        """Count in each mask the objects that some classes make up together, without specks."""
        sizes = [graph.objects(classes) for graph in self.regions]
        pooled = np.concatenate(sizes).astype(float)
        typical = (pooled**2).sum() / max(pooled.sum(), 1)
        # A mask's largest object is no speck, or the grammar could not produce that class there.
        return np.array(
            [max((each >= _SPECK * typical).sum(), min(len(each), 1)) for each in sizes]
        )

    def typical_size(self) -> float:
        """Return the size of the region that a typical pixel lies in, for the median class."""
        classes = np.concatenate([graph.classes for graph in self.regions])
        sizes = np.concatenate([graph.sizes for graph in self.regions]).astype(float)
        areas = np.bincount(classes, sizes)
        typical = np.bincount(classes, sizes**2)[areas > 0] / areas[areas > 0]
        return float(np.quantile(typical, 0.5, method="lower"))

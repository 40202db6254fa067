"""Split clumps of touching objects: a watershed, and then the merging of its basins.

The watershed gives one basin for each peak of the predicted depth, which is too many. Neighbouring
basins are merged by a logistic regression on cues such as the width of the waist between them. It
is trained on the borders that come up as merging goes on, as in Nunez-Iglesias et al.,
doi:10.1371/journal.pone.0071715.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sklearn_sspn._objects._ids import overlaps
from sklearn_sspn._objects._zones import distance_transform
from sklearn_sspn._utils import Array, kernel

# The columns of `BasinGraph.sums`.
_AREA, _DEPTH, _GAP = range(3)
#: The features of a border, which saved models name. None depends on the orientation.
CUES = (
    "constant",
    "waist",
    "dip",
    "depth",
    "gap",
    "seam",
    "smaller",
    "together",
    "lesser peak",
    "rounder",
    "round",
)


@dataclass(frozen=True)
class BasinGraph:
    """The adjacency graph of a watershed's basins. Lengths are in the finest pixels.

    Attributes
    ----------
    moments : ndarray of shape (n_basins, 1 + n_axes, 1 + n_axes)
        The sums over each basin of the products of 1 and its pixels' coordinates.
    peaks : ndarray of shape (n_basins, 2)
        The greatest distance to the clump's outline, and the greatest predicted depth.
    ends : ndarray of shape (n_borders, 2)
        The basins that meet in each border.
    sums : ndarray of shape (n_borders, 3)
        Its area, and the integrals over it of the predicted depth and of the chance of a gap.
    saddles : ndarray of shape (n_borders, 2)
        The greatest distance and depth along each border.
    """

    moments: Array
    peaks: Array
    ends: Array
    sums: Array
    saddles: Array

    @classmethod
    def of(
        cls, clumps: Array, depth: Array, gap: Array, spacing: Sequence[float]
    ) -> tuple["BasinGraph", Array]:
        """Run the watershed in each clump. Return the graph, and the map of basins from 1 on."""
        distance = distance_transform(clumps, spacing)
        padding = (1,) * (3 - clumps.ndim)
        steps = np.array([*padding, *np.divide(spacing, min(spacing))], float)
        labels, distance, depth, gap = (
            np.ascontiguousarray(array, dtype).reshape(padding + clumps.shape)
            for array, dtype in zip((clumps, distance, depth, gap), "ifff", strict=True)
        )
        basins, count = _watershed(labels, np.sqrt(distance) * (depth + np.float32(0.05)), steps)
        moments, peaks, *borders = _measure_basins(
            labels, basins, count, distance, depth, gap, steps
        )
        kept = [0, *range(1 + len(padding), 4)]
        graph = cls(moments[:, kept][:, :, kept], peaks, *borders)
        return graph.merged(np.arange(count)), basins.reshape(clumps.shape)

    def __len__(self) -> int:
        return len(self.peaks)

    @property
    def sizes(self) -> Array:
        """The area or the volume of each basin."""
        return self.moments[:, 0, 0]

    def merged(self, groups: Array) -> "BasinGraph":
        """Return the graph of groups of basins, which are numbered from 0."""
        count = int(groups.max(initial=-1)) + 1
        moments, peaks = _pool(groups, count, self.moments, self.peaks)
        a, b = groups[self.ends.T]
        outer = a != b
        keys = (np.minimum(a, b).astype(np.int64) * count + np.maximum(a, b))[outer]
        keys, borders = np.unique(keys, return_inverse=True)
        sums, saddles = _pool(borders, len(keys), self.sums[outer], self.saddles[outer])
        return BasinGraph(moments, peaks, np.column_stack(divmod(keys, count)), sums, saddles)

    def cues(self, typical_size: float) -> Array:
        """Describe each border: (n_borders, len(CUES))."""
        return _cues(self.moments, self.peaks, self.ends, self.sums, self.saddles, typical_size)


def _pool(groups: Array, count: int, added: Array, compared: Array) -> tuple[Array, Array]:
    """Return by group the sums of one array's rows, and the greatest of another's."""
    sums, greatest = np.zeros((count, *added.shape[1:])), np.zeros((count, compared.shape[1]))
    width = math.prod(added.shape[1:])
    rows = np.ascontiguousarray(added).reshape(len(added), width)
    _pool_rows(groups.astype(np.intp), rows, compared, sums.reshape(count, width), greatest)
    return sums, greatest


@kernel()
def _pool_rows(groups: Array, added: Array, compared: Array, sums: Array, greatest: Array) -> None:
    for i in range(len(groups)):
        for k in range(added.shape[1]):
            sums[groups[i], k] += added[i, k]
        for k in range(compared.shape[1]):
            greatest[groups[i], k] = max(greatest[groups[i], k], compared[i, k])


@kernel()
def _watershed(clumps: Array, height: Array, steps: Array) -> tuple[Array, int]:
    """Label each pixel with the peak that it reaches by steepest ascent within its clump."""
    n_slices, n_rows, n_columns = clumps.shape
    upper = np.empty(clumps.size, np.int64)
    basins, count = np.zeros(clumps.size, np.int32), 0
    for z in range(n_slices):
        for y in range(n_rows):
            for x in range(n_columns):
                if clumps[z, y, x] <= 0:
                    continue
                p = (z * n_rows + y) * n_columns + x
                upper[p], steepest = p, 0.0
                for axis in range(3):
                    for step in (-1, 1):
                        q = z + step * (axis == 0), y + step * (axis == 1), x + step * (axis == 2)
                        if not 0 <= q[axis] < clumps.shape[axis] or clumps[q] != clumps[z, y, x]:
                            continue
                        slope = (height[q] - height[z, y, x]) / steps[axis]
                        # A plateau drains towards its first pixel.
                        if slope > steepest or (slope == steepest == 0 and step < 0):
                            upper[p], steepest = (q[0] * n_rows + q[1]) * n_columns + q[2], slope
                count += upper[p] == p
                basins[p] = count if upper[p] == p else -1
    for start in range(len(basins)):
        top = p = start
        while basins[top] < 0:
            top = upper[top]
        while basins[p] < 0:
            basins[p], p = basins[top], upper[p]
    return basins.reshape(clumps.shape), count


@kernel()
def _measure_basins(
    clumps: Array,
    basins: Array,
    count: int,
    distance: Array,
    depth: Array,
    gap: Array,
    steps: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the fields of the graph, with one border for each pair of pixels."""
    moments, peaks = np.zeros((count, 4, 4)), np.zeros((count, 2))
    pairs, place, volume = [(0, 0, 0, 0)], np.ones(4), steps.prod()
    for z in range(clumps.shape[0]):
        for y in range(clumps.shape[1]):
            for x in range(clumps.shape[2]):
                basin = basins[z, y, x] - 1
                if basin < 0:
                    continue
                place[1], place[2], place[3] = z * steps[0], y * steps[1], x * steps[2]
                for i in range(4):
                    for j in range(4):
                        moments[basin, i, j] += volume * place[i] * place[j]
                peaks[basin, 0] = max(peaks[basin, 0], distance[z, y, x])
                peaks[basin, 1] = max(peaks[basin, 1], depth[z, y, x])
                for axis in range(3):
                    q = z - (axis == 0), y - (axis == 1), x - (axis == 2)
                    if min(q) >= 0 and basins[q] != basin + 1 and clumps[q] == clumps[z, y, x]:
                        pairs.append((z, y, x, axis))
    for axis in range(3):
        # A pixel has a width of its basin.
        moments[:, 1 + axis, 1 + axis] += moments[:, 0, 0] * steps[axis] ** 2 / 12
    n = len(pairs) - 1
    ends, sums, saddles = np.empty((n, 2), np.int64), np.empty((n, 3)), np.empty((n, 2))
    for i in range(n):
        z, y, x, axis = pairs[i + 1]
        p, q = (z, y, x), (z - (axis == 0), y - (axis == 1), x - (axis == 2))
        ends[i, 0], ends[i, 1] = basins[p] - 1, basins[q] - 1
        saddles[i, 0], saddles[i, 1] = min(distance[p], distance[q]), min(depth[p], depth[q])
        area = volume / steps[axis]
        sums[i, _AREA], sums[i, _DEPTH] = area, area * saddles[i, 1]
        sums[i, _GAP] = area * max(gap[p], gap[q])
    return moments, peaks, ends, sums, saddles


@kernel()
def _cues(
    moments: Array, peaks: Array, ends: Array, sums: Array, saddles: Array, typical_size: float
) -> Array:
    cues, n_axes = np.empty((len(ends), len(CUES))), moments.shape[1] - 1
    for i in range(len(ends)):
        a, b = ends[i, 0], ends[i, 1]
        size_a, size_b, area = moments[a, 0, 0], moments[b, 0, 0], sums[i, _AREA]
        smaller, together = min(size_a, size_b), size_a + size_b
        lesser = min(peaks[a, 1], peaks[b, 1])
        union = _roundness(moments[a] + moments[b])
        apart = (size_a * _roundness(moments[a]) + size_b * _roundness(moments[b])) / together
        cues[i, 0] = 1
        cues[i, 1] = 4 * (1 - saddles[i, 0] / min(peaks[a, 0], peaks[b, 0]))
        cues[i, 2] = 8 * (lesser - saddles[i, 1])
        cues[i, 3] = 4 * sums[i, _DEPTH] / area
        cues[i, 4] = 4 * math.sqrt(sums[i, _GAP] / area)
        cues[i, 5] = math.log(area / smaller ** (1 - 1 / n_axes))
        cues[i, 6] = math.log(smaller / typical_size) / n_axes
        cues[i, 7] = math.log(together / typical_size) / n_axes
        cues[i, 8] = 4 * lesser
        cues[i, 9] = 4 * (math.sqrt(union) - math.sqrt(apart))
        cues[i, 10] = 4 * math.sqrt(union)
    return cues


@kernel()
def _roundness(moments: Array) -> float:
    """Return by what share a region is smaller than the ellipsoid with its moments."""
    size, n_axes = moments[0, 0], len(moments) - 1
    # Elimination gives the determinant of the covariance, and calls no library.
    rest, determinant = moments / size, 1.0
    for i in range(1, n_axes + 1):
        for j in range(i, n_axes + 1):
            for k in range(i, n_axes + 1):
                rest[j, k] -= rest[j, i - 1] * rest[i - 1, k] / rest[i - 1, i - 1]
        determinant *= rest[i, i]
    ball = 4 * math.pi if n_axes == 2 else 4 / 3 * math.pi * 5**1.5
    return max(1 - size / (ball * math.sqrt(max(determinant, 1e-12))), 0.0)


# The weights before training: a clear waist, dip in depth or gap means two objects.
_PRIOR = {"constant": -4.0, "waist": 1.5, "dip": 1.5, "gap": 1.0, "smaller": 1.0, "rounder": 1.0}
_PRIOR_WEIGHT = 3.0
# The surest merges come first, so that doubtful ones are judged between large basins.
_THRESHOLDS = (-6.0, -4.0, -2.0, -1.0)
_MOST_ROUNDS = 200
_N_PASSES = 3
_UNKNOWN = -1


class TrainingGraph(NamedTuple):
    """An image's basins, the true object of each, and the image's weight."""

    graph: BasinGraph
    owners: Array
    weight: float

    @classmethod
    def of(cls, graph: BasinGraph, basins: Array, truth: Array, weight: float) -> "TrainingGraph":
        """Give each basin the object that holds most of it, 0 for none, or _UNKNOWN."""
        inside = basins > 0
        table = overlaps(basins[inside], truth[inside] + 1)
        order = np.argsort(table.data, kind="stable")
        owners = np.full(len(graph), _UNKNOWN)
        owners[table.row[order] - 1] = table.col[order] - 1
        return cls(graph, owners, weight)


@dataclass(frozen=True)
class Merger:
    """A rule for which basins are of one object.

    Attributes
    ----------
    weights : ndarray of shape (len(CUES),)
        They turn the cues of a border into the log odds that it lies between two objects.
    typical_size : float
        The size that the cues compare with, in the finest pixels.
    """

    weights: Array
    typical_size: float

    @classmethod
    def untrained(cls, typical_size: float) -> "Merger":
        """Return the rule with the prior weights."""
        return cls(np.array([_PRIOR.get(cue, 0.0) for cue in CUES]), typical_size)

    @classmethod
    def fit(cls, examples: Sequence[TrainingGraph], typical_size: float) -> "Merger":
        """Learn from the borders that come up under the prior rule, and then under the learned."""
        merger, rows = cls.untrained(typical_size), []
        prior = merger.weights
        for _ in range(_N_PASSES):
            rows += [merger._training_borders(example) for example in examples]
            cues, is_split, weights = map(np.concatenate, zip(*rows, strict=True))
            weights *= len(examples) / len(rows)
            merger = cls(_regress(cues, is_split, weights, prior), typical_size)
        return merger

    def shrunk(self, share: float) -> "Merger":
        """Shrink the weights towards the prior, keeping this share of the difference."""
        prior = self.untrained(self.typical_size).weights
        return replace(self, weights=prior + share * (self.weights - prior))

    def shifted(self, by: float) -> "Merger":
        """Add to the log odds of every border."""
        return replace(self, weights=self.weights + by * (np.array(CUES) == "constant"))

    def groups(
        self, graph: BasinGraph, record: Callable[[BasinGraph, Array, Array], None] | None = None
    ) -> Array:
        """Return the object of each basin, numbered from 0."""
        groups, thresholds = np.arange(len(graph)), list(_THRESHOLDS)
        for _ in range(_MOST_ROUNDS):
            cues = graph.cues(self.typical_size)
            odds = cues @ self.weights
            if record is not None:
                record(graph, cues, groups)
            if not (odds < 0).any():
                break
            while thresholds and odds.min() >= thresholds[0]:
                del thresholds[0]
            merged = _merge_round(graph, odds, thresholds[0] if thresholds else 0.0)
            groups, graph = merged[groups], graph.merged(merged)
        return groups

    def _training_borders(self, example: TrainingGraph) -> tuple[Array, Array, Array]:
        """Return each border that comes up in merging: its cues, its truth, and its weight."""
        rows, sizes = [], example.graph.sizes
        object_sizes = np.bincount(example.owners + 1, sizes, 1)

        def record(graph: BasinGraph, cues: Array, groups: Array) -> None:
            table = overlaps(groups + 1, example.owners + 1, sizes)
            order = np.argsort(table.data, kind="stable")
            owners, shares = np.zeros(len(graph), int), np.zeros(len(graph))
            owners[table.row[order] - 1] = table.col[order] - 1
            shares[table.row[order] - 1] = (table.data / object_sizes[table.col])[order]
            a, b = owners[graph.ends.T]
            known = (a > 0) & (b > 0)
            # A border matters little if one side is a sliver of its object.
            weights = np.minimum(3 * shares[graph.ends].min(axis=1), 1)
            rows.append((cues[known], (a != b)[known], weights[known]))

        self.groups(example.graph, record)
        cues, is_split, weights = map(np.concatenate, zip(*rows, strict=True))
        # A border that outlasts a round is still one example.
        _, first = np.unique(cues @ np.sqrt(np.arange(2.0, 2 + len(CUES))), return_index=True)
        return cues[first], is_split[first], weights[first] * example.weight


def _merge_round(graph: BasinGraph, odds: Array, limit: float) -> Array:
    """Merge basins with their likeliest neighbours, without chains. Return the new numbers."""
    order = np.flatnonzero(odds < limit)
    order = order[np.argsort(odds[order], kind="stable")]
    return _join(graph.ends[order], np.ascontiguousarray(graph.sizes))


@kernel()
def _join(ends: Array, sizes: Array) -> Array:
    """Go through the borders in order. The smaller end joins the larger, if neither has moved."""
    target = np.arange(len(sizes))
    is_busy, grown = np.zeros(len(sizes), np.bool_), np.zeros(len(sizes))
    for i in range(len(ends)):
        small, large = ends[i, 0], ends[i, 1]
        if sizes[small] > sizes[large]:
            small, large = large, small
        if not is_busy[small] and target[large] == large and grown[large] < sizes[large] / 2:
            target[small], is_busy[large] = large, True
            grown[large] += sizes[small]
        is_busy[small] = True
    numbers: Array = (np.cumsum(target == np.arange(len(sizes))) - 1)[target]
    return numbers


def _regress(cues: Array, is_split: Array, weights: Array, prior: Array) -> Array:
    """Fit a logistic regression whose penalty draws it towards `prior`, and not towards 0."""

    def loss(values: Array) -> tuple[float, Array]:
        odds, change = cues @ values, values - prior
        total = weights @ (np.logaddexp(0, odds) - is_split * odds)
        slopes = (weights * (expit(odds) - is_split)) @ cues
        return total + _PRIOR_WEIGHT * change @ change / 2, slopes + _PRIOR_WEIGHT * change

    fitted: Array = minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return fitted

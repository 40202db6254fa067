"""Cut clumps into fragments that lie within one object each, and describe where those meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._objects._depth import depths
from sklearn_sspn._utils import Array, kernel

# The columns of the sums over a seam. The evidence is the last two.
_AREA, _DEPTH, _GAP = range(3)
#: What is known of two fragments that meet. None depends on the orientation.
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
class Fragments:
    """A graph of fragments and the seams between them. Lengths are in the finest pixels.

    Attributes
    ----------
    moments : ndarray of shape (n_fragments, 1 + n_axes, 1 + n_axes)
        The sums over each fragment of the products of 1 and its pixels' coordinates.
    peaks : ndarray of shape (n_fragments, 2)
        The greatest distance to the clump's outline, and the greatest predicted depth.
    ends : ndarray of shape (n_seams, 2)
        The fragments that meet in each seam.
    sums : ndarray of shape (n_seams, 3)
        Its area, and the integrals over it of the predicted depth and of the chance of a gap.
    passes : ndarray of shape (n_seams, 2)
        As `peaks`, along it.
    """

    moments: Array
    peaks: Array
    ends: Array
    sums: Array
    passes: Array

    @classmethod
    def of(
        cls, clumps: Array, depth: Array, gap: Array, spacing: Sequence[float]
    ) -> tuple["Fragments", Array]:
        """Find the basins of the peaks in each clump. Also return their map, numbered from 1."""
        distance = depths(clumps, spacing)
        flat = (1,) * (3 - clumps.ndim)
        steps = np.array([*flat, *np.divide(spacing, min(spacing))], float)
        own, distance, depth, gap = (
            np.ascontiguousarray(array, dtype).reshape(flat + clumps.shape)
            for array, dtype in zip((clumps, distance, depth, gap), "ifff", strict=True)
        )
        basins, count = _basins(own, np.sqrt(distance) * (depth + np.float32(0.05)), steps)
        moments, peaks, *seams = _survey(own, basins, count, distance, depth, gap, steps)
        kept = [0, *range(1 + len(flat), 4)]
        whole = cls(moments[:, kept][:, :, kept], peaks, *seams)
        return whole.merged(np.arange(count)), basins.reshape(clumps.shape)

    def __len__(self) -> int:
        return len(self.peaks)

    @property
    def sizes(self) -> Array:
        """The area or the volume of each fragment."""
        return self.moments[:, 0, 0]

    def merged(self, groups: Array) -> "Fragments":
        """Return the graph of groups of fragments, which are numbered from 0."""
        count = int(groups.max(initial=-1)) + 1
        moments, peaks = _pool(groups, count, self.moments, self.peaks)
        a, b = groups[self.ends.T]
        outer = a != b
        keys = (np.minimum(a, b).astype(np.int64) * count + np.maximum(a, b))[outer]
        keys, seams = np.unique(keys, return_inverse=True)
        sums, passes = _pool(seams, len(keys), self.sums[outer], self.passes[outer])
        return Fragments(moments, peaks, np.column_stack(divmod(keys, count)), sums, passes)

    def cues(self, typical_size: float) -> Array:
        """Describe each seam: (n_seams, len(CUES))."""
        return _cues(self.moments, self.peaks, self.ends, self.sums, self.passes, typical_size)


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
def _basins(clumps: Array, height: Array, steps: Array) -> tuple[Array, int]:
    """Give each pixel the number of the peak that it reaches by the steepest way up."""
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
                    for way in (-1, 1):
                        q = z + way * (axis == 0), y + way * (axis == 1), x + way * (axis == 2)
                        if not 0 <= q[axis] < clumps.shape[axis] or clumps[q] != clumps[z, y, x]:
                            continue
                        slope = (height[q] - height[z, y, x]) / steps[axis]
                        # A plateau drains towards its first pixel.
                        if slope > steepest or (slope == steepest == 0 and way < 0):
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
def _survey(
    clumps: Array,
    basins: Array,
    count: int,
    distance: Array,
    depth: Array,
    gap: Array,
    steps: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the fields of the graph, with one seam for each pair of pixels."""
    moments, peaks = np.zeros((count, 4, 4)), np.zeros((count, 2))
    pairs, place, volume = [(0, 0, 0, 0)], np.ones(4), steps.prod()
    for z in range(clumps.shape[0]):
        for y in range(clumps.shape[1]):
            for x in range(clumps.shape[2]):
                own = basins[z, y, x] - 1
                if own < 0:
                    continue
                place[1], place[2], place[3] = z * steps[0], y * steps[1], x * steps[2]
                for i in range(4):
                    for j in range(4):
                        moments[own, i, j] += volume * place[i] * place[j]
                peaks[own, 0] = max(peaks[own, 0], distance[z, y, x])
                peaks[own, 1] = max(peaks[own, 1], depth[z, y, x])
                for axis in range(3):
                    q = z - (axis == 0), y - (axis == 1), x - (axis == 2)
                    if min(q) >= 0 and basins[q] != own + 1 and clumps[q] == clumps[z, y, x]:
                        pairs.append((z, y, x, axis))
    for axis in range(3):
        # A pixel has a width of its own.
        moments[:, 1 + axis, 1 + axis] += moments[:, 0, 0] * steps[axis] ** 2 / 12
    n = len(pairs) - 1
    ends, sums, passes = np.empty((n, 2), np.int64), np.empty((n, 3)), np.empty((n, 2))
    for i in range(n):
        z, y, x, axis = pairs[i + 1]
        p, q = (z, y, x), (z - (axis == 0), y - (axis == 1), x - (axis == 2))
        ends[i, 0], ends[i, 1] = basins[p] - 1, basins[q] - 1
        passes[i, 0], passes[i, 1] = min(distance[p], distance[q]), min(depth[p], depth[q])
        area = volume / steps[axis]
        sums[i, _AREA], sums[i, _DEPTH] = area, area * passes[i, 1]
        sums[i, _GAP] = area * max(gap[p], gap[q])
    return moments, peaks, ends, sums, passes


@kernel()
def _cues(
    moments: Array, peaks: Array, ends: Array, sums: Array, passes: Array, typical_size: float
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
        cues[i, 1] = 4 * (1 - passes[i, 0] / min(peaks[a, 0], peaks[b, 0]))
        cues[i, 2] = 8 * (lesser - passes[i, 1])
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

"""Narrow filters: colours, edges and ridges at full resolution."""

import itertools

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.features._smoothing import blur

SIGMAS = (0.7, 1.6, 3.2)
_N_TEXTURED = 4


def respond(colours: Array, reach: Array) -> tuple[list[Array], list[Array]]:
    """Filter decorrelated `colours`, which lie along the first axis, the strongest first.

    Returns planes to keep at full resolution, and planes to pool: the colours, then textures.
    """
    sharp: list[Array] = []
    energies: list[Array] = list(colours)
    for rank, colour in enumerate(colours):
        sharp.append(colour)
        for sigma in SIGMAS if rank == 0 else SIGMAS[1:2]:
            smooth = blur(colour, sigma * reach)
            sharp.append(smooth)
            if rank >= _N_TEXTURED:
                continue
            slopes, bends, twists = _derivatives(smooth, sigma * reach)
            edge, ridge = _length(slopes), sum(bends[1:], bends[0])
            sharp += [np.sqrt(edge), np.copysign(np.sqrt(np.abs(ridge)), ridge)]
            if rank > 0:
                energies += [edge, np.abs(colour - smooth)]
                continue
            skew = [bend - ridge / len(bends) for bend in bends] + twists + twists
            sharp.append(np.sqrt(_length(skew)))
            energies += [np.abs(plane) for plane in slopes]
            if sigma != SIGMAS[-1]:
                energies += [np.abs(plane) for plane in bends + twists]
            if sigma == SIGMAS[0]:
                # Roots count faint texture that strong edges would drown in the mean.
                energies += [np.sqrt(np.abs(colour - smooth)), np.sqrt(edge)]
    return sharp, energies


def _derivatives(plane: Array, sigmas: Array) -> tuple[list[Array], list[Array], list[Array]]:
    """Return first, second and mixed derivatives, per `sigmas` pixels along each axis."""
    wide = np.pad(plane, 1, mode="edge")
    unit = np.eye(plane.ndim, dtype=int)
    steps = sigmas.tolist()

    def at(offset: Array) -> Array:
        return wide[
            tuple(slice(1 + o, n + 1 + o) for o, n in zip(offset, plane.shape, strict=True))
        ]

    slopes = [(at(e) - at(-e)) * (s / 2) for e, s in zip(unit, steps, strict=True)]
    bends = [(at(e) + at(-e) - 2 * plane) * s**2 for e, s in zip(unit, steps, strict=True)]
    twists = [
        (at(e + f) + at(-e - f) - at(e - f) - at(f - e)) * (s * t / 4)
        for (e, s), (f, t) in itertools.combinations(zip(unit, steps, strict=True), 2)
    ]
    return slopes, bends, twists


def _length(planes: list[Array]) -> Array:
    length: Array = np.sqrt(sum(plane * plane for plane in planes))
    return length

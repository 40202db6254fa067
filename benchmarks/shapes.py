"""Generated images of touching objects, with one id per object."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation


def _noise(shape, sigma, rng):
    field = ndimage.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap")
    return field / field.std()


def _place(shape, draw, count, rng):
    """Drop shapes where they hardly overlap. `draw` gives how deep each pixel of a box lies."""
    ids, best = np.zeros(shape, np.int32), np.zeros(shape)
    for _ in range(30 * count):
        depth = draw()
        corner = rng.integers(-np.array(depth.shape) // 3, shape - np.array(depth.shape) * 2 // 3)
        box = tuple(slice(max(c, 0), c + n) for c, n in zip(corner, depth.shape, strict=True))
        depth = depth[tuple(slice(max(-c, 0), n - c) for c, n in zip(corner, shape, strict=True))]
        inside = depth > 0
        shared = np.minimum(depth, best[box])[inside]
        if inside.sum() > 20 and (shared > 0).mean() < 0.15 and shared.max() < 0.3:
            ids[box][depth > best[box]] = ids.max() + 1
            np.maximum(best[box], depth, out=best[box])
            if ids.max() == count:
                break
    return ids, best


def _photograph(ids, depth, rng, scales=1.0, seam=0.3, noise=0.06):
    """Give each object its own brightness, which falls by the share `seam` towards its outline."""
    brightness = np.append(0, rng.uniform(0.55, 1, ids.max()))[ids]
    texture = 1 + 0.12 * _noise(ids.shape, 2 * np.asarray(scales), rng)
    image = brightness * texture * (1 - seam * np.exp(-depth / 0.25))
    image = ndimage.gaussian_filter(image, scales) + 0.1 + noise * rng.normal(size=ids.shape)
    return image.astype(np.float32), ids


def ellipsoids(rng, shape=(20, 96, 96), spacing=(4, 1, 1), radius=11, count=32):
    """Draw ellipsoids, or ellipses if `shape` is flat."""
    n = len(shape)

    def draw():
        radii = radius * rng.uniform(0.75, 1.25, n)
        turn = Rotation.from_rotvec(rng.normal(size=3) * [n == 3, n == 3, 2]).as_matrix()[:n, :n]
        axes = [step * np.arange(-(k := 1.25 * radius // step + 1), k + 1) for step in spacing]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1) + rng.uniform(-0.5, 0.5, n)
        return 1 - np.linalg.norm(points @ turn / radii, axis=-1)

    return _photograph(*_place(shape, draw, count, rng), rng, 1 / np.array(spacing))


def _tube(points, radii):
    points = points - points.min(axis=0) + radii.max() + 1
    rows, columns = np.indices(tuple((points.max(axis=0) + radii.max() + 2).astype(int)))
    pairs = zip(points, radii, strict=True)
    return np.max([1 - np.hypot(rows - y, columns - x) / r for (y, x), r in pairs], axis=0)


def worms(rng, shape=(256, 256), radius=7, count=40):
    """Draw long, bent objects of nearly even width."""

    def draw():
        n = rng.integers(16, 36)
        angles = rng.uniform(0, 7) + np.cumsum(rng.normal(rng.normal(0, 0.06), 0.1, n))
        steps = 0.45 * radius * np.column_stack([np.sin(angles), np.cos(angles)])
        return _tube(np.cumsum(steps, axis=0), np.full(n, radius * rng.uniform(0.8, 1.2)))

    return _photograph(*_place(shape, draw, count, rng), rng, seam=0.5)


def lobes(rng, shape=(320, 320), radius=20, count=18):
    """Draw large objects of several lobes, whose own waists look like those between two."""

    def draw():
        n = rng.integers(2, 5)
        angles = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.9, n))
        steps = 1.5 * radius * np.column_stack([np.sin(angles), np.cos(angles)])
        inside = _tube(np.cumsum(steps, axis=0), radius * rng.uniform(0.8, 1.3, n)) > 0
        return ndimage.distance_transform_edt(inside) / radius

    return _photograph(*_place(shape, draw, count, rng), rng, seam=0.4)


def grains(rng, shape=(256, 256), count=14):
    """Fill the image with crooked grains, between which there is only a faint line."""
    points = np.indices(shape) + 9 * np.array([_noise(shape, 12, rng) for _ in shape])
    centres = rng.uniform(0, shape, (count, 2))
    distances = np.linalg.norm(points - centres[..., None, None], axis=1)
    first, second = np.sort(distances, axis=0)[:2]
    return _photograph(1 + distances.argmin(axis=0), (second - first) / 12, rng, seam=0.4)


def collection(draw, n_images, seed, **options):
    """Return a list of images and one of their ids."""
    rng = np.random.default_rng(seed)
    X, y = zip(*(draw(rng, **options) for _ in range(n_images)), strict=True)
    return list(X), list(y)

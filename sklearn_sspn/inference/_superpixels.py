"""Superpixels from scikit-image, or the user's own."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._utils import Array, Shape

Superpixels: TypeAlias = str | ArrayLike | Callable[[Array], ArrayLike]

_PIXELS_PER_SUPERPIXEL = 64


def make_superpixels(
    superpixels: Superpixels, image: Array, spacing: tuple[float, ...], valid: Array | None = None
) -> Array:
    """Return a map of non-negative segment numbers for an image with its channels last."""
    shape = image.shape[:-1]
    if valid is not None:
        filler = image[valid].min(axis=0) if valid.any() else 0
        image = np.where(valid[..., None], image, filler)
    if not isinstance(superpixels, str):
        return _numbered(superpixels(image) if callable(superpixels) else superpixels, shape)
    if superpixels not in ("slic", "felzenszwalb"):
        raise ValueError(
            f"superpixels={superpixels!r} is unknown. Use 'slic', 'felzenszwalb', an integer "
            "array or a function of the image."
        )
    # Imported here, since workers start sooner without it.
    from skimage.segmentation import felzenszwalb, slic

    scaled = image.astype(float)
    scaled -= scaled.min()
    scaled /= scaled.max() or 1.0
    if superpixels == "slic":
        segments = slic(
            scaled,
            n_segments=max(1, scaled[..., 0].size // _PIXELS_PER_SUPERPIXEL),
            compactness=0.15,
            convert2lab=False,
            spacing=np.array(spacing) / min(spacing),
        )
        return _numbered(segments, shape)
    if len(shape) != 2:
        raise ValueError("Felzenszwalb's method handles 2-D images only. Use superpixels='slic'.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Got image with third dimension")
        return _numbered(felzenszwalb(scaled, scale=20, sigma=0.5, min_size=16), shape)


def _numbered(segments: ArrayLike, shape: Shape) -> Array:
    array = np.asarray(segments)
    if array.shape != shape or array.dtype.kind not in "iub":
        raise ValueError(
            f"The superpixels are {array.dtype} of shape {array.shape}, but the image needs "
            f"integers of shape {shape}. Give one segment number per pixel."
        )
    return np.unique(array, return_inverse=True)[1].reshape(shape)

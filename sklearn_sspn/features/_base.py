"""What the built-in feature transformers share, and the one that applies a user's function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import ImageSpec, as_collection, describe, gather, load_image, load_masked
from sklearn_sspn._formats import masked
from sklearn_sspn._utils import Array, Shape, require_memory
from sklearn_sspn.features._maps import FilterKind, Frame, Maps


class ImageEstimator(BaseEstimator):
    """An estimator whose samples are whole images."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


class MapsTransformer(TransformerMixin, ImageEstimator, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer that the segmenter can query pixel by pixel, without a full feature stack."""

    channel_axis: int | None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the images' layout and the scale of their values.

        Parameters
        ----------
        X : collection of images
            Arrays or paths.
        y : collection of masks, optional
            Their dimensions tell volumes from images with channels. Without them, a 3-D array is
            a volume only if ``channel_axis`` is None.

        Returns
        -------
        self
            The fitted transformer.
        """
        X = as_collection(X, "X")
        masks = None if y is None else as_collection(y, "y")
        return self._fit_spec(X, ImageSpec.survey(X, masks, self.channel_axis))

    def transform(self, X: Any) -> Array:
        """Compute the features of every pixel.

        Parameters
        ----------
        X : collection of images
            Arrays or paths.

        Returns
        -------
        ndarray
            One float32 array of shape (*spatial, n_features) per image: stacked if `X` is a
            numeric array, else in an object array. It is masked where the image has no data.
        """
        check_is_fitted(self)
        X = self.spec_.collection(X)
        return gather((_stack(self._maps(*self.spec_.read_valid(X, i))) for i in range(len(X))), X)

    def _fit_spec(self, X: Any, spec: ImageSpec) -> Self:
        self._learn(X, spec)
        self.spec_ = spec
        return self

    @abstractmethod
    def _learn(self, X: Any, spec: ImageSpec) -> None:
        """Set the fitted attributes, from images that have been checked."""

    @abstractmethod
    def _maps(self, image: Array, valid: Array | None = None, frame: Frame | None = None) -> Maps:
        """Return the features of one checked image, whose channels are last."""

    @abstractmethod
    def _margin(self, widest: FilterKind, gaps: bool) -> Shape:
        """Return how many pixels away the features look, without any filters beyond `widest`."""


def _stack(maps: Maps) -> Array:
    n_features = maps.n_features
    require_memory(
        4 * n_features * math.prod(maps.shape),
        f"A stack of {n_features} features for {maps.shape} pixels",
        "Pass the transformer to SSPNSegmenter as features=, which works tile by tile.",
    )
    return masked(maps.apply(lambda rows: rows), maps.valid)


def spread_over(n_items: int, count: int) -> list[int]:
    """Return up to `count` positions, evenly spaced among `n_items`."""
    return sorted({round(position) for position in np.linspace(0, n_items - 1, count)})


def sample_images(X: Any, spec: ImageSpec, count: int) -> Iterator[tuple[Array, Array | None]]:
    """Yield up to `count` images that have data, spread over `X`, each with its valid pixels."""
    starts, is_empty = spread_over(len(X), count), True
    for start, stop in pairwise([*starts, len(X)]):
        for i in range(start, stop):
            image, valid = spec.read_valid(X, i)
            if valid is None or valid.any():
                is_empty = False
                yield image, valid
                break
    if is_empty:
        raise ValueError("No pixel of any image has data. Correct nodata, or the images' masks.")


def sample_pixels(X: Any, spec: ImageSpec, n_images: int = 64, per_image: int = 2000) -> Array:
    """Return the channels of some pixels with data, spread evenly over some of the images."""
    rng, rows = np.random.default_rng(0), []
    for image, valid in sample_images(X, spec, n_images):
        pixels = image.reshape(-1, spec.n_channels) if valid is None else image[valid]
        rows.append(pixels[rng.choice(len(pixels), min(len(pixels), per_image), replace=False)])
    return np.concatenate(rows, dtype=float)


class PerImageTransformer(TransformerMixin, ImageEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Apply a function to each image, as a step of a pipeline.

    Unlike :class:`~sklearn.preprocessing.FunctionTransformer`, it works on images of different
    sizes and on paths.

    Parameters
    ----------
    func : callable
        Maps an image to an array with the same spatial shape. It gets a copy of the image.
        Pixels without data hold the mean of the others there, and are masked in the result.
    kw_args : dict, optional
        Keyword arguments for `func`.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage.color import rgb2gray
    >>> images = [np.ones((2, 3, 3)), np.ones((4, 5, 3))]
    >>> [grey.shape for grey in PerImageTransformer(rgb2gray).fit_transform(images)]
    [(2, 3), (4, 5)]
    """

    def __init__(
        self, func: Callable[..., Any], *, kw_args: Mapping[str, Any] | None = None
    ) -> None:
        self.func = func
        self.kw_args = kw_args

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing: there is nothing to learn.

        Parameters
        ----------
        X, y
            Not used.

        Returns
        -------
        self
            The transformer.
        """
        return self

    def transform(self, X: Any) -> Array:
        """Apply the function.

        Parameters
        ----------
        X : collection of images
            Arrays or paths.

        Returns
        -------
        ndarray
            The results: stacked if `X` is a numeric array, else in an object array.
        """
        X = as_collection(X, "X")
        return gather((self._apply(X, i) for i in range(len(X))), X)

    def _apply(self, X: Any, i: int) -> Array:
        given = load_masked(X, i)
        result = np.asarray(self.func(load_image([given], 0).copy(), **(self.kw_args or {})))
        if not np.ma.is_masked(given):
            return result
        n_spatial = 3 if given.shape[:3] == result.shape[:3] and given.ndim > 2 else 2
        if given.shape[:n_spatial] != result.shape[:n_spatial]:
            raise ValueError(
                f"{describe(X, i)} has pixels without data, which cannot be found again after func "
                f"turned its shape {given.shape} into {result.shape}. Keep the spatial axes first."
            )
        hidden = np.ma.getmaskarray(given).reshape(*given.shape[:n_spatial], -1).any(axis=-1)
        return masked(result, np.asarray(~hidden))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

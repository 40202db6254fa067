"""Apply a function to each image of a collection."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from sklearn_sspn._data import as_collection, describe, gather, load_image, load_masked, masked
from sklearn_sspn._utils import Array
from sklearn_sspn.features._base import ImageEstimator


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

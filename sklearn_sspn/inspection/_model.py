"""The model under inspection, and the checks that all inspections share."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import (
    Derived,
    as_collection,
    axis_scales,
    load_image,
    load_labels,
    load_masked,
)
from sklearn_sspn._estimator import Segmenter, SSPNInstanceSegmenter
from sklearn_sspn._prediction import PreparedImage
from sklearn_sspn._utils import Array, Shape, unwrap

Result = TypeVar("Result")


class InspectedModel:
    """A fitted segmenter, its predictor, and the steps of any pipelines before it."""

    def __init__(
        self, estimator: Any, *, resamples: bool = False, takes_objects: bool = False
    ) -> None:
        self.steps, segmenter = unwrap(estimator)
        if isinstance(segmenter, SSPNInstanceSegmenter) and not takes_objects:
            raise TypeError(
                "This is for classes, but an SSPNInstanceSegmenter finds objects. Use sspn review "
                "to see its errors, or fit an SSPNSegmenter to masks of classes, such as y > 0."
            )
        if not isinstance(segmenter, Segmenter):
            raise TypeError(
                "Expected a fitted SSPNSegmenter, a Pipeline that ends in one, or a fitted search "
                f"over either with refit=True; got {type(segmenter).__name__}."
            )
        check_is_fitted(segmenter)
        self.segmenter, self.predictor = segmenter, segmenter._predictor()
        # Windows and patches are places in the user's pixels, so those cannot be resampled.
        self.predictor = replace(self.predictor, resamples=resamples and self.predictor.resamples)
        self.image_model = self.predictor.image_model
        self.spec = self.image_model.spec
        # How many pixels along each axis are as long as one along the finest.
        self.axis_scales = axis_scales(self.image_model.contrast.spacing, self.spec.n_spatial)

    def inputs(self, X: Any) -> Any:
        """Return a checked collection of the images that reach the segmenter."""
        if self.steps:
            return Derived(partial(_transformed, self.steps), as_collection(X, "X"))
        return self.spec.collection(X)

    def map(
        self, function: Callable[..., Result], inputs: Any, *others: Sequence[Any], title: str
    ) -> Iterator[Result]:
        """Do as ``Predictor.map``, with the segmenter's workers."""
        return self.predictor.map(function, inputs, self.segmenter._workers(), *others, title=title)

    def prepare(self, image: Any) -> PreparedImage:
        """Read one image, and give any warning about it."""
        prepared = self.predictor.prepare(self.inputs([image]), "The image", keeps_features=True)
        if prepared.warning:
            warnings.warn(prepared.warning, stacklevel=3)
        return prepared

    def original(self, X: Any, i: int, shape: Shape) -> Array:
        """Return an image as it is before any steps, with its channels last."""
        if not self.steps:
            return self.spec.read(X, i)
        image = load_image(X, i)
        axis = self._channel_axis(image, shape)
        return image[..., None] if axis is None else np.moveaxis(image, axis, -1)

    def transform(self, image: Array, like: Array) -> Array:
        """Pass an edited `original` through the steps, in the layout and the type of `like`."""
        axis = self._channel_axis(like, image.shape[:-1])
        image = image[..., 0] if axis is None else np.moveaxis(image, -1, axis)
        image = (image if like.dtype.kind == "f" else np.rint(image)).astype(like.dtype)
        if np.ma.isMaskedArray(like):
            image = np.ma.masked_array(image, np.ma.getmaskarray(like))
        return self.spec.read(self.inputs([image]), 0)

    def _channel_axis(self, image: Array, shape: Shape) -> int | None:
        if image.shape == shape:
            return None
        named = (getattr(step, "channel_axis", None) for step in (*self.steps, self.segmenter))
        for axis in (*(axis for axis in named if axis is not None), -1, 0):
            if np.moveaxis(image, axis, -1).shape[:-1] == shape:
                return int(axis)
        raise ValueError(
            f"The pipeline turns an image of shape {image.shape} into one of {shape} pixels, so "
            "its pixels cannot be traced. Transform the images first, and pass the last step."
        )


def _transformed(steps: list[Any], images: Any, i: int) -> Any:
    """Pass one image through a pipeline's steps."""
    # Plain functions in a pipeline may count on a stack.
    stack = load_masked(images, i)[None]
    for step in steps:
        stack = step.transform(stack)
    return stack[0]


def mask_for(image: PreparedImage, masks: Any) -> Array:
    """Return the only mask of a collection, checked against its image."""
    mask = load_labels(masks, 0)
    if mask.shape != image.shape:
        raise ValueError(
            f"its shape is {image.shape}, but its mask's is {mask.shape}. Give each image with its "
            "own mask."
        )
    return mask


def seed_of(random_state: Any) -> int:
    """Draw one seed for all images, so that no result depends on the others or on the workers."""
    return int(check_random_state(random_state).randint(2**31 - 1))

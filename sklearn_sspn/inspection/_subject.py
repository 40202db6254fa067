"""The model under inspection, and one image as it sees it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import (
    as_collection,
    axis_scales,
    describe,
    load_image,
    load_labels,
    load_masked,
    naming,
)
from sklearn_sspn._estimator import SSPNSegmenter
from sklearn_sspn._pixel_model import Perceptron, UserClassifier
from sklearn_sspn._prediction import ImageModel, Predictor
from sklearn_sspn._utils import Array, Shape, unwrap
from sklearn_sspn.features._internal import Maps

Result = TypeVar("Result")


class Subject(NamedTuple):
    """A fitted segmenter, and the steps of any pipelines before it."""

    steps: list[Any]
    segmenter: SSPNSegmenter

    @classmethod
    def of(cls, estimator: Any) -> "Subject":
        """Look inside searches and pipelines."""
        steps, last = unwrap(estimator)
        if hasattr(last, "best_estimator_"):
            inner = cls.of(last.best_estimator_)
            return cls(steps + inner.steps, inner.segmenter)
        if not isinstance(last, SSPNSegmenter):
            raise TypeError(
                "Expected a fitted SSPNSegmenter, a Pipeline that ends in one, or a fitted search "
                f"over either with refit=True; got {type(last).__name__}."
            )
        check_is_fitted(last)
        return cls(steps, last)

    @property
    def model(self) -> ImageModel:
        """All that the segmenter knows about images."""
        return self.segmenter._image_model

    @property
    def predictor(self) -> Predictor:
        """What parses images, with the parameters that act at prediction."""
        return self.segmenter._predictor()

    @property
    def axis_scales(self) -> Array:
        """How many pixels along each axis are as long as one along the finest."""
        return axis_scales(self.model.contrast.spacing, self.model.spec.n_spatial)

    def inputs(self, X: Any) -> Any:
        """Return a checked collection of the images that reach the segmenter."""
        if self.steps:
            return Transformed(self.steps, as_collection(X, "X"))
        return self.model.spec.collection(X)

    def look(self, image: Any) -> "Sight":
        """Read one image."""
        sight, warning = look(self.model, self.inputs([image]), "The image")
        if warning:
            warnings.warn(warning, stacklevel=3)
        return sight

    def original(self, X: Any, i: int, shape: Shape) -> Array:
        """Return an image before any steps, with its channels last."""
        if not self.steps:
            return self.model.spec.read(X, i)
        image = load_image(X, i)
        axis = self._channel_axis(image, shape)
        return image[..., None] if axis is None else np.moveaxis(image, axis, -1)

    def through_steps(self, image: Array, like: Array) -> Array:
        """Take a changed `original` through the steps, in the form and the type that it came in."""
        axis = self._channel_axis(like, image.shape[:-1])
        image = image[..., 0] if axis is None else np.moveaxis(image, -1, axis)
        image = (image if like.dtype.kind == "f" else np.rint(image)).astype(like.dtype)
        if np.ma.isMaskedArray(like):
            image = np.ma.masked_array(image, np.ma.getmaskarray(like))
        return self.model.spec.read(self.inputs([image]), 0)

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

    def map(
        self,
        function: Callable[..., Result],
        shared: Any,
        inputs: Any,
        title: str,
        *others: Sequence[Any],
    ) -> Iterator[Result]:
        """Yield ``function(shared, sight, *items)`` for each image, and its items of `others`."""
        names = inputs.images if isinstance(inputs, Transformed) else inputs
        jobs = (
            (inputs[i : i + 1], describe(names, i), *(other[i : i + 1] for other in others))
            for i in range(len(inputs))
        )
        common, has_warned = (self.model, function, shared), False
        results = self.segmenter._workers().map(_look, common, jobs, total=len(inputs), title=title)
        for result, warning in results:
            if warning and not has_warned:
                has_warned = True
                warnings.warn(warning, stacklevel=2)
            yield result


@dataclass(frozen=True)
class Transformed:
    """Images that pass through a pipeline's steps as they are read, one at a time."""

    steps: list[Any]
    images: Any

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Transformed(self.steps, self.images[key])
        image = load_masked(self.images, key)
        # Plain functions in a pipeline may count on a stack.
        images = image[None]
        for step in self.steps:
            images = step.transform(images)
        return images[0]


class Sight(NamedTuple):
    """A checked image, where it has data if not everywhere, and its features."""

    image: Array
    valid: Array | None
    maps: Maps


def look(model: ImageModel, images: Any, name: str) -> tuple[Sight, str | None]:
    """Read the only image of a collection. Also return any warning about it."""
    image, valid = model.spec.read_valid(images, 0, name)
    with naming(name):
        maps, warning = model.describe(image, valid, name)
    return Sight(image, valid, maps), model.spec.file_warning(images, 0, name) or warning


def _look(
    common: tuple[ImageModel, Callable[..., Result], Any], images: Any, name: str, *items: Any
) -> tuple[Result, str | None]:
    model, function, shared = common
    sight, warning = look(model, images, name)
    with naming(name):
        return function(shared, sight, *items), warning


def mask_for(sight: Sight, masks: Any) -> Array:
    """Return the only mask of a collection, checked against its image."""
    mask = load_labels(masks, 0)
    if mask.shape != sight.maps.shape:
        raise ValueError(
            f"its shape is {sight.maps.shape}, but its mask's is {mask.shape}. Give each image "
            "with its own mask."
        )
    return mask


def hidden_units(network: Perceptron, rows: Array) -> Array:
    """Return what the last layer of a network gets for rows of features."""
    inputs = ((rows - network.mean) / network.scale).clip(network.low, network.high)
    hidden: Array = np.maximum(inputs @ network.hidden_weights + network.hidden_bias, 0)
    return hidden


def embed(model: ImageModel, maps: Maps, points: tuple[Array, ...]) -> Array:
    """Describe pixels so that those which the classifier takes for alike lie close together."""
    if not len(points[0]):
        return embed(model, maps, tuple(np.zeros((len(points), 1), np.intp)))[:0]
    # One model describes images of all shapes, so that they can be compared.
    rows, classifier = model.classifier.inputs(maps).points(points), model.classifier.classifier
    if isinstance(classifier, Perceptron):
        # A unit counts for as much as it can move the classes apart.
        outputs = classifier.output_weights
        scaled: Array = hidden_units(classifier, rows) * outputs.std(axis=1)
        return scaled
    if isinstance(classifier, UserClassifier):
        rows = (rows - classifier.mean) / classifier.scale
    return rows


def seed_of(random_state: Any) -> int:
    """Draw one seed for all images, so that no result depends on the others or on the workers."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse what is not a large enough whole number."""
    if isinstance(value, bool) or not (isinstance(value, int | np.integer) and value >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")

"""The training set, as the learners see it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from sklearn_sspn._classify._pieces import Piece, by_image
from sklearn_sspn._data import ImageSpec, class_numbers, load_labels
from sklearn_sspn._utils import Array, Workers

Result = TypeVar("Result")


@dataclass(frozen=True)
class Example:
    """One image with its mask and pieces. Files are read only by the worker that gets it."""

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    weight: float
    pieces: list[Piece]

    def image(self) -> Array:
        """Return the image, with its channels last."""
        return self.spec.read(self.images, 0)

    def truth(self) -> Array:
        """Return each pixel's class number, or IGNORED."""
        return class_numbers(load_labels(self.masks, 0), self.classes)


@dataclass(frozen=True)
class TrainingSet:
    """Checked images and masks.

    Attributes
    ----------
    counts : ndarray of shape (n_images, n_classes)
        The labelled pixels of each class; none in an image of weight 0.
    weights : ndarray of shape (n_images,)
        The weight of each image.
    """

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    counts: Array
    weights: Array
    pieces: list[Piece]
    workers: Workers

    def map(
        self,
        function: Callable[[Any, Example], Result],
        shared: Any,
        title: str,
        images: Iterable[int] | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(shared, example)`` for `images`, or else for all labelled ones."""
        groups = by_image(self.pieces)
        groups = groups if images is None else {i: groups[i] for i in images}
        jobs = ((self._example(i, own),) for i, own in groups.items())
        return self.workers.map(function, shared, jobs, total=len(groups), title=title)

    def _example(self, i: int, pieces: list[Piece]) -> Example:
        images, masks = self.images[i : i + 1], self.masks[i : i + 1]
        return Example(images, masks, self.spec, self.classes, float(self.weights[i]), pieces)

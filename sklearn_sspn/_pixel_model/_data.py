"""The training set, as the learners see it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sklearn_sspn._data import ImageSpec, class_numbers, load_labels
from sklearn_sspn._pixel_model._exposure import measure_levels
from sklearn_sspn._pixel_model._pieces import Piece, by_image
from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.features._internal import Layer

Result = TypeVar("Result")
# The slow features of one image, by the number of its copy.
Kept = dict[int, tuple[Layer, ...]]

_KEPT_BYTES = 2**30


@dataclass(frozen=True)
class Example:
    """One image with its mask and pieces. Files are read only by the worker that gets it."""

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    weight: float
    pieces: list[Piece]
    kept: Kept = field(default_factory=dict)
    levels: Array | None = None

    def read(self) -> tuple[Array, Array | None]:
        """Return the image, with its channels last, and where it has data if not everywhere."""
        return self.spec.read_valid(self.images, 0)

    def measure(self, image: Array, valid: Array | None) -> Array | None:
        """Return the levels of what `read` gave, or for a crop those of the image it is from."""
        return measure_levels(image, valid) if self.levels is None else self.levels

    def image(self) -> Array:
        """Return the image, with its channels last."""
        return self.read()[0]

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
    crops : dict
        For each image that is a crop of a huge one, the levels of that.
    kept : dict
        By image, the slow features that an earlier stage has computed.
    """

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    counts: Array
    weights: Array
    pieces: list[Piece]
    workers: Workers
    crops: dict[int, Array | None] = field(default_factory=dict)
    kept: dict[int, Kept] = field(default_factory=dict)

    @property
    def labelled(self) -> list[int]:
        """The numbers of the images that have labels and weight."""
        return list(by_image(self.pieces))

    @property
    def has_unseen_images(self) -> bool:
        """Whether there are several folds, and no image lies in more than one."""
        places = {(piece.image, piece.fold) for piece in self.pieces}
        return len(places) == len(self.labelled) and len({fold for _, fold in places}) > 1

    def map(
        self,
        function: Callable[[Any, Example], Result],
        shared: Any,
        title: str | None,
        images: Iterable[int] | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(shared, example)`` for `images`, or else for all labelled ones."""
        groups = by_image(self.pieces)
        groups = groups if images is None else {i: groups[i] for i in images}
        jobs = ((self._example(i, own),) for i, own in groups.items())
        return self.workers.map(function, shared, jobs, total=len(groups), title=title)

    def keep(self, image: int, features: Kept) -> None:
        """Hold slow features for the later stages, as far as there is room."""
        held = [features, *self.kept.values()]
        if sum(x.nbytes for own in held for layers in own.values() for x in layers) <= _KEPT_BYTES:
            self.kept[image] = {**self.kept.get(image, {}), **features}

    def example(self, i: int) -> Example:
        """Return one labelled image."""
        return self._example(i, [piece for piece in self.pieces if piece.image == i])

    def _example(self, i: int, pieces: list[Piece]) -> Example:
        own = (self.images[i : i + 1], self.masks[i : i + 1], self.spec, self.classes)
        return Example(
            *own, float(self.weights[i]), pieces, self.kept.get(i, {}), self.crops.get(i)
        )

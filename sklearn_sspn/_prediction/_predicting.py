"""The per-image work of prediction, as a small object that can be sent to workers."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_sspn._data import (
    Frames,
    Loaded,
    Resampling,
    class_numbers,
    count_labels,
    describe,
    frame_shape,
    header_of,
    load_labels,
    load_masked,
    naming,
)
from sklearn_sspn._formats import UNKNOWN, masked
from sklearn_sspn._prediction._image_model import ImageModel
from sklearn_sspn._prediction._overruled import OverruledWarning, describe_overruled
from sklearn_sspn._utils import Array, Shape, Window, Workers, require_memory
from sklearn_sspn.features._internal import Maps
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import (
    Overruled,
    Price,
    Problem,
    make_superpixels,
    mend_rules,
    overruled_in,
)

Result = TypeVar("Result")


@dataclass
class PreparedImage:
    """A checked image, and what a fitted model computes from it. Each step runs at most once.

    Attributes
    ----------
    pixels : ndarray of shape (*spatial, n_channels)
    valid : ndarray of bool, or None
        Where there are data, if not everywhere.
    n_columns : int
        How many costs the model's classifier gives each pixel.
    keeps_features : bool
        Whether the features outlast a parse, for callers that classify the image again.
    resampling : Resampling or None
        How the user's image was brought to the model's pixel size. All else here is at that size.
    original_valid : ndarray of bool, or None
        Where the user's image has data, if it was resampled.
    warning : str or None
        How the image is unlike those of ``fit``.
    overruled : Overruled or None
        What its parse has overruled.
    """

    model: ImageModel
    pixels: Array
    valid: Array | None
    n_columns: int
    keeps_features: bool = False
    resampling: Resampling | None = None
    original_valid: Array | None = None
    warning: str | None = None
    overruled: Overruled | None = None

    @property
    def shape(self) -> Shape:
        """The spatial shape."""
        return self.pixels.shape[:-1]

    @cached_property
    def levels(self) -> Array | None:
        """The exposure of each channel."""
        return self.model.levels(self.pixels, self.valid)

    @cached_property
    def maps(self) -> Maps:
        """The features."""
        return self.model.features.maps(self.model.exposed(self.pixels, self.levels), self.valid)

    @cached_property
    def costs(self) -> Array:
        """The output of the model's classifier: (*spatial, n_columns)."""
        return self.model.classifier.costs(self.maps, self.n_columns)

    @cached_property
    def channels(self) -> Array:
        """The boundary features."""
        return self.model.channels(self.pixels, self.valid, self.levels)

    @cached_property
    def contrast(self) -> Array:
        """The contrast between each pixel and the next, in each direction."""
        return self.model.contrast.measure(self.channels, self.valid)

    def restore(self, values: Array, *, are_labels: bool = False) -> Array:
        """Bring a map back to the user's grid, masked where that has no data."""
        if self.resampling is not None:
            back, values = self.resampling.inverse, np.asarray(values)
            if are_labels:
                values = back.nearest(values)
            else:
                columns = back.linear(values.reshape(*self.shape, -1))
                values = columns.reshape(back.target + values.shape[len(self.shape) :])
        valid = self.valid if self.resampling is None else self.original_valid
        if valid is not None and not are_labels:
            values[~valid] = np.nan
        return masked(values, valid)

    def release_features(self) -> None:
        """Free the features' memory for the parse, unless they are to be kept."""
        if not self.keeps_features:
            vars(self).pop("maps", None)


@dataclass(frozen=True)
class KnownPixels:
    """A collection of masks whose labels must be kept. It is sliced as the masks are."""

    masks: Any
    classes: list[Any]
    ignore_label: Any

    def __getitem__(self, span: slice) -> "KnownPixels":
        return KnownPixels(self.masks[span], self.classes, self.ignore_label)

    def columns(self, shape: Shape) -> Array:
        """Return the place of each label of the first mask among the classes, or -1."""
        mask = load_labels(self.masks, 0)
        if mask.shape != shape:
            raise ValueError(
                f"Its mask in known has shape {mask.shape}. Give it the image's shape, {shape}."
            )
        found = count_labels(mask, self.ignore_label, "Its mask in known")
        if strays := [label for label in found if label not in self.classes]:
            raise ValueError(
                f"Its mask in known holds the labels {strays}, which are not among the classes "
                f"{self.classes}. Use ignore_label={self.ignore_label!r} where nothing is known."
            )
        return class_numbers(mask, [label if label in found else None for label in self.classes])


class Parser(NamedTuple):
    """One image's costs and contrast, and how to parse them under any grammar."""

    problem: Problem
    options: dict[str, Any]

    def parse(self, grammar: Grammar, **more: Any) -> Parse:
        """Parse the image."""
        return self.problem.parse(grammar, **self.options, **more)

    def part(self, joined: Parse, objects: Array) -> Parse:
        """Split the instances of a parse by `objects`, searching anew only if a rule needs it."""
        split = self.problem.part(joined, objects, **self._search_options)
        return split or self.parse(joined.grammar, init=joined, objects=objects)

    def marked(self, parse: Parse, limit: Price, within: Window | None = None) -> Parse:
        """Return the parse, with the regions that it has overruled above `limit` marked."""
        self.problem.mark_overruled(parse, limit, within, **self._search_options)
        return parse

    @property
    def _search_options(self) -> dict[str, Any]:
        return {key: self.options[key] for key in ("method", "segments") if key in self.options}


@dataclass(frozen=True)
class Predictor:
    """A fitted segmenter, with the boundary factor applied to its grammar."""

    image_model: ImageModel
    grammar: Grammar
    classes: Array
    class_names: Mapping[Any, str] | None
    method: str
    superpixels: Any
    resamples: bool

    @property
    def n_columns(self) -> int:
        """How many probabilities the image model's classifier gives."""
        return len(self.classes)

    @property
    def bytes_per_pixel(self) -> float:
        """An estimate of the most memory that a prediction takes."""
        spec, n_classes = self.image_model.spec, self.n_columns
        parsing = 40 + 8 * n_classes
        if self.method == "pixel":
            parsing += 16 * n_classes + 100 + 220 * spec.n_spatial
        return parsing + 8 * spec.n_channels + 100 * (self.method == "superpixel")

    def prepare(self, images: Any, name: str, *, keeps_features: bool = False) -> PreparedImage:
        """Read and check the only image of a collection, which messages call `name`."""
        model = self.image_model
        pixels, valid = model.spec.read_valid(images, 0, name)
        header = header_of(images, 0)
        change = model.spec.resampling(header, pixels.shape[:-1]) if self.resamples else None
        image = PreparedImage(model, pixels, valid, self.n_columns, keeps_features, change, valid)
        with naming(name):
            if change is not None:
                image.pixels, image.valid = change.linear(pixels), change.covering(valid)
            warning = model.spec.header_warning(header, name, change is not None)
            image.warning = warning or model.warning(pixels, image.levels, name)
        return image

    def costs(self, image: PreparedImage) -> Array:
        """Return each pixel's finite cost for each class: (*spatial, n_classes)."""
        return image.costs

    def probabilities(self, image: PreparedImage) -> Array:
        """Return the classifier's probabilities, masked where there are no data."""
        return image.restore(self._probabilities(image.maps))

    def classifier_labels(self, image: PreparedImage) -> Array:
        """Return the labels that the classifier gives without the grammar."""
        return image.restore(self.classes[self.costs(image).argmin(axis=-1)], are_labels=True)

    def parse(self, image: PreparedImage, known: KnownPixels | None = None) -> Parse:
        """Return the image's parse, on the user's grid."""
        change = image.resampling
        shape = image.shape if change is None else change.shape
        columns = None if known is None else known.columns(shape)
        if change is None:
            parse = self.search(image, columns)
        else:
            parse = self.search(image, None if columns is None else change.nearest(columns))
            parse = parse._resampled(change.inverse.nearest, image.original_valid)
            if change.inverse.drops_pixels or known:
                parse = mend_rules(parse, self.class_names, columns)
        image.overruled = overruled_in(parse)
        return parse

    def search(self, image: PreparedImage, known: Array | None = None) -> Parse:
        """Return the image's parse at the model's pixel size. `known` is as for `Problem`."""
        self._require_memory(image)
        costs = image.costs
        image.release_features()
        return self.parse_costs(costs, image.channels, image.valid, known=known)

    def labels(self, image: PreparedImage, known: KnownPixels | None = None) -> Array:
        """Return what ``predict`` does."""
        return self.parse(image, known).labels

    def parse_costs(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
        *,
        known: Array | None = None,
        within: Window | None = None,
        rim: Array | None = None,
    ) -> Parse:
        """Parse the classifier's output for an image, or with the image's `beta` for a window.

        Overruled regions are marked if they lie `within` a part of it, by default anywhere. `known`
        and `rim` are as for `Problem`.
        """
        parser = self.parser(costs, channels, valid, beta, known, rim)
        return parser.marked(parser.parse(self.grammar), self.image_model.warns_above, within)

    def describe(self, found: Overruled, name: str) -> OverruledWarning:
        """Word the warning about the image called `name`."""
        return describe_overruled(found, name, self.grammar, self.classes, self.class_names)

    def parser(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
        known: Array | None = None,
        rim: Array | None = None,
    ) -> Parser:
        """Measure the contrast, and find any superpixels."""
        contrast, segments = self.image_model.contrast, None
        if self.method == "superpixel":
            segments = make_superpixels(self.superpixels, channels, tuple(contrast.spacing), valid)
        # A window has room to keep its cells, for the second parse that exceptions need.
        edges, n_remembered = contrast.measure(channels, valid, beta), int(rim is not None)
        problem = Problem(costs, edges, valid, n_remembered, known, rim)
        named = {"labels": self.classes, "class_names": self.class_names}
        return Parser(problem, named | {"method": self.method, "segments": segments})

    def apply(
        self, function: Callable[..., Result], images: Any, name: str, *arguments: Any
    ) -> tuple[Result, str | None]:
        """Return ``function(image, *arguments)`` for a collection of one, and any warning.

        That is about an image which is unlike those of fit. An `OverruledWarning` is given at once.
        """
        result, warning, overruled = self._apply(function, images, name, *arguments)
        if overruled is not None:
            warnings.warn(overruled, stacklevel=2)
        return result, warning

    def _apply(
        self, function: Callable[..., Result], images: Any, name: str, *arguments: Any
    ) -> tuple[Result, str | None, OverruledWarning | None]:
        image = self.prepare(images, name)
        with naming(name):
            result = function(image, *arguments)
        found = image.overruled
        return result, image.warning, None if found is None else self.describe(found, name)

    def map(
        self,
        function: Callable[..., Result],
        X: Any,
        workers: Workers,
        *others: Any,
        title: str = "Predicting",
    ) -> Iterator[Result]:
        """Yield ``function(image, ...)`` for each prepared image of a checked collection.

        The function is often a method such as `labels`. After the image, it gets that image's item
        of each of the `others`, as a collection of one. Only the first image that is unlike those
        of fit brings a warning, but every one that is overruled does.
        """
        jobs = (
            (X[i : i + 1], describe(X, i), *(other[i : i + 1] for other in others))
            for i in range(len(X))
        )
        has_warned = False
        results = workers.map(_apply_to_frames, (self, function), jobs, total=len(X), title=title)
        for result, warning, overruled in results:
            if overruled is not None:
                warnings.warn(overruled, stacklevel=2)
            if warning and not has_warned:
                has_warned = True
                warnings.warn(warning, stacklevel=2)
            yield result

    def _probabilities(self, maps: Maps) -> Array:
        return self.image_model.classifier.probabilities(maps, len(self.classes))

    def _require_memory(self, image: PreparedImage) -> None:
        # Even an easy image takes half the estimate. Later steps check their own needs.
        require_memory(
            math.prod(image.shape) * self.bytes_per_pixel / 2,
            f"Predicting {image.shape} pixels",
            "Use predict_into, a smaller image, or split it.",
        )


def _apply_to_frames(
    shared: Any, images: Any, name: str, *arguments: Any
) -> tuple[Any, str | None, OverruledWarning | None]:
    """Do as ``predictor.apply``, but for each frame if the image's file declares several."""
    predictor, function = shared
    header = header_of(images, 0)
    if header is None or UNKNOWN in header.metadata.axes:
        return Predictor._apply(predictor, function, images, name, *arguments)
    image = load_masked(images, 0)
    frames = Frames.of(image, header, partial(frame_shape, predictor.image_model.spec))
    if frames.shape and (arguments or function == predictor.parse):
        raise ValueError(
            f"{name} is a stack of {len(frames.places)} frames, each with a parse of its own. Give "
            "them as separate images, as in list(sklearn_sspn.io.read_image(path))."
        )
    singles = (Loaded([frame], header) for frame in frames.split(image))
    names = (f"{name}, frame {i}" if frames.shape else name for i in range(len(frames.places)))
    rows = (
        predictor._apply(function, *pair, *arguments) for pair in zip(singles, names, strict=True)
    )
    results, unlike, overruled = zip(*rows, strict=True)
    return (
        frames.stack(results),
        next(filter(None, unlike), None),
        next(filter(None, overruled), None),
    )

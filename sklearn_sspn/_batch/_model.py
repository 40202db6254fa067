"""A fitted model as it is applied to files: frame by frame, with labels that files can hold."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._data import Frames, ImageSpec, Loaded, check_nodata, frame_shape
from sklearn_sspn._formats import Header
from sklearn_sspn._prediction import ObjectPredictor, Predictor, PreparedImage
from sklearn_sspn._utils import Array, Shape, unwrap
from sklearn_sspn.io import MaskFormat, load_model
from sklearn_sspn.measure._internal import ObjectFinder


@dataclass(frozen=True)
class SavedModel:
    """A model's file, with the `parameters` and the mark of `nodata` that replace the saved."""

    path: Path
    trusted: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    nodata: Sequence[float] | None = None

    def load(self) -> Any:
        """Return the segmenter or pipeline."""
        estimator = load_model(self.path, trusted=self.trusted)
        segmenter = unwrap(estimator)[1].set_params(**self.parameters)
        if self.nodata is not None:
            spec = replace(segmenter._image_model.spec, nodata=check_nodata(self.nodata))
            segmenter._image_model = replace(segmenter._image_model, spec=spec)
        return estimator


@dataclass(frozen=True)
class FileModel:
    """What workers need of a fitted segmenter, and the `steps` of any pipeline before it."""

    steps: list[Any]
    predictor: Predictor
    mask_format: MaskFormat | None
    ignore_label: Any
    spacing: Any
    shares: Sequence[float] = ()  # of each class, in the training masks

    @classmethod
    def of(cls, estimator: Any) -> "FileModel":
        """Take a fitted segmenter or pipeline apart."""
        steps, segmenter = unwrap(estimator)
        form = getattr(segmenter, "mask_format_", None)
        if form is not None and form.form == "instances":
            form = None  # the masks that are written hold classes
        predictor, shares = segmenter._predictor(), []
        if not isinstance(predictor, ObjectPredictor) and segmenter.validation_ is not None:
            pixels = segmenter.validation_.grammar.confusion.sum(axis=1)
            shares = (pixels / pixels.sum()).tolist()
        return cls(steps, predictor, form, segmenter.ignore_label, segmenter.spacing, shares)

    @property
    def has_objects(self) -> bool:
        """Whether it was fitted to objects."""
        return isinstance(self.predictor, ObjectPredictor)

    @property
    def spec(self) -> ImageSpec:
        """What the segmenter's training images had in common."""
        return self.predictor.image_model.spec

    @property
    def is_renumbered(self) -> bool:
        """Whether files hold the classes' positions, because the labels are text or negative."""
        classes = self.predictor.classes
        return classes.dtype.kind not in "biuf" or bool(classes.min() < 0)

    @property
    def ignored(self) -> list[Any]:
        """The numbers that mean unlabelled in masks that are read from files."""
        if self.is_renumbered or self.ignore_label is None:
            return [-1]
        return [-1, *(self.ignore_label if np.iterable(self.ignore_label) else [self.ignore_label])]

    @property
    def names(self) -> dict[int, str]:
        """The name of each class, by its number in files."""
        classes = self.predictor.classes
        names = dict(self.mask_format.class_names) if self.mask_format else {}
        names.update(self.predictor.class_names or {})
        pairs = zip(self.numbers(classes).tolist(), classes.tolist(), strict=True)
        return {number: str(names.get(label, label)) for number, label in pairs}

    @property
    def colors(self) -> dict[int, str]:
        """The colours that the training masks gave the classes, if any."""
        return self.mask_format.colors if self.mask_format else {}

    def numbers(self, labels: Array) -> Array:
        """Return labels as files hold them, with -1 for those that are masked."""
        numbers, classes = np.asarray(labels), self.predictor.classes
        if self.is_renumbered:
            order = np.argsort(classes)
            numbers = order.take(np.searchsorted(classes, numbers, sorter=order), mode="clip")
        return np.where(np.ma.getmask(labels), np.int32(-1), numbers.astype(np.int64))

    def object_finder(self, background: Sequence[str]) -> ObjectFinder:
        """Return what finds the objects in this model's parses."""
        return ObjectFinder.of(self.predictor, self.names, background, self.colors, self.shares)

    def frame_shape(self, header: Header) -> Shape:
        """Return the lengths of a file's first axes, if it is a stack of what the model takes."""
        if not self.steps:
            return frame_shape(self.spec, header)
        if spec := getattr(self.steps[0], "spec_", None):
            return frame_shape(spec, header)
        # Only the file can say what a user's own transformer takes.
        return header.shape[: -self.spec.n_spatial] if header.metadata.axes.isalpha() else ()

    def frames(self, image: Array, header: Header | None) -> Frames:
        """Return the frames of an image that was read from a file with that header."""
        return Frames.of(image, header, self.frame_shape)

    def n_pixels(self, header: Header) -> int:
        """Count the pixels of all a file's frames."""
        has_channels = len(header.shape) > len(self.frame_shape(header)) + self.spec.n_spatial
        return math.prod(header.shape) // (self.spec.n_stored if has_channels else 1)

    def map_frames(
        self,
        function: Callable[[PreparedImage], Any],
        image: Array,
        header: Header | None,
        name: str,
    ) -> Iterator[Any]:
        """Yield the function's result for each frame of an image, which messages call `name`."""
        for frame in self.frames(image, header).split(image):
            images = Loaded([frame], header)
            for step in self.steps:
                images = step.transform(images)
            result, warning = self.predictor.apply(function, images, name)
            if warning:
                warnings.warn(warning, stacklevel=1)
            yield result

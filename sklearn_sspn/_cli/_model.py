"""A model as the commands use it: on one file at a time, with labels that files can hold."""

import math
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_sspn._cli import _console as console
from sklearn_sspn._data import Header, ImageSpec, Loaded, check_nodata, frame_shape, read_raster
from sklearn_sspn._prediction import ObjectPredictor, Output, Predictor
from sklearn_sspn._utils import Array, Shape, Workers, unwrap
from sklearn_sspn.io import MaskFormat, load_model
from sklearn_sspn.io._internal import final_segmenter


def parsing_parameters(options: Namespace) -> dict[str, Any]:
    """Return the given options that act at prediction, as the segmenter's parameters."""
    given = {"boundary_factor": options.boundary_factor, "method": options.method}
    return {name: value for name, value in given.items() if value is not None}


def load_estimator(options: Namespace) -> Any:
    """Load the model that the options name, and apply those that act at prediction."""
    estimator = load_model(options.model, trusted=options.trust)
    segmenter = final_segmenter(estimator).set_params(**parsing_parameters(options))
    if (nodata := getattr(options, "nodata", None)) is not None:
        spec = replace(segmenter._image_model.spec, nodata=check_nodata(nodata))
        segmenter._image_model = replace(segmenter._image_model, spec=spec)
    return estimator


@dataclass(frozen=True)
class Model:
    """A segmenter's predictor, after the `steps` of any pipeline."""

    steps: list[Any]
    predictor: Predictor
    mask_format: MaskFormat | None
    ignore_label: Any
    parsing: dict[str, Any]
    spacing: Any = None

    @classmethod
    def load(cls, options: Namespace) -> "Model":
        """Take apart the model that the options name."""
        loaded = cls.of(load_estimator(options))
        if (nodata := getattr(options, "nodata", None)) is None:
            return loaded
        return replace(loaded, parsing=loaded.parsing | {"nodata": nodata})

    @classmethod
    def of(cls, model: Any) -> "Model":
        """Take a fitted segmenter or pipeline apart."""
        steps, model = unwrap(model)
        parsing = {"boundary_factor": model.boundary_factor, "method": model.method}
        form = getattr(model, "mask_format_", None)
        # Ids are no format for the masks of classes.
        form = None if form is not None and form.form == "instances" else form
        return cls(steps, model._predictor(), form, model.ignore_label, parsing, model.spacing)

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
        """Whether files hold the classes' positions, as the labels are text or look like void."""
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

    def numbers(self, labels: Array) -> Array:
        """Return labels as files hold them, with -1 for those that are masked."""
        numbers, classes = np.asarray(labels), self.predictor.classes
        if self.is_renumbered:
            order = np.argsort(classes)
            numbers = order.take(np.searchsorted(classes, numbers, sorter=order), mode="clip")
        return np.where(np.ma.getmask(labels), np.int32(-1), numbers.astype(np.int64))

    def frame_shape(self, header: Header) -> Shape:
        """Return the lengths of a file's first axes, if it is a stack of what the model takes."""
        if not self.steps:
            return frame_shape(self.spec, header)
        if spec := getattr(self.steps[0], "spec_", None):
            return frame_shape(spec, header)
        # Only the file can say what a user's own transformer takes.
        return header.shape[: -self.spec.n_spatial] if header.metadata.axes.isalpha() else ()

    def n_pixels(self, header: Header) -> int:
        """Count the pixels of all a file's images."""
        n_axes = len(self.frame_shape(header)) + self.spec.n_spatial
        return math.prod(header.shape) // (
            self.spec.n_channels if len(header.shape) > n_axes else 1
        )

    def frames(self, path: str, header: Header) -> list[Array]:
        """Read a file's images: one, unless it is a stack."""
        image = read_raster(path).image()
        return [image[place] for place in np.ndindex(self.frame_shape(header))]

    def run(self, image: Array, name: str, output: Output, header: Header | None = None) -> Any:
        """Process one image, which messages call `name`, from a file with that `header`."""
        images = Loaded([image], header)
        for step in self.steps:
            images = step.transform(images)
        result, warning = self.predictor.run(images, name, output)
        if warning:
            warnings.warn(warning, stacklevel=1)
        return result


def each_file(
    function: Callable[..., Any],
    shared: Any,
    jobs: Iterable[tuple[Any, ...]],
    total: int,
    title: str,
    options: Namespace,
) -> Iterator[Any]:
    """Yield ``function(shared, name, ...)`` for each job; or report its error, and yield None."""
    workers = Workers(options.jobs, int(options.progress))
    attempt = partial(_attempt, function, options.traceback)
    for result, problem, caught in workers.map(attempt, shared, jobs, total=total, title=title):
        for warning in caught:
            warnings.warn(warning, stacklevel=1)
        if problem is not None:
            console.error(problem)
        yield result


def _attempt(
    function: Callable[..., Any], raises: bool, shared: Any, name: str, *arguments: Any
) -> tuple[Any, str | None, list[Warning]]:
    """Return the result, any error and the warnings, which a worker would print its own way."""
    result = problem = None
    with warnings.catch_warnings(record=True) as caught, console.note_compiling():
        try:
            result = function(shared, name, *arguments)
        except Exception as error:
            # A library that is missing for one file is missing for all.
            if raises or isinstance(error, ImportError):
                raise
            problem = console.explain(error)
            problem = problem if name in problem else f"{name}: {problem}"
    return result, problem, [console.portable(warning.message) for warning in caught]

"""The per-image work of prediction, as a small object that can be sent to workers."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from sklearn_sspn._data import describe, masked, naming
from sklearn_sspn._prediction._image_model import ImageModel
from sklearn_sspn._prediction._stacks import run_frames
from sklearn_sspn._utils import Array, Workers, require_memory
from sklearn_sspn.features._internal import Maps
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import Problem, make_superpixels

# "comparison" is a pair: the labels of the classifier alone, and those of the parse.
Output = Literal["probabilities", "parse", "labels", "comparison"]


class Parser(NamedTuple):
    """One image's costs and contrast, and how to parse them under any grammar."""

    problem: Problem
    options: dict[str, Any]

    def parse(self, grammar: Grammar, **more: Any) -> Parse:
        """Parse the image."""
        return self.problem.parse(grammar, **self.options, **more)


@dataclass(frozen=True)
class Predictor:
    """A fitted segmenter, with the boundary factor applied to its grammar."""

    image_model: ImageModel
    grammar: Grammar
    classes: Array
    class_names: Mapping[Any, str] | None
    method: str
    superpixels: Any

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

    def map(self, X: Any, output: Output, workers: Workers) -> Iterator[Any]:
        """Yield one result per image of a checked collection."""
        jobs = ((X[i : i + 1], describe(X, i), output) for i in range(len(X)))
        has_warned = False
        results = workers.map(run_frames, self, jobs, total=len(X), title="Predicting")
        for result, warning in results:
            if warning and not has_warned:
                has_warned = True
                warnings.warn(warning, stacklevel=2)
            yield result

    def run(self, images: Any, name: str, output: Output) -> tuple[Any, str | None]:
        """Process the only image of a collection. Return the result, and any warning to give."""
        model = self.image_model
        image, valid = model.spec.read_valid(images, 0, name)
        with naming(name):
            if output != "probabilities":
                # Even an easy image takes half the estimate. Later steps check their own needs.
                require_memory(
                    image[..., 0].size * self.bytes_per_pixel / 2,
                    f"Predicting {image.shape[:-1]} pixels",
                    "Use predict_into, a smaller image, or split it.",
                )
            maps, warning = model.describe(image, valid, name)
            warning = model.spec.file_warning(images, 0, name) or warning
            if output == "probabilities":
                probabilities = self._probabilities(maps)
                if valid is not None:
                    probabilities[~valid] = np.nan
                return masked(probabilities, valid), warning
            costs, finish = self._classify(maps)
            del maps
            parse = finish(self.parser(costs, model.contrast.channels(image, valid), valid))
        if output == "comparison":
            return (masked(self.classes[costs.argmin(axis=-1)], valid), parse.labels), warning
        return parse if output == "parse" else self._labels(parse), warning

    def parse(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
    ) -> Parse:
        """Parse an image's costs and boundary features, or with its `beta` those of a window."""
        return self.parser(costs, channels, valid, beta).parse(self.grammar)

    def parser(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
    ) -> Parser:
        """Measure the contrast, and find any superpixels."""
        contrast, segments = self.image_model.contrast, None
        if self.method == "superpixel":
            segments = make_superpixels(self.superpixels, channels, tuple(contrast.spacing), valid)
        problem = Problem(costs, contrast.measure(channels, valid, beta), valid, n_remembered=0)
        named = {"labels": self.classes, "class_names": self.class_names}
        return Parser(problem, named | {"method": self.method, "segments": segments})

    def _probabilities(self, maps: Maps) -> Array:
        return self.image_model.classifier.probabilities(maps, len(self.classes))

    def _classify(self, maps: Maps) -> tuple[Array, Callable[[Parser], Parse]]:
        """Return the costs, and what finishes the work once the features are let go."""
        costs = self.image_model.classifier.costs(maps, len(self.classes))
        return costs, lambda parser: parser.parse(self.grammar)

    def _labels(self, parse: Parse) -> Array:
        return parse.labels

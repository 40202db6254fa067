"""Components for the estimators and their classifiers."""

from sklearn_sspn._estimator import Scores, SSPNSegmenter, Validation
from sklearn_sspn._persist._schema import Component, Fields, named
from sklearn_sspn._pixel_model import (
    ClassModel,
    Context,
    Exposure,
    Passthrough,
    Perceptron,
    Position,
    UserClassifier,
)
from sklearn_sspn._prediction import ImageModel
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar


def _write_segmenter(segmenter: SSPNSegmenter) -> Fields:
    return {
        "parameters": segmenter.get_params(deep=False),
        "classes": segmenter.classes_,
        "class_names": segmenter._class_names,
        "grammar": segmenter.grammar_,
        "image_model": segmenter._image_model,
        "validation": segmenter.validation_,
    }


def read_segmenter(
    parameters: Fields,
    classes: Array,
    class_names: Fields | None,
    grammar: Grammar,
    image_model: ImageModel,
    validation: Validation | None = None,
) -> SSPNSegmenter:
    """Build a fitted segmenter."""
    segmenter = SSPNSegmenter(**parameters)
    segmenter.classes_, segmenter._class_names = classes, class_names
    segmenter.grammar_, segmenter._image_model = grammar, image_model
    segmenter.validation_ = validation
    return segmenter


def _record(kind: str, type: type, fields: str) -> Component:
    """Describe a class that is built from the listed fields."""
    return Component(kind, type, lambda value: named(value, fields), {1: type})


COMPONENTS = [
    Component("segmenter", SSPNSegmenter, _write_segmenter, {1: read_segmenter}),
    _record("image_model", ImageModel, "spec features classifier contrast exposure"),
    _record(
        "validation", Validation, "classifier grammar classes class_names images held_out unseen"
    ),
    _record("scores", Scores, "confusion image_accuracy image_iou"),
    _record("exposure", Exposure, "levels normalize tails"),
    _record("position", Position, "grid"),
    _record("class_model", ClassModel, "classifier position context sides otherwise"),
    _record("context", Context, "classifier strides sigmas whole offsets"),
    _record("user_classifier", UserClassifier, "estimator mean scale odds"),
    _record("passthrough", Passthrough, "odds"),
    _record(
        "perceptron",
        Perceptron,
        "mean scale low high hidden_weights hidden_bias output_weights output_bias",
    ),
]

"""Turn what format 1 stored, the fields of that release's classes, into today's objects.

The numbers here were constants in that release's source. They never change.
"""

from typing import Any

import numpy as np

from sklearn_sspn._persist import _builtin, _contrast, _features
from sklearn_sspn._persist._estimators import read_segmenter
from sklearn_sspn._persist._schema import Fields
from sklearn_sspn._pixel_model import (
    ClassModel,
    Context,
    Passthrough,
    Perceptron,
    Position,
    UserClassifier,
)
from sklearn_sspn._prediction import ImageModel
from sklearn_sspn._utils import Array

_CONTEXT_BLOCK, _CONTEXT_SIGMAS = 6, (0.0, 1.5, 4.0, 10.0)
_POSITION_CELLS = 15


def _segmenter(parameters: Fields, fitted: Fields) -> Any:
    names = ("classes_", "_class_names", "grammar_", "_perception")
    return read_segmenter(parameters, *(fitted[name] for name in names))


def _perception(**old: Any) -> ImageModel:
    boundaries = (old["boundary_features"], old["boundary_scale"], old["spacing"])
    contrast = _contrast.from_format_1(*boundaries)
    return ImageModel(old["layout"], old["features"], old["class_model"], contrast)


def _class_model(last: Any, reach: Array, first: Any, position: bool) -> ClassModel:
    grid = context = None
    if position:
        steps = np.linspace(0, 1, _POSITION_CELLS)
        planes = np.meshgrid(steps, np.abs(2 * steps - 1), indexing="ij")
        grid = Position(np.stack(planes, axis=-1, dtype=np.float32))
    if first is not None:
        strides = tuple(max(1, round(_CONTEXT_BLOCK * float(scale))) for scale in reach)
        sigmas = np.outer(_CONTEXT_SIGMAS, reach * _CONTEXT_BLOCK / strides)
        context = Context(first, strides, sigmas, position)
    return ClassModel(last, grid, context)


def _stage(classifier: Any, mean: Array, scale: Array, odds: Array) -> Any:
    if type(classifier) is not dict:
        return UserClassifier(classifier, mean, scale, odds)
    (hidden, last), (hidden_bias, last_bias) = classifier["weights"], classifier["biases"]
    # Of two classes, only the second had an output.
    outputs = classifier["classes_"][-last.shape[1] :]
    weights = np.zeros((len(last), len(odds)), np.float32)
    bias = np.log(np.maximum(odds, 1e-30)).astype(np.float32)
    weights[:, outputs] = last
    bias[outputs] += last_bias
    low, high = classifier["limits"]
    return Perceptron(mean, scale, low, high, hidden, hidden_bias, weights, bias)


READERS: dict[str, Any] = {
    **{component.kind: component.read[1] for component in _builtin.COMPONENTS},
    **_features.FORMAT_1,
    "segmenter": _segmenter,
    "perception": _perception,
    "class_model": _class_model,
    "stage": _stage,
    "network": dict,
    "passthrough": Passthrough,
    "mask_format": lambda state: state,
}

"""Components for the estimator of objects."""

import numpy as np

from sklearn_sspn._estimator import SSPNInstanceSegmenter
from sklearn_sspn._objects import CUES, Merger
from sklearn_sspn._persist._schema import Component, Fields, named
from sklearn_sspn._prediction import InstanceSplitter

_FITTED = {
    "classes": "classes_",
    "class_names": "_class_names",
    "grammar": "grammar_",
    "image_model": "_image_model",
    "parting": "_parting",
}


def _write(segmenter: SSPNInstanceSegmenter) -> Fields:
    fitted = {field: getattr(segmenter, name) for field, name in _FITTED.items()}
    return {"parameters": segmenter.get_params(deep=False), **fitted}


def _read(parameters: Fields, **fitted: Fields) -> SSPNInstanceSegmenter:
    segmenter = SSPNInstanceSegmenter(**parameters)
    for field, name in _FITTED.items():
        setattr(segmenter, name, fitted[field])
    return segmenter


def _write_merger(merger: Merger) -> Fields:
    weights = dict(zip(CUES, merger.weights.tolist(), strict=True))
    return {"weights": weights, "typical_size": merger.typical_size}


def _read_merger(weights: dict[str, float], typical_size: float) -> Merger:
    return Merger(np.array([weights[cue] for cue in CUES]), typical_size)


COMPONENTS = [
    Component("instance_segmenter", SSPNInstanceSegmenter, _write, {1: _read}),
    Component(
        "parting", InstanceSplitter, lambda p: named(p, "zones merger sigma"), {1: InstanceSplitter}
    ),
    Component("merger", Merger, _write_merger, {1: _read_merger}),
]

"""A fitted segmenter without its grammar: from an image to class costs and contrast."""

from dataclasses import dataclass

from sklearn_sspn._classify import ClassModel
from sklearn_sspn._data import ImageSpec
from sklearn_sspn._estimator._contrast import ContrastModel
from sklearn_sspn.features._internal import Extractor


@dataclass(frozen=True)
class ImageModel:
    """Everything that `fit` learns about images."""

    spec: ImageSpec
    features: Extractor
    classifier: ClassModel
    contrast: ContrastModel

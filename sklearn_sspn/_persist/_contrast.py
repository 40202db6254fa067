"""The component for how contrast is measured."""

from collections.abc import Sequence

from sklearn_sspn._estimator import ContrastModel
from sklearn_sspn._persist._schema import Component, Fields, named
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor


def _write(contrast: ContrastModel) -> Fields:
    return named(contrast, "features scale spacing")


def from_format_1(
    features: Extractor, scale: Array | None, spacing: Sequence[float]
) -> ContrastModel:
    """Return the contrast of a model in format 1."""
    return ContrastModel(features, scale, spacing)


COMPONENTS = [Component("contrast", ContrastModel, _write, {1: ContrastModel})]

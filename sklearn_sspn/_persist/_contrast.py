"""The component for how contrast is measured."""

from collections.abc import Sequence

from sklearn_sspn._persist._schema import Component, Fields, named
from sklearn_sspn._prediction import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor
from sklearn_sspn.learning._internal import Contrast


def _write(contrast: ContrastModel) -> Fields:
    return named(contrast, "features scale spacing") | named(contrast.form, "blur floor")


def _read(
    features: Extractor, scale: Array | None, spacing: Sequence[float], blur: float, floor: float
) -> ContrastModel:
    if not (0 <= blur <= 100 and 0 <= floor <= 1):
        raise ValueError(f"The contrast cannot have blur={blur} and floor={floor}.")
    return ContrastModel(features, scale, spacing, Contrast(blur, floor))


def from_format_1(
    features: Extractor, scale: Array | None, spacing: Sequence[float]
) -> ContrastModel:
    """Return the contrast of a model in format 1."""
    return _read(features, scale, spacing, blur=0.0, floor=0.0)


COMPONENTS = [Component("contrast", ContrastModel, _write, {1: _read})]

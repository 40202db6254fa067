"""Components for the images' axes and for the feature transformers."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._persist._schema import Component, Fields, named
from sklearn_sspn.features import DeepFeatures, FilterFeatures, PerImageTransformer
from sklearn_sspn.features._internal import Extractor, FilterSettings


def _write_spec(spec: ImageSpec) -> Fields:
    layout = "n_spatial n_channels channel_axis alpha narrowest peaks"
    return named(spec, f"{layout} nodata spacing unit reads_numbers")


def _write_filters(filters: FilterFeatures) -> Fields:
    fitted = None
    if hasattr(filters, "spec_"):
        fitted = {
            "spec": filters.spec_,
            "settings": asdict(filters.settings_),
            "axis_scales": filters.axis_scales_,
            "mean": filters.mean_,
            "components": filters.components_,
            "texture_mean": filters.texture_mean_,
            "texture_scale": filters.texture_scale_,
            "textons": filters.textons_,
            "texton_width": filters.texton_width_,
        }
    return {"parameters": filters.get_params(deep=False), "fitted": fitted}


def _read_filters(parameters: Fields, fitted: Fields | None) -> FilterFeatures:
    filters = FilterFeatures(**parameters)
    if fitted:
        filters.spec_, filters.axis_scales_ = fitted["spec"], fitted["axis_scales"]
        filters.settings_ = FilterSettings(**fitted["settings"])
        filters.mean_, filters.components_ = fitted["mean"], fitted["components"]
        filters.texture_mean_ = fitted["texture_mean"]
        filters.texture_scale_ = fitted["texture_scale"]
        filters.textons_, filters.texton_width_ = fitted["textons"], fitted["texton_width"]
    return filters


_DEEP_FIELDS = "spec filters to_rgb black layers revision signature rgb_mean rgb_deviation overlap"


def _write_deep(deep: DeepFeatures) -> Fields:
    fitted = None
    if hasattr(deep, "spec_"):
        fitted = {name: getattr(deep, f"{name}_") for name in _DEEP_FIELDS.split()}
    return {"parameters": deep.get_params(deep=False), "fitted": fitted}


def _read_deep(parameters: Fields, fitted: Fields | None) -> DeepFeatures:
    deep = DeepFeatures(**parameters)
    if fitted:
        for name in _DEEP_FIELDS.split():
            setattr(deep, f"{name}_", fitted[name])
    return deep


COMPONENTS = [
    Component("image_spec", ImageSpec, _write_spec, {1: ImageSpec}),
    Component("extractor", Extractor, lambda e: named(e, "source name"), {1: Extractor}),
    Component("filter_features", FilterFeatures, _write_filters, {1: _read_filters}),
    Component("deep_features", DeepFeatures, _write_deep, {1: _read_deep}),
    Component(
        "per_image_transformer",
        PerImageTransformer,
        lambda transformer: named(transformer, "func kw_args"),
        {1: PerImageTransformer},
    ),
]


# Format 1 did not store these.
_FILTERS_1 = {
    "sigmas": (0.7, 1.6, 3.2),
    "minor_sigmas": (1.6,),
    "n_textured": 4,
    "truncate": 3.0,
    "near_side": 4,
    "near_sigmas": (0, 4, 12),
    "far_side": 8,
    "far_sigmas": (32, 64),
    "variation_sigmas": (8, 24),
    "n_varying": 6,
    "texton_sigma": 24,
    "n_textons": 24,
    "gap_reach": 16,
    "colour_limit": 1e6,
    "texture_floor": 0.01,
    "variance_floor": 1e-3,
    "share_floor": 1e-4,
}
_DEEP_1 = {
    "layers": (-1,),
    "revision": None,
    "signature": None,
    "rgb_mean": np.array([0.485, 0.456, 0.406]),
    "rgb_deviation": np.array([0.229, 0.224, 0.225]),
    "overlap": 3,
}


def _renamed(fitted: Fields, **unstored: Any) -> Fields | None:
    """Give format 1's attributes the names of the fields."""
    names = {"layout_": "spec", "reach_": "axis_scales"}
    fields = {names.get(name, name.rstrip("_")): value for name, value in fitted.items()}
    return fields | unstored if fields else None


FORMAT_1: dict[str, Any] = {
    "layout": ImageSpec,
    "extractor": Extractor,
    "filter_features": lambda parameters, fitted: _read_filters(
        parameters, _renamed(fitted, settings=_FILTERS_1)
    ),
    "deep_features": lambda parameters, fitted: _read_deep(
        parameters | {"layers": (-1,)}, _renamed(fitted, **_DEEP_1)
    ),
    "per_image_transformer": lambda parameters, fitted: PerImageTransformer(**parameters),
}

"""The components of a saved model: for each kind of object, how it is written and read.

To save a new class, add a `Component` to one of the lists. To change what a component computes,
give its `read` a further version, and keep the earlier ones.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory
from sklearn.pipeline import Pipeline

from sklearn_sspn._data import ChannelChoice, ImageSpec
from sklearn_sspn._estimator import (
    ObjectValidation,
    Scores,
    SSPNInstanceSegmenter,
    SSPNSegmenter,
    Validation,
)
from sklearn_sspn._objects import CUES, Merger
from sklearn_sspn._pixel_model import (
    ClassModel,
    Context,
    Exposure,
    Passthrough,
    Perceptron,
    Position,
    Template,
    UserClassifier,
)
from sklearn_sspn._prediction import ContrastModel, ImageModel, InstanceSplitter
from sklearn_sspn._utils import Array
from sklearn_sspn.features import DeepFeatures, FilterFeatures, PerImageTransformer
from sklearn_sspn.features._internal import Extractor, FilterSettings
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import Price, check_connectivity
from sklearn_sspn.learning._internal import Contrast
from sklearn_sspn.networks import UNet
from sklearn_sspn.networks._internal import Mixture, Network, NetworkInput

Fields = dict[str, Any]


class Component(NamedTuple):
    """How the objects of one type are stored.

    Attributes
    ----------
    write : callable
        Gives an object's fields for the newest version: settings, arrays and other components.
    read : dict
        For each version ever released, a function that takes its fields as keywords.
    """

    kind: str
    type: type
    write: Callable[[Any], Fields]
    read: Mapping[int, Callable[..., Any]]


def named(value: Any, names: str) -> Fields:
    """Return the attributes that `names` lists, separated by spaces."""
    return {name: getattr(value, name) for name in names.split()}


def _record(kind: str, type: type, fields: str) -> Component:
    """Describe a class that is built from the listed fields."""
    return Component(kind, type, lambda value: named(value, fields), {1: type})


# The values of parameters, where JSON has no form for them.


def _ends(span: slice | range) -> Fields:
    return {"ends": [span.start, span.stop, span.step]}


def _items(items: Any) -> Fields:
    return {"items": list(items)}


def memory_folder(memory: Memory) -> str | None:
    """Return the path that is stored for a cache. Building one again would write to the disk."""
    if memory.backend != "local":
        raise ValueError("its memory is not a local folder. Call set_params(memory=None) first")
    return None if memory.location is None else os.fspath(memory.location)


def read_memory(location: Any, **options: Any) -> str | None:
    """Return the path of a cache that an earlier release stored with its options."""
    return None if location is None else os.fspath(location)


def _read_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


_VALUES = [
    Component("tuple", tuple, _items, {1: lambda items: tuple(items)}),
    Component("set", set, _items, {1: lambda items: set(items)}),
    Component("dict", dict, lambda d: _items(map(list, d.items())), {1: lambda items: dict(items)}),
    Component("float", float, lambda x: {"text": repr(x)}, {1: lambda text: float(text)}),
    Component("objects", np.ndarray, _items, {1: lambda items: np.array(items, object)}),
    Component("slice", slice, _ends, {1: lambda ends: slice(*ends)}),
    Component("range", range, _ends, {1: lambda ends: range(*ends)}),
    Component("path", PurePath, lambda p: {"text": os.fspath(p)}, {1: lambda text: Path(text)}),
    _record("pipeline", Pipeline, "steps memory verbose transform_input"),
    Component(
        "random_state",
        np.random.RandomState,
        lambda generator: {"state": generator.get_state()},
        {1: _read_random_state},
    ),
    Component("grammar", Grammar, lambda grammar: {"text": str(grammar)}, {1: Grammar.from_text}),
]


# The images' axes and the feature transformers. A fitted field is an attribute with an underscore.

_SPEC_FIELDS = (
    "n_spatial n_channels channel_axis alpha narrowest peaks nodata spacing unit reads_numbers "
    "channels"
)
_FILTER_FIELDS = (
    "spec settings axis_scales mean components texture_mean texture_scale textons texton_width"
)
_DEEP_FIELDS = (
    "spec filters to_rgb black layers revision signature rgb_mean rgb_deviation overlap folder"
)


def _write_transformer(transformer: Any, names: str) -> Fields:
    fitted = None
    if hasattr(transformer, "spec_"):
        fitted = {name: getattr(transformer, f"{name}_") for name in names.split()}
    return {"parameters": transformer.get_params(deep=False), "fitted": fitted}


def _read_transformer(transformer: Any, names: str, fitted: Fields | None) -> Any:
    if fitted:
        for name in names.split():
            setattr(transformer, f"{name}_", fitted[name])
    return transformer


def _write_filters(filters: FilterFeatures) -> Fields:
    fields = _write_transformer(filters, _FILTER_FIELDS)
    if fields["fitted"]:
        fields["fitted"]["settings"] = asdict(filters.settings_)
    return fields


def _read_filters(parameters: Fields, fitted: Fields | None) -> Any:
    if fitted:
        fitted = fitted | {"settings": FilterSettings(**fitted["settings"])}
    return _read_transformer(FilterFeatures(**parameters), _FILTER_FIELDS, fitted)


def _read_deep(parameters: Fields, fitted: Fields | None) -> Any:
    # Earlier releases stored no folder.
    fitted = fitted and {"folder": None} | fitted
    return _read_transformer(DeepFeatures(**parameters), _DEEP_FIELDS, fitted)


_FEATURES = [
    _record("image_spec", ImageSpec, _SPEC_FIELDS),
    _record("channel_choice", ChannelChoice, "positions n_stored names is_by_name"),
    _record("extractor", Extractor, "source name"),
    Component("filter_features", FilterFeatures, _write_filters, {1: _read_filters}),
    Component(
        "deep_features",
        DeepFeatures,
        lambda deep: _write_transformer(deep, _DEEP_FIELDS),
        {1: _read_deep},
    ),
    _record("per_image_transformer", PerImageTransformer, "func kw_args"),
]


def _write_contrast(contrast: ContrastModel) -> Fields:
    return named(contrast, "features scale spacing") | named(
        contrast.form, "blur floor connectivity"
    )


def _read_contrast(
    features: Extractor,
    scale: Array | None,
    spacing: Sequence[float],
    blur: float,
    floor: float,
    connectivity: int = 1,
) -> ContrastModel:
    if not (0 <= blur <= 100 and 0 <= floor <= 1):
        raise ValueError(f"The contrast cannot have blur={blur} and floor={floor}.")
    return ContrastModel(
        features, scale, spacing, Contrast(blur, floor, check_connectivity(connectivity))
    )


# The segmenter and its parts.

# A model that was saved before these parameters existed goes on behaving as it did.
_EARLIER_DEFAULTS: Fields = {"resample": False, "connectivity": 1}


def _write_segmenter(segmenter: SSPNSegmenter) -> Fields:
    return {
        "parameters": segmenter.get_params(deep=False),
        "classes": segmenter.classes_,
        "class_names": segmenter._class_names,
        "grammar": segmenter.grammar_,
        "image_model": segmenter._image_model,
        "validation": segmenter.validation_,
    }


def _read_segmenter(
    parameters: Fields,
    classes: Array,
    class_names: Fields | None,
    grammar: Grammar,
    image_model: ImageModel,
    validation: Validation | None = None,
) -> SSPNSegmenter:
    segmenter = SSPNSegmenter(**_EARLIER_DEFAULTS | parameters)
    segmenter.classes_, segmenter._class_names = classes, class_names
    segmenter.grammar_, segmenter._image_model = grammar, image_model
    segmenter.validation_ = validation
    return segmenter


_MODELS = [
    Component("segmenter", SSPNSegmenter, _write_segmenter, {1: _read_segmenter}),
    _record("image_model", ImageModel, "spec features classifier contrast exposure warns_above"),
    _record("price", Price, "once margin"),
    _record(
        "validation", Validation, "classifier grammar classes class_names images held_out unseen"
    ),
    _record("scores", Scores, "confusion image_accuracy image_iou"),
    Component("contrast", ContrastModel, _write_contrast, {1: _read_contrast}),
    _record("exposure", Exposure, "levels normalize tails slack"),
    _record("position", Position, "grid"),
    _record(
        "template",
        Template,
        "columns mean scale steps strides radii weights ground threshold sharpness rivalry turned",
    ),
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


# The instance segmenter and its parts.

_FITTED = {
    "classes": "classes_",
    "class_names": "_class_names",
    "grammar": "grammar_",
    "image_model": "_image_model",
    "parting": "_parting",
    "validation": "validation_",
}


def _write_instance_segmenter(segmenter: SSPNInstanceSegmenter) -> Fields:
    fitted = {field: getattr(segmenter, name) for field, name in _FITTED.items()}
    return {"parameters": segmenter.get_params(deep=False), **fitted}


def _read_instance_segmenter(parameters: Fields, **fitted: Fields) -> SSPNInstanceSegmenter:
    segmenter = SSPNInstanceSegmenter(**_EARLIER_DEFAULTS | parameters)
    fields = {"validation": None} | fitted
    for field, name in _FITTED.items():
        setattr(segmenter, name, fields[field])
    return segmenter


def _write_merger(merger: Merger) -> Fields:
    weights = dict(zip(CUES, merger.weights.tolist(), strict=True))
    return {"weights": weights, "typical_size": merger.typical_size}


def _read_merger(weights: dict[str, float], typical_size: float) -> Merger:
    return Merger(np.array([weights[cue] for cue in CUES]), typical_size)


_OBJECTS = [
    Component(
        "instance_segmenter",
        SSPNInstanceSegmenter,
        _write_instance_segmenter,
        {1: _read_instance_segmenter},
    ),
    _record("object_validation", ObjectValidation, "f1 panoptic_quality counts images held_out"),
    _record("parting", InstanceSplitter, "zones merger sigma"),
    Component("merger", Merger, _write_merger, {1: _read_merger}),
]


# The U-Net.

_UNET_FIELDS = "n_steps share"


def _write_unet(unet: UNet) -> Fields:
    fitted = {"n_steps": unet.n_steps_, "share": unet.share_} if hasattr(unet, "share_") else None
    return {"parameters": unet.get_params(), "fitted": fitted}


def _read_unet(parameters: Fields, fitted: Fields | None) -> Any:
    return _read_transformer(UNet(**parameters), _UNET_FIELDS, fitted)


_NETWORKS = [
    Component("unet", UNet, _write_unet, {1: _read_unet}),
    _record("mixture", Mixture, "network classifier share learner"),
    _record("unet_weights", Network, "input weights odds reads_position device"),
    _record("unet_input", NetworkInput, "channels mean scale axis reach shrink enlarge limit"),
]

COMPONENTS = [*_VALUES, *_FEATURES, *_MODELS, *_OBJECTS, *_NETWORKS]


# Format 1 stored the attributes of the first release's classes. The numbers below were constants
# in that release's source, and never change.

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
_CONTEXT_BLOCK, _CONTEXT_SIGMAS = 6, (0.0, 1.5, 4.0, 10.0)
_POSITION_CELLS = 15


def _renamed(fitted: Fields, **unstored: Any) -> Fields | None:
    """Give format 1's attributes the names of the fields."""
    names = {"layout_": "spec", "reach_": "axis_scales"}
    fields = {names.get(name, name.rstrip("_")): value for name, value in fitted.items()}
    return fields | unstored if fields else None


def _segmenter(parameters: Fields, fitted: Fields) -> Any:
    names = ("classes_", "_class_names", "grammar_", "_perception")
    return _read_segmenter(parameters, *(fitted[name] for name in names))


def _perception(**old: Any) -> ImageModel:
    boundaries = (old["boundary_features"], old["boundary_scale"], old["spacing"])
    contrast = _read_contrast(*boundaries, blur=0.0, floor=0.0)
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


FORMAT_1_READERS: dict[str, Any] = {
    **{component.kind: component.read[1] for component in _VALUES},
    "layout": ImageSpec,
    "extractor": Extractor,
    "filter_features": lambda parameters, fitted: _read_filters(
        parameters, _renamed(fitted, settings=_FILTERS_1)
    ),
    "deep_features": lambda parameters, fitted: _read_deep(
        parameters | {"layers": (-1,)}, _renamed(fitted, **_DEEP_1)
    ),
    "per_image_transformer": lambda parameters, fitted: PerImageTransformer(**parameters),
    "memory": read_memory,
    "segmenter": _segmenter,
    "perception": _perception,
    "class_model": _class_model,
    "stage": _stage,
    "network": dict,
    "passthrough": Passthrough,
    "mask_format": lambda state: state,
}

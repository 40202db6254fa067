"""Our own objects as plain data under stable tags, so that files outlive our module layout.

An object becomes ``{"__sspn__": tag, field: value, ...}``. The tags and the fields' names are the
file format. A class may move or be renamed freely, and may gain a field that has a default. After
any other change, its entry in `_REGISTRY` needs a `build` that still takes the old fields.
"""

import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory
from joblib.memory import FileSystemStoreBackend

from sklearn_sspn._classify import ClassModel, Network, Passthrough, Stage
from sklearn_sspn._data import ImageSpec
from sklearn_sspn._estimator import ContrastModel, Perception, SSPNSegmenter
from sklearn_sspn.features import DeepFeatures, FilterFeatures, PerImageTransformer
from sklearn_sspn.features._internal import Extractor
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.io import MaskFormat

_TAG = "__sspn__"
_CODE = (type, FunctionType, ModuleType)


class _Entry(NamedTuple):
    """How one class is taken apart into fields, and built from them as keywords."""

    kind: type
    fields: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def _record(kind: type) -> _Entry:
    names = [field.name for field in dataclasses.fields(kind)]
    return _Entry(kind, lambda record: {name: getattr(record, name) for name in names}, kind)


def _estimator(kind: type) -> _Entry:
    def fields(estimator: Any) -> dict[str, Any]:
        parameters = estimator.get_params(deep=False)
        # Requests for metadata routing are scikit-learn's private objects, and affect no result.
        skipped = {*parameters, "_metadata_request"}
        fitted = {name: value for name, value in vars(estimator).items() if name not in skipped}
        return {"parameters": parameters, "fitted": fitted}

    def build(parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        estimator = kind(**parameters)
        vars(estimator).update({k.replace("layout_", "spec_"): v for k, v in fitted.items()})
        return estimator

    return _Entry(kind, fields, build)


def _memory_fields(memory: Memory) -> dict[str, Any]:
    store = memory.store_backend
    if store is not None and type(store) is not FileSystemStoreBackend:
        raise ValueError("its memory is not a local folder. Call set_params(memory=None) first")
    options = {"compress": memory.compress, "mmap_mode": memory.mmap_mode}
    return {"location": memory.location, "folder": store and store.location, **options}


def _build_memory(location: Any, folder: str | None, compress: Any, mmap_mode: Any) -> Memory:
    # Given a location, Memory writes there at once, and opening a file must write nothing.
    memory = Memory(None, compress=compress, mmap_mode=mmap_mode, verbose=0)
    if folder is not None:
        memory.location, memory.store_backend = location, FileSystemStoreBackend()
        options = {"compress": compress, "mmap_mode": mmap_mode, "verbose": 0}
        vars(memory.store_backend).update(location=folder, **options)
    return memory


def _build_perception(**f: Any) -> Perception:
    if "layout" in f:
        contrast = ContrastModel(f["boundary_features"], f["boundary_scale"], f["spacing"])
        return Perception(f["layout"], f["features"], contrast, f["class_model"])
    return Perception(**f)


_REGISTRY = {
    "segmenter": _estimator(SSPNSegmenter),
    "filter_features": _estimator(FilterFeatures),
    "deep_features": _estimator(DeepFeatures),
    "per_image_transformer": _estimator(PerImageTransformer),
    "perception": _Entry(Perception, _record(Perception).fields, _build_perception),
    "contrast": _record(ContrastModel),
    "layout": _record(ImageSpec),
    "extractor": _record(Extractor),
    "class_model": _record(ClassModel),
    "stage": _record(Stage),
    "passthrough": _record(Passthrough),
    "network": _record(Network),
    "grammar": _Entry(Grammar, lambda grammar: {"text": str(grammar)}, Grammar.from_text),
    "mask_format": _Entry(MaskFormat, lambda form: {"state": form.to_dict()}, MaskFormat.from_dict),
    # skops stores the rest wrongly (keys that are not strings), by private paths, or not at all.
    "dict": _Entry(dict, lambda table: {"items": list(table.items())}, lambda items: dict(items)),
    "slice": _Entry(
        slice, lambda s: {"ends": [s.start, s.stop, s.step]}, lambda ends: slice(*ends)
    ),
    "range": _Entry(
        range, lambda r: {"ends": [r.start, r.stop, r.step]}, lambda ends: range(*ends)
    ),
    "path": _Entry(PurePath, lambda path: {"text": os.fspath(path)}, lambda text: Path(text)),
    "memory": _Entry(Memory, _memory_fields, _build_memory),
}
_TAGS = {entry.kind: tag for tag, entry in _REGISTRY.items()}


def encode(value: Any) -> Any:
    """Return `value` with our objects as tagged data, also within others. Nothing is changed."""
    if isinstance(value, Mapping) and type(value).__module__ in ("builtins", "collections"):
        if all(type(key) is str and key != _TAG for key in value):
            return {key: encode(item) for key, item in value.items()}
        value = dict(value)
    if (tag := _tag(value)) is not None:
        return {_TAG: tag, **encode(_REGISTRY[tag].fields(value))}
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    # Others' objects are left to skops, but for the attributes that hold ours, as a pipeline's do.
    holders = {name: item for name, item in _attributes(value).items() if _holds_tagged(item)}
    if holders:
        value = copy.copy(value)
        vars(value).update(encode(holders))
    return value


def decode(value: Any) -> Any:
    """Undo :func:`encode`. Others' objects are changed in place."""
    if type(value) is dict:
        fields = {key: decode(item) for key, item in value.items()}
        if _TAG not in fields:
            return fields
        if (tag := fields.pop(_TAG)) not in _REGISTRY:
            raise ValueError(f"it holds an unknown kind of object, {tag!r}")
        return _REGISTRY[tag].build(**fields)
    if type(value) in (list, tuple):
        return type(value)(map(decode, value))
    if _tag(value) is None and (attributes := _attributes(value)):
        attributes.update(decode(attributes))
    return value


def walk(value: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """Yield `value` and every object within it, once each."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return
    seen[id(value)] = value  # held, so that its id is not used again
    yield value
    parts = list(_attributes(value).values())
    if isinstance(value, Mapping):
        parts += value.values()
    elif isinstance(value, list | tuple | set):
        parts += value
    elif isinstance(value, np.ndarray) and value.dtype == object:
        parts += value.ravel().tolist()
    elif isinstance(value, partial):
        parts += [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts.append(value.__self__)
    for part in parts:
        yield from walk(part, seen)


def check_nameable(encoded: Any) -> None:
    """Refuse functions and classes that could not be found again by their names."""
    for value in walk(encoded):
        code = value if isinstance(value, FunctionType | type) else type(value)
        module = sys.modules.get(code.__module__)
        name = f"{code.__module__}.{code.__qualname__}"
        if name.startswith("sklearn_sspn."):
            raise ValueError(
                f"it holds {code.__qualname__} in a place where that cannot be stored. Pass "
                "transformers as parameters or as steps of a Pipeline, and remove any scorer"
            )
        is_shadowed = isinstance(code, FunctionType) and (
            getattr(module, code.__name__, None) is not code
        )
        if is_shadowed or code.__qualname__ != code.__name__:
            raise ValueError(
                f"it holds {name}, and code is stored by name only. In place of a lambda or a "
                "nested definition, use a function or class from the top level of a module"
            )


def _tag(value: Any) -> str | None:
    return _TAGS.get(PurePath if isinstance(value, PurePath) else type(value))


def _holds_tagged(value: Any) -> bool:
    return any(_tag(part) not in (None, "dict") for part in walk(value))


def _attributes(value: Any) -> dict[str, Any]:
    is_code = isinstance(value, (*_CODE, MethodType, np.ufunc))
    return {} if is_code else getattr(value, "__dict__", {})

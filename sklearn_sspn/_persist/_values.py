"""Objects as trees of plain data, in which a component is ``{"__sspn__": kind, ...}``.

The leaves are JSON's values, arrays, and users' own objects.
"""

import copy
import math
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from sklearn_sspn._persist import _builtin, _contrast, _estimators, _features, _objects
from sklearn_sspn._persist._foreign import attributes, walk
from sklearn_sspn._persist._schema import Component

KIND = "__sspn__"
_MODULES = (_builtin, _features, _contrast, _estimators, _objects)
_BY_KIND = {component.kind: component for module in _MODULES for component in module.COMPONENTS}
_BY_TYPE = {component.type: component for component in _BY_KIND.values()}


def to_tree(value: Any) -> Any:
    """Return `value` with components in place of our objects, also within others' objects."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping) and type(value).__module__ in ("builtins", "collections"):
        if all(type(key) is str and key != KIND for key in value):
            return {key: to_tree(item) for key, item in value.items()}
        value = dict(value)
    if type(value) is list:
        return [to_tree(item) for item in value]
    if (component := _component(value)) is not None:
        fields = to_tree(component.write(value))
        return {KIND: component.kind, "version": max(component.read), **fields}
    holders = {name: item for name, item in attributes(value).items() if _needs_us(item)}
    if holders:
        value = copy.copy(value)
        vars(value).update(to_tree(holders))
    return value


def from_tree(tree: Any, read: Callable[..., Any]) -> Any:
    """Build each component by ``read(kind, fields)``. Others' objects are changed in place."""
    if type(tree) is dict:
        fields = {key: from_tree(item, read) for key, item in tree.items()}
        return read(fields.pop(KIND), fields) if KIND in fields else fields
    if type(tree) in (list, tuple):
        return type(tree)(from_tree(item, read) for item in tree)
    if own := attributes(tree):
        own.update(from_tree(own, read))
    return tree


def read_component(kind: str, fields: dict[str, Any]) -> Any:
    """Build a component of any released version."""
    version = fields.pop("version")
    if kind not in _BY_KIND or version not in _BY_KIND[kind].read:
        raise ValueError(f"it holds an unknown kind of object, {kind!r} version {version}")
    return _BY_KIND[kind].read[version](**fields)


def _component(value: Any) -> Component | None:
    is_plain = (type(value) is float and math.isfinite(value)) or (
        isinstance(value, np.ndarray) and (value.dtype != object or value.ndim != 1)
    )
    kind = PurePath if isinstance(value, PurePath) else type(value)
    return None if is_plain else _BY_TYPE.get(kind)


def _needs_us(value: Any) -> bool:
    """Tell whether `value` holds something that skops stores wrongly or not at all."""
    fine = (None, "dict", "tuple", "set", "float", "objects", "random_state", "pipeline")
    return any(getattr(_component(part), "kind", None) not in fine for part in walk(value))

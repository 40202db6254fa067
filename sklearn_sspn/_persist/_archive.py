"""A model's file: a zip archive of a JSON manifest, named arrays, and users' own objects.

The manifest gives the format's version, and is read first, so that a newer file is recognised
whatever else it holds. In format 1 it holds nothing more, and the archive is that of skops.

The manifest's contents are a tree of plain data, in which a component is ``{"__sspn__": kind}``
with its fields. The leaves are JSON's values, arrays, and users' objects.
"""

import copy
import io
import json
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from joblib import Memory

from sklearn_sspn._persist import _foreign
from sklearn_sspn._persist._components import (
    COMPONENTS,
    FORMAT_1_READERS,
    Component,
    memory_folder,
    read_memory,
)
from sklearn_sspn._utils import Message, Option, StrPath, atomic_write

_MANIFEST = "sspn.json"
_FORMAT = "sklearn_sspn.model"
# Raise this whenever an earlier release could not open what this one writes.
_VERSION = 3
_KIND = "__sspn__"
_BY_KIND = {component.kind: component for component in COMPONENTS}
_BY_TYPE = {component.type: component for component in COMPONENTS}


def write_archive(path: StrPath, contents: dict[str, Any]) -> None:
    """Store `contents`, or raise a ValueError and write nothing."""
    members: dict[str, bytes] = {}
    try:
        tree = _with_references(_to_tree(contents), "", members)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot save the model: {_reason(error)}.") from error
    releases = {"release": version("sklearn-sspn"), "scikit-learn": version("scikit-learn")}
    manifest = {"format": _FORMAT, "version": _VERSION, **releases, "contents": tree}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}.items():
            # Without a date, equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    with atomic_write(path) as temporary:
        temporary.write_bytes(buffer.getvalue())


def _with_references(tree: Any, place: str, members: dict[str, bytes]) -> Any:
    """Move what JSON cannot hold into `members`, each named for its place in the tree."""
    if tree is None or type(tree) in (bool, int, float, str):
        return tree
    if type(tree) is list:
        return [_with_references(item, f"{place}.{i}", members) for i, item in enumerate(tree)]
    if type(tree) is dict:
        return {k: _with_references(item, f"{place}.{k}", members) for k, item in tree.items()}
    name = f"{len(members)}{re.sub(r'[^A-Za-z0-9_.]', '_', place)[-200:]}"
    if isinstance(tree, np.ndarray) and tree.dtype != object:
        np.save(buffer := io.BytesIO(), tree, allow_pickle=False)
        name, data = f"{name}.npy", buffer.getvalue()
    else:
        name, data = f"{name}.skops", _foreign.dump(tree)
    members[name] = data
    return {_KIND: "member", "name": name}


def read_archive(path: StrPath, trusted: Any) -> dict[str, Any]:
    """Return what was stored, in any released format."""
    name, names = os.fspath(path), _foreign.trusted_names(trusted)
    data = Path(path).read_bytes()
    manifest, members = _open(name, data)
    is_format_1 = manifest["version"] == 1
    foreign = [data] if is_format_1 else [members[key] for key in members if key.endswith(".skops")]
    with _naming_damage(name, manifest):
        named = {code for stored in foreign for code in _foreign.untrusted_names(stored)}
    if untrusted := sorted(named - set(names)):
        raise ValueError(
            Message(
                f"{name} uses code that is not trusted: {', '.join(untrusted)}. If you know that "
                "code and where the file came from, pass ",
                Option(f"trusted={untrusted}.", "each name to --trust."),
            )
        )

    def read(kind: str, fields: dict[str, Any]) -> Any:
        if is_format_1:
            return FORMAT_1_READERS[kind](**fields)
        if kind != "member":
            return _read_component(kind, fields)
        stored = members[fields["name"]]
        if fields["name"].endswith(".npy"):
            return np.load(io.BytesIO(stored), allow_pickle=False)
        return _from_tree(_foreign.load(stored, names), read)

    with _naming_damage(name, manifest):
        tree = _foreign.load(data, names) if is_format_1 else manifest["contents"]
        contents: dict[str, Any] = _from_tree(tree, read)
        _foreign.check_trees(contents)
    return contents


def is_model_file(path: StrPath) -> bool:
    """Tell whether a file was written by some release of ``save_model``."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except Exception:  # see _naming_damage
        return False


def _open(name: str, data: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest and the members of a file that this release can read."""
    with _naming_damage(name, {}):
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
    if archive is None or _MANIFEST not in archive.namelist():
        raise ValueError(
            f"{name} is not a model file. Give one that save_model or `sspn fit` wrote; "
            "pickles are never opened."
        )
    with _naming_damage(name, {}):
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != _FORMAT or manifest["version"] < 1:
            raise ValueError(f"{_MANIFEST} names another format")
        if manifest["version"] <= _VERSION:
            return manifest, {member: archive.read(member) for member in archive.namelist()}
    raise ValueError(
        f"{name} was saved by a newer release ({manifest.get('release')}), in version "
        f"{manifest['version']} of the format; this one reads up to version {_VERSION}. "
        "Upgrade sklearn-sspn."
    )


@contextmanager
def _naming_damage(name: str, manifest: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # on damaged files, readers raise nearly every type there is
        is_missing = isinstance(error, ImportError) or (
            isinstance(error, AttributeError) and str(error).startswith("module ")
        )
        if is_missing and re.search(r"'sklearn[.']", str(error)):
            message = (
                f"holds an estimator of scikit-learn {manifest.get('scikit-learn', 'of its day')}, "
                f"which the installed {version('scikit-learn')} cannot load: {_reason(error)}. "
                "Install the version that saved it, or fit the model again."
            )
        elif is_missing:
            message = f"needs code that is not here: {_reason(error)}. Install or define it."
        else:
            message = (
                f"is damaged, or needs newer libraries: {_reason(error)}. Copy the file again, "
                "or upgrade sklearn-sspn, skops and scikit-learn."
            )
        raise ValueError(f"{name} {message}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it holds an object that refers to itself"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")


def _to_tree(value: Any) -> Any:
    """Return `value` with components in place of our objects, also within others' objects."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Memory):
        return memory_folder(value)
    if isinstance(value, Mapping) and type(value).__module__ in ("builtins", "collections"):
        if all(type(key) is str and key != _KIND for key in value):
            return {key: _to_tree(item) for key, item in value.items()}
        value = dict(value)
    if type(value) is list:
        return [_to_tree(item) for item in value]
    if (component := _component(value)) is not None:
        fields = _to_tree(component.write(value))
        return {_KIND: component.kind, "version": max(component.read), **fields}
    holders = {name: item for name, item in _foreign.attributes(value).items() if _needs_us(item)}
    if holders:
        value = copy.copy(value)
        vars(value).update(_to_tree(holders))
    return value


def _from_tree(tree: Any, read: Callable[..., Any]) -> Any:
    """Build each component by ``read(kind, fields)``. Others' objects are changed in place."""
    if type(tree) is dict:
        fields = {key: _from_tree(item, read) for key, item in tree.items()}
        return read(fields.pop(_KIND), fields) if _KIND in fields else fields
    if type(tree) in (list, tuple):
        return type(tree)(_from_tree(item, read) for item in tree)
    if attributes := _foreign.attributes(tree):
        attributes.update(_from_tree(attributes, read))
    return tree


def _read_component(kind: str, fields: dict[str, Any]) -> Any:
    """Build a component of any released version."""
    version = fields.pop("version")
    if kind == "memory":
        return read_memory(**fields)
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
    safe = (None, "dict", "tuple", "set", "float", "objects", "random_state", "pipeline")
    return any(
        isinstance(part, Memory) or getattr(_component(part), "kind", None) not in safe
        for part in _foreign.walk(value)
    )

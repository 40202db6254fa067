"""A model's file: a zip archive of a JSON manifest, named arrays, and users' own objects.

The manifest gives the format's version, and is read first, so that a newer file is recognised
whatever else it holds. In format 1 it holds nothing more, and the archive is that of skops.
"""

import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._persist import _foreign, _format_1
from sklearn_sspn._persist._values import KIND, from_tree, read_component, to_tree
from sklearn_sspn._utils import Message, Option, StrPath, atomic_write

_MANIFEST = "sspn.json"
_FORMAT = "sklearn_sspn.model"
# Raise this whenever an earlier release could not open what this one writes.
_VERSION = 2


def write_archive(path: StrPath, contents: dict[str, Any]) -> None:
    """Store `contents`, or raise a ValueError and write nothing."""
    members: dict[str, bytes] = {}
    try:
        tree = _with_references(to_tree(contents), "", members)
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
    return {KIND: "member", "name": name}


def read_archive(path: StrPath, trusted: Any) -> dict[str, Any]:
    """Return what was stored, in any released format."""
    name, names = os.fspath(path), _foreign.trusted_names(trusted)
    data = Path(path).read_bytes()
    manifest, members = _open(name, data)
    is_first = manifest["version"] == 1
    foreign = [data] if is_first else [members[key] for key in members if key.endswith(".skops")]
    with _naming_damage(name, manifest):
        found = {code for stored in foreign for code in _foreign.untrusted_names(stored)}
    if strangers := sorted(found - set(names)):
        raise ValueError(
            Message(
                f"{name} uses code that is not trusted: {', '.join(strangers)}. If you know that "
                "code and where the file came from, pass ",
                Option(f"trusted={strangers}.", "each name to --trust."),
            )
        )

    def read(kind: str, fields: dict[str, Any]) -> Any:
        if is_first:
            return _format_1.READERS[kind](**fields)
        if kind != "member":
            return read_component(kind, fields)
        stored = members[fields["name"]]
        if fields["name"].endswith(".npy"):
            return np.load(io.BytesIO(stored), allow_pickle=False)
        return from_tree(_foreign.load(stored, names), read)

    with _naming_damage(name, manifest):
        tree = _foreign.load(data, names) if is_first else manifest["contents"]
        contents: dict[str, Any] = from_tree(tree, read)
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

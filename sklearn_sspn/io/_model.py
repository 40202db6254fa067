"""Saving and loading fitted models.

A file is a skops archive of tagged data, with one more member that gives the format's version.
That is read first, so that a newer file is recognised whatever else it holds.
"""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._estimator import SSPNSegmenter
from sklearn_sspn._persist import check_nameable, check_trees, decode, encode, trusted_names
from sklearn_sspn._utils import StrPath, atomic_write
from sklearn_sspn.io._format import MaskFormat

_HEADER = "sspn.json"
_FORMAT = "sklearn_sspn.model"
# Raise this whenever an earlier release could not open what this one writes.
_VERSION = 1


def save_model(model: Any, path: StrPath, *, mask_format: MaskFormat | None = None) -> None:
    """Save a fitted model in a file that runs no code when it is loaded.

    The file appears whole or not at all, and later releases open it. See :doc:`/saving`.

    Parameters
    ----------
    model : SSPNSegmenter or Pipeline
        A fitted segmenter, or a pipeline that ends in one.
    path : str or path-like
        The file, which is replaced if it exists. By custom it ends in ``.sspn``.
    mask_format : MaskFormat, default=None
        The form, class names and colours of the training masks. By default, the ``mask_format_``
        of a model that was loaded.

    Raises
    ------
    ValueError
        If the model holds something that cannot be stored, such as a lambda. Nothing is written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.io import load_model, save_model
    >>> X, y = make_scenes(3, shape=(24, 32), random_state=0)
    >>> model = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "farm.sspn")
    ...     save_model(model, path)
    ...     bool((load_model(path).predict(X) == model.predict(X)).all())
    True
    """
    import skops.io  # slow to import, and workers never need it

    segmenter = final_segmenter(model)
    check_is_fitted(segmenter)
    if mask_format is None:
        mask_format = vars(segmenter).get("mask_format_")  # which a refit drops
    if mask_format is not None and not isinstance(mask_format, MaskFormat):
        raise TypeError(f"mask_format must be a MaskFormat, not {type(mask_format).__name__}.")
    try:
        contents = encode({"model": model, "mask_format": mask_format})
        check_nameable(contents)
        data = skops.io.dumps(contents, compression=zipfile.ZIP_DEFLATED)
        # skops can write what it cannot read, and that must not be found out a year later.
        decode(skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data)))
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"Cannot save the model: {_reason(error)}.") from error
    header = {"format": _FORMAT, "version": _VERSION, "release": version("sklearn-sspn")}
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(_HEADER, json.dumps(header))


def load_model(path: StrPath, *, trusted: Iterable[Any] = ()) -> Any:
    """Load a model that :func:`save_model` or ``sspn fit`` wrote.

    Parameters
    ----------
    path : str or path-like
        The file.
    trusted : list of classes, functions or their full names, default=()
        Code from outside scikit-learn that the model may use, such as your own classifier. It is
        imported, so list only what you know.

    Returns
    -------
    model : SSPNSegmenter or Pipeline
        The fitted model. Its ``mask_format_`` is the saved :class:`MaskFormat`, or None.

    Raises
    ------
    ValueError
        If the file is damaged, is no model, comes from a newer release, or names code that is not
        trusted.
    """
    import skops.io

    name, names = os.fspath(path), trusted_names(trusted)
    _check_version(name)
    data = Path(path).read_bytes()
    with _naming_damage(name):
        strangers = sorted(set(skops.io.get_untrusted_types(data=data)) - set(names))
    if strangers:
        raise ValueError(
            f"{name} uses code that is not trusted: {', '.join(strangers)}. If you know that "
            f"code and where the file came from, pass trusted={strangers}."
        )
    with _naming_damage(name):
        contents = decode(skops.io.loads(data, trusted=names))
        model = contents["model"]
        segmenter = final_segmenter(model)
        check_is_fitted(segmenter)
        check_trees(model)
        model.mask_format_ = segmenter.mask_format_ = contents["mask_format"]
    return model


def final_segmenter(model: Any) -> SSPNSegmenter:
    """Return the segmenter that a model is, or that its pipelines end in."""
    while isinstance(model, Pipeline):
        model = model[-1]
    if not isinstance(model, SSPNSegmenter):
        raise TypeError(
            "The model must be an SSPNSegmenter, or a Pipeline that ends in one; got "
            f"{type(model).__name__}. For a search, give its best_estimator_."
        )
    return model


def is_model_file(path: StrPath) -> bool:
    """Tell whether a file was written by some release of :func:`save_model`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _HEADER in archive.namelist()
    except Exception:  # see _naming_damage
        return False


def _check_version(name: str) -> None:
    with open(name, "rb") as file:
        is_zip = file.read(2) == b"PK"
        with _naming_damage(name):
            archive = zipfile.ZipFile(file) if is_zip else None
        if archive is None or _HEADER not in archive.namelist():
            raise ValueError(
                f"{name} is not a model file. Give one that save_model or `sspn fit` wrote; "
                "pickles are never opened."
            )
        with _naming_damage(name):
            header = json.loads(archive.read(_HEADER))
            if header["format"] != _FORMAT or header["version"] < 1:
                raise ValueError(f"{_HEADER} names another format")
    if header["version"] > _VERSION:
        raise ValueError(
            f"{name} was saved by a newer release ({header.get('release')}), in version "
            f"{header['version']} of the format; this one reads up to version {_VERSION}. "
            "Upgrade sklearn-sspn."
        )


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # on damaged files, readers raise nearly every type there is
        is_missing = isinstance(error, ImportError) or (
            isinstance(error, AttributeError) and str(error).startswith("module ")
        )
        if is_missing:
            raise ValueError(
                f"{name} needs code that is not here: {_reason(error)}. Install or define it."
            ) from error
        raise ValueError(
            f"{name} is damaged, or needs newer libraries: {_reason(error)}. Copy the file again, "
            "or upgrade sklearn-sspn, skops and scikit-learn."
        ) from error


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it holds an object that refers to itself"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")

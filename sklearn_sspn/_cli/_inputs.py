"""From the options that several commands share to the model, the labelled folder and the output."""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sklearn.utils import Bunch

from sklearn_sspn._batch import FileModel, SavedModel
from sklearn_sspn.io import MaskFormat
from sklearn_sspn.io._internal import load_set


def given(**parameters: Any) -> dict[str, Any]:
    """Return the parameters whose options were given, so that the others keep their values."""
    return {name: value for name, value in parameters.items() if value is not None}


def parsing_parameters(options: Namespace) -> dict[str, Any]:
    """Return the parameters that every command takes, if their options were given."""
    resample = options.resample and "auto"
    return given(boundary_factor=options.boundary_factor, method=options.method, resample=resample)


def saved_model(options: Namespace) -> SavedModel:
    """Return the model that the options name, with those of them that act at prediction."""
    return SavedModel(options.model, options.trust, parsing_parameters(options), options.nodata)


def load_labelled(
    options: Namespace,
    mask_format: MaskFormat | None = None,
    *,
    instances: bool = False,
    frames: bool = True,
) -> Bunch:
    """Load the images and masks that the options name. `frames` splits time series."""
    return load_set(
        options.images,
        options.masks,
        options.mask_suffix,
        options.image_suffix,
        options.ignore,
        mask_format,
        options.snap,
        instances,
        options.class_attribute,
        frames=frames,
    )


def load_for(model: FileModel, options: Namespace, frames: bool) -> Bunch:
    """Load the labelled folder, with its classes numbered as the model's were."""
    data = load_labelled(options, model.mask_format, frames=frames)
    if model.mask_format is None and data.mask_format.form in ("colors", "labelme"):
        warnings.warn(
            "The model was saved without a mask format, so these masks' classes are numbered "
            "afresh, and perhaps not as in training. Pass mask_format to save_model.",
            stacklevel=1,
        )
    return data


def find_groups(paths: Sequence[Any], by_folder: bool) -> list[str] | None:
    """Name the images that must be held out together: a folder's, or else a file's frames."""
    groups = [str(Path(path).parent if by_folder else path) for path in paths]
    if by_folder and len(set(groups)) == 1:
        raise ValueError(
            f"--group-by-folder needs several folders, but all images are in {groups[0]}. Give "
            "each scene or patient its own, or leave the option out."
        )
    return groups if by_folder or len(set(groups)) < len(groups) else None


def check_output(path: Path, overwrite: bool, kind: str, is_kind: Callable[[Path], bool]) -> None:
    """Refuse a path that must not or cannot be written. Only a file of its `kind` is replaced."""
    if path.exists():
        if not (path.is_file() and is_kind(path)):
            raise ValueError(f"{path} exists and is not a {kind}. Choose another --output.")
        if not overwrite:
            raise ValueError(f"{path} exists. Choose another --output, or pass --overwrite.")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"Cannot write in {folder}. Choose another --output.")

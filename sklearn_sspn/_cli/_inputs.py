"""Which files the commands read, and what the results of ``sspn predict`` are called."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from sklearn.utils import Bunch

from sklearn_sspn.io import MaskFormat, load_images
from sklearn_sspn.io._internal import fold_name, load_set


def load_labelled(
    options: Namespace,
    mask_format: MaskFormat | None = None,
    *,
    instances: bool = False,
    frames: bool = True,
) -> Bunch:
    """Load the images and masks that the options name. `frames` splits time series."""
    folders, endings = (options.images, options.masks), (options.mask_suffix, options.image_suffix)
    return load_set(
        *folders, *endings, options.ignore, mask_format, options.snap, instances, frames=frames
    )


def find_groups(paths: Sequence[Any], by_folder: bool) -> list[str] | None:
    """Name the images that must be held out together: a folder's, or else a file's frames."""
    groups = [str(Path(path).parent if by_folder else path) for path in paths]
    if by_folder and len(set(groups)) == 1:
        raise ValueError(
            f"--group-by-folder needs several folders, but all images are in {groups[0]}. Give "
            "each scene or patient its own, or leave the option out."
        )
    return groups if by_folder or len(set(groups)) < len(groups) else None


def find_images(given: list[Path], output: Path, mask_suffix: str | None) -> dict[str, str]:
    """Return each image's path by its stem: its path within the inputs, without the extension."""
    sources = [Path(os.path.abspath(source)) for source in given]
    if output.exists() and any(source.is_dir() and source.samefile(output) for source in sources):
        raise ValueError(
            f"{output} is a folder of inputs, where results would pass for true masks. "
            f"Choose another --output, such as {output / 'predictions'}."
        )
    files = load_images(sources, mask_suffix=mask_suffix)
    images: dict[str, str] = {}
    taken: dict[str, str] = {}
    for path, name in zip(files.paths, files.names, strict=True):
        stem = Path(name).with_suffix("").as_posix()
        # Folded, since many file systems do not tell a.png from A.png.
        if (other := taken.setdefault(fold_name(stem), str(path))) != str(path):
            raise ValueError(
                f"{other} and {path} would have the same result files. Rename one, or predict "
                "them into separate folders."
            )
        images[stem] = other
    return images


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


def check_apart(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse results that would land on an input or on each other, by whatever links."""
    taken = {os.path.realpath(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if (real := os.path.realpath(path)) in taken:
            raise ValueError(f"{path} would replace {taken[real]}. Choose another --output.")
        taken[real] = "another result"

"""The layout in which ``sspn label`` keeps what is painted on a folder's images.

A subfolder named `STROKES` holds the settings, and a folder of masks each for classes and for
objects. A mask has its image's path within the outer folder, and -1 where nothing is painted.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn_sspn._formats import WITHIN, class_name, naming_errors, read_json, split_series
from sklearn_sspn._utils import Option
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._pairing import STROKES, File, Pairs
from sklearn_sspn.io._raw import MaskSource, RawMask, refusal

SETTINGS = "settings.json"
_SUFFIXES = (".tif", ".nii.gz", ".nii", ".nrrd")


def strokes_file(folder: Path, image: Path, instances: bool, suffix: str = ".tif") -> Path:
    """Return the mask of an image in `folder`. If there is none, name one that has this suffix."""
    # The image may be the folder itself, as a DICOM series is.
    name = image.relative_to(folder).as_posix() if folder in image.parents else image.name
    start = folder / STROKES / ("objects" if instances else "classes") / name.replace(WITHIN, "_")
    paths = [start.with_name(start.name + end) for end in (suffix, *_SUFFIXES)]
    return next(filter(Path.is_file, paths), paths[0])


def read_settings(path: Path) -> dict[str, Any]:
    """Read the settings, of which "classes" lists the names, and "grammar" is a text or empty."""
    with naming_errors(path):
        settings = read_json(path)
        names = [class_name(name) for name in settings["classes"]]
        return {**settings, "classes": names, "grammar": str(settings.get("grammar") or "")}


def painted_settings(mask: Path) -> dict[str, Any]:
    """Return the settings that go with a mask, which are empty unless it was painted."""
    paths = (folder / SETTINGS for folder in mask.parents if folder.name == STROKES)
    return next(map(read_settings, filter(Path.is_file, paths)), {})


def pair_strokes(images: Iterable[File], instances: bool) -> Pairs:
    """Pair each image with the strokes in the nearest folder around it that has some."""
    images = list(images)
    if found := _find(images, instances):
        read = None if instances else _read_named
        return {image: MaskSource(path, read=read) for image, path in found.items()}
    if not (others := _find(images, not instances)):
        return {}
    first, option = next(iter(others.values())), Option("instances=True", "--instances")
    if not instances:
        raise refusal(f"Only objects are painted, as in {first}. Pass ", option, ".")
    if any(len(painted_settings(path).get("classes", ())) > 2 for path in others.values()):
        raise refusal(f"Only classes are painted, as in {first}. Leave out ", option, ".")
    return {image: MaskSource(path) for image, path in others.items()}


def _find(images: list[File], instances: bool) -> dict[File, Path]:
    found = {}
    for image in images:
        around = split_series(image.path)[0], *image.path.parents
        paths = (strokes_file(f, image.path, instances) for f in around if (f / STROKES).is_dir())
        if path := next(filter(Path.is_file, paths), None):
            found[image] = path
    return found


def _read_named(source: MaskSource) -> RawMask:
    names = painted_settings(source.path).get("classes", ())
    return replace(read_raw_mask(replace(source, read=None)), names=dict(enumerate(names)))

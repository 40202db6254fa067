"""The ways in which data sets tie labels to images, and last the way of ``sspn label``.

A layout takes the images, the other files and the `mask_suffix`. It returns the pairs, or nothing
if the files are not in that layout.
"""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn_sspn._formats import (
    WITHIN,
    YOLO,
    class_name,
    cvat_images,
    is_geojson,
    is_roi,
    is_yolo,
    naming_errors,
    nnunet_description,
    read_drawing,
    read_header,
    read_json,
    split_series,
)
from sklearn_sspn._utils import Option, listing
from sklearn_sspn.io._coco import pair_coco
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._pairing import (
    STROKES,
    File,
    Pairs,
    match_names,
    pair_by_name,
    pair_listed,
    zarr_labels,
)
from sklearn_sspn.io._raw import (
    MASKS_OPTION,
    SUFFIX_OPTION,
    MaskSource,
    RawMask,
    drawn,
    refusal,
    warn,
)

# What programs add to an image's name: ImageJ's and Cellpose's words, and QuPath's series.
_ADDED = re.compile(r"^(?:roiset|rois?)[-_. ]+|[-_. ]*(?:roiset|rois?)$|[-_ ]detections$| - .*")
_FOLDERS = re.compile(r"(?<![^/])(?:roiset|roi|geojson)s?/", re.IGNORECASE)
_ON_MAPS = (".geojson", ".json", ".gpkg", ".shp")


def pair_files(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair by the first layout that the files are in. Whole masks come before outlines."""
    whole = _pair_nnunet, pair_coco, _pair_named, _pair_zarr, _pair_series
    layouts = *whole, _pair_cvat, _pair_outlines
    return next(filter(None, (layout(images, masks, mask_suffix) for layout in layouts)), {})


def _pair_nnunet(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair imagesTr with labelsTr, or else imagesTs with labelsTs, by the first channel's file."""
    cases = [f for f in images if nnunet_description(f.path, "images")]
    if not cases:
        return {}
    labels = {
        (f.path.parent, f.stem): f.path
        for f in [*images, *masks]
        if f.path.parent.name in ("labelsTr", "labelsTs")
    }
    for split in "Tr", "Ts":
        pairs = {}
        for case in (f for f in cases if f.path.parent.name.endswith(split)):
            folder = case.path.parent.with_name(f"labels{split}")
            stems = case.stem, case.stem.removesuffix("_0000")
            if found := [labels[folder, stem] for stem in stems if (folder, stem) in labels]:
                pairs[case] = MaskSource(found[0])
        if pairs:
            return pairs
    return {}


def _pair_named(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair masks by name. If one text file holds YOLO's polygons, then they all do."""
    pairs = pair_by_name(images, masks, mask_suffix)
    texts = {f: s for f, s in pairs.items() if s.path.suffix.lower() == ".txt" and s.path.exists()}
    if any(is_yolo(source.path) for source in texts.values()):
        pairs |= {image: replace(source, read=_read_yolo) for image, source in texts.items()}
    return pairs


def _read_yolo(source: MaskSource) -> RawMask:
    return drawn(source.path, read_drawing(source.path, YOLO, source.canvas))


def _pair_zarr(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair each OME-Zarr image with the label image within it."""
    pairs = {}
    for image in images:
        found = [p for p in zarr_labels(image.path) if File(p, p.name).ends_with(mask_suffix or "")]
        found = [path for path in found if path.name == mask_suffix] or found
        if len(found) > 1:
            raise refusal(
                f"The image {image.path} has several label images: "
                f"{listing(path.name for path in found)}. Name one with ",
                SUFFIX_OPTION,
                ".",
            )
        if found:
            pairs[image] = MaskSource(found[0])
    return pairs


def _pair_series(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair a folder of DICOM slices with a file such as mask.nii.gz in it, or alone beside it."""
    series = [f for f in images if f.path.is_dir() and f.format.name == "DICOM"]
    files = [f for f in [*images, *masks] if f.format.is_image and f.format.name != "DICOM"]
    files = [f for f in files if (f.ends_with(mask_suffix) if mask_suffix else f.names_mask)]
    n_beside = Counter(f.path.parent for f in series)
    pairs = {}
    for image in series:
        places = [image.path, *([image.path.parent] if n_beside[image.path.parent] == 1 else [])]
        if len(found := [f for f in files if f.path.parent in places]) == 1:
            pairs[image] = MaskSource(found[0].path)
    return pairs


def _pair_cvat(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    listed = {}
    for path in (f.path for f in masks if f.suffix == ".xml"):
        with naming_errors(path), path.open("rb") as file:
            if b"<annotations" in file.read(4096).replace(b"\0", b""):
                names = enumerate(cvat_images(path))
                listed[path] = [(name, MaskSource(path, entry=i)) for i, name in names]
    return pair_listed(images, listed, "CVAT")


def _pair_outlines(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair files of outlines by name, or by their folders if no name matches."""
    files = [f for f in masks if _has_outlines(f)]
    # A file of ROIs is as often in a folder of that name as in one for masks.
    named = [replace(f, name=_FOLDERS.sub("", f.name)) for f in files]
    pairs = match_names(images, named, mask_suffix)
    used = {source.path for source in pairs.values()}
    cut = [_without_added(f) for f in named if f.path not in used]
    pairs |= match_names([f for f in images if f not in pairs], cut, None)
    pairs = pairs or _pair_nearest(images, files)
    return {image: pairs[image] for image in images if image in pairs}


def _has_outlines(file: File) -> bool:
    with naming_errors(file.path):
        if file.suffix == ".zip" and zipfile.is_zipfile(file.path):
            with zipfile.ZipFile(file.path) as archive:
                return any(map(is_roi, archive.namelist()))
        if file.suffix == ".json":
            return is_geojson(file.path)
    return file.holds_outlines and file.suffix != ".xml"


def _without_added(file: File) -> File:
    """Return a file that is paired as if its name lacked what the labelling tool added."""
    return replace(file, alias=_ADDED.sub("", file.stem))


def _pair_nearest(images: list[File], files: list[File]) -> Pairs:
    """Pair each image with the file of outlines in the nearest folder.

    Shapes on a map may label any number of images. Other files must be nearest to just one.
    """
    claimed: dict[File, list[File]] = defaultdict(list)
    for image in images if files else ():
        depths = {f: len({*f.path.parents} & {*image.path.parents}) for f in files}
        nearest = [f for f in files if depths[f] == max(depths.values())]
        if len(nearest) > 1 and all(f.suffix in _ON_MAPS for f in nearest) and _is_map(image.path):
            raise refusal(
                f"The image {image.path} may be labelled by any of "
                f"{listing(f.name for f in nearest)}. Give one of them as ",
                MASKS_OPTION,
                ".",
            )
        if len(nearest) == 1:
            claimed[nearest[0]].append(image)
    pairs: Pairs = {}
    for file, group in claimed.items():
        on_map = [f for f in group if file.suffix in _ON_MAPS and _is_map(f.path)]
        if not on_map and len(group) == 1 and _without_added(file).stem:
            warn(f"{file.name} is taken for the labels of {group[0].name}, despite its name.")
        pairs |= dict.fromkeys(on_map or (group if len(group) == 1 else []), MaskSource(file.path))
    return pairs


def _is_map(image: Path) -> bool:
    return bool(read_header(image).metadata.geotags)


# ``sspn label`` keeps what is painted in a subfolder named `STROKES`. That holds the settings,
# a folder of masks for classes, and one for objects. A mask has its image's path within the outer
# folder, and -1 where nothing is painted.
SETTINGS = "settings.json"
_STROKE_SUFFIXES = (".tif", ".nii.gz", ".nii", ".nrrd")


def strokes_file(folder: Path, image: Path, instances: bool, suffix: str = ".tif") -> Path:
    """Return the mask of an image in `folder`. If there is none, name one that has this suffix."""
    # The image may be the folder itself, as a DICOM series is.
    name = image.relative_to(folder).as_posix() if folder in image.parents else image.name
    start = folder / STROKES / ("objects" if instances else "classes") / name.replace(WITHIN, "_")
    paths = [start.with_name(start.name + end) for end in (suffix, *_STROKE_SUFFIXES)]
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
    if found := _find_strokes(images, instances):
        read = None if instances else _read_strokes
        return {image: MaskSource(path, read=read) for image, path in found.items()}
    if not (others := _find_strokes(images, not instances)):
        return {}
    first, option = next(iter(others.values())), Option("instances=True", "--instances")
    if not instances:
        raise refusal(f"Only objects are painted, as in {first}. Pass ", option, ".")
    if any(len(painted_settings(path).get("classes", ())) > 2 for path in others.values()):
        raise refusal(f"Only classes are painted, as in {first}. Leave out ", option, ".")
    return {image: MaskSource(path) for image, path in others.items()}


def _find_strokes(images: list[File], instances: bool) -> dict[File, Path]:
    found = {}
    for image in images:
        around = split_series(image.path)[0], *image.path.parents
        paths = (strokes_file(f, image.path, instances) for f in around if (f / STROKES).is_dir())
        if path := next(filter(Path.is_file, paths), None):
            found[image] = path
    return found


def _read_strokes(source: MaskSource) -> RawMask:
    names = painted_settings(source.path).get("classes", ())
    return replace(read_raw_mask(replace(source, read=None)), names=dict(enumerate(names)))

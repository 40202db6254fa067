"""COCO's JSON files, each of which labels many images: polygons, run lengths, or panoptic ids."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from sklearn_sspn._formats import (
    BACKGROUND,
    MAX_COORDINATE,
    NOT_LABELLED,
    VOID,
    MaskPiece,
    cached_by_file,
    class_name,
    naming_errors,
    pixel_counts,
    read_json,
    read_raster,
    read_text,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.io._pairing import File, Pairs, names_masks, pair_by_name, pair_listed
from sklearn_sspn.io._raw import (
    MaskPart,
    MaskSource,
    RawMask,
    merge,
    pack,
)

_CROWDS = "annotation(s) are marked as crowds (iscrowd), and are read as unlabelled."


@dataclass(frozen=True)
class _CocoFile:
    images: list[dict[str, Any]]
    annotations: dict[str, list[dict[str, Any]]]  # by the image's id
    codes: dict[str, int]  # by the category's id
    names: dict[int, str]  # by code
    stuff: set[str]
    has_single: bool  # some annotation is not marked as a crowd


def is_coco(path: Path) -> bool:
    """Tell whether a file means to be COCO, even if it is damaged."""
    if path.suffix.lower() != ".json":
        return False
    with naming_errors(path):
        text = read_text(path)
    return all(json.dumps(key) in text for key in ("images", "annotations", "categories"))


def pair_coco(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs | None:
    """Pair by the COCO files among `masks`, if there are any.

    Whole masks that pair by name come first, unless they are the pictures of a panoptic file.
    """
    stems = {image.stem for image in images}
    paths = [f.path for f in masks if f.stem not in stems and is_coco(f.path)]
    if not paths:
        return None
    is_panoptic = any(b"segments_info" in path.read_bytes() for path in paths)
    others = [] if is_panoptic else [f for f in masks if f.path not in paths]
    return pair_by_name(images, others, mask_suffix) or _pair_listed(images, paths)


def _pair_listed(images: list[File], paths: list[Path]) -> Pairs:
    """Find the images that some COCO files list."""
    listed = {}
    for path in paths:
        with naming_errors(path):
            document = _load(path)
            pictures = _panoptic_pictures(path, document)
            listed[path] = [
                (PureWindowsPath(image["file_name"]), MaskSource(path, pictures[i], i, _read_coco))
                for i, image in enumerate(document.images)
            ]
    return pair_listed(images, listed, "COCO")


def _read_coco(source: MaskSource) -> RawMask:
    """Draw one image's annotations. Crowds are void, and so is what a panoptic file leaves out."""
    document = _load(source.path)
    image = document.images[source.entry or 0]
    annotations = document.annotations.get(str(image["id"]), [])
    regions: Iterator[Array]
    if source.parts:
        colors = read_raster(source.parts[0].path).image()
        ids, annotations = pack(colors[..., 2::-1]), annotations[0]["segments_info"]
        shape, regions = ids.shape, (ids == segment["id"] for segment in annotations)
    else:
        shape = pixel_counts(image, "height", "width")
        regions = (_draw(annotation, *shape) for annotation in annotations)
    pieces = []
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of pycocotools
        for annotation, region in zip(annotations, regions, strict=True):
            category = str(annotation["category_id"])
            code = VOID if _is_crowd(annotation, document) else document.codes[category]
            pieces.append(MaskPiece(code, np.flatnonzero(region), category not in document.stuff))
    ground = VOID if source.parts or not pieces else 0
    notes = {_CROWDS: sum(piece.code == VOID for piece in pieces), NOT_LABELLED: int(not pieces)}
    return replace(merge(source.path, shape, pieces, document.names, ground), notes=notes)


def _is_crowd(annotation: dict[str, Any], document: _CocoFile) -> bool:
    """Tell a true crowd from a brush mask, all of which CVAT marks as crowds."""
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and "occluded" in attributes:  # which CVAT always writes
        return bool(attributes.get("is_crowd") or attributes.get("iscrowd"))
    return document.has_single and bool(int(annotation.get("iscrowd") or 0))


@cached_by_file
def _load(path: Path) -> _CocoFile:
    contents = read_json(path)
    annotations, used = defaultdict(list), set()
    has_single = not all(int(a.get("iscrowd") or 0) for a in contents["annotations"])
    for annotation in contents["annotations"]:
        annotations[str(annotation["image_id"])].append(annotation)
        used |= {str(s["category_id"]) for s in annotation.get("segments_info", [annotation])}
    categories = {str(category["id"]): category for category in contents["categories"]}
    ids = [str(image["id"]) for image in contents["images"]]
    if len(categories) < len(contents["categories"]) or len(set(ids)) < len(ids):
        raise ValueError("two of its images or categories have one id; export it again")
    for kind, strays in (
        ("category", used - categories.keys()),
        ("image", annotations.keys() - {*ids}),
    ):
        if strays:
            raise ValueError(
                f"it has annotations of the {kind} {min(strays)}, which it does not list"
            )
    names = {key: class_name(categories[key]["name"]) for key in used}
    # Ids are the labels, but 0 is for what is not annotated.
    shift = any(int(key) < 1 and names[key].lower() != BACKGROUND for key in used)
    codes = {key: int(key) + shift for key in used}
    stuff = {key for key in used if categories[key].get("isthing", 1) == 0}
    by_code = {0: BACKGROUND} | {codes[key]: names[key] for key in used}
    return _CocoFile(contents["images"], dict(annotations), codes, by_code, stuff, has_single)


def _panoptic_pictures(path: Path, document: _CocoFile) -> list[tuple[MaskPart, ...]]:
    """Return, for each image, its picture of ids if it has one."""
    pictures: list[tuple[MaskPart, ...]] = []
    beside = [f for f in sorted(path.parent.glob("*/")) if "panoptic" in f.name or names_masks(f)]
    folders = [path.with_suffix(""), *beside, path.parent]
    for image in document.images:
        first = document.annotations.get(str(image["id"]), [{}])[0]
        if "segments_info" not in first:
            pictures.append(())
            continue
        places = (folder / first["file_name"] for folder in folders)
        if (picture := next(filter(Path.is_file, places), None)) is None:
            raise ValueError(f"its picture {first['file_name']} is missing; put it in {folders[0]}")
        pictures.append((MaskPart(picture, ""),))
    return pictures


def _draw(annotation: dict[str, Any], height: int, width: int) -> Array:
    try:
        from pycocotools import mask as runs
    except ImportError as error:
        raise ImportError(
            "COCO files need pycocotools: pip install 'sklearn-sspn[coco]'."
        ) from error
    outline, name = annotation.get("segmentation"), f"annotation {annotation.get('id', '')}"
    if not outline:
        raise ValueError(f"{name} is only a box; export the set for segmentation")
    if isinstance(outline, list):
        polygons = [np.array(p, float) for p in (outline if np.ndim(outline[0]) else [outline])]
        if any(p.ndim != 1 or len(p) % 2 or not (abs(p) < MAX_COORDINATE).all() for p in polygons):
            raise ValueError(f"{name} has a polygon that is not a list x, y, x, y, ... of pixels")
        # Two points enclose nothing, and pycocotools would take them for a box.
        if not (outlines := [p.tolist() for p in polygons if len(p) >= 6]):
            return np.zeros((height, width), bool)
        encoded = runs.merge(runs.frPyObjects(outlines, height, width))
        return np.asarray(runs.decode(encoded))
    counts = outline["counts"]
    is_plain = isinstance(counts, list)
    if list(outline["size"]) == [height, width] and (not is_plain or sum(counts) == height * width):
        region = runs.decode(runs.frPyObjects(outline, height, width) if is_plain else outline)
        # Runs that stop short would leave the rest to chance.
        if is_plain or counts.startswith(runs.encode(region)["counts"].decode()):
            return np.asarray(region)
    raise ValueError(f"the run lengths of {name} are not those of a {width}x{height} image")

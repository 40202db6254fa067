"""Telling images from masks, and pairing them by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from sklearn_sspn._formats import FORMATS, Format
from sklearn_sspn._utils import listing
from sklearn_sspn.io._files import File, fold_name, image_stem, mask_stem
from sklearn_sspn.io._parts import OBJECT, find_parts
from sklearn_sspn.io._raw import MaskPart, MaskSource
from sklearn_sspn.io._report import IMAGE_SUFFIX_OPTION, MASKS_OPTION, SUFFIX_OPTION, refusal, warn


def split(files: list[File], mask_suffix: str | None) -> tuple[list[File], list[File]]:
    """Sort the files of one folder into images and masks."""
    masks = {f for f in files if f.place[1] == "mask" or not f.format.is_image}
    in_mask_folders = {f.place[0] for f in masks if f.place[1] == "mask"}
    # With a folder of masks beside it, a folder of images holds nothing else.
    loose = [
        f
        for f in files
        if f not in masks and not (f.place[1] == "image" and f.place[0] in in_mask_folders)
    ]
    if mask_suffix is not None:
        masks |= {f for f in loose if f.ends_with(mask_suffix)}
    marked = {f for f in loose if mask_stem(f.stem) is not None}
    numbered = _numbered(loose, marked)
    marked |= {f for files in numbered.values() for f in files}
    others = [f for f in loose if f not in marked and f not in masks]
    # A word such as "mask" counts only where it pairs, as it may be what the photographs show.
    if _candidates(others, list(marked), None) or _is_in_parts(find_parts(others, list(marked))):
        masks |= marked
    if mask_suffix is None:
        # Of files that differ only in their format, the first in the table is the image.
        first: dict[tuple[Path, str], Format] = {}
        for f in sorted(loose, key=lambda f: FORMATS.index(f.format)):
            if first.setdefault((f.path.parent, f.stem), f.format) is not f.format:
                masks.add(f)
    return [f for f in files if f not in masks], [f for f in files if f in masks]


def pair(images: list[File], masks: list[File], mask_suffix: str | None) -> dict[File, MaskSource]:
    """Return the mask of each image that has one, in the images' order."""
    found: dict[File, list[File]] = defaultdict(list)
    for mask, matches in _candidates(images, masks, mask_suffix).items():
        if len(matches) > 1:
            raise refusal(
                f"The mask {mask.path} fits several images: {listing(f.name for f in matches)}. "
                "Say how the names of masks end with ",
                SUFFIX_OPTION,
                ", or those of images with ",
                IMAGE_SUFFIX_OPTION,
                ".",
            )
        found[matches[0]].append(mask)
    for image, matches in found.items():
        if len(matches) > 1:
            raise refusal(
                f"The image {image.path} has several masks: {listing(f.name for f in matches)}. "
                "Give the folder of masks as ",
                MASKS_OPTION,
                ", or the end of their names as ",
                SUFFIX_OPTION,
                ".",
            )
    single = {image: found[image][0] for image in images if image in found}
    if more := _numbered(masks, single.values()):
        parts = {
            image: [MaskPart(f.path, OBJECT, True) for f in [mask, *more.get(mask, ())]]
            for image, mask in single.items()
        }
    elif single:
        return {image: MaskSource(mask.path) for image, mask in single.items()}
    elif not _is_in_parts(parts := find_parts(images, masks)):
        return {image: MaskSource(own[0].path) for image, own in parts.items()}
    if nameless := [p.path.name for own in parts.values() for p in own if p.name == OBJECT]:
        warn(
            f"Each of {listing(nameless, limit=3)} is taken for one object, of the class "
            f"{OBJECT!r}. If the numbers are classes, write them as in class1."
        )
    return {image: MaskSource(own[0].path, tuple(own)) for image, own in parts.items()}


def _is_in_parts(parts: dict[File, list[MaskPart]]) -> bool:
    """Tell whether the files differ in more than their image, and so are not whole masks."""
    names = {part.name for own in parts.values() for part in own}
    return len(names) > 1 or any(len(own) > 1 for own in parts.values())


def _numbered(files: list[File], firsts: Iterable[File]) -> dict[File, list[File]]:
    """Find the likes of a_mask_1.png that go with a_mask.png."""
    table = {(f.path.parent, f.stem): f for f in firsts if mask_stem(f.stem)}
    found = defaultdict(list)
    for file in files:
        stem = re.sub(r"[-_ ]\d+$", "", file.stem)
        if stem != file.stem and (first := table.get((file.path.parent, stem))):
            found[first].append(file)
    return found


def _candidates(
    images: list[File], masks: list[File], mask_suffix: str | None
) -> dict[File, list[File]]:
    """Return the images that fit each mask that fits any, by the most literal rule that does."""
    literal: dict[object, list[File]] = defaultdict(list)
    bare: dict[object, list[File]] = defaultdict(list)
    cut: dict[object, list[File]] = defaultdict(list)
    shared = Counter(ending for image in images for ending in _endings(image.stem))
    for image in images:
        literal[image.place[0], image.stem].append(image)
        literal[image.place[0], image.stem + image.suffix].append(image)  # a.jpg with a.jpg.png
        if (rest := image_stem(image.stem)) is not None:
            bare[image.place[0], rest].append(image)
        for ending in _endings(image.stem):
            if shared[ending] >= min(2, len(images)):
                cut[image.place[0], image.stem.removesuffix(ending)].append(image)

    def match(tables: list[dict[object, list[File]]], ending: str) -> dict[File, list[File]]:
        result = {}
        for mask in masks:
            stem = mask.stem.removesuffix(ending)
            stems = [stem, mask_stem(stem)]
            if mask_suffix is not None:
                stems.insert(0, fold_name(mask.path.name).removesuffix(fold_name(mask_suffix)))
            keys = [(mask.place[0], stem) for stem in stems]
            if fits := next((table[key] for table in tables for key in keys if key in table), None):
                result[mask] = fits
        return result

    # Only if nothing pairs otherwise, endings that the images or all the masks share are cut off.
    pictures = [set(_endings(mask.stem)) for mask in masks if mask.format.is_image]
    common = sorted(set.intersection(*pictures), key=len) if len(pictures) > 1 else []
    attempts = (match([literal, bare, cut], ending) for ending in ["", *common])
    return match([literal, bare], "") or next(filter(None, attempts), {})


def _endings(stem: str) -> list[str]:
    """Return the ends of a name that start at a gap and are more than a number."""
    endings = (stem[gap.start() :] for gap in re.finditer(r"(?<=.)[-_. ]+", stem))
    return [ending for ending in endings if any(map(str.isalpha, ending))]

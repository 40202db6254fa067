"""Pairing an image with several files, each of which shows one class or one object."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from sklearn_sspn.io._files import MASK_WORDS, File, image_stem, mask_stem
from sklearn_sspn.io._raw import MaskPart

OBJECT = "object"  # the class of files that are only numbered

_WORD = re.compile(rf"(?<![^-_. ])(?:{MASK_WORDS})(?![^-_. \d])")
_NUMBER = re.compile(r"(?:^|[-_. ]+)(?:\d+|[0-9a-f]{16,}|[0-9a-f-]{36})$")
_CLASS_NUMBER = re.compile(r"(?:class|label|c|ch|channel)[-_ ]?\d+")


def find_parts(images: list[File], masks: list[File]) -> dict[File, list[MaskPart]]:
    """Return the files of each image that has some."""
    table: dict[object, list[File]] = defaultdict(list)
    for image in images:
        for stem in {image.stem, image_stem(image.stem)} - {None}:
            table[image.place[0], stem].append(image)
    parts: dict[File, list[MaskPart]] = defaultdict(list)
    for mask in masks:
        readings = _readings(mask) if mask.format.is_image else ()
        found = ((table[key][0], rest) for key, rest in readings if len(table.get(key, ())) == 1)
        for image, rest in found:
            parts[image].append(_part(mask, rest))
            break
    return {image: parts[image] for image in images if image in parts}


def _readings(mask: File) -> Iterator[tuple[object, str]]:
    """Yield each place and name that a file's image may have, with what is left of its own."""
    folders = mask.place[0]
    for i, folder in enumerate(folders):  # leaf/a.png
        for stem in mask.stem, mask_stem(mask.stem):
            yield (folders[:i] + folders[i + 1 :], stem), folder
    if folders:  # a/leaf.png, for a.png beside the folder, in it, or as its image.png
        for key in (folders[:-1], folders[-1]), (folders, folders[-1]), (folders, ""):
            yield key, mask.stem
    for gap in reversed(list(re.finditer(r"[-_. ]+", mask.stem))):  # a-leaf-0.png
        yield (folders, mask.stem[: gap.start()]), mask.stem[gap.end() :]


def _part(mask: File, rest: str) -> MaskPart:
    is_object = False
    if not _CLASS_NUMBER.fullmatch(rest):
        rest, n_numbers = _NUMBER.subn("", _WORD.sub("", rest).strip("-_. "))
        is_object = n_numbers > 0
    written = re.search(f"(?s).*({re.escape(rest)})", unicodedata.normalize("NFC", mask.name), re.I)
    return MaskPart(mask.path, (written[1] if written else rest) or OBJECT, is_object)

"""Finding images and masks in folders, and pairing them by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from sklearn_sspn._utils import listing
from sklearn_sspn.io._report import MASKS_OPTION, SUFFIX_OPTION, refusal

# Of two files with the same name in one folder, the one further along is the mask.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".ppm", ".pnm", ".tif", ".tiff"),
    *(".pgm", ".pbm", ".png", ".gif", ".npy"),
)
_TEXT_SUFFIXES = (".json", ".txt", ".csv", ".tsv")
_RANK = {suffix: rank for rank, suffix in enumerate(IMAGE_SUFFIXES + _TEXT_SUFFIXES)}
_RANK |= dict.fromkeys((".jpeg", ".jpe", ".jfif"), 0) | {".tiff": _RANK[".tif"]}

# What ``sspn predict`` writes: a folder of records, and beside it one for each kind of result.
RECORDS = ".sspn"
KINDS = ("masks", "overlays", "parses")

_MASK_WORDS = (
    r"(?:colou?r[-_ ]?)?masks?|labels?|annotations?|annots?|anno|ground[-_ ]?truths?|gt|"
    r"segmentationclass|segmentations?|segs?|trimaps?|regions"
)
_IMAGE_WORDS = r"jpegimages|images?|imgs?|im|photos?|raw"


def _marker(words: str) -> re.Pattern[str]:
    """Match one of the words at the end of a name, or else at its start."""
    return re.compile(rf"(.*?)(?:[-_. ]+|(?<![a-z]))(?:{words})|(?:{words})(?![a-z])[-_. ]*(.*)")


_MASK_MARK, _IMAGE_MARK = _marker(_MASK_WORDS), _marker(_IMAGE_WORDS)


def _without(mark: re.Pattern[str], name: str) -> str | None:
    match = mark.fullmatch(name)
    return None if match is None else match[1] or match[2] or ""


def names_masks(folder: Path) -> bool:
    """Tell whether a folder's name says that it holds masks."""
    return _without(_MASK_MARK, fold_name(folder.name)) is not None


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@dataclass(frozen=True)
class File:
    """A file and its name within the folder that was searched."""

    path: Path
    name: str

    @cached_property
    def stem(self) -> str:
        """The name to pair by."""
        return fold_name(self.path.stem)

    @cached_property
    def suffix(self) -> str:
        """The extension in lower case."""
        return self.path.suffix.lower()

    @cached_property
    def place(self) -> tuple[tuple[str, ...], str | None]:
        """The subfolders without words such as "masks", and the role that the last word gives."""
        parts, role = [], None
        for part in map(fold_name, PurePosixPath(self.name).parts[:-1]):
            if (rest := _without(_MASK_MARK, part)) is not None:
                part, role = rest, "mask"
            elif (rest := _without(_IMAGE_MARK, part)) is not None:
                part, role = rest, "image"
            parts.append(part)
        return tuple(filter(None, parts)), role

    def ends_with(self, ending: str) -> bool:
        """Whether the name ends so, in any case."""
        return fold_name(self.name).endswith(fold_name(ending))


def find_files(root: Path, skip: Path | None = None) -> list[File]:
    """List what may be images or masks, at any depth.

    Hidden files and `skip` are left out. So are predictions, which would pass for true masks,
    unless `root` itself is their folder.
    """
    if not root.exists():
        raise FileNotFoundError(f"There is no folder {root}.")
    if not root.is_dir():
        raise ValueError(f"{root} is a file. Give the folder that holds it.")

    def walk(folder: Path, closed: frozenset[Path]) -> Iterator[Path]:
        closed |= {folder.resolve()}  # a link may lead back up
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir", "class_names.txt"):
                continue
            if path.is_dir():
                if path.resolve() not in closed and not _holds_results(path):
                    yield from walk(path, closed)
            elif path.suffix.lower() in _RANK and (path.is_file() or not path.exists()):
                yield path

    root = Path(os.path.abspath(root))
    paths = walk(root, frozenset([] if skip is None else [skip.resolve()]))
    return [File(path, path.relative_to(root).as_posix()) for path in paths]


def _holds_results(folder: Path) -> bool:
    return any(
        p.name in KINDS and (p.parent / RECORDS).is_dir() for p in (folder, folder.resolve())
    )


def split(files: list[File], mask_suffix: str | None) -> tuple[list[File], list[File]]:
    """Sort the files of one folder into images and masks."""
    masks = {f for f in files if f.place[1] == "mask" or f.suffix in _TEXT_SUFFIXES}
    in_mask_folders = {f.place[0] for f in masks if f.place[1] == "mask"}
    # With a folder of masks beside it, a folder of images holds nothing else.
    loose = [
        f
        for f in files
        if f not in masks and not (f.place[1] == "image" and f.place[0] in in_mask_folders)
    ]
    if mask_suffix is not None:
        masks |= {f for f in loose if f.ends_with(mask_suffix)}
    marked = {f for f in loose if _without(_MASK_MARK, f.stem) is not None}
    others = [f for f in loose if f not in marked and f not in masks]
    # A word such as "mask" counts only where it pairs, as it may be what the photographs show.
    if any(_candidates(others, list(marked), None).values()):
        masks |= marked
    if mask_suffix is None:
        lowest: dict[tuple[Path, str], int] = {}
        for f in sorted(loose, key=lambda f: _RANK[f.suffix]):
            if lowest.setdefault((f.path.parent, f.stem), _RANK[f.suffix]) < _RANK[f.suffix]:
                masks.add(f)
    return [f for f in files if f not in masks], [f for f in files if f in masks]


def pair(images: list[File], masks: list[File], mask_suffix: str | None) -> dict[File, File]:
    """Return the mask of each image that has one, in the images' order."""
    found: dict[File, list[File]] = defaultdict(list)
    for mask, matches in _candidates(images, masks, mask_suffix).items():
        if len(matches) > 1:
            raise refusal(
                f"The mask {mask.path} fits several images: {listing(f.name for f in matches)}. "
                "Rename or move all but one, or say how masks end with ",
                SUFFIX_OPTION,
                ".",
            )
        for image in matches:
            found[image].append(mask)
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
    return {image: found[image][0] for image in images if image in found}


def _candidates(
    images: list[File], masks: list[File], mask_suffix: str | None
) -> dict[File, list[File]]:
    """Return the images that fit each mask, by the most literal rule that finds any."""
    literal: dict[object, list[File]] = defaultdict(list)
    bare: dict[object, list[File]] = defaultdict(list)
    for image in images:
        literal[image.place[0], image.stem].append(image)
        literal[image.place[0], image.stem + image.suffix].append(image)  # a.jpg with a.jpg.png
        if (rest := _without(_IMAGE_MARK, image.stem)) is not None:
            bare[image.place[0], rest].append(image)
    result = {}
    for mask in masks:
        stems = [mask.stem, _without(_MASK_MARK, mask.stem)]
        if mask_suffix is not None:
            stems.insert(0, fold_name(mask.path.name).removesuffix(fold_name(mask_suffix)))
        keys = [(mask.place[0], stem) for stem in stems]
        fits = (table[key] for table in (literal, bare) for key in keys if key in table)
        result[mask] = next(fits, [])
    return result

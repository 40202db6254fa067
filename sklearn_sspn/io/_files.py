"""Finding files in folders, and what their names say that they are."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from sklearn_sspn._formats import PNG, TIFF, Format, folder_format, format_named, split_suffix

TIFFS = TIFF.suffixes

# What ``sspn predict`` writes: a folder of records, and beside it one for each kind of result.
RECORDS = ".sspn"
KINDS = ("masks", "overlays", "parses", "objects", "measurements", "probabilities", "uncertainty")

# Those of LabelMe for one image and for a set, of CVAT (two), and of Roboflow.
NAME_LISTS = (
    *("label_names.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "_classes.csv"),
)
# What systems leave behind, and the copies of its masks that LabelMe exports.
_CLUTTER = re.compile(
    r"\..*|__MACOSX|@eaDir|label_viz\.png|Segmentation(?:Class|Object)(?:Npy|Visualization)"
)

MASK_WORDS = (
    r"(?:colou?r[-_ ]?|cp_)?masks?|labels?|annotations?|annots?|anno|ground[-_ ]?truths?|gt|"
    r"segmentationclass|segmentations?|segs?|trimaps?|regions|gt(?:fine|coarse)(?:_labelids)?"
)
_IMAGE_WORDS = r"jpegimages|images?|imgs?|im|photos?|raw|leftimg8bit"
_OBJECT_WORDS = (
    r"segmentationobject|(?:gt(?:fine|coarse)_)?instance(?:s|ids)?|"
    r"(?:instance|object)[-_ ]?(?:masks?|labels?)"
)


def _marker(words: str) -> re.Pattern[str]:
    """Match one of the words at the end of a name, or else at its start."""
    return re.compile(rf"(.*?)(?:[-_. ]+|(?<![a-z]))(?:{words})|(?:{words})(?![a-z])[-_. ]*(.*)")


_MASK_MARK = _marker(f"{_OBJECT_WORDS}|{MASK_WORDS}")
_IMAGE_MARK, _OBJECT_MARK = _marker(_IMAGE_WORDS), _marker(_OBJECT_WORDS)


def _without(mark: re.Pattern[str], name: str) -> str | None:
    match = mark.fullmatch(name)
    return None if match is None else match[1] or match[2] or ""


def mask_stem(name: str) -> str | None:
    """Return a name without its word for masks, if it has one."""
    return _without(_MASK_MARK, name)


def image_stem(name: str) -> str | None:
    """Return a name without its word for images, if it has one."""
    return _without(_IMAGE_MARK, name)


def names_masks(folder: Path) -> bool:
    """Tell whether a folder's name says that it holds masks."""
    return _without(_MASK_MARK, fold_name(folder.name)) is not None


def fold_name(name: str) -> str:
    """Spell a name as all those are spelt that some file system takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


@dataclass(frozen=True)
class File:
    """A file and its name within the folder that was searched."""

    path: Path
    name: str
    ending: str = ""  # what the user said that such names end in

    @cached_property
    def stem(self) -> str:
        """The name to pair by."""
        if self.ending:
            return fold_name(self.path.name).removesuffix(fold_name(self.ending))
        return fold_name(split_suffix(self.path)[0]).removesuffix(".ome")

    @cached_property
    def suffix(self) -> str:
        """The extension in lower case."""
        return split_suffix(self.path)[1]

    @cached_property
    def format(self) -> Format:
        """The row of the table of formats. Only the files that have one are listed."""
        return folder_format(self.path) or format_named(self.path) or PNG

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

    @cached_property
    def names_objects(self) -> bool:
        """Whether its name, or a folder's, says that a mask has an id for each object."""
        names = [*map(fold_name, PurePosixPath(self.name).parts[:-1]), self.stem]
        return any(_without(_OBJECT_MARK, name) is not None for name in names)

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
            if _CLUTTER.fullmatch(path.name) or path.name.lower() in NAME_LISTS:
                continue
            if folder_format(path):
                yield path
            elif path.is_dir():
                if path.resolve() not in closed and not _holds_results(path):
                    yield from walk(path, closed)
            elif format_named(path) and (path.is_file() or not path.exists()):
                yield path

    root = Path(os.path.abspath(root))
    paths = walk(root, frozenset([] if skip is None else [skip.resolve()]))
    return [File(path, path.relative_to(root).as_posix()) for path in paths]


def _holds_results(folder: Path) -> bool:
    return any(
        p.name in KINDS and (p.parent / RECORDS).is_dir() for p in (folder, folder.resolve())
    )

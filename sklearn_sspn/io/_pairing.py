"""Finding the files in a folder, telling images from masks, and pairing them by name.

An image and its mask lie in the same subfolders, apart from words such as "images" and "masks".
Their names are compared by these rules, in this order:

1. The names are equal, or the mask's adds `mask_suffix` or a word for masks: a.jpg, a_mask.png.
2. They are equal once a word for images is left out too: img1.tif, mask1.tif.
3. If nothing has paired yet, endings that the files share are cut off: a_rgb.png, a_cells.png.
4. If still nothing has, each file shows one class or object: a_leaf.png, leaf/a.png, a/leaf.png.

These rules and their words are final, since a new guess can change how an existing folder is read.
Other names need `mask_suffix` or `image_suffix`. A data set that describes itself gets a layout.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from sklearn_sspn._formats import (
    FORMATS,
    OBJECT,
    PNG,
    Format,
    folder_format,
    format_named,
    naming_errors,
    read_json,
    split_suffix,
)
from sklearn_sspn._utils import listing
from sklearn_sspn.io._raw import (
    IMAGE_SUFFIX_OPTION,
    MASKS_OPTION,
    SUFFIX_OPTION,
    MaskPart,
    MaskSource,
    refusal,
    warn,
)

# What ``sspn predict`` writes: a folder of records, and beside it one for each kind of result.
RECORDS = ".sspn"
KINDS = (
    "masks",
    "overlays",
    "parses",
    "objects",
    "measurements",
    "probabilities",
    "uncertainty",
    "outlines",
)
# What ``sspn label`` writes, which has a layout of its own.
STROKES = "sspn_strokes"

# Those of LabelMe for one image and for a set, of CVAT (two), and of Roboflow.
NAME_LISTS = (
    *("label_names.txt", "class_names.txt", "labelmap.txt", "label_colors.txt", "_classes.csv"),
)
# What systems leave behind, and the copies of its masks that LabelMe exports.
_CLUTTER = re.compile(
    r"\..*|__MACOSX|@eaDir|label_viz\.png|Segmentation(?:Class|Object)(?:Npy|Visualization)"
)

_MASK_WORDS = (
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


_MASK_MARK = _marker(f"{_OBJECT_WORDS}|{_MASK_WORDS}")
_IMAGE_MARK, _OBJECT_MARK = _marker(_IMAGE_WORDS), _marker(_OBJECT_WORDS)


def _without(mark: re.Pattern[str], name: str) -> str | None:
    """Return a name without its word for masks, images or objects, or None if it has none."""
    match = mark.fullmatch(name)
    return None if match is None else match[1] or match[2] or ""


def _folder_role(name: str) -> tuple[str, str | None]:
    for mark, role in (_MASK_MARK, "mask"), (_IMAGE_MARK, "image"):
        if (rest := _without(mark, name)) is not None:
            return rest, role
    return name, None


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
    alias: str | None = None  # a name to pair by, in place of its own

    @cached_property
    def stem(self) -> str:
        """The name to pair by."""
        if self.alias is not None:
            return self.alias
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
    def folders(self) -> tuple[str, ...]:
        """The subfolders that it lies in, without their words for masks and for images."""
        return tuple(rest for rest, _ in self._subfolders if rest)

    @cached_property
    def role(self) -> str | None:
        """What the innermost such word says that it is: "mask" or "image"."""
        return next((role for _, role in reversed(self._subfolders) if role), None)

    @cached_property
    def _subfolders(self) -> list[tuple[str, str | None]]:
        return [_folder_role(fold_name(name)) for name in PurePosixPath(self.name).parts[:-1]]

    @cached_property
    def names_objects(self) -> bool:
        """Whether its name, or a folder's, says that a mask has an id for each object."""
        names = [*map(fold_name, PurePosixPath(self.name).parts[:-1]), self.stem]
        return any(_without(_OBJECT_MARK, name) is not None for name in names)

    @property
    def names_mask(self) -> bool:
        """Whether its name has a word for masks."""
        return _without(_MASK_MARK, self.stem) is not None

    @property
    def holds_outlines(self) -> bool:
        """Whether its suffix is one of outlines. A .zip or an .xml may be anything else too."""
        return self.format.draw is not None and self.suffix != ".json"

    def ends_with(self, ending: str) -> bool:
        """Whether the name ends so, in any case."""
        return fold_name(self.name).endswith(fold_name(ending))


Pairs = dict[File, MaskSource]


def find_files(
    root: Path, skip: Path | None = None, unread: list[Path] | None = None
) -> list[File]:
    """List what may be images or masks, at any depth.

    Hidden files and `skip` are left out. So are predictions, which would pass for true masks,
    unless `root` itself is their folder. Files of no known format are added to `unread`.
    """
    if not root.exists():
        raise FileNotFoundError(f"There is no folder {root}.")
    if not root.is_dir():
        raise ValueError(f"{root} is a file. Give the folder that holds it.")

    def walk(folder: Path, closed: frozenset[Path]) -> Iterator[Path]:
        closed |= {folder.resolve()}  # a link may lead back up
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if _CLUTTER.fullmatch(path.name) or path.name.lower() in (*NAME_LISTS, STROKES):
                continue
            if folder_format(path):
                yield path
            elif path.is_dir():
                if path.resolve() not in closed and not _holds_results(path):
                    yield from walk(path, closed)
            elif format_named(path) and (path.is_file() or not path.exists()):
                yield path
            elif unread is not None:
                unread.append(path)

    root = Path(os.path.abspath(root))
    if zarr_labels(root):
        return [File(root, root.name)]
    paths = walk(root, frozenset([] if skip is None else [skip.resolve()]))
    return [File(path, path.relative_to(root).as_posix()) for path in paths]


def zarr_labels(image: Path) -> list[Path]:
    """List the label images within an OME-Zarr image."""
    group = image / "labels"
    if not (folder_format(image) and folder_format(group)):
        return []
    return [path for path in sorted(group.iterdir()) if "multiscales" in zarr_attributes(path)]


def zarr_attributes(group: Path) -> dict[str, Any]:
    """Return what an OME-Zarr group of any version says of itself."""
    for path in filter(Path.is_file, [group / ".zattrs", group / "zarr.json"]):
        with naming_errors(path):
            document = read_json(path)
            attributes = document.get("attributes", document)
            return dict(attributes.get("ome", attributes))
    return {}


def _holds_results(folder: Path) -> bool:
    return any(
        p.name in KINDS and (p.parent / RECORDS).is_dir() for p in (folder, folder.resolve())
    )


def sort_files(files: list[File], mask_suffix: str | None) -> tuple[list[File], list[File]]:
    """Sort the files of one folder into images and masks."""
    masks = {f for f in files if f.role == "mask" or not f.format.is_image}
    # With a folder of masks beside it, a folder of images holds nothing else.
    beside_masks = {f.folders for f in files if f.role == "mask"}
    certain = masks | {f for f in files if f.role == "image" and f.folders in beside_masks}
    undecided = [f for f in files if f not in certain]
    if mask_suffix is not None:
        masks |= {f for f in undecided if f.ends_with(mask_suffix)}
    else:
        # Of files that differ only in their format, the first in the table is the image.
        first: dict[tuple[Path, str], Format] = {}
        for f in sorted(undecided, key=lambda f: FORMATS.index(f.format)):
            if first.setdefault((f.path.parent, f.stem), f.format) is not f.format:
                masks.add(f)
    marked = {f for f in undecided if _without(_MASK_MARK, f.stem) is not None}
    marked = marked.union(*_numbered(undecided, marked).values())
    unmarked = [f for f in undecided if f not in marked and not (mask_suffix and f in masks)]
    # A word such as "mask" counts only where it pairs, as it may be what the photographs show.
    if _matches(unmarked, [*marked], None) or _is_in_parts(_find_parts(unmarked, [*marked])):
        masks |= marked
    return [f for f in files if f not in masks], [f for f in files if f in masks]


def pair_by_name(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Return the mask of each image that has one, in the images' order. Outlines are left out."""
    return match_names(images, [f for f in masks if not f.holds_outlines], mask_suffix)


def match_names(images: list[File], masks: list[File], mask_suffix: str | None) -> Pairs:
    """Pair files of any format by the four rules."""
    by_image: dict[File, list[File]] = defaultdict(list)
    for mask, matches in _matches(images, masks, mask_suffix).items():
        if len(matches) > 1:
            raise refusal(
                f"The mask {mask.path} fits several images: {listing(f.name for f in matches)}. "
                "Say how the names of masks end with ",
                SUFFIX_OPTION,
                ", or those of images with ",
                IMAGE_SUFFIX_OPTION,
                ".",
            )
        by_image[matches[0]].append(mask)
    for image, matches in by_image.items():
        if len(matches) > 1:
            raise refusal(
                f"The image {image.path} has several masks: {listing(f.name for f in matches)}. "
                "Give the folder of masks as ",
                MASKS_OPTION,
                ", or the end of their names as ",
                SUFFIX_OPTION,
                ".",
            )
    single = {image: by_image[image][0] for image in images if image in by_image}
    if more := _numbered(masks, single.values()):
        parts = {
            image: [MaskPart(f.path, OBJECT, True) for f in [mask, *more.get(mask, ())]]
            for image, mask in single.items()
        }
    elif single:
        return {image: MaskSource(mask.path) for image, mask in single.items()}
    elif not _is_in_parts(parts := _find_parts(images, masks)):
        return {image: MaskSource(files[0].path) for image, files in parts.items()}
    if nameless := [p.path.name for files in parts.values() for p in files if p.name == OBJECT]:
        warn(
            f"Each of {listing(nameless, limit=3)} is taken for one object, of the class "
            f"{OBJECT!r}. If the numbers are classes, write them as in class1."
        )
    return {image: MaskSource(files[0].path, tuple(files)) for image, files in parts.items()}


def _is_in_parts(parts: dict[File, list[MaskPart]]) -> bool:
    """Tell whether the files differ in more than their image, and so are not whole masks."""
    names = {part.name for files in parts.values() for part in files}
    return len(names) > 1 or any(len(files) > 1 for files in parts.values())


def _numbered(files: list[File], firsts: Iterable[File]) -> dict[File, list[File]]:
    """Find the likes of a_mask_1.png that go with a_mask.png."""
    table = {(f.path.parent, f.stem): f for f in firsts if _without(_MASK_MARK, f.stem)}
    numbered = defaultdict(list)
    for file in files:
        stem = re.sub(r"[-_ ]\d+$", "", file.stem)
        if stem != file.stem and (first := table.get((file.path.parent, stem))):
            numbered[first].append(file)
    return numbered


def _matches(
    images: list[File], masks: list[File], mask_suffix: str | None
) -> dict[File, list[File]]:
    """Return the images that fit each mask that fits any, by the first of rules 1 to 3 to fit."""
    # Each index takes a place and a name to the images that go by it.
    literal, bare, cut = (defaultdict[object, list[File]](list) for _ in range(3))
    n_sharing = Counter(ending for image in images for ending in _endings(image.stem))
    for image in images:
        for stem in {image.stem, image.stem + image.suffix}:  # a.jpg goes with a.jpg.png too
            literal[image.folders, stem].append(image)
        if (rest := _without(_IMAGE_MARK, image.stem)) is not None:
            bare[image.folders, rest].append(image)
        for ending in _endings(image.stem):
            if n_sharing[ending] >= min(2, len(images)):
                cut[image.folders, image.stem.removesuffix(ending)].append(image)

    def look_up(mask: File, indexes: list[dict[object, list[File]]], ending: str) -> list[File]:
        stem = mask.stem.removesuffix(ending)
        stems = [stem, _without(_MASK_MARK, stem)]
        if mask_suffix is not None:
            stems.insert(0, fold_name(mask.path.name).removesuffix(fold_name(mask_suffix)))
        keys = [(mask.folders, stem) for stem in stems]
        return next((index[key] for index in indexes for key in keys if key in index), [])

    endings = [set(_endings(mask.stem)) for mask in masks if mask.format.is_image]
    shared = sorted(set.intersection(*endings), key=len) if len(endings) > 1 else []
    attempts = [([literal, bare], ""), *(([literal, bare, cut], end) for end in ["", *shared])]
    for indexes, ending in attempts:
        if matches := {m: fits for m in masks if (fits := look_up(m, [*indexes], ending))}:
            return matches
    return {}


def _endings(stem: str) -> list[str]:
    """Return the ends of a name that start at a gap and are more than a number."""
    endings = (stem[gap.start() :] for gap in re.finditer(r"(?<=.)[-_. ]+", stem))
    return [ending for ending in endings if any(map(str.isalpha, ending))]


_WORD = re.compile(rf"(?<![^-_. ])(?:{_MASK_WORDS})(?![^-_. \d])")
_NUMBER = re.compile(r"(?:^|[-_. ]+)(?:\d+|[0-9a-f]{16,}|[0-9a-f-]{36})$")
_CLASS_NUMBER = re.compile(r"(?:class|label|c|ch|channel)[-_ ]?\d+")


def _find_parts(images: list[File], masks: list[File]) -> dict[File, list[MaskPart]]:
    """Return the files of each image that has some."""
    table: dict[object, list[File]] = defaultdict(list)
    for image in images:
        for stem in {image.stem, _without(_IMAGE_MARK, image.stem)} - {None}:
            table[image.folders, stem].append(image)
    parts: dict[File, list[MaskPart]] = defaultdict(list)
    for mask in masks:
        readings = _readings(mask) if mask.format.is_image else ()
        for key, rest in readings:
            if len(table.get(key, ())) == 1:
                parts[table[key][0]].append(_part(mask, rest))
                break
    return {image: parts[image] for image in images if image in parts}


def _readings(mask: File) -> Iterator[tuple[object, str]]:
    """Yield each place and name that a file's image may have, with what is left of its own."""
    folders = mask.folders
    for i, folder in enumerate(folders):  # leaf/a.png
        for stem in mask.stem, _without(_MASK_MARK, mask.stem):
            yield (folders[:i] + folders[i + 1 :], stem), folder
    if folders:  # a/leaf.png, for a.png beside the folder, in it, or as its image.png
        for key in (folders[:-1], folders[-1]), (folders, folders[-1]), (folders, ""):
            yield key, mask.stem
    for gap in reversed(list(re.finditer(r"[-_. ]+", mask.stem))):  # a-leaf-0.png
        yield (folders, mask.stem[: gap.start()]), mask.stem[gap.end() :]


def _part(mask: File, rest: str) -> MaskPart:
    """Name a file's class by the `rest` of its name. A number there makes it one object."""
    is_object = False
    if not _CLASS_NUMBER.fullmatch(rest):
        rest, n_numbers = _NUMBER.subn("", _WORD.sub("", rest).strip("-_. "))
        is_object = n_numbers > 0
    written = re.search(f"(?s).*({re.escape(rest)})", unicodedata.normalize("NFC", mask.name), re.I)
    return MaskPart(mask.path, (written[1] if written else rest) or OBJECT, is_object)


def pair_listed(
    images: list[File],
    listed: Mapping[Path, Sequence[tuple[PureWindowsPath, MaskSource]]],
    kind: str,
) -> Pairs:
    """Find the images that some exports of one `kind` list by name."""
    by_name: dict[str, list[File]] = defaultdict(list)
    for file in images:
        by_name[fold_name(file.path.name)].append(file)
    pairs: Pairs = {}
    for path, entries in listed.items():
        missing = []
        pictures = {part.path for _, source in entries for part in source.parts}
        for name, source in entries:
            alike = [f for f in by_name[fold_name(name.name)] if f.path not in pictures]
            if (image := _likeliest(alike, name, path)) is None:
                missing.append(name.as_posix())
            elif image in pairs:
                raise refusal(
                    f"The image {image.path} is listed in {pairs[image].path} and again in {path}. "
                    f"Give one {kind} file, which lists it once, as ",
                    MASKS_OPTION,
                    ".",
                )
            else:
                pairs[image] = source
        if missing:
            warn(
                f"Left out {len(missing)} image(s) of {path} that are missing: {listing(missing)}."
            )
    return {image: pairs[image] for image in images if image in pairs}


def _likeliest(images: list[File], listed: PureWindowsPath, export: Path) -> File | None:
    """Choose among images of one name: by their folders, then by the export's place and name."""

    def fit(image: File) -> tuple[int, int, bool]:
        parts = image.path.parts
        return (
            _n_shared(parts[::-1], listed.parts[::-1]),
            _n_shared(parts, export.parts),
            fold_name(image.path.parent.name) in fold_name(export.stem),
        )

    best = [image for image in images if fit(image) == max(map(fit, images))]
    if len(best) > 1:
        raise ValueError(
            f"{export} lists {listed.name}, which may be any of {listing(f.name for f in best)}. "
            "Give the one folder of images that it describes."
        )
    return best[0] if best else None


def _n_shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return sum(first[:n] == second[:n] for n in range(1, len(first) + 1))

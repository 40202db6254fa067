"""Reading one image's mask, with the list of class names that a labelling tool put beside it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sklearn_sspn._data import without_channel
from sklearn_sspn._formats import (
    BACKGROUND,
    IGNORE,
    NPY,
    VOID,
    MaskPiece,
    Raster,
    class_name,
    format_named,
    is_transparency,
    naming_errors,
    nnunet_labels,
    read_drawing,
    read_raster,
    read_text,
    whole_numbers,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.io._pairing import NAME_LISTS, names_masks, zarr_attributes
from sklearn_sspn.io._raw import (
    GREY,
    TRANSPARENT,
    MaskSource,
    RawMask,
    drawn,
    merge,
    pack,
    painted,
    warn,
)


def read_raw_mask(source: MaskSource) -> RawMask:
    """Read a mask, with the class names that come with it."""
    if source.read is not None:
        with naming_errors(source.path):
            return source.read(source)
    if source.parts:
        return _read_parts(source)
    mask = _read_file(source)
    if mask.objects is not None:
        return mask
    names, ignored = nnunet_labels(source.path)
    if ignored is not None:
        valid = (mask.codes != ignored) & (True if mask.valid is None else mask.valid)
        mask = replace(mask, valid=valid, nodata=float(ignored))
    names = names or _zarr_names(source.path)
    return replace(mask, names=names) if names else _with_listed_names(mask)


def _zarr_names(path: Path) -> dict[int, str]:
    """Return the names in an OME-Zarr label image, unless they repeat, as those of objects do."""
    names = {}
    with naming_errors(path):
        for entry in zarr_attributes(path).get("image-label", {}).get("properties", ()):
            if name := entry.get("class") or entry.get("name") or entry.get("label"):
                names[int(entry["label-value"])] = class_name(name)
    return names if len({*names.values()}) == len(names) else {}


def _read_file(source: MaskSource) -> RawMask:
    path = source.path
    if (row := format_named(path)) and row.draw:
        return drawn(path, read_drawing(path, row, source.canvas))
    with naming_errors(path):
        raster = read_raster(path, as_mask=True, frame=source.frame)
        is_clear = raster.has_alpha and is_transparency(raster.array[..., -1])
        if is_clear and raster.header.metadata.geotags:  # to a GIS, that is no data and no class
            raster = replace(raster, array=raster.array[..., :-1], valid=raster.array[..., -1] > 0)
        valid = None if raster.valid is None or raster.valid.all() else raster.valid
        if valid is not None:  # so that the mark is not taken for a class
            raster.array[~valid] = raster.array[valid][0] if valid.any() else 0
        mask = _from_pixels(path, raster, source.class_axis)
        if valid is not None and valid.shape != mask.codes.shape:
            valid = np.asarray(valid.any(axis=source.class_axis))
        return replace(mask, valid=valid, nodata=raster.header.metadata.nodata)


def _read_parts(source: MaskSource) -> RawMask:
    classes = sorted({part.name for part in source.parts if part.name.lower() != BACKGROUND})
    codes = {name: code for code, name in enumerate(classes, 1)}
    pieces, shapes = [], {}
    for part in source.parts:
        mask = _read_file(MaskSource(part.path, frame=source.frame))
        inside = painted(mask) & (True if mask.valid is None else mask.valid)
        shapes[inside.shape] = part.path
        pieces.append(MaskPiece(codes.get(part.name, 0), np.flatnonzero(inside)))
    if len(shapes) > 1:
        listed = " and ".join(f"{path} has shape {shape}" for shape, path in shapes.items())
        raise ValueError(f"{listed}. Export all the masks of an image at its size.")
    # If the background is painted too, then what is left is unlabelled.
    ground = VOID if any(piece.code == 0 for piece in pieces) else 0
    names = dict(enumerate([BACKGROUND, *classes]))
    mask = merge(source.path, inside.shape, pieces, names, ground)
    return mask if any(part.is_object for part in source.parts) else _by_regions(mask)


def _planes(raster: Raster, class_axis: int | None) -> Array | None:
    """Return a mask's planes along the last axis, if it has one for each class."""
    array, header = raster.array, raster.header
    if class_axis is not None:
        array = np.moveaxis(array, class_axis, -1)
        if not _are_planes(array):
            raise ValueError(
                f"it has shape {raster.array.shape}, an axis more than its image, but is not one "
                "channel of 0 and 1 per class; save one label per pixel"
            )
        return array
    if not header.has_channels or array.shape[-1] == 1:
        return None
    # Programs mark any four channels as RGBA, but no picture has colours only where it is clear.
    is_one_hot = array.shape[-1] == 4 and array[..., :3].any()
    is_one_hot = is_one_hot and np.count_nonzero(array, axis=-1).max() == 1
    is_declared = not (header.is_rgb or raster.has_alpha)
    return array if (is_declared or is_one_hot) and _are_planes(array) else None


def _merge_planes(path: Path, planes: Array) -> RawMask:
    """Merge a plane per class, along the last axis. The first is label 1, and 0 is none."""
    pieces = [MaskPiece(k, np.flatnonzero(p)) for k, p in enumerate(np.moveaxis(planes, -1, 0), 1)]
    return _by_regions(merge(path, planes.shape[:-1], pieces, {}))


def _are_planes(array: Array) -> bool:
    """Tell whether each channel only says yes or no, and they are not copies of one grey."""
    tops = array.reshape(-1, array.shape[-1]).max(axis=0)
    is_grey = tops.any() and (array == array[..., :1]).all()
    return bool(((array == 0) | (array == tops)).all() and not is_grey)


def _by_regions(mask: RawMask) -> RawMask:
    """Take each connected region of a piece for an object."""
    from skimage.measure import label

    return replace(mask, objects=label(mask.objects))


def _from_pixels(path: Path, pixels: Raster, class_axis: int | None) -> RawMask:
    if (planes := _planes(pixels, class_axis)) is not None:
        return _merge_planes(path, planes)
    array, storage = without_channel(pixels.array), "L"
    if pixels.palette is not None:
        palette = pack(pixels.palette).tolist()
        shown = {index: palette[index] for index in _in_use(array)}
        # A ramp of greys is how BMP and GIF store plain values.
        if len(shown) == 1 or palette[:256] != list(range(0, 256 * GREY, GREY)):
            return RawMask(path, "palette", array, "P", shown, tuple(palette))
    if pixels.header.has_channels and pixels.array.shape[-1] > 1:
        array, storage, soft_alpha = _merge_channels(array, pixels.lossy)
        if array.dtype != np.uint8:
            return RawMask(
                path, "colors", array, storage, lossy=pixels.lossy, soft_alpha=soft_alpha
            )
    elif array.dtype != np.uint8 or format_named(path) is NPY:
        return RawMask(path, "values", whole_numbers(array), array.dtype.name)
    elif pixels.header.is_bilevel:
        storage = "1"
    shown = {level: level * GREY for level in _in_use(array)}
    return RawMask(path, "values", array, storage, shown, lossy=pixels.lossy)


def _in_use(codes: Array) -> list[int]:
    return [int(code) for code in np.flatnonzero(np.bincount(codes.ravel()))]


def _merge_channels(array: Array, lossy: bool) -> tuple[Array, str, bool]:
    """Return uint8 greys or int32 packed colours, the mode, and whether alpha has shades."""
    if array.dtype == np.uint16 and not (array % 257).any():
        array = (array // 257).astype(np.uint8)
    if array.dtype != np.uint8 or array.shape[-1] > 4:
        raise ValueError(
            f"it has {array.shape[-1]} channels of {array.dtype}, but a mask has one channel of "
            "labels, 8-bit colours, or a channel of 0 and 1 per class"
        )
    has_alpha = array.shape[-1] in (2, 4)
    rgb = array[..., :3] if array.shape[-1] > 2 else array[..., [0, 0, 0]]
    alpha = array[..., -1]
    if has_alpha and alpha.min() < 255:
        # The colour under a transparent pixel is whatever the editor left there.
        colors = np.where(alpha > alpha.max() // 2, pack(rgb), np.int32(TRANSPARENT))
        return colors, "RGBA", len(set(_in_use(alpha)) - {0}) > 1
    red, green, blue = np.moveaxis(rgb, -1, 0)
    tint = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    is_grey = tint.max() <= (8 if lossy else 0)
    return green if is_grey else pack(rgb), "RGBA" if has_alpha else "RGB", False


_SPELLINGS = [*NAME_LISTS, *(name[:-3] + name[-3:].upper() for name in NAME_LISTS)]
_RGB = r"(?P<red>\d+)[,\s]+(?P<green>\d+)[,\s]+(?P<blue>\d+)"
_LINES = {  # any other list has a bare name on each line
    "labelmap.txt": (rf"(?P<name>[^:]+?)\s*(?::\s*(?:{_RGB})?\s*(?::.*)?)?", "name:R,G,B::"),
    "label_colors.txt": (rf"{_RGB}\s+(?P<name>.+)", "R G B name"),
}


def _with_listed_names(mask: RawMask) -> RawMask:
    """Add the names from a list beside the mask, or beside a folder of masks that holds it."""
    folders = mask.path.absolute().parents
    depth = next((i + 1 for i in range(min(3, len(folders))) if names_masks(folders[i])), 0)
    lists = (folder / name for folder in folders[: depth + 1] for name in _SPELLINGS)
    if (path := next(filter(Path.is_file, lists), None)) is None:
        return mask
    try:
        with naming_errors(path):
            names, color_names = _read_list(path)
    except ValueError as error:
        if path.name.lower() == "label_names.txt":  # without it, the numbers mean nothing
            raise
        warn(error, " Its names are not used.")
        return mask
    if color_names and (mask.form != "values" or set(mask.shown.values()) <= color_names.keys()):
        names = {code: color_names[c] for code, c in mask.shown.items() if c in color_names}
    return replace(mask, names=names, color_names=color_names)


def _read_list(path: Path) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names by their numbers, and by their packed colours."""
    names: dict[int, str] = {}
    color_names: dict[int, str] = {}
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [pair for pair in lines if not re.fullmatch(rf'[\s,;|"]*|sep=.|{IGNORE}', pair[1])]
    read = _table_rows if path.suffix.lower() == ".csv" else _line_rows
    for number, cells in read(lines, path.name.lower()):
        name = class_name(cells["name"])
        keys = [(names, int(cells.get("value") or len(names)))]
        if cells.get("red"):
            keys.append((color_names, int(pack([int(cells[c]) for c in ("red", "green", "blue")]))))
        if any(table.setdefault(key, name) != name for table, key in keys):
            raise ValueError(f"line {number} gives a second name to a value or colour; remove one")
    return names, color_names


def _line_rows(lines: list[tuple[int, str]], kind: str) -> Iterator[tuple[int, dict[str, str]]]:
    pattern, shape = _LINES.get(kind, ("(?P<name>.+)", ""))
    for number, line in lines:
        if line.startswith("#"):
            continue
        if (match := re.fullmatch(pattern, line)) is None:
            raise ValueError(f"line {number} is {line[:40]!r}; write each class as '{shape}'")
        yield number, match.groupdict()


def _table_rows(lines: list[tuple[int, str]], kind: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Read Roboflow's table, by the titles of its columns."""
    top = next((i for i, (_, line) in enumerate(lines) if "pixel value" in line.lower()), None)
    if top is None:
        raise ValueError(f"it lacks the titles; start {kind} with the line 'Pixel Value, Class'")
    separator = max(",;\t|", key=lines[top][1].count)
    rows = csv.reader((line for _, line in lines[top:]), delimiter=separator, skipinitialspace=True)
    titles = [title.strip().lower() for title in next(rows)]
    for (number, line), row in zip(lines[top + 1 :], rows, strict=False):
        cells = dict(zip(titles, map(str.strip, row), strict=False))
        value = re.fullmatch(r"(\d+)(?:[.,]0)?", cells.get("pixel value", ""))
        if value is None or not cells.get("class"):
            raise ValueError(f"line {number} is {line[:40]!r}; give a whole number and a class")
        yield number, {"value": value[1], "name": cells["class"]}

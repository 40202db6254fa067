"""TIFF files, through tifffile, with the metadata of ImageJ, OME and GeoTIFF.

In order: which pages are the image, reading windows, the tags, colour spaces, and writing.
"""

import html
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from sklearn_sspn._formats._axes import POSITION, count_positions, select, to_stored
from sklearn_sspn._formats._drawing import read_text
from sklearn_sspn._formats._header import (
    NO_UNIT,
    UNKNOWN,
    Header,
    Metadata,
    Raster,
    Slices,
    Stored,
    calibration,
    channel_names,
    microscope_fields,
    without_channels,
)
from sklearn_sspn._utils import Array, StrPath, atomic_write, require_memory

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_ALPHA = [(EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)]
_DOUBT = (
    "it is marked as colour, but was saved from {n} planes without naming their axis. If they are "
    "slices, save it again with tifffile.imwrite(..., photometric='minisblack')"
)


@contextmanager
def open_tiff(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a TIFF. A mask gives its stored numbers, whatever the display settings are.

    The series of an OME-TIFF are separate images, and so are declared positions. Other series of
    one shape are pages that were written one by one, and are stacked along a first, unnamed axis.
    """
    with ExitStack() as stack:
        tiff = stack.enter_context(tifffile.TiffFile(path))
        if not tiff.pages:  # by the name .ndpi alone, tifffile expects offsets of 64 bits
            tiff = stack.enter_context(tifffile.TiffFile(path, is_ndpi=False))
        if description := _companion(tiff):
            tiff = stack.enter_context(tifffile.TiffFile(path, omexml=description))
        yield _describe(tiff, as_mask, series)


def _describe(tiff: Any, as_mask: bool, series: int | None) -> Stored:
    files = _ome_files(tiff)
    images, masks = _find_series(tiff)
    names = []
    if images[0].kind == "ome":
        # Where each position has a file of its own, that file stands for it alone.
        here = [s for s in images if files and all(p is not None and p.parent is tiff for p in s)]
        images, files = (here, ()) if here else (images, files)
        names = [str(one.name or "") for one in images]
        images, series = [images[series or 0]], 0
        if any(page is None for page in images[0]):
            raise ValueError("it lacks some of the planes that its OME description lists")
    number = tiff.series.index(images[0])
    page, shape = images[0].keyframe, images[0].shape
    read: Callable[[Slices], Array] = partial(_read, images)
    _read_gaps_as_gdal(page)
    places = {"lsm": "PM", "mmstack": "R", "ndtiff": "R"}.get(images[0].kind, "")
    axes = "".join(
        axis if axis in "TZYXCS" else POSITION if axis in places else UNKNOWN
        for axis in images[0].axes
    )
    if len(images) > 1:
        axes, shape = UNKNOWN + axes, (len(images), *shape)
    if POSITION in axes:
        names = [""] * count_positions(axes, shape)
        axes, shape, read = select(axes, shape, read, series or 0)
    channels = channel_names(_listed_channels(tiff, page, number), shape, axes)
    shape, letters = without_channels(shape, axes)
    metadata = _read_metadata(tiff, page, letters, number)
    # A GIS does not turn an image, and its coordinates are those of the stored pixels.
    turn = 1 if metadata.geotags else int(page.tags.valueof("Orientation", 1))
    is_rgb = page.photometric not in _GREY and "C" not in axes and letters != axes
    is_white = page.photometric == PHOTOMETRIC.MINISWHITE
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None
    # To ImageJ and OME these two are only ways to show the measured numbers.
    is_shown = not metadata.dialect and _ONLY_SHOWN not in str(page.tags.valueof(_GDAL_TAG))
    is_planes = is_rgb and page.planarconfig == 2 and tiff.is_shaped
    is_doubtful = is_planes and "axes" not in tiff.shaped_metadata[0]
    header = Header(
        shape,
        metadata,
        has_channels=letters != axes,
        is_rgb=is_rgb,
        orientation=turn,
        doubt=_DOUBT.format(n=page.samplesperpixel) if is_doubtful else "",
        hides_display=not is_shown and (is_white or has_palette),
        files=files,
        channel_names=channels,
        series=tuple(names) if len(names) > 1 else (),
    )
    palette = None
    if has_palette and is_shown:
        colors = page.colormap.T
        palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    # NumPy's True is 1, and tifffile marks it as black: its own files keep their meaning.
    inverts = is_white and is_shown and not as_mask and not (page.dtype == bool and tiff.is_shaped)
    return Stored(
        header,
        axes,
        read,
        partial(_read, masks) if [s.shape for s in masks] == [shape] else None,
        _rgb_converter(page) if is_rgb else _grey_converter(page, inverts, palette is not None),
        palette,
        has_alpha="S" in axes and "C" not in axes and page.extrasamples[-1:] in _ALPHA,
        lossy=_is_lossy(page),
        is_windowed=all(map(_is_windowed, images + masks)),
    )


def _find_series(tiff: Any) -> tuple[list[Any], list[Any]]:
    """Return the series that are images, and those that say where there are data."""
    # tifffile only logs a broken chain of pages, and would return part of a volume.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if link != bytes(tiff.tiff.offsetsize) or not tiff.series:
        raise ValueError("it is truncated: some of its pages are missing")
    full = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series[:1]
    masks = [s for s in full[1:] if s.keyframe.is_mask]
    images = [s for s in full if s not in masks]
    if len({(s.shape, s.dtype) for s in images}) > 1:
        # A slide comes with pictures of its label and of the whole glass.
        is_main = images[0].is_pyramidal and all(16 * s.size < images[0].size for s in images[1:])
        if is_main or tiff.is_svs or tiff.is_ndpi or tiff.is_qpi or tiff.is_lsm:
            images = images[:1]
        elif images[0].kind != "ome":
            shapes = ", ".join(f"{s.shape} {s.dtype}" for s in images[:4])
            raise ValueError(f"it holds unlike images ({shapes}); save each in a file of its own")
    if len(images[0].shape) < 2 or 0 in images[0].shape:
        raise ValueError(f"its shape, {images[0].shape}, is not that of an image")
    return images, masks


def _read_gaps_as_gdal(page: Any) -> None:
    """Make the missing tiles and pixels of a page of floats read as no data, as in GDAL."""
    if page.dtype.kind != "f":
        return
    if (mark := _nodata(page)) is not None:  # tifffile rejects the lowest float, as it is printed
        with np.errstate(over="ignore"):
            page.nodata = page.dtype.type(mark)
    if page.compression == COMPRESSION.LERC:  # which keeps NaN in a mask that tifffile drops
        page.decode = partial(_decode_lerc, page.decode)


def _decode_lerc(decode: Any, data: bytes | None, *arguments: Any, **options: Any) -> Any:
    from imagecodecs import lerc_decode

    segment, *place = decode(data, *arguments, **options)
    if data and (valid := lerc_decode(data, masks=True)[1]) is not None:
        segment = np.where(valid.reshape(*segment.shape[:-1], -1), segment, np.nan)
    return segment, *place


def _read(series: list[Any], window: Slices) -> Array:
    if len(series) == 1:
        return _read_window(series[0], window)
    return np.stack([_read_window(one, window[1:]) for one in series[window[0]]])


def _grey_converter(page: Any, inverts: bool, is_index: bool) -> Callable[[Array], Array] | None:
    if page.dtype == bool:
        return lambda bits: (bits ^ inverts) * np.uint8(1 if is_index else 255)
    if inverts and page.dtype.kind == "u":
        return lambda numbers: 2**page.bitspersample - 1 - numbers
    return None


def _companion(tiff: Any) -> str | None:
    """Return the OME description that a file leaves to another."""
    if not tiff.is_ome:
        return None
    link = ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")
    if link is None:
        return None
    path = Path(_beside(tiff, link.attrib["MetadataFile"]))
    if path.suffix.lower() in (".ome", ".xml"):
        return read_text(path)
    with tifffile.TiffFile(path) as main:
        return str(main.ome_metadata)


def _ome_files(tiff: Any) -> tuple[str, ...]:
    """Return the files of an OME-TIFF in several. tifffile would read a missing one as zeros."""
    if not tiff.ome_metadata:
        return ()
    root = ElementTree.fromstring(tiff.ome_metadata)
    links = {link.text: link.get("FileName") for link in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(links) < 2:  # one file, which may have been renamed
        return ()
    renamed = (
        {root.get("UUID"): tiff.filename}
        if tiff.ome_metadata == tiff.pages.first.description
        else {}
    )
    names = (renamed.get(key, name) for key, name in links.items())
    return tuple(_beside(tiff, name) for name in names if name)


def _beside(tiff: Any, name: str) -> str:
    path = os.path.join(tiff.filehandle.dirname, name)
    if not os.path.isfile(path):
        raise ValueError(f"it is part of an OME-TIFF in several files, and {name} is missing")
    return path


def _is_windowed(series: Any) -> bool:
    """Tell whether part of a series can be read without the rest."""
    page = series.keyframe
    outer = series.shape[: -page.ndim]
    is_paged = series.shape[-page.ndim :] == page.shape and math.prod(outer) == len(series)
    return _is_plain(series) or (is_paged and page.imagedepth == 1)


def _is_plain(series: Any) -> bool:
    return series.dataoffset is not None and not series.is_multifile


def _read_window(series: Any, window: Slices) -> Array:
    """Read a slice of each axis of a series. Steps are positive."""
    shape = tuple(len(range(n)[part]) for n, part in zip(series.shape, window, strict=True))
    require_memory(
        math.prod(shape) * series.dtype.itemsize, f"An image of shape {shape}", "Read part of it."
    )
    if shape == series.shape or not _is_windowed(series):
        whole: Array = series.asarray(maxworkers=1).reshape(series.shape)
        return whole[window]
    if _is_plain(series):  # zarr would read whole strips, and such a page is often a single one
        tiff = series.parent
        stored = tiff.byteorder + series.dtype.char
        mapped = np.memmap(tiff.filehandle.path, stored, "r", series.dataoffset, series.shape)
        return np.array(mapped[window], series.dtype)
    import zarr

    # A sparse file leaves out the tiles that have no data.
    with series.aszarr(level=0, fillvalue=series.keyframe.nodata, maxworkers=1) as store:
        return np.asarray(zarr.open_array(store, mode="r")[window], series.dtype)


_GDAL_TAG, _NODATA_TAG = 42112, 42113
# Marks a mask whose palette is there for viewers, and that is read as the numbers that it holds.
_ONLY_SHOWN = '<Item name="SSPN_PALETTE">display</Item>'
# The pixel scale, tie points, transformation, keys, their numbers and text, and a camera model.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_GEO_UNITS = {9001: "m", 9002: "ft", 9003: "ft"}
_GEOGRAPHIC = _PIXEL_IS_POINT = 2
_IMAGEJ_EXTRAS = (
    *("unit", "yunit", "zunit", "spacing", "finterval", "tunit"),
    *("xorigin", "yorigin", "zorigin"),
)
_OME_EXTRAS = ("PhysicalSize", "TimeIncrement")
_OME_PLANE = ("PositionX", "PositionXUnit", "PositionY", "PositionYUnit")


def _read_metadata(tiff: Any, page: Any, axes: str, number: int) -> Metadata:
    """Read what a file says about the series of this `number`, which has these `axes`."""
    fields = _imagej(tiff, page) if tiff.is_imagej else _vendor(tiff, page)
    if tiff.ome_metadata:
        fields = _ome(_ome_pixels(tiff, number))
    across, down = (page.tags.valueof(f"{letter}Resolution", (0, 0)) for letter in "XY")
    if all(isinstance(fraction, tuple) and all(fraction) for fraction in (across, down)):
        fields["resolution"] = (across[:2], down[:2], int(page.resolutionunit))
    tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    if tags:
        fields |= _geo_calibration(page)
        fields["geotags"] = tuple((t.code, int(t.dtype), t.count, _value(t), True) for t in tags)
    return Metadata(axes, **fields, nodata=_nodata(page))


def _nodata(page: Any) -> float | None:
    mark = str(page.tags.valueof(_NODATA_TAG, "")).strip()
    return float(mark.replace(",", ".")) if mark else None


def _vendor(tiff: Any, page: Any) -> dict[str, Any]:
    """Read the pixel size of a Zeiss LSM file, or of a slide scanner's."""
    if tiff.is_lsm:
        entries = tiff.lsm_metadata
        sizes = {letter: entries[f"VoxelSize{letter}"] * 1e6 for letter in "XYZ"}
        return microscope_fields(sizes, entries.get("TimeIntervall", 0))
    if tiff.is_svs and (found := re.search(r"\|MPP = ([\d.]+)", page.description)):
        return microscope_fields(dict.fromkeys("XY", float(found[1])))
    if (tiff.is_ndpi or tiff.is_qpi) and page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
        return microscope_fields({a: 1e4 / n for a, n in zip("XY", page.resolution, strict=True)})
    return {}


def _value(tag: Any) -> Any:
    # Keys point into the text by position, so it must stay as it is stored.
    return tag.astuple()[3] if tag.dtype == tifffile.DATATYPE.ASCII else tag.value


def _imagej(tiff: Any, page: Any) -> dict[str, Any]:
    entries = tiff.imagej_metadata or {}
    unit = entries.get("unit")
    # ImageJ leaves out a spacing of 1.
    lengths = {"Z": (entries.get("spacing", 1), entries.get("zunit", unit))}
    for letter, axis_unit in ("X", unit), ("Y", entries.get("yunit", unit)):
        pixels, length = page.tags.valueof(f"{letter}Resolution", (1, 1))
        lengths[letter] = (length / pixels if pixels else None, axis_unit)
    extras = {key: entries[key] for key in _IMAGEJ_EXTRAS if key in entries}
    return {"dialect": "imagej", "extras": extras, **calibration(lengths)}


def _ome_pixels(tiff: Any, number: int) -> Any:
    images = _as_list(tifffile.xml2dict(tiff.ome_metadata).get("OME", {}).get("Image", {}))
    return images[number if number < len(images) else 0].get("Pixels", {})


def _ome(entries: Any) -> dict[str, Any]:
    lengths = {
        letter: (
            entries.get(f"PhysicalSize{letter}"),
            entries.get(f"PhysicalSize{letter}Unit", "µm"),
        )
        for letter in "XYZ"
    }
    extras = {key: value for key, value in entries.items() if key.startswith(_OME_EXTRAS)}
    plane = _as_list(entries.get("Plane") or {})[0]
    if position := {key: plane[key] for key in _OME_PLANE if key in plane}:
        extras["Plane"] = position
    return {"dialect": "ome", "extras": extras, **calibration(lengths)}


def _as_list(elements: Any) -> list[Any]:
    return elements if isinstance(elements, list) else [elements]


def _listed_channels(tiff: Any, page: Any, number: int) -> list[Any]:
    """Return the channels' names as OME, ImageJ, Zeiss, Akoya or GDAL keeps them."""
    if tiff.ome_metadata:
        channels = _as_list(_ome_pixels(tiff, number).get("Channel", []))
        return [(channel or {}).get("Name") for channel in channels]
    if tiff.is_imagej:
        entries = tiff.imagej_metadata or {}
        return _as_list(entries.get("Labels", []))[: entries.get("channels", 0)]
    if tiff.is_lsm:
        return list((tiff.lsm_metadata.get("ChannelColors") or {}).get("ColorNames", ()))
    if tiff.is_qpi:
        roots = (ElementTree.fromstring(one.aspage().description) for one in tiff.series[number])
        return [
            (root.findtext("Biomarker") or "").strip() or root.findtext("Name") for root in roots
        ]
    with suppress(ElementTree.ParseError):  # most files have no such tag
        items = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA", ""))
        # GDAL escapes its text twice.
        return [html.unescape(i.text or "") for i in items if i.get("role") == "description"]
    return []


def _geo_calibration(page: Any) -> dict[str, Any]:
    keys = page.geotiff_tags or {}
    if matrix := page.tags.valueof(34264):
        width, height = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
    else:
        width, height = map(abs, page.tags.valueof(33550, (0, 0))[:2])
    if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC:
        unit = "degree"
    else:
        is_utm = 32601 <= int(keys.get("ProjectedCSTypeGeoKey", 0)) <= 32760
        unit = _GEO_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "m" if is_utm else "map unit")
    return calibration({"X": (width, unit), "Y": (height, unit)}) | {"affine": _geo_affine(page)}


def _geo_affine(page: Any) -> tuple[tuple[float, ...], ...] | None:
    scale, tie = page.tags.valueof(33550), page.tags.valueof(33922)
    if matrix := page.tags.valueof(34264):
        affine = np.reshape(matrix, (4, 4)).astype(float)
    elif scale and tie and len(tie) == 6:
        affine = np.diag([scale[0], -scale[1], 1.0, 1.0])
        affine[:2, 3] = tie[3:5] - affine[:2, :2] @ tie[:2]
    else:
        return None
    affine[2, 2] = affine[2, 2] or 1  # maps leave the height out, and the matrix must invert
    if (page.geotiff_tags or {}).get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT:
        affine[:2, 3] += affine[:2, :2].sum(axis=1) / 2  # from a pixel's corner to its centre
    return tuple(map(tuple, affine.tolist()))


_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
# Bradford's adaptation of XYZ, from the white of TIFF's Lab to that of sRGB.
_D50_TO_D65 = [
    [0.9555766, -0.0230393, 0.0631636],
    [-0.0282895, 1.0099416, 0.0210077],
    [0.0122982, -0.0204830, 1.3299098],
]


def _is_lossy(page: Any) -> bool:
    """Tell whether a page is compressed as a JPEG."""
    return page.compression in _JPEG


def _rgb_converter(page: Any) -> Callable[[Array], Array] | None:
    """Return what turns a page's decoded samples, channels last, into RGB and any extra ones."""
    n_colors = page.samplesperpixel - len(page.extrasamples)
    is_decoded_as_rgb = _is_lossy(page) and page.planarconfig == 1 and not page.extrasamples
    if page.dtype.kind != "u":
        return None
    if page.photometric == PHOTOMETRIC.SEPARATED and n_colors == 4:
        return partial(_convert, _from_cmyk, 4)
    if page.photometric == PHOTOMETRIC.YCBCR and n_colors == 3 and not is_decoded_as_rgb:
        return partial(_convert, partial(_from_ycbcr, page), 3)
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB) and n_colors == 3:
        return partial(_convert, partial(_from_lab, page.photometric == PHOTOMETRIC.CIELAB), 3)
    return None


def _convert(to_rgb: Callable[[Array, int], Array], n_colors: int, samples: Array) -> Array:
    top = np.iinfo(samples.dtype).max
    rgb = np.rint(to_rgb(samples[..., :n_colors].astype(np.float32), top)).clip(0, top)
    return np.concatenate([rgb.astype(samples.dtype), samples[..., n_colors:]], axis=-1)


def _from_cmyk(inks: Array, top: int) -> Array:
    rgb: Array = (top - inks[..., :3]) * (top - inks[..., 3:]) / top
    return rgb


def _from_ycbcr(page: Any, samples: Array, top: int) -> Array:
    def rationals(name: str, default: list[float]) -> Array:
        pairs = page.tags.valueof(name)
        return np.array(default) if pairs is None else np.divide(pairs[::2], pairs[1::2])

    middle = (top + 1) // 2
    weights = rationals("YCbCrCoefficients", [0.299, 0.587, 0.114])
    levels = rationals("ReferenceBlackWhite", [0, top, middle, top, middle, top])
    black, white = levels[::2], levels[1::2]
    scaled = (samples - black) * [top, middle - 1, middle - 1] / (white - black)
    luma, blue, red = np.moveaxis(scaled, -1, 0)
    red, blue = luma + red * (2 - 2 * weights[0]), luma + blue * (2 - 2 * weights[2])
    green = (luma - weights[0] * red - weights[2] * blue) / weights[1]
    return np.stack([red, green, blue], axis=-1)


def _from_lab(is_signed: bool, samples: Array, top: int) -> Array:
    from skimage.color import lab2xyz, xyz2rgb

    hues = samples[..., 1:] * 256 / (top + 1)
    hues = (hues + 128) % 256 - 128 if is_signed else hues - 128
    lab = np.concatenate([samples[..., :1] * 100 / top, hues], axis=-1)
    rgb: Array = xyz2rgb(lab2xyz(lab, illuminant="D50") @ np.transpose(_D50_TO_D65)) * top
    return rgb


_TILE = 256
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


def write_tiff(
    path: StrPath,
    array: Any,
    metadata: Metadata | None = None,
    *,
    channels: str = "",
    palette: Array | None = None,
    nodata: float | None = None,
    tiled: bool = True,
    band_names: Sequence[str] = (),
) -> None:
    """Write a compressed TIFF, atomically, in the dialect of the image that it describes.

    Parameters
    ----------
    array : anything with a shape and a dtype that can be sliced
        It has the image's axes. If `tiled`, only one row of tiles is read at a time.
    channels : {"", "rgb", "bands"}
        What a further, last axis holds.
    palette : array of shape (256, 3), optional
        The colours of an 8-bit array. By default, it is shown in those of the metadata's classes.
    """
    metadata, dtype = metadata or Metadata(""), np.dtype(array.dtype)
    if metadata.grid:  # a medical image's results lie as its file does
        array = to_stored(array[...], metadata, len(array.shape) - bool(channels))
        letters = dict(zip(metadata.stored_axes or metadata.axes, metadata.axes, strict=True))
        sizes = {letters.get(letter, letter): size for letter, size in metadata.sizes.items()}
        metadata = replace(metadata, sizes=sizes)
    shape = tuple(array.shape[:-1] if channels else array.shape)
    is_big = math.prod(array.shape) * dtype.itemsize > 2**32 - 2**27
    dialect = metadata.dialect
    if dialect == "imagej" and (is_big or dtype.name not in _IMAGEJ_TYPES):
        dialect = "ome"
    # Microscopy keeps channels in pages, and a GIS in each pixel's samples.
    is_paged = channels == "bands" and bool(dialect)
    outer = _outer_axes(metadata.axes, len(shape) - 2, bool(dialect))
    axes = outer + ("CYX" if is_paged else "YXS" if channels else "YX")
    stored = (*shape[:-2], array.shape[-1], *shape[-2:]) if is_paged else tuple(array.shape)
    # A result keeps its image's order of pages.
    is_swapped = outer == "TZ" and metadata.stored_axes == "ZTYX" and not metadata.grid
    if is_swapped:
        axes, stored = "ZT" + axes[2:], (stored[1], stored[0], *stored[2:])
    tags = list(metadata.geotags)
    if nodata is not None:
        tags.append((_NODATA_TAG, "s", 0, f"{nodata:.17g}", True))
    names = {label: _printable(entry.name) for label, entry in metadata.classes.items()}
    bands, n_planes = list(map(_printable, band_names)), math.prod(stored[: axes.index("Y")])
    items = _gdal_items(names, bands)
    if names and palette is None and dtype == np.uint8 and not channels:
        colors = (metadata.classes[i].color if i in names else (0, 0, 0) for i in range(256))
        palette, items = np.array(list(colors)), items + _ONLY_SHOWN
    if items:
        tags.append((_GDAL_TAG, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True))
    options: dict[str, Any] = {"photometric": "rgb" if channels == "rgb" else "minisblack"}
    if palette is not None:
        options = {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    if "S" in axes and stored[-1] > 1:
        options["planarconfig"] = "contig"
    if metadata.resolution:
        options |= {"resolution": metadata.resolution[:2], "resolutionunit": metadata.resolution[2]}
    if tiled:
        data: Any = _tiles(array, len(outer), is_paged, is_swapped)
    else:  # plain ImageJ opens no tiles
        data = np.moveaxis(array[...], -1, -3) if is_paged else array[...]
        data = data.swapaxes(0, 1) if is_swapped else data
    kind = {"bigtiff": is_big, "imagej": dialect == "imagej", "ome": dialect == "ome"}
    with atomic_write(path) as temporary, tifffile.TiffWriter(temporary, **kind) as tiff:
        tiff.write(
            data,
            shape=stored,
            dtype=dtype,
            tile=(_TILE, _TILE) if tiled else None,
            compression="zlib",
            maxworkers=1,
            metadata={
                "axes": axes,
                **_calibration(metadata, dialect, n_planes),
                **_dialect_names(dialect, names, bands, n_planes),
            },
            extratags=tags,
            **options,
        )


def write_plain_tiff(path: Path, raster: Raster) -> None:
    """Write a TIFF without tiles, which every program opens."""
    metadata, channels = raster.header.metadata, "rgb" if raster.header.is_rgb else ""
    options: dict[str, Any] = {"palette": raster.palette, "nodata": metadata.nodata}
    write_tiff(path, raster.array, metadata, channels=channels, tiled=False, **options)


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else " " for c in name)


def _gdal_items(classes: dict[int, str], bands: list[str]) -> str:
    """Spell the names of classes and bands as GDAL does, which escapes them twice."""
    items = {f'name="CLASS_{label}"': name for label, name in classes.items()}
    items |= {f'name="DESCRIPTION" sample="{k}" role="description"': n for k, n in enumerate(bands)}
    text = "".join(
        f"<Item {key}>{html.escape(html.escape(name, False), False)}</Item>"
        for key, name in items.items()
    )
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _dialect_names(
    dialect: str, classes: dict[int, str], bands: list[str], n_planes: int
) -> dict[str, Any]:
    """Spell the names of classes and bands as ImageJ or OME does."""
    legend = "\n".join(f"class {label} = {name}" for label, name in classes.items())
    entries: dict[str, Any] = {}
    if dialect == "imagej":
        # ImageJ itself drops the labels of a compressed stack, but shows this text.
        legend += "\n".join(f"channel {k} = {name}" for k, name in enumerate(bands, 1))
        entries = {"Info": legend, "Labels": bands and bands * (n_planes // len(bands))}
    elif dialect == "ome":
        entries = {"Description": legend, "Channel": bands and {"Name": bands}}
    return {key: value for key, value in entries.items() if value}


def _outer_axes(axes: str, n: int, must_name: bool) -> str:
    """Name the axes before the rows. ImageJ and OME have only time and depth."""
    outer = axes[:-2].rjust(n, UNKNOWN)[-n:] if n else ""
    if must_name and UNKNOWN in outer:
        return "TZ"[-n:]
    return outer.replace(UNKNOWN, "Q")


def _calibration(metadata: Metadata, dialect: str, n_planes: int) -> dict[str, Any]:
    entries = dict(metadata.extras) if dialect == metadata.dialect else {}
    if dialect != "ome":
        return {key: _escaped(value) for key, value in entries.items()}
    if "PhysicalSizeX" not in entries:
        unit = "reference frame" if metadata.unit == NO_UNIT else metadata.unit
        for letter, size in metadata.sizes.items():
            entries |= {f"PhysicalSize{letter}": size, f"PhysicalSize{letter}Unit": unit}
    if "Plane" in entries:
        entries["Plane"] = {key: [value] * n_planes for key, value in entries["Plane"].items()}
    # The same result must be the same file, and tifffile would draw this at random.
    return entries | {"UUID": "00000000-0000-0000-0000-000000000000"}


def _escaped(value: Any) -> Any:
    """Spell text in ASCII, as ImageJ does."""
    if not isinstance(value, str):
        return value
    return "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in value)


def _tiles(array: Any, n_outer: int, is_paged: bool, is_swapped: bool) -> Iterator[Array]:
    height, width = array.shape[n_outer : n_outer + 2]
    places = np.ndindex(*array.shape[:n_outer])
    for place in sorted(places, key=lambda at: at[::-1] if is_swapped else at):
        for channel in range(array.shape[-1]) if is_paged else [Ellipsis]:
            for top in range(0, height, _TILE):
                rows = np.asarray(array[(*place, slice(top, top + _TILE), slice(None), channel)])
                yield from (rows[:, left : left + _TILE] for left in range(0, width, _TILE))

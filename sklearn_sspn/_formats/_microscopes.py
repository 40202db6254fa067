"""The files of microscopes: ND2 (nd2), CZI (czifile) and LIF (liffile). All are read by planes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sklearn_sspn._formats._axes import POSITION, by_planes, count_positions, named_axes, select
from sklearn_sspn._formats._header import Slices, Stored, microscope_fields
from sklearn_sspn._utils import Array, StrPath


@contextmanager
def open_nd2(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open one position of a Nikon file."""
    import nd2

    file: Any
    with nd2.ND2File(os.fspath(path)) as file:
        axes = "".join(axis if axis in "TZCYXS" else POSITION for axis in file.sizes)
        shape, n_outer = tuple(file.sizes.values()), len(axes.rstrip("CYXS"))
        loops = {loop.type: loop.parameters for loop in file.experiment}
        channels = getattr(file.metadata, "channels", None) or ()
        sizes = dict(zip("XYZ" if "Z" in axes else "XY", file.voxel_size(), strict=False))
        if channels and not channels[0].volume.axesCalibrated[0]:
            sizes = {}
        timing = loops.get("TimeLoop") or next(
            iter(getattr(loops.get("NETimeLoop"), "periods", ())), None
        )
        period = (timing.periodDiff.avg or timing.periodMs) if timing else 0
        names = [point.name or "" for point in getattr(loops.get("XYPosLoop"), "points", ())]
        if len(names) != (n_positions := count_positions(axes, shape)):
            names = [""] * n_positions

        def plane(place: tuple[int, ...]) -> Array:
            number = np.ravel_multi_index(place, shape[:n_outer]) if place else 0
            return np.asarray(file.read_frame(int(number)))

        read, fields = by_planes(shape, n_outer, plane), microscope_fields(sizes, period / 1000)
        titles = [channel.channel.name for channel in channels]
        yield named_axes(axes, shape, read, fields, titles, names, series or 0)


@contextmanager
def open_czi(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open one scene of a Zeiss file. A mosaic's tiles are laid out, with no data between them."""
    import czifile

    with czifile.CziFile(os.fspath(path)) as file:
        root = ElementTree.fromstring(file.metadata())
        # Scenes, views and the like are separate images. The other levels of a pyramid are left.
        scenes = defaultdict(list)
        for tile in file.filtered_subblock_directory:
            if math.prod(tile.stored_shape) >= math.prod(tile.shape):
                at = dict(zip(tile.axes, tile.start, strict=True))
                key = (at.get("S", 0), *(at[axis] for axis in sorted(at) if axis not in "STZCYX0"))
                scenes[key].append(tile)
        if not (keys := sorted(scenes)):
            raise ValueError("it holds no image at full resolution; export it as OME-TIFF")
        tiles = scenes[keys[series or 0]]
        if any(tile.compression not in (0, 4) for tile in tiles):
            raise ValueError(
                "czifile cannot decode its compression; in ZEN, save it uncompressed or as JPEG "
                "XR, or export it as OME-TIFF"
            )
        yield _czi_scene(tiles, root, [key[0] for key in keys])


def _czi_scene(tiles: list[Any], root: ElementTree.Element, scenes: list[int]) -> Stored:
    czi_axes = tiles[0].axes
    axes = "".join(
        axis if axis in "TZCYX" else "S" if axis == "0" else POSITION for axis in czi_axes
    )
    starts = np.array([tile.start for tile in tiles])
    starts -= starts.min(axis=0)
    stops = starts + [tile.shape for tile in tiles]
    shape = tuple(stops.max(axis=0).tolist())

    def paste(window: Slices, has_pixels: bool = True) -> Array:
        spans = [np.arange(n)[part] for n, part in zip(shape, window, strict=True)]
        dtype = np.result_type(*{np.dtype(tile.dtype).base for tile in tiles})
        array = np.zeros([len(span) for span in spans], dtype if has_pixels else bool)
        lows, highs = (
            np.transpose([span.searchsorted(end) for span, end in zip(spans, ends.T, strict=True)])
            for ends in (starts, stops)
        )
        for i in np.flatnonzero((lows < highs).all(axis=1)):
            target = tuple(map(slice, lows[i], highs[i]))
            within = (s[t] - start for s, t, start in zip(spans, target, starts[i], strict=True))
            array[target] = tiles[i].data_segment().data()[np.ix_(*within)] if has_pixels else True
        return array

    def read_valid(window: Slices) -> Array:
        kept, _, read = select(axes, shape, lambda part: paste(part, False), 0)
        parts = iter(window)
        covered = read(tuple(slice(None) if axis in "CS" else next(parts) for axis in kept))
        return np.asarray(covered.any(tuple(i for i, axis in enumerate(kept) if axis in "CS")))

    described = root.find(".//Information/Image/Dimensions")
    described = ElementTree.Element("") if described is None else described
    sizes = {
        item.get("Id", ""): float(item.findtext("Value") or 0) * 1e6
        for item in root.iterfind(".//Scaling/Items/Distance")
    }
    offsets = (described.findtext("T/Positions/List/Offsets") or "").split()
    step = float(described.findtext("T/Positions/Interval/Increment") or 0)
    step = step or (float(offsets[1]) - float(offsets[0]) if offsets[1:] else 0)
    titles = [channel.get("Name") for channel in described.iterfind("Channels/Channel")]
    names = {int(s.get("Index", 0)): s.get("Name", "") for s in described.iter("Scene")}
    series = [names.get(scene, "") for scene in scenes]
    stored = named_axes(axes, shape, paste, microscope_fields(sizes, step), titles, series)
    is_mosaic = starts[:, [czi_axes.index("Y"), czi_axes.index("X")]].any()
    return replace(stored, read_valid=read_valid if is_mosaic else None)


@contextmanager
def open_lif(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open one image of a Leica file, or one tile of a scan. Wavelengths are channels."""
    import liffile

    with liffile.LifFile(os.fspath(path)) as file:
        found: list[tuple[str, Any, str, int]] = []
        for one in file.images:
            if not one.is_flim and len(one.sizes.keys() - {"S", "C"}) > 1:
                firsts = ("C" if name in "λΛ" else name[0] for name in one.sizes)
                axes = "".join(axis if axis in "TZCYXS" else POSITION for axis in firsts)
                n = count_positions(axes, one.shape)
                found += [(one.path + f"_{i + 1}" * (n > 1), one, axes, i) for i in range(n)]
        if not found:
            raise ValueError("it holds no images")
        _, image, axes, position = found[series or 0]
        n_outer = len(axes.removesuffix("S")) - 2
        steps = {name: float(at[1] - at[0]) for name, at in image.coords.items() if len(at) > 1}
        sizes = {letter: steps[letter] * 1e6 for letter in "XYZ" if letter in steps}
        if "Y" not in axes and "Z" in axes:  # a vertical section
            axes, sizes["Y"] = axes.replace("Z", "Y"), sizes.pop("Z", math.nan)
        read = by_planes(
            image.shape, n_outer, lambda at: image.frame(**dict(zip(image.dims, at, strict=False)))
        )
        channels = image.xml_element.iterfind("Data/Image/ImageDescription/Channels/*")
        titles = [_dye(channel) or channel.get("LUTName") for channel in channels]
        titles = titles if len(set(titles)) == len(titles) else []
        fields, names = microscope_fields(sizes, steps.get("T", 0)), [name for name, *_ in found]
        yield named_axes(axes, image.shape, read, fields, titles, names, position)


def _dye(channel: ElementTree.Element) -> str:
    return (channel.findtext("ChannelProperty[Key='DyeName']/Value") or "").removeprefix("Leica/")

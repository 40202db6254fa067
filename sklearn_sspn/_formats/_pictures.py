"""PNG, JPEG, BMP, GIF, WebP and PNM files, through Pillow."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from sklearn_sspn._formats._header import Header, Metadata, Raster, Slices, Stored
from sklearn_sspn._utils import Array, StrPath, atomic_write

# Pillow knows many more, some of which start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
_EXIF_CHUNKS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")


@contextmanager
def open_picture(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a picture. A mask gives its stored numbers, and its transparency is left to the set."""
    image: Any
    with Image.open(path, formats=_FORMATS) as image:
        # The further frames of a camera's JPEG are previews and depth maps.
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("it is an animation; save a stack as a multi-page TIFF")
        packing = image.tile[0][3] if image.tile else None
        has_channels = len(image.getbands()) > 1
        is_deep = image.format == "PNG" and has_channels and str(packing).endswith(";16B")
        # Pillow stretches a PNM's numbers from 0..maximum to the range of their type.
        maximum = packing[-1] if image.format == "PPM" and isinstance(packing, tuple) else None
        if maximum and maximum > 255 and has_channels:
            raise ValueError("16-bit colour PNM is not supported; save it as PNG or TIFF")

        def read(window: Slices) -> Array:
            array = _read_deep_png(path) if is_deep else _decode(image)
            if maximum and (as_mask or maximum > 255) and image.mode in ("L", "I"):
                array = np.rint(array * (maximum / np.iinfo(array.dtype).max)).astype(array.dtype)
            return array[window]

        def read_valid(window: Slices) -> Array:
            return np.array(image.convert("RGBA").getchannel("A"))[window] > 0

        palette = None
        if image.mode == "P":
            colors = np.array(image.getpalette("RGB"), np.uint8).reshape(-1, 3)
            palette = np.pad(colors, ((0, 256 - len(colors)), (0, 0)))
        has_key = "transparency" in image.info and not (as_mask or is_deep)
        header = Header(image.size[::-1], Metadata(), has_channels, has_channels)
        yield Stored(
            replace(header, orientation=_orientation(image, path), is_bilevel=image.mode == "1"),
            "YXS" if has_channels else "YX",
            read,
            read_valid if has_key and image.mode in ("P", "L", "RGB") else None,
            palette=palette,
            has_alpha=image.mode in ("LA", "RGBA"),
            lossy=image.format in ("JPEG", "MPO"),
        )


def write_picture(pillow_format: str, path: Path, raster: Raster) -> None:
    """Write a flat picture. Booleans are stored in one bit."""
    image = Image.fromarray(raster.array)
    if raster.palette is not None:
        image.putpalette(raster.palette.tobytes())
    with atomic_write(path) as temporary:
        # Optimising a GIF renumbers its palette.
        image.save(temporary, pillow_format, optimize=False)


def _decode(image: Image.Image) -> Array:
    if image.mode == "I":  # how Pillow may widen 16 bits
        return np.array(image).astype(np.uint16)
    plain = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "PA": "RGB"}.get(image.mode)
    return np.array(image.convert(plain) if plain else image)


def _read_deep_png(path: StrPath) -> Array:
    """Read 16-bit samples of several channels, which Pillow would cut to 8 bits."""
    from imagecodecs import png_decode

    return np.asarray(png_decode(Path(path).read_bytes()))


def _orientation(image: Image.Image, path: StrPath) -> int:
    # Pillow would decode a whole PNG, in case such a chunk follows the pixels.
    if image.format == "PNG" and not any(map(Path(path).read_bytes().__contains__, _EXIF_CHUNKS)):
        return 1
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # viewers also show a picture whose EXIF is damaged
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1

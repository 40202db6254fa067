"""From a TIFF's colour space to RGB, which tifffile leaves to its callers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC

from sklearn_sspn._utils import Array

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
# Bradford's adaptation of XYZ, from the white of TIFF's Lab to that of sRGB.
_D50_TO_D65 = [
    [0.9555766, -0.0230393, 0.0631636],
    [-0.0282895, 1.0099416, 0.0210077],
    [0.0122982, -0.0204830, 1.3299098],
]


def is_lossy(page: Any) -> bool:
    """Tell whether a page is compressed as a JPEG."""
    return page.compression in _JPEG


def rgb_converter(page: Any) -> Callable[[Array], Array] | None:
    """Return what turns a page's decoded samples, channels last, into RGB and any extra ones."""
    n_colors = page.samplesperpixel - len(page.extrasamples)
    is_decoded_as_rgb = is_lossy(page) and page.planarconfig == 1 and not page.extrasamples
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

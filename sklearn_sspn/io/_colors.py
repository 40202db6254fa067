"""Colours packed into single integers, 0xRRGGBB, so that they can be counted and sorted."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from sklearn_sspn._utils import Array

TRANSPARENT = -1
GREY = 0x010101  # times a grey level gives its colour


def pack(rgb: ArrayLike) -> Array:
    """Pack the last axis of 8-bit RGB."""
    red, green, blue = np.moveaxis(np.asarray(rgb), -1, 0)
    packed: Array = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return packed


def unpack(colors: ArrayLike) -> Array:
    """Return RGB along a new last axis; transparent is far from every colour."""
    packed = np.asarray(colors, np.int32)[..., None]
    rgb = packed >> np.array([16, 8, 0], np.int32) & 255
    return np.where(packed == TRANSPARENT, -255, rgb).astype(np.int16)


def distance(first: ArrayLike, second: ArrayLike) -> Array:
    """Return the largest difference in any channel, with broadcasting."""
    largest: Array = np.abs(unpack(first) - unpack(second)).max(axis=-1)
    return largest


def to_text(color: int) -> str:
    """Spell a colour as matplotlib does."""
    return "none" if color == TRANSPARENT else f"#{color:06x}"


def from_text(text: str) -> int:
    """Read a CSS colour."""
    if text.lower() in ("none", "transparent"):
        return TRANSPARENT
    return int(pack(ImageColor.getrgb(text)[:3]))

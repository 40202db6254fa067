"""Paint a label mask with tinted photographs of textures."""

import colorsys
from functools import cache
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.datasets._scene_fields import smooth_field

# These three come in scikit-image's wheel, so they need no download.
_TEXTURES = ("gravel", "grass", "brick")
# In an order that suits the default grammar: sky, grass, water, boat, cow, sheep.
_COLOURS = (
    (0.50, 0.64, 0.78),
    (0.36, 0.56, 0.30),
    (0.26, 0.44, 0.60),
    (0.70, 0.36, 0.34),
    (0.44, 0.32, 0.22),
    (0.72, 0.70, 0.60),
    (0.56, 0.36, 0.66),
    (0.74, 0.62, 0.24),
)
_TEXTURE_CONTRAST = 0.08
_LIGHTING = 0.07
_LOOK_ALIKE_TINT = 0.025
_BLOTCH_SIZE = 10.0


class Look(NamedTuple):
    """How a class is painted."""

    colour: Array
    texture: str


def choose_looks(n_classes: int, look_alike: list[list[int]]) -> list[Look]:
    """Give each class its own look, then make the members of each group resemble its first."""
    looks = [Look(_colour(i), _TEXTURES[i % len(_TEXTURES)]) for i in range(n_classes)]
    for first, *others in look_alike:
        for rank, member in enumerate(others):
            tint = np.cos(2 * np.pi * (rank / len(others) + np.arange(3) / 3))
            looks[member] = Look(
                looks[first].colour + _LOOK_ALIKE_TINT * tint, looks[first].texture
            )
    return looks


def paint(layout: Array, looks: list[Look], noise: float, rng: np.random.Generator) -> Array:
    """Make the 8-bit RGB image of a mask of positions in ``looks``."""
    shade = 1 + _LIGHTING * smooth_field(layout.shape, max(layout.shape) / 2, rng)
    for position in np.unique(layout):
        pixels = np.nonzero(layout == position)
        shade[pixels] *= 1 + _TEXTURE_CONTRAST * _crop(looks[position].texture, pixels, rng)
    colours = np.array([look.colour for look in looks], dtype=np.float32)
    # Filters average grain away; it takes blotches to leave mistakes for a grammar to correct.
    grain = rng.standard_normal((*layout.shape, 3), dtype=np.float32)
    blotches = np.stack([smooth_field(layout.shape, _BLOTCH_SIZE, rng) for _ in range(3)], axis=-1)
    image = colours[layout] * shade[..., None] + noise * (0.5 * grain + 0.75**0.5 * blotches)
    result: Array = np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)
    return result


def _colour(position: int) -> Array:
    if position < len(_COLOURS):
        return np.array(_COLOURS[position])
    # Irrational steps never repeat, and spread any number of classes evenly.
    hue, saturation, value = position * np.array([0.618034, 0.414214, 0.732051]) % 1
    return np.array(colorsys.hsv_to_rgb(hue, 0.4 + 0.55 * saturation, 0.3 + 0.6 * value))


def _crop(name: str, pixels: tuple[Array, ...], rng: np.random.Generator) -> Array:
    """Read a texture at a random offset, which drifts from each slice of a volume to the next."""
    texture = _texture(name)
    top, left = rng.integers(len(texture), size=2)
    drift = pixels[0] if len(pixels) == 3 else 0
    rows, columns = pixels[-2] + top + drift, pixels[-1] + left + drift
    crop: Array = texture[rows % texture.shape[0], columns % texture.shape[1]]
    return crop


@cache
def _texture(name: str) -> Array:
    """Load a texture at half size, standardised, and mirrored so that it tiles without seams."""
    from skimage import data, transform

    texture = transform.downscale_local_mean(getattr(data, name)(), 2)
    texture = (texture - texture.mean()) / texture.std()
    return np.pad(texture, [(0, side) for side in texture.shape], mode="symmetric")

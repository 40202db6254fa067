"""The numbers that give a classifier's weights their meaning.

A fitted transformer carries its own, and a saved model stores them, so the defaults may change.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FilterSettings:
    """The filter bank. Sides and sigmas are in the finest pixels, before ``scale``.

    Attributes
    ----------
    sigmas, minor_sigmas
        The narrow filters of the strongest colour, the finest first, and those of the others.
    n_textured
        How many colours get edges and ridges.
    truncate
        Blurs reach this many sigmas.
    near_side, near_sigmas
        The blocks over which colours and textures are averaged, and the blurs of those.
    far_side, far_sigmas
        The same for the wider surroundings.
    variation_sigmas, n_varying
        Over what widths variation is measured, and of how many colours and textures.
    texton_sigma, n_textons
        Over what width the typical textures are counted, and how many there are at most.
    gap_reach
        How far the image is mirrored into its pixels without data.
    colour_limit
        Decorrelated colours are clipped to this magnitude.
    texture_floor, variance_floor, share_floor
        Added before the logarithm of a texture, and the roots of a variance and a texton's share.
    """

    sigmas: tuple[float, ...]
    minor_sigmas: tuple[float, ...]
    n_textured: int
    truncate: float
    near_side: int
    near_sigmas: tuple[float, ...]
    far_side: int
    far_sigmas: tuple[float, ...]
    variation_sigmas: tuple[float, ...]
    n_varying: int
    texton_sigma: float
    n_textons: int
    gap_reach: float
    colour_limit: float
    texture_floor: float
    variance_floor: float
    share_floor: float


# What a new fit uses.
FILTERS = FilterSettings(
    sigmas=(0.7, 1.6, 3.2),
    minor_sigmas=(1.6,),
    n_textured=4,
    truncate=3.0,
    near_side=4,
    near_sigmas=(0, 4, 12),
    far_side=8,
    far_sigmas=(32, 64),
    variation_sigmas=(8, 24),
    n_varying=6,
    texton_sigma=24,
    n_textons=24,
    gap_reach=16,
    colour_limit=1e6,
    texture_floor=0.01,
    variance_floor=1e-3,
    share_floor=1e-4,
)
# The patches at the rim of a backbone's tile, which give context only.
TILE_OVERLAP = 3

"""How bright images are: measure that, even it out, and notice when it has changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Message, Option

# Levels are measured on about this many pixels, found among at most so many places.
_SAMPLE, _MOST_PLACES = 2**14, 2**18
# The shares of the values that the range and the middle leave out at either end. The range ignores
# a few hot pixels, and yet hardly depends on how much of the image is bright. The middle is a mean,
# since a median would jump between two classes of about equal area.
_TAILS = (0.002, 0.2)
# An image's spread is suspect this far outside those of the training images, as a ratio.
_GAIN_MARGIN = 1.4
# The same for a shift of both ends of its range, as a share of the typical spread.
_OFFSET_MARGIN = 0.1


def measure_levels(
    image: Array, valid: Array | None = None, tails: Sequence[float] = _TAILS
) -> Array | None:
    """Return each channel's low end, middle, high end and noise: (4, n_channels).

    The noise is the mean step between neighbouring pixels. An image without data gives None.
    """
    n_pixels = math.prod(image.shape[:-1])
    n_valid = n_pixels if valid is None else int(np.count_nonzero(valid))
    places = sample_places(n_pixels, n_valid)
    if valid is not None:
        places = places[valid.ravel()[places]]
        # A sliver of data may lie between all the places.
        places = places if len(places) else np.flatnonzero(valid)[:_SAMPLE]
    return levels_of(sample_at(image, valid, places), tails)


def sample_places(n_pixels: int, n_valid: int) -> Array:
    """Return the pixels to measure, in C order. Those for more `n_valid` are among them.

    They do not depend on where the data are, so the windows of an image can each give their own.
    """
    count = min(_SAMPLE * n_pixels // max(n_valid, 1), _MOST_PLACES)
    if count >= n_pixels:
        return np.arange(n_pixels)
    # Multiples of the golden ratio cover the image evenly, and never in step with a pattern.
    return np.sort((np.arange(count) * 0.6180339887498949 % 1 * n_pixels).astype(np.intp))


def sample_at(image: Array, valid: Array | None, places: Array) -> Array:
    """Return the pixels at some places in C order, and the next of each: (2, n, n_channels)."""
    pixels = image.reshape(-1, image.shape[-1])
    following = np.minimum(places + 1, len(pixels) - 1)
    if valid is not None:
        following = np.where(valid.ravel()[following], following, places)
    return pixels.take([places, following], axis=0)


def levels_of(sample: Array, tails: Sequence[float] = _TAILS) -> Array | None:
    """Do as `measure_levels`, given the result of `sample_at`."""
    if not sample.size:
        return None
    values = sample[0].T.astype(float, order="C")
    noise = np.abs(values - sample[1].T).mean(axis=1)
    values.sort(axis=1)
    last = values.shape[1] - 1
    outer, inner = (round(share * last) for share in tails)
    middle = values[:, inner : last - inner + 1].mean(axis=1)
    return np.array([values[:, outer], middle, values[:, last - outer], noise])


@dataclass(frozen=True)
class Exposure:
    """The levels of the training images, and whether each image is brought to their mean.

    Attributes
    ----------
    levels : ndarray of shape (n_images, 4, n_channels)
        As `measure_levels` gives them, with `tails`.
    """

    levels: Array
    normalize: bool = False
    tails: Sequence[float] = _TAILS
    slack: float | None = None

    def measure(self, image: Array, valid: Array | None) -> Array | None:
        """Return the levels of an image."""
        return measure_levels(image, valid, self.tails)

    def correction(self, levels: Array | None) -> tuple[Array, Array]:
        """Return the gain and the offset per channel that an image with these levels gets."""
        typical = self.levels.mean(axis=0)
        if levels is None or not self.normalize:
            return np.ones_like(typical[0]), np.zeros_like(typical[0])
        spread, wanted = self._spread(levels), typical[2] - typical[0]
        gain = np.divide(wanted, spread, out=np.ones_like(spread), where=spread * wanted > 0)
        return gain, typical[1] - gain * levels[1]

    def apply(self, image: Array, levels: Array | None) -> Array:
        """Return the image as the features are to see it."""
        if levels is None or not self.normalize:
            return image
        gain, offset = self.correction(levels)
        return rescale(image, gain, offset)

    def warning(self, levels: Array | None, name: str) -> str | None:
        """Describe an image that is not normalised, and whose exposure no training image had."""
        if levels is None or self.normalize or not (levels[2] > levels[0]).any():
            return None
        spreads = (self.levels[:, 2] - self.levels[:, 0]).mean(axis=1)
        spread, ends = self._spread(levels).mean(), self.levels[:, [0, 2]].mean(axis=2)
        low, high = both = levels[[0, 2]].mean(axis=1)
        margin = _OFFSET_MARGIN * spreads.mean()
        if not spreads.min() / _GAIN_MARGIN <= spread <= spreads.max() * _GAIN_MARGIN:
            change = "another exposure"
        elif (both > ends.max(axis=0) + margin).all() or (both < ends.min(axis=0) - margin).all():
            change = "an offset"
        else:
            return None
        usual = ends.mean(axis=0)
        return Message(
            f"{name} seems to have {change}: its values are in the range {low:.4g} to {high:.4g}, "
            f"against about {usual[0]:.4g} to {usual[1]:.4g} in fit. The result may be poor. "
            "Scale it to match, add such an image to the training set, or fit with ",
            Option("normalize='image'", "--normalize image"),
            ".",
        )

    def _spread(self, levels: Array) -> Array:
        """Return the range of each channel, but no less than its noise implies.

        Otherwise the noise of an empty image would be magnified into objects.
        """
        spreads, noises = self.levels[:, 2] - self.levels[:, 0], self.levels[:, 3]
        ratios = np.divide(spreads, noises, out=np.zeros_like(spreads), where=noises > 0)
        spread: Array = np.maximum(levels[2] - levels[0], 0.8 * ratios.min(axis=0) * levels[3])
        return spread


def rescale(image: Array, gain: Array, offset: Array) -> Array:
    """Return ``image * gain + offset`` per channel, as floats that are wide enough for it."""
    dtype = np.result_type(image.dtype, np.float32)
    # Whole rows at a time are several times faster than broadcasting over a few channels.
    rows = image.reshape(*image.shape[:-2], -1)
    result: Array = rows * np.tile(gain.astype(dtype), image.shape[-2])
    result += np.tile(offset.astype(dtype), image.shape[-2])
    return result.reshape(image.shape)

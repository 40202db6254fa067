"""How bright images are: measure that, even it out, and notice when it has changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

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
# Both margins are at least this many standard deviations among the training images.
_DEVIATIONS = 1.0
# Outliers are at most this share of the values, unless they are all equal, and lie beyond a gap of
# this share of the others' range. Saved models rely on both numbers.
_FEW, _GAP = 0.05, 0.25
# Outliers are clipped and reported if they widen the range by this factor.
_OUTLYING = 2.0
# See `Exposure.slack`. An image whose middle lies twice as far out is reported.
_SLACK = 0.1
_TINY = 1e-100


def measure_levels(
    image: Array, valid: Array | None = None, tails: Sequence[float] = _TAILS
) -> Array | None:
    """Return each channel's low end, middle, high end and noise: (2, 4, n_channels).

    They are given for all values, and then without any outliers. The noise is the mean step between
    neighbouring pixels. An image without data gives None.
    """
    n_pixels = math.prod(image.shape[:-1])
    n_valid = n_pixels if valid is None else int(np.count_nonzero(valid))
    places = sample_places(n_pixels, n_valid)
    if valid is not None:
        places = places[valid.ravel()[places]]
        # A sliver of data may lie between all the places.
        places = places if len(places) else np.flatnonzero(valid)[:_SAMPLE]
    return levels_of(sample_at(image, valid, places), tails)


@lru_cache(maxsize=4)
def sample_places(n_pixels: int, n_valid: int) -> Array:
    """Return the pixels to measure, in C order. Those for more `n_valid` are among them.

    They do not depend on where the data are, so the windows of an image can each give their own.
    The result is shared, and must not be changed.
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
    steps = np.abs(values - sample[1].T)
    ordered = np.sort(values, axis=1)
    levels = np.array([_levels(ordered, steps, tails)] * 2)
    for channel, own in enumerate(ordered):
        first, stop = _inliers(own, tails[0])
        if stop - first < len(own):
            pairs = sample[..., channel]
            is_kept = ((own[first] <= pairs) & (pairs <= own[stop - 1])).all(axis=0)
            if is_kept.any():
                levels[1, :, channel] = _levels(own[first:stop], steps[channel, is_kept], tails)
    return levels


def _levels(ordered: Array, steps: Array, tails: Sequence[float]) -> Array:
    last = ordered.shape[-1] - 1
    outer, inner = (round(share * last) for share in tails)
    middle = ordered[..., inner : last - inner + 1].mean(axis=-1)
    return np.array([ordered[..., outer], middle, ordered[..., last - outer], steps.mean(axis=-1)])


def _inliers(ordered: Array, tail: float) -> tuple[int, int]:
    """Return where sorted values start and stop, without those that a wide gap sets apart.

    Those must be few, as in a speck of dust, or all the same, as where there are no data.
    """
    n, ends = len(ordered), [0, len(ordered)]
    outer, few = round(tail * (n - 1)), int(_FEW * n)
    gaps = np.diff(ordered)
    n_equal = (
        np.searchsorted(ordered, ordered[0], "right"),
        n - np.searchsorted(ordered, ordered[-1]),
    )
    reach = [max(few, int(count)) if count < n else 0 for count in n_equal]
    widest = [0.0, 0.0]
    for side, inwards in enumerate((gaps, gaps[::-1])):
        # Gaps within the tails do not matter.
        if len(candidates := inwards[outer : reach[side]]):
            count = outer + int(candidates.argmax()) + 1
            ends[side], widest[side] = (n - count if side else count), float(candidates.max())
    if ends[1] - ends[0] <= few:
        return 0, n
    kept = ordered[ends[0] : ends[1]]
    trim = round(tail * (len(kept) - 1))
    least = _GAP * (kept[-1 - trim] - kept[trim])
    return ends[0] * (widest[0] > least), ends[1] if widest[1] > least else n


@dataclass(frozen=True)
class Exposure:
    """The levels of the training images, and whether each image is brought to their mean.

    Attributes
    ----------
    levels : ndarray of shape (n_images, 4, n_channels)
        One of the two sets of levels that `measure_levels` gives, with `tails`.
    slack : float or None
        How much further up or down its range than in fit an image's middle may lie, as a share of
        the range. None sets no such bound, and leaves no outliers out, as in earlier releases.
    """

    levels: Array
    normalize: bool = False
    tails: Sequence[float] = _TAILS
    slack: float | None = None

    @classmethod
    def fit(cls, measured: Array, normalize: bool) -> "Exposure":
        """Keep the levels of each training image, without outliers that the others do not have."""
        levels = measured[:, 0].copy()
        for i in range(len(levels) if len(levels) > 1 else 0):
            levels[i] = cls(np.delete(measured[:, 0], i, axis=0))._likelier(measured[i])
        return cls(levels, normalize, slack=_SLACK)

    def measure(self, image: Array, valid: Array | None) -> Array | None:
        """Return the levels of an image."""
        return measure_levels(image, valid, self.tails)

    def correction(self, measured: Array | None) -> tuple[Array, Array]:
        """Return the gain and the offset per channel that an image with these levels gets."""
        typical = self.levels.mean(axis=0)
        if measured is None or not self.normalize:
            return np.ones_like(typical[0]), np.zeros_like(typical[0])
        levels = measured[0] if self.slack is None else self._likelier(measured)
        middle, spread, wanted = levels[1], self._spread(levels), typical[2] - typical[0]
        target = typical[1]
        if self.slack is not None:
            # The objects of a crowded image must not be taken for its ground. The correction sets
            # in gradually, so that similar images get similar results.
            excess = self._excess(levels)
            middle = middle - spread * excess * (np.abs(excess) / self.slack - 1).clip(0, 1)
            # Nor must the ground of an empty image be moved towards the objects' brightness. It is
            # placed as in the training image that one class dominates most.
            shares = self._shares
            share = np.take_along_axis(shares, np.abs(shares - 0.5).argmax(axis=0)[None], 0)[0]
            lack = _contrast(self.levels).min(axis=0) / (_contrast(levels) + _TINY)
            emptiness = ((lack - 1) / (_GAIN_MARGIN - 1)).clip(0, 1)
            target = target + emptiness * (typical[0] + share * wanted - target)
        gain = np.divide(wanted, spread, out=np.ones_like(spread), where=spread * wanted > 0)
        return gain, target - gain * middle

    def apply(self, image: Array, measured: Array | None) -> Array:
        """Return the image as the features are to see it."""
        if measured is None:
            return image
        image = self.clipped(image, measured)
        return rescale(image, *self.correction(measured)) if self.normalize else image

    def clips(self, measured: Array | None) -> bool:
        """Tell whether an image with these levels has outliers that are to be clipped."""
        if measured is None or self.slack is None:
            return False
        return bool(self._has_outliers(measured).any())

    def clipped(self, image: Array, measured: Array | None) -> Array:
        """Clip any outliers, which would spread through wide filters and flatten the contrast."""
        if measured is None or not self.clips(measured):
            return image
        low, _, high, _ = measured[1]
        ends = low - _GAP * (high - low), high + _GAP * (high - low)
        return image.clip(*np.where(self._has_outliers(measured), ends, [[-np.inf], [np.inf]]))

    def dimmed(self, image: Array, measured: Array | None, rng: np.random.Generator) -> Array:
        """Return a normalised image as it would be if a brighter one of fit had set the range."""
        if measured is None or not self.normalize:
            return image
        ranges = _range(self.levels).mean(axis=1)
        own = _range(self._likelier(measured)).mean()
        gain = own / rng.choice(ranges[ranges >= np.median(ranges)] + _TINY)
        if gain > 1 / _GAIN_MARGIN:
            return image
        middle = self.levels[:, 1].mean(axis=0)
        return rescale(image, np.full_like(middle, gain), (1 - gain) * middle)

    def warning(self, measured: Array | None, name: str) -> str | None:
        """Describe an image whose values are unlike those of fit in a way that is not undone."""
        if measured is None or not (measured[0, 2] > measured[0, 0]).any():
            return None
        levels = self._likelier(measured)
        if (has_outliers := self._has_outliers(measured)).any():
            k = int(has_outliers.argmax())
            whole, rest = measured[:, [0, 2], k]
            return Message(
                f"{name} has some values far from all the others: "
                f"{f'channel {k}' if len(has_outliers) > 1 else 'it'} runs from {whole[0]:.4g} to "
                f"{whole[1]:.4g}, and without them from {rest[0]:.4g} to {rest[1]:.4g}. The result "
                "may be poor near them. "
                "Mask any dust. If they mark missing data, give their value as ",
                Option("nodata", "--nodata"),
                ".",
            )
        return self._content_warning(levels, name) if self.normalize else self._shift(levels, name)

    def _content_warning(self, levels: Array, name: str) -> str | None:
        """Describe an image whose content misleads the measurement of its exposure."""
        contrast, seen = _contrast(levels).mean(), _contrast(self.levels).mean(axis=1)
        excess = self._excess(levels).mean()
        if abs(excess) > 2 * _SLACK:
            cause = f"far more of it is {'bright' if excess > 0 else 'dark'} than of any"
        elif contrast > _OUTLYING * _widened(seen)[1]:
            cause = "its extreme values, which may be dust, stand out far more than those of any"
        elif contrast < _widened(seen)[0]:
            cause = "it may be empty or full, since it has far less contrast than any"
        else:
            return None
        return Message(
            f"The exposure of {name} may be misjudged: {cause} image in fit. Objects may be lost. "
            "Add such an image to the training set, or fit with ",
            Option("normalize=None", "--normalize none"),
            ".",
        )

    def _shift(self, levels: Array, name: str) -> str | None:
        """Describe an image whose exposure no training image had."""
        spreads, ends = _range(self.levels).mean(axis=1), self.levels[:, [0, 2]].mean(axis=2)
        low, high = both = levels[[0, 2]].mean(axis=1)
        margin = np.maximum(_OFFSET_MARGIN * spreads.mean(), _DEVIATIONS * ends.std(axis=0))
        least, greatest = _widened(spreads)
        if not least <= self._spread(levels).mean() <= greatest:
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

    def _has_outliers(self, measured: Array) -> Array:
        """Tell for each channel whether values that are left out lie far from the others."""
        has: Array = _range(measured[0]) > _OUTLYING * _range(self._likelier(measured))
        return has

    def _likelier(self, measured: Array) -> Array:
        """Return the levels without outliers, unless the contrast is more like fit's with them.

        A few objects on an even ground are outliers too, but without them only noise is left.
        """
        seen, own = (np.log(_contrast(x) + _TINY) for x in (self.levels, measured))
        distances = np.abs(own - own.clip(seen.min(axis=0), seen.max(axis=0)))
        chosen: Array = np.where(distances[1] <= distances[0], measured[1], measured[0])
        return chosen

    @property
    def _shares(self) -> Array:
        """How far up its range the middle of each training image lies."""
        shares: Array = (self.levels[:, 1] - self.levels[:, 0]) / (_range(self.levels) + _TINY)
        return shares

    def _excess(self, levels: Array) -> Array:
        """Return how much further up its range than in fit the middle lies, as a share of it."""
        shares = self._shares
        below, above = np.diff(levels[:3], axis=0) / (self._spread(levels) + _TINY)
        up, down = below - shares.max(axis=0), above - (1 - shares.min(axis=0))
        excess: Array = np.maximum(up, 0) - np.maximum(down, 0)
        return excess

    def _spread(self, levels: Array) -> Array:
        """Return the range of each channel, but no less than its noise implies.

        Otherwise the noise of an empty image would be magnified into objects.
        """
        least = 0.8 * _contrast(self.levels).min(axis=0) * levels[3]
        spread: Array = np.maximum(_range(levels), least)
        return spread


def _range(levels: Array) -> Array:
    spread: Array = levels[..., 2, :] - levels[..., 0, :]
    return spread


def _contrast(levels: Array) -> Array:
    """Return the range in units of the noise, which no change of exposure alters."""
    spread, noise = _range(levels), levels[..., 3, :]
    ratio: Array = np.divide(spread, noise, out=np.zeros_like(spread), where=noise > 0)
    return ratio


def _widened(seen: Array) -> tuple[float, float]:
    """Return the bounds for a positive quantity. The more it varied in fit, the wider they are."""
    margin = max(
        _GAIN_MARGIN, np.exp(_DEVIATIONS * np.log(seen[seen > 0]).std()) if seen.any() else 0
    )
    return seen.min() / margin, seen.max() * margin


def rescale(image: Array, gain: Array, offset: Array) -> Array:
    """Return ``image * gain + offset`` per channel, as floats that are wide enough for it."""
    dtype = np.result_type(image.dtype, np.float32)
    # Whole rows at a time are several times faster than broadcasting over a few channels.
    rows = image.reshape(*image.shape[:-2], -1)
    result: Array = rows * np.tile(gain.astype(dtype), image.shape[-2])
    result += np.tile(offset.astype(dtype), image.shape[-2])
    return result.reshape(image.shape)

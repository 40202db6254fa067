"""How much the exposure varies within a training set, which bounds how far it is augmented."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._pixel_model._data import Example, TrainingSet
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._pixel_model._views import Jitter
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import spread_over

_N_IMAGES = 64
_N_PIXELS = 4000
# The jitter is this share of the variation that is found, up to a limit, in whole steps. With
# steps, a new scribble seldom changes the copies whose features are cached.
_SHARE, _LIMIT, _STEP = 1.25, 0.25, 0.05


@dataclass(frozen=True)
class Variation:
    """Statistics of some training images.

    Attributes
    ----------
    levels, moments : ndarray of shape (n_images, 4, n_channels) and (n_images, 2, n_channels)
        Each image's levels, and its mean and variance.
    medians, owners : ndarray of shape (n_pieces, n_classes, n_channels) and (n_pieces,)
        The median of each class in each piece, NaN if it has too few pixels; and the piece's image.
    """

    levels: Array
    moments: Array
    medians: Array
    owners: Array

    @classmethod
    def survey(cls, data: TrainingSet) -> "Variation":
        """Read some of the labelled images."""
        labelled = data.labelled
        chosen = [labelled[i] for i in spread_over(len(labelled), _N_IMAGES)]
        levels, moments, medians = zip(*data.map(_survey, None, None, chosen), strict=True)
        owners = np.repeat(np.arange(len(chosen)), [len(own) for own in medians])
        return cls(np.array(levels), np.array(moments), np.concatenate(medians), owners)

    def jitter(self, exposure: Exposure) -> Jitter:
        """Find how far to vary the exposure.

        A change of exposure moves every class, so the steadiest class bounds it. Calibrated values,
        such as CT numbers and reflectances, have a steady class, and are left as they are.
        """
        gains, offsets = np.array([exposure.correction(own) for own in self.levels]).swapaxes(0, 1)
        means = self.moments[:, 0] * gains + offsets
        spread = np.sqrt((self.moments[:, 1] * gains**2).mean(axis=0) + means.var(axis=0))
        medians = self.medians * gains[self.owners, None] + offsets[self.owners, None]
        counts = np.isfinite(medians[..., 0]).sum(axis=0)
        common = counts >= max(2, counts.max() / 2)
        amount = np.zeros_like(spread)
        if common.any():
            steadiest = np.nanstd(medians[:, common], axis=0, ddof=1).min(axis=0)
            np.divide(_SHARE * steadiest, spread, out=amount, where=spread > 0)
        amount = np.minimum(np.rint(amount / _STEP) * _STEP, _LIMIT)
        # Unequal amounts would turn a change of brightness into one of hue.
        amount = np.minimum(amount, amount[amount > 0].min(initial=_LIMIT))
        return Jitter(means.mean(axis=0), spread, amount)


def _survey(_: None, example: Example) -> tuple[Array | None, Array, Array]:
    (image, valid), truth = example.read(), example.truth()
    medians = np.full((len(example.pieces), len(example.classes), image.shape[-1]), np.nan)
    for row, piece in zip(medians, example.pieces, strict=True):
        labelled = _some(truth[piece.window] >= 0)
        values, classes = image[piece.window][labelled].astype(float), truth[piece.window][labelled]
        for k in np.flatnonzero(np.bincount(classes) >= 10):
            row[k] = np.median(values[classes == k], axis=0)
    values = image[_some(np.ones(truth.shape, bool) if valid is None else valid)].astype(float)
    return (
        example.measure(image, valid),
        np.array([values.mean(axis=0), values.var(axis=0)]),
        medians,
    )


def _some(where: Array) -> tuple[Array, ...]:
    """Return the indices of a few thousand of the true pixels."""
    places = np.flatnonzero(where)
    chosen = np.random.default_rng(0).choice(places, min(len(places), _N_PIXELS), replace=False)
    return np.unravel_index(chosen, where.shape)

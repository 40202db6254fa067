"""Turn any form of ``features=`` into one fitted object that maps an image to its features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.features._base import MapsTransformer, PerImageTransformer
from sklearn_sspn.features._deep import DeepFeatures
from sklearn_sspn.features._filters import FilterFeatures
from sklearn_sspn.features._maps import Dense, FilterKind, Frame, Layer, Maps
from sklearn_sspn.features._smoothing import fill_gaps

# How far a user's features are taken to look, and how far pixels are mirrored into gaps for them.
_USERS_MARGIN, _USERS_REACH = 64, 16


@dataclass(frozen=True)
class Extractor:
    """A slice of channels, or a fitted transformer. `name` is the parameter that it came from."""

    source: Any
    name: str

    @classmethod
    def fit(
        cls, form: Any, name: str, X: Any, y: Any, spec: ImageSpec, spacing: Sequence[float] | None
    ) -> "Extractor":
        """Check `form`, and fit a copy of it if it is a transformer."""
        if isinstance(form, str) and form in ("filters", "raw"):
            form = FilterFeatures() if form == "filters" else slice(None)
        if isinstance(form, slice):
            if not range(spec.n_channels)[form]:
                raise ValueError(
                    f"{name}={form} selects none of the {spec.n_channels} channels. Correct the "
                    "slice, or channel_axis."
                )
            return cls(form, name)
        if isinstance(form, MapsTransformer):
            copy = clone(form).set_params(channel_axis=spec.channel_axis)
            if copy.get_params().get("spacing", ()) is None:
                copy.set_params(spacing=spacing)
            return cls(copy._fit_spec(X, spec), name)
        if isinstance(form, type):
            raise ValueError(f"{name} is a class. Give an instance: {form.__name__}().")
        if hasattr(form, "fit") and hasattr(form, "transform"):
            return cls(clone(form, safe=False).fit(_TransformerInput(X, spec), y), name)
        if callable(form):
            return cls(PerImageTransformer(form), name)
        raise ValueError(
            f"{name} must be 'filters', 'raw', a slice of channels, an image transformer or a "
            f"function of one image; got {form!r}."
        )

    def maps(self, image: Array, valid: Array | None = None, frame: Frame | None = None) -> Maps:
        """Return the features of a checked image, to be computed on demand where possible.

        Pixels that are not `valid` may hold anything. If the image is the part of a larger one
        that a `frame` with our `margin` and `multiple` reads, its inner pixels get the same
        features as in the whole.
        """
        if isinstance(self.source, MapsTransformer):
            return replace(self.source._maps(image, valid, frame), image=image)
        return Maps(image.shape[:-1], (Dense(self.stack(image, valid)),), valid, frame, image)

    def margin(self, n_axes: int, widest: FilterKind = "far", gaps: bool = True) -> Shape:
        """Return how many pixels away the features look, up to the `widest` kind of filter.

        A frame that brings a summary needs a margin only for the narrow ones.
        """
        if isinstance(self.source, MapsTransformer):
            return self.source._margin(widest, gaps)
        return (0 if isinstance(self.source, slice) else _USERS_MARGIN,) * n_axes

    def multiple(self, n_axes: int) -> Shape:
        """Return the sides of the blocks at which a frame must start."""
        return (1,) * n_axes if self.filters is None else self.summary_strides["far"]

    @property
    def summary_strides(self) -> dict[FilterKind, Shape]:
        """The blocks of each grid of a summary, and the filters that read it."""
        if self.filters is None:
            return {}
        wide = self.filters.source._surroundings()
        return {"near": wide.near_strides, "far": wide.far_strides}

    def summarise(self, image: Array, valid: Array | None, frame: Frame) -> list[Array]:
        """Return what the wide filters need to know of a frame's inner pixels, as two grids.

        The frame needs only the narrow margin of the `filters`. Its inner pixels must be whole
        blocks of `multiple`, as far as the image allows.
        """
        return [] if self.filters is None else self.filters.source._summarise(image, valid, frame)

    @property
    def is_built_in(self) -> bool:
        """Whether these are our own features, which describe how any image looks."""
        return isinstance(self.source, MapsTransformer)

    @property
    def is_raw(self) -> bool:
        """Whether these are channels of the image, as they are."""
        return isinstance(self.source, slice)

    @property
    def is_slow(self) -> bool:
        """Whether there are `slow_layers`."""
        return not isinstance(self.source, FilterFeatures | slice)

    @property
    def filters(self) -> "Extractor | None":
        """The filters among these features, if there are any. They come first in the maps."""
        source = self.source.filters_ if isinstance(self.source, DeepFeatures) else self.source
        return Extractor(source, self.name) if isinstance(source, FilterFeatures) else None

    def slow_layers(self, image: Array, valid: Array | None = None) -> tuple[Layer, ...]:
        """Return the layers that are worth caching: a backbone's, or a user's transformer's."""
        if isinstance(self.source, DeepFeatures):
            return (self.source._tokens(image, valid, None),)
        return self.maps(image, valid).layers if self.is_slow else ()

    def stack(self, image: Array, valid: Array | None = None) -> Array:
        """Return the features of all pixels of a checked image: (*spatial, n_features)."""
        if isinstance(self.source, MapsTransformer):
            return self.source._maps(image, valid).apply(lambda rows: rows)
        if isinstance(self.source, slice):
            return _without_gaps(image[..., self.source], valid, 0)
        image = _without_gaps(image, valid, _USERS_REACH)
        shape = image.shape[:-1]
        values = np.asarray(self.source.transform(_squeezed(image)[None].copy())[0])
        if values.shape == shape:
            values = values[..., None]
        if values.shape[:-1] != shape or values.size == 0 or values.dtype.kind not in "fiub":
            raise ValueError(
                f"{self.name} gave {values.dtype} of shape {values.shape} for an image of shape "
                f"{image.shape}. It must give numbers for every pixel, on a last axis."
            )
        if not np.isfinite(values).all():
            raise ValueError(f"{self.name} gave NaN or infinity. Make it return finite numbers.")
        return values


def _without_gaps(image: Array, valid: Array | None, reach: float) -> Array:
    """Fill the gaps with plausible values, for features that know nothing of them."""
    if valid is None:
        return image
    # Where nothing is known, channels that are probabilities must still sum to 1.
    blank = np.full(image.shape[-1], 1 / image.shape[-1])
    if valid.any():
        blank = image[valid].mean(axis=0, dtype=float)
    return fill_gaps(image, valid, np.full(valid.ndim, reach), blank)


def _squeezed(image: Array) -> Array:
    """Drop a single channel's axis, as functions written for grey images expect."""
    return image[..., 0] if image.shape[-1] == 1 else image


@dataclass(frozen=True)
class _TransformerInput(Sequence[Any]):
    """The images as a user's transformer sees them, read one at a time."""

    images: Any
    spec: ImageSpec

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, slice):
            return _TransformerInput(self.images[i], self.spec)
        image, valid = self.spec.read_valid(self.images, range(len(self))[i])
        return _squeezed(_without_gaps(image, valid, _USERS_REACH)).copy()

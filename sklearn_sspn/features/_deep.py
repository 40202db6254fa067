"""Features from a pretrained vision transformer, joined to the filters for sharp outlines."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._utils import Array
from sklearn_sspn.features._backbone import load_backbone
from sklearn_sspn.features._base import MapsTransformer, sample_pixels
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._filters import FilterFeatures
from sklearn_sspn.features._maps import Maps


class DeepFeatures(MapsTransformer):
    """Describe each pixel by a pretrained backbone's patch tokens, and by filter responses.

    It needs the ``deep`` extra (torch and transformers). The backbone is not trained further, and
    is not stored with the model: it is loaded again from `model` when first needed.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A vision transformer that the transformers library can load: its name on the Hugging Face
        hub, or a folder made by ``save_pretrained``. The weights must be in safetensors form.
    device : str, default="cpu"
        Where torch runs the backbone, such as ``"cuda"`` or ``"mps"``.
    zoom : float, default=1.4
        Images are enlarged by this factor first. Larger values give finer features, in more than
        proportionally more time.
    tile_size : int, default=560
        Enlarged images with a longer side are processed in overlapping tiles of this size.
    filters : bool, default=True
        Whether to add :class:`FilterFeatures`. Without them, outlines are only as sharp as a patch.
    channel_axis : int or None, default=-1
        The axis of the input's channels, if it has one. The output's are always last.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, for the filters.

    Attributes
    ----------
    filters_ : FilterFeatures or None
        The fitted filters.

    Notes
    -----
    Three channels are taken as RGB and one as grey. Any other number is reduced to its three
    principal components for the backbone; the filters see them all. A volume goes through the
    backbone one slice of its first axis at a time.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "facebook/dinov2-small",
        *,
        device: str = "cpu",
        zoom: float = 1.4,
        tile_size: int = 560,
        filters: bool = True,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.model = model
        self.device = device
        self.zoom = zoom
        self.tile_size = tile_size
        self.filters = filters
        self.channel_axis = channel_axis
        self.spacing = spacing

    def _learn(self, X: Any, spec: ImageSpec) -> None:
        if not (isinstance(self.zoom, int | float | np.number) and 0 < self.zoom <= 16):
            raise ValueError(f"zoom must be a number above 0 and up to 16; got {self.zoom!r}.")
        if not (isinstance(self.tile_size, int | np.integer) and self.tile_size >= 128):
            raise ValueError(f"tile_size must be a whole number from 128; got {self.tile_size!r}.")
        load_backbone(os.fspath(self.model), self.device)
        filters = FilterFeatures(channel_axis=self.channel_axis, spacing=self.spacing)
        filters._fit_spec(X, spec)
        self.filters_ = filters if self.filters else None

        if spec.n_channels in (1, 3):
            to_rgb = np.eye(3) if spec.n_channels == 3 else np.ones((1, 3))
        else:
            to_rgb = filters.components_[np.arange(3) % spec.n_channels].T
        low, high = np.quantile(sample_pixels(X, spec) @ to_rgb, [0.001, 0.999])
        span = (high - low) or 1.0
        self.to_rgb_, self.black_ = to_rgb / span, float(low / span)

    def _maps(self, image: Array) -> Maps:
        maps = Maps(image.shape[:-1], ()) if self.filters_ is None else self.filters_._maps(image)
        return maps.joined(self._tokens(image))

    def _tokens(self, image: Array) -> Coarse:
        backbone = load_backbone(os.fspath(self.model), self.device)
        shape = image.shape[:-1]
        patches = tuple(math.ceil(n * self.zoom / backbone.patch_size) for n in shape[-2:])
        to_rgb = self.to_rgb_.astype(np.float32)
        tokens = [
            backbone.tokens((plane @ to_rgb - self.black_).clip(0, 1), patches, self.tile_size)
            for plane in image.reshape(-1, *image.shape[-3:])
        ]
        values = tokens[0] if len(shape) == 2 else np.stack(tokens)
        return Coarse(values, (np.array(shape) / values.shape[:-1]).tolist(), "deep")

"""Features from a pretrained vision transformer, joined to the filters for sharp outlines."""

import math
import os
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._utils import Array, Shape, require_memory, threaded
from sklearn_sspn.features import _settings
from sklearn_sspn.features._backbone import Backbone, describe_backbone, load_backbone
from sklearn_sspn.features._base import MapsTransformer, sample_pixels
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._filters import FilterFeatures
from sklearn_sspn.features._frame import Frame, shifted
from sklearn_sspn.features._maps import Maps
from sklearn_sspn.features._patches import Span, resample, resampling_rim, spans


class DeepFeatures(MapsTransformer):
    """Describe each pixel by a pretrained backbone's patch tokens, and by filter responses.

    It needs the ``deep`` extra (torch and transformers). The backbone is not trained further, and
    is not stored with the model: it is loaded again from `model` when first needed.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A vision transformer that the transformers library can load: its name on the Hugging Face
        hub, or a folder made by ``save_pretrained``. The weights must be in safetensors form.
        It must give one token per patch, which Swin, ConvNeXt and ViT-MAE do not.
    device : str, default="cpu"
        Where torch runs the backbone, such as ``"cuda"`` or ``"mps"``.
    zoom : float, default=1.4
        Images are enlarged by this factor first. Larger values give finer features, in more than
        proportionally more time.
    layers : sequence of int, optional
        The transformer's blocks whose tokens are used, counted as in a Python list. By default the
        middle one, which knows more of texture, and the last.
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
    layers_ : tuple of int
        The blocks that are used.
    revision_ : str or None
        The commit on the hub that ``fit`` used, and that is loaded from then on. None for a folder.

    Notes
    -----
    Three channels are taken as RGB and one as grey, not counting a constant one such as an opaque
    alpha. Any other number is reduced to its three principal components for the backbone; the
    filters see them all. A volume goes through the backbone one slice of its first axis at a time.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "facebook/dinov2-small",
        *,
        device: str = "cpu",
        zoom: float = 1.4,
        layers: Sequence[int] | None = None,
        tile_size: int = 560,
        filters: bool = True,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.model = model
        self.device = device
        self.zoom = zoom
        self.layers = layers
        self.tile_size = tile_size
        self.filters = filters
        self.channel_axis = channel_axis
        self.spacing = spacing

    def _learn(self, X: Any, spec: ImageSpec) -> None:
        if not (isinstance(self.zoom, int | float | np.number) and 0 < self.zoom <= 16):
            raise ValueError(f"zoom must be a number above 0 and up to 16; got {self.zoom!r}.")
        if not (isinstance(self.tile_size, int | np.integer) and self.tile_size >= 128):
            raise ValueError(f"tile_size must be a whole number from 128; got {self.tile_size!r}.")
        model = os.fspath(self.model)
        self.revision_, self.rgb_mean_, self.rgb_deviation_ = describe_backbone(model)
        backbone = load_backbone(model, self.revision_, self.device)
        n = backbone.n_layers
        layers = np.asarray([(n - 1) // 2, n - 1] if self.layers is None else self.layers)
        if layers.ndim != 1 or layers.dtype.kind != "i" or not np.isin(layers, range(-n, n)).all():
            raise ValueError(
                f"layers must be a list of whole numbers from {-n} to {n - 1}; got {self.layers!r}."
            )
        self.layers_ = tuple(layers.tolist())
        self.signature_: Array | None = backbone.signature
        self.overlap_ = _settings.TILE_OVERLAP
        filters = FilterFeatures(channel_axis=self.channel_axis, spacing=self.spacing)
        filters._fit_spec(X, spec)
        self.filters_ = filters if self.filters else None

        pixels = sample_pixels(X, spec)
        colours = np.eye(spec.n_channels)
        if spec.n_channels not in (1, 3):
            colours = colours[:, np.ptp(pixels, axis=0) > 0]
        if colours.shape[1] not in (1, 3):
            colours = filters.components_.T
        to_rgb = colours[:, np.arange(3) % colours.shape[1]]
        low, high = np.quantile(pixels @ to_rgb, [0.001, 0.999])
        span = (high - low) or 1.0
        self.to_rgb_, self.black_ = to_rgb / span, float(low / span)

    def _backbone(self) -> Backbone:
        backbone = load_backbone(os.fspath(self.model), self.revision_, self.device)
        found, known = backbone.signature, self.signature_
        if known is not None and (
            found.shape != known.shape
            or np.linalg.norm(found - known) > 0.02 * np.linalg.norm(known)
        ):
            raise ValueError(
                f"The backbone {os.fspath(self.model)!r} has other weights than it had in fit. "
                "Restore those, or fit again."
            )
        return backbone

    def _maps(self, image: Array, valid: Array | None = None, frame: Frame | None = None) -> Maps:
        maps = Maps(image.shape[:-1], (), valid, frame)
        if self.filters_ is not None:
            maps = self.filters_._maps(image, valid, frame)
        return maps.joined(self._tokens(image, valid, frame))

    def _margin(self, far: bool, gaps: bool) -> Shape:
        # A pixel lies between two patches, each of which needs all of its tile.
        size = self._backbone().patch_size
        stride = size / self.zoom
        side = math.ceil((self.tile_size // size + 1) * stride) + resampling_rim(stride, size) + 1
        margin = (0, side, side)[-self.spec_.n_spatial :]
        return (
            margin
            if self.filters_ is None
            else tuple(map(max, margin, self.filters_._margin(far, gaps)))
        )

    def _tokens(self, image: Array, valid: Array | None, frame: Frame | None) -> Coarse:
        backbone, frame = self._backbone(), frame or Frame.of_all(image.shape[:-1])
        size, layers = backbone.patch_size, self.layers_
        counts = [math.ceil(n * self.zoom / size) for n in frame.whole[-2:]]
        rows, columns = (
            spans(length, count, self.tile_size // size, self.overlap_, size, part)
            for length, count, part in zip(frame.whole[-2:], counts, frame.outer[-2:], strict=True)
        )
        corner = [axis[0].target.start for axis in (rows, columns)]
        cells = (rows[-1].target.stop - corner[0], columns[-1].target.stop - corner[1])
        shape = (*image.shape[:-3], *cells, len(layers) * backbone.width)
        require_memory(
            2 * math.prod(shape),
            f"Deep features for {shape[:-1]} patches",
            "Use a lower zoom, or a smaller image.",
        )
        values = np.empty(shape, np.float16)

        def fill(job: tuple[Shape, Span, Span]) -> None:
            plane, row, column = job
            window: Any = (*plane, row.pixels, column.pixels)
            rgb = self._normalised(image[window], None if valid is None else valid[window])
            tokens = backbone.tokens(resample(rgb, row, column, size), layers)
            target = shifted((row.target, column.target), np.negative(corner))
            values[plane][target] = tokens[row.kept, column.kept]

        with backbone.running():
            threaded(fill, product(np.ndindex(image.shape[:-3]), rows, columns))
        strides = np.divide(frame.whole[-2:], counts)
        origin = np.subtract(frame.origin[-2:], corner * strides)
        n_axes = image.ndim - 1
        return Coarse(values, [1, *strides][-n_axes:], "deep", [0, *origin][-n_axes:])

    def _normalised(self, image: Array, valid: Array | None) -> Array:
        """Return what the backbone sees. Where there is no data, that is its mean colour."""
        if valid is not None:
            image = np.where(valid[..., None], image, 0)
        rgb = (image @ self.to_rgb_ - self.black_).clip(0, 1)
        normalised: Array = (rgb - self.rgb_mean_) / self.rgb_deviation_
        return normalised if valid is None else np.where(valid[..., None], normalised, 0)

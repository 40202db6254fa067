"""Features from a pretrained vision transformer, joined to the filters for sharp outlines.

`Backbone` is the one place that calls torch and transformers. An enlarged image is cut into
overlapping tiles of patches, in the same way for any part of it.
"""

import hashlib
import inspect
import math
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._utils import Array, Shape, require_memory, threaded
from sklearn_sspn.features._base import MapsTransformer, sample_pixels
from sklearn_sspn.features._filters import FilterFeatures
from sklearn_sspn.features._maps import Coarse, FilterKind, Frame, Maps, shifted

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# A search over parameters meets the same images again, so recent tokens are remembered.
_CACHE_BYTES = 2**28
# The patches of the picture that a backbone is tried on, and how many other tokens it may give.
_TEST_PATCHES, _MOST_EXTRA = (5, 7), 16
# The patches at the rim of a tile, which give context only.
_TILE_OVERLAP = 3
_REMEDY = "Use a plain vision transformer, such as 'facebook/dinov2-small'."
_torch_lock = threading.Lock()


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Hold torch to one thread per call: its rounding must not depend on n_jobs."""
    import torch

    with _torch_lock:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


class Backbone:
    """A vision transformer that turns RGB images into grids of patch tokens.

    Attributes
    ----------
    signature : ndarray
        Some of its output for a fixed picture, by which other weights can be told from these.
    """

    def __init__(self, network: Any, device: str) -> None:
        self.network, self.device = network, device
        self.patch_size: int = network.config.patch_size
        self.n_layers: int = network.config.num_hidden_layers
        self.width: int = network.config.hidden_size
        self._cache: dict[tuple[Any, ...], Array] = {}
        self._lock = threading.Lock()
        shape = (3, *(n * self.patch_size for n in _TEST_PATCHES))
        picture = np.sin(np.arange(np.prod(shape)) ** 1.2).reshape(shape).astype(np.float32)
        with one_torch_thread():
            first, second = (self._run(picture, (-1,)) for _ in range(2))
        if not np.allclose(first, second, atol=1e-2):
            raise ValueError("it shuffles or drops its patches")
        self.signature: Array = first[::2, ::2, :16].copy()

    def tokens(self, planes: Array, layers: tuple[int, ...]) -> Array:
        """Return the tokens of `layers` for three normalised planes: (*patches, n_features)."""
        key = (hashlib.blake2b(planes.tobytes()).digest(), planes.shape, layers)
        tokens = self._cache.get(key)
        if tokens is None:
            limit = np.finfo(np.float16).max
            tokens = self._run(planes, layers).clip(-limit, limit).astype(np.float16)
        with self._lock:
            self._cache.pop(key, None)
            self._cache[key] = tokens
            while sum(held.nbytes for held in self._cache.values()) > _CACHE_BYTES:
                del self._cache[next(iter(self._cache))]
        return tokens

    def _run(self, planes: Array, layers: tuple[int, ...]) -> Array:
        import torch

        rows, columns = (n // self.patch_size for n in planes.shape[1:])
        options = {"output_hidden_states": True}
        # Some need to be told to accept another size than they were trained on.
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        with torch.inference_mode():
            pixels = torch.from_numpy(planes)[None].to(self.device)
            output = self.network(pixel_values=pixels, **options)
        states = [*output.hidden_states[1:-1], output.last_hidden_state]
        shape = tuple(states[-1].shape)
        if shape[2:] != (self.width,) or not 0 <= shape[1] - rows * columns <= _MOST_EXTRA:
            raise ValueError(f"for {rows}x{columns} patches it gives an array of shape {shape}")
        # Class and register tokens come first.
        tokens = [states[i][0, -rows * columns :].float().cpu().numpy() for i in layers]
        return np.concatenate(tokens, axis=-1).reshape(rows, columns, -1)


def describe_backbone(model: str) -> tuple[str | None, Array, Array]:
    """Return a backbone's newest revision, if it has one, and its inputs' mean and deviation."""
    with _loading(model) as transformers:
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
        # The hub's files are kept in a folder that is named after their commit.
        folder = Path(transformers.utils.cached_file(model, "config.json")).parent
    revision = None if Path(model).exists() else folder.name
    try:
        read = transformers.ImageProcessingMixin.get_image_processor_dict
        stated = read(model, revision=revision)[0]
    except OSError:
        stated = {}
    if not stated.get("do_normalize", True):
        stated = {"image_mean": 0, "image_std": 1}
    if not all(name in stated for name in _IMAGENET) and "dinov2" not in config.model_type:
        warnings.warn(
            f"The backbone {model!r} does not say how its images are normalised, so ImageNet's "
            "statistics are used. Save its image processor in the same folder.",
            stacklevel=2,
        )
    mean, deviation = (np.ones(3) * stated.get(name, value) for name, value in _IMAGENET.items())
    return revision, mean, deviation


@lru_cache(maxsize=2)
def load_backbone(model: str, revision: str | None, device: str) -> Backbone:
    """Load a backbone once per process, and check that it gives one token per patch."""
    with _loading(model) as transformers:
        import torch

        network = transformers.AutoModel.from_pretrained(
            model, revision=revision, use_safetensors=True, trust_remote_code=False
        )
    if not isinstance(getattr(network.config, "patch_size", None), int):
        raise ValueError(f"{model!r} is not a vision transformer with square patches. {_REMEDY}")
    try:
        network = network.to(torch.device(device), torch.float32).eval()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} cannot be used ({error}). Try 'cpu'.") from error
    try:
        return Backbone(network, device)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{model!r} is a {network.config.model_type} model, which does not give one token for "
            f"each patch of an image of any size ({error}). {_REMEDY}"
        ) from error


@contextmanager
def _loading(model: str) -> Iterator[Any]:
    """Yield the transformers library, and explain what goes wrong while it reads a model."""
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise ImportError(
            "DeepFeatures needs torch and transformers. Install the 'deep' extra: "
            'pip install ".[deep]" in a clone of sklearn_sspn.'
        ) from error
    try:
        yield transformers
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The backbone {model!r} could not be loaded. Give a name on the Hugging Face hub, or "
            f"without a network a folder made by save_pretrained. The cause: {error}"
        ) from error


class Span(NamedTuple):
    """One tile along one axis.

    Attributes
    ----------
    n_patches : int
        Its length.
    kept, target : slice
        Which of its patches are used, since the rim gives context only, and where they belong.
    pixels : slice
        What is read of the image's part.
    box : tuple of float
        Where the tile starts and stops within `pixels`.
    """

    n_patches: int
    kept: slice
    target: slice
    pixels: slice
    box: tuple[float, float]


def spans(
    length: int, n_patches: int, side: int, overlap: int, size: int, part: slice
) -> list[Span]:
    """Return the tiles of `side` patches of `size`, along an axis, that a `part` of it holds."""
    side = min(side, n_patches)
    overlap = min(overlap, (side - 1) // 2)
    starts = [*range(0, n_patches - side, side - 2 * overlap), n_patches - side]
    firsts = [0, *(start + overlap for start in starts[1:]), n_patches]
    rim, tiles = resampling_rim(length / n_patches, size), []
    for start, first, last in zip(starts, firsts, firsts[1:], strict=False):
        low, high = start * length / n_patches, (start + side) * length / n_patches
        begin, end = max(math.floor(low) - rim, 0), min(math.ceil(high) + rim, length)
        if part.start <= begin and end <= part.stop:
            kept, target = slice(first - start, last - start), slice(first, last)
            pixels = slice(begin - part.start, end - part.start)
            tiles.append(Span(side, kept, target, pixels, (low - begin, high - begin)))
    return tiles


def resampling_rim(stride: float, size: int) -> int:
    """Return how far outside a tile `resample` reads, if `stride` pixels become `size`."""
    return math.ceil(stride / size) + 1


def resample(rgb: Array, rows: Span, columns: Span, size: int) -> Array:
    """Return a tile as three planes, with `size` pixels to the side of a patch."""
    box = (columns.box[0], rows.box[0], columns.box[1], rows.box[1])
    shape = (columns.n_patches * size, rows.n_patches * size)
    planes = (Image.fromarray(rgb[..., i].astype(np.float32)) for i in range(3))
    return np.array([np.asarray(p.resize(shape, Image.Resampling.BILINEAR, box)) for p in planes])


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
    folder_ : str or None
        The absolute path of a folder that was given as `model`. It is read while it exists.

    Notes
    -----
    Three channels are taken as RGB and one as grey, not counting a constant one such as an opaque
    alpha. Any other number is reduced to its three principal components for the backbone; the
    filters see them all. A volume goes through the backbone one slice of its first axis at a time.

    Images are normalised as the backbone's ``preprocessor_config.json`` says. Without that file,
    ImageNet's statistics are used, with a warning unless the backbone is a DINOv2.

    A saved model does not hold the backbone. It holds the commit on the hub that ``fit`` used, and
    loads that one for good. It also notices if a folder's weights have been replaced, and refuses
    to predict. A folder is remembered by its full path, so the model predicts from any working
    directory.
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
        self.folder_ = os.path.abspath(self.model) if os.path.isdir(self.model) else None
        model = self._source()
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
        self.overlap_ = _TILE_OVERLAP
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

    def _source(self) -> str:
        """Return the folder that fit read if it is still there, and else `model`."""
        folder: str | None = getattr(self, "folder_", None)
        return folder if folder and os.path.isdir(folder) else os.fspath(self.model)

    def _backbone(self) -> Backbone:
        backbone = load_backbone(self._source(), self.revision_, self.device)
        loaded, fitted = backbone.signature, self.signature_
        if fitted is not None and (
            loaded.shape != fitted.shape
            or np.linalg.norm(loaded - fitted) > 0.02 * np.linalg.norm(fitted)
        ):
            raise ValueError(
                f"The backbone {self._source()!r} has other weights than it had in fit. "
                "Restore those, or fit again."
            )
        return backbone

    def _maps(self, image: Array, valid: Array | None = None, frame: Frame | None = None) -> Maps:
        maps = Maps(image.shape[:-1], (), valid, frame)
        if self.filters_ is not None:
            maps = self.filters_._maps(image, valid, frame)
        return maps.joined(self._tokens(image, valid, frame))

    def _margin(self, widest: FilterKind, gaps: bool) -> Shape:
        # A pixel lies between two patches, each of which needs all of its tile.
        size = self._backbone().patch_size
        stride = size / self.zoom
        side = math.ceil((self.tile_size // size + 1) * stride) + resampling_rim(stride, size) + 1
        margin = (0, side, side)[-self.spec_.n_spatial :]
        return (
            margin
            if self.filters_ is None
            else tuple(map(max, margin, self.filters_._margin(widest, gaps)))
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

        with one_torch_thread():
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

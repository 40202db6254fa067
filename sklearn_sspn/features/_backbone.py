"""The one place that calls torch and transformers."""

import hashlib
import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# A search over parameters meets the same images again, so recent tokens are remembered.
_CACHE_BYTES = 2**28
# The patches of the picture that a backbone is tried on, and how many other tokens it may give.
_TRIAL, _MOST_EXTRA = (5, 7), 16
_REMEDY = "Use a plain vision transformer, such as 'facebook/dinov2-small'."
_torch_lock = threading.Lock()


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
        shape = (3, *(n * self.patch_size for n in _TRIAL))
        picture = np.sin(np.arange(np.prod(shape)) ** 1.2).reshape(shape).astype(np.float32)
        with self.running():
            first, second = (self._run(picture, (-1,)) for _ in range(2))
        if not np.allclose(first, second, atol=1e-2):
            raise ValueError("it shuffles or drops its patches")
        self.signature: Array = first[::2, ::2, :16].copy()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold torch to one thread per call: its rounding must not depend on n_jobs."""
        import torch

        with _torch_lock:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                yield
            finally:
                torch.set_num_threads(threads)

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
        found = [states[i][0, -rows * columns :].float().cpu().numpy() for i in layers]
        return np.concatenate(found, axis=-1).reshape(rows, columns, -1)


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

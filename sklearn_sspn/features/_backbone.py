"""The one place that calls torch and transformers."""

import hashlib
import threading
from functools import lru_cache
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape, require_memory

# ImageNet's channel statistics, with which DINOv2 and most other backbones were trained.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
# Patches at the rim of a tile give context only.
_OVERLAP = 3
# Fitting reads each image up to three times, so recent tokens are remembered.
_CACHE_BYTES = 2**28


class Backbone:
    """A vision transformer that turns RGB images into grids of patch tokens."""

    def __init__(self, network: Any, device: str) -> None:
        self.network, self.device = network, device
        self.patch_size: int = network.config.patch_size
        self._cache: dict[tuple[Any, ...], Array] = {}
        self._lock = threading.Lock()

    def tokens(self, rgb: Array, patches: Shape, tile_size: int) -> Array:
        """Resize an image in 0..1 to a grid of `patches`. Return (*patches, n_features)."""
        rgb = np.ascontiguousarray(rgb, np.float32)
        key = (hashlib.blake2b(rgb.data).digest(), rgb.shape, patches, tile_size)
        with self._lock:
            tokens = self._cache.pop(key, None)
            if tokens is None:
                tokens = self._tiled(rgb, patches, tile_size // self.patch_size)
            self._cache[key] = tokens
            while sum(held.nbytes for held in self._cache.values()) > _CACHE_BYTES:
                del self._cache[next(iter(self._cache))]
        return tokens.astype(np.float32)

    def _tiled(self, rgb: Array, patches: Shape, side: int) -> Array:
        import torch

        size, width = self.patch_size, self.network.config.hidden_size
        require_memory(
            patches[0] * patches[1] * (24 * size**2 + 6 * width),
            f"Deep features for {patches} patches",
            "Use a lower zoom, or a smaller image.",
        )
        pixels = torch.from_numpy((rgb - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        shape = [n * size for n in patches]
        pixels = torch.nn.functional.interpolate(pixels, shape, mode="bilinear", antialias=True)
        tokens = np.empty((*patches, width), np.float16)
        for top, bottom, first_row in _spans(patches[0], side):
            for left, right, first_column in _spans(patches[1], side):
                tile = pixels[..., top * size : bottom * size, left * size : right * size]
                grid = self._run(tile).reshape(bottom - top, right - left, width)
                kept = grid[first_row - top :, first_column - left :]
                tokens[first_row:bottom, first_column:right] = kept
        return tokens

    def _run(self, tile: Any) -> Array:
        import torch

        n_patches = tile.shape[-2] * tile.shape[-1] // self.patch_size**2
        # Plain ViTs need to be told to accept another size than they were trained on.
        is_vit = self.network.config.model_type in ("vit", "deit")
        options = {"interpolate_pos_encoding": True} if is_vit else {}
        threads = torch.get_num_threads()
        # Rounding depends on the number of threads, and results must not depend on n_jobs.
        torch.set_num_threads(1)
        try:
            with torch.inference_mode():
                output = self.network(pixel_values=tile.to(self.device), **options)
        finally:
            torch.set_num_threads(threads)
        # Class and register tokens come first.
        tokens: Array = output.last_hidden_state[0, -n_patches:].float().cpu().numpy()
        return tokens


def _spans(length: int, side: int) -> list[tuple[int, int, int]]:
    """Cover an axis with overlapping spans: start, stop, and where each takes over."""
    if length <= side:
        return [(0, length, 0)]
    overlap = min(_OVERLAP, (side - 1) // 2)
    starts = [*range(0, length - side, side - 2 * overlap), length - side]
    return [(start, start + side, start + overlap if start else 0) for start in starts]


@lru_cache(maxsize=2)
def load_backbone(model: str, device: str) -> Backbone:
    """Load a backbone once per process."""
    try:
        import torch
        from transformers import AutoModel
    except ImportError as error:
        raise ImportError(
            "DeepFeatures needs torch and transformers. Install the 'deep' extra: "
            'pip install ".[deep]" in a clone of sklearn_sspn.'
        ) from error
    try:
        network = AutoModel.from_pretrained(model, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The backbone {model!r} could not be loaded. Give a name on the Hugging Face hub, or "
            f"without a network a folder made by save_pretrained. The cause: {error}"
        ) from error
    if not isinstance(getattr(network.config, "patch_size", None), int):
        raise ValueError(
            f"{model!r} is not a vision transformer with square patches. Use one such as "
            "'facebook/dinov2-small'."
        )
    try:
        network = network.to(torch.device(device), torch.float32).eval()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"device={device!r} cannot be used ({error}). Try 'cpu'.") from error
    return Backbone(network, device)

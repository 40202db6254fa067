"""The layers of the U-Net, as functions of named weights, so that only calling them needs torch.

The encoder is the stem and three stages of a ResNet (He et al., 2016), under timm's names. Saved
models rely on what `forward` computes. Kernels are stored with their input channels last, which is
the order in which processors convolve fastest.
"""

import math
import os
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._utils import Array

Weights = dict[str, Array]

# The pixels to the side of a cell of the coarsest level.
STRIDE = 16
ENCODER = ("conv1", "bn1", "layer1", "layer2", "layer3")
# From fine to coarse, the channels of an encoder that is not pretrained, and of the decoder.
_SMALL_ENCODER, _DECODER = (16, 32, 48, 64), (16, 16, 32, 64, 96)


class Outputs(NamedTuple):
    """The classes' scores, the layer that gives them, and the encoder's maps, finest first."""

    scores: Any
    hidden: Any
    activations: list[Any]


def import_torch() -> Any:
    """Return torch, or say how to install it."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "UNet needs torch. Install the 'deep' extra: "
            'pip install ".[deep]" in a clone of sklearn_sspn.'
        ) from error
    return torch


def forward(
    tensors: dict[str, Any], pixels: Any, position: Any, momentum: float = 0, frozen: Any = ()
) -> Outputs:
    """Run a batch whose sides are multiples of STRIDE. `position` has two channels for each cell.

    With a `momentum`, layers are normalised by the batch, and their running statistics follow.
    That leaves out the parts that are named in `frozen`.
    """
    from torch.nn import functional

    def convolve(x: Any, name: str, stride: int = 1) -> Any:
        kernel = tensors[f"{name}.weight"].permute(0, 3, 1, 2)
        bias = tensors.get(f"{name}.bias")
        return functional.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2)

    def layer(x: Any, name: str, norm: str, stride: int = 1) -> Any:
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, bias = (tensors[f"{norm}.{part}"] for part in parts)
        adapts = momentum > 0 and norm.split(".")[0] not in frozen
        x = convolve(x, name, stride)
        return functional.batch_norm(x, mean, variance, gain, bias, adapts, momentum)

    maps = [layer(pixels, "fine", "fine_norm").relu_(), layer(pixels, "conv1", "bn1", 2).relu_()]
    x = functional.max_pool2d(maps[-1], 3, 2, 1)
    for stage in (1, 2, 3):
        names = (f"layer{stage}.{i}" for i in count())
        for name in takewhile(lambda name: f"{name}.conv1.weight" in tensors, names):
            stride = 2 if name in ("layer2.0", "layer3.0") else 1
            inner = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            if f"{name}.downsample.0.weight" in tensors:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + layer(inner, f"{name}.conv2", f"{name}.bn2")).relu_()
        maps.append(x)

    x = convolve(maps[4], "skip4") + convolve(position, "position")
    for level in (4, 3, 2, 1):
        x = layer(x, f"decoder{level}", f"decoder{level}_norm").relu_()
        x = functional.interpolate(convolve(x, f"up{level}"), scale_factor=2, mode="bilinear")
        x = x + (convolve(maps[level - 1], f"skip{level - 1}") if level > 1 else maps[0])
    hidden = layer(x, "decoder0", "decoder0_norm").relu_()
    return Outputs(convolve(hidden, "head"), hidden, maps)


def load_encoder(source: str) -> Weights:
    """Read a ResNet's weights from the Hugging Face hub, or from a folder or a file."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = os.path.join(source, "model.safetensors") if os.path.isdir(source) else source
    try:
        is_local = os.path.exists(source)
        stored = load_file(path if is_local else hf_hub_download(source, "model.safetensors"))
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise ValueError(
            f"The encoder {source!r} could not be loaded. Give a name on the Hugging Face hub, a "
            f"copy of its model.safetensors, or None to download nothing. The cause: {error}"
        ) from error
    needed = {"conv1.weight", "bn1.weight", *(f"layer{i}.0.conv2.weight" for i in (1, 2, 3))}
    if not needed <= set(stored) or "layer1.0.conv3.weight" in stored:
        raise ValueError(
            f"The encoder {source!r} is not a plain ResNet-18 or ResNet-34 under timm's names. Use "
            "'timm/resnet18.a1_in1k', or None."
        )
    return {
        name: np.array(np.moveaxis(x, 1, -1) if x.ndim == 4 else x, np.float32, order="C")
        for name, x in stored.items()
        if name.split(".")[0] in ENCODER and x.ndim
    }


def initial_weights(
    encoder: Weights | None, n_slices: int, n_channels: int, sizes: Array, seed: int
) -> Weights:
    """Return the weights that training starts from, for an input of some slices' channels.

    The classes start out as likely as their `sizes`. Otherwise the first steps go into suppressing
    a rare class everywhere, and it may never be found again.
    """
    rng, weights = np.random.default_rng(seed), dict(encoder or {})

    def add(name: str, n_in: int, n_out: int, side: int = 1, norm: str | None = None) -> None:
        shape = (n_out, side, side, n_in)
        weights[f"{name}.weight"] = rng.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]))
        starts = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0} if norm else {}
        weights.update({f"{norm}.{part}": np.full(n_out, x) for part, x in starts.items()})

    n_inputs = n_slices * n_channels
    if encoder is None:
        add("conv1", n_inputs, _SMALL_ENCODER[0], 5, "bn1")
        for stage in (1, 2, 3):
            name, (n_in, n_out) = f"layer{stage}.0", _SMALL_ENCODER[stage - 1 : stage + 1]
            add(f"{name}.conv1", n_in, n_out, 3, f"{name}.bn1")
            add(f"{name}.conv2", n_out, n_out, 3, f"{name}.bn2")
            add(f"{name}.downsample.0", n_in, n_out, 1, f"{name}.downsample.1")
    else:
        # Channels that are not red, green and blue start as grey, and other slices as unseen.
        stem = encoder["conv1.weight"]
        slices = np.zeros((*stem.shape[:-1], n_slices, n_channels))
        grey = stem.sum(axis=-1, keepdims=True) / n_channels
        slices[..., n_slices // 2, :] = stem if n_channels == 3 else grey
        weights["conv1.weight"] = slices.reshape(*stem.shape[:-1], n_inputs)

    add("fine", n_inputs, _DECODER[0], 3, "fine_norm")
    add("position", 2, _DECODER[4])
    for level, width in enumerate(_DECODER):
        add(f"decoder{level}", width, width, 3, f"decoder{level}_norm")
        if level:
            source = "conv1" if level == 1 else f"layer{level - 1}.0.conv2"
            add(f"skip{level}", len(weights[f"{source}.weight"]), width)
            add(f"up{level}", width, _DECODER[level - 1])
    add("head", _DECODER[0], len(sizes))
    weights["head.bias"] = np.log(np.maximum(sizes / sizes.max(), 1e-6))
    return {name: np.array(x, np.float32) for name, x in weights.items()}

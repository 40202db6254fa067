"""Predicting a file that declares a stack or a time series, one frame at a time."""

from typing import Any

import numpy as np

from sklearn_sspn._data import UNKNOWN, Loaded, frame_shape, header_of, load_masked


def run_frames(shared: Any, images: Any, name: str, *arguments: Any) -> tuple[Any, str | None]:
    """Do as ``predictor.apply``, but for each frame if the image's file declares several."""
    predictor, function = shared
    header = header_of(images, 0)
    outer: tuple[int, ...] = ()
    if header is not None and UNKNOWN not in header.metadata.axes:
        image = load_masked(images, 0)
        images = Loaded([image], header)
        # A collection may have taken one frame out of its file already.
        if image.shape[: len(header.shape)] == header.shape:
            outer = frame_shape(predictor.image_model.spec, header)
    if not outer:
        result: tuple[Any, str | None] = predictor.apply(function, images, name, *arguments)
        return result
    if arguments or function == predictor.parse:
        raise ValueError(
            f"{name} is a stack of {np.prod(outer)} frames, each with a parse of its own. Give "
            "them as separate images, as in list(sklearn_sspn.io.read_image(path))."
        )
    frames = (Loaded([image[place]], header) for place in np.ndindex(outer))
    pairs = (predictor.apply(function, frame, name) for frame in frames)
    results, warnings = zip(*pairs, strict=True)
    stack = np.ma.stack if any(map(np.ma.isMaskedArray, results)) else np.stack
    return stack(results).reshape(outer + results[0].shape), next(filter(None, warnings), None)

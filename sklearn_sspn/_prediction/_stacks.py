"""Predicting a file that declares a stack or a time series, one frame at a time."""

from typing import Any

import numpy as np

from sklearn_sspn._data import UNKNOWN, Loaded, frame_shape, header_of, load_masked


def run_frames(predictor: Any, images: Any, name: str, output: str) -> tuple[Any, str | None]:
    """Do as ``predictor.run``, but for each frame if the image's file says that it has several."""
    header = header_of(images, 0)
    outer: tuple[int, ...] = ()
    if header is not None and UNKNOWN not in header.metadata.axes:
        image = load_masked(images, 0)
        images = Loaded([image], header)
        # A collection may have taken one frame out of its file already.
        if image.shape[: len(header.shape)] == header.shape:
            outer = frame_shape(predictor.image_model.spec, header)
    if not outer:
        result: tuple[Any, str | None] = predictor.run(images, name, output)
        return result
    if output not in ("labels", "probabilities"):
        raise ValueError(
            f"{name} is a stack of {np.prod(outer)} frames, each with a parse of its own. Give "
            "them as separate images, as in list(sklearn_sspn.io.read_image(path))."
        )
    frames = (Loaded([image[place]], header) for place in np.ndindex(outer))
    results, warnings = zip(*(predictor.run(frame, name, output) for frame in frames), strict=True)
    stack = np.ma.stack if any(map(np.ma.isMaskedArray, results)) else np.stack
    return stack(results).reshape(outer + results[0].shape), next(filter(None, warnings), None)

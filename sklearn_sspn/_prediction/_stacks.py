"""Predicting a file that declares a stack or a time series, one frame at a time."""

from functools import partial
from typing import Any

from sklearn_sspn._data import Frames, Loaded, frame_shape, header_of, load_masked
from sklearn_sspn._formats import UNKNOWN


def run_frames(shared: Any, images: Any, name: str, *arguments: Any) -> tuple[Any, str | None]:
    """Do as ``predictor.apply``, but for each frame if the image's file declares several."""
    predictor, function = shared
    header = header_of(images, 0)
    if header is None or UNKNOWN in header.metadata.axes:
        result: tuple[Any, str | None] = predictor.apply(function, images, name, *arguments)
        return result
    image = load_masked(images, 0)
    frames = Frames.of(image, header, partial(frame_shape, predictor.image_model.spec))
    if frames.shape and (arguments or function == predictor.parse):
        raise ValueError(
            f"{name} is a stack of {len(frames.places)} frames, each with a parse of its own. Give "
            "them as separate images, as in list(sklearn_sspn.io.read_image(path))."
        )
    singles = (Loaded([frame], header) for frame in frames.split(image))
    pairs = (predictor.apply(function, single, name, *arguments) for single in singles)
    results, warnings = zip(*pairs, strict=True)
    return frames.stack(results), next(filter(None, warnings), None)

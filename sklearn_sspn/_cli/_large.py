"""``sspn predict`` on a file that is too large to be held: window by window, through the disk."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._outputs import OUTPUTS, Prediction
from sklearn_sspn._data import NpyFile
from sklearn_sspn._estimator import Plan, RuleError, Source, bytes_per_pixel, segment
from sklearn_sspn._utils import Array, Workers, available_memory, tiles

# A file with more pixels than this is done in windows.
_LARGE = 2**25
# An overlay's longer side, at most, and the pixels that are read for it at once.
_OVERLAY_SIDE, _READ = 2048, 2**22


def needs_windows(prediction: Prediction) -> bool:
    """Tell whether a file is too large to be done whole, or windows were asked for."""
    n_pixels = prediction.model.n_pixels(prediction.header)
    return prediction.options.window is not None or n_pixels > _LARGE


def in_windows(prediction: Prediction, folder: Path) -> Prediction:
    """Return the same by windows, with its work in `folder`; or whole, if only that can do it."""
    model, options = prediction.model, prediction.options
    large = _Large(model, options, prediction.path, prediction.header, folder)
    wanted = (k for k, o in OUTPUTS.items() if o.suffix(model, options, prediction.header))
    try:
        if model.steps:
            raise RuleError(
                "A pipeline's steps need the whole image, so it cannot be done in windows. Give "
                "them to the segmenter as its features, or apply them to the file beforehand."
            )
        if whole := [kind for kind in wanted if not OUTPUTS[kind].is_streamed]:
            raise RuleError(
                f"The {' and '.join(whole)} need the whole image, so it cannot be done in windows. "
                "Leave out the options that ask for them."
            )
        _ = large.plan
    except RuleError:
        needed = model.n_pixels(prediction.header) * bytes_per_pixel(model.predictor)
        if options.window is not None or needed > available_memory():
            raise
        console.note(
            f"{prediction.path} is done whole, in about {needed / 1e9:.1f} GB of memory, since "
            "windows would not give what is asked for."
        )
        return prediction
    return large


@dataclass(frozen=True)
class _Large(Prediction):
    folder: Path

    @cached_property
    def places(self) -> list[tuple[int, ...]]:
        """Where the frames are, along the file's first axes."""
        return list(np.ndindex(self.model.frame_shape(self.header)))

    @cached_property
    def source(self) -> Source:
        """The first frame."""
        spec = self.model.spec
        return Source.of(self.path, spec.n_spatial, spec.channel_axis, place=self.places[0])

    @cached_property
    def plan(self) -> Plan:
        """The windows of each frame."""
        window, relax = self.options.window, self.options.relax
        return Plan.make(self.model.predictor, self.source.shape, window, relax)

    @cached_property
    def labels(self) -> Any:
        """The classes' numbers on disk, with -1 where there are no data."""
        model, options, places = self.model, self.options, self.places
        numbers = model.numbers(model.predictor.classes)
        dtype = np.min_scalar_type(-1 - int(numbers.max()))
        shape = model.frame_shape(self.header) + self.plan.shape
        labels = NpyFile.create(self.folder / "labels.npy", shape, dtype)
        # A stack gets one bar for its frames, and a single image one for each pass.
        workers = Workers(options.jobs, int(options.progress and len(places) == 1))
        for place in tqdm(places, "Frames", disable=not options.progress or len(places) == 1):
            frame = self.source.at(place)
            found = segment(model.predictor, frame, self.plan, workers, self.folder)
            own = found.labels(numbers, -1, dtype)
            for window in found.windows:
                labels[(*place, *window)] = own[window]
        return labels

    def preview(self) -> tuple[Array, Array]:
        """Return every so many pixels of the middle frame's middle slice, and their labels."""
        source = self.source.at(self.places[len(self.places) // 2])
        step = math.ceil(max(source.shape[-2:]) / _OVERLAY_SIDE)
        depth = tuple(slice(n // 2, n // 2 + 1) for n in source.shape[:-2])
        shape = tuple(math.ceil(n / step) for n in source.shape[-2:])
        image = np.zeros((*shape, self.model.spec.n_channels), source.array.dtype)
        labels = np.zeros(shape, self.labels.dtype)
        for window in tiles(source.shape[-2:], _READ, step):
            cells = tuple(slice(s.start // step, math.ceil(s.stop / step)) for s in window)
            pixels = source.part(depth + window).read(self.model.spec, self.path)[0]
            image[cells] = pixels.reshape(pixels.shape[-3:])[::step, ::step]
            own = self.labels[(*source.place, *depth, *window)]
            labels[cells] = own.reshape(own.shape[-2:])[::step, ::step]
        return image, labels

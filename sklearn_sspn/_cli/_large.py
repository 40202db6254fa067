"""``sspn predict`` on a file that is too large to be held: window by window, through the disk."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._large_objects import connected_objects, measure
from sklearn_sspn._cli._objects import Table
from sklearn_sspn._cli._outputs import OUTPUTS, Prediction
from sklearn_sspn._data import NpyFile
from sklearn_sspn._tiling import Plan, RuleError, Source, segment
from sklearn_sspn._utils import Array, Window, Workers, available_memory, tiles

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
        if options.objects and len(large.finder.repeated) > 1:
            raise RuleError(
                "The grammar gives objects kinds or parts, which cannot be measured in windows. "
                "Cut the image up and predict each part whole, or use a model without those."
            )
        if model.has_objects and (large.finder.loose or not large.finder.repeated):
            raise RuleError(
                "This model's own objects are all that windows give. Drop --background."
            )
        _ = large.plan
    except RuleError:
        needed = model.n_pixels(prediction.header) * model.predictor.bytes_per_pixel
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
        return self._results[0]

    @property
    def ids(self) -> Any:
        """The objects on disk."""
        return self._results[1]

    def tables(self) -> Iterator[dict[str, Table]]:
        """Yield each frame's measurements."""
        return iter(self._results[2])

    @cached_property
    def _results(self) -> tuple[NpyFile, NpyFile | None, list[dict[str, Table]]]:
        model, options, places = self.model, self.options, self.places
        numbers = model.numbers(model.predictor.classes)
        dtype = np.min_scalar_type(-1 - int(numbers.max()))
        shape = model.frame_shape(self.header) + self.plan.shape
        labels, tables = NpyFile.create(self.folder / "labels.npy", shape, dtype), []
        ids = NpyFile.create(self.folder / "ids.npy", shape, np.uint32) if options.objects else None
        # A stack gets one bar for its frames, and a single image one for each pass.
        workers = Workers(options.jobs, int(options.progress and len(places) == 1))
        for place in tqdm(places, "Frames", disable=not options.progress or len(places) == 1):
            frame = self.source.at(place)
            found = segment(model.predictor, frame, self.plan, workers, self.folder)
            own = found.labels(numbers, -1, dtype)
            for window in found.windows:
                labels[(*place, *window)] = own[window]
            if ids is not None:
                objects = found.parted or connected_objects(self.finder, own, self.folder)
                for window in found.windows:
                    ids[(*place, *window)] = objects.read(window)
                size = self.finder.pixel_size(self.header, options, len(frame.shape))
                tables.append(measure(self.finder, objects, own, frame, size))
        return labels, ids, tables

    def preview(self) -> tuple[Array, Array]:
        """Return every so many pixels of the middle frame's middle slice, and their labels."""
        source, spec = self.source.at(self.places[len(self.places) // 2]), self.model.spec
        image = self._reduced(lambda window: source.part(window).read(spec, self.path)[0])
        return image.astype(source.array.dtype), self.middle(self.labels)

    def middle(self, result: Any) -> Array:
        """Return the pixels of a result that the preview shows."""
        place = self.places[len(self.places) // 2]
        return self._reduced(lambda window: result[(*place, *window)])

    def _reduced(self, read: Callable[[Window], Array]) -> Array:
        whole, reduced = self.source.shape, None
        step = math.ceil(max(whole[-2:]) / _OVERLAY_SIDE)
        depth = tuple(slice(n // 2, n // 2 + 1) for n in whole[:-2])
        shape = tuple(math.ceil(n / step) for n in whole[-2:])
        for window in tiles(whole[-2:], _READ, step):
            values = read(depth + window)[(0,) * len(depth)][::step, ::step]
            if reduced is None:
                reduced = np.zeros(shape + values.shape[2:], values.dtype)
            reduced[tuple(slice(s.start // step, math.ceil(s.stop / step)) for s in window)] = (
                values
            )
        assert reduced is not None
        return reduced

"""One file's results, computed from the whole image or window by window.

Writers ask a `FilePrediction` for what they need, and do not know which way it was computed.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._batch._model import FileModel
from sklearn_sspn._data import Frames
from sklearn_sspn._formats import Header, NpyFile, read_raster
from sklearn_sspn._prediction import PreparedImage
from sklearn_sspn._tiling import RuleError, SlicedImage, Tiling, segment
from sklearn_sspn._utils import Array, Window, Workers, tiles
from sklearn_sspn.inference import Parse
from sklearn_sspn.inspection._internal import uncertainty_function
from sklearn_sspn.measure._internal import ObjectFinder, Tables

# The longest side of a windowed image's preview, and the pixels that are read for it at once.
_PREVIEW_SIDE, _PIXELS_PER_READ = 2048, 2**22
_SURROUNDING_SHARE = 0.5


@dataclass(frozen=True)
class PredictOptions:
    """What to write for each image, and how. Each is as the ``sspn predict`` flag of its name."""

    overlays: bool = True
    parses: bool = False
    probabilities: bool = False
    uncertainty: bool = False
    objects: bool = False
    background: Sequence[str] = ()
    spacing: Sequence[float] | None = None
    unit: str | None = None
    format: str | None = None
    window: int | None = None
    relax: bool = False
    mask_suffix: str | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class FilePrediction:
    """One file and its results, each of which is computed when it is first asked for."""

    model: FileModel
    options: PredictOptions
    path: str
    header: Header

    @cached_property
    def frames(self) -> Frames:
        """How the file arranges its frames."""
        return Frames(self.model.frame_shape(self.header))

    @property
    def n_pixels(self) -> int:
        """The pixels of all frames."""
        return self.model.n_pixels(self.header)

    @property
    def resampled_pixels(self) -> int:
        """The pixels of one frame at the model's pixel size, or 0 if it is not resampled."""
        spec, shape = self.model.spec, self.header.shape[len(self.frames.shape) :]
        if not self.model.predictor.resamples or len(shape) != spec.n_spatial:
            return 0
        change = spec.resampling(self.header, shape)
        return 0 if change is None else math.prod(change.target)

    @cached_property
    def finder(self) -> ObjectFinder:
        """What finds the objects."""
        return self.model.object_finder(self.options.background)

    def compute(self) -> None:
        """Do the slow work, which may fail, before any file is started."""
        _ = self.labels
        if self.options.uncertainty:
            _ = self.uncertainty

    @cached_property
    def parses(self) -> list[Parse]:
        """Each frame's parse."""
        return list(self._map_frames(self.model.predictor.parse))

    @cached_property
    def labels(self) -> Array:
        """The classes' numbers, with -1 where there are no data."""
        return self.frames.stack([self.model.numbers(parse.labels) for parse in self.parses])

    @property
    def probabilities(self) -> Array:
        """The classifier's probabilities, with NaN where there are no data."""
        return self._float_maps(self.model.predictor.probabilities)

    @cached_property
    def uncertainty(self) -> Array:
        """How doubtful each pixel's class is, with NaN where there are no data."""
        return self._float_maps(uncertainty_function(self.model.predictor))

    @property
    def ids(self) -> Array:
        """The objects of each frame, numbered from 1, with 0 where there are no data."""
        ids = self.frames.stack([np.ma.filled(ids, 0) for ids in self._objects])
        return ids.astype(np.uint16 if ids.max() < 2**16 else np.uint32)

    def tables(self) -> Iterator[tuple[Tables, str]]:
        """Yield each frame's measurements, and their unit of length."""
        for place, parse, ids in zip(self.frames.places, self.parses, self._objects, strict=True):
            image = self._channels_last(place)
            # A pipeline's steps may have resized or cropped the image.
            is_aligned = image.shape[: ids.ndim] == ids.shape
            spacing, unit = self.pixel_size(use_file=is_aligned)
            yield self.finder.measure(parse, ids, image if is_aligned else None, spacing), unit

    def check_background(self) -> None:
        """Warn if the class that surrounds the others is measured, and one of those is left out."""
        names, finder = list(self.model.names.items()), self.finder
        if self.options.background or self.model.has_objects:
            return
        measured = {*finder.repeated, *finder.connected}
        grounds = [names[k][1] for k in range(len(names)) if k not in measured]
        if not grounds or grounds[0].lower() == "background":
            return
        labels = self.preview(self.labels)
        rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        for number, name in (names[k] for k in measured):
            if min(np.mean(labels == number), np.mean(rim == number)) > _SURROUNDING_SHARE:
                warnings.warn(
                    f"The class {grounds[0]} is taken for the background, but {name} fills most of "
                    f"some images and of their edges. If that is the background, pass --background "
                    f"{number}.",
                    stacklevel=1,
                )

    def read(self, place: tuple[int, ...], window: Window) -> Array:
        """Return a window of one frame of the image, with any channels last."""
        image, shape = self._channels_last(place), self.parses[0].labels.shape
        if image.shape[: len(shape)] != shape:
            raise ValueError(
                f"the pipeline turns its shape {image.shape} into {shape}, so the mask cannot be "
                "drawn over it. Pass --no-overlays."
            )
        return image[window]

    def preview(self, result: Array) -> Array:
        """Return the middle slice of the middle frame of `labels` or `ids`, or a sample of it."""
        return self._middle_slice(result[self._middle_frame])

    @cached_property
    def _pixels(self) -> Array:
        return read_raster(self.path).image()

    @cached_property
    def _objects(self) -> list[Array]:
        return [self.finder.find(parse) for parse in self.parses]

    @property
    def _middle_frame(self) -> tuple[int, ...]:
        return self.frames.places[len(self.frames.places) // 2]

    def _middle_slice(self, frame: Array) -> Array:
        return frame[len(frame) // 2] if self.model.spec.n_spatial == 3 else frame

    def _map_frames(self, function: Callable[[PreparedImage], Any]) -> Iterator[Any]:
        return self.model.map_frames(function, self._pixels, self.header, self.path)

    def _float_maps(self, function: Callable[[PreparedImage], Array]) -> Array:
        maps = self._map_frames(function)
        return self.frames.stack(
            [np.ma.filled(values, np.nan).astype(np.float32, copy=False) for values in maps]
        )

    def _channels_last(self, place: tuple[int, ...]) -> Array:
        image: Array = self._pixels[place]
        shape = self.parses[0].labels.shape
        if image.ndim == len(shape):
            return image
        # After a pipeline's steps, the segmenter's channel_axis need not be the file's.
        axes = self.model.spec.channel_axis or 0, -1, 0
        candidates = (np.moveaxis(image, axis, -1) for axis in axes)
        return next((moved for moved in candidates if moved.shape[:-1] == shape), image)

    def pixel_size(self, use_file: bool = True) -> tuple[Any, str]:
        """Return the spacing and its unit: from the options, the file, or the model's parameter."""
        if self.options.spacing:
            return self.options.spacing, self.options.unit or "given"
        if use_file and (size := self.header.metadata.pixel_size(self.model.spec.n_spatial)):
            return size
        return (None, "pixel") if self.model.spacing is None else (self.model.spacing, "given")


@dataclass(frozen=True)
class WindowedPrediction(FilePrediction):
    """The same for a file that is too large to be held. Its maps stay on disk, in `folder`.

    It gives only `labels`, `ids`, `tables` and the previews. The `workers` share the windows.
    """

    folder: Path
    workers: Workers

    def check(self, whole_only: Sequence[str]) -> None:
        """Raise a RuleError if windows cannot do the job, or if any results are `whole_only`."""
        if self.model.steps:
            raise RuleError(
                "A pipeline's steps need the whole image, so it cannot be done in windows. Give "
                "them to the segmenter as its features, or apply them to the file beforehand."
            )
        if whole_only:
            raise RuleError(
                f"The {' and '.join(whole_only)} need the whole image, so it cannot be done in "
                "windows. Leave out the options that ask for them."
            )
        if self.options.objects and len(self.finder.repeated) > 1:
            raise RuleError(
                "The grammar gives objects kinds or parts, which cannot be measured in windows. "
                "Cut the image up and predict each part whole, or use a model without those."
            )
        if self.model.has_objects and (self.finder.connected or not self.finder.repeated):
            raise RuleError(
                "This model's own objects are all that windows give. Drop --background."
            )
        _ = self._plan

    @cached_property
    def labels(self) -> Any:
        """The classes' numbers on disk, with -1 where there are no data."""
        return self._results[0]

    @property
    def ids(self) -> Any:
        """The objects on disk."""
        return self._results[1]

    def tables(self) -> Iterator[tuple[Tables, str]]:
        """Yield each frame's measurements, and their unit of length."""
        return ((tables, self.pixel_size()[1]) for tables in self._results[2])

    def read(self, place: tuple[int, ...], window: Window) -> Array:
        """Return a window of one frame of the image, with any channels last."""
        pixels, axis = self._source.at(place).part(window).load(), self._source.channel_axis
        return pixels if axis is None else np.moveaxis(pixels, axis, -1)

    def preview(self, result: Any) -> Array:
        """Return the middle slice of the middle frame of `labels` or `ids`, or a sample of it."""
        return self._subsample(lambda window: result[(*self._middle_frame, *window)])

    @cached_property
    def _source(self) -> SlicedImage:
        spec = self.model.spec
        return SlicedImage.of(
            self.path, spec.n_spatial, spec.channel_axis, place=self.frames.places[0]
        )

    @cached_property
    def _plan(self) -> Tiling:
        options = self.options
        return Tiling.make(self.model.predictor, self._source.shape, options.window, options.relax)

    @cached_property
    def _results(self) -> tuple[NpyFile, NpyFile | None, list[Any]]:
        shape = self.frames.shape + self._plan.shape
        dtype = np.min_scalar_type(-1 - max(self.model.names))
        labels, ids = NpyFile.create(self.folder / "labels.npy", shape, dtype), None
        if self.options.objects:
            ids = NpyFile.create(self.folder / "ids.npy", shape, np.uint32)
        # A stack gets one progress bar for its frames, and a single image one for each pass.
        n_frames, in_turn = len(self.frames.places), replace(self.workers, n_jobs=1)
        workers = replace(self.workers, verbose=0) if n_frames > 1 else self.workers
        jobs = ((place, labels, ids, workers) for place in self.frames.places)
        title = "Frames" if n_frames > 1 else None
        tables = in_turn.map(type(self)._segment, self, jobs, total=n_frames, title=title)
        return labels, ids, list(tables)

    def _segment(
        self, place: tuple[int, ...], labels: NpyFile, ids: NpyFile | None, workers: Workers
    ) -> Tables | None:
        """Fill in one frame of `labels` and `ids`, and measure it if objects are wanted."""
        source = self._source.at(place)
        stitched = segment(self.model.predictor, source, self._plan, workers, self.folder)
        classes = stitched.labels(np.array(list(self.model.names)), -1, labels.dtype)
        for window in stitched.windows:
            labels[(*place, *window)] = classes[window]
        if ids is None:
            return None
        objects = stitched.objects or self.finder.find_in_windows(classes, self.folder)
        for window in stitched.windows:
            ids[(*place, *window)] = objects.read(window)
        return self.finder.measure_in_windows(objects, classes, source, self.pixel_size()[0])

    def _subsample(self, read: Callable[[Window], Array]) -> Array:
        """Take every so many pixels of the middle slice, reading one tile at a time."""
        depth, plane = self._source.shape[:-2], self._source.shape[-2:]
        middle = tuple(slice(n // 2, n // 2 + 1) for n in depth)
        step, sample = math.ceil(max(plane) / _PREVIEW_SIDE), None
        shape = tuple(math.ceil(n / step) for n in plane)
        for window in tiles(plane, _PIXELS_PER_READ, step):
            values = self._middle_slice(read(middle + window))[::step, ::step]
            if sample is None:
                sample = np.zeros(shape + values.shape[2:], values.dtype)
            target = (slice(span.start // step, math.ceil(span.stop / step)) for span in window)
            sample[tuple(target)] = values
        assert sample is not None
        return sample

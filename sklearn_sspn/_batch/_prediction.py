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
from sklearn_sspn._formats import Header, Metadata, NpyFile, read_raster, split_series
from sklearn_sspn._prediction import PreparedImage
from sklearn_sspn._tiling import RuleError, SlicedImage, Tiling, segment
from sklearn_sspn._utils import Array, Window, Workers, tiles
from sklearn_sspn.inference import Parse
from sklearn_sspn.inspection._internal import uncertainty_function
from sklearn_sspn.measure._internal import Measurer, ObjectFinder, Scale, Tables, link_frames

_PIXELS_PER_READ = 2**22
_SURROUNDING_SHARE = 0.5
_STAGE = {"PositionX": "stage_x", "PositionY": "stage_y", "PositionXUnit": "stage_unit"}


@dataclass(frozen=True)
class PredictOptions:
    """What to write for each image, and how. Each is as the ``sspn predict`` flag of its name."""

    overlays: bool = True
    parses: bool = False
    probabilities: bool = False
    uncertainty: bool = False
    objects: bool = False
    outlines: Sequence[str] = ()
    track: bool = False
    feret: bool = False
    ring: float | None = None
    background: Sequence[str] = ()
    spacing: Sequence[float] | None = None
    unit: str | None = None
    format: str | None = None
    window: int | None = None
    relax: bool = False
    mask_suffix: str | None = None
    overwrite: bool = False

    @property
    def geojson(self) -> bool:
        """Whether outlines are wanted as GeoJSON."""
        return "geojson" in self.outlines

    @property
    def imagej(self) -> bool:
        """Whether outlines are wanted as ImageJ's selections."""
        return "imagej" in self.outlines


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
        if self.options.objects:
            _ = self.tables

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

    @cached_property
    def ids(self) -> Array:
        """The objects of each frame, numbered from 1, with 0 where there are no data."""
        ids = self._numbers
        if self._tracks:
            ids = self.frames.stack([new[ids[place]] for place, new in self._tracks.items()])
        return ids.astype(np.uint16 if ids.max() < 2**16 else np.uint32)

    @cached_property
    def tables(self) -> list[Tables]:
        """Each frame's rows of the folder's tables."""
        frames = []
        for i, (place, tables) in enumerate(zip(self.frames.places, self._measure(), strict=True)):
            if self._tracks:
                tables["objects"]["label"] = self._tracks[place][tables["objects"]["label"]]
            first, last = {"frame": i} if place else {}, self._describe_frame(place)
            frames.append({kind: _framed(first, table, last) for kind, table in tables.items()})
        return frames

    def check_background(self) -> None:
        """Warn if the class that surrounds the others is measured, and one of those is left out."""
        grounds = self.finder.background_names
        if self.options.background or self.model.has_objects:
            return
        if not grounds or grounds[0].lower() == "background":
            return
        pixels = np.sum([tables["areas"]["pixels"] for tables in self.tables], axis=0)
        number, name = list(self.model.names.items())[pixels.argmax()]
        if name in grounds or pixels.max() <= _SURROUNDING_SHARE * self.n_pixels:
            return
        if np.mean(_rim(self.labels) == number) > _SURROUNDING_SHARE:
            warnings.warn(
                f"The class {grounds[0]} is taken for the background, but {name} fills most of "
                "some images and of their edges. If that is the background, pass --background "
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

    @cached_property
    def _pixels(self) -> Array:
        return read_raster(self.path).image()

    @cached_property
    def _objects(self) -> list[Array]:
        return [self.finder.find(parse) for parse in self.parses]

    @cached_property
    def _numbers(self) -> Array:
        """The objects, numbered anew in each frame."""
        return self.frames.stack([np.ma.filled(ids, 0) for ids in self._objects])

    @cached_property
    def _tracks(self) -> dict[tuple[int, ...], Array]:
        """The lasting ids of each frame's objects, if they are tracked."""
        if self.options.track and not self.frames.shape:
            warnings.warn(
                "--track links the frames within a file, but some files hold only one. Save each "
                "time series as one stack.",
                stacklevel=1,
            )
        if not (self.options.track and self.frames.shape):
            return {}
        time = self._frame_axes.find("T")
        return link_frames(self._numbers, self.frames.shape, max(time, 0))

    @property
    def _frame_axes(self) -> str:
        return self.header.metadata.axes[: len(self.frames.shape)]

    def _measure(self) -> Iterator[Tables]:
        for place, parse, ids in zip(self.frames.places, self.parses, self._objects, strict=True):
            image = self._channels_last(place) if self.is_aligned else None
            yield self.finder.measure(parse, ids, image, self._measurer(place))

    def _measurer(self, place: tuple[int, ...]) -> Measurer:
        scale = self.scale.at_slice(dict(zip(self._frame_axes, place, strict=True)).get("Z", 0))
        return Measurer(scale, self.header.channel_names, self.options.feret, self.options.ring)

    def _describe_frame(self, place: tuple[int, ...]) -> dict[str, Any]:
        """Return the columns that are the same in all of a frame's rows: units, time and place."""
        metadata, unit = self.header.metadata, self.scale.unit
        columns: dict[str, Any] = {"unit": unit}
        if self.model.spec.n_spatial == 2:
            columns["area_unit"] = unit if unit == "pixel" else f"{unit}²"
        else:
            columns["volume_unit"] = "voxel" if unit == "pixel" else f"{unit}³"
        at = dict(zip(self._frame_axes, place, strict=True))
        if at.keys() >= {"T", "Z"}:
            columns |= {"time_point": at["T"], "slice": at["Z"]}
        if "T" in at and metadata.seconds_per_frame:
            columns["time_s"] = float(at["T"] * metadata.seconds_per_frame)
        if "Z" in at and "Z" in metadata.sizes and unit == metadata.unit:
            columns["depth"] = at["Z"] * metadata.sizes["Z"]
        if position := split_series(self.path)[1]:
            columns["position"] = position
        stage = metadata.extras.get("Plane", {})
        return columns | {name: stage[key] for key, name in _STAGE.items() if key in stage}

    @property
    def is_aligned(self) -> bool:
        """Whether the results lie on the file's pixels. A pipeline may have resized or cropped."""
        shape = self.parses[0].labels.shape
        return self._channels_last(self.frames.places[0]).shape[: len(shape)] == shape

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

    @cached_property
    def scale(self) -> Scale:
        """The pixel size of the options, or else the file's, or else the model's parameter."""
        n_axes, spacing = self.model.spec.n_spatial, self.options.spacing
        header = self.header if self.is_aligned else Header((), Metadata())
        if not (spacing or header.metadata.pixel_size(n_axes)):
            spacing = self.model.spacing
        scale = Scale.of_file(self.path, header, n_axes, spacing)
        return replace(scale, unit=self.options.unit or scale.unit)


def _rim(labels: Any) -> Array:
    """Return the first and last rows and columns of every plane, reading a window at a time."""
    parts = []
    for *outer, rows, columns in tiles(labels.shape, _PIXELS_PER_READ):
        height, width = labels.shape[-2:]
        parts += [labels[(*outer, i, columns)] for i in (0, height - 1) if i in range(height)[rows]]
        parts += [labels[(*outer, rows, i)] for i in (0, width - 1) if i in range(width)[columns]]
    return np.concatenate(parts, axis=None)


def _framed(
    first: dict[str, Any], table: dict[str, Array], last: dict[str, Any]
) -> dict[str, Array]:
    """Put columns of one value each before and after a table's."""
    n_rows = len(table["area"])
    before, after = ({k: np.full(n_rows, v) for k, v in some.items()} for some in (first, last))
    return before | table | after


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
        _ = self._plan, self._measurer(self.frames.places[0])

    @cached_property
    def labels(self) -> Any:
        """The classes' numbers on disk, with -1 where there are no data."""
        return self._results[0]

    @cached_property
    def ids(self) -> Any:
        """The objects on disk."""
        ids = self._numbers
        for place, new in self._tracks.items():
            for window in tiles(self._plan.shape, _PIXELS_PER_READ):
                ids[(*place, *window)] = new[ids[(*place, *window)]]
        return ids

    def read(self, place: tuple[int, ...], window: Window) -> Array:
        """Return a window of one frame of the image, with any channels last."""
        pixels, axis = self._source.at(place).part(window).load(), self._source.channel_axis
        return pixels if axis is None else np.moveaxis(pixels, axis, -1)

    @cached_property
    def _numbers(self) -> Any:
        return self._results[1]

    @property
    def is_aligned(self) -> bool:
        """Windows are always the file's own pixels."""
        return True

    def _measure(self) -> Iterator[Tables]:
        return iter(self._results[2])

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
        return self.finder.measure_in_windows(objects, classes, source, self._measurer(place))

"""Predict files into a folder of results, leaving out those that are already done."""

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from sklearn_sspn._batch._model import FileModel, SavedModel
from sklearn_sspn._batch._prediction import FilePrediction, PredictOptions, WindowedPrediction
from sklearn_sspn._batch._results import (
    ResultRecord,
    ResultsFolder,
    check_tables,
    digest,
    file_name,
    has_tables,
    image_digest,
    write_tables,
)
from sklearn_sspn._batch._runner import FileRunner
from sklearn_sspn._batch._writers import ResultWriter, wanted_writers
from sklearn_sspn._data import check_spacing
from sklearn_sspn._formats import Header, Metadata, read_header, split_suffix
from sklearn_sspn._prediction import OverruledWarning
from sklearn_sspn._tiling import RuleError
from sklearn_sspn._utils import Message, available_memory, listing, scratch_folder, unwrap
from sklearn_sspn.io import load_images
from sklearn_sspn.io._internal import fold_name, require_libraries
from sklearn_sspn.measure._internal import ObjectFinder

# A file with more pixels than this is done in windows.
_MOST_WHOLE_PIXELS = 2**25
# A result's extension may depend on its image. Between them, these examples get every extension.
_ANY_IMAGES = [Header((2**10,) * n, Metadata("TZYX"[-n:]), has_channels=True) for n in (2, 4)]
_ANY_IMAGES += [
    Header((2**10,) * 2, Metadata(grid={"suffix": suffix}), has_channels=True)
    for suffix in (".nii", ".nii.gz", ".nrrd")
]
_MEASURING_OPTIONS = ("track", "feret", "ring", "spacing", "unit")
# These change what results hold. The other options only choose which results are written.
_DECIDING_OPTIONS = ("format", "window", "relax", "background", *_MEASURING_OPTIONS)


class FileOutcome(Enum):
    """What became of one image."""

    NEW = "predicted"
    REDONE = "predicted again"
    SKIPPED = "already done"
    FAILED = "failed"
    TOO_LARGE = "waiting to be done in windows"  # never the final outcome


def predict_folder(
    saved: SavedModel,
    inputs: Sequence[Path],
    output: Path,
    options: PredictOptions,
    runner: FileRunner,
) -> dict[str, FileOutcome]:
    """Bring the results of some files and folders up to date. Return the outcomes, by path."""
    estimator = saved.load()
    model = FileModel.of(estimator)
    implied = model.has_objects or options.track or options.feret or options.ring is not None
    options = replace(options, objects=options.objects or implied)
    _check_options(model, options)
    images = _find_images(inputs, output, options.mask_suffix)
    run = _identify_run(saved, unwrap(estimator)[1], options)
    results = ResultsFolder(Path(os.path.abspath(output)), run, options.overwrite)
    batch = _Batch(model, options, results)
    _check_apart([saved.path, *images.values()], batch.possible_files(images))
    with results.claim():
        _check_earlier_runs(results, images)
        if needs_tables := options.objects or has_tables(results):
            check_tables(results)
        if model.is_renumbered:
            legend = ", ".join(f"{number} for {name}" for number, name in model.names.items())
            runner.on_note(f"The masks hold {legend}.")
        if options.probabilities:
            runner.on_note(f"The probabilities' bands are {', '.join(model.names.values())}.")
        if options.objects or options.outlines:
            runner.on_note(describe_background(model.object_finder(options.background)))
        if options.track:
            runner.on_note("Objects are linked by overlap. Divisions are not followed.")
        jobs = [(path, stem) for stem, path in images.items()]
        done = runner.map(_Batch.update, batch, jobs, len(jobs), "Predicting")
        outcomes = dict(zip(images.values(), done, strict=True))
        # Large images take turns, and the workers share the windows of each.
        large = [
            (path, stem, runner) for path, stem in jobs if outcomes[path] is FileOutcome.TOO_LARGE
        ]
        done = runner.in_turn().map(_Batch.update, batch, large, len(large))
        outcomes.update(zip((path for path, *_ in large), done, strict=True))
        if needs_tables:
            runner.on_note(f"objects.csv lists {write_tables(results):,} object(s).")
        records = (results.read(stem) for stem, path in images.items() if outcomes[path])
        if overruled := [record.stem for record in records if record and record.overruled]:
            runner.on_note(
                f"{len(overruled)} image(s) have a region that was overruled although the "
                f"classifier was sure of it. Look at {', '.join(overruled)}."
            )
    return {path: outcome or FileOutcome.FAILED for path, outcome in outcomes.items()}


def describe_background(finder: ObjectFinder) -> str:
    """Say which classes make no objects."""
    if not (names := finder.background_names):
        return "No class is taken for the background. If you want one, pass --background."
    return (
        f"The background, which gets no objects or outlines, is class {' and '.join(names)}. To "
        "change that, pass --background with other classes, or with none."
    )


@dataclass(frozen=True)
class _Batch:
    """What the jobs share. Workers read and write the files themselves, so no pixels pile up."""

    model: FileModel
    options: PredictOptions
    results: ResultsFolder

    def possible_files(self, stems: Iterable[str]) -> list[Path]:
        """List every file that these images might get, without opening them."""
        examples = [FilePrediction(self.model, self.options, "", header) for header in _ANY_IMAGES]
        names = {name for stem in stems for example in examples for name in _files(example, stem)}
        return [self.results.folder / name for name in sorted(names)]

    def update(self, path: str, stem: str, runner: FileRunner | None = None) -> FileOutcome:
        """Bring an image's results up to date. A large image needs a `runner` for its windows."""
        old = self.results.read(stem)
        had_results = bool(self.results.existing(old))
        with _noting_stale_results(had_results):
            prediction = FilePrediction(self.model, self.options, path, read_header(path))
        is_large = self.options.window is not None or prediction.n_pixels > _MOST_WHOLE_PIXELS
        if is_large and runner is None:
            return FileOutcome.TOO_LARGE
        # The digest comes before the pixels, so that an image that changes meanwhile is done again.
        writers = _files(prediction, stem)
        new = ResultRecord(self.results.run, path, image_digest(path), dict.fromkeys(writers), stem)
        variants = {name: w.variant(self.options) for name, w in writers.items() if w.variant}
        new = replace(new, variants=variants)
        if self.results.is_finished(old, new):
            if old is not None and old.overruled:
                warnings.warn(old.overruled, OverruledWarning, stacklevel=1)
            return FileOutcome.SKIPPED
        with ExitStack() as stack:
            with _noting_stale_results(had_results):
                if runner is not None:
                    scratch = stack.enter_context(scratch_folder())
                    prediction = _in_windows(prediction, scratch, runner)
                new = replace(new, overruled=_compute(prediction))
            self.results.write(new, [partial(w.write, prediction) for w in writers.values()])
        return FileOutcome.REDONE if had_results else FileOutcome.NEW


def _files(prediction: FilePrediction, stem: str) -> dict[str, ResultWriter]:
    """Name an image's results within their folder, each with its writer."""
    return {
        file_name(writer.folder or kind, stem, writer.suffix_for(prediction)): writer
        for kind, writer in wanted_writers(prediction.options).items()
    }


def _compute(prediction: FilePrediction) -> str:
    """Do the slow work, and return its first warning about an overruled region, if any."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OverruledWarning)
            prediction.compute()
    finally:
        for warning in caught:
            warnings.warn(warning.message, stacklevel=1)
    overruled = (w.message for w in caught if issubclass(w.category, OverruledWarning))
    return next((Message(warning).in_command for warning in overruled), "")


def _in_windows(whole: FilePrediction, scratch: Path, runner: FileRunner) -> FilePrediction:
    """Return the prediction by windows, or the `whole` one if only that can do what is asked."""
    model, options = whole.model, whole.options
    windowed = WindowedPrediction(model, options, whole.path, whole.header, scratch, runner.workers)
    writers, resampled = wanted_writers(options), whole.resampled_pixels
    n_resampled = resampled * len(whole.frames.places)
    needed = max(whole.n_pixels, n_resampled) * model.predictor.bytes_per_pixel
    if resampled and options.window is None and needed <= available_memory():
        return whole  # windows would not resample it
    try:
        windowed.check([kind for kind, writer in writers.items() if not writer.in_windows])
    except RuleError:
        if options.window is not None or needed > available_memory():
            raise
        runner.on_note(
            f"{whole.path} is done whole, in about {needed / 1e9:.1f} GB of memory, since "
            "windows would not give what is asked for."
        )
        return whole
    return windowed


@contextmanager
def _noting_stale_results(had_results: bool) -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError) as error:
        if not had_results:
            raise
        raise ValueError(Message(error, " Its earlier results are out of date.")) from error


def _identify_run(saved: SavedModel, segmenter: Any, options: PredictOptions) -> str:
    """Describe all that decides the results. Folders are resumed only if this text is the same."""
    given = {name: getattr(options, name) for name in _DECIDING_OPTIONS} | {"nodata": saved.nodata}
    settings = {name: value for name, value in given.items() if value}
    settings |= {"boundary_factor": segmenter.boundary_factor, "method": segmenter.method}
    settings |= {name: value for name, value in saved.parameters.items() if name == "resample"}
    return json.dumps([digest(saved.path), settings], sort_keys=True, default=float)


def _find_images(inputs: Sequence[Path], output: Path, mask_suffix: str | None) -> dict[str, str]:
    """Return each image's path by its stem: its path within the inputs, without the extension."""
    sources = [Path(os.path.abspath(source)) for source in inputs]
    if output.exists() and any(source.is_dir() and source.samefile(output) for source in sources):
        raise ValueError(
            f"{output} is a folder of inputs, where results would pass for true masks. "
            f"Choose another --output, such as {output / 'predictions'}."
        )
    files = load_images(sources, mask_suffix=mask_suffix)
    images: dict[str, str] = {}
    taken: dict[str, str] = {}
    for path, name in zip(files.paths, files.names, strict=True):
        stem = (Path(name).parent / split_suffix(path)[0]).as_posix()
        # Names are folded, since many file systems do not tell a.png from A.png.
        if (other := taken.setdefault(fold_name(stem), str(path))) != str(path):
            raise ValueError(
                f"{other} and {path} would have the same result files. Rename one, or predict "
                "them into separate folders."
            )
        images[stem] = other
    return images


def _check_options(model: FileModel, options: PredictOptions) -> None:
    if options.objects:
        if options.unit and not options.spacing:
            raise ValueError("--unit needs --spacing. Otherwise the files give the unit.")
        check_spacing(options.spacing, model.spec.n_spatial)
        if options.ring is not None and not 0 < options.ring < math.inf:
            raise ValueError(f"--ring must be a positive width; got {options.ring}.")
    elif given := [name for name in _MEASURING_OPTIONS if getattr(options, name)]:
        raise ValueError(f"--{given[0]} needs --objects.")
    elif options.background and not options.outlines:
        raise ValueError("--background needs --objects or --outlines.")
    model.object_finder(options.background)
    if options.outlines:
        require_libraries(*options.outlines)


def _check_apart(inputs: Iterable[str | Path], outputs: Iterable[Path]) -> None:
    """Refuse results that would land on an input or on each other, through whatever links."""
    taken = {os.path.realpath(path): f"the input {path}" for path in inputs}
    for path in outputs:
        if (real := os.path.realpath(path)) in taken:
            raise ValueError(f"{path} would replace {taken[real]}. Choose another --output.")
        taken[real] = "another result"


def _check_earlier_runs(results: ResultsFolder, images: dict[str, str]) -> None:
    stale = sorted(results.of_other_runs())
    if stale and not results.overwrite:
        raise ValueError(
            f"{results.folder} holds {len(stale)} result(s) from another model or other options. "
            "Choose another --output, or pass --overwrite."
        )
    if left := [stem for stem in stale if stem not in images]:
        warnings.warn(
            f"{len(left)} result(s) in {results.folder} are from another model or other options, "
            f"and stay so, since their images were not given: {listing(left)}.",
            stacklevel=1,
        )

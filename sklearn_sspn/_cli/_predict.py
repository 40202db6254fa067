"""``sspn predict``."""

import json
import os
import tempfile
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import check_apart, find_images
from sklearn_sspn._cli._large import in_windows, needs_windows
from sklearn_sspn._cli._model import Model, each_file
from sklearn_sspn._cli._objects import Finder
from sklearn_sspn._cli._outputs import OUTPUTS, Prediction
from sklearn_sspn._cli._results import Record, Results, digest, file_name, image_digest
from sklearn_sspn._cli._tables import check_tables, has_tables, write_tables
from sklearn_sspn._data import Header, Metadata, check_spacing, read_header
from sklearn_sspn._utils import Message, listing

# A result's extension may depend on whether its image is flat or a stack.
_ANY_IMAGES = [Header((2**10,) * n, Metadata("TZYX"[-n:]), has_channels=True) for n in (2, 4)]


def predict(options: Namespace) -> int:
    """Write the results of every image that does not have them yet."""
    model = Model.load(options)
    options.objects |= model.has_objects
    _check_object_options(model, options)
    if options.uncertainty and model.has_objects:
        raise ValueError("--uncertainty is for models of classes. Use --probabilities instead.")
    images = find_images(options.images, options.output, options.mask_suffix)
    given = {name: getattr(options, name) for name in ("format", "window", "relax", *_MEASURING)}
    chosen = model.parsing | {name: value for name, value in given.items() if value}
    run = json.dumps([digest(options.model), chosen], sort_keys=True, default=float)
    results = Results(Path(os.path.abspath(options.output)), run, options.overwrite)
    batch = _Batch(model, results, options)
    names = {name for stem in images for h in _ANY_IMAGES for name in batch.files(stem, h).values()}
    check_apart([options.model, *images.values()], (results.folder / n for n in sorted(names)))
    with results.claim():
        _check_earlier_runs(results, images)
        has_own_tables = options.objects or has_tables(results)
        if has_own_tables:
            check_tables(results)
        if model.is_renumbered:
            legend = ", ".join(f"{number} for {name}" for number, name in model.names.items())
            console.note(f"The masks hold {legend}.")
        if options.probabilities:
            console.note(f"The probabilities' bands are {', '.join(model.names.values())}.")
        jobs = [(path, stem) for stem, path in images.items()]
        outcomes = list(each_file(_Batch.finish, batch, jobs, len(jobs), "Predicting", options))
        # Large images take turns, and the workers share the windows of each.
        jobs = [job for job, outcome in zip(jobs, outcomes, strict=True) if outcome == _PUT_OFF]
        in_turn = Namespace(**vars(options) | {"jobs": 1, "progress": False})
        tally = Counter(
            [*outcomes, *each_file(_Batch.finish_large, batch, jobs, len(jobs), "", in_turn)]
        )
        if has_own_tables:
            console.note(f"objects.csv lists {write_tables(results):,} object(s).")
    counts = [f"{tally[outcome]} {outcome}" for outcome in _OUTCOMES if tally[outcome]]
    counts += [f"{tally[None]} failed"] if tally[None] else []
    console.note(f"{len(images)} image(s): {', '.join(counts)}. Results are in {options.output}.")
    return int(tally[None] > 0)


_OUTCOMES = _NEW, _REDONE, _SKIPPED = "predicted", "predicted again", "already done"
_MEASURING = ("background", "spacing", "unit")
_PUT_OFF = "large"


def _check_object_options(model: Model, options: Namespace) -> None:
    if not options.objects:
        if given := [name for name in _MEASURING if getattr(options, name)]:
            raise ValueError(f"--{given[0]} needs --objects.")
        return
    if options.unit and not options.spacing:
        raise ValueError("--unit needs --spacing. Otherwise the files give the unit.")
    check_spacing(options.spacing, model.spec.n_spatial)
    Finder.of(model, options)


def _check_earlier_runs(results: Results, images: dict[str, str]) -> None:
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


@dataclass(frozen=True)
class _Batch:
    """The work on one image. Workers read and write the files, so no pixels pile up."""

    model: Model
    results: Results
    options: Namespace

    def files(self, stem: str, header: Header) -> dict[str, str]:
        """Name each kind of an image's results, within their folder."""
        wanted = {kind: o.suffix(self.model, self.options, header) for kind, o in OUTPUTS.items()}
        return {kind: file_name(kind, stem, suffix) for kind, suffix in wanted.items() if suffix}

    def finish_large(self, path: str, stem: str) -> str:
        """Do as `finish`, for an image that it has put off."""
        with tempfile.TemporaryDirectory(prefix="sspn-") as folder:
            return self.finish(path, stem, Path(folder))

    def finish(self, path: str, stem: str, folder: Path | None = None) -> str:
        """Bring an image's results up to date, and say what that took. Windows need a `folder`."""
        old = self.results.read(stem)
        had_results = bool(self.results.existing(old))
        with _outdating(had_results):
            prediction = Prediction(self.model, self.options, path, read_header(path))
        if folder is None and needs_windows(prediction):
            return _PUT_OFF
        # The digest comes before the pixels, so that an image that changes meanwhile is done again.
        image = image_digest(path)
        files = self.files(stem, prediction.header)
        new = Record(self.results.run, path, image, dict.fromkeys(files.values()), stem)
        if self.results.check(old, new):
            return _SKIPPED
        with _outdating(had_results):
            prediction = prediction if folder is None else in_windows(prediction, folder)
            prediction.compute()
        self.results.write(new, [partial(OUTPUTS[kind].write, prediction) for kind in files])
        return _REDONE if had_results else _NEW


@contextmanager
def _outdating(had_results: bool) -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError) as error:
        if not had_results:
            raise
        raise ValueError(Message(error, " Its earlier results are out of date.")) from error

"""``sspn predict``."""

import json
import os
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import check_apart, find_images
from sklearn_sspn._cli._model import Model, each_file
from sklearn_sspn._cli._results import Record, Results, digest, file_name
from sklearn_sspn._utils import Array, Message, listing
from sklearn_sspn.io import MaskFormat, read_image


def predict(options: Namespace) -> int:
    """Write the results of every image that does not have them yet."""
    model = Model.load(options)
    images = find_images(options.images, options.output, options.mask_suffix)
    run = json.dumps([digest(options.model), model.parsing], sort_keys=True, default=float)
    results = Results(Path(os.path.abspath(options.output)), run, options.overwrite)
    batch = _Batch(model, results, _suffixes(model, options))
    outputs = (results.folder / name for stem in images for name in batch.files(stem))
    check_apart([options.model, *images.values()], outputs)
    with results.claim():
        _check_earlier_runs(results, images)
        if model.is_renumbered:
            legend = ", ".join(f"{number} for {name}" for number, name in model.names.items())
            console.note(f"The masks hold {legend}.")
        jobs = ((path, stem) for stem, path in images.items())
        tally = Counter(each_file(_Batch.finish, batch, jobs, len(images), "Predicting", options))
    counts = [f"{tally[outcome]} {outcome}" for outcome in _OUTCOMES if tally[outcome]]
    counts += [f"{tally[None]} failed"] if tally[None] else []
    console.note(f"{len(images)} image(s): {', '.join(counts)}. Results are in {options.output}.")
    return int(tally[None] > 0)


_OUTCOMES = _NEW, _REDONE, _SKIPPED = "predicted", "predicted again", "already done"


def _suffixes(model: Model, options: Namespace) -> dict[str, str]:
    """Return the extension of each kind of result that is wanted."""
    plain = ".png" if model.predictor.image_model.spec.n_spatial == 2 else ".tif"
    suffixes = {"masks": model.mask_format.suffix if model.mask_format else plain}
    if not options.no_overlays:
        suffixes["overlays"] = ".png"
    if options.parses:
        suffixes["parses"] = ".json"
    return suffixes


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
    suffixes: dict[str, str]

    def files(self, stem: str) -> list[str]:
        """Name an image's results, within their folder."""
        return [file_name(kind, stem, suffix) for kind, suffix in self.suffixes.items()]

    def finish(self, path: str, stem: str) -> str:
        """Bring an image's results up to date, and say what that took."""
        # The digest is taken first, so that an image that changes meanwhile is done again.
        new = Record(self.results.run, path, digest(path), dict.fromkeys(self.files(stem)), stem)
        old = self.results.read(stem)
        if self.results.check(old, new):
            return _SKIPPED
        had_results = bool(self.results.existing(old))
        try:
            writers = self._writers(path)
        except (ValueError, MemoryError) as error:
            if not had_results:
                raise
            raise ValueError(Message(error, " Its earlier results are out of date.")) from error
        self.results.write(new, [writers[kind] for kind in self.suffixes])
        return _REDONE if had_results else _NEW

    def _writers(self, path: str) -> dict[str, Callable[[Path], None]]:
        image = read_image(path)
        parse = self.model.run(image, path, "parse")
        labels = self.model.numbers(parse.labels)
        form = self.model.mask_format or MaskFormat()

        def write_overlay(target: Path) -> None:
            picture = Image.fromarray(self._overlay(image, labels, form))
            picture.save(target, "PNG", compress_level=1)

        def write_parse(target: Path) -> None:
            target.write_text(parse.to_json(), encoding="utf-8")

        return {
            "masks": lambda target: form.write(target, labels, image=path),
            "overlays": write_overlay,
            "parses": write_parse,
        }

    def _overlay(self, image: Array, labels: Array, form: MaskFormat) -> Array:
        """Draw the labels over the image, or over the middle slice of a volume."""
        from sklearn_sspn.plot import overlay

        # After a pipeline's steps, the segmenter's channel_axis need not be the file's.
        if image.ndim > labels.ndim:
            axes = [self.model.predictor.image_model.spec.channel_axis or 0, -1, 0]
            moved = (np.moveaxis(image, axis, -1) for axis in axes)
            image = next((m for m in moved if m.shape[:-1] == labels.shape), image)
        if labels.ndim == 3:
            image, labels = image[len(image) // 2], labels[len(labels) // 2]
        classes = list(self.model.names)
        colors = {label: color for label, color in form.colors.items() if label in classes}
        return overlay(image, labels, classes=classes, colors=colors or None)

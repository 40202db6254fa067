"""What the window's other processes do.

A `Process` runs one of the functions below. Each of those gets a `Channel`, on which it sends
tuples that start with the kind of message.
"""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._batch import (
    FileModel,
    FileOutcome,
    FileRunner,
    PredictOptions,
    SavedModel,
    error_text,
    predict_folder,
)
from sklearn_sspn._data import Loaded
from sklearn_sspn._formats import LazyImage
from sklearn_sspn._napari._process import Channel
from sklearn_sspn._napari._store import Store
from sklearn_sspn._utils import Array, Window, Workers, watching
from sklearn_sspn.interactive import LiveSegmenter
from sklearn_sspn.io import MaskFormat, load_model, save_model
from sklearn_sspn.io._internal import File, load_pairs, pair_strokes

_MARGIN = 32  # of pixels around the view, which a saved model sees too


class _Superseded(BaseException):
    """A newer message has come."""


def follow_strokes(channel: Channel, store: Store) -> None:
    """Answer the latest request for a result or a suggestion, for as long as the window is open."""

    def give_way(*_: Any) -> None:
        if not channel.inbox.empty():
            raise _Superseded

    learner = _Learner(store)
    channel.send("ready")
    requests: dict[str, Any] = {}
    while True:
        while not (requests and channel.inbox.empty()):
            kind, *arguments = channel.inbox.get()
            if kind in ("result", "suggestion"):
                requests[kind] = arguments
            else:
                getattr(learner, kind)(*arguments)
        kind, arguments = next(iter(requests.items()))
        try:
            with watching(give_way):
                channel.send(kind, arguments[0], getattr(learner, kind)(*arguments[1:]), "")
        except _Superseded:
            continue
        except Exception as error:
            channel.send(kind, arguments[0], None, error_text(error))
        del requests[kind]


class _Learner:
    """A `LiveSegmenter` with a store's strokes. Its methods are the kinds of message."""

    def __init__(self, store: Store) -> None:
        self._paths, instances = store.paths, store.settings.instances
        self._live = LiveSegmenter(store.paths, instances=instances, random_state=0)
        self._model: tuple[Any, Array] | None = None
        self.settings(store.settings)
        for i in store.painted(instances):
            try:
                self.strokes(i, None, store.read(i, self._live.shape(i), instances))
            except (ValueError, OSError) as error:
                warnings.warn(error_text(error), stacklevel=1)
        # Kernels compile or load while the user still looks at the image.
        noise = np.random.default_rng(0).random((24, 24))
        strokes = np.where(np.eye(24), np.arange(24) // 12, -1)
        LiveSegmenter([noise], instances=instances).update(0, strokes).predict(0)

    def settings(self, settings: Any) -> None:
        if not settings.instances:
            self._live.class_names = dict(enumerate(settings.classes))
            self._live.grammar = settings.grammar or None

    def strokes(self, i: int, window: Window | None, values: Array) -> None:
        self._live.update(i, np.subtract(values, 1, dtype=np.int32), window)

    def model(self, path: Path | None, labels: list[int]) -> None:
        """Let a saved model give the results. Its classes have these labels among the strokes."""
        self._model = None if path is None else (load_model(path), np.array(labels))

    def result(self, i: int, window: Window, strokes: Array, with_doubt: bool) -> tuple[Any, Any]:
        if self._model is not None:
            return _saved_result(*self._model, self._paths[i], window, strokes), None
        labels = self._live.predict(i, window)
        return labels, self._live.uncertainty(i, window) if with_doubt else None

    def suggestion(self, i: int | None) -> tuple[int, Any]:
        return self._live.suggest(i)


def _saved_result(model: Any, labels: Array, path: Path, window: Window, strokes: Array) -> Array:
    """Predict a window with a saved model, around the strokes of the classes that it knows."""
    image, parts = LazyImage(path), FileModel.of(model)
    n_outer = len(parts.frame_shape(image.header))
    margins = [0] * n_outer + [_MARGIN] * (len(window) - n_outer)
    wide = tuple(
        slice(max(0, w.start - m), w.stop + m) for w, m in zip(window, margins, strict=True)
    )
    inner = tuple(
        slice(w.start - o.start, w.stop - o.start) for w, o in zip(window, wide, strict=True)
    )
    pixels = image[wide]
    painted = np.zeros(pixels.shape[: len(window)], strokes.dtype)
    painted[inner] = strokes
    result = np.full(painted.shape, -1)
    classes = parts.predictor.classes
    for place in np.ndindex(painted.shape[:n_outer]):
        known: Array = np.ma.masked_array(np.zeros(painted[place].shape, classes.dtype), True)
        for label, value in zip(classes, labels + 1, strict=True):
            known[painted[place] == value] = label
        found = model.predict(Loaded([pixels[place]], image.header), known=[known])[0]
        for label, value in zip(classes, labels, strict=True):
            result[place][np.ma.filled(found == label, False)] = value
    return np.where(strokes > 0, strokes.astype(int) - 1, result[inner])


def fit_model(channel: Channel, store: Store, output: Path, with_network: bool) -> None:
    """Fit a model to the saved strokes, as ``sspn fit`` does, and save it."""
    settings, instances = store.settings, store.settings.instances
    if not (files := [File(store.paths[i], store.names[i]) for i in store.painted(instances)]):
        raise ValueError("Nothing is painted yet.")
    base = MaskFormat.from_dict({"form": "instances"}) if instances else None
    data = load_pairs(pair_strokes(files, instances), base, None, None, store.folder)
    model = SSPNInstanceSegmenter(random_state=0)
    if not instances:
        names = dict(enumerate(settings.classes))
        model = SSPNSegmenter(settings.grammar or "auto", class_names=names, random_state=0)
    if with_network:
        from sklearn_sspn.networks import UNet

        model.set_params(classifier=UNet())
    groups = list(map(str, data.images.paths))  # a file's frames are held out together
    with watching(lambda *progress: channel.send("progress", *progress)):
        model.fit(data.images, data.masks, groups=groups if len(groups) > len(files) else None)
    save_model(model, output, mask_format=data.mask_format)
    open_model(channel, output)


def open_model(channel: Channel, path: Path) -> None:
    """Describe a saved model: its classes' names, whether it finds objects, and its scores."""
    model = load_model(path)
    parts, scores = FileModel.of(model), getattr(model, "validation_", None)
    lines = ["This model has no held-out scores."]
    if scores is not None and parts.has_objects:
        counts = ", ".join(f"{n.sum():,} {kind}" for kind, n in scores.counts.items())
        lines = [f"Score (F1) on held-out objects: {scores.f1:.0%}", counts, *scores.caveats]
    elif scores is not None:
        lines = [f"Overlap (IoU) on held-out labels: {scores.grammar.mean_iou:.0%} on average"]
        each = zip(parts.names.values(), scores.grammar.iou, strict=False)
        lines += [f"  {name}: {iou:.0%}" for name, iou in each if not np.isnan(iou)]
        lines += scores.caveats
    channel.send("model", path, list(parts.names.values()), parts.has_objects, "\n".join(lines))


def apply_model(channel: Channel, path: Path, folder: Path, output: Path) -> None:
    """Predict a folder, as ``sspn predict`` does."""

    def note(text: str) -> None:
        channel.send("note", text)

    runner = FileRunner(Workers(), note, note)
    with watching(lambda *progress: channel.send("progress", *progress)):
        outcomes = predict_folder(SavedModel(path), [folder], output, PredictOptions(), runner)
    tally = Counter(outcomes.values())
    counts = ", ".join(f"{tally[kind]} {kind.value}" for kind in FileOutcome if tally[kind])
    note(f"{len(outcomes)} image(s): {counts}. Results are in {output}.")

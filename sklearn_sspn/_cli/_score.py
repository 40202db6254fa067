"""``sspn score``. The tables are laid out from the same dict that ``--json`` prints."""

import json
from argparse import Namespace
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from sklearn_sspn._batch import (
    FileModel,
    FolderScores,
    describe_background,
    score_classes,
    score_objects,
)
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import load_for, load_labelled, saved_model
from sklearn_sspn._data import confusion_scores
from sklearn_sspn._estimator import Scores, percent
from sklearn_sspn._objects import ObjectScores
from sklearn_sspn._utils import table

_COLUMNS = {"classifier": "classifier alone", "grammar": "with the grammar"}
_METRICS = {
    "pixel_accuracy": ("pixel accuracy", confusion_scores.accuracy),
    "mean_class_accuracy": ("mean class accuracy", confusion_scores.mean_recall),
    "mean_iou": ("mean IoU", confusion_scores.mean_iou),
}
_OBJECT_METRICS: dict[str, tuple[str, Callable[[ObjectScores], float]]] = {
    "object_f1": ("object F1 at IoU 0.5", ObjectScores.f1),
    "object_f1_75": ("object F1 at IoU 0.75", lambda scores: scores.f1(0.75)),
    "panoptic_quality": ("panoptic quality", ObjectScores.panoptic_quality),
    "object_count_error": ("mean count error", ObjectScores.count_error),
}
_N_WORST = 5
# A wider confusion matrix is only in the JSON.
_MOST_CLASSES = 16


def score(options: Namespace) -> int:
    """Print a model's scores on a folder."""
    model = FileModel.of(saved_model(options).load())
    show = _show_objects if options.instances or model.has_objects else _show_classes
    n_scored, n_images = show(model, options)
    if n_scored < n_images:
        console.error(f"The scores leave out {n_images - n_scored} of the {n_images} images.")
    return int(n_scored < n_images)


def _show_objects(model: FileModel, options: Namespace) -> tuple[int, int]:
    """Print how well the objects match. Return how many images were scored, and of how many."""
    finder, runner = model.object_finder(options.background), console.runner(options)
    data = load_labelled(options, model.mask_format, instances=True, frames=False)
    paths = [str(path) for path in data.images.paths]
    if not model.has_objects:
        console.note(describe_background(finder))
    n_scored, scores = score_objects(model, finder, data.images, data.masks, paths, runner)
    shares = {key: metric(scores) for key, (_, metric) in _OBJECT_METRICS.items()}
    n_true, n_predicted = scores.numbers().sum(axis=1).tolist()
    if options.json:
        summary = {"n_images": n_scored, **shares, "n_true": n_true, "n_predicted": n_predicted}
        print(json.dumps(summary, indent=2))
    else:
        rows = [[title, f"{shares[key]:.1%}"] for key, (title, _) in _OBJECT_METRICS.items()]
        rows += [["true objects", f"{n_true:,}"], ["predicted objects", f"{n_predicted:,}"]]
        print(table([[f"{n_scored} image(s)", ""], *rows]))
    return n_scored, len(paths)


def _show_classes(model: FileModel, options: Namespace) -> tuple[int, int]:
    """Print the scores with and without the grammar, and return as `_show_objects` does."""
    if options.background:
        raise ValueError("--background needs --instances.")
    data = load_for(model, options, frames=False)
    paths = [str(path) for path in data.images.paths]
    scores = score_classes(model, data.images, data.masks, paths, console.runner(options))
    summary, names = summarise(scores), data.mask_format.class_names | model.names
    if options.json:
        print(json.dumps(summary | {"class_names": names}, indent=2))
    else:
        print(report(summary, names, data.mask_format.colors))
    return scores.n_images, len(paths)


def summarise(scores: FolderScores) -> dict[str, Any]:
    """Return the scores as JSON can hold them, with the worst images first."""
    parsed, _ = scores.grammar
    rows = zip(scores.names, parsed.image_accuracy.tolist(), parsed.image_iou.tolist(), strict=True)
    images = [dict(zip(("name", "pixel_accuracy", "mean_iou"), row, strict=True)) for row in rows]
    images = [image | case._asdict() for image, case in zip(images, scores.cases, strict=True)]
    return {
        "n_images": scores.n_images,
        "classifier": _column(*scores.classifier),
        "grammar": _column(*scores.grammar),
        "dice": _class_means([case.dice for case in scores.cases]),
        # Distances in different units are averaged apart.
        "surface_distance": {
            unit: _class_means([c.surface_distance for c in scores.cases if c.unit == unit])
            for unit in sorted({case.unit for case in scores.cases})
        },
        "images": sorted(images, key=itemgetter("mean_iou")),
    }


def _class_means(cases: list[dict[int, float]]) -> dict[int, float]:
    """Average each class's score over the images that have it, in truth or predicted."""
    labels = sorted({label for case in cases for label in case})
    return {k: float(np.mean([case[k] for case in cases if k in case])) for k in labels}


def _column(scores: Scores, labels: list[int]) -> dict[str, Any]:
    confusion = scores.confusion
    column: dict[str, Any] = {key: float(score(confusion)) for key, (_, score) in _METRICS.items()}
    is_true, is_predicted = confusion.any(axis=1), confusion.any(axis=0)
    for key, is_defined in ("iou", is_true), ("precision", is_predicted), ("recall", is_true):
        shares = getattr(scores, key)
        column[key] = {labels[i]: float(shares[i]) for i in np.flatnonzero(is_defined)}
    return column | {"labels": labels, "confusion": confusion.tolist()}


def report(scores: dict[str, Any], names: dict[int, str], colors: dict[int, str]) -> str:
    """Lay out the result of :func:`summarise` as tables."""
    tables = _overall(scores, names, colors), _confusions(scores, names)
    return "\n\n".join([*tables, _by_case(scores, names), _worst(scores)])


def _overall(scores: dict[str, Any], names: dict[int, str], colors: dict[int, str]) -> str:
    """Show the overall scores and each class's, in per cent."""
    columns = [scores[column] for column in _COLUMNS]
    rows = [[f"{scores['n_images']} image(s)", *_COLUMNS.values(), "precision", "recall"]]
    for key, (title, _) in _METRICS.items():
        rows.append([title, *(f"{column[key]:.1%}" for column in columns), "", ""])
    for label in columns[0]["iou"]:
        title = f"  IoU of {names.get(label, label)} {colors.get(label, '')}".rstrip()
        shares = [column["iou"][label] for column in columns]
        shares += [columns[-1][key].get(label, np.nan) for key in ("precision", "recall")]
        rows.append([title, *map(percent, shares)])
    return table(rows)


def _confusions(scores: dict[str, Any], names: dict[int, str]) -> str:
    """Show what became of each true class's pixels in the parses."""
    labels, matrix = scores["grammar"]["labels"], np.array(scores["grammar"]["confusion"])
    if len(labels) > _MOST_CLASSES:
        return f"For the confusion matrix of these {len(labels)} classes, pass --json."
    titles = [str(names.get(label, label)) for label in labels]
    rows = [
        [f"  {title}", *map(percent, row / row.sum())]
        for title, row in zip(titles, matrix, strict=True)
        if row.any()
    ]
    return table([["true class, taken for", *titles], *rows])


def _by_case(scores: dict[str, Any], names: dict[int, str]) -> str:
    """Show each class's Dice and surface distance, averaged over the images."""
    distances = scores["surface_distance"]
    rows = [["mean over the images", "Dice", *(f"HD95 ({unit})" for unit in distances)]]
    for label, dice in scores["dice"].items():
        lengths = (f"{own[label]:.4g}" if label in own else "" for own in distances.values())
        rows.append([f"  {names.get(label, label)}", percent(dice), *lengths])
    return table(rows)


def _worst(scores: dict[str, Any]) -> str:
    """List the images whose parses have the lowest mean IoU."""
    rows = [
        [f"  {image['name']}", percent(image["mean_iou"]), percent(image["pixel_accuracy"])]
        for image in scores["images"][:_N_WORST]
    ]
    return table([["worst images", "mean IoU", "pixel accuracy"], *rows])

"""``sspn score``."""

import json
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import load_labelled
from sklearn_sspn._cli._model import Model, each_file
from sklearn_sspn._cli._score_objects import score_objects
from sklearn_sspn._data import confusion_scores, count_labels, header_of, masked
from sklearn_sspn._estimator import Scores, percent, pooled_scores
from sklearn_sspn._utils import table

# Pixels by true and predicted label.
_Counts = Counter[tuple[int, int]]
_COLUMNS = {"classifier": "classifier alone", "grammar": "with the grammar"}
_METRICS = {
    "pixel_accuracy": ("pixel accuracy", confusion_scores.accuracy),
    "mean_class_accuracy": ("mean class accuracy", confusion_scores.mean_recall),
    "mean_iou": ("mean IoU", confusion_scores.mean_iou),
}
_N_WORST = 5
# A wider confusion matrix is only in the JSON.
_MOST_CLASSES = 16


def score(options: Namespace) -> int:
    """Print a model's scores on a folder, with and without its grammar."""
    model = Model.load(options)
    if options.instances or model.has_objects:
        return score_objects(model, options)
    if options.background:
        raise ValueError("--background needs --instances.")
    data = load_for(model, options, frames=False)
    paths = [str(path) for path in data.images.paths]
    scores = compare(model, data.images, data.masks, paths, options)
    names = data.mask_format.class_names | model.names
    if options.json:
        print(json.dumps(scores | {"class_names": names}, indent=2))
    else:
        print(report(scores, names, data.mask_format.colors))
    if n_failed := len(paths) - scores["n_images"]:
        console.error(f"The scores leave out {n_failed} of the {len(paths)} images.")
    return int(n_failed > 0)


def load_for(model: Model, options: Namespace, frames: bool) -> Any:
    """Load the labelled folder, with its classes numbered as the model's were."""
    data = load_labelled(options, model.mask_format, frames=frames)
    if model.mask_format is None and data.mask_format.form in ("colors", "labelme"):
        warnings.warn(
            "The model was saved without a mask format, so these masks' classes are numbered "
            "afresh, and perhaps not as in training. Pass mask_format to save_model.",
            stacklevel=1,
        )
    return data


def compare(
    model: Model, images: Any, masks: Any, names: Sequence[str], options: Namespace
) -> dict[str, Any]:
    """Score the classifier alone and the parses, in one pass over the images."""
    totals: list[_Counts] = [Counter(), Counter()]
    jobs = ((name, images[i : i + 1], masks[i : i + 1]) for i, name in enumerate(names))
    n_images, own_scores = 0, []
    results = each_file(_count, model, jobs, len(names), "Scoring", options)
    for name, counts in zip(names, results, strict=True):
        if counts is not None:
            n_images += 1
            if counts[-1]:
                found = _scores(counts[-1])[1]
                own_scores.append(
                    {"name": name, "pixel_accuracy": found.accuracy, "mean_iou": found.mean_iou}
                )
            totals = [total + own for total, own in zip(totals, counts, strict=True)]
    if not totals[0]:
        raise ValueError("There is nothing to score: no usable image has a labelled pixel.")
    columns = dict(zip(_COLUMNS, map(_summarise, totals), strict=True))
    own_scores.sort(key=itemgetter("mean_iou"))
    return {"n_images": n_images, **columns, "images": own_scores}


def report(scores: dict[str, Any], names: dict[int, str], colors: dict[int, str]) -> str:
    """Lay out all of the result of :func:`compare`."""
    tables = tabulate(scores, names, colors), _confusions(scores, names), _worst(scores)
    return "\n\n".join(tables)


def tabulate(scores: dict[str, Any], names: dict[int, str], colors: dict[int, str]) -> str:
    """Lay out the result of :func:`compare`, in per cent."""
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


def _worst(scores: dict[str, Any]) -> str:
    """List the images whose parses have the lowest mean IoU."""
    rows = [
        [f"  {own['name']}", percent(own["mean_iou"]), percent(own["pixel_accuracy"])]
        for own in scores["images"][:_N_WORST]
    ]
    return table([["worst images", "mean IoU", "pixel accuracy"], *rows])


def _count(model: Model, name: str, images: Any, masks: Any) -> list[_Counts]:
    mask, ignored = masks[0], model.ignored
    image, header = images[0], header_of(images, 0)
    outer = () if header is None else model.frame_shape(header)
    pairs = [model.run(image[place], name, "comparison", header) for place in np.ndindex(outer)]
    predictions = [
        np.stack([model.numbers(labels) for labels in own]).reshape(outer + own[0].shape)
        for own in zip(*pairs, strict=True)
    ]
    if mask.shape == predictions[-1].shape:
        mask = masked(mask, predictions[-1] >= 0)  # where the image has no data
    if not count_labels(mask, ignored, name):
        return [Counter(), Counter()]
    result = []
    for labels in predictions:
        matrix, known = confusion_scores.pooled_confusion([mask], [labels], ignored, None)
        cells = np.argwhere(matrix)
        result.append(Counter({(known[i], known[j]): int(matrix[i, j]) for i, j in cells}))
    return result


def _scores(counts: _Counts) -> tuple[list[int], Scores]:
    labels = sorted({label for pair in counts for label in pair})
    matrix = np.array([[counts[true, guess] for guess in labels] for true in labels])
    return labels, pooled_scores([matrix])


def _summarise(counts: _Counts) -> dict[str, Any]:
    labels, found = _scores(counts)
    summary: dict[str, Any] = {
        key: float(metric(found.confusion)) for key, (_, metric) in _METRICS.items()
    }
    is_true, is_predicted = found.confusion.any(axis=1), found.confusion.any(axis=0)
    for key, is_defined in ("iou", is_true), ("precision", is_predicted), ("recall", is_true):
        shares = getattr(found, key)
        summary[key] = {labels[i]: float(shares[i]) for i in np.flatnonzero(is_defined)}
    return {**summary, "labels": labels, "confusion": found.confusion.tolist()}

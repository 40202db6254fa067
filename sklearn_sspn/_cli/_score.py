"""``sspn score``."""

import json
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import load_labelled
from sklearn_sspn._cli._model import Model, each_file
from sklearn_sspn._data import confusion_scores, count_labels, header_of, masked

# Pixels by true and predicted label.
_Counts = Counter[tuple[int, int]]
_COLUMNS = {"classifier": "classifier alone", "grammar": "with the grammar"}
_METRICS = {
    "pixel_accuracy": ("pixel accuracy", confusion_scores.accuracy),
    "mean_class_accuracy": ("mean class accuracy", confusion_scores.mean_recall),
    "mean_iou": ("mean IoU", confusion_scores.mean_iou),
}


def score(options: Namespace) -> int:
    """Print a model's scores on a folder, with and without its grammar."""
    model = Model.load(options)
    data = load_labelled(options, model.mask_format, frames=False)
    if model.mask_format is None and data.mask_format.form in ("colors", "labelme"):
        warnings.warn(
            "The model was saved without a mask format, so these masks' classes are numbered "
            "afresh, and perhaps not as in training. Pass mask_format to save_model.",
            stacklevel=1,
        )
    paths = [str(path) for path in data.images.paths]
    scores = compare(model, data.images, data.masks, paths, options)
    names = data.mask_format.class_names | model.names
    if options.json:
        print(json.dumps(scores | {"class_names": names}, indent=2))
    else:
        print(tabulate(scores, names, data.mask_format.colors))
    if n_failed := len(paths) - scores["n_images"]:
        console.error(f"The scores leave out {n_failed} of the {len(paths)} images.")
    return int(n_failed > 0)


def compare(
    model: Model, images: Any, masks: Any, names: Sequence[str], options: Namespace
) -> dict[str, Any]:
    """Score the classifier alone and the parses, in one pass over the images."""
    totals: list[_Counts] = [Counter(), Counter()]
    jobs = ((name, images[i : i + 1], masks[i : i + 1]) for i, name in enumerate(names))
    n_images = 0
    for counts in each_file(_count, model, jobs, len(names), "Scoring", options):
        if counts is not None:
            n_images += 1
            totals = [total + own for total, own in zip(totals, counts, strict=True)]
    if not totals[0]:
        raise ValueError("There is nothing to score: no usable image has a labelled pixel.")
    return {"n_images": n_images, **dict(zip(_COLUMNS, map(_summarise, totals), strict=True))}


def tabulate(scores: dict[str, Any], names: dict[int, str], colors: dict[int, str]) -> str:
    """Lay out the result of :func:`compare`, in per cent."""
    columns = [scores[column] for column in _COLUMNS]
    rows = [[f"{scores['n_images']} image(s)", *_COLUMNS.values()]]
    for key, (title, _) in _METRICS.items():
        rows.append([title, *(f"{column[key]:.1%}" for column in columns)])
    for label in columns[0]["iou"]:
        title = f"  IoU of {names.get(label, label)} {colors.get(label, '')}".rstrip()
        rows.append([title, *(f"{column['iou'][label]:.1%}" for column in columns)])
    return console.table(rows)


def _count(model: Model, name: str, images: Any, masks: Any) -> list[_Counts]:
    mask = masks[0]
    ignored = [-1]
    if not model.is_renumbered and model.ignore_label is not None:
        given = model.ignore_label
        ignored += list(given) if np.iterable(given) else [given]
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


def _summarise(counts: _Counts) -> dict[str, Any]:
    labels = sorted({label for pair in counts for label in pair})
    matrix = np.array([[counts[true, guess] for guess in labels] for true in labels], float)
    ious = np.diag(matrix) / confusion_scores.unions(matrix)
    scores = {key: float(metric(matrix)) for key, (_, metric) in _METRICS.items()}
    present = np.flatnonzero(matrix.sum(axis=1))
    return {**scores, "iou": {labels[i]: float(ious[i]) for i in present}}

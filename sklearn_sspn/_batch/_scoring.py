"""Score a model on labelled files, by its classes or by its objects. Failed files are left out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._batch._model import FileModel
from sklearn_sspn._batch._runner import FileRunner
from sklearn_sspn._data import (
    IGNORED,
    Frames,
    confusion_scores,
    count_labels,
    header_of,
)
from sklearn_sspn._estimator import Scores, pooled_scores
from sklearn_sspn._formats import Header, masked
from sklearn_sspn._objects import Comparison, ObjectMasks, ObjectScores, number_objects
from sklearn_sspn._prediction import Predictor, PreparedImage
from sklearn_sspn._utils import Array
from sklearn_sspn.measure._internal import ObjectFinder
from sklearn_sspn.metrics import dice_score, surface_distance

# A confusion matrix, and the labels of its rows and columns.
_Confusion = tuple[Array, list[int]]


class CaseScores(NamedTuple):
    """One image's Dice and 95th percentile of surface distances, by class, and their unit."""

    dice: dict[int, float]
    surface_distance: dict[int, float]
    unit: str


class FolderScores(NamedTuple):
    """A model's scores on the classes of some images.

    Attributes
    ----------
    n_images : int
        How many images did not fail.
    names : list of str
        Those of them that have labelled pixels, in the order of the scores per image.
    classifier, grammar : tuple
        The scores without and with the grammar, each with the labels of its confusion matrix.
    cases : list of CaseScores
        Those of the parses, in the order of `names`.
    """

    n_images: int
    names: list[str]
    classifier: tuple[Scores, list[int]]
    grammar: tuple[Scores, list[int]]
    cases: list[CaseScores]


def score_classes(
    model: FileModel, images: Any, masks: Any, names: Sequence[str], runner: FileRunner
) -> FolderScores:
    """Score the classifier alone and the parses, in one pass over the images."""
    n_images, scored = _compare_files(_compare_classes, model, images, masks, names, runner)
    names, results = zip(*scored, strict=True)
    alone, parsed, cases = zip(*results, strict=True)
    return FolderScores(n_images, list(names), _pool(alone), _pool(parsed), list(cases))


def score_objects(
    model: FileModel,
    finder: ObjectFinder,
    images: Any,
    masks: Any,
    names: Sequence[str],
    runner: FileRunner,
) -> tuple[int, ObjectScores]:
    """Match each frame's objects to the true ones. Also return how many images did not fail."""
    shared = model, finder, ObjectMasks.survey(masks, IGNORED).is_binary
    n_images, scored = _compare_files(_compare_objects, shared, images, masks, names, runner)
    comparisons = [frame for _, frames in scored for frame in frames]
    return n_images, ObjectScores(comparisons, np.ones(len(comparisons)))


def _compare_files(
    compare: Callable[..., list[Any]],
    shared: Any,
    images: Any,
    masks: Any,
    names: Sequence[str],
    runner: FileRunner,
) -> tuple[int, list[tuple[str, list[Any]]]]:
    """Count the images that do not fail, and return the name and result of each labelled one."""
    jobs = ((name, images[i : i + 1], masks[i : i + 1]) for i, name in enumerate(names))
    results = list(runner.map(compare, shared, jobs, len(names), "Scoring"))
    scored = [(name, result) for name, result in zip(names, results, strict=True) if result]
    if not scored:
        raise ValueError("There is nothing to score: no usable image has a labelled pixel.")
    return sum(result is not None for result in results), scored


def _compare_classes(model: FileModel, name: str, images: Any, masks: Any) -> list[Any]:
    """Return an image's confusions without and with the grammar, and its `CaseScores`.

    The list is empty if it has no labels.
    """
    mask, image, header = masks[0], images[0], header_of(images, 0)
    frames = model.frames(image, header)
    pairs = model.map_frames(partial(_both_labels, model.predictor), image, header, name)
    alone, parsed = (model.numbers(frames.stack(labels)) for labels in zip(*pairs, strict=True))
    if mask.shape == parsed.shape:
        mask = masked(mask, parsed >= 0)  # where the image has no data
    if not count_labels(mask, model.ignored, name):
        return []
    confusions = [
        confusion_scores.pooled_confusion([mask], [labels], model.ignored, None)
        for labels in (alone, parsed)
    ]
    return [*confusions, _score_case(model, header, mask, parsed, confusions[1][1])]


def _score_case(
    model: FileModel, header: Header | None, mask: Array, parsed: Array, labels: list[int]
) -> CaseScores:
    """Score each class. Slices of a known thickness are a volume, and other frames are averaged."""
    metadata = None if header is None or header.shape[-2:] != mask.shape[-2:] else header.metadata
    is_volume = mask.ndim > 2 and metadata and metadata.pixel_size(3) and metadata.axes[-3] == "Z"
    n_axes = 3 if is_volume else model.spec.n_spatial
    size = metadata.pixel_size(n_axes) if metadata else None
    spacing, unit = size or (model.spacing, "pixel" if model.spacing is None else "given")
    frames = Frames(mask.shape[:-n_axes])
    options: dict[str, Any] = {"labels": labels, "average": None, "ignore_label": model.ignored}
    (dice,) = dice_score([mask], [parsed], **options)
    distances = surface_distance(
        frames.split(mask), frames.split(parsed), spacing=spacing, **options
    )
    return CaseScores(
        dict(zip(labels, dice.tolist(), strict=True)),
        dict(zip(labels, np.nanmean(distances, axis=0).tolist(), strict=True)),
        unit,
    )


def _both_labels(predictor: Predictor, image: PreparedImage) -> tuple[Array, Array]:
    # The parse comes first, since it refuses an image that is too large before any work.
    parsed = predictor.parse(image).labels
    return predictor.classifier_labels(image), parsed


def _pool(confusions: Sequence[_Confusion]) -> tuple[Scores, list[int]]:
    """Add up the matrices of images that need not have the same labels."""
    labels = sorted({label for _, present in confusions for label in present})

    def widen(confusion: _Confusion) -> Array:
        wide = np.zeros((len(labels), len(labels)), np.int64)
        positions = np.searchsorted(labels, confusion[1])
        wide[np.ix_(positions, positions)] = confusion[0]
        return wide

    return pooled_scores(map(widen, confusions)), labels


def _compare_objects(
    shared: tuple[FileModel, ObjectFinder, bool], name: str, images: Any, masks: Any
) -> list[Comparison]:
    """Compare each of an image's frames that has labels."""
    model, finder, is_binary = shared
    image, mask, header = images[0], masks[0], header_of(images, 0)
    frames, comparisons = model.frames(image, header), []
    parses = model.map_frames(model.predictor.parse, image, header, name)
    for place, parse in zip(frames.places, parses, strict=True):
        ids = finder.find(parse)
        if mask.shape != frames.shape + ids.shape:
            raise ValueError(
                f"its mask has shape {mask.shape}, but its prediction has shape "
                f"{frames.shape + ids.shape}. Transpose or resize the mask to match."
            )
        labelled = masked(mask[place], ~np.ma.getmaskarray(ids))
        truth, _ = number_objects(labelled, IGNORED, is_binary, name)
        if truth.max() >= 0:
            comparisons.append(Comparison.of(truth, np.asarray(ids)))
    return comparisons

"""Scores of some images' labels, and those that a fit finds on held-out pixels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data import IGNORED, confusion_scores
from sklearn_sspn._estimator._stages import Fit
from sklearn_sspn._objects import Comparison, ObjectErrors, ObjectScores
from sklearn_sspn._pixel_model import N_FOLDS, Example, HeldOut, TrainingSet
from sklearn_sspn._utils import Array, listing, printable, table
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.learning._internal import Contrast, Evaluator

# With fewer images than this, scores differ much from one training set to the next.
_ENOUGH_IMAGES = 5
_HOW = {
    "images": "each by a classifier that did not see it",
    "groups": "each by a classifier that did not see its group",
    "windows": "each part by a classifier that saw the other parts",
    "given": "from the probabilities that came with them",
}


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """How well some labels match their masks. All scores run from 0 to 1.

    Attributes
    ----------
    confusion : ndarray of shape (n_classes, n_classes)
        The number of pixels of each true class (rows) that got each class (columns).
    image_accuracy, image_iou : ndarray of shape (n_images,)
        Each image's pixel accuracy, and its mean IoU over the classes in its mask.
    """

    confusion: Array
    image_accuracy: Array
    image_iou: Array

    @property
    def accuracy(self) -> float:
        """The share of all pixels that are right."""
        return float(confusion_scores.accuracy(self.confusion))

    @property
    def mean_iou(self) -> float:
        """The mean of `iou` over the classes in the masks."""
        return float(confusion_scores.mean_iou(self.confusion))

    @property
    def iou(self) -> Array:
        """Each class's intersection over union, or NaN if it is neither true nor predicted."""
        return self._hits_over(confusion_scores.unions(self.confusion))

    @property
    def precision(self) -> Array:
        """The share of each class's predicted pixels that are right, or NaN if there are none."""
        return self._hits_over(self.confusion.sum(axis=0))

    @property
    def recall(self) -> Array:
        """The share of each class's true pixels that are found, or NaN if there are none."""
        return self._hits_over(self.confusion.sum(axis=1))

    def _hits_over(self, totals: Array) -> Array:
        shares: Array = np.diag(self.confusion) / np.where(totals > 0, totals, np.nan)
        return shares

    def __repr__(self) -> str:
        return f"<Scores: accuracy {self.accuracy:.1%}, mean IoU {self.mean_iou:.1%}>"


def pooled_scores(confusions: Iterable[Array]) -> Scores:
    """Add up the confusion matrices of one or more images, holding one at a time."""
    total: Any = 0
    per_image = []
    for confusion in confusions:
        total = total + confusion
        per_image.append(
            (confusion_scores.accuracy(confusion), confusion_scores.mean_iou(confusion))
        )
    return Scores(total, *np.array(per_image).T)


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """A segmenter's ``validation_``: its scores on the training images, from the folds of ``fit``.

    ``print(validation)`` shows a table. The :ref:`guide <validation>` says what was chosen on the
    pixels that are scored.

    Attributes
    ----------
    classifier, grammar : Scores
        For the classifier's likeliest classes, and for the parses.
    classes : ndarray of shape (n_classes,)
        The labels, as in ``classes_``.
    class_names : dict or None
        Their names.
    images : ndarray of shape (n_images,)
        The numbers of the images that were scored. Of a large set these are a sample, and of a very
        large image only some windows count.
    held_out : {"images", "groups", "windows", "given"}
        What the classifiers did not see. With one or two images, it is windows of them.
        ``"given"`` is for ``classifier="passthrough"``, where nothing is held out.
    unseen : list of labels
        The classes that lie in one fold only, which no classifier could both learn and be
        tested on.

    Notes
    -----
    No network is scored on pixels that it was trained on, but the scores are not those of a test
    set:

    - **They are raised** by what is chosen on the scored pixels: whether images are normalised,
      how the networks are blended, whether context is used, the contrast, and the grammar's
      structure and weights. The features' scales come from all images, as does any fitted
      transformer given as ``features``. Context networks learn from the outputs of first networks
      that were trained on the other folds.
    - **They are lowered** because each classifier saw only two thirds of the images.
    - **They vary** with the few images that they are measured on, by several points of mean IoU,
      and by more than ten if some classes show in only one image. A class that no mask has is not
      counted.

    ``caveats`` lists what was too scarce:

    One or two images
        Windows of them are held out. Expect lower scores on new images.

    Three or four images
        The scores are a rough guide.

    A class lies in one fold only
        It cannot be both learned and tested, so its IoU is about 0. ``unseen`` lists it.

    Many or very large images
        A sample is scored, and ``images`` says which. The crops of a huge image count as one
        image.

    ``classifier="passthrough"``
        Nothing is held out. The scores are too high if the probabilities' model saw these images.

    One tiny image; or your own classifier, with ``fit_weights=False`` and a given grammar
        There are no folds, and ``validation_`` is None. So it is in models saved without scores.
    """

    classifier: Scores
    grammar: Scores
    classes: Array
    class_names: Mapping[Any, str] | None
    images: Array
    held_out: str
    unseen: list[Any]

    @property
    def caveats(self) -> list[str]:
        """Sentences on where there was too little data, and what that does to the scores."""
        sentences = _caveats(self.held_out, len(self.images))
        if self.unseen:
            sentences.append(
                f"Too few images show {listing(map(self._name, self.unseen))} for a fair score, "
                "which lowers the mean. Label more."
            )
        return sentences

    def _name(self, label: Any) -> str:
        return str((self.class_names or {}).get(label, label))

    def __repr__(self) -> str:
        return (
            f"<Validation on {len(self.images)} image(s): mean IoU {self.grammar.mean_iou:.1%}, "
            f"and {self.classifier.mean_iou:.1%} for the classifier alone>"
        )

    def __str__(self) -> str:
        title = f"Scores on {len(self.images)} training image(s), {_HOW[self.held_out]}:"
        names = [self._name(label) for label in self.classes.tolist()]
        rows = _rows(self.classifier, self.grammar, names)
        return "\n".join([title, table(rows), *map(printable, self.caveats)])


def _caveats(held_out: str, n_images: int) -> list[str]:
    if held_out == "windows":
        return [
            "There are too few images to hold any out, so these scores are for other parts of "
            "the same ones. Expect lower scores on new images."
        ]
    if held_out == "given":
        return ["The scores are too high if the probabilities' model saw these images."]
    return ["With so few images, these scores are a rough guide."] * (n_images < _ENOUGH_IMAGES)


def _rows(alone: Scores, parsed: Scores, names: list[str]) -> list[list[str]]:
    """Lay out the scores as a table. Precision and recall are the parses'."""
    columns = (alone.iou, parsed.iou, parsed.precision, parsed.recall)
    rows = [
        ["", "classifier alone", "with the grammar", "precision", "recall"],
        ["pixel accuracy", percent(alone.accuracy), percent(parsed.accuracy), "", ""],
        ["mean IoU", percent(alone.mean_iou), percent(parsed.mean_iou), "", ""],
    ]
    for k in np.flatnonzero(parsed.confusion.any(axis=1)):
        rows.append([f"  IoU of {names[k]}", *(percent(column[k]) for column in columns)])
    return rows


def percent(share: float) -> str:
    """Write a share, or a dash for one that is not defined."""
    return "-" if np.isnan(share) else f"{share:.1%}"


def validate(
    fit: Fit,
    data: TrainingSet,
    held_out: HeldOut,
    evaluator: Evaluator,
    classes: Array,
    grammar: Grammar,
    contrast: Contrast,
) -> Validation | None:
    """Score a fit on its held-out images, unless the classifier saw their pixels."""
    if (how := _how_held_out(fit, data, held_out.models[0].is_passthrough)) is None:
        return None
    unseen = [] if how == "given" else classes[_folds_by_class(data).sum(axis=0) == 1].tolist()
    confusions = evaluator.confusions(grammar, contrast, fit.origins)
    images = sorted(confusions)
    alone, parsed = (pooled_scores(confusions[i][k].toarray() for i in images) for k in (0, 1))
    names = None if fit.settings.class_names is None else dict(fit.settings.class_names)
    return Validation(alone, parsed, classes, names, np.array(images), how, unseen)


def _how_held_out(fit: Fit, data: TrainingSet, is_given: bool) -> str | None:
    """Say what the classifiers did not see, as a key of `_HOW`, or None if they saw everything."""
    if is_given:
        return "given"
    if len({piece.fold for piece in data.pieces}) == 1:
        return None
    origins, groups = fit.origins, fit.inputs.groups
    n_images = len(set(origins[data.labelled]))
    if len({(origins[piece.image], piece.fold) for piece in data.pieces}) > n_images:
        return "windows"
    is_grouped = groups is not None and 1 < len(set(groups[data.labelled])) < n_images
    return "groups" if is_grouped else "images"


def _folds_by_class(data: TrainingSet) -> Array:
    """Mark the classes that each fold has."""
    if not data.has_unseen_images:
        marks: Array = np.any(list(data.map(_classes_of_pieces, None, None)), axis=0)
        return marks
    marks = np.zeros((N_FOLDS, len(data.classes)), bool)
    for piece in data.pieces:
        marks[piece.fold] |= data.counts[piece.image] > 0
    return marks


def _classes_of_pieces(_: None, example: Example) -> Array:
    truth, marks = example.truth(), np.zeros((N_FOLDS, len(example.classes)), bool)
    for piece in example.pieces:
        numbers = truth[piece.window]
        marks[piece.fold, numbers[numbers != IGNORED]] = True
    return marks


@dataclass(frozen=True, eq=False, repr=False)
class ObjectValidation:
    """An instance segmenter's ``validation_``: its scores on the folds of ``fit``.

    ``print(validation)`` shows a table. See :ref:`checking_objects`.

    Attributes
    ----------
    f1, panoptic_quality : float
        As in :mod:`sklearn_sspn.metrics`, from 0 to 1.
    counts : dict of ndarray of shape (n_images,)
        How many objects of each image are ``"true"``, ``"predicted"``, ``"missed"``, ``"false"``,
        ``"merged"`` and ``"split"``.
    images, held_out
        As in :class:`Validation`.

    Notes
    -----
    A merged object is a predicted one that holds most of each of several true ones, and a split
    object is a true one that holds most of each of several predicted ones. Any other true object
    without a match at an IoU of 0.5 is missed, and any other predicted one is false.
    """

    f1: float
    panoptic_quality: float
    counts: dict[str, Array]
    images: Array
    held_out: str

    @property
    def caveats(self) -> list[str]:
        """Sentences on why the scores may differ from those on new images."""
        return [
            "The splitting and the grammar were tuned on these images, which raises the scores.",
            *_caveats(self.held_out, len(self.images)),
        ]

    def __repr__(self) -> str:
        return f"<ObjectValidation on {len(self.images)} image(s): F1 {self.f1:.1%}>"

    def __str__(self) -> str:
        title = f"Scores on {len(self.images)} training image(s), {_HOW[self.held_out]}:"
        rows = [["object F1 at IoU 0.5", percent(self.f1)]]
        rows += [["panoptic quality", percent(self.panoptic_quality)]]
        rows += [[f"{kind} objects", f"{n.sum():,}"] for kind, n in self.counts.items()]
        return "\n".join([title, table(rows), *self.caveats])


def count_objects(image: Comparison) -> dict[str, int]:
    """Count an image's true and predicted objects, and each kind of error."""
    errors = zip(ObjectErrors._fields, map(len, image.errors()), strict=True)
    return {"true": image.n_true, "predicted": int(image.is_scored.sum()), **dict(errors)}


def validate_objects(
    fit: Fit, data: TrainingSet, scores: ObjectScores, numbers: list[int]
) -> ObjectValidation | None:
    """Sum up the held-out objects of some windows, which lie in the images of these numbers."""
    if (how := _how_held_out(fit, data, fit.settings.is_passthrough)) is None:
        return None
    images, owners = np.unique(fit.origins[numbers], return_inverse=True)
    rows = [count_objects(window) for window in scores.comparisons]
    counts = {k: np.bincount(owners, [row[k] for row in rows]).astype(int) for k in rows[0]}
    return ObjectValidation(scores.f1(), scores.panoptic_quality(), counts, images, how)

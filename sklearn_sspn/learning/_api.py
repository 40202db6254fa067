"""Weight and structure fitting for people who have their own class costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import (
    Labels,
    as_collection,
    check_pairs,
    check_sample_weight,
    check_spacing,
    class_numbers,
    load,
    load_image,
    load_labels,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar, check_producible, resolve_terminals
from sklearn_sspn.inference._internal import check_classes, check_costs, check_image
from sklearn_sspn.learning._contrast import PLAIN, UNIFORM
from sklearn_sspn.learning._held_out import (
    DEFAULT_OBJECTIVE,
    Evaluator,
    GrammarTask,
    HeldOutSample,
    check_objective,
)
from sklearn_sspn.learning._masks import MaskStatistics, MaskSummary
from sklearn_sspn.learning._prices import with_price
from sklearn_sspn.learning._search import search_grammar


def learn_grammar(
    costs: Any,
    masks: Any,
    *,
    images: Any = None,
    classes: ArrayLike | None = None,
    class_names: Mapping[Any, str] | None = None,
    ignore_label: Any = -1,
    objective: str = DEFAULT_OBJECTIVE,
    spacing: Sequence[float] | None = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Grammar:
    """Learn a grammar's structure and weights from class costs and true masks.

    The masks suggest which classes exclude or enclose each other, which come in order, and how
    many objects they form. A suggestion is adopted only if parses of the costs bear it out.
    The weights are for the contrast of :func:`~sklearn_sspn.infer_sspn`.

    Parameters
    ----------
    costs : collection of arrays of shape (*spatial, n_classes)
        Minus the log probabilities, on images that their model was **not trained on**. Costs on
        training images are too sure of themselves, and give too little smoothing.
    masks : collection of masks
        The true labels.
    images : collection of images, optional
        What contrast is measured on, with channels last, as in :func:`~sklearn_sspn.infer_sspn`.
    classes : array-like of shape (n_classes,), optional
        The label of each entry of the costs' last axis. By default 0, 1, 2 and so on.
    class_names : dict, optional
        Maps labels to the names that the grammar uses.
    ignore_label : label or list of labels, default=-1
        Pixels with such a label are not scored.
    objective : {"regions", "accuracy", "mean_iou"}, default="regions"
        What to maximise, as for :class:`~sklearn_sspn.SSPNSegmenter`.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis.
    sample_weight : array-like of shape (n_images,), optional
        The weight of each image's pixels.
    n_jobs : int, optional
        The number of threads.

    Returns
    -------
    Grammar
        A grammar with every weight written. If it has rules, it has a price for exceptions too.

    See Also
    --------
    fit_weights : Fit the weights of a given grammar.
    """
    options = (classes, class_names, ignore_label, objective, spacing, sample_weight)
    return _fit(None, costs, masks, images, *options, n_jobs)


def fit_weights(
    costs: Any,
    masks: Any,
    grammar: Grammar | str,
    *,
    images: Any = None,
    classes: ArrayLike | None = None,
    class_names: Mapping[Any, str] | None = None,
    ignore_label: Any = -1,
    objective: str = DEFAULT_OBJECTIVE,
    spacing: Sequence[float] | None = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Grammar:
    """Fit a grammar's unwritten weights to class costs and true masks.

    Parameters
    ----------
    costs, masks
        As for :func:`learn_grammar`.
    grammar : Grammar or str
        The grammar, or its text. Weights that it writes are kept.
    images, classes, class_names, ignore_label, objective, spacing, sample_weight, n_jobs
        As for :func:`learn_grammar`.

    Returns
    -------
    Grammar
        The same productions, with every weight written.

    Examples
    --------
    >>> import numpy as np
    >>> masks = np.kron([[[0, 1]]], np.ones((6, 24, 12), int))
    >>> noise = np.random.default_rng(0).normal(size=(6, 24, 24, 2))
    >>> grammar = fit_weights(noise - np.eye(2)[masks], masks, "Scene -> 0 1")
    >>> grammar.productions[0].boundary > 0.5
    True
    """
    grammar = as_grammar(grammar)
    options = (classes, class_names, ignore_label, objective, spacing, sample_weight)
    return _fit(grammar, costs, masks, images, *options, n_jobs)


def _fit(
    grammar: Grammar | None,
    costs: Any,
    masks: Any,
    images: Any,
    classes: ArrayLike | None,
    class_names: Mapping[Any, str] | None,
    ignore_label: Any,
    objective: str,
    spacing: Sequence[float] | None,
    sample_weight: ArrayLike | None,
    n_jobs: int | None,
) -> Grammar:
    check_objective(objective)
    costs, masks = as_collection(costs, "costs"), as_collection(masks, "masks")
    check_pairs(costs, masks, ("costs", "masks"))
    if images is not None:
        images = as_collection(images, "images")
        check_pairs(images, masks, ("images", "masks"))
    given = Labels(masks, ignore_label)
    labels = check_classes(classes, np.atleast_1d(load(costs, 0)).shape[-1])
    weights = check_sample_weight(sample_weight, len(masks))
    counts = given.counts(labels, weights)
    if grammar is not None:
        check_producible(grammar, given.found.tolist(), class_names)
        resolve_terminals(grammar, labels.tolist(), class_names)

    known = given.among(labels)

    def truth(i: int) -> Array:
        return class_numbers(load_labels(masks, i), known)

    labelled = np.flatnonzero(counts.any(axis=1)).tolist()
    statistics = MaskStatistics({i: MaskSummary.of(truth(i), len(labels)) for i in labelled})
    spacing = check_spacing(spacing, len(statistics.summaries[labelled[0]].shape))
    contrast = UNIFORM if images is None else PLAIN
    sample, held_out = HeldOutSample.choose(statistics, (contrast,), spacing, seed=0), []
    for i in sample.images:
        image_costs, shape = load(costs, i), statistics.summaries[i].shape
        if image_costs.shape != (*shape, len(labels)):
            raise ValueError(
                f"The costs of image {i} have shape {image_costs.shape}, but its mask has shape "
                f"{shape}. Give one cost per pixel for each of the {len(labels)} classes."
            )
        image = np.zeros(shape, np.uint8) if images is None else load_image(images, i)
        channels = check_image(image, shape)
        held_out += sample.crop(i, check_costs(image_costs), channels, truth(i), weights[i])
    task = GrammarTask(labels.tolist(), class_names, np.ones(len(labels)), objective, statistics)
    evaluator = Evaluator(task, sample, held_out, n_jobs)
    return with_price(evaluator, *search_grammar(evaluator, grammar), grammar)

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

    Notes
    -----
    Like ``grammar="auto"``, this reads rules from all the masks, whole, and tries them in this
    order, each on top of those already adopted. Up to 3% of the masks, of an outline or of an area
    may break a rule, as slips of the pen.

    Alternatives
        These are classes that never share a mask, in enough masks for that to be no accident. The
        rule is adopted if it gains or, from 50 masks on, loses no more than noise and half a
        point.
    Objects (``+``)
        These are many objects on a background, and the parts that belong together. The rule must
        gain more than noise.
    Order (``stacked``)
        At least four masks must show the layers, along any axis, and the first layer may come
        again last. The rule must gain.
    Enclosure (``nested``)
        At least four objects must touch the outside only through one class. In a volume, that may
        hold only within the slices along one axis. The rule may lose no more than noise and half a
        point.
    Counts (``most``)
        The same one to four objects must show in at least four masks, and in three out of four.
        The rule must gain.
    A hierarchy
        Classes that interleave finely get a lower boundary, if that gains more than noise.

    Alternatives, objects and counts are statements about whole images. They are not tried on
    windows, nor if over half of the pixels are unlabelled. Scribbles always give the flat grammar.

    The price of an exception is twice what any wrong region gained on the held-out images, and at
    least 60. It is lowered if a rule would otherwise take a quarter of a class from a training
    mask. A grammar that you write gets a price only if its one rule is a fitted ``each``.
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

    Notes
    -----
    Every candidate is tried by parsing training images, on class costs from classifiers that did
    not see them, and is scored by the :ref:`objective <objective>`. The search starts from mild
    smoothing, and from the class biases that would be best if the probabilities were exact. It
    adjusts one weight at a time, and keeps a change that gains a tenth of a point. The shared
    weights come first: the boundary, the strength of the biases, ``each`` and the contrast. Then
    come the rules of :func:`learn_grammar`, and the boundaries of single productions. Those
    boundaries, and any ``each`` above 0, must also gain more than the noise between images.

    Doing worse than the classifier alone is penalised: any loss of mean IoU counts three times
    more, and it is dear to erase a class from an image in which the classifier finds even a little
    of it. If the result is still behind the classifier, the boundaries and biases are set to 0.

    The contrast, in an estimator
        The image may be blurred by one pixel first, so that noise is no edge. The contrast may
        also have a floor of 0.05 or 0.2, so that a speck with a sharp rim is not free, or of 1,
        which ignores the image. This choice is saved with the model, and is not part of the
        grammar's text. It is made again for a grammar that you pass back, unless
        ``fit_weights=False``, which gives the plain contrast of :func:`~sklearn_sspn.infer_sspn`.
    Few masks
        These cannot show how unsure the classifier will be on new images, so they limit the
        boundary: at a floor of 0.2, to 1.6 times their number, but to no less than 5 and no more
        than 50.
    Large data
        The search parses at most 4.5 megapixels, choosing images so that every class is shown,
        some 20 to 80 times. If an image has over 2 megapixels, or four images would not fit, it
        parses windows.
    Scribbles
        These show no outlines. They get a blur of 1, a floor of 0.2, and count as an eighth of a
        mask towards that limit. Each class's strokes are weighted by the area that the classifier
        gives it.

    Every class gets a bias: it is the ``cost`` of a production that has one class, and the
    ``bias`` of one that has several.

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

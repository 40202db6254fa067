"""The scikit-learn estimator for classes, and the order of the stages of its fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import (
    accuracy,
    as_collection,
    check_pairs,
    gather,
    pooled_confusion,
)
from sklearn_sspn._estimator import _stages as stages
from sklearn_sspn._estimator._base import Segmenter
from sklearn_sspn._estimator._scores import validate
from sklearn_sspn._estimator._stages import Fit, Fitted
from sklearn_sspn._prediction import ImageModel, KnownPixels
from sklearn_sspn._tiling import predict_into
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar._internal import clear_weights
from sklearn_sspn.inference import Parse
from sklearn_sspn.learning._internal import fit_warning, search_grammar, with_price


class SSPNSegmenter(Segmenter):
    """Segment images with a pixel classifier and an image grammar.

    ``fit`` trains the classifier on sampled pixels, and fits the grammar to its predictions on
    held-out images. ``predict`` finds each image's parse with graph cuts. Read more in the
    :doc:`guide </getting_started>`.

    `X` is always a collection of images: a list of arrays or paths, an array with the images along
    its first axis, or files from :func:`sklearn_sspn.io.load_folder`. `y` is a collection of
    masks, whose dimensions say which axes are spatial.

    Parameters
    ----------
    grammar : "auto", "flat", Grammar or str, default="auto"
        ``"auto"`` learns a grammar from the masks, and falls back on ``"flat"``: one boundary
        between any two classes, and a bias for each. Any other string is a grammar's text.
    features : "filters", "raw", slice, transformer or callable, default="filters"
        What the classifier sees: :class:`~sklearn_sspn.features.FilterFeatures`, all or some of
        the channels, or the output of an image transformer or of a function of one image. Those
        get images with their channels last, and without that axis if there is one channel.
    boundary_features : the same forms as `features`, default="raw"
        What contrast is measured on. Outlines are cheap where these change sharply.
    classifier : classifier, "passthrough" or None, default=None
        Any scikit-learn classifier with ``predict_proba``; it gets standardised features. None is
        a small neural network, which also uses position and context where held-out images show that
        they help. With ``"passthrough"`` the features are the probabilities, and ``"filters"``
        means ``"raw"``. A :class:`~sklearn_sspn.networks.UNet` also learns shapes.
    augment : "auto" or False, default="auto"
        Also learn from copies of the images that are mirrored, zoomed, turned if that helps, and
        exposed anew as far as the training images vary. Only built-in features are augmented.
    normalize : "auto", "image" or None, default="auto"
        ``"image"`` gives each image the middle and the range that are typical in ``fit``, so that
        exposure and offset do not matter. None keeps the values. ``"auto"`` chooses on held-out
        images, and is None with fewer than three images or without the built-in filters.
    nodata : float or sequence of float, optional
        The value, such as 0 or NaN, that a pixel without data has in every channel. Masked arrays
        and files' own tags count as well. Such pixels get no class, and affect no others.
    boundary_factor : float or dict, default=1.0
        Multiplies every boundary, or those of the heads that a dict names. Larger values give
        smoother outlines and erase small regions. It acts at prediction only, so changing it needs
        no refit. Search it on a logarithmic scale, from about 0.25 to 4.
    connectivity : "auto", 1 or 2, default="auto"
        With 2, diagonal neighbours pay the boundary too, which gives round outlines. With 1,
        outlines tend to run along the axes, and parsing is faster. ``"auto"`` is 2 for pictures and
        1 for volumes. The grammar is fitted under it, so changing it needs a refit.
    fit_weights : "auto" or bool, default="auto"
        Fit the weights that the grammar leaves unwritten, all of them (True) or none (False).
    objective : {"regions", "accuracy", "mean_iou"}, default="regions"
        What the grammar is fitted for. ``"regions"`` is mean IoU plus half the pixel accuracy, less
        about a point for each doubling of :func:`~sklearn_sspn.metrics.region_count_error`.
    method : {"multiscale", "pixel", "superpixel"}, default="multiscale"
        How to parse; see :func:`infer_sspn`. It acts at prediction only.
    superpixels : {"slic", "felzenszwalb"} or callable, default="slic"
        For ``method="superpixel"``. A function gets the boundary features and returns a map.
    ignore_label : label or list of labels, default=-1
        Pixels with such a label are neither learned nor scored.
    classes : array-like, optional
        Fixes ``classes_``, and so the order of the probabilities' columns.
    class_names : dict, optional
        Maps labels to the names that grammars use. ``predict`` still returns labels.
    channel_axis : int or None, default=-1
        The axis of each image that holds its channels, if it has one more axis than its mask.
    channels : sequence of str or int, optional
        The names or the positions of the channels to learn from; by default, all. If the files
        name their channels, the model remembers the names and finds them in any order.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, for the filters and the boundaries.
    resample : "auto" or False, default="auto"
        Bring an image whose file gives another pixel size to that of training, and its result back
        to the image's own grid. ``predict_into`` does not resample, and warns instead.
    class_weight : dict or "balanced", optional
        Multiplies each class's probability, and its pixels in the objective.
    max_pixels : int, optional
        About how many pixels, at most, are sampled to train the classifier. By default 400,000, or
        150,000 with a classifier or features of your own.
    memory : str, path or joblib.Memory, optional
        Caches ``fit``, so that a search over parameters that act at prediction fits once per fold.
        Another grammar reuses the classifier, and new masks reuse deep features and your own.
        Changed data, files and versions of this package are noticed; edits to your code are not.
    n_jobs : int, optional
        The number of joblib workers; each image is one job. Results do not depend on it.
    random_state : int or RandomState, optional
        Seeds the sampling, the folds and the classifier.
    verbose : int, default=0
        Show progress bars if positive.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    grammar_ : Grammar
        The fitted grammar, without `boundary_factor`. Print it, edit the text and pass it back.
    validation_ : ~sklearn_sspn.inspection.Validation or None
        Scores on held-out training pixels; print it. It is None if there was too little to hold
        out, and for a model from the first release. See :ref:`validation`.
    features_ : transformer or slice
        What gives the classifier's input.
    classifier_ : object
        The fitted copy of `classifier`, or the default network, or ``"passthrough"``.
    normalize_ : "image" or None
        Whether each image is normalised.

    See Also
    --------
    infer_sspn : Parse class costs that come from elsewhere.

    Notes
    -----
    With *e* the :func:`~sklearn_sspn.metrics.region_count_error` and *n* the true number of
    regions per image, the penalty of ``objective="regions"`` is ``0.01 * log2(1 + 4 * e / n)``.
    Under every objective, a mean IoU below the classifier's own is penalised. At
    ``boundary_factor=0`` nothing is smoothed, but biases, ``each`` and hard rules still act. If a
    dict would raise a boundary over one above it, that is capped, with a warning.

    Objects should be about as many pixels across as in training, since augmentation covers a zoom
    of only about a third, and filters and weights are in pixels. With ``"passthrough"`` or
    ``features="raw"``, you can instead multiply `boundary_factor` by the zoom.

    Each of the `n_jobs` workers holds one image's features and one copy of the model, or during
    ``fit`` of the sampled pixels. With fewer images than workers, the spare cores work within the
    images, as threads. That gains less, since graph cuts do not run side by side on threads. The
    model reaches the workers through a temporary folder named ``sspn-*``, which only a forced kill
    leaves behind.

    Under joblib's Dask backend, jobs go to the cluster unless ``n_jobs=1``. joblib waits 10
    seconds for the first worker, or its ``wait_for_workers_timeout``, and ``sspn`` waits an hour.
    During ``fit`` the scheduler holds the sampled pixels, about 100 MB by default, and the grammar
    is fitted in your own process. An image that kills several workers in turn raises Dask's
    ``KilledWorker``. On Linux, the check of available memory takes in the limits of a container, a
    SLURM job or a systemd unit.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> X, y = make_scenes(12, shape=(48, 64), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", random_state=0).fit(X[:10], y[:10])
    >>> segmenter.predict(X[10:]).shape
    (2, 48, 64)
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        spurious: Any = None,
    ) -> Self:
        """Fit the classifier and the grammar.

        Parameters
        ----------
        X : collection of images
            Each has its mask's shape, and may have an axis of channels.
        y : collection of masks
            Whole numbers, booleans or strings, in 2-D or 3-D.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image's pixels.
        groups : array-like of shape (n_images,), optional
            Images of one group, such as tiles of one scene, are held out together.
        spurious : collection of masks, optional
            Positive on marks, such as callipers or captions, that a
            :class:`~sklearn_sspn.networks.UNet` must not rely on. An image without any may have
            None. See :ref:`spurious_marks`.

        Returns
        -------
        self
            The fitted segmenter.

        Notes
        -----
        Of an image with more than 67 million pixels, ``fit`` reads only crops around the labels,
        with margins of up to 256 pixels, or 64 in a volume. If those add up to more than 67
        million pixels, it takes a sample that has every class.

        - A mask that is an array or a path is searched window by window, and refused above 100
          gigapixels.
        - The crops of one image are held out together, unless there is no other image.
        - Position, the context of whole rows, and rules about whole images (alternatives, ``+``
          and ``most``) are not learned. You can still write such rules.
        - ``normalize="auto"`` does not normalise. ``normalize="image"`` reads the whole image
          once, for its exposure.
        """
        fitted = self._fit(fit_segmenter, X, y, sample_weight, groups, spurious=spurious)
        self.validation_ = fitted.validation
        return self

    def predict(self, X: Any, known: Any = None) -> Array:
        """Label every pixel.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.
        known : collection of masks, optional
            Labels that pixels must keep, and `ignore_label` where nothing is known. The rest is
            arranged around them. See :ref:`known_pixels`.

        Returns
        -------
        ndarray
            One mask per image: stacked if `X` is a numeric array, else in an object array. Where
            an image has no data, its mask is masked.

        Raises
        ------
        ValueError
            If known pixels contradict a rule that is absolute.

        Warns
        -----
        UserWarning
            For each image in which a sure region is :ref:`overruled <overruled>`.
        """
        X, predictor = self._check_images(X), self._predictor()
        return gather(
            predictor.map(predictor.labels, X, self._workers(), *self._known(X, known)), X
        )

    def parse(self, X: Any, known: Any = None) -> list[Parse]:
        """Find each image's parse tree.

        Parameters
        ----------
        X, known
            As for :meth:`predict`.

        Returns
        -------
        list of Parse
            One per image. Their grammar includes `boundary_factor`.
        """
        X, predictor = self._check_images(X), self._predictor()
        return list(predictor.map(predictor.parse, X, self._workers(), *self._known(X, known)))

    def _known(self, X: Any, known: Any) -> list[Any]:
        """Return the further arguments of ``Predictor.map``."""
        if known is None:
            return []
        check_pairs(X, masks := as_collection(known, "known"), ("X", "known"))
        return [KnownPixels(masks, self.classes_.tolist(), self.ignore_label)]

    def predict_into(
        self,
        image: Any,
        out: Any,
        *,
        instances: Any = None,
        window: int | Sequence[int] | None = None,
        relax: bool = False,
    ) -> Any:
        """Label one image of any size, window by window. See :doc:`/large_images`.

        Parameters
        ----------
        image : array-like or path
            One image: a file, such as a tiled TIFF or an OME-Zarr, or anything that has a shape
            and can be sliced, such as a memory map or a zarr or dask array.
        out : array-like
            Gets the labels. It has the image's spatial shape, and slices of it can be assigned to.
            Pixels without data get `ignore_label`, or if its type cannot hold that its greatest
            value. Nothing is written until the whole image is parsed.
        instances : array-like of int, optional
            Gets a number, from 1, for each outermost instance of a symbol such as ``Cell+``, and 0
            elsewhere. An instance has one number, however many windows it lies in.
        window : int or sequence of int, optional
            The sides of a window, which are rounded up to a multiple of 16 or so. By default the
            work on one takes up to 1.5 GB.
        relax : bool, default=False
            Lift the grammar's rules that windows cannot keep, such as ``most``, and keep the rest.

        Returns
        -------
        array-like
            `out`.

        Raises
        ------
        ValueError
            If a rule cannot be kept across windows, unless `relax` is true.

        Notes
        -----
        Each window is read with a margin as wide as the features look, and parsed with an overlap
        of 64 pixels, or 16 in a volume. What reaches further comes from earlier passes, each of
        which is made only if the model needs it.

        Reading
            The exposure, the scale of the contrast, and the windows that have no data, which are
            not parsed.

        Filtering
            The widest filters, where their margins would be larger than the windows, as in
            volumes.

        Context
            What the first classifier makes of the surroundings, and of whole rows.

        Choosing productions
            One production for each symbol outside the instances, such as ``Animal -> cow |
            sheep``. Every pixel counts, so one small animal is enough.

        Parsing
            The labels.

        Mending seams
            A new parse of each place where two windows break a rule together, or end a region in a
            straight line. If a region is too large for that, a warning says where.

        The passes keep one or two bytes a pixel, and a quarter of a byte more for each class with
        context, in a folder named ``sspn-*`` in the temporary folder. Objects add up to eight
        bytes. Set ``TMPDIR`` if that folder is small or lies in memory.

        Your own ``features`` must look no further than 64 pixels, and use no statistics of the
        image that they are given. Superpixels are found in each window anew, so they differ from
        those of the whole.

        Boundaries, costs, alternatives, ``+`` and ``each`` are kept across windows. An object that
        reaches beyond the overlap is judged by the part that is in view. The other rules fare as
        follows.

        ``layout=nested``
            Kept. A breach at a seam that cannot be mended is an error, or with `relax` a warning.
        ``layout=stacked``
            Kept, by windows that span the stack's axis. It is refused if those would be very
            large: with a few classes, from about 100,000 pixels along that axis, or 6,000 in a
            volume. `relax` then lifts the order.
        ``most``
            Refused, since no window can count the objects of the others. `relax` lifts the limit.
        Alternatives deeper within an instance
            Refused, since they would have to agree throughout an object of any size. With `relax`,
            they agree as far as a window sees.
        Alternatives that have the same classes, and a layout
            Refused, since only the whole image tells them apart. `relax` lifts those layouts.

        A refusal comes before any pixel is read, and names the rule. A grammar with a price for
        :ref:`exceptions <exceptions>`, as every learned one with rules has, is never refused. It
        is treated as with ``relax=True``, and each window chooses its own alternatives.

        Workers read a path themselves, and must see it at the same place. They need no access to
        `out` or to the temporary folder. A compressed TIFF should be tiled, since each window
        decodes all the strips that it touches.
        """
        check_is_fitted(self)
        options = {"instances": instances, "window": window, "relax": relax}
        void = self.ignore_label
        predict_into(self._predictor(), image, out, self._workers(), ignore_label=void, **options)
        return out

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the pixel accuracy, pooled over the images, without the ignored pixels.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.
        y : collection of masks
            The true labels. A label that ``fit`` never saw counts as wrong.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image's pixels.

        Returns
        -------
        float
            From 0 to 1.
        """
        X, y = self._check_images(X), as_collection(y, "y")
        check_pairs(X, y, ("X", "y"))
        predictions = self._predict(X, is_scored=True)
        confusion, _ = pooled_confusion(y, predictions, self.ignore_label, sample_weight)
        return float(accuracy(confusion))


def fit_segmenter(fit: Fit) -> Fitted:
    """Run the stages of ``SSPNSegmenter.fit``. The result can be cached."""
    settings = fit.settings
    masks = fit.spec.void_without_data(fit.inputs.X, fit.inputs.y)
    labels = stages.read_labels(fit, masks)
    features, contrast = stages.fit_features(fit, masks)
    classes = stages.choose_classes(fit, labels, features)
    grammar = stages.check_grammar(settings, labels, classes)
    data = stages.make_folds(fit, masks, labels, classes)
    weights = stages.weigh_classes(settings.class_weight, classes, data)

    # A grammar with every weight written is still searched, for the contrast that suits it.
    searches = grammar is None or bool(settings.fit_weights)
    model, held_out = stages.fit_pixel_model(fit, data, features, weights, needs_folds=searches)
    image_model = ImageModel(fit.spec, features, model, contrast, held_out.exposure)
    if grammar is not None and not held_out.models:
        return Fitted(classes, settings.class_names, image_model, grammar, None)

    evaluator = stages.hold_out(
        fit, data, held_out, contrast, classes, weights, tries_contrasts=searches
    )
    form = contrast.form
    if grammar is None or searches:
        found, form = search_grammar(evaluator, grammar, held_out.shrinkage)
        grammar = with_price(evaluator, found, form, written=grammar)
        grammar = grammar if settings.fit_weights else clear_weights(grammar)
    validation = validate(fit, data, held_out, evaluator, classes, grammar, form)
    image_model = replace(image_model, contrast=replace(contrast, form=form))
    if validation is not None:
        image_model = replace(image_model, warns_above=fit_warning(evaluator, grammar, form))
    return Fitted(classes, settings.class_names, image_model, grammar, validation)

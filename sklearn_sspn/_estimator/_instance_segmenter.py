"""The scikit-learn estimator for objects."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sklearn_sspn._data import as_collection, check_pairs, gather
from sklearn_sspn._estimator._base import Segmenter
from sklearn_sspn._estimator._object_stages import fit_objects
from sklearn_sspn._objects import ObjectMasks, ObjectScores
from sklearn_sspn._prediction import InstanceSplitter, ObjectPredictor
from sklearn_sspn._tiling import objects_into
from sklearn_sspn._utils import Array


class SSPNInstanceSegmenter(Segmenter):
    """Find each object in images, also where objects touch.

    It parses images as :class:`SSPNSegmenter` does, and splits touching objects with a watershed
    on their predicted depth. ``fit`` chooses how readily they are split, and how small they may
    be, on held-out images. Read more in the :doc:`guide </objects>`.

    Parameters
    ----------
    grammar : "auto", "flat", Grammar or str, default="auto"
        ``"auto"`` puts any number of objects on a background, and reads their kinds and parts from
        any `labels`. ``"flat"`` lets each object hold any of the objects' classes. Any other
        string is a grammar's text, whose outermost repeated symbols are the objects. Without
        `labels`, its classes are ``background`` and ``object``, or 0 and 1.
    features, boundary_features, classifier, augment, normalize, nodata
        As for :class:`SSPNSegmenter`. With ``classifier="passthrough"``, the features are the
        probabilities of the classes, and a network learns the objects' insides from those.
    boundary_factor, fit_weights, objective, method, superpixels
        As for :class:`SSPNSegmenter`. The splitting is fitted whatever `fit_weights` is.
    ignore_label : label or list of labels, default=-1
        Marks unlabelled pixels, in `y` and in `labels`.
    classes, class_names, class_weight
        As for :class:`SSPNSegmenter`, for the classes of `labels`, or else for 0 and 1.
    channel_axis, channels, spacing, resample, max_pixels, memory, n_jobs, random_state, verbose
        As for :class:`SSPNSegmenter`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in `labels`, or else 0 for the background and 1 for objects.
    grammar_ : Grammar
        The fitted grammar, without `boundary_factor`. Its ``each`` erases small objects.
    validation_ : ~sklearn_sspn.inspection.ObjectValidation or None
        Scores on held-out training images; print it. It is None if there was too little to hold
        out, and for a model that was saved without it. See :ref:`checking_objects`.
    features_, classifier_, normalize_
        As for :class:`SSPNSegmenter`. Without `labels`, the classifier's own classes are zones:
        the background, gaps, and levels of depth.

    See Also
    --------
    sklearn_sspn.measure.object_table : Measure the objects.

    Notes
    -----
    Objects are split in four steps:

    1. A classifier learns zones: the background, the gaps where two objects meet, and four levels
       of depth within an object. With ``labels``, it shares its features with the classifier of
       those.
    2. The image is parsed, which gives clumps. A watershed cuts each into basins, one for each
       peak of the predicted depth weighted by the distance to the outline.
    3. Basins are merged, the surest first. A logistic regression judges each border by its waist,
       its dip in depth, its chance of being a gap, and the sizes and roundness of the two sides.
       It is trained on held-out images, and stays near a general rule unless they clearly call for
       another, as masks of lobed objects do.
    4. Each object becomes an instance of the parse. It takes its own kind, pays ``each``, and pays
       for its outline with its neighbours, so the energy is that of the :doc:`model </model>`.

    ``fit`` chooses ``each``, which erases small and faint objects, and how readily objects split,
    for the mean of F1 and panoptic quality on held-out images. To split objects by evidence of
    your own, pass ``objects`` to :func:`~sklearn_sspn.infer_sspn`.

    :func:`~sklearn_sspn.inspection.review_masks` and :func:`~sklearn_sspn.inspection.explain` are
    for classes only, and do not take this estimator.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_sspn import SSPNInstanceSegmenter
    >>> rows, columns = np.indices((40, 60))
    >>> ids = np.select([np.hypot(rows - 20, columns - x) < 10 for x in (21, 39)], [1, 2])
    >>> image = (ids > 0) + np.random.default_rng(0).normal(0, 0.1, ids.shape)
    >>> model = SSPNInstanceSegmenter(augment=False, random_state=0).fit([image], [ids])
    >>> int(model.predict([image[::-1]])[0].max())
    2
    """

    _parting: InstanceSplitter

    def fit(
        self,
        X: Any,
        y: Any,
        labels: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        spurious: Any = None,
    ) -> Self:
        """Fit the classifier, the grammar and the splitting of objects.

        Parameters
        ----------
        X : collection of images
            Each has its mask's shape, and may have an axis of channels.
        y : collection of masks
            One positive id per object, and 0 for the background, in 2-D or 3-D. If the masks hold
            only one id between them, the objects are their connected regions.
        labels : collection of masks, optional
            The class of each pixel, the background's too, which gives objects kinds and parts.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image.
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
        """
        labels = None if labels is None else as_collection(labels, "labels")
        fitted = self._fit(
            fit_objects, X, y, sample_weight, groups, labels, has_ids=True, spurious=spurious
        )
        assert fitted.splitter is not None
        self._parting, self.validation_ = fitted.splitter, fitted.validation
        return self

    def predict(self, X: Any) -> Array:
        """Find the objects, as the ``instances`` of :meth:`parse`.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.

        Returns
        -------
        ndarray
            One map per image, with its objects numbered from 1 and the background 0: stacked if
            `X` is a numeric array, else in an object array. Pixels without data are masked.
        """
        X = self._check_images(X)
        return gather(self._predict(X), X)

    def predict_into(
        self,
        image: Any,
        out: Any,
        *,
        window: int | Sequence[int] | None = None,
        relax: bool = False,
    ) -> Any:
        """Find the objects in one image of any size, :ref:`window by window <large_objects>`.

        Parameters
        ----------
        image : array-like or path
            As for :meth:`SSPNSegmenter.predict_into`.
        out : array-like of int
            Gets the ids, from 1, and 0 for the background and where there are no data. An object
            has one id, however many windows it lies in.
        window, relax
            As for :meth:`SSPNSegmenter.predict_into`.

        Returns
        -------
        array-like
            `out`.

        Raises
        ------
        ValueError
            If the model was fitted with `labels`, or has another rule that windows cannot keep.

        Notes
        -----
        Windows overlap by about one and a half times the width of a typical object, but by 64 to
        256 pixels, or 16 to 64 in a volume. A larger object is judged by the part that is in view.
        The objects are numbered in another order than in the whole image, and the command writes
        32-bit ids.

        Windows are refused for a model that was fitted with ``labels``, class weights or
        ``"passthrough"``, or whose grammar has layouts, a choice of scenes, or objects of several
        classes. The command then takes the image whole if there is memory for that. To be
        measured, the box around an object must fit in memory.
        """
        check_is_fitted(self)
        objects_into(self._predictor(), image, out, self._workers(), window=window, relax=relax)
        return out

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the objects' F1 at an IoU of 0.5, pooled over the images.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.
        y : collection of masks
            The true objects, as for :meth:`fit`.
        sample_weight : array-like of shape (n_images,), optional
            The weight of each image's objects.

        Returns
        -------
        float
            From 0 to 1, as :func:`~sklearn_sspn.metrics.object_f1` gives it.
        """
        X, y = self._check_images(X), as_collection(y, "y")
        check_pairs(X, y, ("X", "y"))
        truths = ObjectMasks.survey(y, self.ignore_label)
        return ObjectScores.of(truths, self._predict(X, is_scored=True), sample_weight).f1()

    def _predictor(self) -> ObjectPredictor:
        return ObjectPredictor(**vars(super()._predictor()), parting=self._parting)

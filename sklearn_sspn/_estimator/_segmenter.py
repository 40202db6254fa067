"""The scikit-learn estimator. It checks its parameters, and leaves the work to other modules."""

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, check_memory

from sklearn_sspn._classify import Passthrough, UserClassifier, check_classifier
from sklearn_sspn._data import (
    accuracy,
    as_collection,
    check_pairs,
    check_sample_weight,
    gather,
    pooled_confusion,
)
from sklearn_sspn._estimator._fitting import Fitted, Inputs, Settings, fit_segmenter, stamps
from sklearn_sspn._estimator._predicting import Output, Predictor
from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.features._internal import ImageEstimator
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar, check_boundary_factor, scale_boundaries
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import check_method
from sklearn_sspn.learning._internal import DEFAULT_OBJECTIVE, check_objective


class SSPNSegmenter(ImageEstimator):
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
        means ``"raw"``.
    augment : "auto" or False, default="auto"
        Also learn from copies of the images that are mirrored, zoomed, turned if that helps, and
        exposed anew as far as the training images vary. Only built-in features are augmented.
    normalize : "auto", "image" or None, default="auto"
        ``"image"`` gives each image the median and the range that are typical in ``fit``, so that
        exposure and offset do not matter. None keeps the values. ``"auto"`` chooses on held-out
        images, and is None with fewer than three images or without the built-in filters.
    nodata : float or sequence of float, optional
        The value, such as 0 or NaN, that a pixel without data has in every channel. Masked arrays
        and files' own tags count as well. Such pixels get no class, and affect no others.
    boundary_factor : float or dict, default=1.0
        Multiplies every boundary, or those of the heads that a dict names. Larger values give
        smoother outlines and erase small regions. It acts at prediction only, so changing it needs
        no refit. Search it on a logarithmic scale, from about 0.25 to 4.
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
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, for the filters and the boundaries.
    class_weight : dict or "balanced", optional
        Multiplies each class's probability, and its pixels in the objective.
    max_pixels : int, default=150_000
        About how many pixels, at most, are sampled to train the classifier.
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
    features_ : transformer or slice
        What gives the classifier's input.
    classifier_ : object
        The fitted copy of `classifier`, or the default network, or ``"passthrough"``.
    normalize_ : "image" or None
        Whether each image is normalised.

    See Also
    --------
    infer_sspn : Parse class costs that come from elsewhere.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> X, y = make_scenes(12, shape=(48, 64), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", random_state=0).fit(X[:10], y[:10])
    >>> segmenter.predict(X[10:]).shape
    (2, 48, 64)
    """

    def __init__(
        self,
        grammar: Grammar | str = "auto",
        *,
        features: Any = "filters",
        boundary_features: Any = "raw",
        classifier: Any = None,
        augment: bool | str = "auto",
        normalize: str | None = "auto",
        nodata: float | Sequence[float] | None = None,
        boundary_factor: float | Mapping[str, float] = 1.0,
        fit_weights: bool | str = "auto",
        objective: str = DEFAULT_OBJECTIVE,
        method: str = "multiscale",
        superpixels: Any = "slic",
        ignore_label: Any = -1,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        max_pixels: int = 150_000,
        memory: Any = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.grammar = grammar
        self.features = features
        self.boundary_features = boundary_features
        self.classifier = classifier
        self.augment = augment
        self.normalize = normalize
        self.nodata = nodata
        self.boundary_factor = boundary_factor
        self.fit_weights = fit_weights
        self.objective = objective
        self.method = method
        self.superpixels = superpixels
        self.ignore_label = ignore_label
        self.classes = classes
        self.class_names = class_names
        self.channel_axis = channel_axis
        self.spacing = spacing
        self.class_weight = class_weight
        self.max_pixels = max_pixels
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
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

        Returns
        -------
        self
            The fitted segmenter.
        """
        settings = self._settings()
        if y is None:
            raise ValueError("SSPNSegmenter requires y to be passed, but the target y is None.")
        X, y = as_collection(X, "X"), as_collection(y, "y")
        inputs = Inputs(
            X, y, check_sample_weight(sample_weight, len(X)), _check_groups(groups, len(X))
        )
        memory = _memory(self.memory, settings)
        fit = _fit if memory is None else memory.cache(_fit, ignore=["workers", "memory"])
        # A generator advances with each fit, so the cache is keyed on what it draws.
        state = self.random_state
        state = None if state is None else check_random_state(state).randint(2**31 - 1)
        fitted = fit(settings, inputs, state, memory and stamps(inputs), self._workers(), memory)
        check_boundary_factor(self.boundary_factor, fitted.grammar)
        self.classes_, self._image_model, self.grammar_ = fitted
        # A loaded model's format describes the masks of its earlier fit.
        self.__dict__.pop("mask_format_", None)
        self._class_names = None if self.class_names is None else dict(self.class_names)
        return self

    def predict(self, X: Any) -> Array:
        """Label every pixel.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.

        Returns
        -------
        ndarray
            One mask per image: stacked if `X` is a numeric array, else in an object array.
        """
        X = self._check_images(X)
        return gather(self._map(X, "labels"), X)

    def predict_proba(self, X: Any) -> Array:
        """Return the classifier's probabilities, before the grammar.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.

        Returns
        -------
        ndarray
            One array of shape (*spatial, n_classes) per image, collected as by :meth:`predict`.

        Notes
        -----
        For this method, :func:`~sklearn.model_selection.cross_val_predict` takes `y` for one label
        per image, and fails. Give it the masks as ``params={"y": y}`` instead.
        """
        X = self._check_images(X)
        return gather(self._map(X, "probabilities"), X)

    def parse(self, X: Any) -> list[Parse]:
        """Find each image's parse tree.

        Parameters
        ----------
        X : collection of images
            Of any size, with the channels seen in ``fit``.

        Returns
        -------
        list of Parse
            One per image. Their grammar includes `boundary_factor`.
        """
        return list(self._map(self._check_images(X), "parse"))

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
        confusion, _ = pooled_confusion(y, self._map(X, "labels"), self.ignore_label, sample_weight)
        return float(accuracy(confusion))

    @property
    def features_(self) -> Any:
        """The fitted transformer, or the slice of channels, that gives the classifier's input."""
        return self._image_model.features.source

    @property
    def classifier_(self) -> Any:
        """The fitted copy of `classifier`, or the default network, or ``"passthrough"``."""
        fitted = self._image_model.classifier.classifier
        if isinstance(fitted, UserClassifier):
            return fitted.estimator
        return "passthrough" if isinstance(fitted, Passthrough) else fitted

    @property
    def normalize_(self) -> str | None:
        """``"image"`` if each image is normalised, else None."""
        exposure = self._image_model.exposure
        return "image" if exposure is not None and exposure.normalize else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _settings(self) -> Settings:
        """Check the parameters, before any slow work."""
        check_method(self.method)
        check_objective(self.objective)
        if isinstance(self.superpixels, str) and self.superpixels not in ("slic", "felzenszwalb"):
            raise ValueError(
                "superpixels must be 'slic', 'felzenszwalb' or a function of one image; got "
                f"{self.superpixels!r}."
            )
        if not (isinstance(self.fit_weights, bool | np.bool_) or self.fit_weights == "auto"):
            raise ValueError(
                f"fit_weights must be 'auto', True or False; got {self.fit_weights!r}."
            )
        if not (isinstance(self.max_pixels, int | np.integer) and self.max_pixels > 0):
            raise ValueError(f"max_pixels must be a positive integer; got {self.max_pixels!r}.")
        check_classifier(self.classifier)
        if not (isinstance(self.augment, bool | np.bool_) or self.augment == "auto"):
            raise ValueError(f"augment must be 'auto' or False; got {self.augment!r}.")
        if not (self.normalize is None or self.normalize in ("auto", "image")):
            raise ValueError(f"normalize must be 'auto', 'image' or None; got {self.normalize!r}.")
        if self.normalize == "image" and isinstance(self.classifier, str):
            raise ValueError(
                "normalize='image' would spoil the probabilities of classifier='passthrough'. "
                "Normalise the images before the model that gives them, and leave normalize out."
            )
        is_given = not (isinstance(self.grammar, str) and self.grammar in ("auto", "flat"))
        grammar = as_grammar(self.grammar) if is_given else self.grammar
        check_boundary_factor(
            self.boundary_factor, grammar if isinstance(grammar, Grammar) else None
        )
        names = set(Settings.__annotations__) - {"grammar"}
        return Settings(grammar=grammar, **{name: getattr(self, name) for name in names})

    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.verbose)

    def _check_images(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._image_model.spec.collection(X)

    def _predictor(self) -> Predictor:
        check_method(self.method)
        grammar = scale_boundaries(self.grammar_, self.boundary_factor)
        options = (self.classes_, self._class_names, self.method, self.superpixels)
        return Predictor(self._image_model, grammar, *options)

    def _map(self, X: Any, output: Output) -> Iterator[Any]:
        return self._predictor().map(X, output, self._workers())


def _check_groups(groups: ArrayLike | None, n_images: int) -> Array | None:
    if groups is None:
        return None
    groups = np.asarray(groups)
    if groups.shape != (n_images,):
        raise ValueError(
            f"groups has shape {groups.shape}. Give one name or number for each of the "
            f"{n_images} images."
        )
    return groups.astype(str)


def _memory(memory: Any, settings: Settings) -> Any:
    """Return the cache, if any, having checked that the settings can be stored in it."""
    if memory is None:
        return None
    try:
        pickle.dumps(settings)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ValueError(
            f"With memory, every parameter must be picklable ({error}). Define functions with "
            "def at the top level of a module, or pass memory=None."
        ) from error
    return check_memory(os.fspath(memory) if isinstance(memory, os.PathLike) else memory)


def _fit(
    settings: Settings, inputs: Inputs, seed: int | None, stamps: Any, workers: Workers, memory: Any
) -> Fitted:
    """Fit. `stamps` only makes the cache notice code and files that have changed."""
    seed = check_random_state(None).randint(2**31 - 1) if seed is None else seed
    return fit_segmenter(settings, inputs, seed, workers, memory)[0]

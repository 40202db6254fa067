"""What the estimators share: their parameters, the checks of those, and their common methods."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, check_memory

from sklearn_sspn._data import as_collection, check_sample_weight, gather
from sklearn_sspn._estimator._stages import Fit, Fitted, Inputs, Settings, survey
from sklearn_sspn._pixel_model import PixelLearner, SpuriousMasks, check_classifier
from sklearn_sspn._prediction import ImageModel, Predictor
from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.features._internal import ImageEstimator
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar, check_boundary_factor, scale_boundaries
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import check_connectivity, check_method
from sklearn_sspn.learning._internal import DEFAULT_OBJECTIVE, check_objective


class Segmenter(ImageEstimator):
    """The base of `SSPNSegmenter`, which describes the parameters, and `SSPNInstanceSegmenter`."""

    classes_: Array
    grammar_: Grammar
    _image_model: ImageModel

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
        connectivity: int | str = "auto",
        fit_weights: bool | str = "auto",
        objective: str = DEFAULT_OBJECTIVE,
        method: str = "multiscale",
        superpixels: Any = "slic",
        ignore_label: Any = -1,
        classes: ArrayLike | None = None,
        class_names: Mapping[Any, str] | None = None,
        channel_axis: int | None = -1,
        channels: Sequence[str | int] | None = None,
        spacing: Sequence[float] | None = None,
        resample: bool | str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        max_pixels: int | None = None,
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
        self.connectivity = connectivity
        self.fit_weights = fit_weights
        self.objective = objective
        self.method = method
        self.superpixels = superpixels
        self.ignore_label = ignore_label
        self.classes = classes
        self.class_names = class_names
        self.channel_axis = channel_axis
        self.channels = channels
        self.spacing = spacing
        self.resample = resample
        self.class_weight = class_weight
        self.max_pixels = max_pixels
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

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
        X, predictor = self._check_images(X), self._predictor()
        return gather(predictor.map(predictor.probabilities, X, self._workers()), X)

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
        X, predictor = self._check_images(X), self._predictor()
        return list(predictor.map(predictor.parse, X, self._workers()))

    @property
    def features_(self) -> Any:
        """The fitted transformer, or the slice of channels, that gives the classifier's input."""
        return self._image_model.features.source

    @property
    def classifier_(self) -> Any:
        """The fitted copy of `classifier`, or the default network, or ``"passthrough"``."""
        return self._image_model.classifier.estimator

    @property
    def normalize_(self) -> str | None:
        """``"image"`` if each image is normalised, else None."""
        exposure = self._image_model.exposure
        return "image" if exposure is not None and exposure.normalize else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _fit(
        self,
        run_stages: Callable[[Fit], Fitted],
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        labels: Any = None,
        has_ids: bool = False,
        spurious: Any = None,
    ) -> Fitted:
        """Check the arguments of ``fit``, run its stages unless they are cached, and keep that."""
        settings = self._settings()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, y = as_collection(X, "X"), as_collection(y, "y")
        weights, groups = check_sample_weight(sample_weight, len(X)), check_groups(groups, len(X))
        if spurious is not None and not isinstance(self.classifier, PixelLearner):
            raise ValueError(
                "spurious needs classifier=UNet(). For another classifier, hide the marks as no "
                "data, by giving the images as masked arrays."
            )
        spurious = None if spurious is None else SpuriousMasks.check(spurious, y)
        inputs = Inputs(X, y, weights, groups, labels, has_ids, spurious)
        memory = _memory(self.memory, settings)
        run = _run if memory is None else memory.cache(_run, ignore=["workers", "memory"])
        # A generator advances with each fit, so the cache is keyed on what it draws.
        state = self.random_state
        state = None if state is None else check_random_state(state).randint(2**31 - 1)
        stamps = memory and inputs.stamps()
        fitted: Fitted = run(run_stages, settings, inputs, state, stamps, self._workers(), memory)
        check_boundary_factor(self.boundary_factor, fitted.grammar)
        # A loaded model's format describes the masks of its earlier fit.
        self.__dict__.pop("mask_format_", None)
        self.classes_, self.grammar_ = fitted.classes, fitted.grammar
        self._class_names = None if fitted.class_names is None else dict(fitted.class_names)
        self._image_model = fitted.image_model
        return fitted

    def _settings(self) -> Settings:
        """Check the parameters, before any slow work."""
        check_method(self.method)
        check_objective(self.objective)
        if not (isinstance(self.connectivity, str) and self.connectivity == "auto"):
            check_connectivity(self.connectivity)
        if isinstance(self.superpixels, str) and self.superpixels not in ("slic", "felzenszwalb"):
            raise ValueError(
                "superpixels must be 'slic', 'felzenszwalb' or a function of one image; got "
                f"{self.superpixels!r}."
            )
        if not (isinstance(self.fit_weights, bool | np.bool_) or self.fit_weights == "auto"):
            raise ValueError(
                f"fit_weights must be 'auto', True or False; got {self.fit_weights!r}."
            )
        is_count = isinstance(self.max_pixels, int | np.integer) and self.max_pixels > 0
        if not (is_count or self.max_pixels is None):
            raise ValueError(f"max_pixels must be a positive integer; got {self.max_pixels!r}.")
        check_classifier(self.classifier)
        if not (isinstance(self.augment, bool | np.bool_) or self.augment == "auto"):
            raise ValueError(f"augment must be 'auto' or False; got {self.augment!r}.")
        _check_resample(self.resample)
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
        resamples = _check_resample(self.resample)
        return Predictor(self._image_model, grammar, *options, resamples)

    def _predict(self, X: Any, *, is_scored: bool = False) -> Iterator[Array]:
        predictor, model = self._predictor(), self._image_model
        if is_scored:
            # A score counts what is overruled, so a search need not warn of every candidate.
            quiet = replace(model, warns_above=model.warns_above._replace(once=np.inf))
            predictor = replace(predictor, image_model=quiet)
        return predictor.map(predictor.labels, X, self._workers())


def check_groups(groups: ArrayLike | None, n_images: int) -> Array | None:
    """Return the name of each image's group, if there are groups."""
    if groups is None:
        return None
    groups = np.asarray(groups)
    if groups.shape != (n_images,):
        raise ValueError(
            f"groups has shape {groups.shape}. Give one name or number for each of the "
            f"{n_images} images."
        )
    return groups.astype(str)


def _check_resample(resample: Any) -> bool:
    if not (isinstance(resample, bool | np.bool_) or resample == "auto"):
        raise ValueError(f"resample must be 'auto' or False; got {resample!r}.")
    return bool(resample)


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


def _run(
    run_stages: Callable[[Fit], Fitted],
    settings: Settings,
    inputs: Inputs,
    seed: int | None,
    stamps: Any,
    workers: Workers,
    memory: Any,
) -> Fitted:
    """Fit. `stamps` only makes the cache notice code and files that have changed."""
    seed = check_random_state(None).randint(2**31 - 1) if seed is None else seed
    return run_stages(survey(settings, inputs, seed, workers, memory))

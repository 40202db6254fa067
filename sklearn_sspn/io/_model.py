"""Saving and loading fitted models."""

from collections.abc import Iterable
from typing import Any

from sklearn_sspn._utils import StrPath, unwrap
from sklearn_sspn.io._format import MaskFormat


def save_model(model: Any, path: StrPath, *, mask_format: MaskFormat | None = None) -> None:
    """Save a fitted model in a file that runs no code when it is loaded.

    The file appears whole or not at all, and later releases open it. See :doc:`/saving`.

    Parameters
    ----------
    model : SSPNSegmenter, SSPNInstanceSegmenter or Pipeline
        A fitted segmenter, or a pipeline that ends in one.
    path : str or path-like
        The file, which is replaced if it exists. By custom it ends in ``.sspn``.
    mask_format : MaskFormat, default=None
        The form, class names and colours of the training masks. By default, the ``mask_format_``
        of a model that was loaded.

    Raises
    ------
    ValueError
        If the model holds something that cannot be stored, such as a lambda. Nothing is written.

    Notes
    -----
    A killed process can leave a hidden ``.part`` file, which is safe to delete. After fitting a
    loaded model to other masks, pass their format when you save it. The parts are stored as
    follows.

    Default features and classifier
        Plain arrays, and every setting that gives them their meaning.

    Grammar
        Its text.

    A scikit-learn classifier or pipeline
        Its attributes, through `skops <https://skops.readthedocs.io>`_. Another version of
        scikit-learn warns or, if it cannot load them, is told which version to install.

    :class:`~sklearn_sspn.features.DeepFeatures`
        The backbone's name, revision and device. The backbone is loaded at the first prediction.

    ``memory``
        The folder's path, not its contents. A ``joblib.Memory`` is loaded as its path.

    The segmenter's ``set_fit_request`` and the like
        Not stored.

    The file is a zip archive. Its ``sspn.json`` has the format's version, which is 3, and a tree
    of components, each with a kind, a version and settings. Their arrays are ``.npy`` members.

    Without a mask format, ``sspn predict`` gives grey masks of the labels, or of their positions
    in ``classes_`` if they are text or negative.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.io import load_model, save_model
    >>> X, y = make_scenes(3, shape=(24, 32), random_state=0)
    >>> model = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "farm.sspn")
    ...     save_model(model, path)
    ...     bool((load_model(path).predict(X) == model.predict(X)).all())
    True
    """
    # Reading images and masks needs none of these, which are slow to import.
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

    from sklearn_sspn._estimator import Segmenter
    from sklearn_sspn._persist import write_archive

    segmenter = model
    while isinstance(segmenter, Pipeline):  # not `unwrap`, which would look inside a search
        segmenter = segmenter.steps[-1][1]
    if not isinstance(segmenter, Segmenter):
        raise TypeError(
            "The model must be an SSPNSegmenter or an SSPNInstanceSegmenter, or a Pipeline that "
            f"ends in one; got {type(segmenter).__name__}. For a search, give its best_estimator_."
        )
    check_is_fitted(segmenter)
    if mask_format is None:
        mask_format = vars(segmenter).get("mask_format_")  # which a refit drops
    if mask_format is not None and not isinstance(mask_format, MaskFormat):
        raise TypeError(f"mask_format must be a MaskFormat, not {type(mask_format).__name__}.")
    state = None if mask_format is None else mask_format.to_dict()
    write_archive(path, {"model": model, "mask_format": state})


def load_model(path: StrPath, *, trusted: Iterable[Any] = ()) -> Any:
    """Load a model that :func:`save_model` or ``sspn fit`` wrote.

    Parameters
    ----------
    path : str or path-like
        The file.
    trusted : list of classes, functions or their full names, default=()
        Code from outside scikit-learn that the model may use, such as your own classifier. It is
        imported, so list only what you know.

    Returns
    -------
    model : SSPNSegmenter, SSPNInstanceSegmenter or Pipeline
        The fitted model. Its ``mask_format_`` is the saved :class:`MaskFormat`, or None.

    Raises
    ------
    ValueError
        If the file is damaged, is no model, comes from a newer release, or names code that is not
        trusted.

    Notes
    -----
    scikit-learn's estimators and NumPy's ufuncs load as they are. A few of their parts, such as
    the search tree of ``KNeighborsClassifier``, must be listed in `trusted`. Decision trees are
    checked to point only at their own nodes. See :doc:`/saving` about files from strangers.
    """
    from sklearn_sspn._persist import read_archive

    contents = read_archive(path, trusted)
    model, state = contents["model"], contents["mask_format"]
    form = None if state is None else MaskFormat.from_dict(state)
    model.mask_format_ = unwrap(model)[1].mask_format_ = form
    return model

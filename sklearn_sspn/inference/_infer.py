"""The public entry to inference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar
from sklearn_sspn.inference._contrast import measure_contrast
from sklearn_sspn.inference._input import (
    as_costs,
    check_classes,
    check_costs,
    check_image,
    check_valid,
    warn_of_probabilities,
)
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._problem import check_method, parse_image
from sklearn_sspn.inference._superpixels import Superpixels, make_superpixels


def infer_sspn(
    costs: ArrayLike,
    grammar: Grammar | str,
    *,
    image: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    class_names: Mapping[Any, str] | None = None,
    method: str = "multiscale",
    superpixels: Superpixels = "slic",
    init: Parse | None = None,
    spacing: Sequence[float] | None = None,
    objects: ArrayLike | None = None,
    valid: ArrayLike | None = None,
) -> Parse:
    """Find a low-energy parse of one image, with graph cuts.

    Parameters
    ----------
    costs : array-like of shape (*spatial, n_classes)
        What each pixel pays for each class, such as minus the log of a probability. There are two
        or three spatial axes. ``+inf``, or anything from 1e30, forbids a class.
    grammar : Grammar or str
        The grammar, or its text. Classes that it does not mention are never predicted.
    image : array-like of shape (*spatial,) or (*spatial, n_channels), optional
        Outlines are cheaper where it changes sharply. Without it they cost the same everywhere.
    classes : array-like of shape (n_classes,), optional
        The label of each entry of the costs' last axis. By default 0, 1, 2 and so on.
    class_names : dict, optional
        Maps labels to the names that the grammar uses.
    method : {"multiscale", "pixel", "superpixel"}, default="multiscale"
        ``"multiscale"`` searches on coarse cells and refines on pixels. ``"pixel"`` searches at
        full resolution, which is far slower. ``"superpixel"`` gives each superpixel one class.
    superpixels : {"slic", "felzenszwalb"}, array-like or callable, default="slic"
        For ``method="superpixel"``: a scikit-image algorithm, an integer map, or a function from
        the image (channels last) to such a map. Without an image they are found on the costs.
    init : Parse, optional
        A parse to improve, made with the same productions and any weights. The result is no
        worse than it is under the present costs and weights.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis.
    objects : array-like of int, of shape (*spatial,), optional
        Evidence that parts touching objects: pixels with different positive ids never lie in one
        outermost instance. 0 is unknown, so a seed in each object is enough. With an id on every
        pixel, the objects are parted exactly there, in half the time.
    valid : array-like of bool, of shape (*spatial,), optional
        False where there are no data. Such pixels have no class, no cost and no edges, whatever
        they hold. So have those that are masked, if `costs` or `image` is a masked array.

    Returns
    -------
    Parse
        The label map, the tree and the energy.

    Raises
    ------
    ValueError
        If the input is malformed, or no parse of finite energy is found.
    MemoryError
        If the work would not fit in the available memory.

    References
    ----------
    A. L. Friesen and P. Domingos, "Submodular Sum-Product Networks for Scene Understanding",
    ICLR 2017 submission.

    Examples
    --------
    The middle pixel prefers class 1, but not by enough to pay for two outlines.

    >>> from sklearn_sspn import infer_sspn
    >>> costs = [[[0, 3], [1, 0], [0, 3]]]
    >>> parse = infer_sspn(costs, "Scene -> 0 1 [boundary=2]")
    >>> parse.labels, parse.energy
    (array([[0, 0, 0]]), 1.0)
    """
    check_method(method)
    grammar, array = as_grammar(grammar), as_costs(costs)
    shape = array.shape[:-1]
    has_data = check_valid(valid, shape, costs, image)
    check_costs(array, has_data)
    warn_of_probabilities(array, has_data)
    labels, sizes = check_classes(classes, array.shape[-1]), check_spacing(spacing, len(shape))
    channels = None if image is None else np.asarray(image)
    contrast = measure_contrast(channels, shape, sizes, valid=has_data, dtype=array.dtype)
    segments = None
    if method == "superpixel":
        if channels is None:
            with np.errstate(invalid="ignore"):
                channels = np.exp(array.min(axis=-1, keepdims=True) - array)
        channels = check_image(channels, shape, has_data)
        segments = make_superpixels(superpixels, channels, sizes, has_data)
    return parse_image(
        array,
        contrast,
        grammar,
        labels,
        class_names,
        method=method,
        segments=segments,
        init=init,
        valid=has_data,
        objects=objects,
    )

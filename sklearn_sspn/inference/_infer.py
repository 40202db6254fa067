"""The public entry to inference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array, Shape, warm_allocator
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar
from sklearn_sspn.inference._graph import FORBIDDEN
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._input import check_classes, check_image, make_grid
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._methods import parse_multiscale, parse_pixels, parse_superpixels
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._rules import Rules, rules_for
from sklearn_sspn.inference._superpixels import Superpixels, make_superpixels

METHODS = ("multiscale", "pixel", "superpixel")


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
    warm_allocator()
    grid = make_grid(costs, image, spacing)
    labels = check_classes(classes, grid.costs.shape[-1])
    segments = None
    if method == "superpixel":
        if image is None:
            image = np.exp(grid.costs.min(axis=-1, keepdims=True) - grid.costs)
        sizes = check_spacing(spacing, len(grid.shape))
        segments = make_superpixels(superpixels, check_image(image, grid.shape), sizes)
    options = {"method": method, "segments": segments, "init": init}
    return parse_image(
        grid.costs, grid.contrast, as_grammar(grammar), labels, class_names, **options
    )


def parse_image(
    costs: Array,
    contrast: Array,
    grammar: Grammar,
    labels: Array,
    class_names: Mapping[Any, str] | None,
    *,
    method: str = "multiscale",
    segments: Array | None = None,
    init: Parse | None = None,
) -> Parse:
    """Parse checked costs under any contrast. ``method="superpixel"`` needs the `segments`."""
    grid = Grid(costs, contrast)
    rules = rules_for(grammar, labels.tolist(), class_names)
    start = None if init is None else _translated(init, rules, grid.shape)
    if segments is not None:
        result = parse_superpixels(grid, rules, start, segments)
    else:
        result = (parse_pixels if method == "pixel" else parse_multiscale)(grid, rules, start)

    if result.history[-1] >= FORBIDDEN / 2:
        raise ValueError(
            "No finite parse was found: every parse that was tried gives some pixel a class whose "
            "cost is infinite. Use large finite costs, or a grammar that allows those classes "
            "together."
        )
    history = [energy if energy < FORBIDDEN / 2 else np.inf for energy in result.history]
    return Parse(result.labelling, labels, history[max(history.count(np.inf) - 1, 0) :])


def check_method(method: str) -> None:
    """Refuse an unknown method."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Use one of {METHODS}.")


def _translated(init: Parse, rules: Rules, shape: Shape) -> Labelling:
    """Express a parse in the steps of `rules`."""
    if not isinstance(init, Parse):
        raise TypeError(f"init must be a Parse from an earlier call; got {type(init).__name__}.")
    old = init._labelling
    if old.index.shape != shape:
        raise ValueError(
            f"init covers {old.index.shape} pixels, but the costs cover {shape}. "
            "Give a parse of the same image."
        )
    numbers = {(p.head, p.body): i for i, p in enumerate(rules.grammar.productions)}
    steps: dict[int, int] = {}
    for number in np.unique(old.leaves.productions[old.leaves.productions >= 0]):
        production = init.grammar.productions[number]
        new = numbers.get((production.head, production.body))
        if new is None or init.grammar.start != rules.grammar.start:
            raise ValueError(
                f"init uses '{production}' from the start symbol {init.grammar.start}, which the "
                "grammar does not allow. Give a parse made with the same productions."
            )
        steps |= zip(old.leaves.rules.steps[number], rules.steps[new], strict=True)
    paths = [tuple(steps[step] for step in path) for path in old.leaves.paths]
    return Labelling(Leaves(rules, paths), old.index)

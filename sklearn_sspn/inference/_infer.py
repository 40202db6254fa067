"""The entries to inference.

`infer_sspn` is the public one. It checks its input and hands it to `Problem`, which the rest of the
package uses directly. `Problem.parse` calls one of the three methods in `_search`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar
from sklearn_sspn.inference._energy import Labelling, leaves_of
from sklearn_sspn.inference._graph import Grid, Lattice, group_values, look_up
from sklearn_sspn.inference._input import (
    Superpixels,
    as_costs,
    check_classes,
    check_costs,
    check_image,
    check_objects,
    check_valid,
    make_superpixels,
    measure_contrast,
    read_only,
    warn_of_probabilities,
)
from sklearn_sspn.inference._instances import expand_seeds
from sklearn_sspn.inference._moves import COARSE
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._pyramid import Pyramid, build_pyramid
from sklearn_sspn.inference._rules import Rules, rules_for
from sklearn_sspn.inference._search import (
    parse_multiscale,
    parse_pixels,
    parse_superpixels,
    relabel_regions,
    search,
)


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


METHODS = ("multiscale", "pixel", "superpixel")


def check_method(method: str) -> None:
    """Refuse an unknown method."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Use one of {METHODS}.")


def parse_image(
    costs: Array,
    contrast: Array,
    grammar: Grammar,
    labels: Array,
    class_names: Mapping[Any, str] | None,
    *,
    valid: Array | None = None,
    **options: Any,
) -> Parse:
    """Parse checked costs under any contrast. The options are those of `Problem.parse`."""
    problem = Problem(costs, contrast, valid, n_remembered=0)
    return problem.parse(grammar, labels, class_names, **options)


class Problem:
    """One image's checked costs and contrast, to be parsed with any number of grammars.

    It remembers the cells for the last `n_remembered` sizes of boundary, which are within a factor
    of two. That saves time and changes no result. Each takes about 15 bytes per pixel.
    """

    def __init__(
        self, costs: Array, contrast: Array, valid: Array | None = None, n_remembered: int = 2
    ) -> None:
        self.shape, self.n_remembered = costs.shape[:-1], n_remembered
        if contrast.shape != (len(self.shape), *self.shape):
            raise ValueError(f"The contrast has shape {contrast.shape}, the costs {costs.shape}.")
        dtype = np.float32 if costs.dtype == np.float32 else float
        self.costs = np.ascontiguousarray(costs, dtype).reshape(-1, costs.shape[-1])
        self.contrast = np.ascontiguousarray(contrast, dtype).reshape(len(self.shape), -1)
        self.valid = None if (valid := check_valid(valid, self.shape)) is None else valid.copy()
        self._pyramids: dict[tuple[object, ...], Pyramid] = {}

    def parse(
        self,
        grammar: Grammar,
        labels: Array,
        class_names: Mapping[Any, str] | None,
        *,
        method: str = "multiscale",
        segments: Array | None = None,
        init: Parse | None = None,
        objects: ArrayLike | None = None,
    ) -> Parse:
        """Parse as `infer_sspn` does. ``method="superpixel"`` needs the `segments`."""
        rules = rules_for(grammar, labels.tolist(), class_names, len(self.shape))
        start = None if init is None else self._translated(init, rules)
        ids = None if init is None else init._objects
        if objects is not None:
            ids = check_objects(objects, self.shape).copy()
            if not rules.has_instances:
                raise ValueError(
                    "objects parts the instances of a repeated constituent, but the grammar has "
                    "none. Write one with a plus, as in 'Scene -> background Cell+'."
                )
            if not ids.all(where=True if self.valid is None else self.valid):
                options: dict[str, Any] = {"method": method, "segments": segments}
                joined = init or self.parse(grammar, labels, class_names, **options)
                grid = self._grid(rules, None)
                ids = expand_seeds(grid, ids.ravel(), joined.instances.ravel()).reshape(self.shape)

        grid = self._grid(rules, ids)
        if self.valid is not None and not self.valid.any():
            leaves = leaves_of(rules, [rules.outermost(rules.start)])
            return Parse(leaves, np.zeros(self.shape, np.uint8), labels, [0.0], self.valid, None)
        if segments is not None:
            result = parse_superpixels(grid, rules, start, segments)
        elif method == "pixel":
            result = parse_pixels(grid, rules, start)
        else:
            key = rules.columns if ids is None else None
            result = parse_multiscale(grid, rules, start, lambda b: self._pyramid(grid, b, key))

        leaves, leaf, history = result
        if history[-1] == np.inf:
            raise ValueError(
                "No finite parse was found: every parse that was tried breaks a hard rule, or "
                "gives some pixel a class whose cost is infinite. Use large finite costs, or a "
                "grammar that allows those classes together."
            )
        history = history[max(history.count(np.inf) - 1, 0) :]
        return Parse(leaves, leaf.reshape(self.shape), labels, history, self.valid, ids)

    def part(self, joined: Parse, objects: Array) -> Parse | None:
        """Split the instances of a parse by `objects`, an id on each of their pixels, 0 elsewhere.

        Each piece takes its best production, or is dropped if it is not worth its charge. That is
        far quicker than a search. Returns None if it breaks a rule; a search is then needed.
        """
        grid = self._grid(joined._leaves.rules, objects)
        if (
            result := relabel_regions(grid, Labelling(joined._leaves, joined._leaf.ravel()))
        ) is None:
            return None
        leaf = result.leaf.reshape(self.shape)
        return Parse(result.leaves, leaf, joined.classes, result.history, self.valid, objects)

    def _grid(self, rules: Rules, ids: Array | None) -> Grid:
        costs = self.costs
        if len(rules.columns) < costs.shape[1]:
            costs = costs.take(rules.columns, axis=1)
        lattice = Lattice.of(self.shape, self.valid, ids)
        return Grid(lattice, read_only(costs), read_only(self.contrast))

    def _pyramid(self, grid: Grid, boundary: float, columns: tuple[int, ...] | None) -> Pyramid:
        """Return the cells for a boundary. Without `columns` to name them by, they are not kept."""
        boundary = boundary and 2.0 ** round(math.log2(boundary))
        pyramid = self._pyramids.pop((boundary, columns), None) or build_pyramid(grid, boundary)
        if columns is not None:
            self._pyramids[boundary, columns] = pyramid
        if len(self._pyramids) > self.n_remembered:
            del self._pyramids[next(iter(self._pyramids))]
        return pyramid

    def _translated(self, init: Parse, rules: Rules) -> Labelling:
        """Express a parse in the steps of `rules`."""
        if not isinstance(init, Parse):
            raise TypeError(
                f"init must be a Parse from an earlier call; got {type(init).__name__}."
            )
        if init._leaf.shape != self.shape:
            raise ValueError(
                f"init covers {init._leaf.shape} pixels, but the costs cover {self.shape}. "
                "Give a parse of the same image."
            )
        if init.valid is not None and (self.valid is None or (self.valid > init.valid).any()):
            raise ValueError("init has no data at pixels that have some now. Give the same valid.")
        old = init._leaves.rules
        numbers = {(p.head, p.body): i for i, p in enumerate(rules.grammar.productions)}
        steps: dict[int, int] = {}
        for number in sorted({old.production[s] for path in init._leaves.paths for s in path}):
            production = init.grammar.productions[number]
            new = numbers.get((production.head, production.body))
            if new is None or init.grammar.start != rules.grammar.start:
                raise ValueError(
                    f"init uses '{production}' from the start symbol {init.grammar.start}, which "
                    "the grammar does not allow. Give a parse made with the same productions."
                )
            steps |= zip(old.steps[number], rules.steps[new], strict=True)
        paths = [tuple(steps[step] for step in path) for path in init._leaves.paths]
        return Labelling(leaves_of(rules, paths), init._leaf.ravel())


def mend_rules(parse: Parse, class_names: Mapping[Any, str] | None) -> Parse:
    """Change a few pixels of a parse so that it keeps its hard rules on a coarser grid.

    There, a thin wall may have lost pixels, and an instance may have fallen apart.
    """
    if not any(p.layout or p.most for p in parse.grammar.productions):
        return parse
    shape, grammar = parse._leaf.shape, parse.grammar
    # Changing a pixel costs more than any weight can save, so only the rules change any.
    weights = (abs(w or 0) for p in grammar.productions for w in (p.boundary, p.cost, p.each))
    costs = (np.asarray(parse.labels)[..., None] != parse.classes) * np.float32(1 + sum(weights))
    problem = Problem(costs, np.zeros((len(shape), *shape), np.float32), parse.valid, 0)
    mended = problem.parse(grammar, parse.classes, class_names, init=parse)
    mended.energy_history, mended.energy = parse.energy_history, parse.energy
    return mended


class PerturbedParser:
    """Parse an image again under perturbed costs, quickly, starting from a given parse.

    It works on a few hundred cells. None crosses an outline of the parse or of `is_doubtful`.

    Attributes
    ----------
    cells : int32 array of the image's shape
        Each pixel's cell, or -1 without data.
    places : ndarray of shape (n_cells, n_axes)
        One pixel of each cell.
    columns : ndarray
        The numbers of the classes that the grammar has.
    """

    def __init__(self, problem: Problem, parse: Parse, is_doubtful: Array) -> None:
        self._rules, leaf = parse._leaves.rules, parse._leaf.ravel()
        grid = problem._grid(self._rules, parse._objects)
        apart = 2 * leaf.astype(np.uint32) + is_doubtful.ravel()
        graphs, groups, _ = build_pyramid(grid, self._rules.least_boundary, apart)
        self._graph, self.columns = graphs[-1], np.array(self._rules.columns)
        cells = np.arange(self._graph.n_nodes, dtype=np.int32)
        for numbers in groups[:0:-1]:
            cells = cells.take(numbers)
        cells = look_up(np.append(cells, np.int32(-1)), groups[0])
        pixels = group_values(np.arange(len(cells)), cells, self._graph.n_nodes)
        self.cells = cells.reshape(problem.shape)
        self.places = np.transpose(np.unravel_index(pixels, problem.shape))
        self._start = Labelling(parse._leaves, leaf[pixels].astype(np.uint32))

    def under(self, offsets: Array) -> Array:
        """Return each cell's class, if its pixels' costs rise by its row of `offsets`."""
        costs = self._graph.costs + self._graph.sizes[:, None] * offsets[:, self.columns]
        graph = self._graph._replace(costs=costs - costs.min(axis=1, keepdims=True))
        parse = search(graph, self._rules, self._start, COARSE).parse
        classes: Array = self.columns[parse.leaves.terms.column.take(parse.leaf)]
        return classes

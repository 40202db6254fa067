"""The entries to inference.

`infer_sspn` is the public one. It checks its input and hands it to `Problem`, which the rest of the
package uses directly. `Problem.parse` calls one of the three methods in `_search`, and then makes
any exceptions that are worth their price.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import as_grammar, rules_of
from sklearn_sspn.inference._energy import Labelling, leaves_of
from sklearn_sspn.inference._evidence import Overruled, Price, SureRegions, sure_regions
from sklearn_sspn.inference._exceptions import Patches, broken_rule, may_gain, price_of
from sklearn_sspn.inference._graph import Grid, Lattice, group_values, look_up
from sklearn_sspn.inference._input import (
    Superpixels,
    as_costs,
    check_classes,
    check_connectivity,
    check_costs,
    check_image,
    check_objects,
    check_valid,
    make_superpixels,
    measure_contrast,
    warn_of_probabilities,
)
from sklearn_sspn.inference._instances import expand_seeds
from sklearn_sspn.inference._moves import COARSE
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._pyramid import Prior, Pyramid, build_pyramid
from sklearn_sspn.inference._rules import Rules, rules_for
from sklearn_sspn.inference._search import (
    PixelParse,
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
    connectivity: int = 1,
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
    connectivity : {1, 2}, default=1
        With 1, neighbours share a side, so outlines tend to run along the axes. With 2, diagonal
        neighbours pay the boundary as well, so that an outline costs about its length whichever
        way it runs. Rules and instances still concern only pixels that share a side.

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

    Notes
    -----
    The best parse is NP-hard to find. InferSSPN makes large moves and keeps those that lower the
    energy, so the energy never rises and every parse on the way is valid. All moves work on a
    weighted graph, whose nodes may be pixels, superpixels or cells.

    Fusion, bottom-up
        From the terminals upwards, the region is parsed as every production. One graph cut divides
        it optimally between two constituents' parses; more constituents take one cut each.
    Expansion
        With the productions fixed, alpha-expansion over the tree's leaves moves the outlines.
        Leaves that the tree could have but lacks are offered too.
    Path move
        Expansion cannot put a nucleus into the background, since its cytoplasm must come with it.
        This move lets each node go any part of the way to a leaf, through the layers between, in
        one cut (after Isack et al., arXiv 1703.10530).
    Regrouping
        The parse is merged into at most eight regions, and the best tree over those is found
        exactly, by dynamic programming over their subsets. This takes time linear in the size of
        the grammar.
    Re-parsing
        Each node's own region is parsed bottom-up afresh.
    Merging instances
        A cut cannot count objects, so it ignores ``each`` and ``most``. Afterwards instances are
        greedily merged, retyped or dropped. Where there are too many, those with the most to lose
        stay, and a wall that goes takes what it encloses with it. The result is kept if its exact
        energy is lower.
    Elimination
        On a narrow graph of at most 200 nodes, the best labelling with the tree's leaves is found
        exactly, by variable elimination.

    Before each cut, nodes whose choice their neighbours cannot change are fixed. The rest go to
    PyMaxflow.

    ``method`` chooses the graph:

    ``"multiscale"``
        Groups pixels into cells that follow the contrast and the costs, and those into larger
        cells. It searches on about a thousand cells at most (one per 300 pixels in a large image),
        expands once on each finer level, and ends with cuts in a band of pixels around the
        outlines. It skips moves that rarely gain: for example, a leaf is offered only near where
        it is almost the cheapest, and on finer levels only near its region or where it is far
        cheaper. Under a layout, the cells are divided by a flat parse, into single pixels wherever
        that parse lacks a wall, so a wall can be one pixel thick; under a stack they start as
        square blocks. An image of up to 500 pixels is parsed as by ``"pixel"``.
    ``"pixel"``
        Makes every move on all pixels, until none gains. It is the reference, and far slower.
    ``"superpixel"``
        The same on superpixels, which keep their outlines.

    ``"pixel"`` finds the best parse of a single production without ``+`` that has two classes or
    is a nest of classes, since one cut solves those. A stack of three or more classes is solved
    exactly only where elimination applies: a jump over a missing layer pays one boundary and not
    two, which no single cut can express.

    On images of up to eight pixels, without instances, parses are exact.

    If the search cannot mend a broken rule, it starts again from parses of a single class. So
    finite costs always give a parse, unless a ``most`` applies and missing data or ``objects``
    divide the image. Infinite costs can contradict a rule. When no parse of finite energy is
    found, ``infer_sspn`` raises a ``ValueError``.

    With a price for exceptions, the search first keeps every rule. One pass over the costs then
    tells whether any region could pay the price. Only then is the image parsed again, without
    rules. Each connected patch in which the two parses differ becomes an exception if that lowers
    the energy.

    The search departs from the paper's Algorithm 1 in these ways:

    - The paper unites the parses of all regions that share a symbol, and charges infinity where
      they disagree on a production. Such terms are not submodular, and they miss disagreements
      between regions that do not touch. Here each tree node is re-parsed on its own, so every
      candidate is a valid parse. A pass then takes up to height times as many cuts, on smaller
      regions.
    - The paper picks the constituents' productions by a random labelling. Here the pair is picked
      whose node-wise minimum is least, which starts far closer to a good parse and needs no seed.
    - All moves but fusion and re-parsing are additions. Regrouping finds the trees that one-node
      changes cannot reach.
    - The paper repeats its bottom-up pass until nothing changes. Here expansion moves the
      outlines, and re-parsing serves only to change productions. ``"multiscale"`` skips it for a
      tree of at most eight leaves and no instances, and may start a large grammar from a regrouped
      flat parse.
    - Productions need not be binary, and only non-empty nodes are kept, since a full tree has
      exponentially many leaves.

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
    connectivity = check_connectivity(connectivity)
    grammar, array = as_grammar(grammar), as_costs(costs)
    shape = array.shape[:-1]
    has_data = check_valid(valid, shape, costs, image)
    check_costs(array, has_data)
    warn_of_probabilities(array, has_data)
    labels, sizes = check_classes(classes, array.shape[-1]), check_spacing(spacing, len(shape))
    channels = None if image is None else np.asarray(image)
    contrast = measure_contrast(
        channels, shape, sizes, connectivity=connectivity, valid=has_data, dtype=array.dtype
    )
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


# What a known pixel pays for another class. Unlike infinity, it still leaves a parse to look at.
_CONTRADICTION = 1e8


class Problem:
    """One image's checked costs and contrast, to be parsed with any number of grammars.

    It remembers the cells for the last `n_remembered` grammars, which those with similar weights
    share. That saves time and changes no result. Each takes about 15 bytes per pixel.

    `known` is an image of integers: the column of the costs that a pixel must get, or -1.

    If the image is a window, `rim` has the flat indices of the pixels beside which it goes on. An
    instance that reaches one may be of any size, so it is not charged ``each``.
    """

    def __init__(
        self,
        costs: Array,
        contrast: Array,
        valid: Array | None = None,
        n_remembered: int = 2,
        known: Array | None = None,
        rim: Array | None = None,
    ) -> None:
        self.shape, self.n_remembered, n_axes = costs.shape[:-1], n_remembered, costs.ndim - 1
        if contrast.shape[1:] != self.shape or len(contrast) not in (n_axes, n_axes**2):
            raise ValueError(f"The contrast has shape {contrast.shape}, the costs {costs.shape}.")
        dtype = np.float32 if costs.dtype == np.float32 else float
        self.costs = np.ascontiguousarray(costs, dtype).reshape(-1, costs.shape[-1])
        self.contrast = np.ascontiguousarray(contrast, dtype)
        self.valid = None if (valid := check_valid(valid, self.shape)) is None else valid.copy()
        self._rim = rim
        self._pyramids: dict[tuple[object, ...], Pyramid] = {}
        self._known = np.empty((2, 0), np.intp)
        if known is not None:
            pixels = np.flatnonzero(known >= 0 if valid is None else (known >= 0) & valid)
            self._known = np.array([pixels, columns := known.ravel()[pixels]], np.intp)
            self.costs, own = self.costs.copy(), self.costs[pixels, columns]
            self.costs[pixels] = _CONTRADICTION
            self.costs[pixels, columns] = own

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
        options: dict[str, Any] = {"method": method, "segments": segments}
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
                joined = init or self.parse(grammar, labels, class_names, **options)
                grid = self._grid(rules, None)
                ids = expand_seeds(grid, ids.ravel(), joined.instances.ravel()).reshape(self.shape)

        grid = self._grid(rules, ids)
        if self.valid is not None and not self.valid.any():
            leaves = leaves_of(rules, [rules.outermost(rules.start)])
            return Parse(leaves, np.zeros(self.shape, np.uint8), labels, [0.0], self.valid, None)
        key = rules.columns if ids is None else None
        leaves, leaf, history = self._search(grid, rules, start, key, **options)
        if history[-1] == np.inf:
            raise ValueError(
                "No finite parse was found: every parse that was tried breaks a hard rule, or "
                "gives some pixel a class whose cost is infinite. Use large finite costs, or a "
                "grammar that allows those classes together."
            )
        history = history[max(history.count(np.inf) - 1, 0) :]
        parse = Parse(leaves, leaf.reshape(self.shape), labels, history, self.valid, ids)
        return self._finished(parse, grid, **options)

    def part(self, joined: Parse, objects: Array, **options: Any) -> Parse | None:
        """Split the instances of a parse by `objects`, an id on each of their pixels, 0 elsewhere.

        Each piece takes its best production, or is dropped if it is not worth its charge. That is
        far quicker than a search. Returns None if it breaks a rule; a search is then needed.
        """
        grid = self._grid(joined._leaves.rules, objects)
        if (result := relabel_regions(grid, joined._obedient or joined._labelling)) is None:
            return None
        leaf = result.leaf.reshape(self.shape)
        parse = Parse(result.leaves, leaf, joined.classes, result.history, self.valid, objects)
        return self._finished(parse, grid, **options)

    def patches(
        self, parse: Parse, method: str = "multiscale", segments: Array | None = None
    ) -> Patches:
        """Find where a parse without rules would differ from this one."""
        rules = parse._leaves.rules
        grid = self._grid(rules, None)
        flat = self._search(grid, rules.flat, None, rules.columns, method, segments)
        classes = look_up(flat.leaves.terms.column, flat.leaf)
        return Patches(self._grid(rules, parse._objects), parse._labelling, classes)

    def sure_regions(self, parse: Parse, margin: float) -> SureRegions:
        """Find the regions whose costs prefer another class to a parse's by more than `margin`."""
        leaves, lattice = parse._leaves, Lattice.of(self.shape, self.valid)
        columns = np.take(leaves.rules.columns, leaves.terms.column)
        offsets = np.zeros(len(leaves)), np.zeros(self.costs.shape[1])
        return sure_regions(lattice, self.costs, parse._leaf.ravel(), columns, *offsets, margin)

    def mark_overruled(
        self, parse: Parse, limit: Price, within: Window | None = None, **options: Any
    ) -> None:
        """Set ``parse.overruled`` to the regions with more evidence than `limit`, and find why.

        A region counts only if its middle pixel lies `within`.
        """
        regions = self.sure_regions(parse, limit.margin)
        found = []
        for pixels in regions.above(limit.once):
            place = tuple(map(int, np.unravel_index(pixels[len(pixels) // 2], self.shape)))
            if within is None or all(s.start <= i < s.stop for i, s in zip(place, within)):  # noqa: B905
                found.append((pixels, place))
        if found:
            pixels, place = found[0]
            column = int(self.costs[pixels].sum(axis=0, dtype=float).argmin())
            reason = self._reason(parse, pixels, column, **options)
            marked = np.concatenate([pixels for pixels, _ in found])
            parse._overruled = Overruled(marked, len(found), len(pixels), place, column, reason)

    def _reason(self, parse: Parse, pixels: Array, column: int, **options: Any) -> str | None:
        """Name the rule that keeps some pixels from a class, or return None if smoothing does."""
        rules = parse._leaves.rules
        if column not in rules.columns:
            return "the grammar, which has no place for that class in this image"
        if not rules_of(parse.grammar):
            return None
        patches = self.patches(parse, **options)
        numbers = patches.numbers(pixels)
        if 2 * np.count_nonzero(numbers >= 0) < len(numbers):
            return None
        return broken_rule(patches, int(np.bincount(numbers[numbers >= 0]).argmax()))

    def _search(
        self,
        grid: Grid,
        rules: Rules,
        start: Labelling | None,
        key: tuple[int, ...] | None,
        method: str,
        segments: Array | None,
    ) -> PixelParse:
        if segments is not None:
            if self._known.size:
                segments = segments.astype(np.int64)
                segments.put(self._known[0], -1 - self._known[1])
            return parse_superpixels(grid, rules, start, segments)
        if method == "pixel":
            return parse_pixels(grid, rules, start)
        return parse_multiscale(grid, rules, start, lambda p: self._pyramid(grid, p, key))

    def _finished(self, parse: Parse, grid: Grid, **options: Any) -> Parse:
        """Make the exceptions that are worth their price, and check the known pixels."""
        price, obedient = price_of(parse.grammar), parse._labelling
        if price is not None:
            # A known pixel is worth any price.
            least = price._replace(once=min(price.once, _CONTRADICTION / 2))
            if may_gain(grid, obedient, least):
                patches = self.patches(parse, **options)
                chosen = patches.gains > np.minimum(price.of(patches.sizes), _CONTRADICTION / 2)
                if chosen.any():
                    (leaves, leaf), pixels, saved = patches.excepted(chosen, price)
                    history = [*parse.energy_history, parse.energy - saved]
                    facts = parse.classes, history, self.valid, parse._objects
                    parse = Parse(leaves, leaf.reshape(self.shape), *facts)
                    parse._obedient, parse._exceptions = obedient, pixels
        if self._known.size:
            self._check_known(parse, **options)
        return parse

    def _check_known(self, parse: Parse, **options: Any) -> None:
        (pixels, wanted), leaves = self._known, parse._leaves
        given = np.take(leaves.rules.columns, leaves.terms.column)[parse._leaf.ravel()[pixels]]
        if len(lost := np.flatnonzero(given != wanted)):
            pixel, column = pixels[lost[:1]], int(wanted[lost[0]])
            place = tuple(map(int, np.unravel_index(pixel[0], self.shape)))
            reason = self._reason(parse, pixel, column, **options) or "the grammar"
            raise ValueError(
                f"The known label {parse.classes.item(column)!r} at {place} contradicts {reason}. "
                "Correct the known pixels, or change the grammar."
            )

    def _grid(self, rules: Rules, ids: Array | None) -> Grid:
        costs = self.costs
        if len(rules.columns) < costs.shape[1]:
            costs = costs.take(rules.columns, axis=1)
        return Grid.of(self.shape, costs, self.contrast, self.valid, ids, self._rim)

    def _pyramid(self, grid: Grid, prior: Prior, columns: tuple[int, ...] | None) -> Pyramid:
        """Return the cells for a prior. Without `columns` to name them by, they are not kept."""
        pyramid = self._pyramids.pop((prior, columns), None) or build_pyramid(grid, prior)
        if columns is not None:
            self._pyramids[prior, columns] = pyramid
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
        leaves, leaf = init._obedient or init._labelling
        old = leaves.rules
        numbers = {(p.head, p.body): i for i, p in enumerate(rules.grammar.productions)}
        steps: dict[int, int] = {}
        for number in sorted({old.production[s] for path in leaves.paths for s in path}):
            production = init.grammar.productions[number]
            new = numbers.get((production.head, production.body))
            if new is None or init.grammar.start != rules.grammar.start:
                raise ValueError(
                    f"init uses '{production}' from the start symbol {init.grammar.start}, which "
                    "the grammar does not allow. Give a parse made with the same productions."
                )
            steps |= zip(old.steps[number], rules.steps[new], strict=True)
        paths = [tuple(steps[step] for step in path) for path in leaves.paths]
        return Labelling(leaves_of(rules, paths), leaf)


def mend_rules(
    parse: Parse, class_names: Mapping[Any, str] | None, known: Array | None = None
) -> Parse:
    """Change a few pixels of a resampled parse, so that it keeps its rules and the `known` pixels.

    On a coarser grid, a thin wall may have lost pixels, and an instance may have fallen apart.
    """
    first, *others = productions = parse.grammar.productions
    has_exceptions = parse._obedient is not None
    if known is None and (has_exceptions or not any(p.layout or p.most for p in productions)):
        return parse
    # Changing a pixel costs more than any weight can save, so only the rules change any.
    weights = (w for p in productions for w in (p.boundary, p.cost, p.each, *(p.bias or ())))
    change = np.float32(1 + sum(abs(weight or 0) for weight in weights))
    if first.exception is not None:
        price = 0.0 if has_exceptions else None if known is None else _CONTRADICTION / 4
        first = replace(first, exception=price, margin=None)
    costs = (np.asarray(parse.labels)[..., None] != parse.classes) * change
    contrast = np.zeros((parse._leaf.ndim, *parse._leaf.shape), np.float32)
    problem = Problem(costs, contrast, parse.valid, 0, known)
    mended = problem.parse(Grammar([first, *others]), parse.classes, class_names, init=parse)
    mended.energy_history, mended.energy = parse.energy_history, parse.energy
    mended.grammar, mended._overruled = parse.grammar, parse._overruled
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
        leaves, leaf = parse._labelling
        self._rules = leaves.rules
        grid = problem._grid(self._rules, parse._objects)
        apart = 2 * leaf.astype(np.uint32) + is_doubtful.ravel()
        if parse._obedient is not None:
            # The rules have given way in this image, so they would only undo the exceptions.
            self._rules, leaf = self._rules.flat, parse._labelling.classes()
            routes = self._rules.cheapest
            leaves = leaves_of(self._rules, [routes[k][1] for k in range(len(routes))])
        graphs, groups, _ = build_pyramid(grid, Prior.of(self._rules), apart)
        self._graph, self.columns = graphs[-1], np.array(parse._leaves.rules.columns)
        cells = np.arange(self._graph.n_nodes, dtype=np.int32)
        for numbers in groups[:0:-1]:
            cells = cells.take(numbers)
        cells = look_up(np.append(cells, np.int32(-1)), groups[0])
        pixels = group_values(np.arange(len(cells)), cells, self._graph.n_nodes)
        self.cells = cells.reshape(problem.shape)
        self.places = np.transpose(np.unravel_index(pixels, problem.shape))
        self._start = Labelling(leaves, leaf[pixels].astype(np.uint32))

    def under(self, offsets: Array) -> Array:
        """Return each cell's class, if its pixels' costs rise by its row of `offsets`."""
        costs = self._graph.costs + self._graph.sizes[:, None] * offsets[:, self.columns]
        graph = self._graph._replace(costs=costs - costs.min(axis=1, keepdims=True))
        parse = search(graph, self._rules, self._start, COARSE).parse
        classes: Array = self.columns[parse.leaves.terms.column.take(parse.leaf)]
        return classes

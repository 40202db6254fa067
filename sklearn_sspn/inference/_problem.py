"""Parse checked arrays: the entry that the rest of the package uses."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._input import check_objects, check_valid, read_only
from sklearn_sspn.inference._labelling import Labelling, leaves_of
from sklearn_sspn.inference._lattice import Lattice
from sklearn_sspn.inference._methods import (
    parse_multiscale,
    parse_pixels,
    parse_superpixels,
    settle_regions,
)
from sklearn_sspn.inference._objects import territories
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._pyramid import Pyramid, build_pyramid
from sklearn_sspn.inference._rules import Rules, rules_for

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
                ids = territories(grid, ids.ravel(), joined.instances.ravel()).reshape(self.shape)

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
        """Part a parse of this problem by an id on each pixel of its instances, and 0 elsewhere.

        Each part takes the production that suits it, or goes if it does not earn its charge. That
        is far quicker than a search, which is needed only if this breaks a rule and gives None.
        """
        grid = self._grid(joined._leaves.rules, objects)
        if (found := settle_regions(grid, Labelling(joined._leaves, joined._leaf.ravel()))) is None:
            return None
        leaf = found.leaf.reshape(self.shape)
        return Parse(found.leaves, leaf, joined.classes, found.history, self.valid, objects)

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

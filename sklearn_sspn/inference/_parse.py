"""The result of parsing an image: a label map and the tree behind it.

`Parse` and `Node` are public. Both read `Tree`, which holds the nodes as arrays, level by level.
"""

import html
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import ClassName, Grammar, Production
from sklearn_sspn.grammar._internal import Symbol, symbol_of
from sklearn_sspn.inference._energy import Labelling, Leaves
from sklearn_sspn.inference._evidence import Overruled
from sklearn_sspn.inference._graph import HAS_DATA, Lattice, group_values, look_up


class Level(NamedTuple):
    """The nodes at one depth, in the order of their parents.

    `owner` is each region's node, or -1 if its path has ended. The others have an entry per node.
    """

    owner: Array
    parent: Array
    leaf: Array
    size: Array


class Tree:
    """The tree of a labelling of the pixels, over the regions that no node divides."""

    def __init__(self, lattice: Lattice, leaves: Leaves, leaf: Array) -> None:
        self.shape = lattice.shape
        if leaves.kinds:
            self.regions, n_regions = lattice.components(leaf)
            self.leaf = group_values(leaf, self.regions, n_regions)
        else:
            self.regions = np.where(lattice.links >= HAS_DATA, leaf, np.int32(-1))
            self.leaf = np.arange(n_regions := len(leaves))
        sizes = np.bincount(self.regions + 1, minlength=n_regions + 1)[1:]
        owner = np.where(sizes > 0, 0, -1)
        root_leaf = self.leaf[sizes > 0].min(keepdims=True) if sizes.any() else np.zeros(1, int)
        self.levels = [Level(owner, np.full(1, -1), root_leaf, sizes.sum(keepdims=True))]
        for depth, steps in enumerate(leaves.steps.T):
            part = np.zeros(n_regions, np.int64)
            if (kinds := leaves.kinds.get(depth)) is not None:
                parts, _ = lattice.components(look_up(kinds, leaf))
                part = group_values(parts, self.regions, n_regions) * (kinds[self.leaf] >= 0)
            # An exception that takes another production is a node of its own.
            taken = leaves.rules.table.production[np.roll(leaves.steps, -1, axis=1)[:, depth]]
            keys = np.column_stack([owner, steps[self.leaf], part, taken[self.leaf]])
            goes_on = ((owner >= 0) & (keys[:, 1] >= 0)).nonzero()[0]
            order = goes_on[np.lexsort(keys[goes_on].T[::-1])]
            is_first = np.diff(keys[order], axis=0, prepend=-1).any(axis=1)
            owner, firsts = np.full(n_regions, -1), order[is_first]
            owner[order] = is_first.cumsum() - 1
            size = np.bincount(owner[order], sizes[order]).astype(np.int64)
            self.levels.append(Level(owner, keys[firsts, 0], self.leaf[firsts], size))

    def children(self, depth: int, node: int) -> range:
        """Return the children of a node, which are nodes of the next level."""
        return range(*self.levels[depth + 1].parent.searchsorted([node, node + 1]))

    def paint(self, values: Array) -> Array:
        """Return an image with a value for each region, and zeros where there are no data."""
        return look_up(np.append(values, np.zeros(1, values.dtype)), self.regions).reshape(
            self.shape
        )

    def number(self, depths: Array) -> Array:
        """Map the node at the given depth above each leaf, from 1 in the order of a walk.

        Leaves whose depth is -1 get 0.
        """
        owners = np.array([level.owner for level in self.levels])
        order = np.lexsort(owners[::-1])
        order = order[(depths[self.leaf[order]] >= 0) & (owners[0, order] >= 0)]
        depth = depths[self.leaf[order]]
        numbers = np.zeros(len(self.leaf), np.int32)
        numbers[order] = np.diff([depth, owners[depth, order]], prepend=-1).any(axis=0).cumsum()
        return self.paint(numbers)


_JSON_VERSION = 1
_MAX_PRINTED_CHILDREN = 12


class Node:
    """A node of a parse tree: a symbol and the region that it covers.

    Nodes are made by :attr:`Parse.root`.

    Attributes
    ----------
    symbol : str or int
        The nonterminal's name, or the terminal as the grammar writes it.
    production : Production or None
        The production that divides the region. None at a terminal.
    is_instance : bool
        Whether the node is one instance of a repeated constituent, such as ``Cell+``.
    """

    def __init__(self, parse: "Parse", depth: int, number: int) -> None:
        self._parse, self._depth, self._number = parse, depth, number
        self._leaf = int(parse._tree.levels[depth].leaf[number])
        rules, path = parse._leaves.rules, parse._leaves.paths[self._leaf]
        self.symbol = parse._symbols[self._leaf][depth]
        self.is_instance = depth > 0 and rules.repeated[path[depth - 1]]
        self.production: Production | None = None
        if depth < len(path):
            self.production = parse.grammar.productions[rules.production[path[depth]]]

    @cached_property
    def children(self) -> tuple["Node", ...]:
        """The non-empty children, in the order of the production's body."""
        numbers = self._parse._tree.children(self._depth, self._number)
        return tuple(Node(self._parse, self._depth + 1, number) for number in numbers)

    @property
    def mask(self) -> Array:
        """The region, as a boolean image that is built on each use."""
        return region_of([self])

    @property
    def size(self) -> int:
        """The number of pixels in the region."""
        return int(self._parse._tree.levels[self._depth].size[self._number])

    @property
    def label(self) -> Any:
        """The class label of a terminal. None at a nonterminal."""
        return self._parse._leaf_labels.item(self._leaf) if self.production is None else None

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def __repr__(self) -> str:
        return f"<Node {self.symbol!r}: {self.size:,} pixels, {len(self.children)} children>"


def region_of(nodes: Sequence[Node]) -> Array:
    """Return the pixels that any of some nodes of one parse covers, as a boolean image."""
    tree = nodes[0]._parse._tree
    covered = np.zeros(len(tree.leaf), bool)
    for depth in {node._depth for node in nodes}:
        numbers = [node._number for node in nodes if node._depth == depth]
        covered |= np.isin(tree.levels[depth].owner, numbers)
    return tree.paint(covered)


def terminals_of(parse: "Parse") -> list[tuple[Symbol, Any]]:
    """List the terminals of a parse's grammar, each with its label."""
    rules = parse._leaves.rules
    items = (symbol_of(item) for p in parse.grammar.productions for item in p.body)
    columns = {
        item: rules.columns[~s] for item, s in zip(items, rules.symbol, strict=True) if s < 0
    }
    return [(terminal, parse.classes.item(column)) for terminal, column in columns.items()]


def overruled_in(parse: "Parse") -> Overruled | None:
    """Describe what a parse has overruled, if it has been asked to look and has found any."""
    return parse._overruled


class Parse:
    """A parse of one image, as returned by :func:`infer_sspn`.

    ``print(parse)`` shows the tree.

    Attributes
    ----------
    grammar : Grammar
        The grammar that the image was parsed with.
    energy : float
        The parse's energy. Lower is better.
    energy_history : tuple of float
        The energy of each parse that the search accepted. It falls to `energy`.
    classes : ndarray
        The label of each entry of the costs' last axis.
    valid : ndarray of bool or None
        The pixels that have data, or None if all do. The others are in no node.
    """

    # If there are exceptions: the parse that keeps every rule, and the pixels that depart from it.
    _obedient: Labelling | None = None
    _exceptions: Array | None = None
    _overruled: Overruled | None = None

    def __init__(
        self,
        leaves: Leaves,
        leaf: Array,
        classes: Array,
        history: Sequence[float],
        valid: Array | None,
        objects: Array | None,
    ) -> None:
        self._leaves, self._leaf, self._objects = leaves, leaf, objects
        self.classes, self.valid = classes, valid
        self.grammar: Grammar = leaves.rules.grammar
        self.energy_history = tuple(float(energy) for energy in history)
        self.energy = self.energy_history[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached maps are large and easily rebuilt.
        facts = self.classes, self.energy_history, self.valid, self._objects
        state = {name: getattr(self, name) for name in ("_obedient", "_exceptions", "_overruled")}
        return Parse, (self._leaves, self._leaf, *facts), state

    @cached_property
    def labels(self) -> Array:
        """The class label of each pixel. If some have no data, it is a masked array."""
        labels = look_up(self._leaf_labels, self._leaf.ravel()).reshape(self._leaf.shape)
        if self.valid is None:
            return labels
        labels[~self.valid] = self.classes[0]
        return np.ma.MaskedArray(labels, ~self.valid)

    @property
    def overruled(self) -> Array:
        """A boolean image of the regions that were overruled although the classifier was sure.

        An estimator :ref:`warns <overruled>` about these. :func:`infer_sspn` marks none.
        """
        marked = np.zeros(self._leaf.shape, bool)
        if self._overruled is not None:
            marked.put(self._overruled.pixels, True)
        return marked

    @cached_property
    def root(self) -> Node:
        """The node of the start symbol, which covers the image."""
        return Node(self, 0, 0)

    @property
    def instances(self) -> Array:
        """The outermost instance at each pixel, numbered from 1, and 0 where there is none."""
        repeated = self._leaves.rules.table.repeated[self._leaves.steps]
        return self._tree.number(np.where(repeated.any(axis=1), repeated.argmax(axis=1) + 1, -1))

    def instances_of(self, symbol: str | int) -> Array:
        """Map the nodes of one symbol, at whatever depth they are.

        Parameters
        ----------
        symbol : str or int
            A nonterminal or terminal of the grammar.

        Returns
        -------
        ndarray of int
            Each pixel's node, numbered from 1 in the order of ``root.walk()``, and 0 elsewhere.
        """
        terminals = [t.name if isinstance(t, ClassName) else t for t in self.grammar.terminals]
        if symbol not in (known := [*self.grammar.nonterminals, *terminals]):
            raise ValueError(f"The grammar has no symbol {symbol!r}. Use one of {known}.")
        depths = [path.index(symbol) if symbol in path else -1 for path in self._symbols]
        return self._tree.number(np.array(depths))

    def symbols(self, depth: int) -> Array:
        """Map the symbols at one level of the tree.

        Parameters
        ----------
        depth : int
            0 is the root, 1 its children, and so on.

        Returns
        -------
        ndarray of object
            Each pixel's symbol at that depth, or its terminal if the tree ends sooner there.
            Pixels without data have None.
        """
        if not isinstance(depth, int | np.integer) or depth < 0:
            raise ValueError(f"depth must be a whole number, 0 for the root; got {depth!r}.")
        symbols = np.array([path[min(depth, len(path) - 1)] for path in self._symbols], object)
        painted: Array = symbols[self._leaf]
        if self.valid is not None:
            painted[~self.valid] = None
        return painted

    def to_json(self) -> str:
        """Describe the tree and its regions in JSON.

        Returns
        -------
        str
            An object with ``format``, ``version``, ``shape``, ``energy``, ``grammar`` (its text)
            and ``root``. A nonterminal node has ``symbol``, ``size``, ``instance``,
            ``production`` and ``children``. A terminal has ``symbol``, ``size``, ``instance``,
            ``label`` and ``runs``: ``[start, length]`` pairs over the pixels in C order. Pixels
            without data are in no run.
        """
        flat = self._tree.number(np.array([len(path) for path in self._leaves.paths])).ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-1))
        runs = np.column_stack([starts, np.diff(starts, append=len(flat))])
        order = np.argsort(flat[starts], kind="stable")
        pieces = iter(np.split(runs[order], np.cumsum(np.bincount(flat[starts])))[1:])

        def describe(node: Node) -> dict[str, Any]:
            entry = {"symbol": node.symbol, "size": node.size, "instance": node.is_instance}
            if node.production is None:
                return entry | {"label": node.label, "runs": next(pieces).tolist()}
            children = [describe(child) for child in node.children]
            return entry | {"production": str(node.production), "children": children}

        header = {"format": "sklearn_sspn.parse", "version": _JSON_VERSION}
        facts = {"shape": self._leaf.shape, "energy": self.energy}
        return json.dumps(
            header | facts | {"grammar": str(self.grammar), "root": describe(self.root)}
        )

    def __repr__(self) -> str:
        shape = "x".join(map(str, self._leaf.shape))
        return f"<Parse of {shape} pixels, energy {self.energy:.6g}>"

    def __str__(self) -> str:
        return "\n".join([repr(self)[1:-1], *self._lines(self.root, "")])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _resampled(self, nearest: Callable[[Array], Array], valid: Array | None) -> "Parse":
        """Return the same tree on another grid. The energy stays that of this one."""
        leaf, objects = (
            nearest(self._leaf),
            None if self._objects is None else nearest(self._objects),
        )
        parse = Parse(self._leaves, leaf, self.classes, self.energy_history, valid, objects)
        if self._obedient is not None:
            leaves, obedient = self._obedient
            parse._obedient = Labelling(leaves, nearest(obedient.reshape(self._leaf.shape)).ravel())
        if (found := self._overruled) is not None:
            zooms = np.divide(leaf.shape, self._leaf.shape)
            parse._overruled = found._replace(
                pixels=np.flatnonzero(nearest(self.overruled)),
                size=round(found.size * zooms.prod()),
                place=tuple((np.add(found.place, 0.5) * zooms).astype(int).tolist()),
            )
        return parse

    def _lines(self, node: Node, indent: str) -> Iterator[str]:
        text = str(node.symbol if node.production is None else node.production)
        yield f"{indent}{text}  ({node.size / max(self.root.size, 1):.1%})"
        shown = node.children
        if any(child.is_instance for child in shown):
            shown = shown[:_MAX_PRINTED_CHILDREN]
        for child in shown:
            yield from self._lines(child, indent + "  ")
        if len(shown) < len(node.children):
            yield f"{indent}  ... and {len(node.children) - len(shown)} more"

    @property
    def _labelling(self) -> Labelling:
        return Labelling(self._leaves, self._leaf.ravel())

    @cached_property
    def _tree(self) -> Tree:
        lattice = Lattice.of(self._leaf.shape, self.valid, self._objects)
        return Tree(lattice, self._leaves, self._leaf.ravel())

    @cached_property
    def _leaf_labels(self) -> Array:
        rules = self._leaves.rules
        return self.classes[[rules.columns[~rules.symbol[p[-1]]] for p in self._leaves.paths]]

    @cached_property
    def _symbols(self) -> list[list[str | int]]:
        """The symbols on the path to each leaf, from the start symbol on."""
        items = [symbol_of(item) for p in self.grammar.productions for item in p.body]
        names = [item.name if isinstance(item, ClassName) else item for item in items]
        return [[self.grammar.start, *(names[s] for s in path)] for path in self._leaves.paths]

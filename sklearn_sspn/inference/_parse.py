"""The result of parsing an image: a label map and the tree behind it."""

import html
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import ClassName, Grammar, Production, Repeated
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._grid import Grid, connected_regions
from sklearn_sspn.inference._labelling import Labelling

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

    def __init__(self, parse: "Parse", regions: Array, depth: int, step: int | None) -> None:
        self._parse, self._regions, self._depth = parse, regions, depth
        labelling = parse._regions[2]
        rules = labelling.leaves.rules
        self._leaf = labelling.index[regions[0]]
        number = labelling.leaves.productions[self._leaf, depth]
        productions = parse.grammar.productions
        self.production: Production | None = None if number < 0 else productions[number]
        item: Any = parse.grammar.start
        if step is not None:
            parent = rules.production[step]
            item = productions[parent].body[step - rules.steps[parent].start]
        self.is_instance = isinstance(item, Repeated)
        item = item.symbol if self.is_instance else item
        self.symbol: str | int = item.name if isinstance(item, ClassName) else item

    @cached_property
    def children(self) -> tuple["Node", ...]:
        """The non-empty children, in the order of the production's body."""
        if self.production is None:
            return ()
        _, graph, labelling = self._parse._regions
        found = labelling.children(graph, self._regions, self._depth)
        return tuple(Node(self._parse, regions, self._depth + 1, step) for step, regions in found)

    @property
    def mask(self) -> Array:
        """The region, as a boolean image that is built on each use."""
        return self._parse._paint([self], np.array([False, True]))

    @property
    def size(self) -> int:
        """The number of pixels in the region."""
        return int(self._parse._regions[1].sizes[self._regions].sum())

    @property
    def label(self) -> Any:
        """The class label of a terminal. None at a nonterminal."""
        if self.production is not None:
            return None
        return self._parse._classes.tolist()[self._parse._labelling.leaves.column[self._leaf]]

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def __repr__(self) -> str:
        return f"<Node {self.symbol!r}: {self.size:,} pixels, {len(self.children)} children>"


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
    """

    def __init__(self, labelling: Labelling, classes: Array, history: Sequence[float]) -> None:
        self._labelling, self._classes = labelling, classes
        self.grammar: Grammar = labelling.leaves.rules.grammar
        self.energy_history = tuple(float(energy) for energy in history)
        self.energy = self.energy_history[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached maps are large and easily rebuilt.
        return Parse, (self._labelling, self._classes, self.energy_history)

    @cached_property
    def labels(self) -> Array:
        """The class label of each pixel."""
        labels: Array = self._classes[self._labelling.leaves.column][self._labelling.index]
        return labels

    @cached_property
    def root(self) -> Node:
        """The node of the start symbol, which covers the image."""
        return Node(self, np.arange(len(self._regions[1])), 0, None)

    @property
    def instances(self) -> Array:
        """The outermost instance at each pixel, numbered from 1, and 0 where there is none."""
        found, pending = [], [self.root]
        while pending:
            if (node := pending.pop()).is_instance:
                found.append(node)
            else:
                pending += reversed(node.children)
        return self._paint(found, np.arange(len(found) + 1, dtype=np.int32))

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
        found = [node for node in self.root.walk() if node.symbol == symbol]
        return self._paint(found, np.arange(len(found) + 1, dtype=np.int32))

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
        """
        if not isinstance(depth, int | np.integer) or depth < 0:
            raise ValueError(f"depth must be a whole number, 0 for the root; got {depth!r}.")
        level = [self.root]
        for _ in range(min(depth, self._labelling.leaves.steps.shape[1])):
            level = [child for node in level for child in node.children or [node]]
        return self._paint(level, np.array([None, *(node.symbol for node in level)], object))

    def to_json(self) -> str:
        """Describe the tree and its regions in JSON.

        Returns
        -------
        str
            An object with ``format``, ``version``, ``shape``, ``energy``, ``grammar`` (its text)
            and ``root``. A nonterminal node has ``symbol``, ``size``, ``instance``,
            ``production`` and ``children``. A terminal has ``symbol``, ``size``, ``instance``,
            ``label`` and ``runs``: ``[start, length]`` pairs over the pixels in C order.
        """
        leaves = [node for node in self.root.walk() if node.production is None]
        flat = self._paint(leaves, np.arange(-1, len(leaves), dtype=np.int32)).ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=-1))
        runs = np.column_stack([starts, np.diff(starts, append=len(flat))])
        order = np.argsort(flat[starts], kind="stable")
        pieces = iter(np.split(runs[order], np.cumsum(np.bincount(flat[starts]))[:-1]))

        def describe(node: Node) -> dict[str, Any]:
            entry = {"symbol": node.symbol, "size": node.size, "instance": node.is_instance}
            if node.production is None:
                return entry | {"label": node.label, "runs": next(pieces).tolist()}
            children = [describe(child) for child in node.children]
            return entry | {"production": str(node.production), "children": children}

        header = {"format": "sklearn_sspn.parse", "version": _JSON_VERSION}
        facts = {"shape": self._labelling.index.shape, "energy": self.energy}
        return json.dumps(
            header | facts | {"grammar": str(self.grammar), "root": describe(self.root)}
        )

    def __repr__(self) -> str:
        shape = "x".join(map(str, self._labelling.index.shape))
        return f"<Parse of {shape} pixels, energy {self.energy:.6g}>"

    def __str__(self) -> str:
        return "\n".join([repr(self)[1:-1], *self._lines(self.root, "")])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _lines(self, node: Node, indent: str) -> Iterator[str]:
        text = str(node.symbol if node.production is None else node.production)
        yield f"{indent}{text}  ({node.size / self.root.size:.1%})"
        shown = node.children
        if any(child.is_instance for child in shown):
            shown = shown[:_MAX_PRINTED_CHILDREN]
        for child in shown:
            yield from self._lines(child, indent + "  ")
        if len(shown) < len(node.children):
            yield f"{indent}  ... and {len(node.children) - len(shown)} more"

    @cached_property
    def _regions(self) -> tuple[Array, Graph, Labelling]:
        """Group the pixels so that no node divides a group: the map, its graph and its leaves."""
        leaves, index = self._labelling.leaves, self._labelling.index
        groups, n_groups = index, len(leaves)
        if leaves.instance_depths():
            groups, n_groups = connected_regions(index)
        zeros = np.broadcast_to(np.float32(0), (index.ndim, *index.shape))
        graph = Grid(zeros[0, ..., None], zeros).contract(groups, n_groups)
        return groups, graph, self._labelling.merged(groups, n_groups)

    def _paint(self, nodes: Sequence[Node], values: Array) -> Array:
        """Fill the region of ``nodes[i]`` with ``values[i + 1]``, and the rest with the first."""
        groups, graph, _ = self._regions
        owner = np.zeros(len(graph), np.intp)
        for number, node in enumerate(nodes, 1):
            owner[node._regions] = number
        painted: Array = values[owner][groups]
        return painted

"""Draw a parse tree, with a thumbnail of each node's region.

`_TreeLayout` chooses the nodes that fit and places them, and `_Thumbnails` paints their regions.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_sspn._data import check_class_names, check_count, class_numbers
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.grammar._internal import HARD_RULES
from sklearn_sspn.inference import Node, Parse
from sklearn_sspn.inference._internal import region_of
from sklearn_sspn.plot._drawing import LINE, plain, text_width, wrap
from sklearn_sspn.plot._input import FittedModel, as_image, pixel_aspect, slice_of
from sklearn_sspn.plot._overlay import class_colors, overlay, to_rgb

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONG_SIDE, _SHORT_SIDE = 76, 16  # the limits of a thumbnail, in points
_PAD = 2
_GAP, _LEVEL_GAP = 10, 24  # between neighbours, and between levels
_MAX_CHAIN = 3  # the most symbols in one title
_MAX_CHILDREN = 24
_SIDE = 256  # thumbnails are subsampled to about this many pixels
_OUTSIDE = 0.13  # how much of the image shows around a region
_MIN_ZOOM, _MIN_WINDOW = 3, 12


class ParseDisplay:
    """A parse tree, with a thumbnail of each node's region.

    Make one with :meth:`from_estimator` or :meth:`from_parse`. A node with one child shares its
    thumbnail, as in ``Sky → sky``. As much of the tree is drawn as stays legible, and the picture
    says what is left out. See :ref:`pictures`.

    Parameters
    ----------
    parse : Parse
        The parse of a 2-D image or a volume.
    image : array-like or path, optional
        The parsed image, with any channels last. Without it, regions are plain colours.
    class_names : dict, optional
        Maps labels to names, for terminals that the grammar writes as labels.
    colors : dict, optional
        Maps labels to colours, as in :func:`overlay`.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis, which sets the thumbnails' proportions.

    Attributes
    ----------
    nodes_ : list of tuple of Node
        What each thumbnail shows, parents first: one node, or the siblings that are left over.
    images_ : list of matplotlib.image.AxesImage
        The thumbnails, in the same order.
    edges_ : list of matplotlib.patches.PathPatch
        The lines from parents to children.
    texts_ : list of matplotlib.text.Text
        Every line of text.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        The figure.

    Notes
    -----
    Larger regions are divided first, for as long as the tree stays legible in its axes. To see
    more, give it larger axes.

    ``Herd → cow``
        A node and its only non-empty child, which have the same region.

    ``Heart (nested)``, ``Scene (most=1)``
        The hard rules that the node's children obey.

    ``296 more Cell``, in a dashed frame
        The siblings that are left over, together. Up to ``max_instances`` instances get their own
        thumbnails, starting with the largest of each production.

    ``2 parts not shown``
        The node's children did not fit, or lie below ``max_depth``.

    A factor, such as 12
        The region is small, so the thumbnail is magnified.

    ``slice 7``
        The slice of a volume. A region that misses ``slice_index`` is shown where it is largest.

    Examples
    --------
    >>> from sklearn_sspn import infer_sspn
    >>> from sklearn_sspn.plot import ParseDisplay
    >>> parse = infer_sspn([[[0, 9], [9, 0]]], "Scene -> 0 1")
    >>> [nodes[0].symbol for nodes in ParseDisplay.from_parse(parse).nodes_]
    ['Scene', 0, 1]
    """

    def __init__(
        self,
        parse: Parse,
        image: Any = None,
        *,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.parse = parse
        self.image = image
        self.class_names = class_names
        self.colors = colors
        self.spacing = spacing

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        alpha: float = 0.5,
        max_depth: int | None = None,
        max_instances: int = 4,
        slice_index: int | None = None,
    ) -> Self:
        """Draw the tree.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; larger axes show more. By default, in a new figure of the tree's size.
        alpha : float, default=0.5
            From 0, the image alone, to 1, the colours alone.
        max_depth : int, optional
            The most levels of thumbnails to draw below the root.
        max_instances : int, default=4
            How many of a node's instances to draw: the largest of each production first. If
            several are left, they share one more thumbnail.
        slice_index : int, optional
            The slice of a volume to show, by default the middle one. A region that misses it is
            shown in the slice where it is largest.

        Returns
        -------
        self
            The display, with its artists.
        """
        from sklearn_sspn.plot._canvas import FAINT, Canvas, room

        shape = _shape_of(self.parse)
        check_count(max_instances, "max_instances")
        if max_depth is not None:
            check_count(max_depth, "max_depth", 0)
        thumbnails = _Thumbnails(self.parse, self.image, self.colors, alpha, slice_index)
        sides = np.array([shape[-1], shape[-2] * pixel_aspect(self.spacing, len(shape))])
        width, height = np.maximum(_LONG_SIDE * sides / sides.max(), _SHORT_SIDE)
        # A volume's captions name the slice on a second line.
        caption_width = text_width("<0.1%, \N{MULTIPLICATION SIGN}100")
        size = (max(width, caption_width), height + 2 * _PAD + LINE * (len(shape) - 1))
        tree = _TreeLayout(self.parse.root, self._name, size, room(ax), max_depth, max_instances)
        cards = list(tree.root.walk())
        painted = [thumbnails.paint(card.nodes) for card in cards]

        canvas = Canvas(ax, tree.width, tree.height)
        self.ax_, self.figure_, self.texts_ = canvas.ax, canvas.ax.figure, canvas.texts
        self.nodes_ = [tuple(card.nodes) for card in cards]
        self.images_, self.edges_ = [], []
        for card, (picture, remarks) in zip(cards, painted, strict=True):
            left, top = card.x - width / 2, card.y + _PAD
            extent = (left, left + width, top + height, top)
            self.images_.append(canvas.ax.imshow(picture, extent=extent, origin="upper", aspect=1))
            canvas.box(left, top, width, height, linestyle="--" if card.is_rest else "-")
            for i, line in enumerate(card.title, -len(card.title)):
                canvas.text(card.x, card.y + (i + 0.5) * LINE, line, ha="center", weight="bold")
            where = [remarks.pop(0)] if len(shape) == 3 else []
            caption = [", ".join([_percent(card.size / tree.root.size), *remarks]), *where]
            for i, line in enumerate(filter(None, [*caption, card.note])):
                y = top + height + _PAD + (i + 0.5) * LINE
                canvas.text(card.x, y, line, ha="center", color=FAINT)
            for child in card.children:
                start, end = card.y + size[1], child.y - LINE * len(child.title)
                xs, ys = (card.x, card.x, child.x, child.x), (start, *child.gap, end)
                points = list(zip(xs, ys, strict=True))
                self.edges_.append(canvas.curve(points, 1, FAINT))
        return self

    @classmethod
    def from_parse(
        cls,
        parse: Parse,
        image: Any = None,
        *,
        class_names: Mapping[Any, str] | None = None,
        colors: Mapping[Any, Any] | None = None,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
        ax: "Axes | None" = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a parse.

        Parameters
        ----------
        parse : Parse
            From :func:`~sklearn_sspn.infer_sspn`, or one item of a segmenter's ``parse(X)``.
        image : array-like or path, optional
            The parsed image.
        class_names, colors
            As in :class:`ParseDisplay`.
        channel_axis : int or None, default=-1
            The axis of the image that holds its channels, if it has one more than the labels.
        spacing : sequence of float, optional
            The size of a pixel along each spatial axis.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        **kwargs
            Passed to :meth:`plot`.

        Returns
        -------
        ParseDisplay
            The display, drawn.
        """
        if image is not None:
            image = as_image(image, _shape_of(parse), channel_axis)
        display = cls(parse, image, class_names=class_names, colors=colors, spacing=spacing)
        return display.plot(ax, **kwargs)

    @classmethod
    def from_estimator(cls, estimator: Any, image: Any, **kwargs: Any) -> Self:
        """Parse one image and draw its tree.

        Parameters
        ----------
        estimator : SSPNSegmenter, Pipeline or search
            Fitted. It supplies the classes' names and colours, and the image's layout.
        image : array-like or path
            One image, not a collection.
        **kwargs
            Passed to :meth:`from_parse`, such as `ax` or `max_depth`.

        Returns
        -------
        ParseDisplay
            The display, drawn.
        """
        fitted = FittedModel(estimator)
        X = fitted.transform(image)
        parse = fitted.segmenter.parse(X)[0]
        options = fitted.style() | {"spacing": fitted.segmenter.spacing}
        image = fitted.background(image, X, parse.labels.shape)
        return cls.from_parse(parse, image, **options | kwargs)

    def _name(self, node: Node) -> str:
        if isinstance(node.symbol, str):
            return plain(node.symbol) + _rules(node)
        return plain(check_class_names(self.class_names).get(node.label, node.symbol))


def _rules(node: Node) -> str:
    """Name the hard rules that a node's children obey."""
    if (production := node.production) is None:
        return ""
    values = {name: getattr(production, name) for name in HARD_RULES}
    rules = [v if k == "layout" else f"{k}={v}" for k, v in values.items() if v is not None]
    return f" ({', '.join(rules)})" if rules else ""


def _shape_of(parse: Parse) -> Shape:
    if not isinstance(parse, Parse):
        raise TypeError(
            f"Expected one Parse, such as segmenter.parse([image])[0]; got {type(parse).__name__}."
        )
    if parse.labels.ndim not in (2, 3):
        raise ValueError(f"Only 2-D and 3-D parses can be drawn; got shape {parse.labels.shape}.")
    return parse.labels.shape


def _percent(share: float) -> str:
    if share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if share < 0.0995 or 0.995 <= share < 1 else f"{share:.0%}"


@dataclass(eq=False)
class _Card:
    """One thumbnail: a node, with those below it that have the same region, or several siblings."""

    nodes: list[Node]
    title: list[str]
    parts: tuple[Node, ...]
    size: int
    children: list["_Card"] = field(default_factory=list)
    x: float = 0  # of the middle
    y: float = 0  # of the thumbnail's top
    gap: tuple[float, float] = (0, 0)  # the band above its level that holds no text

    @property
    def is_rest(self) -> bool:
        """Whether it stands for the siblings that have no card of their own."""
        return len(self.nodes) > 1

    @property
    def note(self) -> str:
        """The caption that says how many children are left out."""
        return f"{len(self.parts):,} parts not shown" if self.parts and not self.children else ""

    def walk(self) -> Iterator["_Card"]:
        """Yield this card and all below it."""
        yield self
        for child in self.children:
            yield from child.walk()


class _TreeLayout:
    """The cards that fit in `room`. Larger regions are divided first."""

    def __init__(
        self,
        root: Node,
        name: Callable[[Node], str],
        card_size: tuple[float, float],
        room: tuple[float, float],
        max_depth: int | None,
        max_instances: int,
    ) -> None:
        self._name, self._card_size = name, card_size
        self.root = self._card(root)
        pending = [(self.root, 0)]
        while pending:
            pending.sort(key=lambda item: item[0].size)
            card, depth = pending.pop()
            if not card.parts or depth == max_depth:
                continue
            ranked = _rank(card.parts, max_instances)[:_MAX_CHILDREN]
            for count in range(len(ranked), 0, -1):
                card.children = self._divide(card.parts, ranked[:count])
                self._arrange()
                if self.width <= room[0] and self.height <= room[1]:
                    break
                card.children = []
            pending += [(child, depth + 1) for child in card.children]
        self._arrange()

    def _card(self, node: Node) -> _Card:
        chain = [node]
        while len(chain[-1].children) == 1:
            chain += chain[-1].children
        names = [self._name(link) for link in chain]
        if len(names) > _MAX_CHAIN:
            names[1:-1] = ["…"]
        words = [names[0], *(f"→ {name}" for name in names[1:])]
        title = wrap(words, self._card_size[0] + _GAP, "bold")
        return _Card([node], title, chain[-1].children, node.size)

    def _divide(self, parts: tuple[Node, ...], chosen: list[Node]) -> list[_Card]:
        rest = [part for part in parts if part not in chosen]
        if len(rest) < 2:
            return [self._card(part) for part in parts]
        names = {self._name(part) for part in rest}
        words = [f"{len(rest):,} more", *(names if len(names) == 1 else ())]
        title = wrap(words, self._card_size[0] + _GAP, "bold")
        others = _Card(rest, title, (), sum(part.size for part in rest))
        return [*(self._card(part) for part in parts if part in chosen), others]

    def _arrange(self) -> None:
        """Place every card, and measure the whole."""
        outline = self._pack(self.root)
        left = min(left for left, _ in outline)
        self.width = max(right for _, right in outline) - left
        self.root.x, self.height, level = -left, -float(_LEVEL_GAP), [self.root]
        while level:
            top = self.height + _LEVEL_GAP + LINE * max(len(card.title) for card in level)
            gap = (self.height, self.height + _LEVEL_GAP)
            self.height = top + self._card_size[1] + LINE * any(card.note for card in level)
            for card in level:
                card.y, card.gap = top, gap
                for child in card.children:
                    child.x += card.x
            level = [child for card in level for child in card.children]

    def _pack(self, card: _Card) -> list[tuple[float, float]]:
        """Set the children's x from their parent, and return each level's left and right ends."""
        below: list[tuple[float, float]] = []
        for child in card.children:
            outline = self._pack(child)
            child.x = max(
                (a[1] + _GAP - b[0] for a, b in zip(below, outline, strict=False)), default=0
            )
            moved = [(left + child.x, right + child.x) for left, right in outline]
            below = [((a or b)[0], (b or a)[1]) for a, b in zip_longest(below, moved)]
        middle = card.children[-1].x / 2 if card.children else 0
        for child in card.children:
            child.x -= middle
        widths = [text_width(line, "bold") for line in card.title]
        half = max(self._card_size[0], text_width(card.note), *widths) / 2
        return [(-half, half), *((left - middle, right - middle) for left, right in below)]


def _rank(parts: tuple[Node, ...], max_instances: int) -> list[Node]:
    """Order the children to show: the largest of every kind, then the second largest, and so on."""
    seen: Counter[object] = Counter()
    turns = {}
    for part in sorted(parts, key=lambda part: -part.size):
        kind = (part.symbol, part.production)
        turns[part] = seen[kind] if part.is_instance else -1
        seen[kind] += 1
    n_plain = sum(not part.is_instance for part in parts)
    return sorted(turns, key=turns.__getitem__)[: n_plain + max_instances]


class _Thumbnails:
    """Paints regions in their classes' colours, over a faded image."""

    def __init__(
        self, parse: Parse, image: Any, colors: Any, alpha: float, slice_index: int | None
    ) -> None:
        self._labels, self._classes = parse.labels, parse.classes.tolist()
        self._where = slice_of(parse.labels.shape, slice_index)
        self._image = None if image is None else as_image(image, parse.labels.shape)
        self._colors = dict(enumerate(class_colors(self._classes, colors)))
        self._alpha = 1 if image is None else alpha
        self._pictures: dict[Any, Array] = {}

    def paint(self, nodes: Sequence[Node]) -> tuple[Array, list[str]]:
        """Return a picture of the nodes' regions, and remarks on what part of the image it is."""
        mask, labels = region_of(nodes), self._labels
        where, remarks = self._where, []
        if where is not ...:
            if not mask[where].any():
                where = int(np.count_nonzero(mask, axis=(1, 2)).argmax())
            mask, labels = mask[where], labels[where]
            remarks.append(f"slice {where}")
        window, zoom = _window(mask)
        if zoom > 1:
            remarks.append(f"\N{MULTIPLICATION SIGN}{zoom}")
        mask, codes = mask[window], class_numbers(labels[window], self._classes)
        picture = self._picture(where, labels.shape)[window]
        painted = overlay(
            picture, codes, classes=list(self._colors), colors=self._colors, alpha=self._alpha
        )
        faded = 255 - _OUTSIDE * (255 - picture.mean(axis=-1, keepdims=True))
        return np.where(mask[..., None], painted, faded.astype(np.uint8)), remarks

    def _picture(self, where: Any, shape: Shape) -> Array:
        # The whole slice is converted at once, so that a magnified part keeps its brightness.
        if self._image is None:
            return np.broadcast_to(np.uint8(160), (*shape, 3))
        if where not in self._pictures:
            self._pictures[where] = to_rgb(self._image[where])
        return self._pictures[where]


def _window(mask: Array) -> tuple[Window, int]:
    """Return the pixels to show, which close in on a small region, and the magnification."""
    spans = [np.flatnonzero(mask.any(axis=1 - axis))[[0, -1]] for axis in (0, 1)]
    needed = [max(1.3 * (last - first + 1), _MIN_WINDOW) for first, last in spans]
    zoom = int(np.divide(mask.shape, needed).min())
    zoom = zoom if zoom >= _MIN_ZOOM else 1
    window = []
    for side, (first, last) in zip(mask.shape, spans, strict=True):
        length = side // zoom
        start = int(np.clip((first + last + 1 - length) // 2, 0, side - length))
        window.append(slice(start, start + length, max(1, length // _SIDE)))
    return tuple(window), zoom

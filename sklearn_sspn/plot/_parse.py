"""A parse tree, with each node's region."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_sspn.grammar._internal import HARD_RULES
from sklearn_sspn.inference import Node, Parse
from sklearn_sspn.plot._input import Fitted, as_image, as_names, check_limit, pixel_aspect, slice_of
from sklearn_sspn.plot._palette import class_colors
from sklearn_sspn.plot._text import LINE, plain, text_width
from sklearn_sspn.plot._thumbnails import Thumbnails
from sklearn_sspn.plot._tree import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONG_SIDE, _SHORT_SIDE = 76, 16  # the limits of a thumbnail, in points
_PAD = 2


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
        check_limit(max_instances, "max_instances", 1)
        if max_depth is not None:
            check_limit(max_depth, "max_depth", 0)
        thumbnails = self._thumbnails(alpha, slice_index)
        sides = np.array([shape[-1], shape[-2] * pixel_aspect(self.spacing, len(shape))])
        width, height = np.maximum(_LONG_SIDE * sides / sides.max(), _SHORT_SIDE)
        # A volume's captions name the slice on a second line.
        caption_width = text_width("<0.1%, \N{MULTIPLICATION SIGN}100")
        size = (max(width, caption_width), height + 2 * _PAD + LINE * (len(shape) - 1))
        tree = Tree(self.parse.root, self._name, size, room(ax), max_depth, max_instances)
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
        fitted = Fitted(estimator)
        X = fitted.prepare(image)
        parse = fitted.segmenter.parse(X)[0]
        options = fitted.style() | {"spacing": fitted.segmenter.spacing}
        image = fitted.backdrop(image, X, parse.labels.shape)
        return cls.from_parse(parse, image, **options | kwargs)

    def _thumbnails(self, alpha: float, slice_index: int | None) -> Thumbnails:
        shape, classes = self.parse.labels.shape, self.parse.classes.tolist()
        where = slice_of(shape, slice_index)
        image = None if self.image is None else as_image(self.image, shape)
        table = class_colors(classes, self.colors)
        alpha = 1 if image is None else alpha
        return Thumbnails(self.parse, image, classes, table, alpha, None if where is ... else where)

    def _name(self, node: Node) -> str:
        if isinstance(node.symbol, str):
            return plain(node.symbol) + _rules(node)
        return plain(as_names(self.class_names).get(node.label, node.symbol))


def _rules(node: Node) -> str:
    """Name the hard rules that a node's children obey."""
    if (production := node.production) is None:
        return ""
    values = {name: getattr(production, name) for name in HARD_RULES}
    rules = [v if k == "layout" else f"{k}={v}" for k, v in values.items() if v is not None]
    return f" ({', '.join(rules)})" if rules else ""


def _shape_of(parse: Parse) -> tuple[int, ...]:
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

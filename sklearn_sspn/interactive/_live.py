"""The segmenter that follows strokes as they are painted."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.utils import check_random_state

from sklearn_sspn._data import as_collection, check_nodata, describe, naming
from sklearn_sspn._estimator import SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._utils import Array, Shape, Window, padded, report_progress, require_memory
from sklearn_sspn.grammar import Grammar, Production
from sklearn_sspn.grammar._internal import (
    as_grammar,
    boundary_ranges,
    check_producible,
    terminal_labels,
)
from sklearn_sspn.inference._internal import Problem
from sklearn_sspn.interactive._classifier import GREATEST_COST, StrokeClassifier
from sklearn_sspn.interactive._images import Images, Selection, overlap, shape_of, size_of
from sklearn_sspn.interactive._layout import Tile
from sklearn_sspn.interactive._objects import snap_outlines, split_objects
from sklearn_sspn.interactive._strokes import UNPAINTED, Strokes, spread
from sklearn_sspn.learning._internal import PLAIN, Contrast

_BOUNDARY, _CONTRAST = 3.0, Contrast(blur=1.0, floor=0.1)
# An image of up to this many pixels is parsed whole, whatever the view. A grammar that limits the
# number of instances needs the whole image, so it gets the higher limit.
_WHOLE, _WHOLE_TO_COUNT = 2**18, 2**20
# The pixels that are parsed around a view, within its planes.
_MARGIN = 16
# A pixel stays in its object if the background costs this much more, at odds of 20 to 1.
_SURE = 3.0
# `suggest` searches this many tiles, and averages their uncertainty over squares of this side.
_N_SEARCHED, _PATCH_SIDE = 24, 15


class _View(NamedTuple):
    """The labels of a box, and the classifier's costs there for each of the `classes`."""

    labels: Array
    costs: Array
    classes: Array
    is_settled: Array


class LiveSegmenter:
    """Segment images from a few strokes, quickly enough to follow each new one.

    Painted pixels always keep their labels. The result depends only on the strokes that are there,
    not on their order, so taking one back restores the earlier result. Images are read and filtered
    only where they are needed, and about 500 MB of features are kept. Use it from one thread at a
    time. See :doc:`/painting`.

    Parameters
    ----------
    images : collection of images
        Arrays or paths, as for :meth:`SSPNSegmenter.fit <sklearn_sspn.SSPNSegmenter.fit>`. They may
        be volumes, series of frames, or larger than memory.
    grammar : Grammar or str, optional
        Rules for the result to keep. It must name every class that is painted. In a part of an
        image of over a million pixels, ``most`` is not applied.
    class_names : dict, optional
        Maps labels to the names that the grammar uses.
    instances : bool, default=False
        Whether to find separate objects. Strokes then have 0 for the background and an id for each
        object. Not every object needs a stroke.
    channels, channel_axis, spacing, nodata
        As for :class:`~sklearn_sspn.SSPNSegmenter`.
    random_state : int, RandomState or None, default=None
        Chooses the painted pixels to learn from. Pass an integer for repeatable results.

    Attributes
    ----------
    grammar, class_names
        As given. Both may be changed at any time.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_sspn.interactive import LiveSegmenter
    >>> image = np.zeros((40, 60))
    >>> image[:, 30:] = 1
    >>> strokes = np.full((40, 60), -1)
    >>> strokes[10:30, 10], strokes[10:30, 50] = 0, 1
    >>> live = LiveSegmenter([image], random_state=0).update(0, strokes)
    >>> live.predict(0, np.s_[0, 27:33])
    array([0, 0, 0, 1, 1, 1], dtype=int32)
    """

    def __init__(
        self,
        images: Any,
        *,
        grammar: Grammar | str | None = None,
        class_names: Mapping[int, str] | None = None,
        instances: bool = False,
        channels: Sequence[str | int] | None = None,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
        nodata: float | Sequence[float] | None = None,
        random_state: Any = None,
    ) -> None:
        self.grammar, self.class_names = grammar, class_names
        check_nodata(nodata)
        self._options: dict[str, Any] = {
            "channels": channels,
            "channel_axis": channel_axis,
            "spacing": spacing,
            "nodata": nodata,
        }
        self._images = Images(as_collection(images, "images"), **self._options)
        self._random_state = random_state
        self._seed = int(check_random_state(random_state).randint(2**31))
        self._strokes = Strokes(instances, self._seed)
        self._scaled_to: int | None = None
        self._fit: tuple[Any, StrokeClassifier | None] = None, None
        self._latest_view: tuple[Any, _View] | None = None

    def shape(self, i: int) -> Shape:
        """Return the shape that the strokes of an image have.

        Parameters
        ----------
        i : int
            The image's position in the collection.

        Returns
        -------
        tuple of int
            The image's shape without its channels. For a bare array, a last axis of up to 16 is
            taken for channels, unless the first strokes show otherwise.
        """
        return self._images.layout(self._position(i)).shape

    def update(self, i: int, strokes: ArrayLike, window: Any = None) -> Self:
        """Replace the strokes on an image.

        Parameters
        ----------
        i : int
            The image's position in the collection.
        strokes : array-like of int
            All the strokes on the image: a label of 0 or more, or -1 where nothing is painted. To
            erase a stroke, leave it out.
        window : tuple of slices or integers, optional
            The part of the image that `strokes` covers. Strokes elsewhere stay.

        Returns
        -------
        self
            The segmenter, which learns when a result is next asked for.
        """
        i, given = self._position(i), np.asarray(strokes)
        if given.dtype.kind not in "iub":
            raise ValueError(f"strokes is {given.dtype}. Give integers, with -1 for unpainted.")
        if np.ma.is_masked(strokes):
            given = np.where(
                np.ma.getmaskarray(np.asanyarray(strokes)), UNPAINTED, given.astype(np.int64)
            )
        is_first = window is None and not self._strokes.tiles
        layout = self._images.layout(i, given.shape if is_first else None)
        box, index = layout.select(window)
        wanted = np.broadcast_to(False, shape_of(box))[index].shape
        if given.shape != wanted:
            raise ValueError(
                f"strokes has shape {given.shape}, but {describe(self._images.items, i)} has "
                f"{wanted}{'' if window is None else ' in the window'}. Give a label for each "
                "pixel, or correct channel_axis."
            )
        if given.size != size_of(box):
            raise ValueError("The window of strokes cannot have steps. Give every pixel in it.")
        self._strokes.write(i, layout, box, given.reshape(shape_of(box)))
        return self

    def predict(self, i: int, window: Any = None) -> Array:
        """Label an image, or a part of it, from the strokes on all images.

        Parameters
        ----------
        i : int
            The image's position in the collection.
        window : tuple of slices or integers, optional
            The part to label, such as ``np.s_[5, :512, :512]``. In a large image, the time depends
            only on the size of this part, and labels near its edge may differ from view to view.

        Returns
        -------
        ndarray of int32
            The labels, and -1 where there are no data or if nothing is painted yet. With
            ``instances=True``, painted objects have their strokes' ids, and others higher ones.

        Raises
        ------
        ValueError
            If the grammar is faulty, or the strokes contradict it.
        """
        return self._gather(i, window, lambda view: view.labels, np.int32)

    def uncertainty(self, i: int, window: Any = None) -> Array:
        """Tell how unsure each label of :meth:`predict` is.

        Parameters
        ----------
        i, window
            As for :meth:`predict`.

        Returns
        -------
        ndarray of float32
            1 minus the lead of the label's probability over the next class's, but at most 1. It is
            0 on strokes and without data, and 1 elsewhere until two classes are painted.
        """

        def doubt(view: _View) -> Array:
            labels = view.labels.clip(max=1) if self._strokes.are_objects else view.labels
            return _uncertainty(view.costs, labels[..., None] == view.classes) * ~view.is_settled

        return self._gather(i, window, doubt, np.float32)

    def suggest(self, i: int | None = None) -> tuple[int, tuple[int, ...]]:
        """Find the place that is most worth a stroke: the middle of the most doubtful patch.

        Only a sample of a large collection is searched, and another after each change of strokes.

        Parameters
        ----------
        i : int, optional
            The image to search. By default all are.

        Returns
        -------
        i : int
            The image's position in the collection.
        point : tuple of int
            The pixel.
        """
        rng = np.random.default_rng([self._seed, self._strokes.version])
        numbers = [self._position(i)] if i is not None else rng.permutation(len(self._images.items))
        numbers = sorted(map(int, numbers[:_N_SEARCHED]))
        tiles = []
        for number in numbers:
            layout = self._images.layout(number)
            every = list(layout.tiles(number, layout.whole))
            tiles += [every[k] for k in rng.permutation(len(every))[: _N_SEARCHED // len(numbers)]]
        classifier, found = self._classifier([]), []
        for count, tile in enumerate(tiles):
            report_progress("Searching", count, len(tiles))
            layout = self._images.layout(tile.image)
            box = layout.box(tile)
            is_unpainted = (
                self._strokes.read(tile.image, layout, box).reshape(shape_of(box[-2:])) < 0
            )
            doubt = is_unpainted.astype(np.float32)
            if classifier is not None:
                features = self._images.features(tile)
                costs = classifier.costs(tile, features, overlap(box, box)[0][-2:])
                is_unpainted &= True if features.valid is None else features.valid
                is_best = costs.argmin(axis=-1)[..., None] == np.arange(costs.shape[-1])
                doubt = _uncertainty(costs, is_best) * is_unpainted
            around = ndimage.uniform_filter(doubt, _PATCH_SIDE, mode="constant") * is_unpainted
            point = np.add(tile.corner, np.unravel_index(around.argmax(), around.shape))
            found.append((around.max(), tile.image, (*tile.plane, *point.tolist())))
        return max(found, key=lambda place: place[0])[1:]

    def fit_segmenter(self, **params: Any) -> SSPNSegmenter | SSPNInstanceSegmenter:
        """Fit a full model to the strokes. That takes seconds, and suits new images better.

        Parameters
        ----------
        **params
            Further parameters for the estimator.

        Returns
        -------
        SSPNSegmenter, or SSPNInstanceSegmenter if ``instances=True``
            A fitted model, which can be saved. It has its own classifier, so its labels differ from
            those of :meth:`predict`. To keep the strokes, pass them to its ``predict`` as `known`.
        """
        if len(self._strokes.classes()) < 2:
            wanted = "an object and the background" if self._strokes.are_objects else "two classes"
            raise ValueError(f"There is too little to learn from. Paint at least {wanted}.")
        layouts = {tile: self._images.layout(tile.image) for tile in self._strokes.tiles}
        frames = sorted({(t.image, t.plane[: x.n_frame_axes]) for t, x in layouts.items()})
        dtype = np.result_type(*{x.labels.dtype for x in self._strokes.tiles.values()}).type
        masks = []
        for i, place in frames:
            layout = self._images.layout(i)
            box, index = layout.select(place)
            masks.append(self._strokes.read(i, layout, box, dtype)[index])
        axis = layout.channel_axis
        if axis is not None and axis >= 0:
            axis -= len(place)  # the model gets single frames, which lack the first axes
        options = self._options.copy()
        options.update(channel_axis=axis, random_state=self._random_state)
        if self._strokes.are_objects:
            model: Any = SSPNInstanceSegmenter(**options | params)
        else:
            grammar = "auto" if self.grammar is None else self.grammar
            options |= {"grammar": grammar, "class_names": self.class_names}
            model = SSPNSegmenter(**options | params)
        fitted: SSPNSegmenter = model.fit(Selection(self._images.items, frames), masks)
        return fitted

    def _position(self, i: int) -> int:
        count = len(self._images.items)
        if not -count <= operator.index(i) < count:
            raise IndexError(f"There is no image {i}: the collection has {count}.")
        return operator.index(i) % count

    def _gather(self, i: int, window: Any, take: Any, dtype: type) -> Array:
        """Return what `take` gives for the view of each frame in a window."""
        layout = self._images.layout(i := self._position(i))
        (box, index), n = layout.select(window), layout.n_frame_axes
        grammar = None if self.grammar is None else as_grammar(self.grammar)
        if grammar and self._strokes.are_objects:
            raise ValueError("A grammar is for strokes of classes. With instances, set it to None.")
        counts = grammar and any(production.most for production in grammar.productions)
        spatial = layout.shape[n:]
        margins = (0, _MARGIN, _MARGIN)[-len(spatial) :]
        if math.prod(spatial) <= (_WHOLE_TO_COUNT if counts else _WHOLE):
            margins = spatial
        outer, inner = padded(box[n:], margins, spatial)
        require_memory(
            4 * size_of(box) + size_of(outer) * (100 + 16 * len(self._strokes.classes())),
            f"Labelling {shape_of(box)} pixels",
            "Give a smaller window, or use predict_into of the model from fit_segmenter.",
        )
        result: Array = np.empty(shape_of(box), dtype)
        for place in np.ndindex(result.shape[:n]):
            frame = (slice(s.start + k, s.start + k + 1) for s, k in zip(box, place, strict=False))
            result[place] = take(self._view(i, (*frame, *outer), grammar))[inner]
        return np.asarray(result[index])

    def _classifier(self, in_view: Sequence[Tile]) -> StrokeClassifier | None:
        """Return the classifier for some tiles, unless there is nothing to learn from."""
        strokes = self._strokes
        key = strokes.version, strokes.tiles.keys() & in_view
        if key != self._fit[0]:
            classifier = None
            if strokes.tiles:
                first = min(strokes.tiles)
                if first.image != self._scaled_to:
                    self._images.fit(
                        [tile for tile in sorted(strokes.tiles) if tile[0] == first[0]]
                    )
                    strokes.forget_features()
                    self._scaled_to = first.image
                if samples := strokes.sample(self._images, in_view):
                    classifier = StrokeClassifier(samples, self._images)
            self._fit = key, classifier
        return self._fit[1]

    def _view(self, i: int, box: Window, grammar: Grammar | None) -> _View:
        """Label a box within one frame. The latest result is kept."""
        key = self._strokes.version, i, box, grammar, dict(self.class_names or {})
        if self._latest_view is None or key != self._latest_view[0]:
            self._latest_view = key, self._label(i, box, grammar)
        return self._latest_view[1]

    def _label(self, i: int, box: Window, grammar: Grammar | None) -> _View:
        layout = self._images.layout(i)
        shape, tiles = shape_of(box)[layout.n_frame_axes :], list(layout.tiles(i, box))
        strokes = self._strokes.read(i, layout, box).reshape(shape)
        classes = self._strokes.classes()
        if grammar is not None:
            check_producible(grammar, classes, self.class_names)
            classes = sorted(terminal_labels(grammar, classes, self.class_names))
        if (classifier := self._classifier(tiles)) is None:
            return _View(strokes, np.zeros((*shape, 1), np.float32), np.zeros(1), strokes >= 0)
        costs, pixels, valid = self._classify(classifier, tiles, box)
        costs, pixels = costs.reshape(*shape, -1), pixels.reshape(*shape, -1)
        valid = valid.reshape(shape)

        report_progress("Outlining", 0, 1)
        every = costs.copy()
        if len(classes) > len(classifier.classes):
            # A class without strokes appears only where a rule calls for it.
            every = np.full((*shape, len(classes)), 2 * GREATEST_COST, np.float32)
            every[..., np.searchsorted(classes, classifier.classes)] = costs
        is_painted, known = strokes >= 0, np.full(shape, UNPAINTED, np.int32)
        painted = strokes[is_painted]
        known[is_painted] = np.searchsorted(
            classes, painted.clip(max=1) if self._strokes.are_objects else painted
        )
        has_data = None if valid.all() else valid
        edges = _CONTRAST.edges(pixels, layout.spacing, has_data)
        contrast = _CONTRAST.floored(edges.copy(), layout.spacing)
        # Blurring widens an edge, which would stop a stroke short of it.
        sharp = PLAIN.edges(pixels, layout.spacing, has_data)
        spread(every, known, np.maximum(edges, sharp, out=sharp), layout.spacing)
        is_whole = shape == layout.shape[layout.n_frame_axes :]
        rules = _for_view(grammar or Grammar([Production("Scene", tuple(classes))]), is_whole)
        problem = Problem(every, contrast, has_data, 0, known=known)
        name, corner = describe(self._images.items, i), tuple(span.start for span in box)
        with naming(f"{name}, counting from the pixel {corner}" if any(corner) else name):
            parse = problem.parse(rules, np.array(classes), self.class_names if grammar else None)
        labels = np.asarray(parse.labels).astype(np.int32)

        if self._strokes.are_objects and classes[-1]:
            new_id = 1 + max(int(x.labels.max()) for x in self._strokes.tiles.values())
            is_sure = every[..., 0] - every[..., -1] > _SURE
            inside = snap_outlines((labels > 0) & valid, is_sure, strokes, pixels, layout.spacing)
            labels = split_objects(inside & valid, strokes, layout.spacing, new_id)
        labels[~valid] = strokes[~valid]
        return _View(labels, costs, classifier.classes, is_painted | ~valid)

    def _classify(
        self, classifier: StrokeClassifier, tiles: list[Tile], box: Window
    ) -> tuple[Array, Array, Array]:
        """Return the costs and the pixels of a box, and where it has data."""
        layout, shape = self._images.layout(tiles[0].image), shape_of(box)
        costs = np.empty((*shape, len(classifier.classes)), np.float32)
        pixels, valid = np.empty(0), np.ones(shape, bool)
        for count, tile in enumerate(tiles):
            report_progress("Classifying", count, len(tiles))
            features = self._images.features(tile)
            inner, outer = overlap(layout.box(tile), box)
            costs[outer] = classifier.costs(tile, features, inner[-2:])
            if not count:
                pixels = np.empty((*shape, features.pixels.shape[-1]), np.float32)
            pixels[outer] = features.pixels[inner[-2:]]
            if features.valid is not None:
                valid[outer] = features.valid[inner[-2:]]
        return costs, pixels, valid


def _uncertainty(costs: Array, is_chosen: Array) -> Array:
    """Return 1 minus the lead of the chosen class's probability over the best of the others."""
    if costs.shape[-1] < 2:
        return np.ones(costs.shape[:-1], np.float32)
    odds = np.exp(-costs)
    lead = (odds * is_chosen).sum(axis=-1) - (odds * ~is_chosen).max(axis=-1)
    doubt: Array = 1 - (lead / odds.sum(axis=-1)).clip(0, 1)
    return doubt


def _for_view(grammar: Grammar, is_whole: bool) -> Grammar:
    """Write a boundary where none is written, and lift the limits on instances in a partial view.

    There, one object may show as several pieces that are joined out of sight. Nesting and order
    compare only neighbours, so they hold in any view.
    """
    productions = []
    for production, limits in zip(grammar.productions, boundary_ranges(grammar), strict=True):
        changes: dict[str, Any] = {} if is_whole else {"most": None}
        if production.has_boundary and production.boundary is None:
            changes["boundary"] = float(np.clip(_BOUNDARY, *limits))
        productions.append(replace(production, **changes))
    return Grammar(productions)

"""``sspn review``, and the HTML page that it writes."""

import base64
import io
import math
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from matplotlib.figure import Figure
from sklearn.utils import Bunch

from sklearn_sspn._batch import FileModel, error_text, score_classes
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import (
    check_output,
    find_groups,
    load_for,
    load_labelled,
    saved_model,
)
from sklearn_sspn._cli._score import report, summarise
from sklearn_sspn._data import IGNORED, Labels, header_of
from sklearn_sspn._estimator import count_objects
from sklearn_sspn._formats import masked
from sklearn_sspn._objects import Comparison, ObjectErrors, ObjectMasks, ObjectScores
from sklearn_sspn._prediction import OverruledWarning
from sklearn_sspn._utils import Array, Message, atomic_write, printable, table, unwrap
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import overruled_in
from sklearn_sspn.inspection import Region, explain, review_masks, suggest_regions
from sklearn_sspn.inspection._internal import FEWEST_MASKS
from sklearn_sspn.io import load_images
from sklearn_sspn.io._internal import split_frames
from sklearn_sspn.plot import (
    ExplanationDisplay,
    GrammarDisplay,
    MaskReviewDisplay,
    SegmentationDisplay,
    UncertaintyDisplay,
    ValidationDisplay,
)
from sklearn_sspn.plot._internal import FittedModel, draw_errors, draw_overruled

# By default a window has this share of the side of an image, within these limits in pixels.
_WINDOW_SHARE, _WINDOW_SIDES = 0.22, (8, 256)
_WIDTH, _DPI = 9, 110
_NO_SCORES = "The model has no held-out scores from its fit."
_START = '<!DOCTYPE html>\n<html lang="en" data-generator="sspn review">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { margin: 1.5rem 0 0; font-size: 1rem }
pre { background: #f4f5f7; padding: .75rem; overflow-x: auto; font-size: .85rem }
img { display: block; max-width: 100% }
summary { cursor: pointer }
"""


def review(options: Namespace) -> int:
    """Write a page on how good a model is, what is wrong, and what to label next."""
    check_output(options.output, options.overwrite, "review", _is_page)
    estimator = saved_model(options).load()
    model = FileModel.of(estimator)
    unwrap(estimator)[1].set_params(
        n_jobs=options.jobs, verbose=int(options.progress), ignore_label=model.ignored
    )
    if model.has_objects:
        data = load_labelled(options, model.mask_format, instances=True)
    else:
        data = load_for(model, options, frames=True)
    groups = find_groups(data.images.paths, options.group_by_folder)
    new = options.unlabelled or data.unpaired_images
    new = split_frames(load_images(new), model.frame_shape) if new else None

    page, n_failed = _Page(f"Review of {options.model.name}"), 0
    page.add(
        "p", f"With the {len(data.images)} labelled image(s) of {options.images.resolve().name}."
    )
    parts = _Review(page, estimator, model, data, groups, new, options)
    sections: dict[str, Callable[[], None]]
    if model.has_objects:
        sections = {"Scores": parts.object_scores, "Wrong objects": parts.objects}
    else:
        sections = {"Scores": parts.scores, "Suspect masks": parts.masks}
    sections |= {
        "Overruled regions": parts.overruled,
        "What to label next": parts.regions,
        "Grammar": parts.grammar,
    }
    for title, fill in sections.items():
        page.add("h2", title)
        try:
            # The page reports these once, whereas each section would warn again.
            with warnings.catch_warnings(action="ignore", category=OverruledWarning):
                fill()
        except (ValueError, MemoryError) as error:
            if options.traceback:
                raise
            n_failed += 1
            page.add("p", f"This part is unfinished. {error_text(error)}")
            console.error(f"{title}: {error_text(error)}")
    check_output(options.output, options.overwrite, "review", _is_page)
    page.write(options.output)
    console.note(f"Open {options.output} in a browser.")
    return int(n_failed > 0)


class _Page:
    """A page that needs no other file. It is built as a tree, so that all text stays text."""

    def __init__(self, title: str) -> None:
        self._head, self._body = Element("head"), Element("body")
        for attributes in (
            {"charset": "utf-8"},
            {"name": "viewport", "content": "width=device-width"},
            {"http-equiv": "Content-Security-Policy", "content": _POLICY},
        ):
            SubElement(self._head, "meta", attributes)
        SubElement(self._head, "title").text = printable(title)
        SubElement(self._head, "style").text = _STYLE
        self.add("h1", title)

    def add(self, tag: str, text: str) -> None:
        """Add an element with some text."""
        SubElement(self._body, tag).text = "\n".join(map(printable, text.split("\n")))

    def add_folded(self, title: str, text: str) -> None:
        """Add a table that shows when its title is clicked."""
        details = SubElement(self._body, "details")
        SubElement(details, "summary").text = title
        SubElement(details, "pre").text = text

    def add_picture(self, figure: Figure, description: str) -> None:
        """Add a figure as a PNG."""
        figure.savefig(stream := io.BytesIO(), format="png", dpi=_DPI, bbox_inches="tight")
        source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
        SubElement(self._body, "img", src=source, alt=printable(description))

    def write(self, path: Path) -> None:
        """Write the page, whole or not at all."""
        parts = (tostring(part, "unicode", method="html") for part in (self._head, self._body))
        with atomic_write(path) as temporary:
            temporary.write_bytes("\n".join([_START, *parts, "</html>\n"]).encode())


class _Findings(NamedTuple):
    """How an image's objects match any true ones, and how many pixels were overruled and why."""

    objects: Comparison | None
    n_overruled: int
    reason: str


def _examine(model: FileModel, name: str, images: Any, masks: Any) -> _Findings:
    """Parse the only image of a collection, and compare it with any checked ids."""
    parse, objects = _apply(model, model.predictor.parse, images, name), None
    if masks is not None:
        objects = Comparison.of(_true_ids(masks[0], parse), parse.instances)
    if (found := overruled_in(parse)) is None:
        return _Findings(objects, 0, "")
    reason = Message(model.predictor.describe(found, name)).in_command
    return _Findings(objects, len(found.pixels), reason)


def _apply(model: FileModel, function: Callable[..., Any], images: Any, name: str) -> Any:
    """Return the result for the only image of a collection, which has one frame."""
    return next(model.map_frames(function, images[0], header_of(images, 0), name))


def _true_ids(ids: Array, parse: Parse) -> Array:
    """Leave a mask unlabelled where its image has no data."""
    if ids.shape != parse.labels.shape:
        raise ValueError(
            f"its mask has shape {ids.shape}, but its prediction has shape {parse.labels.shape}. "
            "Transpose or resize the mask to match."
        )
    return np.ma.filled(masked(ids, parse.valid), IGNORED)


@dataclass(frozen=True)
class _Review:
    """The sections of the page. `new` holds any images without masks."""

    page: _Page
    estimator: Any
    model: FileModel
    data: Bunch
    groups: list[str] | None
    new: Any
    options: Namespace

    @cached_property
    def names(self) -> dict[int, str]:
        """The classes' names, by their numbers in files."""
        if self.model.has_objects:
            return self.model.names
        return dict(self.data.mask_format.class_names) | self.model.names

    @cached_property
    def spacing(self) -> Any:
        """The size of a pixel along each axis."""
        return self.model.predictor.image_model.contrast.spacing

    @cached_property
    def _ids(self) -> ObjectMasks | None:
        return ObjectMasks.survey(self.data.masks, IGNORED) if self.model.has_objects else None

    @cached_property
    def _findings(self) -> list[_Findings | None]:
        """What is found in each labelled image, or None if it fails."""
        return self._examine_all(self.data.images, self._ids)

    @cached_property
    def _comparisons(self) -> dict[int, Comparison]:
        return {i: x.objects for i, x in enumerate(self._findings) if x and x.objects}

    def _examine_all(self, X: Any, y: Any) -> list[_Findings | None]:
        jobs = ((name, X[i : i + 1], y and y[i : i + 1]) for i, name in enumerate(X.names))
        return list(console.runner(self.options).map(_examine, self.model, jobs, len(X), "Parsing"))

    def _parse(self, X: Any, i: int) -> tuple[Array, Parse]:
        """Return an image as it is shown, with its channels last, and its parse."""
        parse = _apply(self.model, self.model.predictor.parse, X[i : i + 1], X.names[i])
        fitted, image = FittedModel(self.estimator), X[i]
        shown = fitted.background(image, fitted.transform(image), parse.labels.shape)
        # Unlike 8 bits, floats are stretched, so that faint objects show.
        return shown.astype(np.float32), parse

    def scores(self) -> None:
        """Show the scores from the fit, and those on the folder."""
        page, images = self.page, self.data.images
        validation = unwrap(self.estimator)[1].validation_
        if validation is None:
            page.add("p", _NO_SCORES)
        else:
            page.add("pre", str(validation))
            figure = _new_figure(_WIDTH, 2.6 + 0.25 * min(len(validation.classes), 20))
            ValidationDisplay.from_estimator(self.estimator, figure=figure)
            page.add_picture(figure, "Held-out IoU and confusions of each class")
        runner = console.runner(self.options)
        scores = summarise(score_classes(self.model, images, self.data.masks, images.names, runner))
        title = (
            f"On this folder, the mean IoU is {scores['grammar']['mean_iou']:.1%}. That is too "
            "high if the model was fitted to these images."
        )
        page.add_folded(title, report(scores, self.names, {}))
        if n_failed := len(images) - scores["n_images"]:
            raise ValueError(f"The scores leave out {n_failed} of the {len(images)} images.")

    def object_scores(self) -> None:
        """Show the objects' scores from the fit, and each image's counts."""
        validation, names = unwrap(self.estimator)[1].validation_, self.data.images.names
        self.page.add("pre" if validation else "p", str(validation or _NO_SCORES))
        if compared := self._comparisons:
            f1 = ObjectScores(list(compared.values()), np.ones(len(compared))).f1()
            counts = {names[i]: count_objects(image) for i, image in compared.items()}
            rows = [[name, *map(str, row.values())] for name, row in counts.items()]
            self.page.add_folded(
                f"On this folder, the F1 is {f1:.1%}. That is too high if the model was fitted to "
                "these images.",
                table([["image", *next(iter(counts.values()))], *rows]),
            )
        if n_failed := len(names) - len(compared):
            raise ValueError(f"The scores leave out {n_failed} of the {len(names)} images.")

    def objects(self) -> None:
        """Show the images with the most missed, false, merged and split objects."""
        page, X = self.page, self.data.images
        errors = {i: image.errors() for i, image in self._comparisons.items()}
        totals = {i: n for i, found in errors.items() if (n := sum(map(len, found)))}
        page.add("p", f"Objects are wrong in {len(totals)} of {len(errors)} image(s).")
        if not totals or self._ids is None:
            return
        page.add(
            "p",
            "A merged object covers several of the mask's, and a split one was found in pieces. "
            "Others without a match are missed or false, and a false one may be a real object that "
            "the mask lacks. Close up, the mask's outlines are cyan and the predicted ones red.",
        )
        for i in sorted(totals, key=lambda i: -totals[i])[: self.options.top]:
            pairs = zip(errors[i], ObjectErrors._fields, strict=True)
            page.add(
                "h3", f"{X.names[i]}: {', '.join(f'{len(n)} {k}' for n, k in pairs if len(n))}"
            )
            (image, parse), figure = self._parse(X, i), _new_figure(_WIDTH + 1, 6)
            truth = _true_ids(self._ids[i], parse)
            draw_errors(figure, image, truth, parse.instances, errors[i], self.spacing)
            page.add_picture(figure, f"The wrong objects of {X.names[i]}")

    def overruled(self) -> None:
        """Show the largest regions that a parse overruled although the classifier was sure."""
        page, sets = self.page, [(self.data.images, self._findings)]
        if self.new:
            sets.append((self.new, self._examine_all(self.new, None)))
        seen = [(X, i, found) for X, some in sets for i, found in enumerate(some) if found]
        cases = sorted((c for c in seen if c[2].n_overruled), key=lambda c: -c[2].n_overruled)
        page.add(
            "p",
            f"In {len(cases)} of {len(seen)} image(s), the grammar overruled a large region of "
            "which the classifier was sure.",
        )
        for X, i, found in cases[: self.options.top]:
            page.add("h3", X.names[i])
            page.add("p", found.reason)
            page.add_picture(self._draw_overruled(X, i), f"The overruled regions of {X.names[i]}")
        if cases:
            rows = [[X.names[i], f"{found.n_overruled:,}"] for X, i, found in cases]
            page.add_folded("All overruled images", table([["image", "pixels"], *rows]))
        if n_failed := sum(len(X) for X, _ in sets) - len(seen):
            raise ValueError(f"{n_failed} image(s) could not be parsed.")

    def _draw_overruled(self, X: Any, i: int) -> Figure:
        model, (image, parse), figure = self.model, self._parse(X, i), _new_figure(_WIDTH + 1, 3.6)
        alone = _apply(model, model.predictor.classifier_labels, X[i : i + 1], X.names[i])
        labels = model.numbers(parse.labels), model.numbers(alone)
        style = {"classes": list(model.names), "class_names": model.names, "colors": model.colors}
        draw_overruled(figure, image, *labels, parse.overruled, style | {"spacing": self.spacing})
        return figure

    def masks(self) -> None:
        """Show the masks with the lowest weights."""
        page, X, y = self.page, self.data.images, self.data.masks
        if len(X) < FEWEST_MASKS:
            page.add("p", f"Masks are judged by one another, which takes {FEWEST_MASKS} of them.")
            return
        seed = self.options.seed
        judged = review_masks(self.estimator, X, y, groups=self.groups, random_state=seed)
        page.add(
            "p",
            "A weight well below 1 says that the other images are predicted better without this "
            "mask. Some mask comes first even if all are right, so judge by the pictures.",
        )
        display = MaskReviewDisplay(
            judged,
            X,
            y,
            class_names=self.names,
            colors=self.data.mask_format.colors,
            channel_axis=self.model.spec.channel_axis,
            spacing=self.spacing,
        )
        for i in judged.order[: self.options.top].tolist():
            page.add("h3", f"{y.names[i]}: weight {judged.weights[i]:.2f}")
            display.plot(figure := _new_figure(_WIDTH + 1, 2.8), images=[i])
            display.axes_[0, 0].set_ylabel("")
            page.add_picture(figure, f"The mask {y.names[i]}, and its held-out prediction")
        rows = [
            [y.names[i], f"{judged.weights[i]:.2f}", f"{judged.losses[i]:.2f}"]
            for i in judged.order
        ]
        page.add_folded("All masks", table([["mask", "weight", "held-out loss"], *rows]))

    def regions(self) -> None:
        """Show the doubtful windows, image by image, and explain a pixel of the first."""
        page, X, y = self.page, self.new or self.data.images, None
        labels = Labels(self.data.masks, self.model.ignored, are_ids=self.model.has_objects)
        n_labelled = labels.counts(labels.found, np.ones(len(labels.sizes))).sum()
        if self.new:
            source = f"the {len(X)} image(s) without masks"
        elif n_labelled < sum(labels.sizes) / 2:
            source, y = "the pixels that the masks leave open", self.data.masks
        else:
            source = "the labelled images, since no others were given with --unlabelled"
        page.add("p", f"These windows are doubtful and unlike one another. They are from {source}.")
        side = _WINDOW_SHARE * math.sqrt(math.prod(self.data.masks[0].shape[-2:]))
        size, seed = self.options.size or int(np.clip(side, *_WINDOW_SIDES)), self.options.seed
        regions = suggest_regions(
            self.estimator, X, self.options.top, size=size, y=y, random_state=seed
        )
        # Windows in one slice of one image share a picture.
        views: dict[tuple[int, ...], dict[int, Region]] = {}
        for rank, region in enumerate(regions, 1):
            key = region.image, *(span.start for span in region.window[:-2])
            views.setdefault(key, {})[rank] = region
        # Examples come from masks that hold the model's own labels.
        has_examples = not (self.model.has_objects or self.model.is_renumbered)
        for key, ranked in views.items():
            doubts = self._view(X, key, ranked)
            if 1 in ranked and len(self.names) > 1 and has_examples:
                self._explain(X[regions[0].image], regions[0], doubts)

    def _view(self, X: Any, key: tuple[int, ...], ranked: dict[int, Region]) -> Array:
        """Draw an image's parse and its uncertainty, and return the latter."""
        (i, *depth), figure = key, _new_figure(_WIDTH, 3.2)
        self.page.add("h3", X.names[i])
        self.page.add("p", " ".join(f"{rank}: {_place(box)}." for rank, box in ranked.items()))
        (left, right), index = figure.subplots(1, 2), depth[0] if depth else None
        SegmentationDisplay.from_estimator(
            self.estimator, X[i], ax=left, alpha=0.3, slice_index=index, spacing=self.spacing
        )
        windows = [region.window for region in ranked.values()]
        display = UncertaintyDisplay.from_estimator(
            self.estimator, X[i], windows=windows, ax=right, slice_index=index
        )
        for rank, frame in zip(ranked, display.frames_, strict=True):
            box = {"color": frame.get_edgecolor(), "pad": 1}
            right.text(*frame.get_xy(), str(rank), va="top", fontsize="small", bbox=box)
        self.page.add_picture(figure, f"The parse of {X.names[i]}, and its uncertainty")
        return np.ma.filled(display.uncertainty, -1)

    def _explain(self, image: Array, region: Region, doubts: Array) -> None:
        within = doubts[region.window]
        corner = [span.start for span in region.window]
        point = tuple(np.add(corner, np.unravel_index(within.argmax(), within.shape)).tolist())
        X, y, seed = self.data.images, self.data.masks, self.options.seed
        try:
            reasons = explain(self.estimator, image, point, X, y, random_state=seed)
        except ValueError as error:
            # The folder need not show both classes.
            self.page.add("p", f"The most doubtful pixel is not explained. {error_text(error)}")
            return
        shown = sorted({patch.image or 0 for patch in reasons.examples + reasons.counterexamples})
        legend = "; ".join(f"image {i} is {X.names[i]}" for i in shown)
        self.page.add(
            "p",
            "Why the most doubtful pixel of window 1 got its class: what the decision rests on, "
            f"and the patches that teach it best ({legend}).",
        )
        figure = _new_figure(_WIDTH + 1, 3.4)
        ExplanationDisplay(reasons, class_names=self.names, spacing=self.spacing).plot(figure)
        self.page.add_picture(figure, "A saliency map, and patches of the labelled images")

    def grammar(self) -> None:
        """Show the grammar as a diagram and as text."""
        grammar = self.model.predictor.grammar
        figure = _new_figure(_WIDTH, min(1.5 + 0.3 * len(grammar.terminals), 12))
        GrammarDisplay.from_estimator(self.estimator, ax=figure.subplots())
        self.page.add_picture(figure, "The grammar, with a box for each symbol")
        self.page.add("pre", str(unwrap(self.estimator)[1].grammar_))


def _place(region: Region) -> str:
    *depth, rows, columns = region.window
    parts = [f"slice {span.start}" for span in depth]
    for name, span in ("rows", rows), ("columns", columns):
        parts.append(f"{name} {span.start} to {span.stop - 1}")
    return ", ".join(parts)


def _is_page(path: Path) -> bool:
    """Tell whether a file is a page that was written here."""
    with open(path, "rb") as file:
        return file.read(len(_START)) == _START.encode()


def _new_figure(width: float, height: float) -> Figure:
    """Return a figure of this size in inches, which needs no screen."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    return FigureCanvasAgg(Figure((width, height), _DPI, layout="constrained")).figure

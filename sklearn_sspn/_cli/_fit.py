"""``sspn fit``."""

import os
import warnings
from argparse import Namespace
from typing import Any

from sklearn_sspn import Grammar, SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import check_output, find_groups, load_labelled
from sklearn_sspn._cli._model import parsing_parameters
from sklearn_sspn._cli._overview import class_title, show_classes, show_images, show_objects
from sklearn_sspn._data import Labels
from sklearn_sspn.features import DeepFeatures
from sklearn_sspn.io import MaskFormat, save_model
from sklearn_sspn.io._internal import from_text, is_model_file, to_text

_NO_SCORES = (
    "There are no held-out scores: too little is labelled to hold any out, or the images are too "
    "large for --no-fit-weights to parse them."
)


def fit(options: Namespace) -> int:
    """Fit a model to a folder, save it, and print its grammar."""
    check_output(options.output, options.overwrite, "model", is_model_file)
    segmenter = (SSPNInstanceSegmenter if options.instances else SSPNSegmenter)(
        _grammar(options.grammar),
        features=_features(options),
        fit_weights=False if options.no_fit_weights else "auto",
        channel_axis=options.channel_axis,
        spacing=options.spacing,
        class_weight="balanced" if options.balanced else None,
        augment=False if options.no_augment else "auto",
        normalize=None if options.normalize == "none" else options.normalize,
        nodata=options.nodata and (options.nodata if options.nodata[1:] else options.nodata[0]),
        n_jobs=options.jobs,
        random_state=options.seed,
        verbose=int(options.progress),
        **parsing_parameters(options),
    )
    given = {"objective": options.objective, "max_pixels": options.max_pixels}
    segmenter.set_params(**{name: value for name, value in given.items() if value is not None})
    data = load_labelled(options, instances=options.instances)
    masks = data.labels if options.instances else data.masks
    form = data.get("label_format") or data.mask_format
    labels = None if masks is None else Labels(masks, -1)
    found = [0, 1] if labels is None else labels.found.tolist()
    names = form.class_names | _class_names(options.class_names, found, form)
    show_images(data.images)
    if labels is not None:
        show_classes(labels, names, form.colors)
    if options.instances:
        show_objects(data.masks)
    more = {"labels": masks} if options.instances else {}
    groups = find_groups(data.images.paths, options.group_by_folder)
    segmenter.set_params(class_names=names or None).fit(
        data.images, data.masks, groups=groups, **more
    )
    names = segmenter._class_names or {}

    # A fit is long enough for a file to appear.
    check_output(options.output, options.overwrite, "model", is_model_file)
    save_model(segmenter.set_params(n_jobs=None, verbose=0), options.output, mask_format=form)
    classes = (class_title(label, names, form.colors) for label in segmenter.classes_.tolist())
    console.note(f"Classes: {', '.join(classes)}.")
    if isinstance(segmenter, SSPNSegmenter):
        for line in str(segmenter.validation_ or _NO_SCORES).splitlines():
            console.note(line)
    console.note(f"Fitted to {len(data.images)} image(s), and saved as {options.output}.")
    print(segmenter.grammar_)
    return 0


def _grammar(text: str) -> Grammar | str:
    if text in ("auto", "flat"):
        return text
    if not os.path.exists(text):
        raise ValueError(f"There is no grammar file {text}. Give a file, 'flat' or 'auto'.")
    return Grammar.from_file(text)


def _features(options: Namespace) -> Any:
    given = {"model": options.backbone, "device": options.device}
    parameters = {name: value for name, value in given.items() if value is not None}
    if options.features == "deep":
        return DeepFeatures(**parameters)
    if parameters:
        raise ValueError("--backbone and --device need --features deep.")
    return options.features


def _class_names(entries: list[str], labels: list[int], form: MaskFormat) -> dict[int, str]:
    """Read names that are listed in the labels' order, or paired with a label or a colour."""
    if not entries:
        return {}
    known = ", ".join(f"{label} {form.colors.get(label, '')}".strip() for label in labels)
    if not any("=" in entry for entry in entries):
        if len(entries) != len(labels):
            raise ValueError(
                f"--class-names has {len(entries)} name(s), but the masks hold {len(labels)} "
                f"classes: {known}. Name them all, give pairs such as {labels[0]}=sky, or leave "
                "some out with --ignore."
            )
        return dict(zip(labels, entries, strict=True))
    names = {}
    for entry in entries:
        key, _, name = entry.partition("=")
        label = _find_label(key, form)
        if label is None or label in names or not name:
            raise ValueError(
                f"--class-names has {entry!r}. Give LABEL=NAME or COLOUR=NAME, once for a class; "
                f"the masks hold {known}."
            )
        if label not in labels:
            warnings.warn(
                f"--class-names has {entry!r}, which matches no label: the masks hold {known}.",
                stacklevel=1,
            )
        names[label] = name
    return names


def _find_label(key: str, form: MaskFormat) -> int | None:
    if key.isdecimal():
        return int(key)
    try:
        color = to_text(from_text(key))
    except ValueError:
        return None
    return next((label for label, own in form.colors.items() if own == color), None)

"""``sspn fit``, which shows what it found in the folder before the slow work starts."""

import os
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_sspn import Grammar, SSPNInstanceSegmenter, SSPNSegmenter
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import (
    check_output,
    find_groups,
    given,
    load_labelled,
    parsing_parameters,
)
from sklearn_sspn._data import IGNORED, Labels
from sklearn_sspn._formats import PROBABILITIES, LazyImage, format_named, read_header
from sklearn_sspn._objects import ObjectMasks
from sklearn_sspn._persist import is_model_file
from sklearn_sspn._utils import listing, table
from sklearn_sspn.features import DeepFeatures
from sklearn_sspn.io import MaskFormat, save_model
from sklearn_sspn.io._internal import from_text, load_set, painted_settings, to_text
from sklearn_sspn.networks import UNet

_MOST_ROWS = 30
# A class with fewer pixels than both of these may be a slip of the brush.
_FEW_PIXELS, _SMALL_SHARE = 2000, 0.001
# Below this held-out mean IoU, or F1 of objects, the command says what to try.
_POOR = 0.7
_NO_SCORES = (
    "There are no held-out scores: too little is labelled to hold any out, or the images are too "
    "large for --no-fit-weights to parse them."
)


def fit(options: Namespace) -> int:
    """Fit a model to a folder, save it, and print its grammar."""
    check_output(options.output, options.overwrite, "model", is_model_file)
    segmenter = (SSPNInstanceSegmenter if options.instances else SSPNSegmenter)(
        _grammar("auto" if options.grammar is None else options.grammar),
        features=_features(options),
        classifier=_network(options),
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
        **given(objective=options.objective, max_pixels=options.max_pixels),
        **given(connectivity=options.connectivity),
    )
    data = load_labelled(options, instances=options.instances)
    painted = {painted_settings(path).get("grammar") for path in data.masks.paths} - {None, ""}
    if painted and options.grammar is None and not options.instances:
        if len(painted) > 1:
            raise ValueError("The folders were painted with different rules. Give one --grammar.")
        segmenter.set_params(grammar=painted.pop())
        console.note("The rules are those that were given in `sspn label`.")
    if options.probabilities or all(format_named(p) is PROBABILITIES for p in data.images.paths):
        if options.network:
            raise ValueError("The images are a network's probabilities, so leave out --network.")
        segmenter.set_params(classifier="passthrough")
        console.note("The images are taken for probabilities, with a channel for each class.")
    if options.channels:
        stored = read_header(data.images.paths[0]).channel_names
        segmenter.set_params(channels=[_channel(text, stored) for text in options.channels])
    masks = data.labels if options.instances else data.masks
    form = data.get("label_format") or data.mask_format
    labels = None if masks is None else Labels(masks, -1)
    present = [0, 1] if labels is None else labels.found.tolist()
    names = form.class_names | _class_names(options.class_names, present, form)
    _show_images(data.images)
    if labels is not None:
        _show_classes(labels, names, form.colors)
    if options.instances:
        _show_objects(data.masks)
    more = {"labels": masks} if options.instances else {}
    if options.spurious:
        more["spurious"] = _spurious(options, data.images)
    groups = find_groups(data.images.paths, options.group_by_folder)
    segmenter.set_params(class_names=names or None).fit(
        data.images, data.masks, groups=groups, **more
    )
    names = segmenter._class_names or {}

    # A fit is long enough for a file to appear.
    check_output(options.output, options.overwrite, "model", is_model_file)
    save_model(segmenter.set_params(n_jobs=None, verbose=0), options.output, mask_format=form)
    classes = (_class_title(label, names, form.colors) for label in segmenter.classes_.tolist())
    console.note(f"Classes: {', '.join(classes)}.")
    for line in str(segmenter.validation_ or _NO_SCORES).splitlines():
        console.note(line)
    if advice := _advice(segmenter.validation_, options):
        console.note(advice)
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
    parameters = given(model=options.backbone, device=options.device)
    if options.features == "deep":
        return DeepFeatures(**parameters)
    if options.backbone is not None or (parameters and not options.network):
        raise ValueError(
            "--backbone and --device need --features deep. --device also serves --network."
        )
    return options.features


def _network(options: Namespace) -> UNet | None:
    parameters = given(encoder=options.encoder, n_steps=options.steps)
    if not options.network:
        if parameters or options.spurious:
            raise ValueError("--encoder, --steps and --spurious need --network.")
        return None
    if options.encoder == "none":
        parameters["encoder"] = None
    return UNet(**parameters, **given(device=options.device))


def _spurious(options: Namespace, images: Any) -> list[Any]:
    """Return each image's mask of marks, or None. They are paired by name, as the labels are."""
    # Images without marks need no mask, and no warning.
    with warnings.catch_warnings(action="ignore"):
        endings = None, options.image_suffix
        marked = load_set(options.images, options.spurious, *endings, None, None, None, False, None)
    if marked.unpaired_masks:
        raise ValueError(
            f"--spurious has masks that match no image: {listing(marked.unpaired_masks)}. Give "
            "each the name of its image."
        )
    masks = {name: mask > 0 for name, mask in zip(marked.names, marked.masks, strict=True)}
    found = [masks.get(name) for name in images.names]
    console.note(f"  {sum(mask is not None for mask in found)} image(s) have spurious marks.")
    return found


def _advice(scores: Any, options: Namespace) -> str | None:
    """Say what to try next, if the held-out scores are poor."""
    if scores is None or scores.held_out == "given":
        return None
    if (scores.f1 if options.instances else scores.grammar.mean_iou) >= _POOR:
        return None
    if not options.network:
        remedy = "Try --network, which learns shapes in a few minutes and needs the deep extra"
    elif options.features != "deep":
        remedy = "Try adding --features deep"
    else:
        remedy = "Look for wrong masks with `sspn review`"
    return f"These scores are low. {remedy}, or label more images."


def _channel(text: str, names: Sequence[str]) -> int | str:
    """Read a position, unless the number can only be a name, as a wavelength is."""
    is_position = text.isdecimal() and (text not in names or int(text) < len(names))
    return int(text) if is_position else text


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
    return next((label for label, known in form.colors.items() if known == color), None)


def _show_images(images: Any) -> None:
    """Say how many images there are, and what their files say of them."""
    headers = [read_header(path) for path in dict.fromkeys(images.paths)]
    shapes = sorted({header.shape for header in headers}, key=np.prod)
    sizes = " to ".join(dict.fromkeys("x".join(map(str, shapes[i])) for i in (0, -1)))
    first = LazyImage(images.paths[0])
    axes = first.header.metadata.axes
    facts = [f"{sizes} pixels" + (f" ({axes})" if len(axes) > 2 and axes.isalpha() else "")]
    facts += [f"{first.shape[-1]} channels"] if first.ndim > len(axes) else []
    if first.ndim > len(axes) and (names := first.header.channel_names):
        facts[-1] += f" ({listing(names, limit=8)})"
    facts.append(str(first.dtype))
    declared = (h.metadata.pixel_size(3) or h.metadata.pixel_size(2) for h in headers)
    if pixel_sizes := Counter(filter(None, declared)):
        facts.append(f"pixel size {listing(pixel_sizes, ' or ', 2)}")
    if marks := {f"{h.metadata.nodata:g}" for h in headers if h.metadata.nodata is not None}:
        facts.append(f"no data at {listing(sorted(marks), ' or ', 2)}")
    files = f" in {len(headers)} file(s)" if len(headers) < len(images) else ""
    console.note(f"Found {len(images)} image(s){files}: {', '.join(facts)}.")


def _show_classes(labels: Labels, names: Mapping[int, str], colors: Mapping[int, str]) -> None:
    """List each class with its pixels, and warn of those that look like mistakes."""
    present = labels.found.tolist()
    counts = labels.counts(labels.found, np.ones(len(labels.sizes)))
    totals, n_pixels = counts.sum(axis=0), sum(labels.sizes)
    titles = [_class_title(label, names, colors) for label in present]
    rows = [
        [title, f"{total:,}", f"{total / n_pixels:.2%}", str(n_masks)]
        for title, total, n_masks in zip(titles, totals, (counts > 0).sum(axis=0), strict=True)
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [[f"and {len(rows) - _MOST_ROWS} more", "", "", ""]]
    if left := n_pixels - totals.sum():
        rows.append(["unlabelled", f"{left:,}", f"{left / n_pixels:.2%}", ""])
    for line in table([["class", "pixels", "share", "masks"], *rows]).splitlines():
        console.note(f"  {line}")
    least = min(_FEW_PIXELS, _SMALL_SHARE * totals.sum())
    if rare := [f"{t} ({n:,} pixels)" for t, n in zip(titles, totals, strict=True) if n < least]:
        warnings.warn(
            f"Hardly any pixels have the class {listing(rare)}. If that is a slip of the brush, "
            "leave it out with --ignore.",
            stacklevel=1,
        )
    if len(present) == 1:
        warnings.warn(
            f"The masks hold only the class {titles[0]}, which every pixel will get. Label the "
            "background too, and check that it is not ignored or declared as no data.",
            stacklevel=1,
        )


def _show_objects(masks: Any) -> None:
    """Say how many objects the masks hold, and how large those are."""
    objects = ObjectMasks.survey(masks, IGNORED)
    maps = (objects[i] for i in range(len(objects)))
    sizes = np.concatenate([np.bincount(ids[ids > 0])[1:] for ids in maps])
    if len(sizes):
        how = ", as the connected regions of binary masks" if objects.is_binary else ""
        console.note(
            f"  {len(sizes):,} object(s) of {sizes.min():,} to {sizes.max():,} pixels, "
            f"median {np.median(sizes):,.0f}{how}."
        )


def _class_title(label: int, names: Mapping[int, str], colors: Mapping[int, str]) -> str:
    """Give a class's label with any name and colour."""
    return " ".join(filter(None, [str(label), names.get(label), colors.get(label)]))

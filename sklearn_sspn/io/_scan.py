"""One pass over a set's masks, to find its classes and to say what looks wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._utils import Shape, listing
from sklearn_sspn.io._colors import GREY, to_text
from sklearn_sspn.io._legend import Legend, choose_legend
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._raw import MaskSource, RawMask
from sklearn_sspn.io._report import FORMAT_OPTION, IGNORE_OPTION, NO_SNAP_OPTION, map_files, warn
from sklearn_sspn.io._snap import Survey, survey


@dataclass(frozen=True)
class Scan:
    """What a pass found. The masks come without their pixels."""

    legend: Legend
    masks: list[RawMask]
    shapes: list[Shape]


def scan(sources: list[MaskSource], base: Legend | None, ignore: Any, snap: bool) -> Scan:
    """Read masks one by one, and find the legend that covers them and `base`."""
    if not sources:
        raise ValueError("There are no mask files to find a format from.")
    if base is not None and base.form == "instances":
        legend = base.ignoring(ignore)
        surveys = map_files(partial(_survey_objects, legend), sources)
    else:
        found = map_files(partial(_survey_classes, snap), sources)
        surveys = [s for s, _ in found]
        legend = _find_legend(
            surveys, set().union(*(used for _, used in found)), base, ignore, snap
        )
    masks = [s.mask for s in surveys]
    if overlaps := [
        f"{mask.overlap:,} in {s.label}"
        for s, mask in zip(sources, masks, strict=True)
        if mask.overlap
    ]:
        warn(
            "Some pixels belong to several classes or objects, and go to the smallest that "
            f"overlaps there: {listing(overlaps, limit=3)}."
        )
    return Scan(legend, masks, [s.shape for s in surveys])


def additions(before: Legend, after: Legend) -> str:
    """List the classes that one legend has and an earlier one lacks."""
    colors = {} if after.form == "values" else after.colors
    new = {k: to_text(color) for k, color in colors.items() if k not in before.colors}
    if before.names:
        new |= {k: repr(name) for k, name in after.names.items() if k not in before.names}
    return listing(f"{text} ({label})" for label, text in new.items())


def warn_snapped(rough: dict[Path, list[int]]) -> None:
    """Name the masks that are snapped, and the values that they lose."""
    if rough:
        lost = dict.fromkeys(color for colors in rough.values() for color in colors)
        values = [to_text(color) if color % GREY else color // GREY for color in lost]
        warn(
            "JPEG noise, soft edges or stray values ",
            f"({listing(values)}) " if values else "",
            f"were snapped to the real classes in {len(rough)} mask(s): {listing(rough)}. If every "
            "value is a class, pass ",
            NO_SNAP_OPTION,
            ".",
        )


def _survey_objects(legend: Legend, source: MaskSource) -> Survey:
    mask = read_raw_mask(source)
    return Survey(mask.emptied(), legend.decode(mask).shape, {})


def _survey_classes(snap: bool, source: MaskSource) -> tuple[Survey, set[int | str]]:
    """Also return the values, colours and names that some pixel has."""
    mask = read_raw_mask(source)
    result = survey(mask, snap)
    codes = list(mask.shown) if mask.is_picture else np.unique(mask.codes).tolist()
    names = [mask.names.get(code, code) for code in codes]
    names += [mask.color_names.get(color, "") for color in result.tally]
    return result, {*codes, *names, *map(to_text, result.tally)}


def _find_legend(
    surveys: list[Survey], used: set[int | str], base: Legend | None, ignore: Any, snap: bool
) -> Legend:
    masks = [s.mask for s in surveys]
    start = base or choose_legend(masks)
    named = start.named(masks)
    given = ignore if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    given = [] if ignore is None else list(given)
    listed = {name: to_text(color) for mask in masks for color, name in mask.color_names.items()}
    if named.form == "colors":
        given = [listed.get(entry, entry) if isinstance(entry, str) else entry for entry in given]
    before = named.ignoring(given)
    legend, rough = before.extended(surveys, snap)
    warn_snapped(rough)
    if base is not None:
        if new := additions(base, legend):
            warn(
                "These masks hold classes that ",
                FORMAT_OPTION,
                f" lacks, which get new labels: {new}.",
            )
        return legend

    used |= {label for label, name in legend.names.items() if name in used}
    used |= {to_text(color) for color in legend.colors.values()}
    grounds = {mask.names.get(0) for mask in masks} | {mask.color_names.get(0) for mask in masks}
    names = dict.fromkeys([*legend.names.values(), *listed])
    if unused := [repr(name) for name in names if name not in used | grounds]:
        warn(f"The class name(s) {listing(unused)} match no label in the masks.")
    # Many pass 255 or black in case there is a border, and a JPEG has no colour exactly.
    strays = [entry for entry in before.ignore if entry not in {*used, 255, -1, "#000000"}]
    if strays and not any(mask.lossy for mask in masks):
        warn(
            "No mask holds ",
            listing(map(repr, strays)),
            ", which was given to ",
            IGNORE_OPTION,
            ".",
        )
    marks = {mask.nodata for mask in masks}
    if legend.form != "colors" and len(marks) == 1 and (mark := marks.pop()) is not None:
        legend = legend.ignoring(int(mark) if mark.is_integer() and mark >= 0 else None)
    return legend

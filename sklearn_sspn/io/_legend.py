"""How the contents of a set of masks map to labels, or to the ids of objects.

`scan` reads every mask once and builds the set's `Legend`, which then decodes each mask.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats import BACKGROUND, IGNORE, UNDRAWN, VOID, whole_numbers
from sklearn_sspn._utils import Array, Option, Shape, listing
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._raw import (
    FORMAT_OPTION,
    GREY,
    IGNORE_OPTION,
    NO_SNAP_OPTION,
    SUFFIX_OPTION,
    TRANSPARENT,
    MaskSource,
    RawMask,
    from_text,
    map_files,
    pack,
    painted,
    refusal,
    to_text,
    warn,
)
from sklearn_sspn.io._snap import MaskSurvey, find_classes, refuse_scattered, snap_colors, survey


@dataclass(frozen=True)
class Legend:
    """The colour and name of each label, and what is void. Its dicts are never changed."""

    form: str
    colors: dict[int, int]  # in the form "values", the grey levels that have been seen
    names: dict[int, str]
    ignore: tuple[int | str, ...] = ()
    snapped: bool = False
    attribute: str | None = None  # of drawn shapes, which holds their class

    def ignoring(self, entries: Any) -> "Legend":
        """Add labels, colours or class names to what is void."""
        if entries is None:
            return self
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [entries]
        added = [self._spell(entry) for entry in entries]
        return replace(self, ignore=tuple(dict.fromkeys([*self.ignore, *added])))

    def _spell(self, entry: Any) -> int | str:
        if isinstance(entry, Integral):
            if self.form == "colors" and int(entry) >= 0:
                raise refusal(
                    f"These masks hold colours, so ignoring {entry} says nothing. Give the colour, "
                    "as in ",
                    Option("ignore=['#9b9b9b', 'black'].", "--ignore '#9b9b9b' black."),
                )
            return int(entry)
        if isinstance(entry, str) and self.form in ("labelme", "instances"):
            return entry
        if isinstance(entry, str) and entry in self.names.values():
            return next(label for label, name in self.names.items() if name == entry)
        try:
            if isinstance(entry, str):
                return to_text(from_text(entry))
            if len(entry) == 3:
                return to_text(int(pack(list(bytes(list(entry))))))
        except (TypeError, ValueError):
            pass
        raise ValueError(
            f"ignore holds {entry!r}, which is not a label, a class name, or a colour such as "
            "'#9b9b9b' or (155, 155, 155)."
        )

    @property
    def void_colors(self) -> list[int]:
        """The packed colours that are void."""
        texts = [] if self.form in ("labelme", "instances") else self.ignore
        return [from_text(text) for text in texts if isinstance(text, str)]

    @property
    def void_labels(self) -> list[int]:
        """The labels that are read as void."""
        colors = self.void_colors
        labels = [entry for entry in self.ignore if isinstance(entry, int)]
        labels += [label for label, color in self.colors.items() if color in colors]
        if self.form == "labelme":
            labels += [label for label, name in self.names.items() if name in self.ignore]
        if self.form == "values":
            labels += [color // GREY for color in colors if color % GREY == 0]
        return labels

    @property
    def _void_greys(self) -> list[int]:
        return [label * GREY for label in self.void_labels if 0 <= label < 256]

    def holds_labels(self, mask: RawMask) -> bool:
        """Whether a file's numbers are the labels themselves; if not, its colours decide."""
        if self.form == "values":
            if mask.form == "palette":
                return any(color % GREY for color in mask.shown.values())
            return not mask.is_picture
        if self.form != "palette" or mask.form == "colors" or mask.lossy:
            return False
        if mask.form == "palette":
            return all(
                mask.palette[label : label + 1] == (color,) for label, color in self.colors.items()
            )
        return not any(
            color in self.colors.values() and self.colors.get(level) != color
            for level, color in mask.shown.items()
        )

    def check(self, mask: RawMask) -> None:
        """Refuse a file that this legend cannot give a meaning."""
        if (
            (self.form == "labelme") != (mask.form == "labelme")
            or (self.form == "values" and mask.form == "colors")
            or (self.form == "colors" and not mask.is_picture)
        ):
            raise refusal(
                f"{mask.path} is a mask of the form {mask.form!r}, which cannot be matched with "
                f"the set's form, {self.form!r}. Save all the masks alike, or pick one kind with ",
                SUFFIX_OPTION,
                ".",
            )

    def named(self, masks: list[RawMask]) -> "Legend":
        """Give each new name one label: its own number, if no file gives that another name."""
        if self.form not in ("values", "palette"):
            return self
        pairs = {pair for mask in masks for pair in mask.names.items()}
        is_agreed = len(dict(pairs)) == len(pairs)
        names, left = dict(self.names), set()
        for code, name in sorted(pairs):
            if name not in names.values() and code not in names and (is_agreed or code == 0):
                names[code] = name
            left.add(name)
        for name in sorted(left - set(names.values())):
            names[max(names, default=0) + 1] = name
        added = {code: name for code, name in names.items() if code not in self.names}
        is_numbers = all(name in (str(code), BACKGROUND) for code, name in added.items())
        if is_numbers and all(mask.suffix for mask in masks):  # shapes whose classes have no names
            names = {k: name for k, name in names.items() if k not in added or name != str(k)}
        colors = dict(self.colors)
        for mask in masks if self.form == "palette" and not is_agreed else ():
            colors = {k: mask.palette[k] for k in names if k < len(mask.palette)} | colors
        return replace(self, names=dict(sorted(names.items())), colors=colors)

    def extended(
        self, surveys: list[MaskSurvey], snap: bool
    ) -> tuple["Legend", dict[Path, list[int]]]:
        """Give new classes new labels; also return the colours to be snapped, by their masks."""
        for s in surveys:
            self.check(s.mask)
        if self.form == "labelme":
            names = dict(self.names) or {0: UNDRAWN}
            drawn = {name for s in surveys for name in s.mask.names.values()}
            for name in sorted(drawn - {*names.values(), IGNORE, *self.ignore}):
                names[max(names) + 1] = name
            return replace(self, names=names), {}

        colors = dict(self.colors)
        direct = [s for s in surveys if self.holds_labels(s.mask)]
        painted = [s for s in surveys if not self.holds_labels(s.mask)]
        if snap:
            refuse_scattered(direct, {c for s in direct for c in s.tally} - set(colors.values()))
        if self.form == "palette":
            for s in direct:
                if s.mask.form == "palette":
                    colors = {**s.mask.shown, **colors}
        void = self.void_colors
        if self.form == "values":
            void = self._void_greys
        classes = find_classes(painted, set(colors.values()), void, snap)
        colors |= self._new_labels(sorted(classes - {*colors.values(), *void}), colors, painted)
        snapped = {
            s.mask.path: sorted(s.tally.keys() - classes, key=lambda color: -s.tally[color][0])
            for s in painted
            if s.mask.soft_alpha or (snap and s.mask.lossy) or s.tally.keys() - classes
        }
        colors, names = dict(sorted(colors.items())), dict(self.names)
        for s in surveys if self.form == "colors" else ():
            listed = s.mask.color_names
            names = {label: listed[c] for label, c in colors.items() if c in listed} | names
        return replace(
            self, colors=colors, names=names, snapped=self.snapped or bool(snapped)
        ), snapped

    def _new_labels(
        self, new: list[int], colors: dict[int, int], surveys: list[MaskSurvey]
    ) -> dict[int, int]:
        """Return the `new` colours by their labels."""
        if self.form == "values":
            return {color // GREY: color for color in new}
        if self.form == "colors":
            return dict(enumerate(new, max(colors, default=-1) + 1))
        indices: dict[int, list[int]] = {}
        for index, color in (pair for s in surveys for pair in s.mask.shown.items()):
            indices.setdefault(color, []).append(index)
        added: dict[int, int] = {}
        taken, spare = {*colors, *self.void_labels}, count()
        for color in new:
            candidates = chain(indices.get(color, ()), spare)
            added[next(i for i in candidates if i not in taken and i not in added)] = color
        return added

    def decode(self, mask: RawMask) -> Array:
        """Turn a file's contents into labels."""
        if self.form == "instances":
            return _object_ids(mask, self.ignore)
        self.check(mask)
        if self.form == "labelme":
            labels = mask.codes
        elif self.holds_labels(mask) or (mask.form == self.form == "values" and not self.snapped):
            labels = whole_numbers(mask.codes)
        else:
            labels = self._decode_colors(mask)
        if self.form in ("labelme", "values") or self.holds_labels(mask):
            labels = self._renumbered(labels, mask)
        if void := self.void_labels:
            labels[np.isin(labels, void)] = VOID
        if mask.valid is not None:
            labels[~mask.valid] = VOID
        return labels

    def _renumbered(self, codes: Array, mask: RawMask) -> Array:
        """Turn the numbers that a file gives its names into those that the set gives them."""
        by_name = {name: label for label, name in self.names.items()}
        numbers = {str(code): code for code in mask.names if code not in self.names}
        by_name = numbers | by_name if mask.suffix else by_name
        if self.form == "labelme":
            by_name |= {name: VOID for name in (IGNORE, *self.ignore) if isinstance(name, str)}
        moved = {code: name for code, name in mask.names.items() if by_name.get(name) != code}
        labels = codes.copy() if moved and by_name else codes
        for code, name in moved.items() if by_name else ():
            where = codes == code
            if name not in by_name and where.any():
                raise _changed(mask, repr(name))
            labels[where] = by_name.get(name, VOID)
        return labels

    def _decode_colors(self, mask: RawMask) -> Array:
        by_color = {color: label for label, color in reversed(self.colors.items())}
        by_color |= dict.fromkeys(self.void_colors, VOID)
        if self.form == "values":
            by_color |= dict.fromkeys(self._void_greys, VOID)
        classes = np.array(sorted(by_color), np.int32)
        colors = mask.colors()
        positions = np.searchsorted(classes, colors).clip(max=len(classes) - 1)
        if (unknown := classes[positions] != colors).any():
            if not self.snapped:
                raise _changed(mask, to_text(int(colors[unknown][0])))
            positions = snap_colors(colors, classes)
        labels: Array = np.array([by_color[c] for c in classes.tolist()], np.int32)[positions]
        return labels


def _choose_legend(masks: list[RawMask]) -> Legend:
    """Choose the one form that gives a class the same label in every file."""
    forms = {mask.form for mask in masks}
    if "labelme" in forms:
        return Legend("labelme", {}, {})
    if forms == {"values"}:
        return Legend("values", {}, {})
    if "colors" not in forms:
        palettes = [mask for mask in masks if mask.form == "palette"]
        pairs = {pair for mask in palettes for pair in mask.shown.items()}
        legend = Legend("palette", dict(sorted(pairs)), {})
        one_to_one = len(set(legend.colors.values())) == len(pairs)
        if len(legend.colors) == len(pairs) and all(
            legend.holds_labels(mask) or (one_to_one and mask.form == "palette") for mask in masks
        ):
            return legend
    return Legend("colors", {}, {})


def _changed(mask: RawMask, content: str) -> ValueError:
    return ValueError(
        f"{mask.path} holds {content}, which the mask format has no label for. Load the masks "
        "again with load_folder(..., mask_format=...), which gives a new class a new label."
    )


def _object_ids(mask: RawMask, ignore: Sequence[int | str]) -> Array:
    """Return 0 for the background, -1 for void, and for each object a number of its own."""
    void = _void(mask, ignore)
    ids: Array
    if mask.objects is not None:
        ids = mask.objects.astype(np.int32)
    elif mask.lossy:  # only two colours survive that
        ids = painted(mask).astype(np.int32)
    elif mask.form == "colors":
        colors, ids, areas = np.unique(mask.codes, return_inverse=True, return_counts=True)
        ids = ids.reshape(mask.codes.shape).astype(np.int32) + 1
        areas[ids[void] - 1] = 0
        ground = 0 if colors[0] in (TRANSPARENT, 0) else areas.argmax()
        ids = np.where(ids == ground + 1, 0, ids - (ids > ground))
    else:
        ids = whole_numbers(mask.codes)
    ids[void] = VOID
    return ids


def _void(mask: RawMask, ignore: Sequence[int | str]) -> Array:
    codes = [entry for entry in ignore if isinstance(entry, int)]
    codes += [code for code, name in mask.names.items() if name in (IGNORE, *ignore)]
    void = np.isin(mask.codes, [] if mask.form == "colors" else [VOID, *codes])
    for entry in ignore if mask.is_picture else ():
        with suppress(ValueError):  # a class's name
            void |= isinstance(entry, str) and mask.colors() == from_text(entry)
    return void if mask.valid is None else void | ~mask.valid


@dataclass(frozen=True)
class MaskScan:
    """The legend of a set, and its masks' shapes. The masks come without their pixels."""

    legend: Legend
    masks: list[RawMask]
    shapes: list[Shape]


def scan(sources: list[MaskSource], base: Legend | None, ignore: Any, snap: bool) -> MaskScan:
    """Read masks one by one, and find the legend that covers them and `base`."""
    if not sources:
        raise ValueError("There are no mask files to find a format from.")
    if base is not None and base.form == "instances":
        legend = base.ignoring(ignore)
        surveys = map_files(partial(_survey_objects, legend), sources)
    else:
        results = map_files(partial(_survey_classes, snap), sources)
        surveys = [s for s, _ in results]
        legend = _find_legend(
            surveys, set().union(*(used for _, used in results)), base, ignore, snap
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
    for note in dict.fromkeys(note for mask in masks for note, n in mask.notes.items() if n):
        counts = [mask.notes.get(note, 0) for mask in masks]
        where = (
            s.image.name if s.image else s.label for s, n in zip(sources, counts, strict=True) if n
        )
        warn(f"{sum(counts):,} ", note, f" See {listing(where, limit=3)}.")
    legend = replace(legend, attribute=sources[0].attribute or legend.attribute)
    return MaskScan(legend, masks, [s.shape for s in surveys])


def additions(before: Legend, after: Legend) -> str:
    """List the classes that one legend has and an earlier one lacks."""
    colors = {} if after.form == "values" else after.colors
    new = {k: to_text(color) for k, color in colors.items() if k not in before.colors}
    if before.names:
        new |= {k: repr(name) for k, name in after.names.items() if k not in before.names}
    return listing(f"{text} ({label})" for label, text in new.items())


def warn_snapped(snapped: dict[Path, list[int]]) -> None:
    """Name the masks that are snapped, and the values that they lose."""
    if snapped:
        lost = dict.fromkeys(color for colors in snapped.values() for color in colors)
        values = [to_text(color) if color % GREY else color // GREY for color in lost]
        warn(
            "JPEG noise, soft edges or stray values ",
            f"({listing(values)}) " if values else "",
            f"were snapped to the real classes in {len(snapped)} mask(s): {listing(snapped)}. "
            "If every value is a class, pass ",
            NO_SNAP_OPTION,
            ".",
        )


def _survey_objects(legend: Legend, source: MaskSource) -> MaskSurvey:
    mask = read_raw_mask(source)
    return MaskSurvey(mask.emptied(), legend.decode(mask).shape, {})


def _survey_classes(snap: bool, source: MaskSource) -> tuple[MaskSurvey, set[int | str]]:
    """Also return the values, colours and names that some pixel has."""
    mask = read_raw_mask(source)
    result = survey(mask, snap)
    codes = list(mask.shown) if mask.is_picture else np.unique(mask.codes).tolist()
    names = [mask.names.get(code, code) for code in codes]
    names += [mask.color_names.get(color, "") for color in result.tally]
    return result, {*codes, *names, *map(to_text, result.tally)}


def _find_legend(
    surveys: list[MaskSurvey], used: set[int | str], base: Legend | None, ignore: Any, snap: bool
) -> Legend:
    masks = [s.mask for s in surveys]
    start = base or _choose_legend(masks)
    named = start.named(masks)
    given = ignore if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    given = [] if ignore is None else list(given)
    listed = {name: to_text(color) for mask in masks for color, name in mask.color_names.items()}
    if named.form == "colors":
        given = [listed.get(entry, entry) if isinstance(entry, str) else entry for entry in given]
    before = named.ignoring(given)
    legend, snapped = before.extended(surveys, snap)
    warn_snapped(snapped)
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

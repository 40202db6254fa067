"""The public record of how a set's masks are stored, and the writing of labels in that form."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import without_channel
from sklearn_sspn._formats import (
    IGNORE,
    LABELME,
    PNG,
    TIFF,
    VOID,
    ClassEntry,
    Format,
    Header,
    Metadata,
    Raster,
    format_named,
    read_header,
    split_suffix,
    whole_numbers,
    writable_suffixes,
    write_labelme,
    write_map,
    write_raster,
)
from sklearn_sspn._utils import Array, Shape, StrPath, listing
from sklearn_sspn.io._legend import Legend, MaskScan, additions, scan, warn_snapped
from sklearn_sspn.io._maskfile import read_raw_mask
from sklearn_sspn.io._raw import (
    GREY,
    IGNORE_OPTION,
    MODES,
    TRANSPARENT,
    MaskSource,
    from_text,
    refusal,
    to_text,
    unpack,
    warn,
)
from sklearn_sspn.io._snap import survey

# For each form of masks, its usual suffix, and what a format must store to hold it without loss.
_FORMS = {
    "values": (".png", ""),
    "palette": (".png", "palette"),
    "colors": (".png", "rgb"),
    "labelme": (".json", ""),
    "instances": (".tif", "uint16"),
}
_LABEL_TYPES = ("uint8", "uint16", "int16", "int32", "int64")


@dataclass(frozen=True, repr=False)
class MaskFormat:
    """How labels map to the contents of mask files, across a whole set.

    Get one from :func:`load_folder`, :meth:`from_files` or :meth:`from_dict`. ``MaskFormat()``
    is the plain format, a grey PNG of the labels. Formats are immutable and compare by value.

    Notes
    -----
    One form is chosen for the whole set, so that a class has the same label in every file.

    ``"values"``
        The files are grey pictures (also saved as RGB or RGBA), 16-bit PNG, TIFF stacks, NIfTI,
        NRRD, HDF5, ``.npy``, and matrices in ``.txt``, ``.csv`` or ``.tsv``. The labels are their
        numbers. A 1-bit picture gives 0 and 255. Every negative number is void.

    ``"palette"``
        The files are palette pictures that agree on their colours. The labels are the indices. 255
        stays 255 unless ``ignore=255``.

    ``"colors"``
        The files are RGB or RGBA pictures, palettes in different orders, or a mix. The labels are
        0, 1, ... in the order of the colours' hex codes. Transparent counts as a colour, the
        first.

    ``"labelme"``
        The files are LabelMe's JSON. The label is 0 where nothing is drawn, and the names follow
        in sorted order. ``__ignore__`` is void.

    Masks in pieces are merged into the form ``"values"``, with 0 where no piece lies. Where pieces
    overlap, the smallest wins, and a warning counts the pixels.

    A file per class: ``masks/a_leaf.png``, ``masks/leaf/a.png`` or ``masks/a/leaf.png``
        The names are numbered in sorted order. If one is ``background``, unpainted pixels are
        void.

    A file per object: ``masks/a_leaf_2.png``, ``masks/a_2.png`` or ``a/masks/2.png``
        These are numbered in the same way. Files that are only numbered have the class ``object``.

    A channel per class, in a TIFF or ``.npy``
        The label is 1 for the first channel, and so on.

    Class names come from a list beside the masks, or beside their ``masks`` folder: LabelMe's
    ``class_names.txt`` or ``label_names.txt``, CVAT's ``labelmap.txt`` or ``label_colors.txt``, or
    Roboflow's ``_classes.csv``. A name has one label, even where lists number it differently. A
    name or an ``ignore`` that matches no label draws a warning.

    LabelMe files are written with one ``mask`` shape for each class, which is exact where a
    polygon would not be. JPEG masks are written as PNG.

    JPEG, anti-aliasing and stray pixels add values that are not classes. These are moved to the
    most similar class nearby, and a warning names them and the files. The judgement is made over
    the whole set:

    - A value that forms areas is a class. In a clean mask, so is one that forms lines or 2x2 dots.
    - A value that is scattered in single pixels, or is one of many blends along edges, is snapped.
    - Palette indices, arrays, 16-bit files, and greys that are plain numbers (classes less than 16
      apart) are never snapped.
    - A photograph, a JPEG of plain numbers, and a smoothed mask of plain numbers are refused by
      name.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_sspn.io import MaskFormat
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "mask.png")
    ...     MaskFormat().write(path, [[0, 3, 255]])
    ...     MaskFormat.from_files([path], ignore=255).read(path).tolist()
    [[0, 3, -1]]
    """

    _legend: Legend = field(default_factory=lambda: Legend("values", {}, {}))
    _suffix: str = ".png"
    _storage: str = "L"
    _snap: bool = True

    @property
    def form(self) -> str:
        """What the files hold: "values", "palette", "colors", "labelme" or "instances"."""
        return self._legend.form

    @property
    def suffix(self) -> str:
        """The extension to write masks with: the set's own, or ".png" in place of JPEG."""
        return self._suffix

    @property
    def colors(self) -> dict[int, str]:
        """Each label's colour as "#rrggbb", or "none" if transparent; empty if there are none."""
        colors = {} if self.form == "values" else self._legend.colors
        void = self._legend.void_labels
        return {label: to_text(color) for label, color in colors.items() if label not in void}

    @property
    def class_names(self) -> dict[int, str]:
        """Each label's name, where the files give names."""
        void = self._legend.void_labels
        return {label: name for label, name in self._legend.names.items() if label not in void}

    @property
    def ignore(self) -> tuple[int | str, ...]:
        """The values, colours or class names that are read as void, -1."""
        return self._legend.ignore

    @classmethod
    def from_files(
        cls, paths: StrPath | Iterable[StrPath], *, ignore: Any = None, snap: bool = True
    ) -> "MaskFormat":
        """Find the format of some mask files.

        Parameters
        ----------
        paths : path or iterable of paths
            The masks.
        ignore : int, str or list, default=None
            As in :func:`load_folder`.
        snap : bool, default=True
            As in :func:`load_folder`.

        Returns
        -------
        mask_format : MaskFormat
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        return find_format([MaskSource(Path(path)) for path in given], None, ignore, snap)[0]

    def read(self, path: StrPath) -> Array:
        """Read a mask.

        Parameters
        ----------
        path : str or path-like
            The file. A colour or class name that has no label in this format is an error.

        Returns
        -------
        labels : ndarray of int
            With -1 where the mask is void.
        """
        mask = read_raw_mask(MaskSource(Path(path)))
        if self.form == "instances":
            return self._legend.decode(mask)
        legend, snapped = self._legend.extended([survey(mask, self._snap)], self._snap)
        numbered = self.form == "values" or self._legend.holds_labels(mask)
        if not numbered and (new := additions(self._legend, legend)):
            raise ValueError(
                f"{mask.path} holds classes that the format has no label for: {new}. Pass the "
                "format to load_folder as `mask_format`, which adds them."
            )
        warn_snapped(snapped)
        return legend.decode(mask)

    def write(self, path: StrPath, labels: ArrayLike, *, image: StrPath | None = None) -> None:
        """Write a mask in this format, atomically.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced if it exists. It ends in :attr:`suffix`, or in another
            extension that holds this form without loss. Missing folders are made.
        labels : array-like of int
            The mask. -1, and what a masked array hides, is written as the first entry of
            :attr:`ignore`.
        image : str or path-like, default=None
            The mask's image. A TIFF, NIfTI or NRRD file gets its grid and pixel size. A LabelMe
            file points to it, or by default to the JPEG of the same name.
        """
        self._write(Path(path), labels, image, {})

    def _write(
        self,
        path: Path,
        labels: ArrayLike,
        image: StrPath | None,
        classes: Mapping[int, ClassEntry],
    ) -> None:
        array, legend = without_channel(np.asarray(labels)), self._legend
        row, suffix = format_named(path), split_suffix(path)[1]
        if row is None or suffix not in _suffixes(self.form, self._storage):
            raise ValueError(
                f"Cannot write {path}: {suffix!r} cannot hold masks of the form "
                f"{self.form!r} without loss. End the name in {self.suffix!r}."
            )
        if array.ndim not in ((2,) if self.form == "labelme" else (2, 3, 4)) or not array.size:
            raise ValueError(f"Cannot write {path}: shape {array.shape} is not that of a mask.")
        try:
            array = whole_numbers(array)
            array[without_channel(np.ma.getmaskarray(np.asanyarray(labels)))] = VOID
        except ValueError as error:
            raise ValueError(f"Cannot write {path}: {error}.") from error
        if self.form == "labelme":
            names = {**legend.names, VOID: IGNORE}
            _require_known(path, array, names)
            write_labelme(path, array, names, image)
            return
        metadata = Metadata("")
        if image is not None and "metadata" in row.holds:
            header = read_header(image)
            if header.shape[-2:] == array.shape[-2:]:
                metadata = replace(header.metadata, nodata=None)
        write_raster(path, self._encode(path, row, array, replace(metadata, classes=classes)))

    def _encode(self, path: Path, row: Format, labels: Array, metadata: Metadata) -> Raster:
        """Turn labels into the colours, palette indices or numbers that a file stores."""
        legend = self._legend
        if self.form == "colors":
            table = dict(zip([VOID], legend.void_colors, strict=False)) | legend.colors
            _require_known(path, labels, table)
            lookup = np.array([table.get(i, 0) for i in [*range(max(table) + 1), VOID]])
            return _color_raster(lookup[labels], self._storage, metadata)
        is_signed = self.form != "palette" and "metadata" in row.holds
        void = next((v for v in legend.void_labels if v >= 0 or (is_signed and v != VOID)), VOID)
        values = np.where(labels < 0, np.int64(void), labels)
        if "metadata" in row.holds and (void != VOID or values.min() == VOID):
            metadata = replace(metadata, nodata=void)
        header = Header(values.shape, metadata)
        if self.form == "palette":
            _require_known(path, values, dict.fromkeys(range(256)))
            palette = unpack([legend.colors.get(index, 0) for index in range(256)]).clip(0)
            return Raster(values.astype(np.uint8), header, palette=palette.astype(np.uint8))
        dtype = _narrowest_type(path, row, values, self._storage, metadata.nodata)
        if dtype == "uint8" and self._storage in ("RGB", "RGBA") and "rgb" in row.holds:
            return _color_raster(values * GREY, self._storage, metadata)
        is_bilevel = self._storage == "1" and row.open is PNG.open
        if is_bilevel and np.isin(values, (0, 255)).all():
            return Raster(values > 0, header)
        return Raster(values.astype(dtype), header)

    def to_dict(self) -> dict[str, Any]:
        """Return the format as plain JSON types, for :meth:`from_dict`."""
        legend = self._legend
        return {
            "form": self.form,
            "suffix": self.suffix,
            "storage": self._storage,
            "colors": {str(label): to_text(color) for label, color in legend.colors.items()},
            "class_names": {str(label): name for label, name in legend.names.items()},
            "ignore": list(legend.ignore),
            "snap": self._snap,
            "snapped": legend.snapped,
        } | ({"class_attribute": legend.attribute} if legend.attribute else {})

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "MaskFormat":
        """Build a format from the result of :meth:`to_dict`.

        Parameters
        ----------
        state : dict
            Only "form" is required. "colors" and "class_names" map labels to text.

        Returns
        -------
        mask_format : MaskFormat
        """
        try:
            if unknown := state.keys() - {*cls().to_dict(), "class_attribute"}:
                raise ValueError(f"unknown keys {sorted(unknown)}")
            if (form := state.get("form")) not in _FORMS:
                raise ValueError(f"the form is {form!r}, not one of {list(_FORMS)}")
            colors = {int(k): from_text(text) for k, text in state.get("colors", {}).items()}
            names = {int(k): str(name) for k, name in state.get("class_names", {}).items()}
            if not all(0 <= label < 2**24 for label in [*colors, *names]):
                raise ValueError("a label is negative or too large")
            colors, names = dict(sorted(colors.items())), dict(sorted(names.items()))
            legend = Legend(form, colors, names, snapped=bool(state.get("snapped")))
            legend = replace(legend, attribute=state.get("class_attribute"))
            storage = state.get("storage", "L")
            if storage not in MODES and np.dtype(storage).kind not in "biuf":
                raise ValueError(f"{storage!r} cannot store labels")
            suffix = state.get("suffix", _FORMS[form][0])
            if suffix not in _suffixes(form):
                raise ValueError(f"{suffix!r} cannot hold the form {form!r}")
            legend = legend.ignoring(state.get("ignore"))
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"Not a mask format that this version can read: {error}") from error
        return cls(legend, suffix, storage, bool(state.get("snap", True)))

    def __hash__(self) -> int:
        return hash(json.dumps(self.to_dict(), sort_keys=True))

    def __repr__(self) -> str:
        shown = ("form", "suffix", "colors", "class_names", "ignore")
        parts = [f"{name}={value!r}" for name in shown if (value := getattr(self, name))]
        return f"MaskFormat({', '.join(parts)})"


INSTANCES = MaskFormat(Legend("instances", {}, {}), ".tif", "uint16", False)


def find_format(
    sources: list[MaskSource], base: MaskFormat | None, ignore: Any, snap: bool | None
) -> tuple[MaskFormat, MaskScan]:
    """Return the format that covers some masks and `base`, and what the pass over them found."""
    snaps = (base is None or base._snap) if snap is None else snap
    scanned = scan(sources, None if base is None else base._legend, ignore, snaps)
    if base is not None:
        return replace(base, _legend=scanned.legend, _snap=snaps), scanned
    alike = (mask for mask in scanned.masks if mask.form == scanned.legend.form)
    kinds = Counter((mask.suffix or split_suffix(mask.path)[1], mask.storage) for mask in alike)
    suffix, storage = kinds.most_common(1)[0][0] if kinds else (".png", "RGB")
    if any(mask.form == "colors" and mask.storage == "RGBA" for mask in scanned.masks):
        storage = "RGBA"
    if suffix not in _suffixes(scanned.legend.form, storage):
        suffix = _FORMS[scanned.legend.form][0]
    return MaskFormat(scanned.legend, suffix, storage, snaps), scanned


def _suffixes(form: str, storage: str = "L") -> Sequence[str]:
    """List the suffixes that hold masks of some form without loss."""
    if form == "labelme":
        return LABELME.suffixes
    lacking = {*writable_suffixes("rgb")} - {*writable_suffixes("rgba")}
    suffixes = writable_suffixes(_FORMS[form][1])
    return [suffix for suffix in suffixes if storage != "RGBA" or suffix not in lacking]


def _narrowest_type(
    path: Path, row: Format, values: Array, storage: str, nodata: float | None
) -> str:
    """Return the set's own type if the values fit in it, or else the narrowest that they do."""
    usual = "uint8" if storage in MODES else np.dtype(storage).name
    # A GIS wants the declared mark to fit the type, even where no pixel has it.
    ends = np.array([values.min(), values.max(), nodata or 0])
    for dtype in usual, *_LABEL_TYPES:
        if dtype in row.dtypes and np.array_equal(ends.astype(dtype), ends):
            return dtype
    raise refusal(
        f"Cannot write {path}: labels from {values.min()} to {values.max()} do not fit in "
        f"{split_suffix(path)[1]}. Write .tif or .npy, or give void a value with ",
        IGNORE_OPTION,
        ".",
    )


def _color_raster(colors: Array, storage: str, metadata: Metadata) -> Raster:
    """Unpack colours into RGB, with alpha if the set has it or some pixel is transparent."""
    array = unpack(colors).clip(0).astype(np.uint8)
    if storage == "RGBA" or (colors == TRANSPARENT).any():
        alpha = (colors != TRANSPARENT)[..., None] * np.uint8(255)
        array = np.concatenate([array, alpha], axis=-1)
    return Raster(array, Header(colors.shape, metadata, has_channels=True, is_rgb=True))


def _require_known(path: Path, labels: Array, table: Mapping[int, object]) -> None:
    if unknown := sorted(set(np.unique(labels).tolist()) - table.keys()):
        hint = ["Say what is void with ", IGNORE_OPTION] if unknown[0] < 0 else ["Use MaskFormat()"]
        raise refusal(
            f"Cannot write {path}: the format has no way to store label {listing(unknown)}. ",
            *hint,
            ".",
        )


def write_labels(
    path: StrPath,
    labels: Any,
    classes: Mapping[int, ClassEntry],
    metadata: Metadata,
    colors: Mapping[int, str],
) -> None:
    """Write a map of `labels`, which hold -1 for no data and need only allow slicing."""
    void = _void_value(classes, metadata.nodata)
    least, most = min(void, *classes), max(void, *classes)
    dtype = next(t for t in _LABEL_TYPES if np.iinfo(t).min <= least and most <= np.iinfo(t).max)
    palette = None
    if colors and dtype == "uint8":
        palette = unpack([from_text(colors.get(i, "black")) for i in range(256)]).clip(0)
    recoded = _Recoded(labels, tuple(labels.shape), np.dtype(dtype), void)
    write_map(path, recoded, replace(metadata, classes=classes), palette=palette, nodata=void)


def write_result(
    path: Path,
    labels: Array,
    classes: Mapping[int, ClassEntry],
    form: MaskFormat,
    image: StrPath,
    nodata: float | None,
) -> None:
    """Write labels in the training masks' form. `nodata` is the image's mark of no data."""
    legend, is_tiff = form._legend, format_named(path) is TIFF
    has_void = legend.void_colors if form.form == "colors" else legend.void_labels
    void: int | str | None = None
    if form.form in ("values", "palette") and is_tiff and _void_value(classes, nodata) == nodata:
        void = int(nodata) if form.form == "values" or 0 <= nodata < 256 else None
    if void is None and form.form != "labelme" and not has_void and labels.min() < 0:
        void = _void_color(form) if form.form == "colors" else _void_value(classes, None)
        if not is_tiff and void != to_text(TRANSPARENT):
            warn(f"Pixels without data are written as {void}, which is no class.")
    if void is not None:
        form = replace(form, _legend=replace(legend, ignore=(void, *legend.ignore)))
    form._write(path, labels, image, classes)


def _void_value(classes: Collection[int], nodata: float | None) -> int:
    """Return the image's mark of no data if a mask can hold it, or else 255 or the like."""
    mark = (
        [int(nodata)] if nodata is not None and nodata.is_integer() and abs(nodata) < 2**31 else []
    )
    return next(n for n in (*mark, *range(255, 127, -1), 2**16 - 1, -1) if n not in classes)


def _void_color(form: MaskFormat) -> str:
    spare = [*([] if form.suffix == ".bmp" else [TRANSPARENT]), 0, 0xFFFFFF, *range(1, 2000)]
    return next(text for text in map(to_text, spare) if text not in form.colors.values())


@dataclass(frozen=True)
class _Recoded:
    labels: Any
    shape: Shape
    dtype: np.dtype[Any]
    void: int

    def __getitem__(self, key: Any) -> Array:
        labels = np.asarray(self.labels[key])
        return np.where(labels < 0, self.dtype.type(self.void), labels.astype(self.dtype))

"""NIfTI and NRRD files, through nibabel and pynrrd, and the patient's space.

Volumes are read with slices from foot to head, rows from front to back, and columns from the
patient's right to left. Files are written as their image was stored, under a new header that holds
nothing but the grid.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sklearn_sspn._formats._axes import named_axes, to_stored
from sklearn_sspn._formats._header import (
    UNKNOWN,
    Raster,
    Slices,
    Stored,
    calibration,
    time_step,
)
from sklearn_sspn._utils import Array, Shape, StrPath, atomic_write

# Affines point to the patient's right, front and head, as nibabel's do. DICOM's do not.
FROM_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SPACES = {"right-anterior-superior": "RAS", "left-anterior-superior": "LAS"}
_SPACES |= {"left-posterior-superior": "LPS"}
# By their codes in a NIfTI header. Most files that give no unit of length mean millimetres.
_LENGTHS, _TIMES = {1: "m", 2: "mm", 3: "µm"}, {8: "s", 16: "ms", 24: "µs"}


def on_grid(
    affine: Array,
    shape: Shape,
    unit: str,
    is_placed: bool,
    lengths: Sequence[float] | None = None,
    **grid: Any,
) -> tuple[str, dict[str, Any]]:
    """Return the letters of a file's columns, rows and slices, and the fields of its `Metadata`.

    `shape` and the `affine` have the axes in that order. Unless `is_placed`, the affine tells only
    the voxels' size. A single slice is never turned.
    """
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise ValueError("its header gives the voxels no size or direction; export it again")
    letters, flipped, upright = "XYZ", "", affine.copy()
    if is_placed and min(shape) > 1:
        cosines = (FROM_LPS @ affine)[:3, :3] / steps
        nearest = max(permutations(range(3)), key=lambda to: np.abs(cosines[to, range(3)]).sum())
        letters = "".join("XYZ"[axis] for axis in nearest)
        for i, axis in enumerate(nearest):
            upright[:, axis] = affine[:, i]
            if cosines[axis, i] < 0:
                flipped += letters[i]
                upright[:, 3] += affine[:, i] * (shape[i] - 1)
                upright[:, axis] *= -1
    # Headers hold single precision, in which 0.7 is 0.699999988.
    sizes = [(float(f"{length:.7g}"), unit) for length in (steps if lengths is None else lengths)]
    return letters, {
        **calibration(dict(zip(letters, sizes, strict=True))),
        "dialect": "ome",
        "affine": tuple(map(tuple, upright.tolist())) if is_placed else None,
        "flipped": flipped,
        "grid": {"affine": affine.tolist(), **grid},
    }


@contextmanager
def open_nifti(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a NIfTI file. As its standard says, a fourth axis is time, and further ones channels."""
    import nibabel

    image: Any = nibabel.load(os.fspath(path), mmap=False)
    header, proxy, dtype = image.header, image.dataobj, image.get_data_dtype()
    if dtype.kind == "c":
        raise ValueError("it holds complex numbers; save their magnitude")
    unit, time_unit = (int(header["xyzt_units"]) & bits for bits in (7, 56))
    forms = {"sform": header.get_sform(coded=True), "qform": header.get_qform(coded=True)}
    forms = {name: (form.tolist(), int(code)) for name, (form, code) in forms.items() if code}
    shape = image.shape + (1,) * (3 - image.ndim)
    zooms = [abs(float(zoom)) or 1 for zoom in header["pixdim"][1:4]]
    letters, fields = on_grid(
        image.affine if forms else np.diag([*zooms, 1.0]),
        shape[:3],
        _LENGTHS.get(unit, "mm"),
        bool(forms),
        suffix=".nii" if os.fspath(path).lower().endswith(".nii") else ".nii.gz",
        forms=forms,
        is_flat=image.ndim == 2,
    )
    if image.ndim > 3:
        fields["extras"] = time_step(float(header["pixdim"][4]), _TIMES.get(time_unit))
    axes = (letters + "TCCC")[: image.ndim][::-1]

    def read(window: Slices) -> Array:
        array = np.asarray(proxy[window[: image.ndim][::-1]]).T
        if dtype.names:
            return np.asarray(structured_to_unstructured(array)[..., window[-1]])
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        return _whole(array, proxy.slope) if as_mask else array

    colors = (len(dtype.names),) if dtype.names else ()
    is_windowed = fields["grid"]["suffix"] == ".nii"  # gzip cannot seek
    yield named_axes(
        axes + "S" * len(colors), image.shape[::-1] + colors, read, fields, is_windowed=is_windowed
    )


def _whole(labels: Array, slope: float) -> Array:
    """Undo the rounding of labels that were stored with a slope, as 1.000015 for 1."""
    if labels.dtype.kind != "f":
        return labels
    nearest = np.rint(labels)
    tolerance = 1e-3 + (abs(slope) / 2 if abs(slope) < 0.25 else 0)
    return np.where(np.abs(labels - nearest) <= tolerance, nearest, labels)


def _as_stored(raster: Raster) -> tuple[Array, Array]:
    """Return the array as columns, rows, slices, time and channels, and its affine."""
    metadata, n_axes = raster.header.metadata, len(raster.header.shape)
    array = raster.array if raster.header.has_channels else raster.array[..., None]
    if metadata.grid:
        array = to_stored(array, metadata, n_axes)
    n_outer = max(n_axes - 3, int(metadata.axes[-n_axes:].startswith("T")))
    array = array if n_outer else array[None]
    array = array if array.ndim == 5 else array[:, None]
    sizes = [metadata.sizes.get(letter, 1.0) for letter in "XYZ"]
    affine = np.array(metadata.grid["affine"]) if metadata.grid else np.diag([*sizes, 1.0])
    return array.transpose(3, 2, 1, 0, 4), affine


def write_nifti(path: Path, raster: Raster) -> None:
    """Write a NIfTI file. Channels take the fourth axis, as viewers expect, unless time has it."""
    import nibabel

    metadata, (array, affine) = raster.header.metadata, _as_stored(raster)
    array = array.squeeze(tuple(i for i in (3, 4) if array.shape[i] == 1))
    array = array[..., 0] if metadata.grid.get("is_flat") and array.ndim == 3 else array
    kind: Any = nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image
    image = kind(array, None, dtype=array.dtype)
    is_placed = metadata.grid and metadata.affine
    forms = metadata.grid.get("forms") or ({"sform": (affine, 1)} if is_placed else {})
    for name, (form, code) in forms.items():
        getattr(image, f"set_{name}")(np.array(form), code)
    step = metadata.extras.get("TimeIncrement", 1)
    if "qform" not in forms:
        image.header["pixdim"][1:4] = np.linalg.norm(affine[:3, :3], axis=0)
    image.header["pixdim"][4] = step
    unit = next((code for code, symbol in _LENGTHS.items() if symbol == metadata.unit), 0)
    image.header.set_xyzt_units(unit, "sec" if "TimeIncrement" in metadata.extras else 0)
    with atomic_write(path, ".nii.gz" if path.suffix.lower() == ".gz" else ".nii") as temporary:
        image.to_filename(temporary)


def _signs(space: str) -> Array:
    """Return the matrix that takes a NRRD's space to nibabel's, and back."""
    code = _SPACES.get(space, "RAS")
    return np.diag([1.0 if code[0] == "R" else -1.0, 1.0 if code[1] == "A" else -1.0, 1.0, 1.0])


@contextmanager
def open_nrrd(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a NRRD file. An axis without a direction holds channels, unless its kind is time."""
    import nrrd

    header: Any = nrrd.read_header(os.fspath(path))
    shape = tuple(map(int, header["sizes"]))
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * len(shape))]
    directions = header.get("space directions")
    if directions is None:
        spatial = [i for i, kind in enumerate(kinds) if kind in ("domain", "space", "none", "???")]
    else:
        spatial = [i for i, row in enumerate(directions) if np.isfinite(np.array(row, float)).all()]
    spatial, affine = [i for i in spatial if kinds[i] != "time"][:3], np.eye(4)
    spacings = np.nan_to_num(header.get("spacings", np.ones(len(shape))), nan=1)
    for column, i in enumerate(spatial):
        step = np.eye(3)[column] * spacings[i] if directions is None else directions[i][:3]
        affine[: len(step), column] = step
    if len(spatial) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    origin = np.nan_to_num(header.get("space origin", np.zeros(3))[:3])
    affine[: len(origin), 3] = origin
    space = header.get("space", "").lower().removesuffix("-time")
    space = next((name for name, code in _SPACES.items() if space == code.lower()), space)
    units = header.get("space units") or header.get("units") or ()
    is_sized = directions is not None or "spacings" in header
    letters, fields = on_grid(
        _signs(space) @ affine,
        (*(shape[i] for i in spatial), 1, 1)[:3],
        next(filter(None, units), "mm" if is_sized else ""),
        space in _SPACES,
        suffix=".nrrd",
        space=space,
        is_flat=len(spatial) == 2,
    )
    named = dict(zip(spatial, letters, strict=False))
    others = {"time": "T", "domain": UNKNOWN, "rgb-color": "S"}
    axes = "".join(named.get(i) or others.get(kind, "C") for i, kind in enumerate(kinds))

    @cache
    def whole() -> Array:
        array: Array = nrrd.read(os.fspath(path), index_order="C")[0]
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    yield named_axes(axes[::-1], shape[::-1], lambda part: whole()[part], fields, is_windowed=False)


def nrrd_files(path: Path) -> list[Path]:
    """List a detached header and the file of its voxels."""
    import nrrd

    header = nrrd.read_header(os.fspath(path))
    return [path, path.parent / (header.get("data file") or header["datafile"])]


def write_nrrd(path: Path, raster: Raster) -> None:
    """Write a compressed NRRD file."""
    import nrrd

    metadata, (array, affine) = raster.header.metadata, _as_stored(raster)
    header: dict[str, Any] = {"space dimension": 3}
    if metadata.grid and metadata.affine:
        header = {"space": metadata.grid.get("space", "right-anterior-superior")}
        affine = _signs(header["space"]) @ affine
    is_flat = bool(metadata.grid.get("is_flat"))
    kept = [i for i, n in enumerate(array.shape) if n > 1 or i < 3 - is_flat]
    directions = np.vstack([affine[:3, :3].T + 0.0, np.full((2, 3), np.nan)])
    header |= {"space directions": directions[kept], "space origin": affine[:3, 3] + 0.0}
    header["kinds"] = [("domain", "domain", "domain", "time", "list")[i] for i in kept]
    if metadata.unit:
        header["space units"] = [metadata.unit.replace("µ", "u")] * 3
    with atomic_write(path, ".nrrd") as temporary:
        array = array.reshape([array.shape[i] for i in kept])
        nrrd.write(os.fspath(temporary), array, header, compression_level=4)

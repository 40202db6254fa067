"""From the files in a folder to its images: many slices may be one, and one file may hold many."""

import re
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from sklearn_sspn._formats import (
    DICOM,
    HDF5,
    PROBABILITIES,
    RAW,
    TIFF,
    WITHIN,
    NoImageError,
    dicom_series,
    read_header,
    segmentation_beside,
    split_series,
    split_suffix,
)
from sklearn_sspn._utils import listing
from sklearn_sspn.io._pairing import (
    File,
    find_files,
    fold_name,
    names_masks,
    pair_by_name,
    sort_files,
)
from sklearn_sspn.io._raw import MaskSource, warn

# What lies beside images and is evidently none: notes, code, models and other files' companions.
_NO_IMAGE = re.compile(
    r"readme.*|licen[cs]e.*|makefile|dicomdir|.*\.(?:md|rst|html|log|out|bak|ini|cfg|toml|ya?ml|db|"
    r"py|ipynb|r|m|sh|ijm|docx?|xlsx?|pptx?|sspn|pkl|pth?|ilp|qgz|qml|ome|ovr|[tpj][fg]w|wld|"
    r"shx|dbf|prj|cpg|qix|sb[nx]|gpkg-(?:wal|shm)|bv(?:al|ec))",
    re.IGNORECASE,
)


def list_files(root: Path, skip: Path | None = None) -> list[File]:
    """List what may be images or masks, and warn of other files."""
    unread: list[Path] = []
    files = find_files(root, skip, unread)
    # nnU-Net's own segmentations would pass for true masks.
    predicted = {
        segmentation_beside(f.path)
        for f in files
        if f.format is PROBABILITIES and f.path.with_suffix(".pkl").exists()
    }
    others = {f.path for f in files if f.format in (DICOM, HDF5, PROBABILITIES)}
    others = {path for path in others if _holds_no_image(path)}
    detached = {f.path.with_suffix("") for f in files if f.suffix == ".nhdr"}
    unread = [p for p in unread if p.with_name(p.name.partition(".raw")[0]) not in detached]
    if names := [p.name for p in [*unread, *sorted(others)] if not _NO_IMAGE.fullmatch(p.name)]:
        warn(
            f"Left out {len(names)} file(s) in {root} of a type that is not read: "
            f"{listing(names)}. Export images as OME-TIFF (as with Fiji), NIfTI, GeoTIFF or PNG."
        )
    return [f for f in files if f.path not in predicted and f.path not in others]


def _holds_no_image(path: Path) -> bool:
    try:
        read_header(path)
    except (ValueError, ImportError, OSError) as error:
        return isinstance(error.__cause__, NoImageError)
    return False


def has_slice_masks(files: list[File], masks: list[File] | None, mask_suffix: str | None) -> bool:
    """Tell whether DICOM files are labelled one by one. `masks` are those of another folder."""
    if not any(f.format is DICOM for f in files):
        return False
    images, found = sort_files(files, mask_suffix)
    slices = [f for f in images if f.format is DICOM]
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return len(pair_by_name(slices, found if masks is None else masks, mask_suffix)) > 1
    return False


def join_slices(files: list[File]) -> list[File]:
    """Put each DICOM series in the place of its files, if they are all there."""
    folders: dict[Path, set[Path]] = defaultdict(set)
    for file in files:
        if file.format is DICOM and file.path.is_file():
            folders[file.path.parent].add(file.path)
    ends: dict[Path, str] = {}
    for folder, given in folders.items():
        try:
            found = dicom_series(folder)
        except ImportError:  # reported when the image is read, and once is enough
            found = {"": list(given)} if len(given) > 1 else {}
        for name, paths in found.items():
            if given.issuperset(paths):
                ends |= dict.fromkeys(paths, WITHIN + name if len(found) > 1 else "")
    joined = []
    for file in files:
        if (end := ends.get(file.path)) is not None:
            folder, within = file.path.parent, PurePosixPath(file.name).parent
            name = within.as_posix() if within.name else folder.name
            file = File(folder.with_name(folder.name + end), name + end)
        joined.append(file)
    return list(dict.fromkeys(joined))


def series_of(file: File) -> list[File]:
    """List the images of a file that holds several. What is wrong with it is told on reading."""
    try:
        names = read_header(file.path).series if file.format.has_series else ()
    except (ValueError, ImportError, OSError):
        return []
    return [
        File(
            file.path.with_name(file.path.name + WITHIN + name),
            file.name + WITHIN + name,
            alias=f"{file.stem}_{fold_name(name)}",
        )
        for name in names
    ]


def sort_images(
    files: list[File], mask_suffix: str | None, has_masks: bool = True
) -> tuple[dict[File, list[File]], list[File]]:
    """Return the images, each with the series that it holds if there are several, and the masks.

    Without `has_masks`, the true masks are known to lie elsewhere.
    """
    series: dict[File, list[File]] = {}
    for file in files:
        within = series_of(file)
        # Such as an HDF5 file with the data sets "raw" and "label".
        is_set = any(names_masks(Path(split_series(one.path)[1])) for one in within)
        series |= {one: [] for one in within} if is_set else {file: within}

    def sort(kept: list[File]) -> tuple[dict[File, list[File]], list[File]]:
        images, masks = sort_files([one for f in kept for one in (f, *series[f])], mask_suffix)
        return {f: series[f] for f in images if f in series}, [f for f in masks if f in series]

    # A TIFF that is named as an instrument's file is its mask, unless it has a mask itself.
    exports = {(f.path.parent, f.stem) for f in series if f.format is TIFF}
    raws = [f for f in series if f.format in RAW and (f.path.parent, f.stem) in exports]
    if raws := [f for f in raws if f.format is not PROBABILITIES]:
        images, masks = sort([f for f in series if f not in raws])
        if not has_masks or any(mask.stem.startswith(raws[0].stem) for mask in masks):
            warn(f"Left out {listing(f.name for f in raws)} for the TIFFs of the same names.")
            return images, masks
    return sort(list(series))


def pair_series(image: File, series: list[File], source: MaskSource) -> dict[File, MaskSource]:
    """Share a mask among the series of its image: by its own series, or by its first axis."""
    mask, header = File(source.path, source.path.name), read_header(image.path)
    if len(masks := series_of(mask)) == len(series):
        by_name = {split_series(one.path)[1]: one for one in masks}
        names = [split_series(one.path)[1] for one in series]
        masks = [by_name[name] for name in names] if by_name.keys() == set(names) else masks
        return {one: replace(source, path=m.path) for one, m in zip(series, masks, strict=True)}
    is_stack = mask.format.is_image and not source.parts and "T" not in header.metadata.axes
    if is_stack and read_header(mask.path).shape == (len(series), *header.shape):
        return {one: replace(source, frame=i) for i, one in enumerate(series)}
    raise ValueError(
        f"{image.path} holds {len(series)} positions or series, but the mask {source.label} does "
        f"not. Name each mask for its own, as in {split_suffix(series[0].path)[0]}_mask.tif."
    )

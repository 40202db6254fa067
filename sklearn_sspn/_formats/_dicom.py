"""DICOM files and folders, through pydicom. Nothing is taken from a file but pixels and their grid.

A folder's slices are grouped into series and sorted by their positions. A file that has several
frames, or no position, is an image by itself.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._formats._axes import by_planes, named_axes
from sklearn_sspn._formats._header import NoImageError, Stored, time_step
from sklearn_sspn._formats._medical import FROM_LPS, on_grid
from sklearn_sspn._utils import Array, StrPath

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_TIMES = ("TemporalPositionIdentifier", "TriggerTime", "AcquisitionNumber", "InstanceNumber")
# Files round their positions. A slice may lie this share of a step from where it is expected.
_TOLERANCE = 0.1


class _Frame(NamedTuple):
    """One plane. `moment` sorts those that have one position."""

    path: Path
    number: int | None  # within a file of several
    series: tuple[Any, ...]
    identity: str
    shape: tuple[int, ...]
    position: tuple[float, ...]
    directions: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float
    moment: tuple[float, ...]
    rescale: tuple[float, float]
    milliseconds: float


def is_dicom(path: StrPath) -> bool:
    """Tell whether a path is a DICOM file, whatever its name, or a folder that holds one."""
    path = Path(path)
    return any(map(_is_dicom_file, path.iterdir() if path.is_dir() else [path]))


def _is_dicom_file(path: Path) -> bool:
    if path.name.startswith(".") or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return path.suffix.lower() in DICOM_SUFFIXES or file.read(132)[128:] == b"DICM"


def _read_frames(path: Path) -> list[_Frame]:
    import pydicom

    data = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    kind = getattr(data.file_meta.get("MediaStorageSOPClassUID"), "name", "")
    if "Segmentation" in kind or ("Rows" not in data and "Storage" in kind and "Image" not in kind):
        raise NoImageError(f"it is no image but {kind}; export any labels in it as NIfTI or NRRD")
    if "BitsAllocated" not in data:
        raise ValueError("it is truncated, or no DICOM image")
    shared = list(data.get("SharedFunctionalGroupsSequence") or ())
    each = list(data.get("PerFrameFunctionalGroupsSequence") or ())
    frames = []
    n_frames = int(data.get("NumberOfFrames") or 1)
    for number in range(n_frames):
        # Enhanced files keep in groups, frame by frame, what others keep at the top.
        groups = (group for owner in each[number : number + 1] + shared for group in owner)
        owners = [g[0] for g in groups if g.VR == "SQ" and g.value and not g.is_private] + [data]

        def get(*keywords: str, owners: list[Any] = owners) -> tuple[float, ...]:
            found = (owner.get(keyword) for keyword in keywords for owner in owners)
            value = next((value for value in found if value not in (None, "")), ())
            return tuple(map(float, np.ravel(value)))

        shape = (data.Rows, data.Columns, data.get("SamplesPerPixel", 1))
        shape = (*shape[:2], 3) if data.PhotometricInterpretation == "PALETTE COLOR" else shape
        series = (data.get("SeriesNumber") or 0, str(data.get("SeriesInstanceUID")))
        frame = _Frame(
            path,
            number if n_frames > 1 else None,
            (*series, get("EchoNumbers"), shape),
            str(data.get("SOPInstanceUID") or path),
            shape,
            get("ImagePositionPatient"),
            get("ImageOrientationPatient"),
            get("PixelSpacing", "ImagerPixelSpacing"),
            abs((*get("SpacingBetweenSlices", "SliceThickness"), 0)[0]),
            tuple((*get(keyword), 0)[0] for keyword in ("TemporalPositionIndex", *_TIMES)),
            ((*get("RescaleSlope"), 1)[0], (*get("RescaleIntercept"), 0)[0]),
            (*get("FrameTime"), 0)[0],
        )
        frames.append(frame)
    return frames


def _is_placed(frame: _Frame) -> bool:
    return (len(frame.position), len(frame.directions)) == (3, 6) and any(frame.directions)


def _folder_series(folder: Path) -> tuple[dict[str, list[_Frame]], list[str]]:
    """Return a folder's series of several slices by their names, and its damaged files."""
    stats = ((path, path.stat()) for path in sorted(folder.iterdir()) if path.is_file())
    return _group(tuple((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats))


@lru_cache(maxsize=64)
def _group(files: tuple[tuple[Path, int, int], ...]) -> tuple[dict[str, list[_Frame]], list[str]]:
    """Do as `_folder_series`. The files' sizes and dates make the cache notice an edit."""
    stacks: dict[Any, list[dict[Any, _Frame]]] = defaultdict(list)
    problems = []
    for path in filter(_is_dicom_file, (path for path, *_ in files)):
        try:
            first, *others = _read_frames(path)
        except NoImageError:
            continue
        except ImportError:
            raise
        except Exception:  # on damaged files, pydicom raises nearly every type there is
            problems.append(path.name)
            continue
        if others or not _is_placed(first):
            continue
        # A series may hold a scout view, and a folder two copies of a slice.
        for stack in stacks[first.series]:
            if np.allclose(next(iter(stack.values())).directions, first.directions, atol=0.01):
                break
        else:
            stacks[first.series].append(stack := {})
        stack[first.identity, first.position, first.moment] = first
    found = [list(s.values()) for key in sorted(stacks) for s in stacks[key] if len(s) > 1]
    numbers = [frames[0].series[0] for frames in found]
    names = [
        f"series{n}" + (f"-{numbers[: i + 1].count(n)}" if numbers.count(n) > 1 else "")
        for i, n in enumerate(numbers)
    ]
    return dict(zip(names, found, strict=True)), problems


def dicom_series(folder: Path) -> dict[str, list[Path]]:
    """Return the files of each series of several slices that a folder holds, by its name."""
    return {name: [f.path for f in frames] for name, frames in _folder_series(folder)[0].items()}


def _arrange(frames: Sequence[_Frame]) -> tuple[list[Sequence[_Frame]], Array, list[float]]:
    """Return the frames by moment and slice, their affine, and the sides of a voxel."""
    first = frames[0]
    down, across = first.spacing if len(first.spacing) == 2 and all(first.spacing) else (1, 1)
    lengths = [across, down, first.thickness or 1]
    if not all(map(_is_placed, frames)):
        is_stack = first.thickness and not first.milliseconds
        return [frames] if is_stack else [[f] for f in frames], np.diag([*lengths, 1]), lengths
    if not np.allclose([frame.directions for frame in frames], first.directions, atol=0.01):
        raise ValueError("its frames are not parallel; export one stack of slices as NIfTI")
    axes = np.reshape(first.directions, (2, 3))
    normal = np.cross(*axes)
    affine = np.eye(4)
    affine[:3, :3] = np.transpose([*axes, normal]) * lengths
    slices: list[list[_Frame]] = []
    for frame in sorted(frames, key=lambda frame: float(normal @ frame.position)):
        if not slices or not np.allclose(frame.position, slices[-1][0].position, 0, 0.01):
            slices.append([])
        slices[-1].append(frame)
    positions = np.array([same[0].position for same in slices])
    affine[:3, 3] = positions[0]
    if len(slices) > 1:
        affine[:3, 2] = step = (positions[-1] - positions[0]) / (len(slices) - 1)
        lengths[2] = float(normal @ step)  # less than the step, if the gantry was tilted
        errors = positions - positions[0] - np.outer(range(len(slices)), step)
        if np.linalg.norm(errors, axis=1).max() > _TOLERANCE * lengths[2]:
            gaps = np.diff(positions @ normal)
            before, after = (slices[gaps.argmax() + i][0].path.name for i in (0, 1))
            raise ValueError(
                f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be "
                f"missing between {before} and {after}; add them, or resample it to NIfTI"
            )
    if len({len(same) for same in slices}) > 1:
        raise ValueError("some of its slices have more frames than others; add the missing files")
    moments = zip(*(sorted(same, key=lambda frame: frame.moment) for same in slices), strict=True)
    return list(moments), FROM_LPS @ affine, lengths


def _pixels(frame: _Frame, is_whole: bool) -> Array:
    import pydicom
    from pydicom.pixels import apply_color_lut, pixel_array

    try:
        if frame.number is None:
            data: Any = pydicom.dcmread(frame.path, force=True)  # old files have no preamble
            if "TransferSyntaxUID" not in data.file_meta:
                data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
            array: Array = pixel_array(data)
        else:
            array = pixel_array(frame.path, index=frame.number, ds_out=(data := pydicom.Dataset()))
    except RuntimeError as error:
        raise ValueError(
            f"{frame.path.name} is damaged, or its compression needs a decoder; try pip install "
            "python-gdcm"
        ) from error
    except (ValueError, AttributeError) as error:
        raise ValueError(f"the pixels of {frame.path.name} are truncated or damaged") from error
    if data.get("PhotometricInterpretation") == "PALETTE COLOR":
        return np.asarray(apply_color_lut(array, data))
    if frame.rescale == (1, 0):
        return array
    dtype: Any = np.int32 if is_whole and array.dtype.kind != "f" else np.float64
    rescaled: Array = array.astype(dtype) * dtype(frame.rescale[0]) + dtype(frame.rescale[1])
    return rescaled


@contextmanager
def open_dicom(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a file, or a series of a folder. Values are rescaled, to Hounsfield units for CT."""
    found: dict[str, list[_Frame]] = {}
    if os.path.isdir(path):
        found, problems = _folder_series(Path(os.path.abspath(path)))
        if problems:
            raise ValueError(f"its file {problems[0]} is damaged; replace or remove that")
        if not found:
            raise ValueError("it holds no series of slices; give one of its files")
    frames = list(found.values())[series or 0] if found else _read_frames(Path(path))
    moments, affine, lengths = _arrange(frames)
    first, shape = frames[0], (len(moments), len(moments[0]), *frames[0].shape)
    unit = "mm" if first.spacing else ""
    letters, fields = on_grid(
        affine, shape[3:0:-1], unit, _is_placed(first), lengths, suffix=".nii.gz"
    )
    fields["extras"] = time_step(first.milliseconds, "ms")
    is_whole = all(float(value).is_integer() for frame in frames for value in frame.rescale)
    read = by_planes(shape, 2, lambda at: _pixels(moments[at[0]][at[1]], is_whole))
    yield named_axes(f"T{letters[::-1]}S", shape, read, fields, series=list(found))

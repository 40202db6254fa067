"""ImageJ's selections: one in a ``.roi`` file, or the ROI Manager's in a ``.zip``."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._drawing import OBJECT, OBJECT_ID, Drawing, LabelCanvas
from sklearn_sspn._formats._header import unescaped
from sklearn_sspn._formats._outlines import ATTRIBUTE_OPTION, Outline, Part, burn, ellipse, polygon
from sklearn_sspn._utils import Array, Message, listing

_MAX_BYTES = 2**26  # of one selection
_N_POINTS = (1, 1, 2, 3, 0)  # of each step in a Java path: move, line, two curves, close
_ALONG_CURVE = np.linspace(0, 1, 33)[1:, None]


def draw_rois(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw the selections. Each is an object, whose class is its property "class" or its group."""
    from roifile import ImagejRoi

    if path.suffix.lower() == ".roi":
        rois = [ImagejRoi.frombytes(path.read_bytes())]
    else:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if is_roi(m.filename)]
            if any(member.file_size > _MAX_BYTES for member in members):
                raise ValueError("it holds a file that is too large to be a selection")
            rois = [ImagejRoi.frombytes(archive.read(member)) for member in members]
    attributes = [_attributes(roi) for roi in rois]
    key, keys = canvas.attribute, dict.fromkeys(key for values in attributes for key in values)
    if key is not None and rois and key not in keys:
        raise ValueError(
            Message(
                f"its selections have no attribute {key!r}; give one of {listing(keys)} to ",
                ATTRIBUTE_OPTION,
            )
        )
    n_channels = _count_channels(canvas)
    outlines = [
        Outline(
            _parts(roi),
            (values.get(key) or None) if key else values.get("class") or values["group"] or OBJECT,
            _plane(roi, canvas, n_channels),
            group=values.get(OBJECT_ID),
        )
        for roi, values in zip(rois, attributes, strict=True)
    ]
    return burn(outlines, canvas)


def is_roi(member: str) -> bool:
    """Tell whether a name in a zip file is a selection's, and not what macOS adds."""
    return member.lower().endswith(".roi") and not Path(member).name.startswith("._")


def _attributes(roi: Any) -> dict[str, Any]:
    pairs = (line.partition(":") for line in roi.props.splitlines())
    return {key.strip(): unescaped(value.strip()) for key, _, value in pairs} | {
        "name": re.sub(r"(?<=[^-_ \d])[-_ \d]*[-_ ]\d+$", "", roi.name),  # as in nucleus-12
        "group": roi.group,
        "color": roi.hexcolor(roi.stroke_color, "#ffff00"),
    }


def _count_channels(canvas: LabelCanvas) -> int:
    """Count the channels that ImageJ shows as planes of their own."""
    from sklearn_sspn._formats._reading import read_raster  # which imports this module

    image, header = canvas.known()
    if len(header.shape) == 2 or not header.has_channels or header.is_rgb:
        return 1
    return int(read_raster(image, window=(slice(1),) * len(header.shape)).array.shape[-1])


def _plane(roi: Any, canvas: LabelCanvas, n_channels: int) -> dict[str, int]:
    """Return a selection's slice and frame. ImageJ counts from 1, and 0 means all."""
    if roi.z_position or roi.t_position:
        return {axis: k - 1 for axis, k in (("Z", roi.z_position), ("T", roi.t_position)) if k}
    # The ROI Manager's own names are slice-row-column, and it goes by them if there is no position.
    named = re.fullmatch(r"(\d{4,6})-\d{4,6}-\d{4,6}(?:-\d+)?", roi.name)
    if not (position := roi.position or (int(named[1]) if named else 0)):
        return {}
    header, k = canvas.known()[1], (position - 1) // n_channels
    if len(header.shape) < 4:
        return {"Z": k}
    return dict(zip("TZ", divmod(k, header.shape[header.metadata.axes.find("Z")]), strict=True))


def _parts(roi: Any) -> list[Part]:
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE

    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return []
    if roi.composite:
        return polygon(_rings(roi.multi_coordinates))
    if roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        parts = polygon([roi.coordinates()])
        is_spline = parts and roi.options & ROI_OPTIONS.SPLINE_FIT
        return polygon([_spline(parts[0][1][0])]) if is_spline else parts
    if roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        return []
    corner, sides = (roi.left, roi.top), (roi.right - roi.left, roi.bottom - roi.top)
    if roi.subpixelrect:
        corner, sides = (roi.xd, roi.yd), (roi.widthd, roi.heightd)
    half = np.divide(sides, 2)
    if roi.roitype == ROI_TYPE.OVAL:
        return polygon([ellipse(corner + half, half)])
    # Each corner of a rounded rectangle is a quarter of an ellipse. A sharp one has a radius of 0.
    radii = np.minimum(roi.rounded_rect_arc_size / 2, half)
    signs = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1)], len(ellipse(0, radii)) // 4, axis=0)
    return polygon([ellipse(corner + half, radii) + signs * (half - radii)])


def _spline(ring: Array) -> Array:
    """Return the smooth curve through the points of a selection that was saved after Fit Spline."""
    from scipy.interpolate import CubicSpline

    steps = np.sqrt(np.hypot(*np.diff(ring, axis=0).T)).clip(1e-3)
    knots = np.r_[0, steps.cumsum()]
    along = np.linspace(0, knots[-1], 16 * len(ring))
    return np.asarray(CubicSpline(knots, ring, bc_type="periodic")(along))


def _rings(path: Array) -> list[list[Array]]:
    """Flatten a composite selection. roifile's own method refuses the curves that ovals leave."""
    rings: list[list[Array]] = []
    i = 0
    while i < len(path):
        step = int(path[i])
        end = i + 1 + 2 * _N_POINTS[step]
        points = list(path[i + 1 : end].astype(float).reshape(-1, 2))
        if step == 0:
            rings.append([])
        if (n := len(points)) > 1:
            t, controls = _ALONG_CURVE, enumerate([rings[-1][-1], *points])
            terms = [math.comb(n, k) * t**k * (1 - t) ** (n - k) * point for k, point in controls]
            points = list(np.sum(terms, axis=0))
        rings[-1] += points
        i = end
    return rings

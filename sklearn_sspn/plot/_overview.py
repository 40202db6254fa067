"""The overlay of a whole file: some of its planes and frames, with a legend and a scale bar.

It is drawn with Pillow, since a matplotlib figure takes longer than most predictions.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.segmentation import find_boundaries

from sklearn_sspn._data import class_numbers, nearest_positions
from sklearn_sspn._formats import Header
from sklearn_sspn._utils import Array, Shape, Window, tiles
from sklearn_sspn.plot._drawing import plain
from sklearn_sspn.plot._overlay import class_colors, overlay, to_grey, to_rgb

# The least and the greatest length of a panel's longer side, in pixels.
_PANEL_SIDES = (256, 768)
# A single flat image keeps its size, unless it is too large for memory. Then it is reduced to this.
_LONGEST_SIDE = 2048
_PIXELS_PER_READ, _N_SAMPLED = 2**22, 2**18
# How many frames are shown, by the number of spatial axes.
_N_FRAMES = {2: 6, 3: 3}
_N_COLUMNS, _MOST_ENTRIES = 3, 30
_FONT = "fonts/ttf/DejaVuSans.ttf"
_STRONG_TINT, _LIGHT_TINT = 0.5, 0.2
_OUTLINE_COLOR = (255, 230, 0)
_UNITS = {"pixel": "pixels", "given": "units", "unit": "units"}
_PRIMARIES = {"red": [0], "green": [1], "blue": [2], "magenta": [0, 2]}


class _Panel(NamedTuple):
    """A plane, at the size at which it is drawn. Its classes' positions are -1 without data."""

    title: str
    pixels: Array
    codes: Array
    ids: Array | None


class _Entry(NamedTuple):
    """An item of the legend. Without an outline it has no box."""

    text: str
    fill: Any = None
    outline: Any = "gray"


@dataclass(frozen=True)
class Overview:
    """A file's results, of which only windows are read.

    Attributes
    ----------
    read : callable
        From a frame's index and a window to the image there, with any channels last.
    labels, ids : array-like of shape (*frames, *spatial)
        The classes' numbers, with -1 where there are no data, and any objects to outline.
    names, colors : dict
        The name of every class, and the colours of some, by their numbers.
    background : collection of int
        The numbers of the classes that stay untinted.
    spacing, unit : sequence of float and str
        The size of a pixel along each spatial axis.
    is_held : bool
        Whether the image is in memory, so that a picture of its full size is affordable.
    """

    read: Callable[[tuple[int, ...], Window], Array]
    header: Header
    labels: Any
    ids: Any
    names: Mapping[int, str]
    colors: Mapping[int, Any]
    background: Collection[int]
    spacing: Sequence[float]
    unit: str
    is_held: bool

    def draw(self) -> Image.Image:
        """Return the picture. A single flat image is at its top left corner."""
        panels = [panel for number in self._frames for panel in self._panels(number)]
        step = 1 + sum(panel.codes.size for panel in panels) // _N_SAMPLED
        # All panels are stretched alike, so that their brightness can be compared.
        sample = np.concatenate([_sample_pixels(panel, step) for panel in panels])
        mixture = _mixture(sample.shape[1], self.header)
        plain_pictures = [_composite(panel.pixels, sample, mixture) for panel in panels]
        pairs = zip(panels, plain_pictures, strict=True)
        pictures = [self._paint(*pair, is_composite=bool(mixture)) for pair in pairs]
        titles = [panel.title for panel in panels]
        tells_classes = self.ids is None or len(self.names) - len(self.background) > 1
        if mixture and len(panels) == 1 and tells_classes:
            # There is room to show the classes on grey as well, where they are easier to tell.
            grey = np.array(Image.fromarray(plain_pictures[0]).convert("L"))
            pictures, titles = (
                [*pictures, self._paint(panels[0]._replace(ids=None), grey)],
                ["", ""],
            )
        entries = self._legend(panels) + _describe(mixture, self.header.channel_names)
        return _compose(pictures, titles, entries, self._scale, _UNITS.get(self.unit, self.unit))

    @property
    def _shape(self) -> Shape:
        return tuple(self.labels.shape[-len(self.spacing) :])

    @cached_property
    def _places(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.labels.shape[: -len(self.spacing)]))

    @cached_property
    def _frames(self) -> list[int]:
        """The numbers of the frames that are shown, from the first to the last."""
        n = len(self._places)
        return [round(i) for i in np.linspace(0, n - 1, min(n, _N_FRAMES[len(self.spacing)]))]

    @cached_property
    def _scale(self) -> float:
        """The length that one pixel of the picture stands for, in every panel and direction."""
        finest, (least, most) = min(self.spacing), _PANEL_SIDES
        longest = float(np.max(np.multiply(self._shape, self.spacing))) / finest
        if len(self._frames) == 1 and len(self._shape) == 2:
            most = max(_LONGEST_SIDE, *self._shape) if self.is_held else _LONGEST_SIDE
        return finest / min(math.ceil(least / longest), most / longest)

    def _panels(self, number: int) -> list[_Panel]:
        """Return a flat frame, or three planes of a volume."""
        place = self._places[number]
        frame = [f"frame {number}"] if len(self._places) > 1 else []
        if len(self._shape) == 2:
            return [self._panel("".join(frame), place, None, 0)]
        planes = zip(("slice", "row", "column"), self._fullest_planes(place), strict=True)
        return [
            self._panel(", ".join([*frame, f"{word} {index}"]), place, axis, index)
            for axis, (word, index) in enumerate(planes)
        ]

    def _fullest_planes(self, place: tuple[int, ...]) -> list[int]:
        """Return the plane along each axis that shows the most of all classes, small ones too."""
        tinted = [number for number in self.names if number not in self.background]
        counts = [np.zeros((n, len(tinted))) for n in self._shape]
        for tile in tiles(self._shape, _PIXELS_PER_READ):
            codes = class_numbers(self.labels[(*place, *tile)], tinted)
            points = np.nonzero(codes >= 0)
            kinds = codes[points]
            for along, span, positions in zip(counts, tile, points, strict=True):
                part = along[span]
                part += np.bincount(positions * len(tinted) + kinds, None, part.size).reshape(
                    part.shape
                )
        merits = (np.sqrt(c / np.maximum(c.sum(axis=0), 1)).sum(axis=1) for c in counts)
        # Of equally good planes, the middle one.
        best = (np.flatnonzero(merit == merit.max()) for merit in merits)
        return [int(planes[len(planes) // 2]) for planes in best]

    def _panel(self, title: str, place: tuple[int, ...], axis: int | None, index: int) -> _Panel:
        """Sample the plane at `index` along `axis`, or else a flat image."""
        positions = []
        for i, (n, length) in enumerate(zip(self._shape, self.spacing, strict=True)):
            side = max(1, round(n * length / self._scale))
            positions.append(np.array([index]) if i == axis else nearest_positions(n, side))

        def sample(read: Callable[[Window], Array]) -> Array:
            values = _sample(read, self._shape, positions)
            return values if axis is None else values.squeeze(axis)

        labels = sample(lambda window: self.labels[(*place, *window)])
        ids = None if self.ids is None else sample(lambda window: self.ids[(*place, *window)])
        pixels = np.atleast_3d(sample(partial(self.read, place)))
        return _Panel(title, pixels, class_numbers(labels, list(self.names)), ids)

    @cached_property
    def _table(self) -> Array:
        """The colour and opacity of each class, by its position."""
        table = class_colors(list(self.names), self.colors)
        table[[number in self.background for number in self.names]] = 0
        return table

    def _paint(self, panel: _Panel, picture: Array, is_composite: bool = False) -> Array:
        colors = dict(enumerate(self._table))
        tint = partial(overlay, classes=range(len(colors)), colors=colors)
        if panel.ids is not None:
            picture = tint(picture, np.where(panel.ids > 0, panel.codes, -1), alpha=_LIGHT_TINT)
            picture[find_boundaries(panel.ids, mode="inner")] = _OUTLINE_COLOR
        elif is_composite:
            # A strong tint would mix with the channels' colours, so outlines tell the classes.
            rims = np.where(find_boundaries(panel.codes), panel.codes, -1)
            picture = tint(tint(picture, panel.codes, alpha=_LIGHT_TINT), rims, alpha=1)
        else:
            picture = tint(picture, panel.codes, alpha=_STRONG_TINT)
        picture[panel.codes < 0] = 0
        return picture

    def _legend(self, panels: list[_Panel]) -> list[_Entry]:
        """List the classes that are in view."""
        counts = sum(np.bincount(p.codes.ravel() + 1, None, len(self.names) + 1) for p in panels)
        has_gaps, *is_shown = np.asarray(counts) > 0
        entries = [
            _Entry(plain(name), tuple(np.rint(255 * rgba[:3]).astype(int).tolist()))
            if rgba[3]
            else _Entry(f"{plain(name)} (not tinted)")
            for name, rgba, shown in zip(self.names.values(), self._table, is_shown, strict=True)
            if shown
        ]
        if (n_more := len(entries) - _MOST_ENTRIES) > 0:
            entries[_MOST_ENTRIES:] = [_Entry(f"and {n_more} more", outline=None)]
        if self.ids is not None:
            entries.append(_Entry("outline", "dimgray", _OUTLINE_COLOR))
        return entries + [_Entry("no data", "black")] * bool(has_gaps)


def _sample(read: Callable[[Window], Array], shape: Shape, positions: list[Array]) -> Array:
    """Return the values at some sorted positions along each axis, reading one tile at a time."""
    sample = None
    for tile in tiles(shape, _PIXELS_PER_READ):
        pairs = zip(positions, tile, strict=True)
        target = tuple(slice(*np.searchsorted(p, [span.start, span.stop])) for p, span in pairs)
        wanted = [p[span] for p, span in zip(positions, target, strict=True)]
        if not all(map(len, wanted)):
            continue
        values = np.asarray(read(tuple(slice(int(p[0]), int(p[-1]) + 1) for p in wanted)))
        for axis, p in enumerate(wanted):
            if (np.diff(p) != 1).any():
                values = values.take(p - p[0], axis)
        if sample is None:
            sample = np.empty((*map(len, positions), *values.shape[len(shape) :]), values.dtype)
        sample[target] = values
    assert sample is not None
    return sample


def _sample_pixels(panel: _Panel, step: int) -> Array:
    """Return some of the pixels that have data: (n, n_channels)."""
    rows: Array = panel.pixels.reshape(panel.codes.size, -1)[::step]
    return rows.compress(panel.codes.ravel()[::step] >= 0, axis=0)


def _mixture(n_channels: int, header: Header) -> dict[str, list[int]]:
    """Return the channels that each colour shows, or nothing for a grey or a colour image."""
    names = [name.lower() for name in header.channel_names]
    if len(names) == n_channels and {"red", "green", "blue"} <= set(names) and not header.is_rgb:
        return {color: [names.index(color)] for color in ("red", "green", "blue")}
    may_have_alpha = header.is_rgb or not header.has_channels
    if n_channels in (1, 3) or (n_channels == 4 and may_have_alpha):
        return {}
    if n_channels == 2:
        return {"green": [0], "magenta": [1]}
    # Bands and stains are usually stored by rising wavelength.
    blue, green, red = (part.tolist() for part in np.array_split(np.arange(n_channels), 3))
    return {"red": red, "green": green, "blue": blue}


def _composite(pixels: Array, sample: Array, mixture: dict[str, list[int]]) -> Array:
    if not mixture:
        if pixels.dtype == np.uint8 and 0 < (most := sample[:, :3].max(initial=0)) < 128:
            # In a dim image, objects that were missed would not show.
            pixels = np.minimum(pixels, most) * np.uint8(255 // most)
        return to_rgb(pixels, sample)
    picture = np.zeros((*pixels.shape[:2], 3), np.uint8)
    for color, channels in mixture.items():
        # Constant channels would make the whole picture one colour.
        if len(sample) and (sample[:, channels] != sample[0, channels]).any():
            grey = to_grey(pixels[..., channels], sample[:, channels])
            picture[..., _PRIMARIES[color]] = grey[..., None]
    return picture


def _describe(mixture: dict[str, list[int]], names: Sequence[str]) -> list[_Entry]:
    """Say which channels each colour shows."""
    entries = []
    for color, channels in mixture.items():
        ends = dict.fromkeys((channels[0], channels[-1]))
        text = " to ".join(plain(names[i]) if i < len(names) else str(i) for i in ends)
        entries.append(_Entry(f"{color}: channel{'s' * (len(ends) > 1)} {text}", outline=None))
    return entries


def _compose(
    pictures: list[Array], titles: list[str], entries: list[_Entry], scale: float, unit: str
) -> Image.Image:
    """Put the pictures in rows, and a scale bar and the legend below them."""
    widths = [picture.shape[1] for picture in pictures[:_N_COLUMNS]]
    em = max(12, sum(widths) // 80)
    font, line = _font(em), round(1.6 * em)
    for i, title in enumerate(titles):
        widths[i % _N_COLUMNS] = max(widths[i % _N_COLUMNS], math.ceil(font.getlength(title)))
    lefts = np.cumsum([0, *(width + em for width in widths)]).tolist()
    header = line if titles[0] else 0
    pitch = header + max(len(picture) for picture in pictures)
    corners = [(lefts[i % _N_COLUMNS], i // _N_COLUMNS * pitch) for i in range(len(pictures))]

    length = _round_length(scale * max(picture.shape[1] for picture in pictures) / 3)
    bar, label = max(1, round(length / scale)), f"{length:,.12g} {plain(unit)}"
    sizes = [font.getlength(e.text) + (line if e.outline else 0) + em for e in entries]
    width = math.ceil(max(lefts[-1] - em, bar + font.getlength(label) + 2 * em, *sizes))
    top = corners[-1][1] + pitch + em // 2
    x, y, starts = 0.0, top + line, []
    for size in sizes:
        x, y = (x, y) if x + size <= width else (0, y + line)
        starts.append((round(x) + em // 2, y))
        x += size

    sheet = Image.new("RGB", (width, y + line + em // 4), "white")
    pen = ImageDraw.Draw(sheet)
    write = partial(pen.text, fill="black", font=font)
    for picture, title, (x, y) in zip(pictures, titles, corners, strict=True):
        write((x, y + em // 4), title)
        sheet.paste(Image.fromarray(picture), (x, y + header))
    pen.rectangle((em // 2, top + em // 3, em // 2 + bar - 1, top + 2 * em // 3), "black")
    write((em + bar, top), label)
    for entry, (x, y) in zip(entries, starts, strict=True):
        if entry.outline:
            pen.rectangle((x, y, x + em, y + em), entry.fill, entry.outline, max(1, em // 8))
        write((x + line * bool(entry.outline), y), entry.text)
    return sheet


def _round_length(most: float) -> float:
    """Return the greatest of 1, 2 or 5 times a power of ten that is no greater."""
    power = 10.0 ** math.floor(math.log10(most))
    return max((k * power for k in (2, 5) if k * power <= most), default=power)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's font, which unlike Pillow's has letters such as µ."""
    package = find_spec("matplotlib")  # importing it takes longer than a small prediction
    font = Path(getattr(package, "origin", "")).parent / "mpl-data" / _FONT
    if not font.exists():  # some Linux distributions keep its data elsewhere
        from matplotlib import get_data_path

        font = Path(get_data_path(), _FONT)
    return ImageFont.truetype(str(font), size)

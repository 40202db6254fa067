"""Where a part of an image lies, so that its features can equal those of the whole."""

from dataclasses import dataclass
from typing import Any

from sklearn_sspn._utils import Array, Shape, Window


@dataclass(frozen=True)
class Frame:
    """The part of an image of the spatial shape `whole` that is read, with its margin.

    Attributes
    ----------
    outer : tuple of slice
        The pixels to read, in the whole image.
    inner : tuple of slice
        Those among them whose features are wanted, counted from the start of `outer`.
    summary : array-like or None
        What `Extractor.summarise` gave for the whole image. Only a slice of it is read.
    coarse : tuple or None
        Likewise the grid that a pixel model's coarse pass gave, and its totals.
    """

    whole: Shape
    outer: Window
    inner: Window
    summary: Any = None
    coarse: tuple[Any, Array | None] | None = None

    @classmethod
    def around(
        cls, window: Window, whole: Shape, margin: Shape, multiple: Shape, summary: Any = None
    ) -> "Frame":
        """Add at least `margin` to `window`, so that it starts at a `multiple` along each axis."""
        outer = tuple(
            slice(max(span.start - m, 0) // n * n, min(span.stop + m, length))
            for span, length, m, n in zip(window, whole, margin, multiple, strict=True)
        )
        return cls(whole, outer, shifted(window, [-span.start for span in outer]), summary)

    @classmethod
    def of_all(cls, shape: Shape) -> "Frame":
        """Return the frame of an image that is read whole."""
        window = tuple(slice(0, length) for length in shape)
        return cls(shape, window, window)

    @property
    def origin(self) -> Shape:
        """The first pixel that is read."""
        return tuple(span.start for span in self.outer)


def shifted(window: Window, offsets: Any) -> Window:
    """Return a window that is moved along each axis."""
    return tuple(slice(s.start + n, s.stop + n) for s, n in zip(window, offsets, strict=True))

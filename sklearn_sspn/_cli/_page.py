"""An HTML page that needs no other file. It is built as a tree, so that all text stays text."""

import base64
import io
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from matplotlib.figure import Figure

from sklearn_sspn._utils import atomic_write, printable

_START = '<!DOCTYPE html>\n<html lang="en" data-generator="sspn review">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { margin: 1.5rem 0 0; font-size: 1rem }
pre { background: #f4f5f7; padding: .75rem; overflow-x: auto; font-size: .85rem }
img { display: block; max-width: 100% }
summary { cursor: pointer }
"""
_DPI = 110


def is_page(path: Path) -> bool:
    """Tell whether a file is a page that was written here."""
    with open(path, "rb") as file:
        return file.read(len(_START)) == _START.encode()


def new_figure(width: float, height: float) -> Figure:
    """Return a figure of this size in inches, which needs no screen."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    return FigureCanvasAgg(Figure((width, height), _DPI, layout="constrained")).figure


class Page:
    """Headings, paragraphs, tables and pictures, in the order in which they are added."""

    def __init__(self, title: str) -> None:
        self._head, self._body = Element("head"), Element("body")
        for attributes in (
            {"charset": "utf-8"},
            {"name": "viewport", "content": "width=device-width"},
            {"http-equiv": "Content-Security-Policy", "content": _POLICY},
        ):
            SubElement(self._head, "meta", attributes)
        SubElement(self._head, "title").text = printable(title)
        SubElement(self._head, "style").text = _STYLE
        self.add("h1", title)

    def add(self, tag: str, text: str) -> None:
        """Add an element with some text."""
        SubElement(self._body, tag).text = "\n".join(map(printable, text.split("\n")))

    def add_folded(self, title: str, text: str) -> None:
        """Add a table that shows when its title is clicked."""
        details = SubElement(self._body, "details")
        SubElement(details, "summary").text = title
        SubElement(details, "pre").text = text

    def add_picture(self, figure: Figure, description: str) -> None:
        """Add a figure as a PNG."""
        figure.savefig(stream := io.BytesIO(), format="png", dpi=_DPI, bbox_inches="tight")
        source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
        SubElement(self._body, "img", src=source, alt=printable(description))

    def write(self, path: Path) -> None:
        """Write the page, whole or not at all."""
        parts = (tostring(part, "unicode", method="html") for part in (self._head, self._body))
        with atomic_write(path) as temporary:
            temporary.write_bytes("\n".join([_START, *parts, "</html>\n"]).encode())

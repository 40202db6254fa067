"""Users' names as text that matplotlib draws as it is."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
FONT_SIZE = 9
LINE = 12  # the height of a line, in points
_MAX_LENGTH = 28


def plain(name: object, limit: int = _MAX_LENGTH) -> str:
    """Return a name on one short line. Its end stays, since similar names often differ there."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    tail = limit // 3
    return text if len(text) <= limit else f"{text[: limit - tail - 1]}…{text[-tail:]}"


@lru_cache(maxsize=4096)
def text_width(text: str, weight: str = "normal") -> float:
    """Return the width in points of one line of a diagram."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=FONT_SIZE, weight=weight)
    # Hinting widens small text a little.
    return 1.06 * float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def wrap(words: Sequence[str], width: float, weight: str = "normal") -> list[str]:
    """Join words into lines that are no wider than `width`, unless one word is."""
    lines = [words[0]]
    for word in words[1:]:
        if text_width(f"{lines[-1]} {word}", weight) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines

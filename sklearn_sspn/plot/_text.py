"""Users' names as text that matplotlib draws as it is."""

from typing import Any

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_LENGTH = 28


def plain(name: object, limit: int = _MAX_LENGTH) -> str:
    """Return a name on one short line. Its end stays, since similar names often differ there."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    tail = limit // 3
    return text if len(text) <= limit else f"{text[: limit - tail - 1]}…{text[-tail:]}"

"""From a file's bytes to text. This is the only place where that happens."""

import webencodings


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that a byte order mark declares. The mark is dropped.

    Anything else raises UnicodeDecodeError, to which the caller adds the name of the file.
    """
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text

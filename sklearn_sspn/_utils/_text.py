"""From a file's bytes to text."""

import codecs


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or UTF-16 that starts with its byte order mark. The mark is dropped."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8").removeprefix("\ufeff")

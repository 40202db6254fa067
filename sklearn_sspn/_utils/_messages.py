"""Keep error messages short, however many things they are about."""

from collections.abc import Iterable


def listing(items: Iterable[object], separator: str = ", ", limit: int = 10) -> str:
    """Join the first few items, and count the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)

"""Temporary alias."""

from sklearn_sspn._formats import UNKNOWN, Header

__all__ = ["UNKNOWN", "Header"]

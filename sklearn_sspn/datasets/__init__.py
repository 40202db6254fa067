"""Labelled images to try the models on."""

from ._scenes import make_scenes

__all__ = ["make_scenes"]

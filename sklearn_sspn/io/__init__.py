"""Images and masks in files and folders."""

from sklearn_sspn._imagefile import read_image
from sklearn_sspn.io._folder import load_folder, load_images
from sklearn_sspn.io._format import MaskFormat

__all__ = ["MaskFormat", "load_folder", "load_images", "read_image"]

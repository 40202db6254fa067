"""Images, masks and models in files and folders."""

from sklearn_sspn._formats import read_image
from sklearn_sspn.io._folder import load_folder, load_images
from sklearn_sspn.io._format import MaskFormat
from sklearn_sspn.io._model import load_model, save_model

__all__ = ["MaskFormat", "load_folder", "load_images", "load_model", "read_image", "save_model"]

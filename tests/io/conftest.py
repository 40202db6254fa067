import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def save(tmp_path):
    """Save an array as a picture under tmp_path; by default, a black 4x6 one."""

    def save(name, array=None, palette=None, orientation=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        array = np.zeros((4, 6), np.uint8) if array is None else np.asarray(array)
        image = Image.fromarray(array.astype(np.uint8) if array.dtype == int else array)
        if palette is not None:
            image.putpalette(np.ravel(palette).tolist())
        if orientation is not None:
            options["exif"] = Image.Exif()
            options["exif"][274] = orientation
        image.save(path, **options)
        return path

    return save

"""Apply a model to many files: predict them into a folder of results, or score them.

Nothing here prints. Notes and the errors of single files go to the callbacks of a `FileRunner`.

Every file appears whole or not at all. A batch that is run again treats each case as follows.

The results are finished
    The image is skipped.

A result is missing, or the image's contents have changed
    The image is predicted again.

The folder holds results of another model file or other parsing options
    An error, before any work. ``--overwrite`` replaces them.

A result was edited, or belongs to another image of the same name
    It is named and left alone. ``--overwrite`` replaces it.

A file that ``sspn`` did not write is in the way
    It is named and never replaced.

An image is damaged, has other channels, or needs an extra
    It is named, and the rest are finished.

A result would land on an input, even through a link, or two images would share one
    An error, before any work.

Another ``sspn predict`` is at work in the folder
    An error, unless it has the same model and parsing options.

A result's name would be longer than 255 bytes
    It is shortened.

The output folder lies in an input folder
    Results are not taken for images. It cannot be the input folder itself.
"""

from typing import TYPE_CHECKING

from sklearn_sspn._batch._runner import Compiling, FileRunner, error_text, note_compiling

if TYPE_CHECKING:
    from sklearn_sspn._batch._folder import FileOutcome, describe_background, predict_folder
    from sklearn_sspn._batch._model import FileModel, SavedModel
    from sklearn_sspn._batch._prediction import PredictOptions
    from sklearn_sspn._batch._scoring import FolderScores, score_classes, score_objects
else:
    import lazy_loader

    # Every command needs the runner, but not every one needs scikit-learn.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "_folder": ["FileOutcome", "describe_background", "predict_folder"],
            "_model": ["FileModel", "SavedModel"],
            "_prediction": ["PredictOptions"],
            "_scoring": ["FolderScores", "score_classes", "score_objects"],
        },
    )

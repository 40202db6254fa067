"""Apply a model to many files: predict them into a folder of results, or score them.

Nothing here prints. Notes and the errors of single files go to the callbacks of a `FileRunner`.
"""

from sklearn_sspn._batch._folder import FileOutcome, describe_background, predict_folder
from sklearn_sspn._batch._model import FileModel, SavedModel
from sklearn_sspn._batch._prediction import PredictOptions
from sklearn_sspn._batch._runner import Compiling, FileRunner, error_text, note_compiling
from sklearn_sspn._batch._scoring import FolderScores, score_classes, score_objects

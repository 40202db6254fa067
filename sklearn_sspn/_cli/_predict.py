"""``sspn predict``."""

from argparse import Namespace
from collections import Counter
from dataclasses import fields
from typing import Any

from sklearn_sspn._batch import FileOutcome, PredictOptions, predict_folder
from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import saved_model


def predict(options: Namespace) -> int:
    """Write the results of every image that does not have them yet."""
    flags: dict[str, Any] = vars(options) | {"overlays": not options.no_overlays}
    wanted = PredictOptions(**{field.name: flags[field.name] for field in fields(PredictOptions)})
    outcomes = predict_folder(
        saved_model(options), options.images, options.output, wanted, console.runner(options)
    )
    tally = Counter(outcomes.values())
    counts = ", ".join(f"{tally[kind]} {kind.value}" for kind in FileOutcome if tally[kind])
    console.note(f"{len(outcomes)} image(s): {counts}. Results are in {options.output}.")
    return int(tally[FileOutcome.FAILED] > 0)

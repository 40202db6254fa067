"""``sspn score`` on masks with one id per object."""

import json
from argparse import Namespace
from typing import Any

import numpy as np

from sklearn_sspn._cli import _console as console
from sklearn_sspn._cli._inputs import load_labelled
from sklearn_sspn._cli._model import Model, each_file
from sklearn_sspn._cli._objects import Finder
from sklearn_sspn._data import IGNORED, header_of, masked
from sklearn_sspn._objects import Comparison, ObjectMasks, ObjectScores, number_objects
from sklearn_sspn._utils import table

_TITLES = {
    "object_f1": "object F1 at IoU 0.5",
    "object_f1_75": "object F1 at IoU 0.75",
    "panoptic_quality": "panoptic quality",
    "object_count_error": "mean count error",
    "n_true": "true objects",
    "n_predicted": "predicted objects",
}


def score_objects(model: Model, options: Namespace) -> int:
    """Print how well a model's objects match the true ones."""
    finder = Finder.of(model, options)
    data = load_labelled(options, model.mask_format, instances=True, frames=False)
    paths = [str(path) for path in data.images.paths]
    shared = finder, ObjectMasks.survey(data.masks, IGNORED).is_binary
    jobs = ((name, data.images[i : i + 1], data.masks[i : i + 1]) for i, name in enumerate(paths))
    found = list(each_file(_compare, shared, jobs, len(paths), "Scoring", options))
    comparisons = [frame for frames in found if frames for frame in frames]
    if not comparisons:
        raise ValueError("There is nothing to score: no usable image has a labelled pixel.")
    scores = ObjectScores(comparisons, np.ones(len(comparisons)))
    shares = scores.f1(), scores.f1(0.75), scores.panoptic_quality(), scores.count_error()
    values = dict(zip(_TITLES, [*shares, *scores.numbers().sum(axis=1).tolist()], strict=True))
    n_failed = found.count(None)
    if options.json:
        print(json.dumps({"n_images": len(paths) - n_failed} | values, indent=2))
    else:
        rows = [
            [_TITLES[key], f"{value:,}" if isinstance(value, int) else f"{value:.1%}"]
            for key, value in values.items()
        ]
        print(table([[f"{len(paths) - n_failed} image(s)", ""], *rows]))
    if n_failed:
        console.error(f"The scores leave out {n_failed} of the {len(paths)} images.")
    return int(n_failed > 0)


def _compare(shared: tuple[Finder, bool], name: str, images: Any, masks: Any) -> list[Comparison]:
    """Compare each frame that has labels."""
    (finder, is_binary), image, mask, header = shared, images[0], masks[0], header_of(images, 0)
    outer, comparisons = () if header is None else finder.model.frame_shape(header), []
    for place in np.ndindex(outer):
        ids = finder.ids(finder.model.run(image[place], name, "parse", header))
        if mask.shape != outer + ids.shape:
            raise ValueError(
                f"its mask has shape {mask.shape}, but its prediction has shape "
                f"{outer + ids.shape}. Transpose or resize the mask to match."
            )
        labelled = masked(mask[place], ~np.ma.getmaskarray(ids))
        truth, _ = number_objects(labelled, IGNORED, is_binary, name)
        if truth.max() >= 0:
            comparisons.append(Comparison.of(truth, np.asarray(ids)))
    return comparisons

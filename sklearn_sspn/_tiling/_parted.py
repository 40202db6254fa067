"""The windows of a model that parts touching objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn_sspn._data import NpyFile, naming
from sklearn_sspn._prediction import ObjectPredictor
from sklearn_sspn._tiling._linking import Linker, Objects
from sklearn_sspn._tiling._plan import within
from sklearn_sspn._tiling._scene import Job, Passes, Scene
from sklearn_sspn._utils import Array, Window, padded
from sklearn_sspn.inference._internal import Codes

# Two windows may disagree by chance on this share of a typical object.
_SLIVER = 0.1


def part(
    passes: Passes, windows: list[Window], codes: Codes, leaves: NpyFile, folder: Path
) -> Objects:
    """Parse some windows, leave each pixel's code in `leaves`, and return the objects."""
    plan, predictor = passes.scene.plan, passes.scene.predictor
    assert isinstance(predictor, ObjectPredictor)
    linker = Linker(folder, plan.shape, _SLIVER * predictor.typical_pixels)
    for window, found in zip(windows, passes.map(_parse, windows, "Parsing"), strict=True):
        paths, leaf, outer, ids = found
        leaves[window] = codes.translate(paths, leaf)
        linker.add(window, outer, ids)
    return linker.objects()


def _parse(scene: Scene, job: Job) -> tuple[Sequence[Any], Array, Window, Array]:
    """Return a window's leaves, and its objects as far around it as they can be trusted."""
    plan, predictor, parsed = scene.plan, scene.predictor, scene.plan.parsed(job.window)
    assert isinstance(predictor, ObjectPredictor)
    costs, channels, valid = scene.problem(job, parsed)
    with naming(scene.name):
        parse = predictor.parse_costs(costs, channels, valid, scene.survey.beta)
    paths, leaf = Codes.of_parse(parse)
    outer = padded(job.window, plan.overlap // 2, plan.shape)[0]
    ids = parse.instances[within(outer, parsed)].copy()
    return paths, leaf[within(job.window, parsed)].copy(), outer, ids

"""Segment an image window by window: the passes, in their order."""

import math
import tempfile
from collections.abc import Set
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._data import NpyFile
from sklearn_sspn._prediction import ObjectPredictor, Predictor
from sklearn_sspn._tiling._parted import part
from sklearn_sspn._tiling._plan import Plan
from sklearn_sspn._tiling._result import Stitched
from sklearn_sspn._tiling._scene import Job, Passes, Scene
from sklearn_sspn._tiling._seams import stitch
from sklearn_sspn._tiling._source import Source
from sklearn_sspn._tiling._survey import survey
from sklearn_sspn._utils import Array, Shape, Workers
from sklearn_sspn.inference._internal import Codes, ProductionStatistics


def segment(
    predictor: Predictor, source: Source, plan: Plan, workers: Workers, folder: Path
) -> Stitched:
    """Return the parse of an image. It lies in `folder`, with what the passes leave there."""
    found = survey(predictor.image_model, source, plan, workers)
    passes = Passes(Scene(predictor, source.name, plan, found), source, workers, folder)
    windows = [window for window, count in zip(plan.windows, found.counts, strict=True) if count]
    if plan.reach.has_choice and windows and not plan.is_whole:
        evidence = reduce(
            ProductionStatistics.joined, passes.map(_weigh, windows, "Choosing productions")
        )
        plan = replace(plan, reach=plan.reach.chosen(evidence))
    predictor = replace(predictor, grammar=plan.reach.grammar)
    passes.scene = replace(passes.scene, predictor=predictor, plan=plan)
    codes = Codes(plan.reach)
    leaves = NpyFile.create(folder / "leaves.npy", plan.shape, codes.dtype)
    result = Stitched(leaves, codes, plan.windows, sum(found.counts) < math.prod(plan.shape))
    if isinstance(predictor, ObjectPredictor):
        return replace(result, parted=part(passes, windows, codes, leaves, folder))
    stitch(passes, windows, codes, leaves)
    return result


def _weigh(scene: Scene, job: Job) -> ProductionStatistics:
    costs, channels, valid = scene.problem(job, job.window)
    contrast = scene.predictor.image_model.contrast.measure(channels, valid, scene.survey.beta)
    return scene.plan.reach.evidence(costs, contrast, valid)


def predict_into(
    predictor: Predictor,
    image: Any,
    out: Any,
    workers: Workers,
    *,
    instances: Any,
    ignore_label: Any,
    window: Any,
    relax: bool,
) -> None:
    """Do as ``SSPNSegmenter.predict_into``. Nothing is written until the parse is complete."""
    spec = predictor.image_model.spec
    source = Source.of(image, spec.n_spatial, spec.channel_axis)
    _check_target(out, "out", source.shape)
    void = _void_label(np.dtype(out.dtype), predictor.classes, ignore_label)
    plan = Plan.make(predictor, source.shape, window, relax)
    if instances is not None:
        _check_ids(instances, "instances", source.shape)
    with tempfile.TemporaryDirectory(prefix="sspn-") as folder:
        result = segment(predictor, source, plan, workers, Path(folder))
        if void is None and result.has_gaps:
            raise ValueError(
                f"{source.name} has pixels without data, and out, which is {out.dtype}, has no "
                "value left for them. Give an array of a wider type."
            )
        if instances is not None:
            _write_ids(result, instances, Path(folder))
        filler = predictor.classes[0] if void is None else void
        labels = result.labels(predictor.classes, filler, out.dtype)
        is_masked = np.ma.isMaskedArray(out)
        for own in plan.windows:
            values = labels[own]
            out[own] = np.ma.array(values, mask=result.leaves[own] == 0) if is_masked else values


def objects_into(
    predictor: Predictor, image: Any, out: Any, workers: Workers, *, window: Any, relax: bool
) -> None:
    """Do as ``SSPNInstanceSegmenter.predict_into``."""
    spec = predictor.image_model.spec
    source = Source.of(image, spec.n_spatial, spec.channel_axis)
    _check_ids(out, "out", source.shape)
    plan = Plan.make(predictor, source.shape, window, relax)
    with tempfile.TemporaryDirectory(prefix="sspn-") as folder:
        _write_ids(segment(predictor, source, plan, workers, Path(folder)), out, Path(folder))


def _write_ids(result: Stitched, target: Any, folder: Path) -> None:
    objects = result.instances(folder)
    if (count := len(objects.starts)) > np.iinfo(target.dtype).max:
        raise ValueError(
            f"There are {count:,} instances, which {target.dtype} cannot number. Give an array of "
            "np.uint32."
        )
    for window in result.windows:
        target[window] = objects.read(window).astype(target.dtype)


def _check_ids(target: Any, name: str, shape: Shape) -> None:
    _check_target(target, name, shape)
    if np.dtype(target.dtype).kind not in "iu":
        raise ValueError(f"{name} is {target.dtype}. Give an array of np.uint32.")


def _check_target(target: Any, name: str, shape: Shape) -> None:
    if not all(hasattr(target, part) for part in ("shape", "dtype", "__setitem__")):
        raise TypeError(
            f"{name} must be an array to write into; got {type(target).__name__}. Make one with "
            "numpy.lib.format.open_memmap or zarr.create_array, or let sspn predict write a TIFF."
        )
    if tuple(target.shape) != shape:
        raise ValueError(
            f"{name} has shape {tuple(target.shape)}. Give it the image's spatial shape, {shape}."
        )
    is_locked = isinstance(target, np.ndarray) and not target.flags.writeable
    if is_locked or getattr(target, "read_only", False):
        raise ValueError(f"{name} is read-only. Open it for writing.")


def _void_label(dtype: np.dtype[Any], classes: Array, ignore_label: Any) -> Any:
    """Return what marks no data in an array of labels, or None if no value is free."""

    def fits(label: Any) -> bool:
        try:
            return bool(np.array([label], dtype).item() == label)
        except (ValueError, TypeError, OverflowError):
            return False

    if not all(map(fits, known := classes.tolist())):
        raise ValueError(
            f"out is {dtype}, which cannot hold the labels {known}. Give an array of the type of "
            f"classes_, {classes.dtype}."
        )
    listed = list(ignore_label) if isinstance(ignore_label, Set) else ignore_label
    spare = [np.iinfo(dtype).max] if dtype.kind in "iu" else [-1, ""]
    marks = [*np.array(listed, object).ravel().tolist(), *spare]
    return next((m for m in marks if m is not None and m not in known and fits(m)), None)

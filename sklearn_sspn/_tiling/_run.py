"""Segment an image window by window: the passes, in their order."""

import math
from collections.abc import Set
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats import NpyFile
from sklearn_sspn._prediction import ObjectPredictor, Predictor
from sklearn_sspn._tiling._passes import Passes, TiledImage, WindowJob, survey
from sklearn_sspn._tiling._stitching import Stitched, stitch, stitch_objects
from sklearn_sspn._tiling._windows import SlicedImage, Tiling
from sklearn_sspn._utils import Array, Shape, Workers, scratch_folder
from sklearn_sspn.inference._internal import LeafCodes, ProductionStatistics


def segment(
    predictor: Predictor, source: SlicedImage, tiling: Tiling, workers: Workers, folder: Path
) -> Stitched:
    """Return the parse of an image. It lies in `folder`, with what the passes leave there."""
    overview = survey(predictor.image_model, source, tiling, workers)
    passes = Passes(TiledImage(predictor, source.name, tiling, overview), source, workers, folder)
    windows = [
        window for window, count in zip(tiling.windows, overview.counts, strict=True) if count
    ]
    chooses = tiling.grammar.has_choice and not tiling.grammar.gives_way
    if chooses and windows and not tiling.is_whole:
        statistics = reduce(
            ProductionStatistics.joined,
            passes.map(_production_statistics, windows, "Choosing productions"),
        )
        tiling = replace(tiling, grammar=tiling.grammar.chosen(statistics))
    predictor = replace(predictor, grammar=tiling.grammar.grammar)
    passes.tiled = replace(passes.tiled, predictor=predictor, tiling=tiling)
    codes = LeafCodes(tiling.grammar)
    leaves = NpyFile.create(folder / "leaves.npy", tiling.shape, codes.dtype)
    result = Stitched(leaves, codes, tiling.windows, sum(overview.counts) < math.prod(tiling.shape))
    if isinstance(predictor, ObjectPredictor):
        return replace(result, objects=stitch_objects(passes, windows, codes, leaves, folder))
    stitch(passes, windows, codes, leaves)
    return result


def _production_statistics(tiled: TiledImage, job: WindowJob) -> ProductionStatistics:
    costs, channels, valid = tiled.problem(job, job.window)
    contrast = tiled.predictor.image_model.contrast.measure(channels, valid, tiled.survey.beta)
    return tiled.tiling.grammar.statistics(costs, contrast, valid)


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
    source = SlicedImage.of(image, spec.n_spatial, spec.channel_axis)
    _check_target(out, "out", source.shape)
    void = _void_label(np.dtype(out.dtype), predictor.classes, ignore_label)
    tiling = Tiling.make(predictor, source.shape, window, relax)
    if instances is not None:
        _check_ids(instances, "instances", source.shape)
    with scratch_folder() as folder:
        result = segment(predictor, source, tiling, workers, folder)
        if void is None and result.has_gaps:
            raise ValueError(
                f"{source.name} has pixels without data, and out, which is {out.dtype}, has no "
                "value left for them. Give an array of a wider type."
            )
        if instances is not None:
            _write_ids(result, instances, folder)
        filler = predictor.classes[0] if void is None else void
        labels = result.labels(predictor.classes, filler, out.dtype)
        is_masked = np.ma.isMaskedArray(out)
        for tile in tiling.windows:
            values = labels[tile]
            out[tile] = np.ma.array(values, mask=result.leaves[tile] == 0) if is_masked else values


def objects_into(
    predictor: Predictor, image: Any, out: Any, workers: Workers, *, window: Any, relax: bool
) -> None:
    """Do as ``SSPNInstanceSegmenter.predict_into``."""
    spec = predictor.image_model.spec
    source = SlicedImage.of(image, spec.n_spatial, spec.channel_axis)
    _check_ids(out, "out", source.shape)
    tiling = Tiling.make(predictor, source.shape, window, relax)
    with scratch_folder() as folder:
        _write_ids(segment(predictor, source, tiling, workers, folder), out, folder)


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

"""Measure prediction by windows: its agreement with the whole image, and its peak memory.

Usage: python -m benchmarks.windows --data DIR --work DIR [--parts NAME ...] [--megapixels N ...]

The large images are made by mirroring a real one. `--work` keeps the fitted models, and for a
while a few gigabytes of images and results.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import zarr
from distributed import Client, LocalCluster
from joblib import parallel_config
from PIL import Image

from benchmarks import tasks
from benchmarks.scale import in_new_process
from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._cli import main as sspn
from sklearn_sspn.io import load_model, save_model

# A pixel this near to a seam is counted as at it.
NEAR = 4


def picture_set(data: Path) -> tuple[list, list, np.ndarray]:
    split = tasks.aerial(data)[0]
    return split.X_train, split.y_train, split.X_test[0]


def volume_set(data: Path) -> tuple[list, list, np.ndarray]:
    # The voxels are taken as cubes, which need the widest margins.
    image, labels = (tifffile.imread(data / "em" / f"{name}.tif") for name in ("image", "labels"))
    labels = np.digitize(labels, [129, 160, 192, 224])
    quarters = [np.s_[:, top : top + 128, :128] for top in (0, 128, 256)]
    return [image[own] for own in quarters], [labels[own] for own in quarters], image[:, :, 128:]


SETS = {"picture": picture_set, "volume": volume_set}


def prepare(kind: str, grammar: str, data: Path, work: Path) -> tuple[Path, np.ndarray]:
    """Return the file of a fitted model, and an image that it has not seen."""
    X, y, image = SETS[kind](data)
    if not (path := work / f"{kind} {grammar}.sspn").exists():
        save_model(SSPNSegmenter(grammar, random_state=0).fit(X, y), path)
    return path, image


def mirrored(image: np.ndarray, *spans: range) -> np.ndarray:
    """Return part of the endless image that mirrors on all sides would show."""
    for axis, span in enumerate(spans):
        phases = np.array(span) % (2 * image.shape[axis])
        image = image.take(np.minimum(phases, 2 * image.shape[axis] - 1 - phases), axis)
    return image


def compare(found: np.ndarray, whole: np.ndarray, window: int) -> str:
    """Compare all pixels, those at the seams, and how many outlines run along the seams."""
    is_near, outlines = np.zeros(whole.shape, bool), np.zeros(2, int)
    for axis, length in enumerate(whole.shape):
        for seam in range(window, length, window):
            np.moveaxis(is_near, axis, 0)[seam - NEAR : seam + NEAR] = True
            outlines += [
                (a.take(seam - 1, axis) != a.take(seam, axis)).sum() for a in (found, whole)
            ]
    same = found == whole
    return (
        f"{same.mean():.3%} of the pixels agree, and {same[is_near].mean():.3%} at the seams; "
        f"{outlines[0]:,} pairs of neighbours differ across the seams, against {outlines[1]:,}"
    )


def agreement(kind: str, model_file: Path, image: np.ndarray, arguments) -> None:
    shape, window = ((2000, 3000), 1024) if kind == "picture" else ((96, 384, 384), 128)
    model, image = load_model(model_file), mirrored(image, *map(range, shape))
    # Code is loaded at its first use, which is not to count for either.
    small = image[(slice(40),) * len(shape)]
    model.predict_into(small, np.empty_like(model.predict([small])[0]), window=32, relax=True)
    start = time.process_time()
    whole = model.predict([image])[0]
    middle = time.process_time()
    found = model.predict_into(image, np.empty_like(whole), window=window, relax=True)
    ratio = (time.process_time() - middle) / (middle - start)
    print(f"{kind} of {shape}, windows of {window}: {compare(found, whole, window)}")
    print(f"  They take {ratio:.2f} times the whole's {middle - start:.1f} s of CPU. The grammar:")
    print(model.grammar_, flush=True)


def dask(kind: str, model_file: Path, image: np.ndarray, arguments) -> None:
    shape, window = ((1000, 1500), 512) if kind == "picture" else ((40, 128, 400), 128)
    model, image = load_model(model_file), mirrored(image, *map(range, shape))
    alone = model.predict_into(image, np.empty(shape, np.uint8), window=window, relax=True)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster), parallel_config("dask"):
        spread = model.predict_into(image, np.empty_like(alone), window=window, relax=True)
    print(f"{kind} on two Dask workers: {(spread != alone).sum()} pixels differ", flush=True)


def write_picture(image: np.ndarray, n_pixels: float, folder: Path) -> Path:
    side, path = round(n_pixels**0.5), folder / "large.tif"
    spans = [range(start, start + 512) for start in range(0, side, 512)]
    tiles = (mirrored(image, rows, columns) for rows in spans for columns in spans)
    options = {"tile": (512, 512), "compression": "zstd", "bigtiff": True}
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype=image.dtype, **options)
    return path


def write_volume(image: np.ndarray, n_pixels: float, folder: Path) -> Path:
    side, path = round(n_pixels ** (1 / 3)), folder / "large.zarr"
    array = zarr.create_array(path, shape=(side,) * 3, dtype=image.dtype, chunks=(128,) * 3)
    for start in range(0, side, 128):
        slab = range(start, min(start + 128, side))
        array[start : slab.stop] = mirrored(image, slab, range(side), range(side))
    return path


def _predict(*words: object) -> float:
    start = time.process_time()
    if sspn(["predict", *map(str, words), "--format", "tiff", "--relax"]):
        raise RuntimeError("sspn predict failed.")
    return time.process_time() - start


def memory(kind: str, model_file: Path, image: np.ndarray, arguments) -> None:
    write, peaks = write_picture if kind == "picture" else write_volume, []
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder, results = Path(name), Path(name, "results")
        # Compiling takes memory of its own, so it is done beforehand.
        in_new_process(
            _predict, model_file, write(image, 3e5, folder), "-o", results, "--window", 48
        )
    for megapixels in arguments.megapixels:
        with tempfile.TemporaryDirectory(dir=arguments.work) as name:
            path, results = write(image, 1e6 * megapixels, Path(name)), Path(name, "results")
            seconds, peak = in_new_process(_predict, model_file, path, "-o", results, "--progress")
            overlay = shutil.copy(
                results / "overlays" / "large.png", arguments.work / f"{kind}.png"
            )
        peaks.append(peak)
        print(
            f"{kind} of {megapixels:g} megapixels: {seconds:.0f} s of CPU, peak {peak:.2f} GB "
            f"({peak / peaks[0]:.2f} times the first), overlay of {Image.open(overlay).size}",
            flush=True,
        )


PARTS = {part.__name__: part for part in (agreement, dask, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--kinds", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--grammar", choices=("auto", "flat"), default="auto")
    parser.add_argument("--megapixels", nargs="+", type=float, default=[40, 400])
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        model_file, image = prepare(kind, arguments.grammar, arguments.data, arguments.work)
        for part in arguments.parts:
            PARTS[part](kind, model_file, image, arguments)


if __name__ == "__main__":
    main()

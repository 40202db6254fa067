"""Peak memory of ``sspn predict`` for 100 and for 1,000 files: ``python -m benchmarks.batch``.

It needs Linux or macOS. With ``--jobs``, the peak is that of the largest process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COUNTS = (100, 1000)
SHAPE = (60, 80)


def prepare(folder: Path) -> None:
    """Write a model, and a folder of different images for each count."""
    from PIL import Image

    from sklearn_sspn import SSPNSegmenter
    from sklearn_sspn.datasets import make_scenes
    from sklearn_sspn.io import save_model

    X, y = make_scenes(max(COUNTS), shape=SHAPE, random_state=0)
    model = SSPNSegmenter("flat", max_pixels=20_000, random_state=0).fit(X[:12], y[:12])
    save_model(model, folder / "model.sspn")
    for count in COUNTS:
        (folder / f"images{count}").mkdir()
        for i, image in enumerate(X[:count]):
            Image.fromarray(image).save(folder / f"images{count}" / f"{i:04}.png")


def measure(folder: Path, count: int, jobs: int) -> tuple[float, float]:
    """Run the command. Return its peak resident memory in MiB, and its seconds."""
    line = f"-m sklearn_sspn predict model.sspn images{count} -o results{count} --jobs {jobs}"
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *line.split()], cwd=folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(list(folder.glob(f"results{count}/masks/*.png"))) != count:
        raise SystemExit(f"sspn predict did not finish the {count} files.")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 2**20, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as name:
        # A child's peak starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(prepare, Path(name)).result()
        rows = [measure(Path(name), count, jobs) for count in COUNTS]
    print(f"sspn predict --jobs {jobs}, on images of {SHAPE[1]}x{SHAPE[0]}")
    print("files  peak MiB  seconds")
    for count, (peak, seconds) in zip(COUNTS, rows, strict=True):
        print(f"{count:5}  {peak:8.1f}  {seconds:7.1f}")
    print(f"ratio  {rows[1][0] / rows[0][0]:8.3f}")


if __name__ == "__main__":
    main()

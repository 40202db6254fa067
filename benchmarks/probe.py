"""Time ``predict`` in a process of its own, for ``benchmarks.scale``.

It uses only names that every release has, so that it can run with any of them on its path.

Usage: probe.py fit MODEL FOLDER N_IMAGES | probe.py predict MODEL IMAGES.npy N_JOBS REPEATS
"""

import hashlib
import json
import sys
import time
from pathlib import Path

import numpy as np

import sklearn_sspn
from sklearn_sspn.io import load_folder, load_model, save_model


def fit(model: str, folder: str, n_images: str) -> dict:
    train, n = load_folder(folder, ignore=255), int(n_images)
    segmenter = sklearn_sspn.SSPNSegmenter(random_state=0)
    save_model(segmenter.fit(train.images[:n], train.masks[:n]), model)
    return {}


def predict(model: str, images: str, n_jobs: str, repeats: str) -> dict:
    segmenter, X = load_model(model).set_params(n_jobs=int(n_jobs)), np.load(images)
    # Code is loaded at its first use, which the start-up times count.
    labels = [segmenter.predict([X[0, :240, :320]])]
    times = []
    for _ in range(int(repeats)):
        wall, cpu = time.perf_counter(), time.process_time()
        labels = [segmenter.predict([image])[0] for image in X]
        times.append([time.perf_counter() - wall, time.process_time() - cpu])
    wall, cpu = np.min(times or [[0, 0]], axis=0) / len(X)
    # Unlike getrusage, this does not start from the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    digest = hashlib.sha256(labels[0].tobytes()).hexdigest()
    return {"wall": wall, "cpu": cpu, "peak": int(peak) * 1024 / 1e9, "labels": digest}


if __name__ == "__main__":
    result = {"fit": fit, "predict": predict}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result | {"package": sklearn_sspn.__file__}))

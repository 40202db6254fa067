"""How long a table takes beside its prediction, and how many ids persist on drifting nuclei.

python -m benchmarks.results
"""

import time
from itertools import pairwise

import numpy as np
from scipy import ndimage

from benchmarks import shapes
from sklearn_sspn import SSPNInstanceSegmenter
from sklearn_sspn.measure import object_table, track_objects

SMALL = {"shape": (112, 112), "spacing": (1, 1), "radius": 5, "count": 80}


def speed(model, images):
    """Predict and measure a collage of about 10,000 objects, in turn."""
    plan = np.random.default_rng(0).integers(len(images), size=(11, 12))
    image, seconds = np.block([[images[i] for i in row] for row in plan]), []
    for _ in range(3):
        start = time.process_time()
        (parse,) = model.parse([image])
        middle = time.process_time()
        n_objects = len(object_table(parse, image)["label"])
        seconds.append((middle - start, time.process_time() - middle))
    predict, measure = np.min(seconds, axis=0)
    print(f"{n_objects:,} objects: predict {predict:.2f} s, measure {measure:.2f} s")
    print(f"ratio {measure / predict:.2f}")


def film(rng, pixels_per_frame, n_frames=8):
    """Carry crowded nuclei along a smooth flow, and photograph each frame anew."""
    ids = shapes.ellipsoids(rng, (224, 224), (1, 1), radius=5, count=250)[1]
    flow = ndimage.gaussian_filter(rng.normal(size=(2, *ids.shape)), (0, 60, 60))
    flow *= pixels_per_frame / np.hypot(*flow).mean()
    depth = np.zeros(ids.shape)
    for k in range(1, ids.max() + 1):
        inward = ndimage.distance_transform_edt(ids == k)
        depth += inward / max(inward.max(), 1)
    for t in range(n_frames):
        origins = np.indices(ids.shape) - t * flow
        moved = (ndimage.map_coordinates(one, origins, order=0) for one in (ids, depth))
        yield shapes._photograph(*moved, rng)


def persistence(truth, tracks):
    """Count the true nuclei in two frames in a row, and those that are found with the same id."""
    found = [
        {k: np.bincount(ids[true == k]).argmax() for k in np.unique(true[true > 0])}
        for true, ids in zip(truth, tracks, strict=True)
    ]
    steps = pairwise(found)
    kept = [a[k] == b[k] > 0 for a, b in steps for k in a.keys() & b.keys()]
    return f"{np.mean(kept):.1%} of {len(kept):,}"


def main():
    X, y = shapes.collection(shapes.ellipsoids, 8, 0, **SMALL)
    model = SSPNInstanceSegmenter(random_state=0).fit(X[:3], y[:3])
    speed(model, X[3:])
    for step in 1, 2, 4:
        images, truth = zip(*film(np.random.default_rng(step), step), strict=True)
        true, predicted = (
            persistence(truth, track_objects(ids)) for ids in (truth, model.predict(images))
        )
        print(f"{step} px a frame, 10 px wide: {predicted} ids persist ({true} with true masks)")


if __name__ == "__main__":
    main()

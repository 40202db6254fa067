"""Any arrays that can be sliced will do, on any workers."""

import pickle

import numpy as np
import pytest
import tifffile
from joblib import parallel_config

from sklearn_sspn._formats import NpyFile
from sklearn_sspn._tiling._passes import GridPart
from tests.test_parallel import local_cluster
from tests.tiling.painting import in_windows, parser, patches, probabilities

SHAPE = (70, 300)
IMAGE = probabilities(patches(SHAPE, 3), 3)
GRAMMAR = "Field -> 0 Animal [boundary=1]\nAnimal -> 1 | 2"


@pytest.fixture(scope="module")
def model():
    return parser(GRAMMAR, 3)


@pytest.fixture(scope="module")
def expected(model):
    return in_windows(model, IMAGE, window=128)


def stored(kind, folder):
    if kind == "tiff":
        tifffile.imwrite(folder / "a.tif", IMAGE, tile=(32, 32), photometric="rgb")
        return folder / "a.tif"
    if kind == "memory map":
        np.save(folder / "a.npy", IMAGE)
        return np.load(folder / "a.npy", mmap_mode="r")
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(IMAGE, chunks=50)
    zarr = pytest.importorskip("zarr")
    if kind == "zarr":
        return zarr.create_array(folder / "a.zarr", data=IMAGE, chunks=(50, 50, 3))
    group = zarr.create_group(folder / "a.ome.zarr")
    group.create_array("0", data=np.moveaxis(IMAGE, -1, 0)[None, :, None])
    axes = [{"name": name} for name in "tczyx"]
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    return str(folder / "a.ome.zarr")


@pytest.mark.parametrize("kind", ["tiff", "memory map", "dask", "zarr", "ome-zarr"])
def test_every_kind_of_image(model, expected, kind, tmp_path):
    assert (in_windows(model, stored(kind, tmp_path), SHAPE, 128) == expected).all()


def test_into_zarr_with_channels_first(expected, tmp_path):
    out = pytest.importorskip("zarr").create_array(tmp_path / "o", shape=SHAPE, dtype="u1")
    model = parser(GRAMMAR, 3, channel_axis=0)
    assert model.predict_into(np.moveaxis(IMAGE, -1, 0), out, window=128) is out
    assert (out[...] == expected).all()


def test_only_windows_are_read(model):
    class Watched:
        shape, widest = IMAGE.shape, 0

        def __getitem__(self, key):
            self.widest = max(self.widest, IMAGE[key].shape[1])
            return IMAGE[key]

    in_windows(model, image := Watched(), window=(80, 64))
    assert image.widest == 3 * 64


def test_two_dask_workers_give_the_same_result(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    model = parser(GRAMMAR, 3, n_jobs=-1)
    # Workers in threads get their jobs by the same protocol, and need not import anything.
    cluster = local_cluster(distributed, tmp_path, n_workers=2, processes=False, protocol="tcp://")
    with cluster, distributed.Client(cluster) as client, parallel_config("dask"):
        for kind in "tiff", "dask":
            assert (in_windows(model, stored(kind, tmp_path), SHAPE, 128) == expected).all()
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(counts.values()) > 0


def test_a_worker_needs_no_access_to_the_coarse_grids(tmp_path):
    grid = NpyFile.create(tmp_path / "grid.npy", (9, 9, 2), float)
    grid[...] = values = np.random.default_rng(0).random(grid.shape)
    sent = pickle.dumps(GridPart(grid, (slice(2, 7), slice(3, 9)), grid.shape))
    (tmp_path / "grid.npy").unlink()
    assert (pickle.loads(sent)[slice(3, 5), slice(3, 8)] == values[3:5, 3:8]).all()


def locked(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"image": [IMAGE]}, "not a list of images"),
        ({"image": IMAGE[None]}, "one image with 2 spatial axes"),
        ({"image": IMAGE[..., :2]}, "has 2 channel"),
        ({"out": "labels.tif"}, "must be an array to write into"),
        ({"out": np.zeros((3, 3))}, r"spatial shape, \(70, 300\)"),
        ({"out": np.zeros(SHAPE, bool)}, "cannot hold the labels"),
        ({"out": locked(np.zeros(SHAPE))}, "read-only"),
        ({"instances": np.zeros(SHAPE)}, "instances is float64"),
        ({"window": 0}, "positive whole number"),
        ({"window": (8, 8, 8)}, "each of the 2 spatial axes"),
    ],
)
def test_bad_arguments(model, changes, text):
    with pytest.raises((TypeError, ValueError), match=text):
        model.predict_into(**{"image": IMAGE, "out": np.zeros(SHAPE)} | changes)


def test_a_failure_writes_nothing(model):
    image, out = IMAGE.copy(), np.full(SHAPE, 7)
    image[-1, -1] = 5
    with pytest.raises(ValueError, match="needs probabilities"):
        parser("flat", 3).predict_into(image, out, window=64)
    assert (out == 7).all()

import os
import signal
import sys
import tempfile
import threading

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_sspn import SSPNSegmenter
from sklearn_sspn._utils import _parallel, threaded, watching
from sklearn_sspn._utils._parallel import Workers
from sklearn_sspn.datasets import make_scenes

X, y = make_scenes(24, grammar="Scene -> sky grass cow", shape=(24, 32), random_state=0)


def quick(**parameters):
    defaults = {"features": "raw", "classifier": LogisticRegression(), "max_pixels": 2000}
    return SSPNSegmenter("flat", random_state=0, **defaults | parameters)


def spy(log):
    """Return a feature function that logs its travels. Local classes reach workers by value."""

    def note(event):
        with open(log, "a") as file:
            file.write(f"{event} {os.getpid()}\n")

    class Spy:
        def __call__(self, image):
            note("called")
            return image

        def __getstate__(self):
            note("sent")
            return {"ballast": np.zeros(10_000)}

        def __setstate__(self, state):
            note("received")

    return Spy()


def events(log, kind):
    return [line.split()[1] for line in log.read_text().splitlines() if line.startswith(kind)]


def local_cluster(distributed, folder, **options):
    return distributed.LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
        **options,
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = local_cluster(distributed, tmp_path_factory.mktemp("dask"), n_workers=2)
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(params=["loky", "multiprocessing", "dask"])
def processes(request):
    """A context in which n_jobs=2 means two other processes."""
    if request.param == "dask":
        request.getfixturevalue("client").wait_for_workers(2, timeout=120)
    return lambda: parallel_config(backend=request.param)


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky", "multiprocessing"])
def test_results_come_in_order(backend):
    jobs = ((i,) for i in range(30))
    with parallel_config(backend=backend):
        results = Workers(2).map(np.take, 2 * np.arange(30), jobs, total=30)
        assert list(results) == list(range(0, 60, 2))


def test_fit_and_predict_give_the_same_pixels_as_one_process(processes):
    alone = quick().fit(X[:8], y[:8])
    with processes():
        spread = quick(n_jobs=2).fit(X[:8], y[:8])
        labels, probabilities = spread.predict(X), spread.predict_proba(X)
        energies = [parse.energy for parse in spread.parse(X[:3])]
    assert spread.grammar_ == alone.grammar_
    np.testing.assert_array_equal(labels, alone.predict(X))
    np.testing.assert_array_equal(probabilities, alone.predict_proba(X))
    assert energies == [parse.energy for parse in alone.parse(X[:3])]


def test_the_model_is_sent_once_and_reaches_each_worker_once(processes, tmp_path):
    log = tmp_path / "log"
    model = quick(features=spy(log), fit_weights=False).fit(X[:4], y[:4]).set_params(n_jobs=2)
    log.write_text("")
    with processes():
        model.predict(X)
    callers = events(log, "called")
    assert len(callers) == len(X)
    assert str(os.getpid()) not in callers
    assert events(log, "sent") == [str(os.getpid())]
    assert sorted(events(log, "received")) == sorted(set(callers))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("step", ["fit", "predict"])
def test_dask_gives_the_same_pixels_when_a_worker_is_killed(step, client, tmp_path):
    # Images this large would be scattered by joblib, and so lost with their worker.
    images, masks = X.repeat(2, axis=1), y.repeat(2, axis=1)
    fuse, fatal, home = tmp_path / "fuse", images[10], os.getpid()

    def features(image):
        if os.getpid() != home and np.array_equal(image, fatal):
            try:
                fuse.unlink()
            except FileNotFoundError:
                return image
            os.kill(os.getpid(), signal.SIGKILL)
        return image

    model = quick(features=features, fit_weights=False)
    expected = model.fit(images, masks).predict(images)
    client.wait_for_workers(2, timeout=120)
    before = set(client.run(os.getpid).values())
    fuse.touch()
    with parallel_config(backend="dask"):
        if step == "fit":
            model.fit(images, masks)
        np.testing.assert_array_equal(model.predict(images), expected)
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_nothing_stays_on_the_scheduler_and_one_job_stays_here(client):
    with parallel_config(backend="dask"):
        with pytest.raises(ZeroDivisionError):
            list(Workers().map(divmod, 1, [(1,), (0,), (2,)], total=3))
        assert list(Workers(1).map(lambda _: os.getpid(), None, [()], total=1)) == [os.getpid()]
    client.submit(int).result()  # travels behind the deletion
    assert not client.cluster.scheduler.extensions["variables"].variables


def test_no_temporary_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = Workers(2).map(divmod, 7, [(2,), (3,)], total=2)
    assert next(results) == (3, 1)
    assert list(tmp_path.glob("sspn-*/*"))
    assert list(results) == [(2, 1)]
    assert not list(tmp_path.glob("sspn-*"))


def test_a_worker_keeps_small_objects_and_only_the_newest_large_one(monkeypatch):
    monkeypatch.setattr(_parallel, "_received", {})
    monkeypatch.setattr(_parallel, "_KEPT_BYTES", 1000)
    fetched = []

    def fetch(key):
        fetched.append(key)
        return _parallel._pickled(key * (2000 if key.isupper() else 1))

    for key in "ababAAB":
        assert _parallel._Parcel(None, key, fetch, is_here=False).open()[0] == key
    assert fetched == list("abAB")
    assert list(_parallel._received) == ["B"]


def test_blas_stays_on_one_thread_until_the_last_job_ends():
    def n_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    both_began, first_ended = threading.Barrier(2, timeout=60), threading.Event()

    def job(_, waits):
        both_began.wait()
        assert not waits or first_ended.wait(60)
        return n_threads()

    with threadpool_limits(2, "blas"), parallel_config(backend="threading"):
        before = n_threads()
        for found in Workers(2).map(job, None, [(False,), (True,)], total=2):
            first_ended.set()
            assert found <= {1}
        assert n_threads() == before


def test_progress_bars(capsys):
    for verbose, title in (0, "Counting"), (1, None), (1, "Counting"):
        assert capsys.readouterr().err == ""
        list(Workers(verbose=verbose).map(divmod, 7, [(2,), (3,)], total=2, title=title))
    assert "Counting: 100%" in capsys.readouterr().err


def n_threads_of_job(_):
    """Count the threads that `threaded` runs at once, up to four."""
    seen, full = set(), threading.Event()

    def note(_):
        seen.add(threading.get_ident())
        if len(seen) == 4:
            full.set()
        full.wait(0.05)

    threaded(note, range(4))
    return len(seen), os.getpid()


def test_cores_without_an_image_become_threads():
    assert list(Workers(4).map(n_threads_of_job, None, [()], total=1)) == [(4, os.getpid())]
    assert list(Workers().map(n_threads_of_job, None, [()], total=1)) == [(1, os.getpid())]
    with parallel_config(backend="threading"):
        for total, expected in (2, 2), (5, 1):
            found = Workers(4).map(n_threads_of_job, None, [()] * total, total=total)
            assert {n for n, _ in found} == {expected}


def test_a_dask_cluster_is_used_while_it_starts_and_with_one_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    with (
        local_cluster(
            distributed, tmp_path, n_workers=0, processes=False, protocol="tcp://"
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        parallel_config(backend="dask", client=client, wait_for_workers_timeout=120),
    ):
        threading.Timer(0.2, cluster.scale, [1]).start()
        for total in 3, 1:
            jobs = [()] * total
            found = Workers().map(lambda _: distributed.get_worker().name, None, jobs, total=total)
            assert list(found) == [0] * total


def test_a_watcher_hears_of_each_step_and_can_cancel_the_fit():
    heard = []
    with watching(lambda *report: heard.append(report)):
        quick().fit(X[:4], y[:4]).predict(X[:3])
    assert [report[1:] for report in heard if report[0] == "Predicting"] == [
        (i, 3) for i in range(4)
    ]

    def cancel(step, n_done, total):
        raise InterruptedError(step)

    model = quick()
    with watching(cancel), pytest.raises(InterruptedError, match=heard[0][0]):
        model.fit(X[:4], y[:4])
    assert not hasattr(model, "grammar_")


def test_a_prepared_image_is_filtered_once_if_it_keeps_its_features(tmp_path):
    log = tmp_path / "log"
    predictor = quick(features=spy(log)).fit(X[:4], y[:4])._predictor()
    log.write_text("")
    image = predictor.prepare(X[:1], "The image", keeps_features=True)
    predictor.parse(image), predictor.probabilities(image), predictor.labels(image)
    assert len(events(log, "called")) == 1

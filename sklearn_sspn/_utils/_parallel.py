"""Run work on joblib's workers or on threads, and report its progress.

joblib sends every argument with every job. What the jobs have in common is therefore left once
where all workers can reach it, and the jobs carry only its address. Dask's own ``scatter`` will not
do: scattered data lives on a worker, and is lost with it.
"""

import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import psutil
from joblib import effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import LokyBackend, MultiprocessingBackend, get_active_backend
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from sklearn_sspn._utils._files import scratch_folder

Result = TypeVar("Result")
Item = TypeVar("Item")

# It gets the name of a step, the count of its parts that are done, and their total if known.
Progress = Callable[[str, int, int | None], None]

_n_threads = ContextVar("n_threads", default=1)
_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)

# Jobs that wait on a Dask scheduler, at the least, so that workers who join late find some.
_DASK_JOBS_AHEAD = 32
# Beside the newest shared object, a worker keeps this much of older ones, for concurrent fits.
_KEPT_BYTES = 2**25
_KEPT_OBJECTS = 16
_received: dict[str, tuple[Any, int]] = {}
_receiving = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """How to run jobs: on `n_jobs` of joblib's workers, with progress bars if `verbose`."""

    n_jobs: int | None = None
    verbose: int = 0

    def map(
        self,
        function: Callable[..., Result],
        shared: Any,
        jobs: Iterable[tuple[Any, ...]],
        *,
        total: int,
        title: str | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(shared, *job)`` for each of the `total` jobs, in order.

        `shared` is what all jobs have in common, such as the model. It reaches each worker once,
        and jobs must not change it. Jobs are drawn and results are held only a few at a time.
        On one machine, the cores that too few jobs would leave idle become their `image_threads`.
        """
        backend, default = get_active_backend()
        n_jobs = default if self.n_jobs is None else self.n_jobs
        if _is_dask(backend) and n_jobs != 1:
            n_threads, backend = 1, _never_sequential(backend)
        else:
            n_cores = 1 if n_jobs in (None, 1) else effective_n_jobs(n_jobs)
            n_threads = max(1, n_cores // max(1, total))
            backend = backend if min(n_cores, total) > 1 else None
        with _sharing(shared, backend) as parcel:
            calls = (_Job(function, parcel, job, n_threads) for job in jobs)
            results = map(_run, calls) if backend is None else _spread(calls, n_jobs, backend)
            if self.verbose and title:
                results = tqdm(results, title, total)
            if title:
                report_progress(title, 0, total)
            for n_done, result in enumerate(results, 1):
                if title:
                    report_progress(title, n_done, total)
                yield result


def _spread(jobs: Iterator["_Job"], n_jobs: int | None, backend: Any) -> Iterator[Any]:
    from sklearn.utils.parallel import Parallel, delayed  # slow to import

    # Batches would leave workers idle at the end.
    calls = (delayed(_run)(job) for job in jobs)
    if _is_dask(backend):
        ahead = max(2 * backend.effective_n_jobs(n_jobs), _DASK_JOBS_AHEAD)
        options = {"return_as": "generator", "batch_size": 1, "pre_dispatch": ahead}
        yield from Parallel(n_jobs, backend, **options)(calls)
    elif backend.supports_return_generator:
        yield from Parallel(n_jobs, return_as="generator", batch_size=1)(calls)
    else:
        with Parallel(n_jobs, batch_size=1) as parallel:
            while some := list(islice(calls, 4 * effective_n_jobs(n_jobs))):
                yield from parallel(some)


def _is_dask(backend: Any) -> bool:
    return hasattr(backend, "client") and hasattr(backend, "wait_for_workers_timeout")


def _never_sequential(backend: Any) -> Any:
    """Return a Dask backend that uses even one worker; joblib would do the work here instead."""

    class Backend(type(backend)):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int | None) -> int:
            return max(2, int(super().effective_n_jobs(n_jobs)))

    wait = backend.wait_for_workers_timeout
    return Backend(client=backend.client, wait_for_workers_timeout=wait, **backend.submit_kwargs)


@dataclass(frozen=True)
class _Parcel:
    """An object that is pickled as the way to `fetch` it, if there is one."""

    contents: Any
    key: str = ""
    fetch: Callable[[str], bytes] | None = None
    is_here: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        if self.fetch is None:
            return _Parcel, (self.contents,)
        return _Parcel, (None, self.key, self.fetch, False)

    def open(self) -> Any:
        """Return the object, fetching it if this process has not done so before."""
        if self.is_here or self.fetch is None:
            return self.contents
        with _receiving:
            entry = _received.pop(self.key, None)
            if entry is None:
                while (
                    len(_received) >= _KEPT_OBJECTS
                    or sum(size for _, size in _received.values()) > _KEPT_BYTES
                ):
                    del _received[next(iter(_received))]
                data = self.fetch(self.key)
                entry = pickle.loads(data)[0], len(data)
            _received[self.key] = entry
        return entry[0]


@dataclass(frozen=True, slots=True)
class _Job:
    """One opaque argument, which the Dask backend neither searches nor scatters."""

    function: Callable[..., Any]
    shared: _Parcel
    arguments: tuple[Any, ...]
    n_threads: int


@contextmanager
def _sharing(shared: Any, backend: Any) -> Iterator[_Parcel]:
    """Leave `shared` where the backend's workers can fetch it, for the length of the block."""
    key = f"sspn-{uuid.uuid4().hex}"
    if isinstance(backend, LokyBackend | MultiprocessingBackend):
        with scratch_folder() as folder:
            Path(folder, key).write_bytes(_pickled(shared))
            yield _Parcel(shared, key, partial(_from_folder, folder, os.getpid()))
    elif _is_dask(backend):
        from distributed import Variable

        variable = Variable(key, backend.client)
        variable.set(_pickled(shared))
        try:
            yield _Parcel(shared, key, _from_scheduler)
        finally:
            if backend.client.status == "running":
                variable.delete()
    elif getattr(backend, "uses_threads", False):
        # Threads share BLAS's limit too, and the first job to end would lift it for the others.
        with _one_blas_thread():
            yield _Parcel(shared)
    else:
        yield _Parcel(shared)


def _pickled(shared: Any) -> bytes:
    # The wrapper brings in cloudpickle, for lambdas and for classes defined in a notebook.
    return pickle.dumps(wrap_non_picklable_objects((shared,), keep_wrapper=False), protocol=5)


def _from_folder(folder: Path, owner: int, key: str) -> bytes:
    if owner != os.getpid():
        _end_with(owner)
    return Path(folder, key).read_bytes()


@cache
def _end_with(owner: int) -> None:
    """End this worker when the process that it works for is killed, which joblib does not do."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _from_scheduler(key: str) -> bytes:
    from distributed import Variable, get_client

    # The timeout is on the variable's existence. It frees a job whose batch was abandoned.
    data: bytes = Variable(key, get_client()).get(timeout=1)
    return data


def _run(job: _Job) -> Any:
    shared = job.shared.open()
    with _one_blas_thread(), image_threads(job.n_threads):
        return job.function(shared, *job.arguments)


def _one_blas_thread() -> Any:
    # BLAS rounds differently on several threads, and results must not depend on n_jobs.
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (only a BLAS that is loaded by now is found)

    return ThreadpoolController()


@contextmanager
def watching(callback: Progress) -> Iterator[None]:
    """Call `callback` as this thread's work advances. It cancels the work by raising an error."""
    token = _progress.set(callback)
    try:
        yield
    finally:
        _progress.reset(token)


def report_progress(step: str, n_done: int, total: int | None = None) -> None:
    """Tell any watcher how far a step is. Long loops call this, so that they can be cancelled."""
    if (callback := _progress.get()) is not None:
        callback(step, n_done, total)


@contextmanager
def image_threads(n_threads: int) -> Iterator[None]:
    """Let `threaded` use this many threads, for the length of the block."""
    token = _n_threads.set(n_threads)
    try:
        yield
    finally:
        _n_threads.reset(token)


def threaded(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``function(item)`` for each item, in order. Calls must not depend on each other."""
    items = list(items)
    n_threads = min(_n_threads.get(), len(items))
    if n_threads < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))

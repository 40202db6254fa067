"""Run per-image work through joblib, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

Result = TypeVar("Result")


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

        `shared` is what all jobs have in common, such as the model. Jobs are drawn and results
        are held only a few at a time.
        """
        parallel = Parallel(n_jobs=self.n_jobs, return_as="generator")
        results = parallel(delayed(_on_one_thread)(function, shared, job) for job in jobs)
        yield from tqdm(results, title, total, disable=not (self.verbose and title))


def _on_one_thread(function: Callable[..., Result], shared: Any, job: tuple[Any, ...]) -> Result:
    # BLAS rounds differently on several threads, and results must not depend on n_jobs.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return function(shared, *job)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()

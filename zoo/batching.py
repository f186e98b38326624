"""Going through many items in pieces, in samples or on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from zoo import process


def chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Views of `size` rows each; the last may be short."""
    return np.split(rows, range(size, len(rows), size))


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` of the positions below `count`, from first to last."""
    return np.linspace(0, count - 1, min(most, count)).astype(int)


def in_parallel[T, R](
    work: Callable[[T], R], items: Iterable[T], *, workers: int | None = None, ahead: int = 0
) -> Iterator[R]:
    """An ordered map on threads that, unlike `Executor.map`, runs only a little, or `ahead`, before its reader."""
    workers = workers or process.cores()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > max(2 * workers, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_parallel_with_blas[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For many small matrix products. BLAS's own threads would spin between them, and on a busy machine, crawl."""
    with threadpool_limits(1, "blas"):
        return list(in_parallel(work, items))

"""Running many calls on any executor, so that a worker that dies takes only its own call with it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from numbers import Integral
from typing import Any, Generic, TypeVar

import loky

from rrfunc.errors import ArgumentError, Error

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS_LIMIT = 4096


def is_bar_hidden(progress: bool | None) -> bool | None:
    """What tqdm takes as `disable`: None shows the bar on a terminal only."""
    if not isinstance(progress, Integral | None):
        raise ArgumentError(f"progress must be True, False or None, not a {type(progress).__name__}")
    return None if progress is None else not progress


def run_each(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Any = None,
    workers: int | None = None,
    seconds_left: Callable[[], float | None] = lambda: None,
) -> Generator[tuple[Item, Result | Error], None, None]:
    """Each item with its result, or with the error that it met, as they finish.

    An item is taken only when one of the `workers` is free. Once `seconds_left` have run out, the rest are dropped.
    """
    if hasattr(executor, "get_executor") and not isinstance(executor, type):  # A Dask client.
        workers = sum(executor.nthreads().values()) or None if workers is None else workers
        executor = executor.get_executor(pure=False)
    if not (executor is None or isinstance(executor, Executor)):
        raise ArgumentError(f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}")
    if workers is not None and not (isinstance(workers, Integral) and 1 <= workers <= WORKERS_LIMIT):
        raise ArgumentError(f"workers must be an integer from 1 to {WORKERS_LIMIT}, not {workers!r}")
    pool: _Pool[Item, Result] = _Pool(function, iter(items), executor, workers or loky.cpu_count())
    try:
        while pool.fill():
            finished, _ = wait(pool.running, seconds_left(), FIRST_COMPLETED)
            if not finished:
                return
            for future in [each for each in pool.running if each in finished]:
                yield from pool.collect(future)
    finally:
        pool.close()


class _Pool(Generic[Item, Result]):
    """One death breaks a whole process pool, so each of our own has a single worker.

    If the caller's executor breaks, its unfinished items start again on ours, where the guilty one shows itself.
    """

    def __init__(
        self, function: Callable[[Item], Result], items: Iterator[Item], shared: Executor | None, width: int
    ) -> None:
        self._function, self._items, self._shared, self._width = function, items, shared, width
        self._again: deque[Item] = deque()
        self._idle: list[Any] = []
        self.running: dict[Future[Result], tuple[Item, Any]] = {}
        """With the item, and our own executor if it is on one."""

    def fill(self) -> bool:
        """Starts as many items as there is room for, and says whether any is running."""
        while len(self.running) < self._width:
            if not self._again:
                try:
                    self._again.append(next(self._items))
                except StopIteration:
                    break
            own: Any = None if self._shared else self._idle.pop() if self._idle else loky.ProcessPoolExecutor(1)
            try:
                future = (self._shared or own).submit(self._function, self._again[0])
            except RuntimeError as fault:  # The executor is broken, or the caller's has been shut down.
                if own is not None and not isinstance(fault, BrokenExecutor):
                    raise
                self._retire(own)
            else:
                self.running[future] = self._again.popleft(), own
        return bool(self.running)

    def collect(self, future: Future[Result]) -> Iterator[tuple[Item, Result | Error]]:
        item, own = self.running.pop(future)
        fault = Error("it was cancelled") if future.cancelled() else future.exception()
        if isinstance(fault, BrokenExecutor):
            self._retire(own)
            if own is None:
                self._again.append(item)
                return
            fault = Error("its worker process died")
        elif own is not None:
            self._idle.append(own)
        if fault is None:
            yield item, future.result()
        else:
            yield item, fault if isinstance(fault, Error) else Error(f"its worker failed: {fault!r}")

    def _retire(self, own: Any) -> None:
        if own is None:
            self._shared, self._width = None, min(self._width, loky.cpu_count())
        else:
            own.shutdown()

    def close(self) -> None:
        for future, (_, own) in self.running.items():
            if own is None:
                future.cancel()
            else:
                own.shutdown(kill_workers=True)
        for own in self._idle:
            own.shutdown()

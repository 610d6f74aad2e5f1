"""Progress on standard error, for work that turns out to be long; and a cap on what it counts."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from threading import Timer
from typing import Any

#: Work that ends sooner shows nothing, and does not import tqdm.
QUIET_SECONDS = 2.0


class _Counter:
    def __init__(self, doing: str, unit: str) -> None:
        self._doing, self._unit, self._start, self._count = doing, unit, time.monotonic(), 0
        self._bar: Any = None

    def add(self, count: int) -> None:
        self._count += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() - self._start >= QUIET_SECONDS:
            from tqdm import tqdm

            style = {"unit": self._unit, "unit_scale": True, "mininterval": 1, "leave": False}
            self._bar = tqdm(desc=self._doing, initial=self._count, **style)

    def forecast(self, note: str, left: float) -> None:
        if self._bar is not None:
            self._bar.total = self._count + round(left)
            self._bar.set_postfix_str(note)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


_CURRENT: ContextVar[_Counter | None] = ContextVar("progress", default=None)


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Count the nodes that `tick` reports meanwhile, unless some outer work does already."""
    with closing(_Counter(doing, " nodes")) as counter:
        token = _CURRENT.set(_CURRENT.get() or counter)
        try:
            yield
        except MemoryError as error:
            if _CURRENT.get() is not counter:
                raise
            raise MemoryError(
                f"{doing} needs more memory than there is ({error}). Ask for fewer draws or rows "
                "at a time, or for a few weights by contrast() or summary(var_names=)."
            ) from error
        finally:
            _CURRENT.reset(token)


@contextmanager
def announced(doing: str, wanted: bool) -> Iterator[None]:
    """Say what is going on, if it takes long and has no steps to count."""
    if not wanted:
        yield
        return
    timer = Timer(QUIET_SECONDS, print, [f"{doing} ..."], {"file": sys.stderr, "flush": True})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class OverBudgetError(Exception):
    """See `at_most`."""


#: An early forecast of the nodes that an integral needs can be several times too high.
FORECAST_SLACK = 10

_NODES_LEFT: ContextVar[float] = ContextVar("nodes left", default=math.inf)


@contextmanager
def at_most(nodes: float) -> Iterator[None]:
    """Within it, `tick` raises `OverBudgetError` once it has counted more nodes than this, and
    `forecast` once it foresees far more."""
    token = _NODES_LEFT.set(nodes)
    try:
        yield
    finally:
        _NODES_LEFT.reset(token)


def tick(nodes: int) -> None:
    _NODES_LEFT.set(left := _NODES_LEFT.get() - nodes)
    if left < 0:
        raise OverBudgetError
    if (counter := _CURRENT.get()) is not None:
        counter.add(nodes)


def forecast(error: float, nodes_left: float) -> None:
    """Show the error so far, and the time that so many more nodes will take."""
    if nodes_left > FORECAST_SLACK * _NODES_LEFT.get():
        raise OverBudgetError
    if (counter := _CURRENT.get()) is not None and math.isfinite(nodes_left):
        counter.forecast(f"error {error:.2g}", nodes_left)


def with_progress[T](parts: Iterable[T], length: Callable[[Any], int] = len) -> Iterator[T]:
    """The `parts`, with a running count of their rows."""
    with closing(_Counter("Reading", " rows")) as counter:
        rows = 0
        for part in parts:
            if rows:  # one part alone never needs a count
                counter.add(rows)
            yield part
            rows = length(part)

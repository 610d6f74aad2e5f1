"""Progress on standard error, for a pass over the rows that turns out to be long."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

#: A pass that ends sooner shows nothing, and does not import tqdm.
QUIET_SECONDS = 2.0


def with_progress[T](parts: Iterable[T], length: Callable[[Any], int] = len) -> Iterator[T]:
    """The `parts`, with a running count of their rows."""
    rest, start, rows = iter(parts), time.monotonic(), 0
    for part in rest:
        if rows and time.monotonic() - start >= QUIET_SECONDS:
            yield from _counted(itertools.chain([part], rest), length, rows)
            return
        yield part
        rows += length(part)


def _counted[T](parts: Iterator[T], length: Callable[[Any], int], rows: int) -> Iterator[T]:
    from tqdm import tqdm

    style = {"unit": " rows", "unit_scale": True, "mininterval": 1, "leave": False}
    with tqdm(desc="Reading", initial=rows, **style) as bar:
        for part in parts:
            yield part
            bar.update(length(part))

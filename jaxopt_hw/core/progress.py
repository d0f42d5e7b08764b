"""Progress bars for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: int | None = None, unit: str = "it") -> Iterator[Callable[[int], object]]:
    """Yield a function that adds finished units to a bar, shown on a terminal after one second."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, delay=1.0, leave=False) as bar:
        yield bar.update

"""Lists and tables for messages and summaries."""

from collections.abc import Callable, Iterable


def listing(names: Iterable[str], most: int = 12, show: Callable[[str], str] = repr) -> str:
    shown = [show(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def one_line(name: str) -> str:
    """A name that cannot break a table's row or drive a terminal."""
    return name if name.isprintable() else repr(name)


def format_table(rows: list[list[str]]) -> list[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows]

"""What the subcommands share: JSON on stdout, notes on stderr, and the exit status."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from jaxopt_hw.core.status import Status


def exit_status(status: Status) -> int:
    return 0 if status == Status.OPTIMAL else 1


def verdict_fields(result: Any) -> dict[str, Any]:
    """The fields that every result has, for `print_json`."""
    return {name: getattr(result, name) for name in ("status", "success", "message", "fun", "nit")}


def print_json(fields: Mapping[str, Any]) -> None:
    """Print one strict JSON object: a status is its lower-case name, and NaN and infinity are null."""
    print(json.dumps(_plain(fields), allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def printable(text: str) -> str:
    """`text` with escapes for what stdout cannot encode, and for what would drive a terminal."""
    text = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _plain(value: Any) -> Any:
    if isinstance(value, Status):
        return value.name.lower()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""DuckDB, confined to one private copy of the user's data."""

import glob
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

Query = Callable[[str], list[np.ndarray]]


@contextmanager
def querying(content: bytes) -> Iterator[Query]:
    """Yield a function that runs SQL, in which $file is a file that holds `content`, and returns columns.

    DuckDB takes a file name for a pattern or a URL, so it never sees the user's. A null comes back as
    NaN or "". Raises `ValueError` for content that DuckDB cannot read.
    """
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={**settings, "temp_directory": folder}) as connection,
    ):
        copy = Path(folder) / "table"
        copy.write_bytes(content)
        connection.execute("SET enable_progress_bar = false")

        def query(sql: str) -> list[np.ndarray]:
            try:
                result = connection.execute(sql, {"file": glob.escape(str(copy))}).fetchnumpy()
            except duckdb.Error as error:
                raise ValueError(str(error).partition("\n")[0].replace(str(copy), "")) from error
            return [
                np.ma.filled(column, "" if column.dtype == object else np.nan) for column in result.values()
            ]

        yield query

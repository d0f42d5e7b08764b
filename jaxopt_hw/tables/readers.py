"""Opens a data file of any supported format, which is told from its content."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxopt_hw.core.memory import require_memory
from jaxopt_hw.core.text import listing
from jaxopt_hw.tables.content import read_bytes
from jaxopt_hw.tables.database import querying
from jaxopt_hw.tables.delimited import read_delimited
from jaxopt_hw.tables.table import Column, NumberColumn, Table, TextColumn

# After any comments and rows without features: a label, and then index:value.
_LIBSVM = re.compile(
    rb"(\xef\xbb\xbf)?(\s*#.*\n|\s*[-+]?[\d.]+ *\r?\n)*+"
    rb"\s*[-+]?[\d.]+([ \t]+qid:\d+)?[ \t]+\d+:[-+.\deE]+(\s|\Z)"
)
_NUMERIC_SQL_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)")


def read_table(
    path: Path,
    *,
    header: bool | None = None,
    decimal: str | None = None,
    variables: Sequence[str] = (),
    target: str | None = None,
    keep_empty: bool = False,
) -> Table:
    """Read a CSV, TSV, Parquet, LIBSVM or MATLAB file, which may be compressed.

    `header` and `decimal` settle what a text file leaves ambiguous. From a MATLAB file, the table is made
    of `variables`, or else of the arrays that have as many rows as `target`. `keep_empty` keeps a text
    file's rows of empty cells, so that later rows keep their positions.
    """
    content = read_bytes(path)
    if content.startswith(b"PAR1") and b"\0" in content:
        table = _read_parquet(content)
    elif re.match(rb"MATLAB \d\.\d MAT-file", content):
        table = _read_matlab(content, variables, target)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or a zip archive. Save the table as CSV.")
    elif _LIBSVM.match(content[: 1 << 16]):
        table = _read_libsvm(content)
    else:
        table = read_delimited(content, header, decimal, keep_empty)
    if not table.rows:
        raise ValueError("The file has no rows of data.")
    return table


def _read_parquet(content: bytes) -> Table:
    source = "read_parquet($file, hive_partitioning = false)"
    with querying(content) as query:
        names, types = query(f"SELECT column_name, column_type FROM (DESCRIBE FROM {source})")
        rows = int(query(f"SELECT count(*)::DOUBLE FROM {source}")[0][0])
        require_memory(16 * rows * len(names), "Reading the Parquet file")
        casts = ["DOUBLE" if _NUMERIC_SQL_TYPE.fullmatch(kind) else "VARCHAR" for kind in types]
        # Columns go by position, so that no name from the file enters the SQL.
        selection = ", ".join(f"#{index}::{cast} AS c{index}" for index, cast in enumerate(casts, 1))
        arrays = query(f"SELECT {selection} FROM {source}")
    columns: list[Column] = [
        NumberColumn(name, array) if cast == "DOUBLE" else TextColumn(name, array, stored_as_text=True)
        for name, cast, array in zip(names, casts, arrays, strict=True)
    ]
    return Table(columns, rows)


def _read_libsvm(content: bytes) -> Table:
    from sklearn.datasets import load_svmlight_file

    lines = b"\n".join(content.removeprefix(b"\xef\xbb\xbf").splitlines())
    try:
        # Columns keep the numbers that the file gives them, so two files agree whichever indices they use.
        X, y = load_svmlight_file(io.BytesIO(lines), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"The file starts as LIBSVM data, but is not valid: {error}") from error
    used = np.unique(X.indices)
    require_memory(8 * len(y) * len(used), "A dense copy of the LIBSVM data")
    dense = np.zeros((len(used), len(y)))
    dense[np.searchsorted(used, X.indices), np.repeat(np.arange(len(y)), np.diff(X.indptr))] = X.data
    features = [NumberColumn(f"x{index}", values) for index, values in zip(used, dense, strict=True)]
    return Table([NumberColumn("y", y), *features], len(y), sparse=True, default_target="y")


def _read_matlab(content: bytes, variables: Sequence[str], target: str | None) -> Table:
    arrays = _matlab_arrays(content)
    shapes = ", ".join(f"{name} ({'×'.join(map(str, array.shape))})" for name, array in arrays.items())
    if unknown := [name for name in variables if name not in arrays]:
        raise ValueError(f"There is no numeric array {listing(unknown)}. The file holds {shapes or 'none'}.")
    if variables:
        arrays = {name: arrays[name] for name in variables}
    elif target in arrays:
        arrays = {name: array for name, array in arrays.items() if array.shape[0] == arrays[target].shape[0]}
    matrices = [array for array in arrays.values() if array.shape[1] > 1]
    heights = {array.shape[0] for array in arrays.values()}
    if len(heights) != 1 or len(matrices) > 1:
        raise ValueError(
            f"Choose one matrix, and vectors as long as it, with --variables. The file holds {shapes}."
        )
    require_memory(sum(8 * array.shape[0] * array.shape[1] for array in arrays.values()), "The MATLAB data")

    def dense_columns(array: Any) -> np.ndarray:
        return (array if isinstance(array, np.ndarray) else array.toarray()).T.astype(np.float64)

    columns: list[Column] = [
        NumberColumn(f"x{index}", values)
        for matrix in matrices
        for index, values in enumerate(dense_columns(matrix))
    ]
    unnamed = len(columns)
    columns += [
        NumberColumn(name, dense_columns(array)[0]) for name, array in arrays.items() if array.shape[1] == 1
    ]
    return Table(columns, heights.pop(), notes=[f"Read the arrays {listing(arrays)}."], unnamed=unnamed)


def _matlab_arrays(content: bytes) -> dict[str, Any]:
    """The file's real matrices and vectors, each vector as a column."""
    from scipy.io import loadmat

    try:
        stored = loadmat(io.BytesIO(content), spmatrix=False)
    except NotImplementedError as error:
        raise ValueError("MATLAB 7.3 files are not supported. Use save(..., '-v7').") from error
    except Exception as error:  # SciPy reports a damaged file by many kinds of exception.
        raise ValueError(f"The MATLAB file is damaged: {error}") from error
    return {
        name: array.T if array.shape[0] == 1 else array
        for name, array in stored.items()
        if getattr(array, "ndim", 0) == 2
        and array.dtype.kind in "biuf"
        and max(array.shape) > 1
        and name[0] != "_"
    }

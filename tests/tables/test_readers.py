import bz2
import gzip
import io
import lzma

import duckdb
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from jaxopt_hw import ProblemTooLargeError
from jaxopt_hw.tables.readers import read_table
from jaxopt_hw.tables.training import Specification, prepare

TEXT = b"y,x\n0,1\n1,2\n"


@pytest.fixture
def parquet(tmp_path):
    def parquet(select):
        with duckdb.connect() as connection:
            connection.sql(select).write_parquet(str(tmp_path / "made.parquet"))
        return (tmp_path / "made.parquet").read_bytes()

    return parquet


def matlab(**arrays):
    scipy.io.savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


@pytest.mark.parametrize("name", ["d[1].csv", "d?.csv", "*.csv", "it's.csv", "year=2024/d.csv", "s3:/d.csv"])
def test_a_file_name_is_only_a_name(write, parquet, name):
    write("y,x\n1,9\n", "d1.csv")
    for content in (TEXT, parquet("FROM (VALUES (0, 1), (1, 2)) t(y, x)")):
        table = read_table(write(content, name))
        assert {column.name: column.numbers().tolist() for column in table.columns} == {
            "y": [0, 1],
            "x": [1, 2],
        }


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(write, suffix, module):
    assert read_table(write(module.compress(TEXT), f"d.csv.{suffix}"))["x"].numbers().tolist() == [1, 2]
    with pytest.raises(ValueError, match="cannot be decompressed"):
        read_table(write(module.compress(TEXT)[:-9], f"d.csv.{suffix}"))


def test_parquet(read, parquet):
    content = parquet("""
        FROM (VALUES (true, 1.5, 'a', '01'), (false, NULL, 'b', '02'), (false, 2.5, 'b', '02'),
                     (true, 4, NULL, '01')) t(y, "it's ""x"" $1", g, zip)""")
    data = prepare(read(content), Specification(target="y", categorical=["zip"]))
    assert data.feature_names == ['it\'s "x" $1', "g[T.b]", "zip[T.02]"]
    assert (data.X.tolist(), data.y.tolist(), data.dropped) == (
        [[1.5, 0, 0], [2.5, 1, 1]],
        ["true", "false"],
        2,
    )
    with pytest.raises(ValueError, match="'zip' stores numbers as text"):
        prepare(read(content), Specification(target="y"))
    with pytest.raises(ValueError, match="magic bytes"):
        read(content[:-20])


def test_libsvm_columns_keep_their_numbers(read):
    table = read("\ufeff# made by hand\r\n-1\r\n+1 1:0.5 4:2\r\n-1 2:1e-1 2000000000:3 # far\r\n")
    data = prepare(table, Specification())
    assert data.feature_names == ["x1", "x2", "x4", "x2000000000"]
    assert data.X.tolist() == [[0, 0, 0, 0], [0.5, 0, 2, 0], [0, 0.1, 0, 3]]
    assert data.y.tolist() == [-1, 1, -1]
    assert table["x3"].numbers().tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="LIBSVM.*oops"):
        read("1 1:2\n0 1:oops\n")


def test_matlab_takes_the_arrays_that_match_the_target(read):
    X = np.arange(6.0).reshape(3, 2)
    content = matlab(
        Xtrain=scipy.sparse.csc_array(X), ytrain=[0, 1, 1], Xtest=X[:2], ytest=[0, 1], k=3, s="hi"
    )
    data = prepare(read(content, target="ytrain"), Specification(target="ytrain"))
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), [0, 1, 1])
    assert read(content, variables=["Xtest"])["x1"].numbers().tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"--variables.*Xtrain \(3×2\)"):
        read(content)
    with pytest.raises(ValueError, match="--variables"):
        read(matlab(Xtrain=X, Xtest=X, y=[0, 1, 1]), target="y")
    with pytest.raises(ValueError, match="damaged"):
        read(content[:200])


def test_tables_that_would_not_fit_are_refused(read):
    with pytest.raises(ProblemTooLargeError):
        read(matlab(X=scipy.sparse.csc_array((2_000_000_000, 1000))))
    table = read("y,a,b,c\n" + "".join(f"{i % 2},{i},{i},{i}\n" for i in range(3000)))
    with pytest.raises(ProblemTooLargeError, match="design matrix"):
        prepare(table, Specification(formula="y ~ C(a):C(b):C(c)"))

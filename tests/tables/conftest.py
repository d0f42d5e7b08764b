import json
import os
from typing import NamedTuple

import pytest

from jaxopt_hw.cli.main import main
from jaxopt_hw.tables.readers import read_table


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `jaxopt-hw` in this process."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: read_table(write(content), **options)

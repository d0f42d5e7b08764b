"""Tests run with JAX's x64 flag off, as most users do. Those of float64 JAX arrays ask for `x64`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import pytest

from jaxopt_hw.cli.main import main

REPOSITORY = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keep the command's caches, and downloads, out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLBACKEND", "Agg")
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test problems, which is not part of the repository."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test problems are not in ../shared/data")
    return folder


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def run_python():
    """Run Python with the given arguments in a fresh process, with extra environment variables."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(REPOSITORY)} | environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )

    return run


@pytest.fixture(scope="session")
def assert_lowers_for_cuda():
    """Check, without a GPU, that a function is a device loop with no host callback and no TF32 product."""

    def check(function, *arguments):
        text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" in text and "callback" not in text
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert all("HIGHEST" in product for product in products if "f32>" in product)

    return check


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

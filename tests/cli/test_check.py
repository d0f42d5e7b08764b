import sys

import pytest

from jaxopt_hw.experiments import built_in
from jaxopt_hw.objectives.families import FAMILIES, Poisson

MODEL = """
import jax.numpy as jnp
import numpy as np

print("loading")
start = {"w": np.array([0.5, -1.0])}

def loss(x): return np.sum(x**3)
def gradient(x): return 3 * x**2
def faulty(x): return 3 * x**2 + np.eye(len(x))[1] * 1e-3
def hessian(x): return np.diag(6 * x)
def both(x): return loss(x), gradient(x)
def tree_loss(p): return jnp.sum(jnp.sin(p["w"]))
def needs_data(x, data): return x @ data
"""


@pytest.fixture
def check(command, tmp_path, monkeypatch):
    (tmp_path / "user_model.py").write_text(MODEL)
    (tmp_path / "user_script.py").write_text("raise SystemExit(0)")
    (tmp_path / "json.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda line: command("check", *line.split())
    sys.modules.pop("user_model", None)


def test_every_built_in_objective_is_correct(command):
    run = command("check", "--json")
    assert (run.status, run.json["verdict"]) == (0, "correct")
    assert set(run.json["objectives"]) == {*FAMILIES, "firth", "barrier"}


def test_a_fault_in_a_built_in_objective_is_found(command, monkeypatch):
    objectives, derivative = built_in._objectives, Poisson.derivative
    monkeypatch.setattr(Poisson, "derivative", lambda *inputs: 1.0001 * derivative(*inputs))
    monkeypatch.setattr(
        built_in, "_objectives", lambda *seeds: [c for c in objectives(*seeds) if c[0] == "poisson"]
    )
    run = command("check")
    assert run.status == 1
    assert run.out.split()[:3] == ["poisson", "gradient", "wrong"]


@pytest.mark.parametrize(
    "line",
    [
        "user_model:loss --jac gradient --hess user_model:hessian",
        "user_model.py:both --returns-gradient --x0 -1.5 2",
        "user_model:loss --jac gradient --x0=-1e-3,2",
        "user_model:tree_loss --x0 start",
        "numpy:sin --jac cos --size 1",
    ],
)
def test_right_derivatives(check, line):
    run = check(line + " --json")
    assert (run.status, run.json["verdict"]) == (0, "correct")
    assert (run.json["hessian"] is not None) == ("--hess" in line)


def test_a_wrong_gradient_is_named_and_drawn(check, tmp_path):
    run = check("user_model:loss --jac faulty --plot errors.svg")
    assert run.status == 1
    assert "Verdict: wrong" in run.out and "x[1]: given" in run.out
    assert "<svg" in (tmp_path / "errors.svg").read_text()
    assert check("user_model:loss --jac faulty --json").json["gradient"]["worst"][0]["name"] == "x[1]"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("user_model", "MODULE:FUNCTION"),
        ("absent:loss", "No module named 'absent'"),
        ("absent.py:loss", "no file absent.py"),
        ("json.py:loss", "Rename json.py"),
        ("user_script:loss", "SystemExit"),
        ("user_model:absent", "nothing called 'absent'"),
        ("user_model:needs_data --jac gradient", "TypeError: needs_data() missing"),
        ("user_model:loss --x0 1 two", "--x0 must be numbers"),
        ("user_model:loss --x0 nan", "x0 must be finite"),
        ("user_model:loss --size 1000000000000", "--size must be from 1"),
        ("--jac gradient", "--jac needs a MODULE:FUNCTION"),
    ],
)
def test_bad_input(check, line, cause):
    run = check(line)
    assert (run.status, run.out) == (2, "")
    assert cause in run.err

import json

import numpy as np
import pytest
from matplotlib.image import imread


def by(column, rows, **matching):
    return {row[column]: row for row in rows if matching.items() <= row.items()}


@pytest.fixture
def demo(command, tmp_path):
    """Run an experiment, check the files that it writes, and return its numbers."""

    def run(name, *options, figures, status=0):
        folder = tmp_path / "new" / "folder"
        result = command("demo", name, *options, "--out", folder, "--json")
        assert result.status == status, result.err
        assert json.loads((folder / f"{name}.json").read_text()) == result.json
        assert {path.stem for path in folder.glob("*.png")} == {f"{name}-{figure}" for figure in figures}
        assert all(imread(path).std() > 0.05 for path in folder.glob("*.png"))
        return result.json

    return run


def test_the_plain_demo_fits_wdbc(command):
    text, fields = command("demo"), command("demo", "--json").json
    assert text.status == 0
    assert "OPTIMAL" in text.out and "4.22%" in text.out and " ms" in text.out
    assert (fields["status"], fields["error_rate"]) == ("optimal", 24 / 569)
    assert fields["fun"] == pytest.approx(53.794611)


def test_spam_has_the_handouts_error_rates(demo, shared_data):
    data = shared_data / "tables" / "spamData.mat"
    numbers = demo("spam", "--data", data, figures=["objective", "gap", "features"])
    runs = by("method", numbers["methods"])
    for method in ("gradient descent, Armijo", "Nesterov", "L-BFGS", "Newton"):
        rates = runs[method]["train error"], runs[method]["test error"]
        np.testing.assert_allclose(rates, [0.052, 0.059], atol=1e-3)
    assert runs["gradient descent, Armijo"]["f"] < runs["gradient descent, step 1/L"]["f"]
    effects = by("feature", numbers["features"])
    assert effects["word_freq_george"]["effect"] < 0 < effects["char_freq_$"]["effect"]


def test_wdbc(demo):
    numbers = demo("wdbc", figures=["step-sizes", "random-starts", "same-start"])
    starts = by("method", numbers["random_starts"], features="raw")
    assert (starts["pure Newton"]["converged"], starts["Newton with a line search"]["converged"]) == (0, 20)
    steps = by("step", numbers["step_sizes"], features="standardised")
    assert [steps[step]["status"] for step in ("0.1/L", "1/L", "1000/L")] == [
        "max_iter",
        "optimal",
        "stalled",
    ]
    assert by("method", numbers["same_start"], features="raw")["pure Newton"]["steps"] == 9


def test_a_bounded_barrier(demo, command):
    tight, loose = demo("barrier", figures=["gap", "decrement"])["convergence"]
    assert tight["decrement"] <= 1e-10 < loose["decrement"] <= 1e-4
    assert "-12.8275693024" in command("demo", "barrier").out


def test_an_unbounded_barrier(demo):
    numbers = demo("barrier", "--seed", 2, figures=["unbounded"], status=1)
    (row,) = numbers["unbounded"]
    assert numbers["status"] == "unbounded"
    assert max(row["max(A @ ray)"], row["c @ ray"]) <= 0


def test_the_gradient_check(demo):
    rows = by("pair", demo("gradient-check", figures=["pairs", "errors"])["verdicts"])
    assert [row["verdict"] for row in rows.values()] == [row["truth"] for row in rows.values()]
    assert list(rows["logistic"].values())[3:] == [1, 2, 1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "figures"], "--out applies only to demo spam or wdbc"),
        (["wdbc", "--data", "x.mat"], "--data applies only to demo spam."),
        (["barrier", "--seed", -1], "must not be negative"),
        (["spam", "--data", "missing.mat"], "missing.mat"),
        (["barrier", "--out", __file__], "test_demo.py"),
    ],
)
def test_bad_input(command, arguments, cause):
    run = command("demo", *arguments)
    assert (run.status, run.out) == (2, "")
    assert cause in run.err

"""`fit` and `predict`, on tables whose answers have closed forms."""

import csv
import io
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

# 1 of 4 events in group a, and 3 of 5 in group b.
GROUPS = "y,g\n" + "yes,a\n" + "no,a\n" * 3 + "yes,b\n" * 3 + "no,b\n" * 2
VERSION_1 = Path(__file__).with_name("model_version_1.json")


@pytest.fixture
def saved(command, write, tmp_path):
    def save(content, *options):
        run = command("fit", write(content, "train.csv"), *options, "--save", tmp_path / "model.json")
        assert run.status == 0, run.err
        return tmp_path / "model.json"

    return save


def cells_of(output):
    return list(csv.reader(io.StringIO(output)))


def test_fit_reports_dropped_rows(command, write):
    run = command("fit", write(GROUPS + "yes,\n,a\n"), "--target", "y", "--json")
    assert run.json["intercept"] == pytest.approx(math.log(1 / 3))
    assert run.json["coef"] == pytest.approx([math.log(4.5)])
    assert (run.json["nobs"], run.json["dropped"], run.json["classes"]) == (9, 2, ["no", "yes"])
    assert "Dropped 2 of 11 rows" in run.err
    summary = command("fit", write(GROUPS), "--target", "y").out
    assert "g[T.b]" in summary and "1.504" in summary


def test_weights_count_rows(command, write):
    counted = write("y,g,n\nyes,a,1\nno,a,3\nyes,b,3\nno,b,2\n")
    result = command("fit", counted, "--target", "y", "--weights", "n", "--json").json
    assert result["coef"] == pytest.approx([math.log(4.5)])
    assert result["stderr"] == pytest.approx([math.sqrt(1 + 1 / 3 + 1 / 3 + 1 / 2)])


def test_robust_standard_errors(command, write):
    path = write("y,g\n1,a\n3,a\n0,b\n6,b\n")
    result = command("fit", path, "--target", "y", "--family", "poisson", "--robust", "--json").json
    assert result["stderr"] == pytest.approx([math.sqrt(2 / 4**2 + 18 / 6**2)])


def test_a_lasso_has_exact_zeros(command, write):
    assert command("fit", write(GROUPS), "--target", "y", "--l1", "5", "--json").json["coef"] == [0]


def test_predictions_keep_their_rows(command, write, saved):
    new = write("id;G\n1;B\n2;\n3; a\n")
    run = command("predict", saved(GROUPS, "--target", "y"), new)
    header, first, empty, last = cells_of(run.out)
    assert (header, first[1], empty, last[1]) == (["prediction", "class"], "yes", ["", ""], "no")
    assert [float(first[0]), float(last[0])] == pytest.approx([3 / 5, 1 / 4])
    assert "No prediction for 1 of 3 rows" in run.err and "line 3" in run.err


def test_exposure_scales_the_prediction(command, write, saved):
    model = saved("n,t\n2,1\n6,3\n0,0\n", "--formula", "n ~ 1", "--exposure", "t")
    assert command("predict", model, write("t\n10\n0\n"), "--json").json["prediction"] == pytest.approx(
        [20, 0]
    )


def test_labels_cannot_become_spreadsheet_formulas(command, write, saved):
    labels = ["-1", "=1+1", "a;@b"]
    rows = [f"{label},{group}\n" for label in labels for group in "pqr"]
    model = saved(
        "y,g\n" + "".join(rows + rows[::4]), "--target", "y", "--categorical", "y", "--family", "multinomial"
    )
    header, *body = cells_of(command("predict", model, write("g\np\nq\nr\n")).out)
    assert header == ["P(-1)", "P(=1+1)", "P(a;'@b)", "class"]
    assert [row[-1] for row in body] == ["-1", "'=1+1", "a;'@b"]
    np.testing.assert_allclose(np.array([row[:3] for row in body], float), (np.eye(3) + 1) / 4, atol=1e-7)


def test_cells_cannot_drive_the_terminal(command, write):
    assert "\x1b" not in command("fit", write(GROUPS.replace(",b", ",b\x1b[2J")), "--target", "y").out


def test_columns_known_by_position(command, write, saved):
    model = saved("1,0,0\n3,1,0\n4,0,1\n6,1,1\n", "--target", "0", "--family", "poisson")
    for content in ("9,1,0\n", "1,0\n", "x2,x1\n0,1\n"):
        assert command("predict", model, write(content), "--json").json["prediction"] == pytest.approx(
            [18 / 7]
        )
    assert "fitted to 3 columns" in command("predict", model, write("5,9,1,0\n")).err
    named = saved("y,x1\n1,0\n3,1\n2,1\n", "--target", "y", "--family", "poisson")
    assert "no header" in command("predict", named, write("0,1\n")).err


@pytest.mark.parametrize(
    ("content", "message"),
    [("g\na\nc\n", "category 'c' at line 3"), ("7\n", "no header"), ("h,k\na,1\n", "no column 'g'")],
)
def test_bad_prediction_input(command, write, saved, content, message):
    run = command("predict", saved(GROUPS, "--target", "y"), write(content))
    assert (run.status, run.out) == (2, "") and message in run.err


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (GROUPS, [], "--target or --formula"),
        (GROUPS, ["--target", "2"], "positions run from 0 to 1"),
        (GROUPS, ["--formula", "y ~ g", "--drop", "g"], "--drop removes"),
        (GROUPS + "maybe,a\n", ["--target", "y"], "'maybe' at line 11"),
        (GROUPS, ["--target", "y", "--family", "gaussian"], "'yes' at line 2"),
        (GROUPS + "no,a.\n", ["--target", "y"], "'a.' at line 11, and also the spelling 'a'"),
        (GROUPS + "no,#REF!\n", ["--target", "y"], "'#REF!' at line 11"),
        ("y,k\n1,1\n0,2\n1,about 2\n0,1\n", ["--formula", "y ~ C(k)"], "'about 2' at line 4"),
        (GROUPS, ["--target", "y", "--l2", "-1"], "l2"),
        ("y,t\n1,1\n-2,1\n", ["--target", "y", "--exposure", "t"], "line 3, but a count"),
        ("y,t\n1,1\n2,0\n", ["--target", "y", "--exposure", "t"], "is 0 at line 3"),
        ("y,t\n1,1\n0,-1\n", ["--target", "y", "--weights", "t"], "-1 at line 3"),
        ("y,t\n1,1\n0,1\n", ["--target", "y", "--exposure", "t", "--family", "binomial"], "log link"),
        (GROUPS, ["--target", "y", "--plot", "out.csv"], ".png"),
        (GROUPS, ["--target", "y", "--save", "no/such/model.json"], "does not exist"),
    ],
)
def test_bad_fitting_input(command, write, content, options, message):
    run = command("fit", write(content), *options, "--json")
    assert (run.status, run.out) == (2, "") and message in run.err


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_plot(command, write, tmp_path, family):
    options = ["--target", "y", "--family", family, "--plot", tmp_path / "coef.png"]
    assert command("fit", write(GROUPS), *options).status == 0
    assert (tmp_path / "coef.png").read_bytes().startswith(b"\x89PNG")


def test_no_output_replaces_data(command, write, tmp_path):
    data, other = write(GROUPS, "data.svg"), write(GROUPS, "other.csv")
    (link := tmp_path / "link.json").symlink_to(data)
    for output in (["--save", data], ["--save", link], ["--save", other], ["--plot", data]):
        assert command("fit", data, "--target", "y", *output).status == 2
    assert data.read_text() == other.read_text() == GROUPS


def test_a_saved_model_survives_a_failed_fit_and_a_failed_write(command, write, saved, monkeypatch):
    model = saved(GROUPS, "--target", "y")
    before = model.read_text()
    run = command("fit", write(GROUPS.replace("no,b", "yes,b")), "--target", "y", "--save", model)
    assert run.status == 1 and "was not written" in run.err

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert command("fit", write(GROUPS), "--target", "y", "--l2", "1", "--save", model).status == 2
    assert model.read_text() == before
    assert sorted(path.name for path in model.parent.iterdir()) == ["data.csv", "model.json", "train.csv"]


def test_version_1_files_keep_opening(command, write):
    # The file was fitted to rows that lie exactly on this surface, which its terms can represent.
    a, b, c, t = np.array([[1.5, 4.0], [0.25, -0.5], [2.0, 3.5], [1.0, 7.0]])
    mean = t * np.exp(0.1 * a**2 + 0.2 * b**3 + np.array([0.3, -0.1]) * np.log(c) + 0.05 * c + [0.0, 0.5])
    new = write("a,b,c,g,k,t\n1.5,0.25,2,p,1,1\n4,-0.5,3.5,q,3,7\n")
    assert command("predict", VERSION_1, new, "--json").json["prediction"] == pytest.approx(mean, rel=1e-6)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("version", 2, "version 2"),
        ("format", None, "not a model file"),
        ("coef", [1.0], "'coef'"),
        ("terms", [[[99, False]]], "'terms'"),
        ("terms", [], "do not match"),
        ("family", "probit", "'family'"),
        ("variables", [{"name": "a", "expression": "print(a)"}], "not a known expression"),
        (
            "variables",
            [{"name": "a", "expression": {"call": "load", "arguments": []}}],
            "not a known expression",
        ),
    ],
)
def test_a_damaged_model_file_is_refused(command, write, field, value, message):
    model = write(json.dumps(json.loads(VERSION_1.read_text()) | {field: value}), "model.json")
    run = command("predict", model, write("a,b,c,g,k,t\n2,0,2,p,1,1\n"))
    assert (run.status, run.out) == (2, "") and message in run.err


def test_a_plain_fit_imports_no_heavy_library_but_jax(run_python, write):
    script = "import sys; from jaxopt_hw.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    done = run_python("-c", script, "fit", write(GROUPS), "--formula", "y ~ C(g)")
    assert "C(g)[T.b]" in done.stdout, done.stderr
    assert not {"pandas", "formulaic", "sklearn", "matplotlib", "scipy.stats", "optax"} & set(
        done.stdout.split()
    )


def test_help_imports_neither_jax_nor_numpy(run_python):
    done = run_python("-X", "importtime", "-m", "jaxopt_hw", "--help")
    imported = set(done.stderr.split())
    assert "predict" in done.stdout and "argparse" in imported
    assert not {"jax", "numpy"} & imported


@pytest.mark.parametrize("content", ["g,z\n,\na,1\n , \n\nb,2\n", 'g\n""\na\n""\n\nb\n'])
def test_a_row_of_empty_cells_keeps_its_place(command, write, saved, content):
    run = command("predict", saved(GROUPS, "--target", "y"), write(content), "--json")
    assert run.json["class"] == [None, "no", None, "yes"] and "line 2" in run.err


@pytest.mark.parametrize(
    "codes", [("250.1", "250.10"), ("010", "10"), ("9007199254740992", "9007199254740993")]
)
def test_codes_that_are_one_number_stay_apart(command, write, saved, codes):
    content = GROUPS.replace(",a", f",{codes[0]}").replace(",b", f",{codes[1]}")
    model = saved(content, "--target", "y", "--categorical", "g")
    for code, chance in zip(codes, (1 / 4, 3 / 5), strict=True):
        assert command("predict", model, write(f"g\n{code}\n"), "--json").json["prediction"] == pytest.approx(
            [chance]
        )
    assert f"{codes[1]!r} at line 6" in command("fit", write(content), "--formula", "y ~ C(g)").err

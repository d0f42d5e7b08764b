"""Every entry of the shared expected.json, through the command."""

import json

import numpy as np
import pytest
import scipy.io


@pytest.fixture
def expected(shared_data):
    return json.loads((shared_data / "tables" / "expected.json").read_text())


@pytest.fixture
def fit(command, shared_data):
    return lambda name, *options: command("fit", shared_data / "tables" / name, *options, "--json")


def by_name(result, slopes, intercept):
    return {"Intercept": result[intercept], **dict(zip(result["feature_names"], result[slopes], strict=True))}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("binary.csv", []),
        ("binary.csv", ["--formula", "admit ~ C(rank) + gre * gpa - gre:gpa"]),
        ("ships.csv", ["--family", "poisson", "--exposure", "service"]),
        ("bank.csv", []),
        ("bank.csv", ["--target", "y"]),
        ("spambase.data", ["--target", "-1"]),
    ],
)
def test_coefficients_and_standard_errors(fit, expected, name, options):
    answer = expected[name]
    formula = [] if {"--target", "--formula"} & set(options) else ["--formula", answer["formula"]]
    run = fit(name, *formula, *options)
    assert (run.status, run.json["status"], run.json["nobs"]) == (0, "optimal", answer["nobs"])
    assert by_name(run.json, "coef", "intercept") == pytest.approx(answer["coef"], rel=0, abs=1e-6)
    assert by_name(run.json, "stderr", "intercept_stderr") == pytest.approx(answer["se"], rel=0, abs=1e-6)
    assert run.json["deviance"] == pytest.approx(answer["deviance"], rel=0, abs=1e-6)


def test_endometrial_is_separated_and_has_a_firth_fit(fit, expected):
    answer = expected["endometrial.csv"]
    plain = fit("endometrial.csv", "--formula", answer["formula"])
    assert (plain.status, plain.json["status"]) == (1, "separated")
    assert "NV" in plain.json["message"] and "PI" not in plain.json["message"]
    firth = fit("endometrial.csv", "--formula", answer["formula"], "--firth").json
    assert [firth["intercept"], *firth["coef"]] == pytest.approx(answer["firth_coef"], rel=0, abs=1e-6)
    assert [firth["intercept_stderr"], *firth["stderr"]] == pytest.approx(answer["firth_se"], rel=0, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "entry", "options"),
    [
        ("wdbc.data", "wdbc.data", ["--target", "1", "--drop", "0"]),
        ("wdbc_bad_header.data", "wdbc.data", ["--target", "1", "--drop", "0"]),
        ("heart_scale", "heart_scale", []),
    ],
)
def test_ridge_without_an_intercept(fit, expected, name, entry, options):
    result = fit(name, *options, "--l2", "1", "--no-intercept").json
    assert result["fun"] == pytest.approx(expected[entry]["objective"], rel=0, abs=1e-6)
    assert result["coef"] == pytest.approx(expected[entry]["coef"], rel=0, abs=1e-6)


@pytest.mark.parametrize("options", [[], ["--no-intercept"]])
def test_wdbc_is_separated(fit, options):
    assert fit("wdbc.data", "--target", "1", "--drop", "0", *options).json["status"] == "separated"


def test_a_header_of_the_wrong_width_is_named(fit):
    run = fit("wdbc_bad_header.data", "--target", "Diagnosis")
    assert run.status == 2 and "line 1, which starts with 'ID' and does not fit" in run.err


@pytest.mark.parametrize("intercept", [0, 1])
def test_spam_is_fitted_saved_and_predicted(fit, command, expected, shared_data, tmp_path, intercept):
    answer = expected["spamData.mat"][f"log(x+0.1), lambda=0, intercept={intercept}"]
    formula = f"ytrain ~ {intercept} + " + " + ".join(f"log(x{index} + 0.1)" for index in range(57))
    result = fit("spamData.mat", "--formula", formula, "--save", tmp_path / "spam.json").json
    assert result["fun"] == pytest.approx(answer["objective"], rel=0, abs=1e-6)
    path = shared_data / "tables" / "spamData.mat"
    for part in ("train", "test"):
        run = command("predict", tmp_path / "spam.json", path, "--variables", f"X{part}", "--json")
        errors = np.array(run.json["class"], int) != scipy.io.loadmat(path)[f"y{part}"].ravel()
        assert errors.mean() == pytest.approx(answer[f"{part}_error"])

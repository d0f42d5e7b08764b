"""Design matrices, against Formulaic's own evaluation of the same formulas."""

import formulaic
import numpy as np
import pandas as pd
import pytest

from jaxopt_hw.tables.model import Model
from jaxopt_hw.tables.model_file import load_model, save_model
from jaxopt_hw.tables.training import Specification, prepare

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": rng.normal(size=60),
        "a": rng.uniform(1, 5, 60),
        "b": rng.normal(size=60),
        "g": rng.choice(["red", "green", "blue"], 60),
        "k": rng.choice([2, 5, 10], 60),
        "net pay": rng.uniform(1, 5, 60),
    }
)
FORMULAS = [
    "y ~ a + g + C(k) + a",
    "y ~ .",
    "y ~ . - b",
    "y ~ 0 + g + C(k)",
    "y ~ a * g * C(k)",
    "y ~ g:C(k)",
    "y ~ g / a - 1",
    "y ~ (a + b + g) ** 2",
    "np.exp(y) ~ log(a) + np.sqrt(`net pay`) + I(a ** 2 / (1 + b)) + {a - b}",
    "y ~ I((a > 2) & (g == 'red')) + np.maximum(b, -0.5)",
    "y ~ center(a) + scale(b):g + standardize(log(a))",
    "y ~ poly(a, 3) + poly(b, degree=2):g",
    "y ~ bs(a, df=5) + bs(b, knots=[-0.5, 0.5], degree=2)",
    "y ~ cr(a, df=4, constraints='center') + cc(b, df=3)",
    "y ~ C(k, Treatment(5)) + C(g, contr.treatment(base='red'))",
    "y ~ C(g, levels=['red', 'blue', 'green']):a",
    "y ~ C(g, Sum) * C(k, contr.helmert) + C(k, Diff()):a",
    "y ~ C(k, contr.poly)",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_matches_formulaic_when_fitted_and_when_reloaded(read, tmp_path, formula):
    y, expected = formulaic.model_matrix(formula, FRAME)
    data = prepare(read(FRAME.to_csv(index=False)), Specification("gaussian", formula))
    assert data.intercept == ("Intercept" in expected)
    expected = expected.drop(columns="Intercept", errors="ignore").astype(float)
    assert data.feature_names == list(expected)
    np.testing.assert_allclose(data.X, expected, atol=1e-12)
    np.testing.assert_allclose(data.y, y.iloc[:, 0])

    coef = np.zeros(expected.shape[1])
    model = Model("gaussian", "y", None, None, 0, data.design, data.feature_names, coef, np.zeros(()))
    save_model(model, tmp_path / "model.json")
    # Two rows could not teach a transform or a category anything, so these must come from the file.
    X, _ = load_model(tmp_path / "model.json").design.matrix(read(FRAME[:2].to_csv(index=False)), slice(None))
    np.testing.assert_allclose(X, expected[:2], atol=1e-12)


def test_names_as_r_users_type_them(read):
    table = read("Y,Sepal.Length,Age,class\n0,2,30,1\n1,3,40,2\n")
    data = prepare(table, Specification(formula="y ~ . - AGE - class + I(sepal.length^2 + 1)"))
    assert data.X.tolist() == [[2, 5], [3, 10]]
    assert prepare(table, Specification(formula="y ~ C(class)")).X.tolist() == [[0], [1]]
    assert prepare(table, Specification(formula="y ~ age:C(Q('class'))")).X.tolist() == [[30, 0], [0, 40]]


def test_transforms_learn_from_the_kept_rows_only(read):
    data = prepare(read("y,x,g\n0,1,a\n1,3,b\n,100,c\n"), Specification(formula="y ~ center(x) + g"))
    assert data.X.tolist() == [[-1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ aa", "no column 'aa'. Did you mean 'a'"),
        ("y ~ . - aa", "no column 'aa'"),
        ("y ~ a +", "cannot be read"),
        ("y ~ log(a", "cannot be read"),
        ("a + b", "response ~ terms"),
        ("y ~ a | b", "response ~ terms"),
        ("y + a ~ b", "one response"),
        ("y ~ y + a", "both sides"),
        ("y ~ 2:a", r"inside I\(\)"),
        ("y ~ log(b)", r"log\(b\) is not a finite number at line \d"),
        ("y ~ I(log(b) > 0)", "not a finite number"),
        ("y ~ log(g)", "'g' has .* not a finite number"),
        ("y ~ log(a, b)", "takes 1 argument"),
        ("y ~ poly(a, 100000)", "at most 100"),
        ("y ~ poly(a, 'two')", "cannot be read"),
        ("y ~ bs(a, df=1)", r"bs\(\) of 'a' failed"),
        ("y ~ C(k, Treatment(3))", "reference"),
        ("y ~ C(g, levels=['red', 'blue'])", "category 'green'"),
        ("y ~ print(a)", "cannot hold"),
        ("y ~ I(a.mean())", "cannot hold"),
        ("y ~ np.load('a.npy')", "cannot hold"),
    ],
)
def test_a_bad_formula_is_explained(read, formula, message):
    with pytest.raises(ValueError, match=message):
        prepare(read(FRAME.to_csv(index=False)), Specification("gaussian", formula))

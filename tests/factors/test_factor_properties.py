"""Seeded panels with large factors, judged by dense linear algebra."""

import warnings

import numpy as np
from checks import COUNT, survey
from panels import DELTA, draw_panel, sandwich
from scipy.linalg import null_space


def check_panel(seed):
    panel, rng = draw_panel(seed), np.random.default_rng([seed, 1])
    absorbed = [name for name in panel.factors if rng.random() < 0.7]
    options = {"absorb": absorbed, "fit_intercept": bool(rng.random() < 0.85)}
    with warnings.catch_warnings(action="ignore"):
        model = panel.fit(covariance="HC0", **options)
    assert model.status in ("converged", "separated"), model.message
    A, ridge = panel.dense(model)
    x, shares = np.r_[model.intercept, model.coef], panel.weight / panel.weight.sum()
    slopes, curvatures = panel.terms(A @ x)
    gradient = A.T @ (shares * slopes) + ridge * x
    sizes = np.sqrt(shares @ A**2).clip(1e-300)
    assert np.abs(gradient / sizes).max() < 1e-8 * max(curvatures.mean(), 1), "no optimum"

    used = slice(not options["fit_intercept"], None)
    null = null_space((A / sizes)[:, used].T @ (A / sizes)[:, used] / len(A), 1e-12)
    assert model.rank == len(null) - null.shape[1] - options["fit_intercept"]
    is_dependent = np.abs(null[-len(model.coef) :]).max(axis=1, initial=0) > 1e-5
    assert model.dependent_columns == tuple(np.array(model.feature_names)[is_dependent])
    if not model.converged:
        assert np.count_nonzero(curvatures < 1e-4) >= model.details.n_separated > 0
    elif panel.loss in ("poisson", "logistic"):
        assert curvatures.min() > 1e-9, "converged, but some rows are separated"

    # A level whose optimum is an interval may end at its edge, where the curvature is ambiguous.
    if panel.loss == "huber" and np.isclose(np.abs(A @ x + panel.offset - panel.y), DELTA).any():
        return model
    # A slope that the data determine has an error, whatever becomes of the levels.
    expected = np.sqrt(sandwich(panel, model, "HC0").diagonal()[1:].clip(0))
    places = [model.feature_names.index(name) for name in "ab"]
    if "leverage one" not in model.details.caveat or np.isfinite(model.stderr[places]).all():
        np.testing.assert_allclose(model.stderr[places], expected[places], rtol=1e-5)
    if model.converged and panel.loss != "huber":
        has_error = np.isfinite(model.stderr)
        np.testing.assert_allclose(model.stderr[has_error], expected[has_error], 1e-5, 1e-5)
    return model


def test_survey():
    survey("check_panel", check_panel, COUNT // 10)

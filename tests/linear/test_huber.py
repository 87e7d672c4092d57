"""Beyond Huber's threshold, the size of an outlier does not matter."""

import dask.array as da
import numpy as np
import pytest
from glm import flat
from iterates import expected_path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast import GD, Huber, Newton, reference
from gdfast._data.chunked import ChunkedData, Totals
from gdfast._data.data import Data
from gdfast._data.medians import median

LOSS = Huber(1.5)
SENTINELS = [1e3, -99_999, 999_999_999, -1e20, 1e150]


def spoiled(sentinel, share=0.0, n=150, slope=2.0):
    """A plane with normal noise. The first row and this share of the others hold the sentinel."""
    rng = np.random.default_rng(1)
    X = rng.uniform(-3, 5, (n, 2))
    y = 4 + slope * X[:, 0] + rng.normal(size=n)
    is_wild = (np.arange(n) == 0) | (rng.random(n) < share)
    return X, np.where(is_wild, sentinel, y)


def exact(X, y, near, delta=LOSS.delta, sample_weight=None, offset=0, l2=0):
    """The root of the gradient, which only the signs of far residuals enter."""
    A, x = np.column_stack([np.ones(len(y)), X]), np.array(near, float)
    weight = np.ones(len(y)) if sample_weight is None else sample_weight
    weight, ridge = weight / weight.sum(), np.r_[0, np.full(X.shape[1], l2)]
    for _ in range(30):
        residuals = A @ x + offset - y
        gradient = A.T @ (weight * residuals.clip(-delta, delta)) + ridge * x
        x -= np.linalg.solve(
            A.T * weight * (abs(residuals) <= delta) @ A + np.diag(ridge), gradient
        )
    assert np.abs(gradient).max() < 1e-13 * np.abs(x).max()
    return x


def assert_exact(model, X, y, atol=2e-8, **options):
    assert model.converged
    optimum = exact(X, y, flat(model), model.loss.delta, **options)
    assert_allclose(flat(model), optimum, rtol=1e-7, atol=atol)
    value = reference.LinearModel(X, y, model.loss, **options).loss_and_gradient(flat(model))[0]
    assert model.objective == pytest.approx(value, rel=1e-9)


def in_chunks(X, y, **options):
    return gdfast.fit_chunks(
        lambda: [(X[:1], y[:1]), (X[1:60], y[1:60]), (X[60:], y[60:])], **options
    )


ROUTES = {
    "sparse": lambda X, y, **options: gdfast.fit(sparse.csr_array(X), y, **options),
    "chunks": in_chunks,
    "dask": lambda X, y, **options: gdfast.fit(
        da.from_array(X, (80, -1)), da.from_array(y, 80), **options
    ),
}


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("sentinel", SENTINELS)
def test_sentinels_leave_the_exact_optimum(sentinel, share):
    X, y = spoiled(sentinel, share)
    assert_exact(gdfast.fit(X, y, loss=LOSS), X, y)
    rows = np.arange(len(y))
    options = {"sample_weight": (rows + 1) % 4 / 3, "offset": 50 * np.sin(rows), "l2": 0.01}
    y = y + options["offset"]
    assert_exact(gdfast.fit(X, y, loss=LOSS, **options), X, y, **options)


@pytest.mark.parametrize("share", [0, 0.3])
def test_the_chosen_threshold_ignores_the_size_of_sentinels(share):
    models = [gdfast.fit(*spoiled(size, share), loss="huber") for size in (1e3, 2**31 - 1, 1e150)]
    assert 1 < models[0].loss.delta < 3
    assert_allclose(models[0].coef, [2, 0], atol=0.15)
    for model in models[1:]:
        assert model.loss.delta == pytest.approx(models[0].loss.delta, rel=1e-3)
        assert_allclose(flat(model), flat(models[0]), atol=1e-3)


@pytest.mark.parametrize("loss", [LOSS, "huber"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gets_over_sentinels(route, loss):
    X, y = spoiled(-1e30, 0.2)
    model = ROUTES[route](X, y, loss=loss)
    assert_exact(model, X, y)
    assert model.loss.delta == pytest.approx(gdfast.fit(X, y, loss=loss).loss.delta, rel=1e-4)


@pytest.mark.parametrize(
    ("method", "atol"),
    [("lbfgs", 1e-5), ("bfgs", 1e-5), ("gd", 3e-4), (GD(0.1), 5e-4), ("sgd", 0.1), ("adam", 0.1)],
    ids=str,
)
@pytest.mark.parametrize(("sentinel", "share"), [(1e3, 0), (-1e9, 0.3), (1e150, 0.1)])
def test_every_method_gets_over_sentinels(sentinel, share, method, atol):
    X, y = spoiled(sentinel, share)
    assert_exact(gdfast.fit(X, y, loss=LOSS, method=method), X, y, atol)


def test_sentinels_of_both_signs_under_a_lasso():
    X, y = spoiled(1e40, 0.2)
    y[:50] = np.where(y[:50] > 1e3, -1e12, y[:50])
    model = gdfast.fit(X, y, loss=LOSS, l1=0.4)
    slopes = (model.predict(X) - y).clip(-LOSS.delta, LOSS.delta)
    gradient = np.column_stack([np.ones(len(y)), X]).T @ slopes / len(y)
    assert (model.status, model.coef[1]) == ("converged", 0)
    assert_allclose(gradient[:2], [0, -0.4], atol=1e-8)
    assert abs(gradient[2]) < 0.4


@pytest.mark.parametrize("method", ["auto", "lbfgs", "gd", GD(0.1), "adam"], ids=str)
@pytest.mark.parametrize("sentinel", [-2e4, 1e12])
def test_history_and_callback_show_the_true_objective(sentinel, method):
    X, y = spoiled(sentinel, 0.1)
    options, seen = {"loss": LOSS, "method": method}, []
    model = gdfast.fit(X, y, record_path=True, callback=lambda s: seen.append(s.loss), **options)
    plain = reference.LinearModel(X, y, LOSS)
    values = [plain.loss_and_gradient(x)[0] for x in model.history.path]
    assert_allclose(model.history.loss, values, rtol=1e-12)
    assert_allclose(seen, values[1:], rtol=1e-10)
    assert_array_equal(model.coef, gdfast.fit(X, y, **options).coef)


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
@pytest.mark.parametrize("method", [GD(0.05, momentum=0.9), GD(3.0)], ids=str)
def test_a_given_rate_keeps_the_textbook_iterates(method):
    X, y = spoiled(-1e9, 0.2)
    y = y + 1e3  # the predictions start far below the usual targets
    model = gdfast.fit(X, y, loss=LOSS, method=method, max_iter=20, record_path=True)
    path = expected_path(reference.LinearModel(X, y, LOSS), method, 20)
    assert_allclose(model.history.path, path, atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "lbfgs"])
def test_a_start_that_followed_the_sentinel_is_left_behind(method):
    X, y = spoiled(1e30)
    model = gdfast.fit(X, y, loss=LOSS, method=method, init=[1e3, -40, 7])
    assert_exact(model, X, y, 1e-4)
    assert_exact(gdfast.fit(X, y, loss=LOSS, init=gdfast.fit(X, y)), X, y)


@pytest.mark.parametrize("loss", [LOSS, "huber"])
@pytest.mark.parametrize("sentinel", [-999, 1e100])  # within the range of y, and beyond it
def test_sentinels_beside_a_huge_slope(sentinel, loss):
    X, y = spoiled(sentinel, 0.2, slope=1e6)
    model = gdfast.fit(X, y, loss=loss)
    assert model.loss.delta < 3
    assert_exact(model, X, y, 1e-7)


@pytest.mark.parametrize("sentinel", [5.0, -1e60])
@pytest.mark.parametrize("method", ["auto", "lbfgs"])
def test_far_targets_that_a_column_explains_are_fitted(method, sentinel):
    X, y = spoiled(sentinel)
    X[:, 1] = np.arange(len(y)) % 10 == 5
    shifted = gdfast.fit(X, y + 1e5 * X[:, 1], loss=LOSS, method=method, tol=1e-9)
    optimum = exact(X, y, [4, 2, 0])
    assert shifted.converged
    assert_allclose(flat(shifted), optimum + np.array([0, 0, 1e5]), atol=1e-3)


@pytest.mark.parametrize("sentinel", [1e9, -1e40, 1e150])
def test_a_sentinel_of_high_leverage_moves_the_optimum_as_it_must(sentinel):
    """At that scale the loss is the absolute error, and the best line passes through two rows."""
    x = np.r_[300.0, np.linspace(0, 1, 41) ** 2]
    y = np.r_[sentinel, np.sin(x[1:])]
    best = min(np.abs(y - sentinel * (x - a) / (300 - a)).mean() for a in x[1:])
    model = gdfast.fit(x, y, loss=LOSS)
    assert model.objective == pytest.approx(LOSS.delta * best, rel=1e-4)


def test_a_level_of_two_rows_keeps_its_sentinel_to_itself():
    X, y = spoiled(1e80)
    X[1] = X[0]  # the pulls of the two rows then cancel
    model = gdfast.fit(np.column_stack([X, np.arange(len(y)) < 2]), y, loss=LOSS)
    assert model.converged
    assert_allclose(flat(model)[:3], exact(X[2:], y[2:], [4, 2, 0]), atol=1e-7)


@pytest.mark.parametrize("fit", [gdfast.fit, in_chunks])
@pytest.mark.parametrize("loss", [LOSS, "huber"])
@pytest.mark.parametrize("sentinel", [*SENTINELS, 1e13, 9.97e36])
def test_a_level_of_one_row_keeps_its_sentinel_to_itself(sentinel, loss, fit):
    X, y = spoiled(sentinel)
    model = fit(np.column_stack([X, np.arange(len(y)) == 0]), y, loss=loss)
    assert model.converged
    assert 1 < model.loss.delta < 2
    assert_allclose(flat(model)[:3], exact(X[1:], y[1:], [4, 2, 0], model.loss.delta), atol=1e-7)
    assert model.predict(np.r_[X[0], 1]) == pytest.approx(sentinel, rel=1e-9)


def test_fits_that_must_follow_sentinels_converge_as_far_as_rounding_allows():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(60, 3)), np.arange(60) < 5])
        y = np.where((np.arange(60) < 4) | (rng.random(60) < 0.1), 6e12, rng.normal(size=60))
        model = gdfast.fit(X, y, loss=Huber(0.05))
        assert model.converged
        assert model.coef[3] == pytest.approx(6e12, rel=1e-9)


def test_textbook_newton_gets_over_a_sentinel():
    X, y = spoiled(1e25)
    model = gdfast.fit(X, y, loss=LOSS, method=Newton(line_search=False), init=[4, 2, 0])
    assert_exact(model, X, y)


def test_a_sentinel_in_a_row_of_zero_weight_is_ignored():
    X, y = spoiled(1e150)
    model = gdfast.fit(X, y, loss="huber", sample_weight=np.arange(len(y)) > 0)
    assert_allclose(flat(model), flat(gdfast.fit(X[1:], y[1:], loss="huber")), rtol=1e-7)


@pytest.mark.parametrize("loss", [LOSS, "huber"])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_targets_that_are_not_finite_are_refused_beside_sentinels(bad, loss):
    X, y = spoiled(1e30)
    y[7] = bad
    with pytest.raises(ValueError, match="row 7"):
        gdfast.fit(X, y, loss=loss)


@pytest.mark.parametrize("loss", [LOSS, "huber"])
@pytest.mark.parametrize("share", [0, 0.3])
def test_groups_get_over_sentinels(share, loss):
    tables = [spoiled(sentinel, share) for sentinel in (5.0, *SENTINELS)]
    X, y = (np.concatenate(parts) for parts in zip(*tables, strict=True))
    groups = np.repeat(np.arange(len(tables)), len(y) // len(tables))
    fits = gdfast.fit_groups(X, y, groups, loss=loss, covariance="robust")
    assert fits.converged.all()
    for k, table in enumerate(tables):
        alone = gdfast.fit(*table, loss=loss, covariance="robust")
        found = np.r_[fits.intercept[k], fits.coef[k]]
        assert_allclose(found, exact(*table, found, alone.loss.delta), rtol=1e-7, atol=2e-8)
        assert_allclose(fits.stderr[k], alone.stderr, rtol=1e-6)


@pytest.mark.parametrize("fit", [gdfast.fit, in_chunks])
@pytest.mark.parametrize("sentinel", SENTINELS)
def test_standard_errors_ignore_the_size_of_sentinels(sentinel, fit):
    X, y = spoiled(sentinel, 0.1)
    model = fit(X, y, loss=LOSS, covariance="HC0")
    A, residuals = np.column_stack([np.ones(len(y)), X]), y - model.predict(X)
    inverse = np.linalg.inv(A.T * (abs(residuals) <= LOSS.delta) @ A)
    sandwich = inverse @ (A.T * residuals.clip(-LOSS.delta, LOSS.delta) ** 2 @ A) @ inverse
    assert_allclose(model.stderr, np.sqrt(sandwich.diagonal())[1:], rtol=1e-6)


def mostly_equal(kind):
    rng = np.random.default_rng(2)
    x, is_other = rng.normal(size=120), rng.random(120) < 0.25
    usual = {"zeros": 0 * x, "constant": 0 * x + 0.7, "line": 3.1 * x - 1 / 3}[kind]
    return x, usual + is_other * rng.lognormal(3, size=120)


@pytest.mark.parametrize("fit", [gdfast.fit, in_chunks])
@pytest.mark.parametrize("kind", ["zeros", "constant", "line"])
def test_a_collapsed_scale_asks_for_delta(kind, fit):
    x, y = mostly_equal(kind)
    with pytest.raises(ValueError, match=r"Huber\(delta\)"):
        fit(x, y, loss="huber")
    assert fit(x, y, loss=LOSS).converged


def test_a_group_with_a_collapsed_scale_does_not_spoil_the_others():
    x, y = mostly_equal("zeros")
    noisy = y + np.sin(np.arange(len(y)))
    with pytest.warns(gdfast.ConvergenceWarning, match=r"Huber\(delta\)"):
        fits = gdfast.fit_groups(np.r_[x, x], np.r_[y, noisy], np.arange(240) // 120, loss="huber")
    assert list(fits.status) == ["stalled", "converged"]
    assert_allclose(fits.coef[1], gdfast.fit(x, noisy, loss="huber").coef)


@pytest.mark.parametrize("outlier", [40, 1e150])
def test_one_outlier_beside_an_exact_fit_asks_for_delta(outlier):
    for y in ([3, 5, outlier, 9, 11, 13], [0, 0, outlier, 0, 0, 0]):
        with pytest.raises(ValueError, match=r"Huber\(delta\)"):
            gdfast.fit(np.arange(6), y, loss="huber")


@pytest.mark.parametrize("coef", [(0, 0), (0.3, 0), (1e9, 0.1), (-2000 / 7, 1 / 7)])
def test_an_exact_fit_needs_no_threshold(coef):
    x = 2000 + np.linspace(0, 1, 50)
    model = gdfast.fit(x, coef[0] + coef[1] * x, loss="huber")
    assert model.converged
    assert_allclose(model.predict(x), coef[0] + coef[1] * x, rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("n_copies", [0, 25])
@pytest.mark.parametrize("d", [30, 90])
def test_rows_that_the_pilot_passes_through_do_not_shrink_the_threshold(d, n_copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, d))
    y = X.sum(axis=1) + rng.normal(size=200) + 1e3 * (np.arange(200) > 196)
    rows = np.r_[:200, :n_copies]
    delta = gdfast.fit(X[rows], y[rows], loss="huber").loss.delta
    assert delta == pytest.approx(1.345, rel=0.3)
    weighted = gdfast.fit(X, y, loss="huber", sample_weight=np.bincount(rows))
    assert weighted.loss.delta == pytest.approx(delta, rel=1e-4)
    assert in_chunks(X[rows], y[rows], loss="huber").loss.delta == pytest.approx(delta, rel=1e-4)


def test_the_threshold_allows_for_the_small_residuals_of_few_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300))
    y = X.sum(axis=1) + rng.normal(size=400)
    model, path = gdfast.fit(X, y, loss="huber"), gdfast.fit_path(X, y, loss="huber", strengths=1)
    assert model.loss.delta == pytest.approx(1.345, rel=0.2)
    assert path[0].loss == model.loss


def test_a_few_noisy_rows_always_get_a_threshold():
    rng = np.random.default_rng(3)
    for n in np.repeat(np.arange(4, 10), 15):
        assert gdfast.fit(rng.normal(size=(n, 2)), rng.standard_t(1, n), loss="huber").converged


@pytest.mark.parametrize("kind", ["normal", "shifted", "ties", "wide"])
def test_the_median_of_many_weighted_rows_is_exact(kind):
    rng = np.random.default_rng(4)
    noise, counts = rng.normal(size=150_000), rng.integers(0, 3, 150_000)
    y = {"normal": noise, "shifted": noise - 1e9, "ties": noise.round() - 3, "wide": noise**41}[
        kind
    ]
    data = Data(np.empty((len(y), 0)), y, counts / 7)
    parts = [data.slice(0, 40_000), data.slice(40_000, len(y))]

    def fold(work, merge):
        return merge(*map(work, parts))

    scattered = ChunkedData(fold, lambda part: part, fold(Totals.of, Totals.merge))
    for rows in (data, scattered):
        assert median(rows, lambda part: part.y) == np.median(y.repeat(counts))

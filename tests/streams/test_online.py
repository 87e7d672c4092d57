"""`OnlineModel`: exact least squares, near-optimal other losses, and the textbook rules."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from glm import LOSSES, flat, optimum, options_for, simulate
from helpers import exact_solution, objective, parameters, regression
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast import SGD, Adam, OnlineModel, reference


def feed(model, size, X, y, **rows):
    """In batches of this size, or of random sizes if it is None."""
    rng, start = np.random.default_rng(len(y)), 0
    while start < len(y):
        part = slice(start, start + (size or int(rng.choice([0, 1, 1, 2, 7, 50, 400]))))
        model.update(X[part], y[part], **{name: v[part] for name, v in rows.items()})
        start = part.stop
    return model


def new(loss, *arguments, **options):
    classes = [0, 1, 2] if loss == "multinomial" else None
    return OnlineModel(loss, *arguments, classes=classes, **options)


@pytest.mark.parametrize("size", [1, 3, 100, 1000, None])
@pytest.mark.parametrize("options", [{}, {"l2": 0.3}, {"fit_intercept": False}], ids=str)
def test_least_squares_is_exact(size, options):
    X, y = regression(500)
    X = X * [1, 1e-6, 1e5, 1] + [0, 0, 1e6, 100]
    weight = options_for("squared", 500)["sample_weight"]
    model = feed(OnlineModel(**options), size, X, y, sample_weight=weight).result()
    intercept, coef, value = exact_solution(X, y, weight=weight, **options)
    assert (model.status, model.rank, model.details.n_rows) == ("converged", 4, (weight > 0).sum())
    assert_allclose(parameters(model), [intercept, *coef], 1e-9, 1e-14)
    assert model.objective == pytest.approx(value, rel=1e-11)


@pytest.mark.parametrize("size", [1, 500])
@pytest.mark.parametrize("scale", [1, 1e-140, 1e135])
def test_timestamps_and_dependent_columns(size, scale):
    rng = np.random.default_rng(0)
    start, length = 1.7e12 + rng.integers(0, 1000, 2000), rng.integers(0, 50, 2000)
    X = np.c_[start, length, start + length, np.full(2000, 0.1), np.arange(2000) >= 1500]
    y = (start - 1.7e12) / 100 + length + X[:, 4] + rng.standard_normal(2000)
    scale = 2.0 ** round(np.log2(scale))
    model = feed(OnlineModel(), size, X * scale, y).result()
    _, coef, value = exact_solution(X, y)
    assert (model.status, model.rank, model.dependent_columns) == ("converged", 3, (0, 1, 2, 3))
    assert_allclose(model.coef * scale, coef, 1e-7, 1e-20)
    assert model.objective == pytest.approx(value, rel=1e-10)


def test_a_long_stream_keeps_its_dependencies():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 3, 400_000)
    X = np.c_[np.eye(3)[level], rng.standard_normal(len(level))]
    model = feed(OnlineModel(), 10_000, X, level + X[:, 3] + rng.random(len(level))).result()
    assert (model.rank, model.dependent_columns) == (3, (0, 1, 2))
    assert abs(model.coef[:3].sum()) < 1e-9


@pytest.mark.parametrize("size", [1, 70, 3000])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exact_float32_columns_keep_every_direction(dtype, size):
    rng = np.random.default_rng(0)
    start, length = 8e6 + rng.integers(0, 9999, 3000), 1.0 * (rng.random(3000) < 0.05)
    X, y = np.c_[start, start + length], 3 * length + rng.standard_normal(3000)
    model = feed(OnlineModel(), size, X.astype(dtype), y).result()
    assert model.rank == 2
    assert_allclose(model.coef, exact_solution(X, y)[1], 1e-6)


@pytest.mark.parametrize("size", [1, 70, 600])
@pytest.mark.parametrize("form", [pd.DataFrame, lambda columns: pd.DataFrame(columns).to_numpy()])
def test_a_float32_dependency_shows_beside_a_column_of_integers(form, size):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 600)).astype("f4")
    count = rng.integers(0, 9, 600)
    y = a + count + rng.standard_normal(600)
    model = feed(OnlineModel(), size, form({"a": a, "b": b, "sum": a + b, "n": count}), y).result()
    assert model.rank == 3
    assert model.dependent_columns in ((0, 1, 2), ("a", "b", "sum"))
    exact = np.c_[a, b, a.astype(float) + b, count]
    assert_allclose(model.coef, exact_solution(exact, y)[1], atol=1e-5)


@pytest.mark.parametrize("n", [500, 90_000])
@pytest.mark.parametrize("loss", ["squared", "logistic", gdfast.Huber(1.0)], ids=str)
def test_dependent_columns_are_named_and_get_the_least_norm(loss, n):
    X, y = simulate(loss, n, 3)
    a, b, c = X.astype("f4").T
    table = pd.DataFrame({"a": a, "b": b, "sum": a + b, "c": c})
    model = feed(OnlineModel(loss), 5000, table, y).result()
    assert (model.rank, model.dependent_columns) == (3, ("a", "b", "sum"))
    assert (model.details.undetermined[-3:], model.details.n_rows) == ((1, 2, 3), n)
    x = optimum(reference.LinearModel(X, y, loss))[0]
    shared = (x[1] + x[2]) / 3
    assert_allclose(model.coef, [x[1] - shared, x[2] - shared, shared, x[3]], atol=1e-3)


def test_a_separated_stream_says_so_until_later_rows_overlap():
    X, y = simulate("logistic")
    model = OnlineModel("logistic").update(X, X[:, 0] > 0)
    assert "separated" in model.result().message
    assert "separated" not in model.update(X, y).result().message


def test_from_the_first_row_on():
    (X, y), model = regression(8, 5), OnlineModel()
    for n in range(1, 9):
        result = model.update(X[n - 1], y[n - 1]).result()
        assert (result.rank, result.converged) == (min(n - 1, 5), True)
        assert_allclose(result.coef, exact_solution(X[:n], y[:n])[1], atol=1e-10)
        assert_array_equal(model.predict(X), result.predict(X))


@pytest.mark.parametrize("options", [{"l1": 0.1}, {"l1": 0.05, "l2": 0.2}], ids=str)
def test_lasso_and_offsets(options):
    (X, y), offset = regression(300, 8), np.arange(300) / 100
    model = feed(OnlineModel(**options), None, X, y, offset=offset).result()
    assert_allclose(flat(model), flat(gdfast.fit(X, y, offset=offset, **options)), atol=1e-10)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


@pytest.mark.parametrize("size", [1, 64, 5000])
@pytest.mark.parametrize("name", ["diamonds", "ames"])
def test_real_data(real_data, name, size):
    X, y, _ = real_data.load(name)
    model = feed(OnlineModel(), size, X, y).result()
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=1e-10)
    assert objective(X, y, model.coef, model.intercept) == pytest.approx(model.objective, 1e-10)


def gap(model, X, y, loss, **options):
    plain = reference.LinearModel(X, y, loss, **options)
    best = plain.loss_and_gradient(flat(gdfast.fit(X, y, loss=loss, **options)))[0]
    assert model.objective == pytest.approx(best, rel=0.02)
    return plain.loss_and_gradient(flat(model))[0] / best - 1


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_one_pass_over_a_million_raw_rows(loss):
    X, y = simulate(loss, 1_000_000, 4, strength=2)
    X = X * [1, 1e4, 1e-3, 30] + [0, 5e4, 1, 1.7e6]
    assert gap(feed(new(loss), 1000, X, y).result(), X, y, loss) < 1e-5


def awkward_stream(kind, n=1_000_000):
    rng = np.random.default_rng(1)
    Z, noise = rng.standard_normal((n, 20 if kind == "rare class" else 5)), rng.logistic(size=n)
    X, z = Z, Z @ np.linspace(-0.6, 0.6, Z.shape[1])
    if kind == "skewed columns":
        return np.exp(Z), rng.gamma(2, np.exp(z)), "gamma"
    if kind == "tiny counts":
        return X, 1e-15 * rng.poisson(np.exp(z)), "poisson"
    if kind == "tiny delta":
        return X, 1e6 * (z + noise), gdfast.Huber(1.0)
    if kind == "heavy tails":
        X = rng.standard_t(2, Z.shape)
        z = X.sum(axis=1)
    elif kind == "rare dummy":
        X[:, 2] = rng.random(n) < 2e-4
        z += 3 * X[:, 2]
    elif kind == "start and end times":
        start, length = 1.7e9 + rng.uniform(0, 3e7, n), rng.exponential(10, n)
        X, z = np.c_[start, start + length], length / 10 - 1
    elif kind == "dependent":
        X = np.c_[Z, Z[:, 0] - 1e3 * Z[:, 1]]
    z = {"rare class": z - 8.5, "nearly separable": 3000 * z}.get(kind, z)
    return X, 1.0 * (noise < z), "logistic"


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        *("rare class", "rare dummy", "nearly separable", "heavy tails", "start and end times"),
        *("dependent", "skewed columns", "tiny counts", "tiny delta"),
    ],
)
def test_awkward_streams(kind):
    X, y, loss = awkward_stream(kind)
    assert gap(feed(new(loss), 500, X, y).result(), X, y, loss) < 1e-3


@pytest.mark.parametrize("options", [{}, {"l1": 0.01}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_weights_offsets_and_penalties(loss, options):
    X, y = simulate(loss, 20_000)
    rows = options_for(loss, len(y))
    options = options | {"l2": rows.pop("l2")}
    model = feed(new(loss, **options), None, X, y, **rows).result()
    assert model.status == "max_iter"
    assert gap(model, X, y, loss, **options, **rows) < 1e-5


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_a_short_stream_is_fitted_whole(loss):
    (X, y), model = simulate(loss, 150), new(loss)
    for row, target in zip(X, y, strict=True):
        assert np.isfinite(model.update(row, target).predict(X[:2])).all()
    plain = reference.LinearModel(X, y, loss)
    value = plain.loss_and_gradient(flat(model.result()))[0]
    assert value == pytest.approx(optimum(plain)[1], rel=1e-10)


def test_bare_huber_and_proportions():
    X, y = simulate("huber", 20_000)
    model = feed(OnlineModel("huber"), 300, X, y).result()
    assert model.loss.delta == pytest.approx(gdfast.fit(X, y, loss="huber").loss.delta, rel=0.1)
    assert gap(model, X, y, model.loss) < 1e-4
    y = 1 / (1 + np.exp(-y))
    assert gap(feed(OnlineModel("logistic"), 300, X, y).result(), X, y, "logistic") < 1e-5


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_a_stream_that_starts_with_one_class(loss):
    X, y = simulate(loss, 300_000)
    first = np.flatnonzero(y == 0)[:10_000]
    model = feed(new(loss), 1000, X[first], y[first])
    assert np.isfinite(flat(model.result())).all()
    plain = reference.LinearModel(X, y, loss)
    value = plain.loss_and_gradient(flat(feed(model, 1000, X, y).result()))[0]
    assert value < 1.01 * gdfast.fit(X, y, loss=loss).objective


RULES = [
    SGD(0.02),
    SGD(0.05, batch_size=12, momentum=0.8),
    SGD(0.01, momentum=0.5, nesterov=True, average=True),
    SGD(0.003, batch_size=5, reduction="sum"),
    Adam(0.01, batch_size=4),
]


@pytest.mark.parametrize("method", RULES, ids=str)
@pytest.mark.parametrize("loss", ["squared", *LOSSES], ids=str)
def test_textbook_rules(loss, method):
    X, y = simulate(loss, 303)
    used = 303 - 303 % method.batch_size
    plain = reference.LinearModel(X[:used], y[:used], loss, l2=0.1)
    expected = reference.sweep(plain, method, [np.arange(used)])[-1]
    cuts = [feed(new(loss, method, 0.1), size, X, y).result() for size in (1, 7, 303, None)]
    assert_allclose(np.ravel(cuts[0].coef), expected.reshape(-1, 5)[:, 1:].ravel(), 1e-10, 1e-13)
    assert cuts[0].n_iter == used // method.batch_size
    for other in cuts[1:]:
        assert_array_equal(flat(other), flat(cuts[0]))
    for size in (1, 50):
        other = feed(new(loss, method, 0.1), size, sparse.csr_array(X), y).result()
        assert_allclose(flat(other), flat(cuts[0]), 1e-10, 1e-13)


@pytest.mark.parametrize("size", [1, 4, None])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_weights_so_far_and_a_schedule(batch_size, size):
    X, y = regression(100, 2)
    weight, schedule = np.arange(100) % 5 * 1.5, gdfast.schedules.InverseTime(0.1, 0.05)
    x, A, t, w = np.zeros(3), np.c_[np.ones(100), X][weight > 0], y[weight > 0], weight[weight > 0]
    for step in range(len(t) // batch_size):
        rows = slice(step * batch_size, (step + 1) * batch_size)
        gradient = w[rows] * (A[rows] @ x - t[rows]) @ A[rows] / batch_size / w[: rows.stop].mean()
        x -= schedule(step) * gradient
    model = feed(OnlineModel(method=SGD(schedule, batch_size)), size, X, y, sample_weight=weight)
    assert_allclose(parameters(model.result()), x, 1e-12)


def test_divergence():
    X, y = regression(3000)
    model = feed(OnlineModel(method=SGD(0.01)), 10, X[:100], y[:100])
    before = model.result()
    with pytest.warns(gdfast.ConvergenceWarning, match="overflowed after 100 rows") as seen:
        feed(model, 1000, 100 * X, y)
    assert len(seen) == 1
    assert model.result().status == "diverged"
    assert_array_equal(model.result().coef, before.coef)


MODELS = {
    "summary": lambda: OnlineModel(),
    "refits": lambda: OnlineModel("poisson"),
    "steps": lambda: OnlineModel("poisson", SGD(1e-3, momentum=0.5, average=True)),
    "batches": lambda: OnlineModel("poisson", Adam(batch_size=32)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_zero_weight_batch(faults, kind):
    (X, y, weight), (_, _, zeros) = faults["S5"]()["batches"]
    before = MODELS[kind]().update(X, abs(y), weight).result()
    model = MODELS[kind]().update(X, abs(y), zeros).update(X, abs(y), weight)
    after = model.update(X, abs(y), zeros).result()
    assert_array_equal(flat(after), flat(before))
    assert (after.n_iter, after.details) == (before.n_iter, before.details)


@pytest.mark.parametrize("place", [0, 5000, -1])
@pytest.mark.parametrize("kind", MODELS)
def test_a_rejected_batch_changes_nothing(kind, place):
    X, y = simulate("poisson", 10_011)
    model, twin = (MODELS[kind]().update(X[:45], y[:45]) for _ in range(2))
    before, spoilt = pickle.dumps(model.result()), np.arange(len(y)) == place % len(y)
    for arguments, message in [
        ((np.where(spoilt[:, None], np.nan, X), y), "X has NaN"),
        ((X, np.where(spoilt, np.inf, y)), "y has infinity"),
        ((X, y, np.where(spoilt, -1, 1)), "negative"),
        ((X, y, None, np.where(spoilt, np.nan, 0)), "offset has NaN"),
        ((np.where(spoilt[:, None], np.nan, X), y, ~np.roll(spoilt, 1)), "X has NaN"),
        ((X[:, 1:], y), "X has 3 columns, but earlier rows have 4"),
        ((X[0] * np.nan, 1.0), "X has NaN"),
        ((X[0], np.nan), "y has NaN"),
        ((X[0], "one"), "y holds text"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model.update(*arguments)
        assert pickle.dumps(model.result()) == before
    assert_array_equal(*(flat(m.update(X, y).result()) for m in (model, twin)))


@pytest.mark.parametrize(
    ("loss", "target", "message"),
    [("poisson", -1, "y >= 0"), ("gamma", 0, "y > 0"), ("logistic", 2, "classes=")],
)
def test_a_later_batch_is_checked_like_the_first(loss, target, message):
    X, y = simulate(loss)
    model, y = OnlineModel(loss).update(X, y), y.astype(float)
    y[3] = target
    for rows in (slice(None), 3):
        with pytest.raises(ValueError, match=message):
            model.update(X[rows], y[rows])
    assert model.result().details.n_rows == len(y)


def test_a_rejected_first_batch_fixes_nothing():
    model = OnlineModel()
    with pytest.raises(ValueError, match="NaN"):
        model.update([[1, np.nan, 3]], [1])
    with pytest.raises(ValueError, match="seen no rows"):
        model.predict([1])
    assert model.update([1, 2], [2, 4]).predict([3]) == pytest.approx(6)


@pytest.mark.parametrize("kind", MODELS)
def test_pickle_and_constant_memory(kind):
    X, y = simulate("poisson", 30_000)
    model = feed(MODELS[kind](), None, X[:5001], y[:5001])
    saved, twin = pickle.dumps(model), copy.deepcopy(model)
    model.predict(X[:3])  # looking changes nothing either
    copies = [feed(m, None, X[5001:], y[5001:]) for m in (model, pickle.loads(saved), twin)]
    for other in copies[1:]:
        assert_array_equal(flat(other.result()), flat(model.result()))
        assert other.result().objective == model.result().objective
    assert len(pickle.dumps(model)) < len(saved) + 50


@pytest.mark.parametrize("kind", MODELS)
def test_pickle_between_single_rows(kind):
    X, y = simulate("poisson", 17_000)
    model = feed(MODELS[kind](), 1, X[:9000], y[:9000])
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(*(flat(feed(m, 1, X[9000:], y[9000:]).result()) for m in (model, twin)))


@pytest.mark.parametrize("kind", MODELS)
def test_a_result_stands_alone(kind, tmp_path):
    X, y = simulate("poisson", 200)
    model = MODELS[kind]().update(X, y)
    result = model.result()
    result.save(tmp_path / "model")
    model.update(X, 2 * y)
    assert_array_equal(gdfast.load(tmp_path / "model").predict(X), result.predict(X))
    assert not np.allclose(model.predict(X), result.predict(X))


def test_classes():
    X, y = simulate("logistic", 400)
    labels = np.where(y, "yes", "no")
    model = OnlineModel("logistic", classes=["yes", "no"])
    for k in np.argsort(y):
        model.update(X[k], labels[k])
    assert_allclose(model.predict(X), gdfast.fit(X, y, loss="logistic").predict(X), atol=1e-6)
    assert model.result().classes.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="'maybe' at row 0, which is not among"):
        model.update(X[0], "maybe")
    for loss, target in (("logistic", labels), ("logistic", 2 * y - 1), ("multinomial", y + 1)):
        with pytest.raises(ValueError, match="classes="):
            OnlineModel(loss).update(X, target)


def test_a_categorical_type_keeps_its_order_of_classes():
    X, y = simulate("logistic")
    text = np.where(y, "b", "a")
    labels, expected = pd.Categorical(text, ["b", "a"]), gdfast.fit(X, 1 - y, loss="logistic")
    for classes, target in ((["a", "b"], labels), (labels, text)):
        model = OnlineModel("logistic", classes=classes).update(X, target).result()
        assert model.classes.tolist() == ["b", "a"]
        assert_allclose(model.coef, expected.coef, 1e-9)


@pytest.mark.parametrize("kind", MODELS)
def test_a_row_of_zero_weight_may_hold_nan(kind):
    (X, y), weight = simulate("poisson"), np.arange(200) != 7
    expected = MODELS[kind]().update(X[weight], y[weight]).result()
    X[7], y[7] = np.nan, np.nan
    assert_allclose(flat(MODELS[kind]().update(X, y, weight).result()), flat(expected), 1e-9)


def test_frames():
    X, y = regression(90, 1)
    table = pd.DataFrame({"x": X[:, 0], "kind": np.repeat(["c", "a", "b"], 30)})
    with pytest.raises(ValueError, match=r"level 'a'.*first batch lacked.*categorical type"):
        feed(OnlineModel(), 10, table, y)
    table = table.astype({"kind": "category"})
    model = feed(OnlineModel(l2=0.1), 10, table[:89], y[:89]).update(table.iloc[89], y[89])
    whole = gdfast.fit(table, y, l2=0.1)
    assert model.result().feature_names == whole.feature_names
    assert_allclose(model.predict(table), whole.predict(table), 1e-11)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gd"}, "needs all the rows"),
        ({"method": "adam"}, "needs all the rows"),
        ({"method": SGD("backtracking")}, "needs all the rows"),
        ({"method": SGD(0.1), "loss": "huber"}, r"Huber\(delta\)"),
        ({"method": SGD(batch_size=32, momentum=0.9)}, "cannot serve batch_size=32, momentum=0.9"),
        ({"method": SGD(average=True), "loss": "poisson"}, "cannot serve average=True"),
        ({"method": SGD(nesterov=True, dampened=True)}, "dampened=True, nesterov=True"),
        ({"method": SGD(reduction="sum")}, "cannot serve reduction='sum'"),
        ({"method": gdfast.Newton(line_search=False), "loss": "gamma"}, "needs all the rows"),
        ({"classes": [0, 1]}, "has no classes"),
        ({"loss": "logistic", "classes": [0, 1, 2]}, "needs two labels"),
        ({"l2": -1}, "l2 must be at least 0"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        OnlineModel(**options)


@pytest.mark.parametrize("method", ["sgd", "newton", SGD(shuffle=False, momentum=0)], ids=str)
def test_a_method_that_asks_for_nothing_more_is_automatic(method):
    X, y = simulate("logistic")
    model = OnlineModel("logistic", method).update(X, y).result()
    assert model.method == gdfast.Newton()
    assert_allclose(flat(model), optimum(reference.LinearModel(X, y, "logistic"))[0], 1e-6)


@pytest.mark.parametrize("n", [100, 90_000])
@pytest.mark.parametrize("place", [3, -3, slice(None, None, 25)], ids=str)
def test_the_size_of_an_outlier_beyond_hubers_threshold_does_not_matter(n, place):
    (X, y), loss = simulate("huber", n, 2), gdfast.Huber(1.0)
    y[place] = 100
    expected = optimum(reference.LinearModel(X, y, loss))[0]
    for fill in (1e9, 1e20, 1e120):
        y[place] = fill
        model = feed(OnlineModel(loss), 1000, X, y).result()
        assert_allclose(flat(model), expected, atol=1e-3)
        assert model.objective == pytest.approx(np.mean(y == fill) * fill, rel=0.05)


def test_a_bare_huber_stream_asks_for_delta_only_while_most_residuals_are_equal():
    X, y = simulate("huber", 200_000, 2)
    y[:70_000][np.arange(70_000) % 10 > 0] = 0
    model = OnlineModel("huber").update(X[:70_000], y[:70_000])
    with pytest.raises(ValueError, match=r"Huber\(delta\)"):
        model.result()
    delta = model.update(X[70_000:], y[70_000:]).result().loss.delta
    assert delta == pytest.approx(gdfast.fit(X, y, loss="huber").loss.delta, rel=0.05)


def test_too_wide_for_auto():
    X = sparse.eye_array(3, 1_000_000, format="csr")
    with pytest.raises(ValueError, match="up to 4,096 parameters"):
        OnlineModel().update(X, [1, 2, 3])
    model = OnlineModel(method=SGD(1.0), fit_intercept=False).update(X, [1, 2, 3])
    assert_array_equal(model.predict(X), [1, 2, 3])


def test_wide_sparse_rows_wait_as_they_are():
    rng = np.random.default_rng(0)
    X = sparse.random_array((700, 2**20), density=1e-5, format="csr", rng=rng)
    y, method = rng.standard_normal(700), SGD(0.5, batch_size=256, shuffle=False)
    model = feed(OnlineModel(method=method), 90, X, y)
    expected = reference.sweep(reference.LinearModel(X[:512], y[:512]), method, [np.arange(512)])
    assert_allclose(flat(model.result()), expected[-1], 1e-12, 1e-15)
    assert len(pickle.dumps(model)) < 9e6  # the iterate itself takes 8.4 MB


@pytest.mark.parametrize("kind", MODELS)
def test_a_mapped_pickle_continues_and_is_not_written_to(kind, tmp_path):
    import joblib

    X, y = simulate("poisson", 5000)
    model = MODELS[kind]().update(X, y)
    joblib.dump(model, tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    copies = [model, *(joblib.load(tmp_path / "model", mode) for mode in ("r", "r+"))]
    first, *others = (flat(m.update(X[0], y[0]).update(X, y).result()) for m in copies)
    assert_array_equal(others, [first, first])
    assert (tmp_path / "model").read_bytes() == before


def test_a_row_that_would_overflow_later_is_refused_now():
    X, y = simulate("gamma", 5000)
    model = OnlineModel("gamma").update(X[:50], y[:50])
    with pytest.raises(ValueError, match="offset is -1000 at row 0"):
        model.update(X[:1], [1], offset=[-1000])
    with pytest.raises(ValueError, match="overflows"):
        model.update(X[:1], [1e307])
    assert model.update(X, y).result().details.n_rows == 5050


@pytest.mark.parametrize("size", [1, 300])
def test_a_first_row_that_is_far_out_and_all_but_weightless(size):
    (X, y), weight = regression(300), np.r_[1e-40, np.ones(299)]
    X[0] = 1e15
    model = feed(OnlineModel(), size, X, y, sample_weight=weight).result()
    assert model.objective == pytest.approx(exact_solution(X, y, weight=weight)[2], rel=1e-9)

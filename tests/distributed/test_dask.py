"""Dask arrays and frames, on the default scheduler and on a real cluster."""

import itertools
import os
import signal
import subprocess
import sys
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster, wait
from glm import LOSSES, assert_optimal, flat, options_for, simulate
from helpers import any_outcome
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # which moves blocks
        mock.patch.dict(os.environ),  # in which a cluster sets OMP_NUM_THREADS=1
        LocalCluster(n_workers=2, processes=True, **settings) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.mark.parametrize("loss", ["squared", *LOSSES], ids=str)
def test_every_loss(loss):
    X, y = simulate(loss, 1000)
    options = options_for(loss, 1000)
    lazy = options | {"sample_weight": da.from_array(options["sample_weight"], 333)}
    model = gdfast.fit(da.from_array(X, (50, 3)), da.from_array(y, 400), loss=loss, **lazy)
    assert_optimal(X, y, model, loss, **options)


def test_unknown_sizes_sparse_blocks_and_one_feature():
    X, y = simulate("poisson", 600)
    lazy_X, lazy_y, keep = da.from_array(X, (100, 4)), da.from_array(y, 100), X[:, 0] > 0
    mask = lazy_X[:, 0] > 0
    for target in (lazy_y[mask], y[keep], da.from_array(y[keep], 60)):
        model = gdfast.fit(lazy_X[mask], target, loss="poisson")
        assert_optimal(X[keep], y[keep], model, "poisson")
    model = gdfast.fit(lazy_X.map_blocks(sparse.csr_array), y[:, None], loss="poisson")
    assert_optimal(X, y, model, "poisson")
    assert_optimal(X[:, :1], y, gdfast.fit(lazy_X[:, 0], lazy_y, sample_weight=2), "squared")


def shops(n=1200):
    X, y = simulate("logistic", n, 2)
    town = np.array(["c", "b", "a"])[np.arange(n) * 3 // n]
    return pd.DataFrame({"x": X[:, 0], "town": town, "z": X[:, 1], "y": np.where(y, "yes", "no")})


def test_frames_and_lazy_predictions(tmp_path):
    table = shops()
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, table = lazy[lazy["x"] > -1], table[table["x"] > -1]
    options = {"loss": "logistic", "covariance": "robust"}
    whole = gdfast.fit(table.drop(columns="y"), table["y"], **options)
    for y in (lazy["y"], table["y"], lazy["y"].repartition(npartitions=2)):
        model = gdfast.fit(lazy.drop(columns="y"), y, **options)
        assert model.feature_names == ("x", "town[b]", "town[c]", "z")
        assert_allclose(flat(model), flat(whole), 1e-7)
        assert_allclose(model.stderr, whole.stderr, 1e-7)
    assert_allclose(model.predict(lazy).compute(), whole.predict(table), 1e-7)
    assert_array_equal(model.predict_class(lazy).compute(), whole.predict_class(table))


def test_predictions_on_arrays():
    X, y = simulate("multinomial", 300)
    model, lazy = gdfast.fit(X, y, loss="multinomial"), da.from_array(X, (70, 2))
    assert model.predict(lazy).chunks == ((70, 70, 70, 70, 20), (3,))
    assert_allclose(model.predict(lazy).compute(), model.predict(X), 1e-12)
    model = gdfast.fit(X, y, loss="poisson", offset=X[:, 0])
    assert_allclose(model.predict(lazy, offset=X[:, 0]), model.predict(X, offset=X[:, 0]), 1e-12)


def test_bad_input():
    X, y = simulate("squared", 100)
    with pytest.raises(ValueError, match="y has length 99, but X has 100 rows"):
        gdfast.fit(da.from_array(X, 30), y[1:])
    X[65, 2] = np.nan
    with pytest.raises(ValueError, match="In block 2: X has NaN at row 5, column 2"):
        gdfast.fit(da.from_array(X, (30, 4)), y)
    lazy = dd.from_pandas(shops(), npartitions=3)
    with pytest.raises(ValueError, match="index of y is not that of X"):
        gdfast.fit(lazy[["x"]], lazy["z"].map_partitions(lambda part: part[::-1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diamonds", "ames", "credit", "insurance"])
def test_real_data(real_data, client, name):
    X, y, loss = real_data.load(name)
    lazy = da.from_array(X, (len(X) // 5, -1))
    model = gdfast.fit(lazy, y, loss=loss, **real_data.extras(name))
    assert model.converged
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=1e-10)


@pytest.mark.slow
def test_separation_on_a_cluster(client):
    X, y = simulate("multinomial", 400)
    X[:, 1] = (y == 2) & (X[:, 1] > 0)
    with pytest.warns(gdfast.ConvergenceWarning, match="column 1 can predict"):
        model = gdfast.fit(da.from_array(X, (200, 4)), y, loss="multinomial")
    with any_outcome():
        assert model.objective == pytest.approx(
            gdfast.fit(X, y, loss="multinomial").objective, 1e-7
        )


def made_on_workers(n_blocks, n):
    blocks = [
        dask.delayed(simulate)("logistic", n, 6, seed=0, strength=1 + k) for k in range(n_blocks)
    ]
    X = da.concatenate([da.from_delayed(block[0], (n, 6), float) for block in blocks])
    return X, da.concatenate([da.from_delayed(block[1], (n,), float) for block in blocks])


@pytest.mark.slow
def test_only_sums_travel(client):
    X, y = dask.persist(*made_on_workers(4, 200_000))
    wait([X, y])

    def sent():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    before = sent()
    assert gdfast.fit(X, y, loss="logistic").converged
    assert sent() - before < 100_000  # of 45 MB


@pytest.mark.slow
def test_a_killed_worker_changes_no_bit(client):
    X, y = made_on_workers(8, 5000)
    expected = gdfast.fit(X, y, loss="logistic")
    assert_optimal(X.compute(), y.compute(), expected, "logistic")
    X, y = dask.persist(X, y)
    victim, pid = min(client.run(os.getpid).items())

    def kill(state):
        if state.iteration == 1:
            os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    model = gdfast.fit(X, y, loss="logistic", callback=kill)
    assert model.n_iter > 1
    assert victim not in client.scheduler_info()["workers"]
    assert_array_equal(flat(model), flat(expected))


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
@pytest.mark.parametrize("step", ["set_index", "merge", "sort_values"])
def test_shuffles_keep_x_and_y_together(step, scheduler):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=20_000), "k": rng.integers(0, 7, 20_000)})
    lazy = dd.from_pandas(table.assign(y=2 * table["x"]), npartitions=6)
    lookup = dd.from_pandas(pd.DataFrame({"k": range(7), "v": 1}), npartitions=3)
    lazy = lazy.merge(lookup, on="k") if step == "merge" else getattr(lazy, step)("k")
    with dask.config.set(scheduler=scheduler):
        for weight in (None, da.ones(20_000, chunks=7000)):
            assert gdfast.fit(lazy[["x"]], lazy["y"], sample_weight=weight).coef == pytest.approx(2)


def test_a_pandas_target_pairs_up_by_position_or_is_refused(tmp_path):
    table = shops().assign(y=lambda table: 3 * table["x"])
    table.to_csv(tmp_path / "shops.csv", index=False)
    lazy = dd.read_csv(tmp_path / "shops.csv", blocksize=9000)  # each part counts from zero
    assert gdfast.fit(lazy[["x"]], table["y"]).coef == pytest.approx(3)
    table = table.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of y is not that of X"):
        gdfast.fit(dd.from_pandas(table[["x"]], npartitions=4), table["y"])  # which sorts the rows
    with pytest.raises(TypeError, match="only fit and predict"):
        gdfast.fit_groups(lazy[["x"]], table["y"], table["town"].to_numpy())


def line(n=600):
    """y is exactly 2 x + shift, so any wrong pairing of the rows shows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "a", "b", "c", "shift"])
    return table.assign(k=rng.integers(0, 7, n), y=2 * table["x"] + table["shift"])


def cut(values, sizes):
    ends = np.cumsum(sizes)
    rows = getattr(values, "iloc", values)
    return [rows[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def as_frame(parts):
    return dd.from_delayed([dask.delayed(part) for part in parts], parts[0].iloc[:0])


def as_files(values, sizes):
    """Each partition counts its rows from zero."""
    return as_frame([part.reset_index(drop=True) for part in cut(values, sizes)])


def of_unknown_size(values, sizes):
    values = np.asarray(values)
    shape = (np.nan, *values.shape[1:])
    parts = [da.from_delayed(dask.delayed(part), shape, float) for part in cut(values, sizes)]
    return da.concatenate(parts)


FORMS = {
    "frame": lambda values, sizes: as_frame(cut(values, sizes)),
    "files": as_files,
    "array": lambda values, sizes: da.from_array(values.to_numpy(), (sizes, -1)[: values.ndim]),
    "unknown": of_unknown_size,
    "pandas": lambda values, _: values,
    "numpy": lambda values, _: values.to_numpy(),
}


@pytest.mark.parametrize("vector_form", FORMS)
@pytest.mark.parametrize("form", ["frame", "files", "array", "unknown"])
def test_blocks_may_be_cut_differently(form, vector_form):
    """The third blocks have the same size, but not the same rows."""
    table = line()
    X = FORMS[form](table[["x"]], (0, 100, 200, 0, 300))
    y = FORMS[vector_form](table["y"], (250, 0, 200, 150, 0))
    shift = FORMS[vector_form](table["shift"], (1, 599))
    model = gdfast.fit(X, y, offset=shift)
    assert model.coef == pytest.approx(2)
    assert_allclose(model.predict(X, offset=shift).compute(), table["y"], atol=1e-12)
    assert_allclose(model.predict(X, offset=y).compute(), 2 * table["x"] + table["y"], atol=1e-12)
    short = FORMS[vector_form](table["y"][:-1], (250, 0, 200, 149, 0))
    with pytest.raises(ValueError, match="y has length 599, but X has 600 rows"):
        gdfast.fit(X, short)
    with pytest.raises(ValueError, match="offset has length 599, but X has 600 rows"):
        model.predict(X, offset=short)


@pytest.mark.parametrize("vector_form", ["frame", "pandas"])
def test_labels_in_another_order_are_refused(vector_form):
    table, sizes = line(), (300, 300)
    X, model = as_frame(cut(table[["x"]], sizes)), gdfast.fit(table[["x"]], table["y"])
    halves = pd.concat(cut(table["y"], sizes)[::-1])
    for wrong in (halves, table["y"][::-1], table["y"].set_axis(range(1, 601))):
        wrong = FORMS[vector_form](wrong, sizes)
        with pytest.raises(ValueError, match="index of y is not that of X"):
            gdfast.fit(X, wrong)
        with pytest.raises(ValueError, match="index of offset is not that of X"):
            model.predict(X, offset=wrong)
        with pytest.raises(ValueError, match="index of offset is not that of y"):
            gdfast.fit(da.from_array(table["x"].to_numpy(), 200), table["y"], offset=wrong)
        assert gdfast.fit(X, wrong.values).converged


@pytest.mark.parametrize(
    ("columns", "keeps_index"), [("x", True), ("xab", False), ("xabck", True), ("xabck", False)]
)
def test_columns_from_separate_reads(tmp_path, columns, keeps_index):
    table, columns = line(), list(columns)
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path / "six", write_index=keeps_index)
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path / "four", write_index=keeps_index)
    X = dd.read_parquet(tmp_path / "six", columns=columns)
    for folder in ("six", "four"):
        y, shift = (dd.read_parquet(tmp_path / folder, columns=[c])[c] for c in ("y", "shift"))
        model = gdfast.fit(X, y, offset=shift)
        assert model.coef[0] == pytest.approx(2)
        scored = X.assign(p=model.predict(X, offset=shift)).compute()
        assert_allclose(scored["p"], table["y"], atol=1e-12)
    lazy = dd.read_parquet(tmp_path / "six")
    for shift in (lazy["shift"], table["shift"].to_numpy()):
        predictions = model.predict(lazy[columns], offset=shift)
        assert_allclose(predictions.compute(), table["y"], atol=1e-12)
        assert_allclose(lazy.assign(p=predictions)[["p"]].compute()["p"], table["y"], atol=1e-12)


def test_matching_blocks_of_unknown_size_cost_no_pass_to_count():
    table, calls = line(), []

    def counted(part):
        calls.append(len(part))
        return part

    def passes(lazy):
        calls.clear()
        model = gdfast.fit(lazy[["x"]], lazy["y"], offset=lazy["shift"])
        model.predict(lazy, offset=lazy["shift"])
        return len(calls) / 3

    def make_chunks():
        return ({"X": p[["x"]], "y": p["y"], "offset": p["shift"]} for p in [counted(table)])

    gdfast.fit_chunks(make_chunks)
    expected = len(calls)
    lazy = as_files(table, (100, 200, 300))
    assert passes(lazy.map_partitions(counted, meta=table.iloc[:0])) == expected


def restless(table, change):
    """A frame of three partitions, which are `change(table, number of the pass)` cut in three."""
    numbers = itertools.count()
    whole = dask.delayed(lambda: change(table, next(numbers)))()
    parts = [dask.delayed(lambda t, k: t.iloc[k::3])(whole, k) for k in range(3)]
    return dd.from_delayed(parts, table.iloc[:0])


CHANGES = {
    "value": (lambda t: t.assign(x=np.nextafter(t["x"], 9)), "other values than the first"),
    "level": (lambda t: t.assign(town=np.roll(t["town"], 1)), "other values than the first"),
    "label": (lambda t: t.assign(y=np.roll(t["y"], 1)), "other values than the first"),
    "weight": (lambda t: t.assign(w=2.0), "other values than the first"),
    "fewer": (lambda t: t[1:], "1,199 rows, and the first 1,200"),
    "none": (lambda t: t[:0], "got no rows"),
    "new level": (lambda t: t.assign(town="z"), r"Block \d changed between passes"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_rows_that_change_between_passes_are_refused(name):
    change, message = CHANGES[name]
    lazy = restless(shops().assign(w=1.0), lambda t, number: change(t) if number > 1 else t)
    with pytest.raises(ValueError, match=message):
        gdfast.fit(lazy[["x", "town"]], lazy["y"], loss="logistic", sample_weight=lazy["w"])


def test_rows_that_move_must_take_their_targets_along():
    table = shops()
    lazy = restless(table, lambda t, number: t.sample(frac=1, random_state=number))
    whole = gdfast.fit(table[["x", "town"]], table["y"], loss="logistic")
    model = gdfast.fit(lazy[["x", "town"]], lazy["y"], loss="logistic")
    assert_allclose(flat(model), flat(whole), 1e-7)
    with pytest.raises(ValueError, match=r"changed between passes.*persist"):
        gdfast.fit(lazy[["x"]].values, table["z"].to_numpy())


def test_only_blocks_that_are_computed_anew_pay_for_a_checksum():
    X, y = simulate("squared", 100)
    lazy = da.from_array(X, (50, -1)) + 1
    with mock.patch("gdfast._distributed.cluster.checksum", return_value=0) as checksum:
        gdfast.fit(lazy.persist(), y, sample_weight=pd.Series(np.ones(100)))
        assert not checksum.called
        gdfast.fit(lazy.persist(), da.from_array(y, 50) + 1)
        assert checksum.called


def test_blocks_that_belie_their_declared_size_are_refused():
    X, y = simulate("squared", 100)
    with pytest.raises(ValueError, match="blocks of other sizes"):
        gdfast.fit(da.from_array(X, (50, -1)).map_blocks(lambda block: block[1:]), y)


def test_the_checksum_of_text_is_the_same_in_every_process():
    code = """
import pandas
from gdfast._inputs.batch import Batch
from gdfast._distributed.checksum import checksum
X = pandas.DataFrame({"town": ["a", "b"], "x": [1, 2]})
print(checksum(Batch.read(X, ["no", "yes"], categorical=())))
"""
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments
    )
    assert int(first) == int(second)


def shuffled(lazy, step):
    if step == "merge":
        return lazy.merge(dd.from_pandas(pd.DataFrame({"k": range(7)}), npartitions=3), on="k")
    return getattr(lazy, step)("k")


@pytest.mark.parametrize("step", ["set_index", "merge", "sort_values", "shuffle"])
def test_predictions_stay_with_their_rows_after_a_shuffle(step):
    table = line(4000)
    lazy = shuffled(as_files(table, (1000,) * 4), step)
    model = gdfast.fit(lazy[["x"]], lazy["y"], offset=lazy["shift"])
    features = lazy.map_partitions(lambda part: part[["x"]], meta={"x": float})
    assert gdfast.fit(features, lazy["y"] - lazy["shift"]).coef == pytest.approx(2)
    scored = lazy.assign(p=model.predict(lazy, offset=0))[["p", "x"]].compute()
    assert_allclose(scored["p"], 2 * scored["x"], atol=1e-12)
    for X, shift in (
        (lazy, lazy["shift"]),
        (lazy[["x"]], lazy["shift"]),
        (lazy, lazy["shift"].repartition(npartitions=2)),
    ):
        predictions = model.predict(X, offset=shift)
        assert predictions.divisions == lazy.divisions
        scored = lazy.assign(p=predictions)[["p", "y"]].compute()
        assert len(scored) == len(table)
        assert_allclose(scored["p"], scored["y"], atol=1e-12)


@pytest.mark.parametrize("step", ["set_index", "merge", "shuffle"])
def test_arrays_with_a_shuffle_each_are_refused(step):
    table = line()
    lazy = shuffled(dd.from_pandas(table.assign(y=2 * table["x"]), npartitions=4), step)
    with dask.config.set(scheduler="sync"):
        with pytest.raises(ValueError, match="X and y each come from a shuffle of their own"):
            gdfast.fit(lazy[["x"]].values, lazy["y"].values)
        lazy = lazy.persist()
        assert gdfast.fit(lazy[["x"]].values, lazy["y"].values).coef == pytest.approx(2)


def test_a_target_in_memory_is_not_paired_with_a_shuffle():
    table = line()
    lazy = shuffled(dd.from_pandas(table.assign(y=2 * table["x"]), npartitions=4), "merge")
    with dask.config.set(scheduler="sync"):
        with pytest.raises(ValueError, match="X comes from a shuffle"):
            gdfast.fit(lazy[["x"]], lazy["y"].compute().to_numpy())
        with pytest.raises(ValueError, match="X comes from a shuffle"):
            gdfast.sklearn.GDClassifier().fit(lazy[["x"]], lazy["y"] > 0)
        assert gdfast.sklearn.GDRegressor().fit(lazy[["x"]], lazy["y"]).coef_ == pytest.approx(2)
        lazy = lazy.persist()
        assert gdfast.fit(lazy[["x"]], lazy["y"].compute().to_numpy()).coef == pytest.approx(2)


def test_labels_in_memory_keep_their_order_and_their_checks():
    table = shops()
    X, order = dd.from_pandas(table[["x"]], npartitions=3), ["yes", "no"]
    y = pd.Categorical(table["y"], order)
    whole = gdfast.fit(table[["x"]], y, loss="logistic")
    lazy = dd.from_pandas(pd.Series(y), npartitions=2)
    for form in (y, lazy, pa.array(y), pl.Series(list(y), dtype=pl.Enum(order))):
        model = gdfast.fit(X, form, loss="logistic")
        assert model.classes.tolist() == order
        assert_allclose(flat(model), flat(whole), 1e-7)
    with pytest.raises(ValueError, match=r"In block 2: y .*missing"):
        gdfast.fit(X, [*y[:-1], np.nan], loss="multinomial")


def test_the_indexes_of_vectors_are_compared_with_each_other():
    table = line().set_axis(range(1000, 1600))
    X = as_files(table[["x"]], (300, 300))
    assert gdfast.fit(X, table["y"], offset=table["shift"]).coef == pytest.approx(2)
    with pytest.raises(ValueError, match="index of offset is not that of y"):
        gdfast.fit(X, table["y"], offset=table["shift"][::-1])


@pytest.mark.slow
def test_frames_on_a_cluster(client):
    table = shops()
    lazy = dd.from_pandas(table, npartitions=4).shuffle("z")
    model = gdfast.fit(lazy[["x", "town"]], lazy["y"], loss="logistic")
    whole = gdfast.fit(table[["x", "town"]], table["y"], loss="logistic")
    assert_allclose(flat(model), flat(whole), 1e-7)
    scored = lazy.assign(p=model.predict(lazy)).compute()
    assert_allclose(scored["p"], whole.predict(scored), 1e-7)
    y = as_files(table["y"], (100, 500, 600))
    model = gdfast.fit(as_files(table[["x", "town"]], (400,) * 3), y, loss="logistic")
    assert_allclose(flat(model), flat(whole), 1e-7)
    noise = da.zeros(1200, chunks=400).map_blocks(lambda b: np.random.default_rng().random(b.shape))
    with pytest.raises(ValueError, match="changed between passes"):
        gdfast.fit(noise, table["x"])


@pytest.mark.parametrize("target", ["y", "town"])
@pytest.mark.parametrize("method", ["predict", "predict_linear", "predict_class"])
def test_predictions_on_a_frame_have_its_index(method, target):
    table = shops().set_axis([f"shop {k}" for k in range(1200)]).rename_axis("name")
    loss = "logistic" if target == "y" else "multinomial"
    predict = getattr(gdfast.fit(table[["x"]], table[target], loss=loss, l2=0.1), method)
    lazy, expected = as_frame(cut(table, (700, 0, 500))), predict(table)
    for X in (lazy, lazy["x"]):
        result = predict(X)
        assert isinstance(result, dd.DataFrame if expected.ndim == 2 else dd.Series)
        assert result.npartitions == 3
        computed = result.compute()
        assert computed.index.equals(table.index)
        assert np.all(computed.dtypes == result.dtypes)
        assert np.asarray(computed) == pytest.approx(expected)
        if expected.ndim == 2:
            assert list(result.columns) == list(computed.columns) == ["a", "b", "c"]


def test_unknown_categories_and_empty_partitions():
    table = shops()
    lazy = as_files(table, (300, 0, 300, 600)).astype({"town": "category", "y": "category"})
    assert not lazy["town"].cat.known
    whole = gdfast.fit(table[["x", "town"]], table["y"], loss="logistic")
    for y in (lazy["y"], lazy["y"].repartition(npartitions=2)):
        model = gdfast.fit(lazy[["x", "town"]], y, loss="logistic")
        assert_allclose(flat(model), flat(whole), 1e-7)
    assert_allclose(model.predict(lazy).compute(), whole.predict(table), 1e-7)

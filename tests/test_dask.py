"""Dask arrays and frames, on the default scheduler and on a real cluster."""

import os
import signal
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("name", ["diamonds", "ames", "credit", "insurance"])
def test_real_data(real_data, client, name):
    X, y, loss = real_data.load(name)
    lazy = da.from_array(X, (len(X) // 5, -1))
    model = gdfast.fit(lazy, y, loss=loss, **real_data.extras(name))
    assert model.converged
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=1e-10)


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

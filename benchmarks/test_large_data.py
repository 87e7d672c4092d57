"""Many groups, single rows of a stream, Dask, and files larger than the memory."""

import os
import pickle
import re
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from peers import ACCURACY, accurate_call, optimum, value
from problems import likelihood, regression
from sklearn.linear_model import LogisticRegression, SGDRegressor

import gdfast
from gdfast._distributed import cluster
from gdfast.reference import LinearModel

GROUPS, ROWS = 100_000, 20


def batched_numpy(X, y, groups):
    """It may count on groups of equal size, and on sorted labels if they are."""
    if (groups[1:] < groups[:-1]).any():
        order = np.argsort(groups, kind="stable")
        X, y = X[order], y[order]
    A = np.concatenate([np.ones((len(X), 1)), X], axis=1).reshape(-1, ROWS, X.shape[1] + 1)
    AT = A.transpose(0, 2, 1)
    return np.linalg.solve(AT @ A, AT @ y.reshape(-1, ROWS, 1))[:, 1:, 0]


@pytest.mark.parametrize("name", ["gdfast", "batched NumPy"])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_groups(race, order, name):
    (X, y), groups = regression(GROUPS * ROWS, 5), np.arange(GROUPS * ROWS) // ROWS
    if order == "shuffled":
        groups = np.random.default_rng(0).permutation(groups)
    solve = (lambda *rows: gdfast.fit_groups(*rows).coef) if name == "gdfast" else batched_numpy
    work = f"100,000 groups of 20 x 5, least squares, {order}"
    coef = race(work, name, lambda: solve(X, y, groups), {"all": (4, ())})
    last = np.c_[X[groups == GROUPS - 1], np.ones(ROWS)]
    assert coef[-1] == pytest.approx(np.linalg.lstsq(last, y[groups == GROUPS - 1])[0][:5], 1e-7)


@pytest.mark.parametrize("name", ["gdfast", "integer labels"])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_text_labels(race, order, name):
    (X, y), numbers = regression(5_000_000, 2), np.arange(5_000_000) // 5
    if order == "shuffled":
        numbers = np.random.default_rng(0).permutation(numbers)
    groups = numbers
    if name == "gdfast":
        groups = pd.Series([f"shop {k}" for k in range(1_000_000)]).take(numbers)
    work = f"1,000,000 groups of 5 x 2 with text labels, fit and predict, {order}"
    found = race(
        work, name, lambda: gdfast.fit_groups(X, y, groups).predict(X, groups), {"all": (0.5, ())}
    )
    A = np.c_[X[numbers == 7], np.ones(5)]
    assert found[numbers == 7] == pytest.approx(A @ np.linalg.lstsq(A, y[numbers == 7])[0])


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
@pytest.mark.parametrize("name", ["gdfast", "none separated"])
def test_separated_groups(race, name):
    """The dummy is set in four rows of each group. They have both classes, or only one."""
    X, y = likelihood("logistic", 2_000_000, 3, "raw")
    groups, place = np.divmod(np.arange(len(y)), 100)
    is_separated = (groups % 3 == 0) & (name == "gdfast")
    X, y = np.c_[X, place < 4], np.where(place < 4, is_separated | place % 2, y)
    work, targets = "20,000 logistic groups, a third separated by a dummy", {"all": (1 / 4, ())}
    fits = race(work, name, lambda: gdfast.fit_groups(X, y, groups, loss="logistic"), targets)
    assert (fits.status == np.where(is_separated[::100], "separated", "converged")).all()


@pytest.mark.parametrize("name", ["gdfast", "LogisticRegression loop"])
@pytest.mark.parametrize("rows", [20, 200])
def test_logistic_groups(race, rows, name):
    """The peer has its default penalty, and its loosest tolerance that reaches the optimum."""
    X, y = likelihood("logistic", 2000 * rows, 5, "raw")
    groups, parts = np.arange(len(y)) // rows, np.arange(len(y)).reshape(-1, rows)
    cases = [LinearModel(X[k], y[k], "logistic", 1 / rows) for k in parts]

    def solve(tol=None, cases=cases):
        if name == "gdfast":
            fits = gdfast.fit_groups(X, y, groups, loss="logistic", l2=1 / rows)
            return fits.coef, fits.intercept
        peers = [LogisticRegression(solver="newton-cholesky", tol=tol).fit(c.X, c.y) for c in cases]
        return [peer.coef_ for peer in peers], [peer.intercept_ for peer in peers]

    def is_accurate(answer):
        triples = zip(cases[:50], *answer, strict=False)
        return all(value(c, *x) <= optimum(c) * (1 + ACCURACY) for c, *x in triples)

    call = solve
    if name != "gdfast":
        call = partial(
            solve, *accurate_call(partial(solve, cases=cases[:50]), is_accurate, True, 9).args
        )
    assert is_accurate(
        race(f"2,000 groups of {rows} x 5, logistic", name, call, {"all": (100, ())})
    )


@pytest.mark.parametrize("name", ["gdfast", "SGDRegressor"])
@pytest.mark.parametrize("method", ["auto", "SGD"])
def test_update_one_row(race, method, name):
    X, y = regression(1000, 20, True)
    rows = [(X[k : k + 1], y[k : k + 1]) for k in range(1000)]
    model = SGDRegressor(penalty=None, learning_rate="constant", eta0=0.01)
    update = model.partial_fit
    if name == "gdfast":
        model = gdfast.OnlineModel(method="auto" if method == "auto" else gdfast.SGD(0.01))
        update = model.update
    race(
        f"update on 1,000 single rows, {method}",
        name,
        lambda: [update(*row) for row in rows],
        {"all": (20, ())},
    )
    assert np.mean((model.predict(X) - y) ** 2) < 0.4


@cache
def tall_problem():
    case = LinearModel(*likelihood("logistic", 4_000_000, 20, "raw"), "logistic")
    return case, optimum(case)


@pytest.fixture(params=["threads", "two processes"])
def scheduler(request):
    if request.param == "threads":
        yield request.param
        return
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    # A cluster sets OMP_NUM_THREADS=1 in this process too, which would slow all later fits.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(dashboard_address=None, **options) as workers,
        Client(workers),
    ):
        yield request.param


@pytest.mark.parametrize("name", ["gdfast", "dask-glm newton", "dask-glm lbfgs"])
def test_dask(race, note, monkeypatch, scheduler, name):
    """dask-glm's solvers are called bare, on blocks that already have the column of ones."""
    if "lbfgs" in name and scheduler != "threads":
        pytest.skip("it does not reach the optimum on threads either")
    case, best = tall_problem()
    table = case.X if name == "gdfast" else np.c_[case.X, np.ones(len(case.y))]
    X, y = dask.persist(da.from_array(table, (500_000, -1)), da.from_array(case.y, 500_000))

    def solve(tol=None):
        if name == "gdfast":
            model = gdfast.fit(X, y, loss="logistic")
            return model.coef, model.intercept
        algorithm = getattr(pytest.importorskip("dask_glm.algorithms"), name.split()[1])
        x = algorithm(X, y, tol=tol, max_iter=60)
        return x[:-1], x[-1]

    def is_accurate(answer):
        return value(case, *answer) <= best * (1 + ACCURACY)

    call = accurate_call(solve, is_accurate, name != "gdfast", 3)
    if call is None:
        pytest.skip(f"{name} does not reach the optimum")
    target = 5 if scheduler == "threads" else 6
    assert is_accurate(
        race(f"Dask, logistic, 4,000,000 x 20, {scheduler}", name, call, {"all": (target, ())})
    )
    if name == "gdfast" and scheduler == "threads":
        note(f"Dask, logistic: bytes from a block in each pass: {traffic(monkeypatch, call)}")


def traffic(monkeypatch, call):
    sizes, run = [], cluster._Blocks.__call__

    def measured(*arguments):
        result = run(*arguments)  # merged sums are as large as one block's
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(cluster._Blocks, "__call__", measured)
    call()
    return sizes


CAPPED = """
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
print("peak:", open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory with Linux's data limit")
def test_parquet_beyond_memory(note, tmp_path):
    rng, truth = np.random.default_rng(0), np.linspace(-0.5, 0.5, 20)
    scales = np.logspace(-1, 2, 20)
    for k in range(50):
        Z = rng.standard_normal((20, 500_000))
        table = {f"x{j}": (Z[j] + 2) * scales[j] for j in range(20)}
        table["y"] = rng.logistic(size=500_000) < truth @ Z
        pq.write_table(pa.table(table), tmp_path / f"{k:02}.parquet", 100_000, use_dictionary=False)
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    example, started = Path(__file__).parent.parent / "examples" / "parquet.py", time.perf_counter()
    # Arrow's own allocator reserves more address space than it uses, which the limit would count.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", CAPPED, example, tmp_path, "y"]
    output = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout
    seconds = time.perf_counter() - started
    for path in tmp_path.iterdir():
        path.unlink()
    passes, peak = (int(re.search(rf"{word}: (\d+)", output)[1]) for word in ("passes", "peak"))
    note(
        f"Parquet, {size / 1e9:.2f} GB: {passes} passes, {seconds:.1f} s, peak {peak / 1e3:.0f} MB"
    )
    coef = [float(number) for number in re.findall(r"^x\d+ +(\S+)", output, re.MULTILINE)]
    assert "status: converged" in output
    assert coef * scales == pytest.approx(truth, abs=3e-3)
    assert (size > 4e9, passes <= 8) == (True, True)

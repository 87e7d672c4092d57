"""Threads, forks and signals."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import parameters, python, regression
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast._runtime import resources

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
DATA = """
import os, signal, threading, numpy as np, gdfast
rng = np.random.default_rng(0)
X = rng.standard_normal((200_000, 3))
y = X.sum(axis=1) + rng.standard_normal(len(X))
"""


@pytest.mark.parametrize("method", ["auto", "gd", "sgd", gdfast.SGD(0.001, batch_size=8)])
@pytest.mark.parametrize(("n", "d", "order"), [(100_000, 3, "C"), (9_000, 70, "F")])
def test_same_bits_for_any_thread_count(n, d, order, method):
    X, y = regression(n, d)
    options = {"method": method, "max_iter": 3, "tol": 1e-12 if method == "auto" else 0}
    runs = [gdfast.fit(X.copy(order), y, n_threads=k, **options) for k in (1, 2, 2, 3, 7, None)]
    for run in runs[1:]:
        assert_array_equal(parameters(run), parameters(runs[0]))
        assert_array_equal(run.history.loss, runs[0].history.loss)


def test_repeats_give_the_right_bits(faults):
    case = faults["T2"]()
    runs = [gdfast.fit(case["X"], case["y"], n_threads=2) for _ in range(case["repeats"])]
    assert len({parameters(run).tobytes() for run in runs}) == 1
    assert_allclose(parameters(runs[0]), [case["intercept"], *case["coef"]], rtol=1e-12)


def test_the_seed_sets_the_shuffle():
    X, y = regression()
    first, again, other = (gdfast.fit(X, y, method="sgd", seed=seed).coef for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).all()


def test_concurrent_fits():
    problems = [regression(60_000, 8, seed) for seed in range(4)] * 5
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda problem: gdfast.fit(*problem), problems))
    for model, problem in zip(models, problems, strict=True):
        assert_array_equal(model.coef, gdfast.fit(*problem, n_threads=1).coef)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_concurrent_fits_of_every_kind_on_the_same_x(layout):
    X, y = regression(30_000, 6)
    X, counts = layout(X), np.round(np.abs(y))
    jobs = [
        (y, {}),
        (y, {"l1": 0.1}),
        (y, {"method": "sgd"}),
        (y, {"loss": gdfast.Huber(0.3), "method": "lbfgs"}),
        (y > 1, {"loss": "logistic", "covariance": "robust"}),
        (counts, {"loss": "poisson", "method": "bfgs"}),
        (counts % 3, {"loss": "multinomial"}),
    ]

    def run(job, n_threads=3):
        return gdfast.fit(X, job[0], n_threads=n_threads, **job[1]).coef.tobytes()

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(run, jobs * 4)) == [run(job, 1) for job in jobs] * 4


def test_an_error_in_one_thread_leaves_the_others_alone():
    X, y = regression(60_000, 8)
    spoiled = np.where(np.arange(len(y)) == 59_000, np.nan, y)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(gdfast.fit, X, target, n_threads=2) for target in [y, spoiled] * 8]
    assert {run.result().coef.tobytes() for run in runs[::2]} == {gdfast.fit(X, y).coef.tobytes()}
    assert all("59000" in str(run.exception()).replace(",", "") for run in runs[1::2])


@posix
def test_fork_while_another_thread_fits():
    """The first forks come while that thread is still starting the workers."""
    code = """
import sys
sys.setswitchinterval(1e-5)
def fit(n_threads):
    return gdfast.fit(X, y > 0, loss="logistic", n_threads=n_threads).coef.tobytes()
expected, seen, done, children = fit(1), set(), threading.Event(), []
def keep_fitting():
    while not (seen and done.is_set()):
        seen.add(fit(3))
thread = threading.Thread(target=keep_fitting)
thread.start()
while "concurrent" not in sys.modules and not seen:
    pass
for _ in range(12):
    children.append(os.fork())
    if not children[-1]:
        signal.alarm(60)
        os._exit(0 if fit(2) == expected else 1)
print({os.waitpid(child, 0)[1] for child in children})
done.set()
thread.join()
print(seen == {expected})
"""
    assert python("-c", DATA + code).stdout.split() == ["{0}", "True"]


@posix
def test_fit_then_fork_then_fit():
    code = """
parent = gdfast.fit(X, y, n_threads=2).coef
if os.fork() == 0:
    signal.alarm(60)
    same = (gdfast.fit(X, y, n_threads=2).coef == parent).all()
    os._exit(0 if same and threading.active_count() > 1 else 1)
print(os.wait()[1])
"""
    assert python("-c", DATA + code).stdout.strip() == "0"


@posix
@pytest.mark.parametrize(
    "call",
    [
        "gdfast.fit(X, y, method=gdfast.SGD(1e-3), tol=0, max_iter=10**12)",
        "gdfast.fit(X[:9], y[:9], method=gdfast.GD(1e-3), tol=0, max_iter=10**12)",
        "gdfast.fit(np.broadcast_to(np.ones(3000), (10**7, 3000)), np.ones(10**7))",
    ],
)
def test_ctrl_c_ends_a_run_that_would_not_end(call):
    """The timer is a Python thread, so this also needs the run to release the GIL."""
    code = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {call}
except KeyboardInterrupt:
    print(gdfast.fit(X, y).status)
"""
    assert python("-c", DATA + code).stdout.strip() == "converged"


@pytest.mark.parametrize(
    ("call", "environment"),
    [("gdfast.fit(X, y, n_threads=1)", {}), ("gdfast.fit(X, y)", {"OMP_NUM_THREADS": "1"})],
)
def test_one_thread_means_no_workers(call, environment):
    code = f"{DATA}\n{call}\nprint(threading.active_count())"
    assert python("-c", code, **environment).stdout.strip() == "1"


def test_a_fit_while_the_interpreter_closes():
    code = "import atexit; atexit.register(lambda: print(gdfast.fit(X, y, n_threads=2).status))"
    for before in ("", "gdfast.fit(X, y, n_threads=2)\n"):
        assert python("-c", DATA + before + code).stdout.strip() == "converged"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity():
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(gdfast.build_info())"
    assert "'n_threads': 1" in python("-c", DATA + code).stdout


@pytest.mark.parametrize(
    ("quota", "visible", "threads"),
    [
        ("200000 100000", 64, 2),
        ("50000 100000", 64, 1),
        ("150000 100000", 64, 2),
        ("max 100000", 8, 8),
        ("-1 100000", 8, 8),
        ("800000 100000", 2, 2),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_container_quota(monkeypatch, version, quota, visible, threads):
    """The limit is on the parent of this process's group."""
    files = {"/proc/self/cgroup": "0::/pod/job", "/sys/fs/cgroup/pod/cpu.max": quota}
    if version == 1:
        names = [f"/sys/fs/cgroup/cpu/pod/cpu.cfs_{part}_us" for part in ("quota", "period")]
        files = dict(zip(names, quota.split(), strict=True))
        files["/proc/self/cgroup"] = "5:memory:/other\n4:cpu,cpuacct:/pod/job"
    monkeypatch.setattr(resources, "_read", lambda path: files.get(path, ""))
    monkeypatch.setattr(resources, "_cpu_quotas", resources._cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(visible), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert gdfast.build_info()["n_threads"] == threads


def test_import_is_light_and_changes_nothing():
    code = """
import os, sys, threading
before = dict(os.environ)
from gdfast import *
heavy = {"scipy", "sklearn", "pandas", "tqdm", "narwhals", "concurrent.futures"} & set(sys.modules)
print(heavy or None, before == dict(os.environ), threading.active_count(), 5e-324 * 2)
"""
    assert python("-c", code).stdout.split() == ["None", "True", "1", "1e-323"]


def test_each_name_is_imported_on_first_use():
    code = """
import sys, gdfast
print("gdfast._linear" in sys.modules, set(gdfast.__all__) <= set(dir(gdfast)))
print(gdfast.methods.GD is gdfast.GD, gdfast.losses.Huber is gdfast.Huber, hasattr(gdfast, "fix"))
print(gdfast.minimize(lambda x: (x - 1) ** 2, 0.0).converged, "gdfast._linear" in sys.modules)
"""
    expected = ["False", "True", "True", "True", "False", "True", "False"]
    assert python("-c", code).stdout.split() == expected


def test_the_global_random_state_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    gdfast.fit(*regression(), method="sgd", init="random")
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002

"""Saved models come back whole, and damaged files are refused."""

import dataclasses
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from glm import simulate
from helpers import exact_solution
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gdfast

X, CLASSES = simulate("multinomial", 90, 2)
FRAME = pd.DataFrame({"größe": X[:, 0], 7: pd.cut(X[:, 1], 3), "kind": ["a\n", '"b"', "<c>"] * 30})
FITS = {
    "plain": lambda: gdfast.fit(X, X[:, 0] ** 2),
    "frame": lambda: gdfast.fit(FRAME, X[:, 1] ** 2, loss="huber", covariance="robust"),
    "text labels": lambda: gdfast.fit(X, np.array(["x", "é", "z z"])[CLASSES], loss="multinomial"),
    "object labels": lambda: gdfast.fit(X, pd.Series(["no", "yes", "no"] * 30), loss="logistic"),
    "bytes": lambda: gdfast.fit(X, np.array([b"\xff", b"b"])[CLASSES % 2], loss="logistic"),
    "levels": lambda: gdfast.fit(FRAME, CLASSES, loss="multinomial", l2=0.1, covariance="HC3"),
    "dates": lambda: gdfast.fit(X, CLASSES.astype("M8[D]").astype("M8[ns]"), loss="multinomial"),
    "booleans": lambda: gdfast.fit(X, CLASSES > 0, loss="logistic", covariance="classical"),
    "schedule": lambda: gdfast.fit(
        X,
        CLASSES,
        method=gdfast.SGD(gdfast.schedules.Step(0.1, 1)),
        tol=0,
        max_iter=3,
        record_path=True,
    ),
    "dependent": lambda: gdfast.fit(FRAME.assign(copy=X[:, 0]), CLASSES, loss="poisson", offset=1),
}


def predict(model):
    rows = FRAME.assign(copy=X[:, 0]) if model.encoding else X
    return model.predict(rows, offset=1 if model.details.has_offset else None)


@pytest.mark.filterwarnings("ignore:The data do not determine")
@pytest.mark.parametrize("how", ["save", "pickle"])
@pytest.mark.parametrize("name", FITS)
def test_round_trip(tmp_path, name, how):
    model = FITS[name]()
    model.save(tmp_path / "model")
    copy = gdfast.load(tmp_path / "model") if how == "save" else pickle.loads(pickle.dumps(model))
    assert os.listdir(tmp_path) == ["model"]
    assert copy._fitted_rows is None  # A file never holds the data.
    for field in (f for f in dataclasses.fields(model) if f.name != "_fitted_rows"):
        assert_equal(getattr(copy, field.name), getattr(model, field.name))
    assert model.classes is None or copy.classes.dtype == model.classes.dtype
    assert_array_equal(predict(copy), predict(model))
    assert copy.summary() == model.summary()


def test_a_function_is_replaced_by_its_name(tmp_path):
    model = gdfast.fit(X, CLASSES, method=gdfast.GD(lambda k: 0.5))
    model.save(tmp_path / "model")
    for copy in (gdfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.history.learning_rate, model.history.learning_rate)
        with pytest.raises(ValueError, match=r"lambda.*not stored"):
            gdfast.fit(X, CLASSES, method=copy.method)
    assert pickle.loads(pickle.dumps(gdfast.minimize(np.square, 1.0))).converged


def test_version_1_still_loads():
    """A logistic model in which each level's probability is its share of "yes"."""
    model = gdfast.load(Path(__file__).parent / "data" / "version1.gdfast")
    rows = pd.DataFrame({"plan": ["basic", "pro"]})
    assert (model.status, model.loss, model.feature_names) == (
        "converged",
        "logistic",
        ("plan[pro]",),
    )
    assert_allclose(model.predict(rows), [1 / 4, 2 / 3])
    assert model.predict_class(rows).tolist() == ["no", "yes"]
    assert_allclose(model.stderr, np.sqrt([1 + 1 / 3 + 1 / 2 + 1]))
    assert "plan[pro]" in model.summary()


def first_format(name):
    """A model that release fb273d4 saved, and the rows that it was fitted on."""
    k = np.arange(24)
    rows = pd.DataFrame({"area": 40.0 + k * 7 % 31, "town": ["alder", "birch", "cedar"] * 8})
    model = gdfast.load(Path(__file__).parent / "data" / f"version1_{name}.gdfast")
    return model, rows, rows["area"] / 10 + k % 3 + k * 5 % 7 / 4


def test_a_penalised_model_of_version_1_keeps_its_reference_level(tmp_path):
    model, rows, y = first_format("ridge_levels")
    A = pd.get_dummies(rows, drop_first=True, dtype=float).to_numpy()
    intercept, coef, _ = exact_solution(A, y, 0.5)
    model.save(tmp_path / "again")
    for copy in (model, gdfast.load(tmp_path / "again")):
        assert copy.feature_names == ("area", "town[birch]", "town[cedar]")
        assert_allclose(copy.predict(rows), A @ coef + intercept, 1e-13)
        with pytest.raises(ValueError, match="level 'elm'"):
            copy.predict(rows.assign(town="elm"), unseen="mean")


def test_robust_errors_of_version_1_are_called_what_they_are():
    model, rows, y = first_format("robust_errors")
    A = sm.add_constant(pd.get_dummies(rows, drop_first=True, dtype=float))
    peer = sm.WLS(y, A, 1 + np.arange(24) % 4).fit(cov_type="HC0")
    assert_allclose(model.predict(rows.assign(double=2 * rows["area"])), peer.fittedvalues, 1e-12)
    assert_allclose(model.stderr[1:3], peer.bse[2:], 1e-10)
    assert "robust (HC0)" in model.summary()
    assert "Weights: precision" in model.summary()
    assert model.details.undetermined == (1, 4)


def test_class_errors_of_version_1_stay_against_the_mean():
    model, rows, _ = first_format("multinomial_errors")
    k = np.arange(24)
    codes = np.array([1, 2, 0])[(k * k // 3 + k // 5) % 3]  # The classes are high, low and mid.
    peer = sm.MNLogit(codes, sm.add_constant(rows["area"])).fit(disp=0, tol=1e-13)
    assert_allclose(model.predict(rows), peer.predict(), 1e-7)
    assert "against the mean of the classes" in model.summary()
    assert f"{model.stderr[0, 0]:.6g}" in model.summary()


def test_damage_is_refused_or_harmless(tmp_path):
    model, path = FITS["frame"](), tmp_path / "model"
    model.save(path)
    good = path.read_bytes()
    flipped = [good[:k] + bytes([good[k] ^ 0x41]) + good[k + 1 :] for k in range(0, len(good), 3)]
    messages = []
    for content in [b"", pickle.dumps(model), good[:-30], good[: len(good) // 2], *flipped]:
        path.write_bytes(content)
        try:
            assert_array_equal(predict(gdfast.load(path)), predict(model))
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > len(flipped) / 2
    assert all("is damaged, or is not a saved gdfast model" in message for message in messages)


def rewritten(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, old in members.items():
            archive.writestr(member, content(old) if member == name else old)
    return path


def test_a_newer_version_and_pickled_arrays_are_refused(tmp_path):
    path, pickled = tmp_path / "model", tmp_path / "objects.npy"
    np.save(pickled, np.array([print, print], object))
    FITS["plain"]().save(path)
    with pytest.raises(ValueError, match="damaged"):
        gdfast.load(rewritten(path, "coef.npy", lambda old: pickled.read_bytes()))
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade gdfast"):
        gdfast.load(
            rewritten(path, "model.json", lambda old: json.dumps(json.loads(old) | {"version": 3}))
        )


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    FITS["plain"]().save(tmp_path / "model")
    old = (tmp_path / "model").read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left.*model"):
        FITS["frame"]().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


@pytest.mark.skipif(os.name == "nt", reason="needs Unix permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_a_files_permissions(tmp_path, mode):
    (tmp_path / "model").touch()
    (tmp_path / "model").chmod(mode)
    FITS["plain"]().save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == mode


def test_damage_to_the_header_of_a_long_array_is_refused(tmp_path):
    path = tmp_path / "model"
    gdfast.fit(np.eye(3, 2000), [1, 2, 4], l2=1).save(path)
    good = path.read_bytes()
    start = good.index(b"NUMPY")
    for k in range(start, start + 100):
        path.write_bytes(good[:k] + bytes([good[k] ^ 3]) + good[k + 1 :])
        with pytest.raises(ValueError, match="is damaged"):
            gdfast.load(path)


def as_member(values):
    np.save(buffer := io.BytesIO(), values)
    return lambda old: buffer.getvalue()


def with_keys(**changes):
    return lambda old: json.dumps(json.loads(old) | changes)


@pytest.mark.parametrize(
    ("member", "content"),
    [
        ("coef.npy", as_member([1.0, np.nan])),
        ("coef.npy", as_member([1j, 2j])),
        ("intercept.npy", as_member(np.inf)),
        ("stderr.npy", as_member([1.0])),
        ("coef.npy", lambda old: old.replace(b"(2,), }", b"((2,) }")),
        ("model.json", with_keys(loss="hinge")),
        ("model.json", with_keys(loss="multinomial")),
        ("model.json", with_keys(classes=None)),
        ("model.json", with_keys(classes={"dtype": "i1", "bytes": False, "values": [0, 999]})),
        ("model.json", with_keys(version=0)),
    ],
)
def test_a_file_that_no_fit_could_have_made_is_refused(tmp_path, member, content):
    FITS["booleans"]().save(tmp_path / "model")
    with pytest.raises(ValueError, match="is damaged"):
        gdfast.load(rewritten(tmp_path / "model", member, content))

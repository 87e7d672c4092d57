"""Saved models come back whole, and damaged files are refused."""

import dataclasses
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from glm import simulate
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gdfast

X, CLASSES = simulate("multinomial", 90, 2)
FRAME = pd.DataFrame({"größe": X[:, 0], 7: pd.cut(X[:, 1], 3), "kind": ["a\n", '"b"', "<c>"] * 30})
FITS = {
    "plain": lambda: gdfast.fit(X, X[:, 0] ** 2),
    "frame": lambda: gdfast.fit(FRAME, X[:, 1] ** 2, loss="huber", covariance="robust"),
    "text labels": lambda: gdfast.fit(X, np.array(["x", "é", ""])[CLASSES], loss="multinomial"),
    "object labels": lambda: gdfast.fit(X, pd.Series(["no", "yes", "no"] * 30), loss="logistic"),
    "bytes": lambda: gdfast.fit(X, np.array([b"\xff", b"b"])[CLASSES % 2], loss="logistic"),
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


@pytest.mark.parametrize("how", ["save", "pickle"])
@pytest.mark.parametrize("name", FITS)
def test_round_trip(tmp_path, name, how):
    model = FITS[name]()
    model.save(tmp_path / "model")
    copy = gdfast.load(tmp_path / "model") if how == "save" else pickle.loads(pickle.dumps(model))
    assert os.listdir(tmp_path) == ["model"]
    for field in dataclasses.fields(model):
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

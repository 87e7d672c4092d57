"""Each loss that the kernels know, a new one included, works in streams, estimators and plots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_losses import PseudoHuber

import gdfast
from gdfast import SGD, OnlineModel, plot
from gdfast._kernels.dispatch import LOSS_KINDS
from gdfast._losses import read_loss
from gdfast.sklearn import GDRegressor

SETTINGS = {
    "tweedie": gdfast.Tweedie(1.5),
    "quantile": gdfast.Quantile(0.7),
    "custom": PseudoHuber(),
}
pytestmark = pytest.mark.parametrize(
    "loss", [SETTINGS.get(name, name) for name in LOSS_KINDS], ids=str
)


def rows(loss, n=300):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 1))
    y = rng.gamma(2, np.exp(X[:, 0] / 2))
    return X, 1.0 * (y > 2) if read_loss(loss).has_classes else y


def test_a_short_stream_gives_the_batch_fit(loss):
    X, y = rows(loss)
    model = OnlineModel(loss).update(X[:-1], y[:-1]).update(X[-1], y[-1])
    assert_allclose(model.predict(X), gdfast.fit(X, y, loss=loss).predict(X), 1e-6)


def test_a_textbook_rule_takes_steps_or_is_refused_at_once(loss):
    if read_loss(loss).needs_pilot:
        with pytest.raises(ValueError, match=r"delta|dispersion"):
            OnlineModel(loss, SGD(0.01))
    else:
        assert OnlineModel(loss, SGD(0.01)).update(*rows(loss)).result().n_iter == 300


def test_a_regressor_keeps_its_ridge_when_a_batch_is_refused(loss):
    (X, y), model = rows(loss), GDRegressor(loss, l2=0.1)
    if read_loss(loss).has_classes:
        with pytest.raises(ValueError, match="GDClassifier"):
            model.partial_fit(X, y)
        return
    model.partial_fit(X, y).set_params(l2=5.0)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    assert_allclose(model.coef_, gdfast.fit(X, y, loss=loss, l2=0.1).coef, 1e-6)


def test_the_plots_show_the_objective_and_the_mean_of_the_fit(loss):
    X, y = rows(loss)
    run = gdfast.fit(X, y, loss=loss, record_path=True)
    if read_loss(loss).has_output_per_class:
        with pytest.raises(ValueError, match="each class"):
            plot.path((X, y), run)
        return
    assert plot.path((X, y), run, resolution=5).data[0].customdata.min() >= run.objective
    curve = plot.line(X, y, run).data[1]
    assert_allclose(curve.y, run.predict(curve.x))

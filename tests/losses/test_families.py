"""Every family in the kernels' list must agree with its own terms, and with the reference."""

import re
from pathlib import Path

import numpy as np
import pytest
from glm import simulate

import gdfast
from gdfast import reference
from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._inference.estimate import expected_curvatures
from gdfast._inputs import targets
from gdfast._kernels.dispatch import LOSS_KINDS
from gdfast._losses import read_loss
from gdfast._losses.squared import Squared

SETTINGS = {"huber": gdfast.Huber(50.0), "tweedie": gdfast.Tweedie(1.05)}
SETTINGS["negative_binomial"] = gdfast.NegativeBinomial(2.0)
# The pinball loss has no second derivative to check.
LOSSES = [SETTINGS.get(name, name) for name in LOSS_KINDS if name not in ("custom", "quantile")]
SINGLE = [loss for loss in LOSSES if not read_loss(loss).has_output_per_class]
SOURCE = Path(__file__).parents[2] / "src" / "gdfast"


def terms(family, y, z):
    """The kernels' loss, slope and curvature of one row."""
    rows = ScaledRows(Data(np.empty((1, 0)), np.array([y])), True, None, family)
    slopes, curvatures = rows.row_terms(np.array([z]))
    return rows.loss_and_gradient(np.array([z]))[0], slopes.item(), curvatures.item()


@pytest.mark.parametrize("mean", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("loss", SINGLE)
def test_the_link_gives_the_best_prediction_and_its_curvature(loss, mean):
    family = read_loss(loss)
    z = family.link(mean)
    _, slope, curvature = terms(family, mean, z)
    assert slope == pytest.approx(0, abs=1e-14)
    assert family.curvature(mean) == pytest.approx(curvature)
    assert family.mean(np.array([z])).item() == pytest.approx(mean)
    assert family.mean_of_one(z) == pytest.approx(mean)


@pytest.mark.parametrize("loss", SINGLE)
def test_the_traits_hold_for_the_terms(loss):
    family = read_loss(loss).replace(delta=1.0 if read_loss(loss).is_robust else 0.0)
    shifted = terms(family, 0.75, 0.5)[0]
    assert family.is_residual == (terms(family, 0.25, 0.0)[0] == shifted)
    assert family.is_quadratic == (terms(family, 0.5, 0.5)[2] == terms(family, 0.5, 3.0)[2])
    limits = {family.lower_limit: -40.0, family.upper_limit: 40.0}
    for y in (0.0, 1.0):
        if y >= family.least_target:
            falls_for_ever = min(terms(family, y, z)[0] for z in (-40.0, 40.0)) < 1e-15
            assert falls_for_ever == (y in limits)
    assert family.can_separate == (not np.isnan(list(limits)).all())


@pytest.mark.parametrize("loss", LOSSES)
def test_the_null_model_is_the_optimum_with_no_columns(loss):
    X, y = simulate(loss)
    weight = np.linspace(0.1, 2, len(y))
    data, family, _ = targets.prepare(read_loss(loss), X, y, weight, None, None)
    intercepts = np.atleast_1d(family.null_model(data, True).intercepts)
    plain = reference.LinearModel(X[:, :0], y, loss, sample_weight=weight)
    assert plain.loss_and_gradient(intercepts)[1] == pytest.approx(0 * intercepts, abs=1e-13)


@pytest.mark.parametrize("loss", ["family", "links", "penalty", "tweedie", "", None, ["squared"]])
def test_an_unknown_loss_is_refused(loss):
    with pytest.raises(ValueError, match="loss must be one of 'squared'"):
        gdfast.fit([1, 2], [1, 2], loss=loss)


def test_a_loss_with_no_kernel_terms_has_no_value():
    family = Squared()
    family.kind = len(LOSS_KINDS)
    assert np.isnan(terms(family, 1.0, 2.0)[0])


@pytest.mark.skipif(not SOURCE.exists(), reason="needs the source")
def test_only_the_families_the_kernels_and_the_reference_test_for_a_loss_by_name():
    name = f"[\"']({'|'.join(LOSS_KINDS)})[\"']"
    branch = re.compile(
        rf"([=!]=|\bin|\bcase) [(\[{{]?{name}|{name} ([=!]=|in)|LossKind|\.kind == \d"
    )
    found = [
        f"{path.name}: {line.strip()}"
        for path in SOURCE.rglob("*.p[xy]*")
        if path.parent.name not in ("_losses", "_kernels", "__pycache__")
        and path.stem != "reference"
        for line in path.read_text(encoding="utf-8").splitlines()
        if branch.search(line)
    ]
    assert not found


@pytest.mark.parametrize("loss", SINGLE)
def test_the_expected_curvature_is_that_of_a_row_at_its_mean(loss):
    family, x = read_loss(loss), np.array([-0.7])
    rows = ScaledRows(Data(np.empty((1, 0)), np.array([0.9])), True, None, family)
    expected = expected_curvatures(rows, x, rows.row_terms(x))
    assert expected.item() == pytest.approx(terms(family, family.mean_of_one(-0.7), -0.7)[2])

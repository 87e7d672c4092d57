"""scikit-learn estimators over `gdfast.fit` and `fit_cv`. They need the `sklearn` extra."""

from gdfast.sklearn._classifier import GDClassifier
from gdfast.sklearn._cv import GDClassifierCV, GDRegressorCV
from gdfast.sklearn._regressor import GDRegressor

__all__ = ["GDClassifier", "GDClassifierCV", "GDRegressor", "GDRegressorCV"]

"""scikit-learn estimators over `gdfast.fit`. They need the `sklearn` extra."""

from gdfast.sklearn._classifier import GDClassifier
from gdfast.sklearn._regressor import GDRegressor

__all__ = ["GDClassifier", "GDRegressor"]

"""Maximise a likelihood of your own, by minimising its negative.

The model is a gamma distribution for the mean nucleus area of malignant tumours, in scikit-learn's
copy of the Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian).
"""

import math

import numpy as np
from sklearn.datasets import load_breast_cancer

import gdfast


def negative_log_likelihood(parameters, areas):
    shape, scale = parameters
    if shape <= 0 or scale <= 0:
        return math.inf  # outside the domain: the step is shortened
    log_density = (shape - 1) * np.log(areas / scale) - areas / scale
    return -np.sum(log_density - math.lgamma(shape) - math.log(scale))


def main():
    data = load_breast_cancer()
    areas = data.data[data.target == 0, list(data.feature_names).index("mean area")]
    # No gradient, no scaling, and a start that is a hundred times off.
    result = gdfast.minimize(negative_log_likelihood, [1.0, 1.0], args=(areas,))
    print(result.message)
    print(f"shape          {result.x[0]:.8g}")
    print(f"scale          {result.x[1]:.8g}")
    print(f"log-likelihood {-result.fun:.8g}")


if __name__ == "__main__":
    main()

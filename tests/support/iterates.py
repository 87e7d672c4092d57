"""The forms of X that the kernels read, and the iterates that `gdfast.reference` expects."""

import numpy as np
from helpers import compiled_orders

from gdfast import Newton, reference

FORMS = {
    "float64 C": lambda X: X,
    "float64 F": np.asfortranarray,
    "float32 C": lambda X: X.astype(np.float32),
    "float32 F": lambda X: X.astype(np.float32, order="F"),
    "int16": lambda X: (1.5 * X).astype(np.int16),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
}


def expected_path(model, method, n_iter, start=None, seed=0):
    if isinstance(method, Newton):
        return reference.newton(model, n_iter, start)
    if getattr(method, "batch_size", None) is None:
        return reference.descend(model, method, n_iter, start)
    rows = np.arange(len(model.y))
    rows = rows if model.sample_weight is None else rows[model.sample_weight > 0]
    orders = compiled_orders(rows, seed, n_iter) if method.shuffle else [rows] * n_iter
    return reference.sweep(model, method, orders, start)

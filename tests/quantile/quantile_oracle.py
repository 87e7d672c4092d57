"""Judges quantile fits by HiGHS's simplex method and long doubles. It shares no gdfast code."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

HIGHS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
BOX = 1e3  # A better point is sought within so many typical residuals.


def pinball(level, residuals):
    return np.maximum(level * residuals, (level - 1) * residuals)


def linear_programme(X, y, level, weight=None, l1=0.0):
    """The optimal objective and parameters of well-scaled data, from the dual programme."""
    share = np.ones(len(y)) if weight is None else weight / weight.mean()
    A = sp.hstack([np.ones((len(y), 1)), sp.csr_array(X)], "csr")
    A = sp.vstack([A, sp.eye_array(A.shape[1], format="csr")[1:]])
    strengths = np.full(X.shape[1], l1 * len(y))
    box = np.c_[np.r_[(level - 1) * share, -strengths], np.r_[level * share, strengths]]
    zeros = np.zeros(A.shape[1])
    found = linprog(-np.r_[y, zeros[1:]], A_eq=A.T, b_eq=zeros, bounds=box, options=HIGHS)
    assert found.success, found.message
    return -found.fun / len(y), -found.eqlin.marginals


class Judge:
    """The objective is convex, so a point is optimal if no point in a box around it is better."""

    def __init__(self, case, intercept, coef):
        options, (n, d) = case.options, case.X.shape
        weight = np.asarray(options.get("sample_weight", np.ones(n)), float)
        used = weight > 0
        self.level, self.share = case.level, weight[used] / weight.sum()
        self.X, self.y = case.X[used], (case.y - options.get("offset", 0))[used]
        self.has_intercept, self.coef = options.get("fit_intercept", True), coef
        self.l1, self.l2 = (np.broadcast_to(options.get(name, 0.0), d) for name in ("l1", "l2"))
        self.lower, self.upper = options.get("bounds", np.full((2, d), [[-np.inf], [np.inf]]))
        self.residuals = self.y - self.X.astype(np.longdouble) @ coef - intercept
        distances = np.abs(self.y - np.median(self.y) * self.has_intercept)
        distances = distances[distances > 0] if distances.any() else np.abs(self.y[:1]) + 1e-30
        self.unit = max(np.quantile(distances, 0.5, method="lower"), np.median(abs(self.residuals)))
        self.penalty = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        self.objective = float(self.share @ pinball(self.level, self.residuals) + self.penalty)
        self.terms = np.abs(self.y) + np.abs(self.X) @ np.abs(coef) + abs(intercept) + self.unit

    @property
    def is_feasible(self):
        return bool(np.all((self.lower <= self.coef) & (self.coef <= self.upper)))

    @property
    def rounding(self):
        return float(4e-15 * self.share @ self.terms)

    @property
    def allowed(self):
        """Outliers do not count towards the objective that the tolerance is a share of."""
        clipped = self.residuals.clip(-10 * self.unit, 10 * self.unit)
        counted = float(self.share @ pinball(self.level, clipped) + self.penalty)
        return 1e-11 * counted + self.rounding

    def gain(self):
        """The most by which the objective falls on the way to HiGHS's best point in the box."""
        centred = self.X - np.median(self.X, axis=0) * self.has_intercept
        best = 0.0
        for move, change in self._moves(centred):
            for share in 10.0 ** -np.arange(10):
                step = (self.coef + share * change).clip(self.lower, self.upper) - self.coef
                moves = centred @ step + share * move
                is_above = self.residuals > 0
                # This form of the difference does not cancel for an outlier.
                crossed = np.where(is_above, moves - self.residuals, self.residuals - moves)
                rise = np.maximum(crossed, 0) - moves * (self.level - ~is_above)
                rise = self.share @ rise + self.l2 @ (step * (self.coef + step / 2))
                rise += self.l1 @ (np.abs(self.coef + step) - np.abs(self.coef))
                # Moving along columns that differ only by their rounding is no gain.
                noise = 4e-15 * self.share @ (np.abs(self.X) @ np.abs(step))
                best = max(best, float(-rise - noise))
        return best

    def _moves(self, centred):
        """The changes of the centred intercept and the coefficients, for two scalings."""
        sizes = np.abs(centred)
        scalings = sizes.max(axis=0), np.quantile(sizes, 0.75, axis=0, method="lower")
        is_uneven = np.any((scalings[1] > 0) & (scalings[0] > 1e4 * scalings[1]))
        for scale in scalings[: 1 + is_uneven]:
            scale = np.where(scale > 0, scale, np.abs(self.X).max(axis=0) + (~self.X.any(axis=0)))
            if (found := self._solve(centred / scale, scale)) is not None:
                yield found[0] * self.unit, np.longdouble(found[1:] * self.unit / scale)

    def _solve(self, A, scale):
        """The ridge enters by its slope alone, which leaves an optimum where it is."""
        (n, d), per_unit = A.shape, scale / float(self.unit)
        rows = sp.block_array([[np.ones((n, 1)), A], [None, sp.eye_array(d)]], format="csr")
        reach = 2 * BOX * np.abs(rows).sum(axis=1)
        targets = np.r_[self.residuals / self.unit, -self.coef * per_unit].astype(float)
        l1 = np.minimum(self.l1 / scale, 1e6)
        costs = np.r_[0, self.l2 * self.coef / scale, self.level * self.share, l1]
        costs = np.r_[costs, (1 - self.level) * self.share, l1]
        box = (np.c_[self.lower - self.coef, self.upper - self.coef] * per_unit[:, None]).clip(
            -BOX, BOX
        )
        first = np.array([-BOX, BOX]) * self.has_intercept
        bounds = np.vstack([first, box, np.tile([0, np.inf], (2 * (n + d), 1))])
        identity = sp.eye_array(n + d)
        found = linprog(
            n * costs,
            A_eq=sp.hstack([rows, identity, -identity]),
            b_eq=targets.clip(-reach, reach),
            bounds=bounds,
            options=HIGHS,
        )
        return found.x[: 1 + d] if found.success else None

"""The optimum of `fit`'s objective in long double, and separation by linear programming.

It shares no code with gdfast. Long double has three more digits than float64, and a range in which
no product of supported magnitudes overflows.
"""

from functools import cached_property

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import splu

WIDE = np.longdouble
IS_AVAILABLE = np.finfo(WIDE).eps < 1e-18
EPSILON = 2.0**-52
DEPENDENT = 1e-15  # of a column's norm; far above long double's rounding
SOFTNESS = 1e-10  # linear pieces get this share of the curvature of a parabola that bounds them
SETTLED = 1e-16  # of the objective
SPARSE_DAMPING = 1e-14  # of the largest curvature, for dependent columns and separated rows
MAX_STEPS = 400
RESIDUAL = ("squared", "huber", "pseudohuber")
BINARY = ("logistic", "probit")
WITH_ZEROS = ("poisson", "tweedie", "negativebinomial")


class Undecided(Exception):
    """The oracle did not reach an answer that it can vouch for."""


def orthogonalise(B):
    """Gram-Schmidt, twice over: Q, R and the independent columns, with B[:, kept] = Q.T @ R."""
    Q, R, kept = np.zeros(B.T.shape, WIDE), np.zeros((B.shape[1],) * 2, WIDE), []
    for j, column in enumerate(B.T):
        k, rest, parts = len(kept), column, 0
        for _ in range(2):
            part = Q[:k] @ rest
            rest, parts = rest - part @ Q[:k], parts + part
        norm = np.sqrt(rest @ rest)
        if norm > DEPENDENT * np.sqrt(column @ column):
            Q[k], R[:k, k], R[k, k] = rest / norm, parts, norm
            kept.append(j)
    return Q[: len(kept)], R[: len(kept), : len(kept)], kept


def newton_step(B, gradient):
    """-solve(B.T @ B, gradient), leaving alone the columns that depend on earlier ones."""
    _, R, kept = orthogonalise(B)
    v, step = -gradient[kept], np.zeros_like(gradient)
    for k in range(len(v)):
        v[k] = (v[k] - R[:k, k] @ v[:k]) / R[k, k]
    for k in reversed(range(len(v))):
        v[k] = (v[k] - R[k, k + 1 :] @ v[k + 1 :]) / R[k, k]
    step[kept] = v
    return step


def x_log_x(x):
    return x * np.log(np.where(x > 0, x, 1))


def normal_tail(u):
    """For u >= 0: log(Phi(-u)), and the excess of the hazard phi(u) / Phi(-u) over u."""
    log_density = -u * u / 2 - np.log(8 * np.arctan(WIDE(1))) / 2
    near, far, series, fraction = np.minimum(u, 2), np.maximum(u, 2), 0, 0
    for k in range(37, 0, -1):  # Phi(u) = 1 / 2 + phi(u) * (u + u^3 / 3 + u^5 / 15 + ...)
        series = (1 + series) * near * near / (2 * k + 1)
    for k in range(140, 0, -1):  # Laplace's continued fraction
        fraction = k / (far + fraction)
    density = np.exp(np.maximum(log_density, -5))
    excess = np.where(u < 2, density / (0.5 - density * near * (1 + series)) - u, fraction)
    return log_density - np.log(u + excess), excess


def probit_terms(y, z):
    u, miss, hit = np.abs(z), np.where(z < 0, y, 1 - y), np.where(z < 0, 1 - y, y)
    log_tail, excess = normal_tail(u)
    tail, unlikely = np.exp(log_tail), u + excess
    likely = unlikely * tail / (1 - tail)
    value = x_log_x(y) + x_log_x(1 - y) - miss * log_tail - hit * np.log1p(-tail)
    slope = np.where(z < 0, -1, 1) * (miss * unlikely - hit * likely)
    return value, slope, miss * unlikely * excess + hit * likely * (likely + u)


def tweedie_terms(power, y, z):
    a, b, t = 2 - power, power - 1, np.where(y > 0, z - np.log(np.where(y > 0, y, 1)), 0)
    up, down = np.exp(a * z), y**a * np.exp(-b * t)
    value = np.where(y > 0, y**a * (np.expm1(a * t) / a + np.expm1(-b * t) / b), up / a)
    return value, up - down, a * up + b * down


@np.errstate(all="ignore")
def negative_binomial_terms(dispersion, y, z):
    """Of two forms of the value, each row takes the one with the smaller terms."""
    k, t = 1 / dispersion, z - np.log(np.where(y > 0, y, 1))
    few = (y + k) * np.log1p(np.where(y > 0, y * np.expm1(t), np.exp(z)) / (y + k)) - y * t
    many = (y + k) * np.log1p(k * np.expm1(-t) / (y + k)) + k * t
    plain = (y + k) * (np.logaddexp(z, np.log(k)) - np.log(y + k)) - y * t
    value = np.where(np.abs(t) > 5000, plain, np.where(y < k, few, many))
    share, rest = 1 / (1 + k * np.exp(-z)), 1 / (1 + np.exp(z) / k)
    return value, k * share - y * rest, (y + k) * share * rest


class Oracle:
    """It takes `fit`'s arguments, with a dense X, logistic targets in [0, 1] and classes from 0.

    Its parameters `x` have a row per output: the prediction at the columns' medians, and then the
    coefficients.
    """

    is_held = np.False_  # The columns that a caller keeps fixed.

    def __init__(
        self, X, y, loss="squared", l2=0, l1=0, sample_weight=None, offset=None, fit_intercept=True
    ):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        used = weight > 0
        self.X, self.y, weight = (np.asarray(a, WIDE)[used] for a in (X, y, weight))
        self.weight = (weight / weight.sum())[:, None]
        self.offset = WIDE(0) if offset is None else np.asarray(offset, WIDE)[used, None]
        self.loss = loss if isinstance(loss, str) else type(loss).__name__.lower()
        self.settings = loss
        self.delta = WIDE(getattr(loss, "delta", np.inf))
        self.outputs = int(self.y.max()) + 1 if loss == "multinomial" else 1
        self.y = self.y[:, None]
        self.is_own = self.y == np.arange(self.outputs)
        # Centring on values of the data is exact for shifted columns, and keeps zeros.
        self.centre = np.sort(self.X, axis=0)[len(self.X) // 2] * fit_intercept
        self.A = np.column_stack([np.full(len(self.X), WIDE(fit_intercept)), self.X - self.centre])
        self.zeros = np.zeros((self.outputs, self.A.shape[1]), WIDE)
        is_coef = self.zeros + (np.arange(self.A.shape[1]) > 0)
        self.l2, self.l1 = (is_coef * (np.r_[0, s] if np.ndim(s) else s) for s in (l2, l1))
        self.fit_intercept = fit_intercept

    def parameters(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(WIDE)
        return np.column_stack([intercept + coef @ self.centre, coef])

    def terms(self, z, gone=False):
        """Each row's loss, slope and curvature (for classes, probabilities) at predictions z.

        Outcomes that are `gone` have been pushed to a probability or a mean of zero.
        """
        y, z = self.y, z + self.offset
        if self.loss == "pseudohuber":
            root = np.sqrt(1 + ((z - y) / self.delta) ** 2)
            return (z - y) ** 2 / (1 + root), (z - y) / root, np.maximum(root**-3, SOFTNESS / root)
        if self.loss in RESIDUAL:
            slope = np.clip(z - y, -self.delta, self.delta)
            is_tail = np.abs(z - y) > self.delta
            bend = np.where(is_tail, SOFTNESS * slope / np.where(is_tail, z - y, 1), 1)
            return slope * (z - y - slope / 2), slope, bend
        if self.loss == "multinomial":
            z = np.where(gone, -np.inf, z)
            log_p = z - z.max(axis=1, keepdims=True)
            log_p -= np.logaddexp.reduce(log_p, axis=1, keepdims=True)
            slope = np.where(self.is_own, np.expm1(log_p), np.exp(log_p))
            return -log_p[self.is_own][:, None], slope, np.exp(log_p)
        if self.loss == "logistic":
            miss, hit = np.logaddexp(0, z), np.logaddexp(0, -z)
            value = y * hit + (1 - y) * miss + x_log_x(y) + x_log_x(1 - y)
            found = value, (1 - y) * np.exp(-hit) - y * np.exp(-miss), np.exp(-hit - miss)
        elif self.loss == "probit":
            found = probit_terms(y, z)
        elif self.loss == "tweedie":
            found = tweedie_terms(WIDE(self.settings.power), y, z)
        elif self.loss == "negativebinomial":
            found = negative_binomial_terms(WIDE(self.settings.dispersion), y, z)
        elif self.loss == "poisson":
            mean, t = np.exp(z), z - np.log(np.where(y > 0, y, 1))
            found = np.where(y > 0, y * (np.expm1(t) - t), mean), mean - y, mean
        else:
            t = np.log(y) - z
            found = np.expm1(t) - t, -np.expm1(t), np.exp(t)
        return tuple(np.where(gone, 0, part) for part in found)

    def value(self, x, gone=False):
        penalty = (self.l2 / 2 * x * x + self.l1 * np.abs(x)).sum()
        return (self.weight * self.terms(self.A @ x.T, gone)[0]).sum() + penalty

    def rounding(self, coef, intercept):
        """How far float64 may leave the objective off: in the gap, and in a reported value.

        Rounding a prediction moves a value to first order. A gap is allowed that only for centred
        columns, whose errors are small and partly cancel, and for this oracle's own rounding.
        """
        x = self.parameters(coef, intercept)
        z = self.A @ x.T
        values, slope, bend = self.terms(z)
        sizes = np.abs(self.X) @ np.abs(x[:, 1:]).T + np.abs(intercept) + np.abs(self.offset)
        is_residual = self.loss in RESIDUAL
        errors = 4 * EPSILON * (sizes + (np.abs(self.y) if is_residual else 1))
        cancelled = -x_log_x(self.y) - x_log_x(1 - self.y) if self.loss in BINARY else 0
        bend = 1 if is_residual else bend
        gap = (self.weight * (bend * errors**2 / 2)).sum()
        gap += 8 * EPSILON * (self.weight * (values + cancelled)).sum()
        gap += 8 * EPSILON * (self.l1 * np.abs(x)).sum() + 2.0**-1074
        pull, centred = self.weight * np.abs(slope), np.abs(self.A) @ np.abs(x).T
        own = EPSILON * (pull * centred)
        gap += np.sqrt((own * own).sum()) + own.sum() / 2**11
        return gap, gap + (pull * errors).sum()

    @cached_property
    def baseline(self):
        """The objective with only an intercept, or with nothing if none is fitted."""
        x = self.zeros.copy()
        is_constant = self.loss in RESIDUAL and not np.ptp(self.y - self.offset)
        if self.fit_intercept and (is_constant or (self.loss in WITH_ZEROS and not self.y.any())):
            return WIDE(0)
        if self.fit_intercept and self.loss not in (*BINARY, "multinomial"):
            mean = (self.weight * self.y).sum()
            x[0, 0] = mean if self.loss in RESIDUAL else np.log(mean)
        return self._descend(x, False, self.value(x), np.arange(x.shape[1]) == 0)

    def optimum(self, x):
        """The least value, or the infimum of separated data. `x` is only a start."""
        if self.baseline == 0:
            return self.baseline
        if not self.is_separated:
            return self._descend(x, False, self.baseline)
        if self.loss in WITH_ZEROS and self.y.any() and self.fit_intercept:
            return self._descend(x, self.perfect, self.baseline)
        return self._descend(self.zeros, self.perfect, self.baseline)

    def optimum_of_the_rest(self, x, is_held):
        """The least value if the marked parameters stay as they are in x."""
        self.is_held = is_held.any(axis=0)
        return self._descend(x, False, self.baseline, ~is_held)

    def _descend(self, x, gone, baseline, may_move=True):
        """Newton's method on the coefficients in use. Once they settle, one more may join them."""
        x, value = x.copy(), self.value(x, gone)
        # A penalty below the rounding of a slope cannot hold a coefficient at zero.
        reach = np.abs(self.A).max(axis=0)
        unit = np.sqrt(baseline) if self.loss in RESIDUAL else 1
        l1 = np.where(self.l1 * unit > 1e-32 * baseline * reach, self.l1, 0)
        tried = np.zeros(x.shape, bool)
        for _ in range(MAX_STEPS):
            if value <= 1e-40 * baseline:
                return value
            _, slope, bend = self.terms(self.A @ x.T, gone)
            gradient = (self.weight * slope).T @ self.A + self.l2 * x
            negligible = SETTLED * max(value, 1e-8 * baseline)
            sign, moving = np.sign(x), ((x != 0) | (l1 == 0)) & may_move
            step = self._step(x, gradient + l1 * sign, bend, l1, moving)
            moved, lower = self._search(x, step, sign, l1, gone)
            if not (lower < value - negligible or ((l1 > 0) & (moved == 0) & (x != 0)).any()):
                value = min(value, lower)
                excess = (np.abs(gradient) - l1) * (~moving & may_move & ~tried)
                if not (excess > 0).any():
                    return value
                j = np.unravel_index((excess / np.where(reach, reach, 1)).argmax(), x.shape)
                sign[j], moving[j], tried[j] = -np.sign(gradient[j]), True, True
                step = self._step(x, gradient + l1 * sign, bend, l1, moving)
                if step[j] * sign[j] <= 0:
                    continue
                moved, lower = self._search(x, step, sign, l1, gone)
            if lower < value - negligible:
                tried[:] = False
            x, value = moved, lower
        raise Undecided(f"no optimum after {MAX_STEPS} steps")

    @cached_property
    def is_independent(self):
        """A column counts as independent if it is penalised, or if the free ones before it are."""
        is_free = (self.l2[0] == 0) & (self.l1[0] == 0) & ~self.is_held
        return ~is_free | np.isin(np.arange(len(is_free)), orthogonalise(self.A * is_free)[2])

    def _step(self, x, gradient, bend, l1, moving):
        root = np.sqrt(self.weight * bend)
        if self.outputs == 1:
            B = root * self.A
        else:
            factors = root[:, :, None] * (np.eye(self.outputs) - bend[:, None, :])
            B = (factors[..., None] * self.A[:, None, None, :]).reshape(-1, x.size)
        moving = moving & self.is_independent  # Uneven weights could disguise a dependency.
        ridge = self.l2 + SOFTNESS * l1 / np.where(x, np.abs(x), np.inf)
        if self.outputs > 1:  # the last class can stand still wherever no penalty sees it
            moving = moving.copy()
            moving[-1] &= (self.l2[-1] > 0) | (l1[-1] > 0)
        # A ridge alone is least when a column's classes sum to zero. That is imposed outright:
        # a faint ridge would turn the rounding in the gradient into a huge shift of them all.
        is_centred = (moving & (self.l2 > 0) & (l1 == 0)).all(axis=0) & (self.outputs > 1)
        norms = np.sqrt((B * B).sum(axis=0)).reshape(x.shape).min(axis=0)
        B = np.vstack([B, np.tile(np.diag(norms)[is_centred], self.outputs)])
        B = np.vstack([B[:, moving.ravel()], np.diag(np.sqrt(ridge[moving]))[ridge[moving] > 0]])
        step = np.zeros_like(x)
        step[moving] = newton_step(B, gradient[moving])
        return step - is_centred * (x + step).mean(axis=0)

    def _search(self, x, step, sign, l1, gone):
        """The lowest point along the step, before any penalised coefficient changes sign."""
        closing = (l1 > 0) & (step * sign < 0)
        ends = np.where(closing, -x / np.where(closing, step, 1), np.inf)
        z, dz = self.A @ x.T, self.A @ step.T

        def slope(t):
            with np.errstate(all="ignore"):
                rows = (self.weight * self.terms(z + t * dz, gone)[1] * dz).sum()
            return rows + ((self.l2 * (x + t * step) + l1 * sign) * step).sum()

        t = min(ends.min(), WIDE(1))
        first = slope(0)
        if not first < 0:
            return x, self.value(x, gone)
        if not slope(t) <= -1e-3 * first:
            while not slope(t / 16) <= 0:
                t /= 16
            low, high = t / 16, t
            for _ in range(50 if "huber" in self.loss else 8):
                t = (low + high) / 2
                low, high = (t, high) if slope(t) <= 0 else (low, t)
            t = high if "huber" in self.loss else low
        moved = np.where(ends <= t, 0, x + t * step)
        return moved, self.value(moved, gone)

    @property
    def is_separated(self):
        return bool(self.perfect.any())

    @cached_property
    def perfect(self):
        """For each row and output, whether some direction drives that part of the loss to zero."""
        if self.loss not in (*BINARY, *WITH_ZEROS, "multinomial"):
            return np.zeros(self.y.shape, bool)
        A = self.A[:, (self.l2[0] == 0) & (self.l1[0] == 0)]
        some = slice(None, None, 1 + len(A) // 1000)
        # Rows that allow no direction of separation leave none to a larger set of the same rank.
        is_sample = some.step > 1 and len(orthogonalise(A[some])[2]) == len(orthogonalise(A)[2])
        if is_sample and not self._separate(A[some], self.y[some]).any():
            return np.zeros(self.is_own.shape, bool)
        return self._separate(A, self.y)

    def _separate(self, A, y):
        """Maximise the sum of the gains that may grow, all at least zero, while the others stay.

        Directions add up, so the rows that one finds can be left out of the search for the next.
        """
        Q = orthogonalise(A)[0].T
        norms = np.sqrt((Q * Q).sum(axis=1, keepdims=True))
        Q = (Q / np.where(norms > 1e-17, norms, np.inf)).astype(float)
        if self.outputs > 1:
            is_own = y == np.arange(self.outputs)
            contrasts = is_own[:, None, :] - np.eye(self.outputs)
            G = (contrasts[..., None] * Q[:, None, None, :]).reshape(is_own.size, -1)
            is_open = ~is_own.ravel()
        else:
            is_one = (y == 1) & (self.loss in BINARY)
            G, is_open = np.where(is_one, Q, -Q), ((y == 0) | is_one).ravel()
        found = np.zeros(len(G), bool)
        while G.size and (left := is_open & ~found).any():
            result = optimize.linprog(
                -G[left].sum(axis=0),
                sparse.csr_array(-G[left]),
                np.zeros(left.sum()),
                sparse.csr_array(G[~is_open]),
                np.zeros((~is_open).sum()),
                bounds=(-1, 1),
                options={"primal_feasibility_tolerance": 1e-10, "presolve": False},
            )
            if not result.success:
                raise Undecided(result.message)
            gained = left & (G @ result.x > 1e-7)
            if not gained.any():
                break
            found |= gained
        return found.reshape(len(y), -1)


class SparseOracle(Oracle):
    """For hundreds of sparse columns of ordinary size, with a ridge or with no penalty.

    Values and gradients are still in long double. Its steps and its linear program use SciPy's
    sparse matrices, since Gram-Schmidt on so many columns would take minutes.
    """

    @cached_property
    def rows(self):
        return sparse.csr_array(self.A.astype(float))

    def optimum(self, x):
        return self._descend(x, self.perfect, self.baseline)

    def _step(self, x, gradient, bend, l1, moving):
        A, classes = self.rows, range(self.outputs)
        weight, bend = self.weight.astype(float), bend.astype(float)

        def block(a, b):
            others = np.delete(bend, a, axis=1).sum(axis=1) if a == b else -bend[:, b]
            return A.T @ (A * weight * (bend[:, a] * (others if self.outputs > 1 else 1))[:, None])

        H = sparse.block_array([[block(a, b) for b in classes] for a in classes])
        floor = SPARSE_DAMPING * H.diagonal().max()
        H = (H + sparse.diags_array(self.l2.ravel().astype(float) + floor + 1e-300)).tocsc()
        kept, step = np.flatnonzero(moving), np.zeros_like(x)
        factor = splu(H[kept][:, kept], "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        step[moving] = -factor.solve(gradient[moving].astype(float))
        return step

    @cached_property
    def perfect(self):
        """One program: each open gain earns its size, up to 1, and directions can be scaled up."""
        if self.l2.any():
            return super().perfect
        if self.outputs > 1:
            contrasts = (self.is_own[:, None, :] - np.eye(self.outputs)).reshape(-1, self.outputs)
            repeated = self.rows[np.arange(len(self.y)).repeat(self.outputs)]
            G = sparse.hstack([repeated * column[:, None] for column in contrasts.T], "csr")
            is_open = ~self.is_own.ravel()
        else:
            is_one = (self.y == 1) & (self.loss in BINARY)
            G, is_open = (self.rows * (2.0 * is_one - 1)).tocsr(), ((self.y == 0) | is_one).ravel()
        n_open, size = is_open.sum(), G.shape[1]
        result = optimize.linprog(
            np.r_[np.zeros(size), -np.ones(n_open)],
            sparse.hstack([-G[is_open], sparse.eye_array(n_open)]),
            np.zeros(n_open),
            sparse.hstack([G[~is_open], sparse.csr_array(((~is_open).sum(), n_open))]),
            np.zeros((~is_open).sum()),
            bounds=[(None, None)] * size + [(0, 1)] * n_open,
        )
        if not result.success:
            raise Undecided(result.message)
        found = np.zeros(len(is_open), bool)
        found[is_open] = result.x[size:] > 0.5
        return found.reshape(len(self.y), -1)

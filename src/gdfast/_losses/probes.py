"""Calls of a user's `Loss`, and what they show of it on a few of the rows."""

import math
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._types import Array, Floats, Indices
from gdfast.losses import Loss

_SAMPLE_ROWS = 256
_SIZES = 2.0 ** np.arange(-10, 10)  # These span the usual predictions of a log or a logit link.
_SHARES = 4.0 ** np.arange(-12, 3)  # These are distances as shares of the targets' spread.
# A derivative must match the difference over one of these scales. The long ones serve formulas that
# lose their digits at small residuals, as log(cosh(r)) does.
_STEPS = 1e-2, 1e-4, 1e-6, 1e-8, 1, 1e2, 1e4
_STRAIGHT = 4e-4  # The most that two second differences of the mean may be, over a first one.
_HALVINGS = 40
_LEVEL = 1e-6  # A slope that explains less than this share of a row's loss no longer pulls the fit.
_AGREEMENT = 1e-3
_ROUNDING = 1e-14
_UNDERFLOW = 1e-290  # Smaller derivatives may come from terms that have lost their digits.
_CONCAVE = 1e-9  # A negative curvature below this share of the largest one is rounding.
_FADED = 1e-9  # A slope that sinks below this share, and is not yet zero, has an asymptote.


class Findings(NamedTuple):
    """`intercept` is near the best constant, and `curvature` is the mean within a `scale` of it.

    The limits are as in `Family`.
    """

    intercept: float
    scale: float
    curvature: float
    is_convex: bool
    has_best_constant: bool
    is_least_at_target: bool
    lower_limit: float = math.nan
    upper_limit: float = math.nan


def call(loss: Loss, name: str, *arguments: Floats) -> Floats:
    """One of its methods. Trial steps may overflow, so NumPy does not warn of that."""
    views = [argument.view() for argument in arguments]
    for view in views:
        view.flags.writeable = False
    with np.errstate(all="ignore"):
        found = np.asarray(getattr(loss, name)(*views))
    shape = views[0].shape
    is_real, is_single = found.dtype.kind in "fiub", not found.ndim
    if not (is_real and (found.shape == shape or (is_single and name == "curvature"))):
        what = f"{found.dtype} of the shape {found.shape}"
        what = "one sum or mean of them" if is_real and is_single else what
        raise ValueError(
            f"{type(loss).__name__}.{name} must return a real number for each of the {shape[0]:,} "
            f"rows that it gets, not {what}."
        )
    return found.astype(np.float64, copy=False) if found.ndim else np.full(shape, float(found))


def terms(loss: Loss, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    return call(loss, "value", y, z), call(loss, "slope", y, z), call(loss, "curvature", y, z)


def outside_domain(loss: Loss, y: Floats) -> Indices:
    """The rows whose value is finite at none of a few predictions."""
    rows, own = np.arange(len(y)), y
    for factor, constant in ((0, 0.5), (1, 0), (0, -1), (2, 1), (0.5, -1)):
        if len(rows):
            rows = rows[~np.isfinite(call(loss, "value", own, factor * own + constant))]
            own = y[rows]
    return rows


@np.errstate(all="ignore")
def is_on_plateau(loss: Loss, y: Floats, z: Floats) -> Array:
    """Which rows have more loss than if z were y, and yet no slope. No convex loss has any."""
    value = call(loss, "value", y, z)
    excess = value - call(loss, "value", y, y)
    is_level = np.abs(call(loss, "slope", y, z) * (z - y)) < _LEVEL * excess
    return is_level & (_LEVEL * np.abs(value) < excess) & (excess < np.inf)


@np.errstate(all="ignore")
def straight_step(loss: Loss, z: Floats) -> float:
    """The longest step over which the mean is nearly straight, or else the straightest one.

    The size of z does not tell it: `1 / z` bends over that length, but `exp(z)` over 1.
    """
    step = best = 2.0 ** math.frexp(np.abs(z).max(initial=1))[1]
    least, middle = np.inf, call(loss, "mean", z)
    while least > _STRAIGHT and (z + step != z).any():
        below, above, beyond = (call(loss, "mean", z + k * step) for k in (-1, 1, 2))
        bends = np.abs(below - 2 * middle + above) + np.abs(middle - 2 * above + beyond)
        if (share := bends.sum() / np.abs(above - middle).sum()) < least:
            least, best = share, step
        step /= 4
    return best


def require_finite(loss: Loss, data: Data, intercept: float) -> None:
    y, offset = data.gather(_sample, _merge_samples)
    z = offset + intercept
    for name, found in zip(("value", "slope", "curvature"), terms(loss, y, z), strict=True):
        if (is_bad := np.isfinite(y + z) & ~np.isfinite(found)).any():
            i = is_bad.argmax()
            raise ValueError(
                f"{type(loss).__name__}.{name} gives {found[i]} at y={y[i]:.6g} and z={z[i]:.6g}, "
                "where the fit starts. If its formula overflows, write one that does not, such as "
                "np.logaddexp(r, -r) for np.log(2 * np.cosh(r)). If z is outside its domain, pass "
                "an init that is inside."
            ) from None


@np.errstate(all="ignore")
def find_jump(loss: Loss, data: Data, intercept: float, scale: float) -> str:
    """By halving intervals towards the change that the derivative explains least."""
    y, offset = data.gather(_sample, _merge_samples)
    y, centres = np.tile(y, 2), np.r_[y, offset + intercept]
    rng = np.random.default_rng(0)
    ends = centres + scale * np.array([[-4], [4]]) * rng.random((2, len(y))) ** 3
    thrice = np.tile(y, 3)
    for of, name in (("value", "slope"), ("slope", "curvature")):
        (low, high), misses = ends, []
        for _ in range(_HALVINGS):
            z = np.array([low, (low + high) / 2, high])
            level, given = (call(loss, m, thrice, z.ravel()).reshape(3, -1) for m in (of, name))
            explained = np.diff(z, axis=0) * (given[1:] + given[:-1]) / 2
            left, right = np.abs(np.diff(level, axis=0) - explained)
            low, high = np.where(left > right, z[:2], z[1:])
            misses.append(np.maximum(left, right))
        # A jump keeps its size as the interval shrinks, unlike a pole. Those of rounding are small.
        sizes = np.abs([call(loss, of, y, end) for end in ends]).max(axis=0)
        least = _AGREEMENT * np.fmax(sizes, np.median(np.nan_to_num(sizes)))
        is_jump = (np.abs(misses[-1] / misses[-5] - 1) < _AGREEMENT) & (misses[-1] > least)
        jumps = np.where(is_jump & np.isfinite(call(loss, "value", y, low)), misses[-1], 0)
        if jumps[i := jumps.argmax()]:
            return (
                f"{type(loss).__name__}.{of} jumps by {jumps[i]:.3g} at y={y[i]:.6g} and "
                f"z={low[i]:.6g}. The value and the slope must be continuous, so make their pieces "
                "meet. For absolute errors, use gdfast.Quantile."
            )
    return ""


@np.errstate(all="ignore")
def probe(loss: Loss, data: Data) -> Findings:
    """It raises an error if the derivatives are wrong."""
    y, offset = data.gather(_sample, _merge_samples)

    def table(name: str, shifts: Floats, around: Floats = offset) -> Floats:
        z = np.add.outer(shifts, around)
        return call(loss, name, np.tile(y, len(shifts)), z.ravel()).reshape(z.shape)

    quantiles = np.quantile(y - offset, np.linspace(0, 1, 17))
    size = np.median(np.abs(y) + np.abs(offset))
    usual = np.r_[0, _SIZES, -_SIZES] - np.median(offset)
    # A loss that is not defined at zero may have an inverse link, whose z is in the unit of 1 / y.
    may_invert = size > 0 and not np.isfinite(call(loss, "value", y, np.zeros(len(y)))).any()
    inverses = [1 / size, -1 / size] if may_invert else []
    starts = np.r_[quantiles[8], 0, quantiles, 2 * quantiles[[0, -1]], size, -size, inverses, usual]
    values = np.nan_to_num(table("value", starts).mean(axis=1), nan=np.inf, posinf=np.inf)
    pulls = table("slope", starts).mean(axis=1)
    # If the loss only falls to one side, it would have underflowed at the lowest of these starts.
    has_best_constant = bool((pulls < 0).any() and (pulls > 0).any())
    is_usual = not has_best_constant and values[-len(usual)] < np.inf
    intercept = usual[0] if is_usual else starts[values.argmin()]

    spreads = quantiles[12] - quantiles[4], np.ptp(quantiles), abs(intercept), size
    spread = next((spread for spread in spreads if spread > _ROUNDING * size), 1.0)
    spread = abs(intercept) if intercept in inverses else spread
    distances = np.sort(np.r_[_SIZES, spread * _SHARES])
    around = intercept + np.r_[0, distances, -distances]
    slopes, curvatures = table("slope", around), table("curvature", around)
    # The scale is the least distance over which half of the rows' slopes change by half.
    changes = np.fmax(*np.split(np.abs(slopes[1:] - slopes[0]), 2))
    sizes = np.abs(slopes[0])
    is_enough = np.nan_to_num(changes[:, sizes > 0] / sizes[sizes > 0]) > 0.5
    reached = np.flatnonzero(is_enough.sum(axis=1) > np.count_nonzero(sizes) / 2)
    # If even the least distance is enough, the slopes are only the rounding of an exact fit.
    place = reached[0] if len(reached) and reached[0] else np.searchsorted(distances, spread)
    scale, curvature = distances[place], changes[place].mean() / distances[place]

    _check_derivatives(loss, y, offset + intercept, scale)
    # A loss of the residual may be concave only at some distance from each target.
    curvatures = np.r_[curvatures, table("curvature", around - intercept, y)]
    # A naive formula can round to a small negative number far out, so each row has its own measure.
    near = np.abs(curvatures[0]) + curvature
    # Those distances miss a narrow concave part, but not the plateau beyond it.
    has_plateau = any(is_on_plateau(loss, y, y + side * distances[-1]).any() for side in (-1, 1))
    _, slope, bottom = terms(loss, y, y)
    found = Findings(
        float(intercept),
        float(scale),
        float(curvature) if 0 < curvature < np.inf else 1.0,
        not (has_plateau or (curvatures < -_CONCAVE * near).any()),
        has_best_constant,
        bool(((slope == 0) & (bottom > 0) & (bottom < np.inf)).all()),
    )
    if not found.is_convex:
        return found
    low, high = (
        end if _falls_for_ever(loss, end, intercept, side * scale) else math.nan
        for end, side in ((data.summary().low, -1), (data.summary().high, 1))
    )
    return found._replace(lower_limit=low, upper_limit=high)


def _sample(data: Data) -> Floats:
    """The targets and offsets of some rows, in the order of the targets and with both ends."""
    rows = np.arange(data.n_rows) if data.weight is None else np.flatnonzero(data.weight)
    y = data.y[rows]
    if len(rows) > _SAMPLE_ROWS:
        drawn = np.random.default_rng(0).integers(len(rows), size=_SAMPLE_ROWS)
        rows = rows[np.r_[drawn, y.argmin(), y.argmax()]]
    rows = rows[np.argsort(data.y[rows], kind="stable")]
    return np.array(
        [data.y[rows], np.zeros(len(rows)) if data.offset is None else data.offset[rows]]
    )


def _merge_samples(first: Floats, second: Floats) -> Floats:
    both = np.c_[first, second]
    count = both.shape[1]
    kept = np.linspace(0, count - 1, min(count, 2 * _SAMPLE_ROWS)).astype(np.intp)
    return both[:, np.argsort(both[0], kind="stable")[kept]]


def _check_derivatives(loss: Loss, y: Floats, start: Floats, scale: float) -> None:
    """At random points, which no kink is likely to be near."""
    y, start = (np.resize(values, max(len(y), _SAMPLE_ROWS)) for values in (y, start))
    z = start + scale * np.random.default_rng(0).normal(0, 2, len(y))
    for of, name in (("value", "slope"), ("slope", "curvature")):
        given, level = call(loss, name, y, z), call(loss, of, y, z)
        is_wrong = np.isfinite(level)
        typical = np.median(np.abs(given[np.isfinite(given)])) if np.isfinite(given).any() else 0
        # Between kinks a derivative can be zero, so the range of the function gives it a size too.
        # On a plateau, that range shows only against the value at the target.
        both = np.r_[level, call(loss, of, y, y)]
        both = both[np.isfinite(both)]
        overall = np.ptp(np.quantile(both, [0.1, 0.9])) / scale if len(both) else 0
        differences = []
        for step in _STEPS:
            above, below = z + step * scale, z - step * scale
            difference = (call(loss, of, y, above) - call(loss, of, y, below)) / (above - below)
            rounding = _ROUNDING * np.abs(level) / (above - below)
            allowed = _AGREEMENT * (np.abs(difference) + typical) + rounding + _UNDERFLOW
            # Where rounding hides the difference, this step shows nothing.
            is_clear = (rounding <= np.abs(given) + typical + overall) | (step == _STEPS[0])
            is_wrong &= ~(is_clear & (np.abs(difference - given) <= allowed))
            differences.append(difference)
            if not is_wrong.any():
                break
        if is_wrong.any() and (is_wrong := is_wrong & np.isfinite(differences[1])).any():
            i, kind = is_wrong.argmax(), type(loss).__name__
            raise ValueError(
                f"{kind}.{name} is not the derivative of {kind}.{of} in z. At y={y[i]:.6g} and "
                f"z={z[i]:.6g} it gives {given[i]:.6g}, but differences give "
                f"{differences[1][i]:.6g}."
            )


def _falls_for_ever(loss: Loss, y: float, start: float, step: float) -> bool:
    """Whether the loss at this target keeps falling, ever more slowly, in the step's direction."""
    z = start + step * 2.0 ** np.arange(-4, 12, 0.125)
    falls = -np.sign(step) * call(loss, "slope", np.full(len(z), y), z)
    falls = falls[np.isfinite(falls)]
    first = falls.max(initial=0)
    return bool(
        (falls >= -_ROUNDING * first).all() and ((falls > 0) & (falls < _FADED * first)).any()
    )

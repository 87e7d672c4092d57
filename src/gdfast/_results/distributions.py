"""The two distributions that a summary needs. Degrees of freedom of None mean the normal one."""

import math

_NEAR_NORMAL = 1e7  # degrees of freedom; beyond them the fraction is slow, and the normal is right


def two_sided(statistic: float, degrees: float | None) -> float:
    """The chance of a statistic at least this far from zero."""
    t = abs(statistic)
    if degrees is None or degrees > _NEAR_NORMAL or not 0 < t < 1e150:
        return math.erfc(t / math.sqrt(2))
    # The regularised incomplete beta function I_x(a, b), from whichever side converges fast.
    a, b, x, rest = degrees / 2, 0.5, degrees / (degrees + t * t), t * t / (degrees + t * t)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    front = math.exp(-a * math.log1p(t * t / degrees) + b * math.log(rest or 1e-320) - log_beta)
    if x < (a + 1) / (a + b + 2):
        return front / (a * _fraction(a, b, x))
    return 1 - front / (b * _fraction(b, a, rest))


def _fraction(a: float, b: float, x: float) -> float:
    """1 + d1 / (1 + d2 / ...), as in DLMF 8.17.22, from the back."""
    value = 1.0
    for m in range(60 + int(math.sqrt(max(a, b))), 0, -1):
        value = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / value
        value = 1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / value
    return value


def critical_value(level: float, degrees: float | None) -> float:
    """The half-width, in standard errors, of an interval with this coverage."""
    low, high = 1e-20, 1e20
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if two_sided(middle, degrees) > 1 - level else (low, middle)
    return high

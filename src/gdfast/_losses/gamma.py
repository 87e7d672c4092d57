"""The gamma loss with the log link: y / mean - log(y / mean) - 1."""

import math

from gdfast._losses.links import LogLink


class Gamma(LogLink):
    name = "gamma"
    has_dispersion = True
    least_target, target_rule = math.ulp(0), "y > 0"


FAMILY = Gamma()

"""Least squares: (y - z)^2 / 2."""

from gdfast._losses.links import IdentityLink


class Squared(IdentityLink):
    name = "squared"
    is_quadratic = is_residual = has_dispersion = True


FAMILY = SQUARED = Squared()

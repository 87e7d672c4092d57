"""Nonlinear least squares: Levenberg-Marquardt steps, and the tests of where they end."""

"""Objectives: values, gradients and curvature, the only things that solvers see."""

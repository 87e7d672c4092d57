"""Solvers: the iteration loops and their stopping rules."""

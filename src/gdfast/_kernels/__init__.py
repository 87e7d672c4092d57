"""Kernels: sums over rows and small dense algebra, built once per CPU level."""

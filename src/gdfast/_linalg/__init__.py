"""Vectors and inverse Hessians."""

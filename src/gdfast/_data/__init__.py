"""Rows of numbers, in memory or in parts."""

"""Minima and roots of a user's own function. Start with minimum.pyx or roots.pyx."""

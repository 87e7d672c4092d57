"""Fits at many strengths of one penalty, and the scores of cross-validation."""

"""Fits by passes over chunks or Dask blocks."""

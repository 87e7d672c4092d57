"""From what users pass to checked rows: arrays, frames, sparse matrices, targets and chunks."""

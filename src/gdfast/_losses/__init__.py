"""Each loss as a `Family` beside its kernel terms, and the `Penalty`."""

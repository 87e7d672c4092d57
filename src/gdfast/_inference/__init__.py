"""What the data say about a fit's coefficients: their errors, and whether they have any value."""

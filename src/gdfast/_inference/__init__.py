"""The standard errors of a fit's coefficients, and which of them the data do not determine."""

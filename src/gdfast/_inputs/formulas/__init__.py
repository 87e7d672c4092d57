"""Model formulas. formulaic parses them and supplies the splines, and gdfast builds the columns."""

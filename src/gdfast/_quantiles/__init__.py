"""The exact optimum of the pinball loss on rows in memory, as a linear or quadratic programme."""

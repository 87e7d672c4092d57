"""Hessians of models with large factors, whose levels are eliminated and never stored densely."""

"""Public functions: validate, hand the work down, and build the result."""

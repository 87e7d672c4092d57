"""From checked options and rows to a result and its message."""

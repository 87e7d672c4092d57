"""What runs return, and all that can be done with a fitted model."""

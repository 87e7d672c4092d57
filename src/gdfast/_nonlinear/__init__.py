"""What happens around the loops for a user's own function: convergence tests, and roots."""

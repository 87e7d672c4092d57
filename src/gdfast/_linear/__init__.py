"""What happens once per linear fit: units, rank, and the set-up of each solver."""

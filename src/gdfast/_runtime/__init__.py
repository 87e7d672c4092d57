"""What every layer needs from the machine: memory, threads, signals, and NumPy's warnings."""

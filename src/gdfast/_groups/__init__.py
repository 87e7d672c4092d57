"""Many small fits, each on one thread's reusable workspace and without the GIL."""

"""What every backend gets from the core, written in the kernel language."""

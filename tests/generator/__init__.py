"""Random kernels, and the judges of what a device makes of them. `tests/kernel_generator.py` is the command."""

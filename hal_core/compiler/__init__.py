"""Python to typed IR, passes over the IR, and renderers for the C family."""

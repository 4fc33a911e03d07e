"""Nested containers of arrays, and their moves between devices."""

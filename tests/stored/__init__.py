"""Pickles that releases wrote."""

"""The heat equation on a square, split over devices and ranks."""

"""A sigmoid network that learns handwritten digits, on any device and any number of ranks."""

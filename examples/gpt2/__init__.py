"""GPT-2 text generation on any device, written with hal-core's public names alone."""

from .model import Model
from .weights import Weights, locate

__all__ = ["Model", "Weights", "locate"]

"""Renderers, which print lowered IR. They own all syntax; a `Dialect` adapts one to a vendor's compiler."""

"""The bounded cache behind every table of plans, variants and launchers."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """A dict that starts again when it is full. Reading it runs no Python code, and any thread may use it."""

    __slots__ = ("limit",)

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def put(self, key: Key, value: Value) -> Value:
        """Keep `value`, and return it."""
        if len(self) >= self.limit:
            self.clear()
        self[key] = value
        return value

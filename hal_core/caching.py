"""The bounded cache behind every table of plans, variants and launchers, and a cached attribute."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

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


class cached_property(Generic[Value]):
    """`functools.cached_property` without the lock that Python 3.11 holds, for all instances, while it computes."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return cast(Value, self)
        value: Value = vars(instance).setdefault(self.function.__name__, self.function(instance))
        return value

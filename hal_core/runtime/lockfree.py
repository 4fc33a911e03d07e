"""Lists that threads and finalisers share without a lock, since a single `append` or `pop` is atomic."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from hal_core.errors import HalError
from hal_core.runtime.interrupts import uninterrupted

T = TypeVar("T")


class Stack(list[T]):
    """Reading `popped` is `pop()`, except that Ctrl-C cannot strike before the item has been stored."""

    __slots__ = ()
    popped: T = property(list.pop)  # type: ignore[assignment]

    def as_finaliser(self) -> Any:
        """A `__del__` that appends its object here, with no Python code. The empty cache only makes it a method."""
        return functools.lru_cache(maxsize=0)(self.append)


def take(items: list[T]) -> T | None:
    """The last item, or None if there is none."""
    try:
        return items.pop()
    except IndexError:
        return None


@uninterrupted
def consume(items: list[T], action: Callable[[T], None]) -> None:
    """Empty a list. An item that a device refuses stays in it.

    Any other error may come from a signal's handler after the action was done, and it must not be done twice.
    """
    while items and (item := take(items)) is not None:
        try:
            action(item)
        except HalError:
            items.append(item)
            raise

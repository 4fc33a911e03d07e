"""Lists that threads and finalisers share without a lock, since a single `append` or `pop` is atomic."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def take(items: list[T]) -> T | None:
    """The last item, or None if there is none."""
    try:
        return items.pop()
    except IndexError:
        return None


def consume(items: list[T], action: Callable[[T], None]) -> None:
    """Empty a list. An item whose action fails stays in it."""
    while items and (item := take(items)) is not None:
        try:
            action(item)
        except BaseException:
            items.append(item)
            raise

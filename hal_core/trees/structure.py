"""What a tree is: which objects are containers, how to take one apart, and how to make another like it."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeAlias, TypeVar

MAX_DEPTH = 200

Path: TypeAlias = tuple[Hashable, ...]
Children: TypeAlias = tuple[Sequence[Hashable], list[Any]]
Expand: TypeAlias = Callable[[Any], Children | None]
Class = TypeVar("Class", bound=type)

_marked: weakref.WeakSet[type] = weakref.WeakSet()


class Attribute(str):
    """The name of an attribute, as a step in a path."""

    __slots__ = ()


@functools.lru_cache(maxsize=1024)
def _builtin(cls: type) -> Any:
    """The nearest base whose `__new__` is written in C, and which therefore lays out the instances."""
    return next(base for base in cls.__mro__ if isinstance(vars(base).get("__new__"), BuiltinFunctionType))


@functools.lru_cache(maxsize=1024)
def has_dict(cls: type) -> bool:
    """Whether instances have a `__dict__`. A property of that name does not count."""
    found = (vars(base).get("__dict__") for base in cls.__mro__)
    return any(isinstance(each, GetSetDescriptorType | MemberDescriptorType) for each in found)


def _can_be_rebuilt(cls: type) -> bool:
    return _builtin(cls) is object or issubclass(cls, dict | list | tuple)


def node(cls: Class) -> Class:
    """Make a class, and its subclasses, containers in trees: their attributes are moved.

    A move makes new instances without calling `__init__`. With a method `__hal_adapt__(device)`, the class can
    return a dict of attributes to replace on the way to that device: see `hal.Adapted`.
    """
    if not isinstance(cls, type):
        raise TypeError(f"@hal.node marks a class, not {cls!r}")
    if not _can_be_rebuilt(cls):
        raise TypeError(
            f"@hal.node cannot mark {cls.__name__}: a move could not copy what its base {_builtin(cls).__name__} "
            "holds. Keep that in an attribute"
        )
    _marked.add(cls)
    is_container.cache_clear()
    return cls


@functools.lru_cache(maxsize=1024)
def is_container(cls: type) -> bool:
    if issubclass(cls, enum.Enum) or not _can_be_rebuilt(cls):
        return False
    marked = any(base in _marked for base in cls.__mro__)
    return marked or issubclass(cls, dict | list | tuple) or dataclasses.is_dataclass(cls)


@functools.lru_cache(maxsize=1024)
def _slots(cls: type) -> dict[str, Any]:
    declaring = [vars(base) for base in reversed(cls.__mro__) if "__slots__" in vars(base)]
    return {name: slot for names in declaring for name, slot in names.items() if type(slot) is MemberDescriptorType}


def attributes(obj: Any) -> dict[str, Any]:
    """What an instance stores, in its `__dict__` and its slots. No code of its class runs."""
    cls: type = type(obj)
    own = object.__getattribute__(obj, "__dict__") if has_dict(cls) else {}
    found = {} if own is obj else dict(own)  # A dict may be its own `__dict__`, to give its items as attributes.
    for name, slot in _slots(cls).items():
        try:
            found[name] = slot.__get__(obj)
        except AttributeError:
            continue
    return found


def children(obj: Any) -> Children | None:
    """The keys and values of a container, its items before its attributes. None for a leaf."""
    cls: type = type(obj)
    if cls is dict:
        return list(obj), list(obj.values())
    if cls is list or cls is tuple:
        return range(len(obj)), list(obj)
    if not is_container(cls):
        return None
    keys: list[Hashable] = []
    values: list[Any] = []
    if isinstance(obj, dict):
        keys = list(OrderedDict.__iter__(obj) if isinstance(obj, OrderedDict) else dict.__iter__(obj))
        values = [dict.__getitem__(obj, key) for key in keys]
    elif isinstance(obj, list | tuple):
        values = list(obj)
        fields = getattr(cls, "_fields", ())
        keys = list(map(Attribute, fields) if len(fields) == len(values) else range(len(values)))
    own = attributes(obj)
    return [*keys, *map(Attribute, own)], [*values, *own.values()]


def rebuild(obj: Any, keys: Sequence[Hashable], values: list[Any]) -> Any:
    """A container of `obj`'s type with other values. Its constructor, which may want anything, does not run."""
    cls: type = type(obj)
    if cls is dict:
        return dict(zip(keys, values, strict=True))
    if cls is list or cls is tuple:
        return cls(values)
    count = len(obj) if isinstance(obj, dict | list | tuple) else 0
    if isinstance(obj, tuple):
        if not has_dict(cls) and all(map(operator.is_, obj, values)):
            return obj
        return _with_attributes(_new_tuple(cls, values[:count]), keys[count:], values[count:])
    new = _builtin(cls).__new__(cls)
    if isinstance(obj, list):
        list.extend(new, values[:count])
    elif isinstance(obj, dict):
        store = OrderedDict.__setitem__ if isinstance(obj, OrderedDict) else dict.__setitem__
        for key, value in zip(keys[:count], values, strict=False):
            store(new, key, value)
        if isinstance(obj, defaultdict):
            new.default_factory = obj.default_factory
        if has_dict(cls) and vars(obj) is obj:
            object.__setattr__(new, "__dict__", new)
    return _with_attributes(new, keys[count:], values[count:])


def _new_tuple(cls: Any, items: list[Any]) -> Any:
    # A tuple type written in C, such as the result of a PyTorch function, can only be made by its own constructor.
    return cls(items) if _builtin(cls) is not tuple else tuple.__new__(cls, items)


def _with_attributes(new: Any, names: Sequence[Hashable], values: list[Any]) -> Any:
    slots = _slots(type(new))  # type: ignore[arg-type]
    for name, value in zip(map(str, names), values, strict=True):
        if name in slots:
            slots[name].__set__(new, value)
        else:
            object.__getattribute__(new, "__dict__")[name] = value
    return new


def describe(path: Path) -> str:
    """A path as Python would spell it, such as `tree['layers'][0].bias`."""
    steps = [f".{key}" if isinstance(key, Attribute) else f"[{key!r}]" for key in path]
    return "tree" + "".join(steps if len(steps) <= 24 else [*steps[:12], "...", *steps[-12:]])


class Flat:
    """A tree taken apart. Each container and each leaf is in it once, however often it is shared.

    `expand` gives a container's children. `containers` has each one after those inside it.
    """

    def __init__(self, tree: Any, expand: Expand = children) -> None:
        self.tree = tree
        self.leaves: dict[int, Any] = {}
        self.containers: dict[int, tuple[Any, Sequence[Hashable], list[Any]]] = {}
        self._open: dict[int, Hashable] = {}
        """The containers around the one in hand, each with the key that leads on."""
        if found := expand(tree):
            self._enter(expand, tree, *found)
        else:
            self.leaves[id(tree)] = tree

    def _enter(self, expand: Expand, obj: Any, keys: Sequence[Hashable], values: list[Any]) -> None:
        leaves, around, me = self.leaves, self._open, id(obj)
        if len(around) >= MAX_DEPTH:
            raise ValueError(f"{describe(tuple(around.values()))} is nested more than {MAX_DEPTH} levels deep")
        known_leaf = None
        for key, value in zip(keys, values, strict=True):
            if type(value) is known_leaf:
                leaves[id(value)] = value
            elif id(value) not in self.containers:
                around[me] = key
                if id(value) in around:
                    raise ValueError(f"{describe(tuple(around.values()))} contains itself: a tree can have no cycle")
                if found := expand(value):
                    self._enter(expand, value, *found)
                else:
                    leaves[id(value)], known_leaf = value, type(value)
        around.pop(me, None)
        self.containers[me] = obj, keys, values

    def place(self, leaf: Any) -> str:
        """The first path to a leaf, for an error."""
        pending: list[tuple[Path, Any]] = [((), self.tree)]
        unseen = dict(self.containers)
        while pending[-1][1] is not leaf:
            path, obj = pending.pop()
            if found := unseen.pop(id(obj), None):
                pending += reversed([((*path, key), value) for key, value in zip(*found[1:], strict=True)])
        return describe(pending[-1][0])

    def rebuilt(self, replaced: dict[int, Any]) -> Any:
        """A tree of the same shape, with the leaves whose ids are in `replaced` exchanged. It is extended."""
        for identity, (obj, keys, values) in self.containers.items():
            replaced[identity] = rebuild(obj, keys, list(map(replaced.get, map(id, values), values)))
        return replaced.get(id(self.tree), self.tree)


def reachable(tree: Any, expand: Expand = children, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """Each leaf at least once, at any depth and through any cycle. Containers in `seen`, by id, are passed over."""
    pending, seen = [tree], {} if seen is None else seen
    while pending:
        obj = pending.pop()
        if id(obj) not in seen:
            if found := expand(obj):
                seen[id(obj)] = obj
                pending += found[1]
            else:
                yield obj

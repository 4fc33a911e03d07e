"""The options of `@hal.kernel(...)`, and their check against those of a launch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hal_core import layout
from hal_core.layout import Shape


def _range(spec: Any) -> Shape | None:
    return None if spec is None else layout.extents(spec, "ndrange")


def _group(spec: Any) -> Shape | None:
    sizes = None if spec is None else layout.extents(spec, "group")
    if sizes and 0 in sizes:
        raise ValueError(f"a group needs at least one item along each axis, got {spec!r}")
    return sizes


@dataclass(frozen=True)
class Options:
    ndrange: Shape | None
    group: Shape | None
    math: str
    checked: bool

    @staticmethod
    def of(ndrange: Any, group: Any, math: str, checked: bool) -> Options:
        if str(math).lower() not in ("default", "exact", "fast"):
            raise ValueError(f"math must be 'default', 'exact' or 'fast', not {math!r}")
        return Options(_range(ndrange), _group(group), math.lower(), bool(checked))

    def resolve(self, kernel: str, ndrange: Any, group: Any) -> tuple[Shape | None, Shape | None]:
        """The range and group of a launch, which may repeat what the decorator fixed but not change it."""
        given = _range(ndrange), _group(group)
        for name, fixed, wanted in zip(("ndrange", "group"), (self.ndrange, self.group), given, strict=True):
            if None not in (fixed, wanted) and fixed != wanted:
                raise ValueError(
                    f"kernel {kernel} has its {name} fixed at {fixed}, so it cannot be launched with {wanted}"
                )
        return self.ndrange if given[0] is None else given[0], self.group if given[1] is None else given[1]

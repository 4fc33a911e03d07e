"""The `@hal.kernel` decorator. The compiler is imported at the first launch."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from hal_core.kernels.decorated import Decorated
from hal_core.kernels.options import Options
from hal_core.plugin.providers import Compiled
from hal_core.system.forking import unforked

if TYPE_CHECKING:
    from hal_core.kernels.dispatch import Dispatcher


class Kernel(Decorated):
    """A function that runs once for each work-item, on the device that holds its arrays."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        super().__init__(function, options)
        self.function = function
        self._options = options
        self._made: Dispatcher | None = None

    @property
    def _dispatcher(self) -> Dispatcher:
        if self._made is None:
            with unforked():
                from hal_core.kernels.dispatch import Dispatcher

                self._made = Dispatcher(self.function, self._options, self._install)
        return self._made

    def __call__(self, /, *args: Any, ndrange: Any = None, group: Any = None, **kwargs: Any) -> None:
        """Launch over `ndrange` items, in groups of `group`. Each is an integer or one for each axis."""
        self._dispatcher.launch(*args, ndrange=ndrange, group=group, **kwargs)

    def bind(self, /, *args: Any, ndrange: Any = None, group: Any = None, **kwargs: Any) -> Callable[[], None]:
        """Check a launch now, and return a function that makes it. Globals keep the values that they have now."""
        return self._dispatcher.bind(args, ndrange, group, kwargs)

    def compile_for(
        self, backend: str, arch: str, /, *args: Any, ndrange: Any = None, group: Any = None, **kwargs: Any
    ) -> Compiled:
        """Build for an architecture with no device present. Only the arguments' types and the range's axes matter."""
        return self._dispatcher.compile_for(backend, arch, args, ndrange, group, kwargs)


@overload
def kernel(
    function: Callable[..., None], /, *, ndrange: Any = ..., group: Any = ..., math: str = ..., checked: bool = ...
) -> Kernel: ...
@overload
def kernel(
    *, ndrange: Any = ..., group: Any = ..., math: str = ..., checked: bool = ...
) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    ndrange: Any = None,
    group: Any = None,
    math: str = "default",
    checked: bool = True,
) -> Any:
    """Make a function a kernel. `ndrange` and `group` fix those for every launch.

    `math` is "default" (may fuse a multiply with an add), "exact" or "fast" (may reorder). With `checked=False`,
    indices, divisors and asserts are not checked.
    """
    return Kernel._decorate(function, Options.of(ndrange, group, math, checked))

"""The annotations of a kernel's parameters."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

if TYPE_CHECKING:
    Const: TypeAlias = Annotated[Any, "const"]
    Static: TypeAlias = Annotated[Any, "static"]
else:

    class Const:
        """Annotates a kernel parameter whose arrays are not written, through it or through any other argument."""

        def __class_getitem__(cls, item):
            return cls

    class Static:
        """Annotates a kernel parameter whose value is a compile-time constant. Each new value compiles anew."""

        def __class_getitem__(cls, item):
            return cls

"""What differs between the C-family languages that the renderers write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """A C-family language as a table of templates.

    Generated source includes no header. It defines `i8` to `u64`, `f32` and `f64` itself, before `prelude`.
    """

    name: str
    kernel: str
    """What precedes the name of the entry point. `{threads}` is the most threads that a block will have."""
    function: str
    """What precedes the return type of an inline helper."""
    prelude: str = ""
    shared: str = ""
    """The storage class of group-shared arrays."""
    barrier: str = ""
    """The statement at which a group meets, and its writes become visible within it."""
    abort: str = "return;"
    """The statement that ends a work-item that has faulted. Barriers must not wait for it afterwards."""
    math_prefix: str = ""
    """Put before the names of C's math functions, such as `sqrtf`."""
    simd: str = ""
    """The pragma before a loop whose iterations are independent."""
    operations: Mapping[str, str] = field(default_factory=dict)
    """Replacements for the renderer's portable templates, by "operation" or "operation.type". `{0}`, `{1}`, ... are
    the operands and `{T}` is their type. The names are those of `hal_core.compiler.render.expressions`, for example:

    - "from_float16": a `u16` to an `f32`; "to_float16": an `f32` to a `u16`, rounding to nearest even.
    - "mul_wide": the `u64` product of two values that fit 32 bits; "aligned": a pointer that is a multiple of 16.
    - "atomic_add.float32": `{0}` is a pointer and `{1}` a value; it gives the old value, with relaxed ordering.
      The others are `sub`, `min`, `max`, `and`, `or`, `xor` and `exchange`. Only "atomic_cas.uint32" and
      "atomic_cas.uint64" (pointer, expected, value) are required: the renderer builds whatever is missing from those.
    - "thread_id", "block_id" and "block_size": on a GPU, along the axis `{0}`, which is "x", "y" or "z".
    - "opaque": a truth value that the compiler cannot see through, where the items of a wave run in lockstep.
    - "exact_mul.float32" and the like replace an operation under `math="exact"` only.
    """

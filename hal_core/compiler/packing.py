"""The struct `hal_params`, in which generated code takes everything: its fields, and Python that fills it quickly.

It has a header (report, flag, log, the kernel's number, four launch words), the range, then the arguments. An array
is its address, shape and strides in elements. Every field takes eight bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from hal_core.compiler import ir
from hal_core.compiler.program import ArrayParam, Program

_HEADER_WORDS = 8
_FORMATS = {ir.BOOL: "i", ir.F32: "f", ir.F64: "d"} | {
    ir.TYPES[f"{sign}int{bits}"]: letter.upper() if sign else letter
    for bits, letter in zip((8, 16, 32, 64), "bhiq", strict=True)
    for sign in ("", "u")
}


def params_size(program: Program) -> int:
    return 8 * (_HEADER_WORDS + len(program.fields))


def header(
    ndrange: Sequence[int],
    launch: Sequence[int] = (),
    *,
    kernel: int = 1,
    report: int = 0,
    flag: int = 0,
    log: int = 0,
) -> bytes:
    """All that precedes the arguments. `kernel` is not 0. A kernel that reports sets the uint32 at `flag`."""
    words = (report, flag, log, kernel, *(*launch, 0, 0, 0, 0)[:4], *ndrange)
    return struct.pack(f"{len(words)}q", *words)


def packer(program: Program, template: str = "make = lambda head, {arguments}: {packed}", **names: Any) -> Any:
    """The function `make` that `template` defines, with `names` as its globals.

    In the template, `{arguments}` is a parameter for each of the kernel's, and `{packed}` is the bytes of `hal_params`
    made from those and from `head`, a result of `header`. By default, `make(head, *arguments)` returns those bytes.
    `{packed_into}` writes them to a buffer named `params`. Arrays must have addresses as their handles.
    """
    layout, parts = f"={8 * (_HEADER_WORDS + program.rank)}s", ["head"]
    for k, param in enumerate(program.params):
        if isinstance(param, ArrayParam):
            layout += f"{8 + 16 * len(param.shape)}s"
            parts.append(f"a{k}._packed or a{k}._pack()")
        else:
            type = param.parts[0].type
            layout += f"{_FORMATS[type]}{8 - type.bits // 8}x" * len(param.parts)
            parts += [f"a{k}.real", f"a{k}.imag"] if len(param.parts) == 2 else [f"{'bool' * (type is ir.BOOL)}(a{k})"]
    arguments = "".join(f"a{k}, " for k in range(len(program.params)))
    fields_of, packed = struct.Struct(layout), ", ".join(parts)
    namespace = {"pack": fields_of.pack, "pack_into": fields_of.pack_into, **names}
    exec(
        template.format(arguments=arguments, packed=f"pack({packed})", packed_into=f"pack_into(params, 0, {packed})"),
        namespace,
    )
    make: Callable[..., Any] = namespace["make"]
    return make

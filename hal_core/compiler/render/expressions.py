"""How each IR operation is written in the C family, where a dialect has no template of its own."""

from __future__ import annotations

import math
import struct

from hal_core.compiler import ir
from hal_core.compiler.ir import Const, Op, Type, ops
from hal_core.compiler.render.dialect import Dialect

TYPEDEFS = """typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
"""

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "quot": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}

# {T} is the operands' type, {U} an unsigned type that does not promote to int, and {MASK} the width less one.
_EXPRESSIONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()},
    "neg": "-{0}",
    "not": "!{0}",
    "select": "{0} ? {1} : {2}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} < {1} ? {1} : {0}",
    "shl": "({T})(({U}){0} << ({1} & {MASK}))",
    "shr": "{0} >> ({1} & {MASK})",
    "inrange": "({U}){0} < ({U}){1} || ({U}){0} + ({U}){1} < ({U}){1}",
    "wrap": "{0} < 0 ? ({T})(({U}){0} + ({U}){1}) : {0}",
    "likely": "{0}",
    "aligned": "{0}",
}
_WRAPPING = {name: f"({{T}})(({{U}}){{0}} {_INFIX[name]} ({{U}}){{1}})" for name in ("add", "sub", "mul")}
_WRAPPING |= {"neg": "({T})(0 - ({U}){0})", "quot": "({T})(({U}){0} / ({U}){1})", "rem": "({T})(({U}){0} % ({U}){1})"}

# Function bodies on `a` and `b`. The most negative integer over -1 traps in C, so -1 is a case of its own.
_BODIES = {
    "floordiv.i": "if (b == 0) return 0; if (b == -1) return {NEGATED}; "
    "return a / b - (a % b != 0 && (a < 0) != (b < 0));",
    "floordiv.u": "return b ? a / b : 0;",
    "mod.i": "if (b == 0 || b == -1) return 0; {T} r = a % b; return r != 0 && (r < 0) != (b < 0) ? r + b : r;",
    "mod.u": "return b ? a % b : 0;",
    "from_float16": "u32 m = (u32)(a & 0x7fff) << 13; "
    "u32 r = (a & 0x7c00) == 0x7c00 ? m | 0x7f800000u : {BITS}({FLOAT}(m) * 5.192296858534828e33f); "
    "return {FLOAT}(r | (u32)(a & 0x8000) << 16);",
    "to_float16": "u32 bits = {BITS}(a), m = bits & 0x7fffffffu; "
    "u32 tiny = {BITS}({FLOAT}(m) + 0.5f) - 0x3f000000u, normal = (m - 0x37fff001u + (m >> 13 & 1)) >> 13; "
    "u32 r = m > 0x7f800000u ? 0x7e00 : m >= 0x47800000u ? 0x7c00 : m < 0x38800000u ? tiny : normal; "
    "return (u16)(r | (bits >> 16 & 0x8000));",
    "from_bfloat16": "return {FLOAT}((u32)a << 16);",
    "to_bfloat16": "u32 bits = {BITS}(a); "
    "return (u16)((a != a ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);",
    # Rounding to odd keeps the second rounding, to 16 bits, from going the wrong way.
    "to_odd": "f32 near = (f32)a; f64 back = near; u32 bits = {BITS}(near); "
    "return {FLOAT}(back != a && a == a ? (bits - ((a < 0 ? -back : back) > (a < 0 ? -a : a))) | 1 : bits);",
}


def ctype(type: Type) -> str:
    if type.element:
        return f"{ctype(type.element)} *"
    if type is ir.BOOL:
        return "i32"
    return "u16" if is_half(type) else f"{type.kind}{type.bits}"


def is_half(type: Type) -> bool:
    return type.kind == "f" and type.bits == 16


class Expressions:
    """Renders expressions, and collects the helper functions that they call."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.helpers: dict[str, str] = {}

    def helper(self, name: str, result: str, params: str, body: str) -> str:
        name = f"hal_{name}"
        self.helpers.setdefault(name, f"{self.dialect.function} {result} {name}({params}) {{ {body} }}\n")
        return name

    def own(self, name: str, type: Type) -> str | None:
        """The dialect's template for an operation."""
        return self.dialect.operations.get(f"{name}.{type}") or self.dialect.operations.get(name)

    def constant(self, const: Const) -> str:
        type, value = const.type, const.value or 0 if const.type.kind != "f" or const.value is None else const.value
        if type.kind == "p" or type is ir.BOOL:
            return str(int(value))
        if type.integral:
            text = f"({value + 1}LL - 1)" if value == ir.I64.range[0] else f"{value}{'ULL' if type is ir.U64 else 'LL'}"
            return f"(({ctype(type)}){text})" if type.bits < 64 else f"({text})" if value < 0 else text
        if is_half(type):
            return self.cast(self.constant(Const(ir.F32, value)), ir.F32, type)
        if math.isfinite(value):
            return f"({float(value)!r}{'f' * (type is ir.F32)})"
        bits = int.from_bytes(struct.pack("<f" if type is ir.F32 else "<d", value), "little")
        return self.bitcast(f"{bits}ULL", ir.TYPES[f"uint{type.bits}"], type)

    def operation(self, op: Op, args: list[str]) -> str:
        source = op.args[0]
        if (
            op.name == "cast"
            and op.type.kind == "f"
            and source.type is ir.I64
            and max(-source.low, source.high) < 1 << 31
        ):
            return self.cast(f"(i32){args[0]}", ir.I32, op.type)  # Few vector units convert 64-bit integers.
        if op.name in ("cast", "bitcast"):
            return (self.cast if op.name == "cast" else self.bitcast)(args[0], op.args[0].type, op.type)
        if ops.is_wide_product(op) and (template := self.dialect.operations.get("mul_wide")):
            return template.format(*args)
        return self.apply(op.name, op.args[-1].type, args, op.wraps or op.name in ("quot", "rem"))

    def apply(self, name: str, type: Type, args: list[str], wraps: bool = True) -> str:
        names = {"T": ctype(type), "U": "u64" if type.bits == 64 else "u32", "MASK": type.bits - 1}
        template = (
            self.own(name, type) or (wraps and type.kind in "iu" and _WRAPPING.get(name)) or _EXPRESSIONS.get(name)
        )
        if template:
            return template.format(*args, **names)
        if body := _BODIES.get(f"{name}.{type.kind}"):
            function = self.helper(
                f"{name}_{type}",
                ctype(type),
                "{T} a, {T} b".format(**names),
                body.format(**names, NEGATED=self.apply("neg", type, ["a"])),
            )
        else:
            function = f"{self.dialect.math_prefix}{name}{'f' * (type is ir.F32)}"
        return f"{function}({', '.join(args)})"

    def _bitcaster(self, source: Type, target: Type) -> str:
        a, b = ctype(source), ctype(target)
        return self.helper(f"{a}_as_{b}", b, f"{a} a", f"union {{ {a} a; {b} b; }} u; u.a = a; return u.b;")

    def bitcast(self, x: str, source: Type, target: Type) -> str:
        if all(type.integral or is_half(type) for type in (source, target)):
            return f"({ctype(target)}){x}"
        return f"{self._bitcaster(source, target)}({x})"

    def _conversion(self, name: str, x: str, source: Type, target: Type) -> str:
        if template := self.dialect.operations.get(name):
            return f"({template.format(x)})"
        body = _BODIES[name].format(BITS=self._bitcaster(ir.F32, ir.U32), FLOAT=self._bitcaster(ir.U32, ir.F32))
        return f"{self.helper(name, ctype(target), f'{ctype(source)} a', body)}({x})"

    def cast(self, x: str, source: Type, target: Type) -> str:
        if is_half(source):
            return self._conversion(f"from_{source}", x, source, ir.F32)
        if is_half(target):
            x = self._conversion("to_odd", x, ir.F64, ir.F32) if source is ir.F64 else x
            return self._conversion(f"to_{target}", x, ir.F32, target)
        if source is ir.F64 and target is ir.F32 and (template := self.dialect.operations.get("to_float32")):
            return template.format(x)
        if target is ir.F64 and (template := self.own("to_float64", source)):
            return template.format(x)
        if source.kind == "f" and target is ir.U64:
            return f"{x} < 0 ? (u64)(i64){x} : (u64){x}"
        if source.kind == "f" and target.integral:  # Through a wider signed type, so that negative values wrap.
            template = self.dialect.operations.get("to_integer", "({T}){0}")
            return f"({ctype(target)}){template.format(x, T='i64' if target in (ir.U32, ir.I64) else 'i32')}"
        return f"({ctype(target)}){x}"

    def _combined(self, name: str, type: Type) -> str:
        """What an atomic leaves in memory, from `old`, `a` and, for compare-and-swap, `b`."""
        word = ir.TYPES[f"uint{type.bits}"]
        if name == "exchange":
            return "a"
        if name == "cas":
            return f"{self.bitcast('old', type, word)} == {self.bitcast('a', type, word)} ? b : old"
        old, a = (self.cast(x, type, ir.F32) if is_half(type) else x for x in ("old", "a"))
        if type.kind == "f" and name in ("min", "max"):
            return f"{old} {'<' if name == 'min' else '>'} {a} || {old} != {old} ? old : a"
        result = f"({self.apply(name, ir.F32 if is_half(type) else type, [old, a])})"
        return self.cast(result, ir.F32, type) if is_half(type) else result

    def atomic(self, name: str, type: Type, pointer: str, args: list[str], contended: bool = True) -> str:
        """An atomic on `*pointer`. If it is not `contended`, no other thread can reach the element."""
        t = ctype(type)
        if contended and (template := self.own(f"atomic_{name}", type)):
            return template.format(pointer, *args, T=t)
        new, word = self._combined(name, type), ir.TYPES[f"uint{type.bits}"]
        if not contended:
            body = f"{t} old = *at; *at = {new}; return old;"
        else:
            # A narrow element is swapped inside the aligned 32 bits that hold it. GPUs are little-endian.
            whole = word if self.own("atomic_cas", word) else ir.U32
            w, part = ctype(whole), ctype(word)
            place = (
                f"({w} *)at; u32 shift = 0"
                if whole is word
                else "(u32 *)((u64)at & ~3ULL); u32 shift = 8 * ((u64)at & 3)"
            )
            swap = str(self.own("atomic_cas", whole)).format("cell", "seen", "next", T=w)
            body = (
                f"{w} *cell = {place}; {w} seen = *(volatile {w} *)cell; for (;;) {{ "
                f"{part} bits = ({part})(seen >> shift); {t} old = {self.bitcast('bits', word, type)}, now = {new}; "
                f"{w} next = seen ^ (({w})({part})(bits ^ {self.bitcast('now', type, word)}) << shift); "
                f"{w} found = {swap}; if (found == seen) return old; seen = found; }}"
            )
        params = ", ".join([f"{t} *at", *[f"{t} {letter}" for letter in "ab"[: len(args)]]])
        function = self.helper(f"{'atomic' if contended else 'update'}_{name}_{type}", t, params, body)
        return f"{function}({pointer}, {', '.join(args)})"

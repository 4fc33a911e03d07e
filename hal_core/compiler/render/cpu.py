"""Renders a kernel as C for gcc and clang: one function that runs a range of groups."""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.ir import Atomic, Block, Effect, Id, IdKind, Loop, LoopMode, Var
from hal_core.compiler.program import Program
from hal_core.compiler.render.c import Renderer, Source
from hal_core.compiler.render.dialect import Dialect
from hal_core.compiler.target import Target

C = Dialect(
    name="c",
    kernel="",
    function="static inline __attribute__((always_inline))",
    math_prefix="__builtin_",
    simd="HAL_SIMD",
    prelude="""#ifdef __clang__
#define HAL_SIMD _Pragma("clang loop vectorize(assume_safety)")
#else
#define HAL_SIMD _Pragma("GCC ivdep")
#endif
#if defined(__FP_FAST_FMA) && defined(__FP_FAST_FMAF) && !defined(__clang__)
#define HAL_UNFUSED(fma, a, b) fma(a, b, -0.0f)
#else
#define HAL_UNFUSED(fma, a, b) a * b
#endif
#if defined(__AVX2__) && !defined(__AVX512DQ__)
static inline f64 hal_halves(u64 x, f64 bias) {
  union { u64 bits; f64 value; } high = {0x4530000000000000 | x >> 32}, low = {0x4330000000000000 | x & 0xffffffff};
  return high.value - (0x1p84 + 0x1p52 + bias) + low.value;
}
#define HAL_TO_F64(x, bias) hal_halves((u64)(x) + (u64)bias, bias)
#else
#define HAL_TO_F64(x, bias) (f64)(x)
#endif
""",
    operations={
        # gcc's vectoriser fuses the products of a complex multiplication whatever -ffp-contract says.
        "exact_mul.float32": "HAL_UNFUSED(__builtin_fmaf, {0}, {1})",
        "exact_mul.float64": "HAL_UNFUSED(__builtin_fma, {0}, {1})",
        # gcc 12's vectoriser drops a rounding to float32 that is widened again, unless something stands between.
        "to_float32": "HAL_UNFUSED(__builtin_fmaf, (f32){0}, 1.0f)",
        # AVX2 converts no 64-bit integers. Each half goes into the digits of a float64, and their sum rounds once.
        "exact_to_float64.uint64": "HAL_TO_F64({0}, 0)",
        "exact_to_float64.int64": "HAL_TO_F64({0}, 0x1p63)",
        # Both begin with one test, which the compiler then makes once, with negative indices out of line.
        "inrange": "__builtin_expect(({U}){0} < ({U}){1}, 1) || ({U}){0} + ({U}){1} < ({U}){1}",
        "wrap": "__builtin_expect(({U}){0} < ({U}){1}, 1) || {0} >= 0 ? {0} : ({T})(({U}){0} + ({U}){1})",
        # gcc 12 turns a float's trip through an integer into `trunc`, which gives -0.0 where the integer has no sign.
        "to_integer": "({0} > -1 && {0} < 1 ? 0 : ({T}){0})",
        "likely": "__builtin_expect({0}, 1)",
        **{f"atomic_cas.uint{bits}": "__sync_val_compare_and_swap({0}, {1}, {2})" for bits in (8, 16, 32, 64)},
        **{
            f"atomic_{name}.{sign}int{bits}": f"__atomic_fetch_{name}({{0}}, {{1}}, __ATOMIC_RELAXED)"
            for name in ("add", "sub", "and", "or", "xor")
            for sign in ("", "u")
            for bits in (8, 16, 32, 64)
        },
    },
)
"""C as gcc and clang take it. Build it with -fno-strict-aliasing, since arguments of two dtypes may overlap."""


def _may_square(block: Block) -> bool:
    """Whether a loop multiplies two integers that both change in it."""
    inner = ir.defined(block)
    products = (op for op in ir.operations(block) if op.name == "mul" and op.type.integral)
    return any(all(not inner.isdisjoint(arg.free) for arg in op.args) for op in products)


class _CpuRenderer(Renderer):
    def __init__(self, program: Program, dialect: Dialect, target: Target) -> None:
        super().__init__(program, dialect)
        self.stack = target.stack_bytes
        """The room that is left there. Other arrays go to thread-local storage."""

    def id(self, var: Id) -> str:
        return {IdKind.FIRST_GROUP: "first", IdKind.LAST_GROUP: "last"}.get(var.kind, f"p.launch[{var.axis}]")

    def array(self, var: Var, element: str, length: int) -> None:
        assert var.type.element
        size, name = length * var.type.element.bits // 8, self.name(var)
        if size <= self.stack:
            self.stack -= size
            self.line(f"{element} {name}[{length}] __attribute__((aligned(64)));")
        else:  # Finding thread-local storage is a call, which gcc would repeat at every access if it saw the origin.
            self.line(f"static __thread {element} {name}_kept[{length}] __attribute__((aligned(64)));")
            self.line(f'{element} *{name} = {name}_kept; __asm__("" : "+r"({name}));')

    def contended(self, atomic: Atomic) -> bool:
        return atomic.pointer.type.space == "global"

    def before_loop(self, loop: Loop) -> None:
        if loop.mode is LoopMode.LANES and loop.block.effects <= {Effect.READS, Effect.WRITES}:
            self.line(self.dialect.simd)

    def within_loop(self, loop: Loop) -> None:
        if loop.mode not in (LoopMode.LANES, LoopMode.ITEMS, LoopMode.GROUPS) and _may_square(loop.block):
            self.line('__asm__("");')  # gcc 12 would vectorise `v *= v` as if it were a product of other factors.


def render(program: Program, dialect: Dialect, target: Target) -> Source:
    """The function `hal_groups`."""
    signature = "void hal_groups(const hal_params *params, u64 *report, i64 first, i64 last)"
    return _CpuRenderer(program, dialect, target).source(signature, "const hal_params p = *params;")

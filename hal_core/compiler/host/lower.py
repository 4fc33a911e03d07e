"""The passes that make C for a CPU, in order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from hal_core.arrays.layout import MAX_SIZE
from hal_core.compiler import ir, ops
from hal_core.compiler.dialect import Dialect
from hal_core.compiler.emitter import STACK_BYTES, Source, emit
from hal_core.compiler.host import groups
from hal_core.compiler.host.converge import VECTOR_OPERATIONS, Converger
from hal_core.compiler.host.lanes import Lanes, bounds_of
from hal_core.compiler.host.ordering import keep_order
from hal_core.compiler.host.privatize import privatize
from hal_core.compiler.host.regions import Cutter
from hal_core.compiler.ir import Block, Stmt, Value, Var
from hal_core.compiler.passes import dependence
from hal_core.compiler.passes.affine import Span
from hal_core.compiler.passes.expand import Functions, expand
from hal_core.compiler.passes.polling import poll_for_faults
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.passes.speculate import Landmarks
from hal_core.compiler.program import Ids, Program

_WIDEST = 1 << 16
_WIDEST_WITH_SLOTS = 256
_WIDEST_DIVERGING = 64
_SLOT_BYTES = 16 * 1024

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


@dataclass(frozen=True)
class HostSource(Source):
    """Defines `void hal_groups(const hal_params *, u64 *report, i64 first, i64 last)`, which runs some of the groups.

    `group` is the kernel's own group. If it cannot see one, it is None, and a group is a piece of one row of the range:
    the caller chooses its length, at most `widest`, and passes it as the first launch word.
    """

    group: tuple[int, ...] | None
    widest: int
    cost: float
    """A rough count of the operations for each item, which is infinite if it depends on the arguments."""

    def count_groups(self, ndrange: tuple[int, ...], width: int) -> int:
        group = self.group or (*(1,) * (len(ndrange) - 1), width)
        return math.prod(-(-extent // size) for extent, size in zip(ndrange, group, strict=True))


def host_source(program: Program, dialect: Dialect = C, functions: Functions | None = None, row: int = 0) -> HostSource:
    """C for a CPU. `functions` replace operations, such as "exp.float32", by code in the kernel language.

    A kernel that cannot see its group may be built for one short `row`, the last extent of its range. A lane then does
    a whole row, and groups are cut from the range without that axis.
    """
    program = expand(program, {**groups.FUNCTIONS, **(functions or {})})
    frame = _Frame(program, program.rank - bool(row))
    if row:
        each = Block(program.body.body, (ops.TRUE,), program.ids.position[-1:])
        program = replace(program, body=Block((Stmt("loop", (ops.ZERO, ops.integer(row)), (), (each,)),)))
    body = poll_for_faults(program, prune(simplify(program.body, frame.ids)))
    cost = _cost(body)
    indices = [span.index for span in frame.lanes]
    by_lane = dependence.varying(body, indices[-1:])
    body = Converger(indices[-1], dependence.varying(body, indices), by_lane).block(body)
    varying = dependence.varying(body, indices)
    lanes = [replace(span, inner=varying - set(indices[:k])) for k, span in enumerate(frame.lanes)]
    cutter = Cutter(varying, lambda condition: bounds_of(condition, lanes) is not None)
    body = Block(tuple(cutter.cut(body.body, ops.TRUE)))

    statements = list(ir.walk(body.body))
    alone = [stmt.op for stmt in body.body if "region" in stmt.contains] == ["region"]
    by_item = bool(program.memory("private")) and not (alone and any(stmt.op == "loop" for stmt in statements))
    capacity = _WIDEST if alone and not by_item else _WIDEST_WITH_SLOTS
    if any(stmt.op == "loop" and "reduce" in stmt.contains for stmt in statements):
        capacity = _WIDEST_DIVERGING
    if by_item:
        capacity = max(16, min(capacity, STACK_BYTES // 2 // program.memory("private")))
    if frame.group:
        capacity = math.prod(frame.group)
    if by_item:
        body = _spread_private(body, frame.slot, capacity)

    lowering = Lanes(lanes, frame.slot, varying, cutter.aliases, frame.landmarks)
    body = lowering.lower(body)
    if capacity == _WIDEST_WITH_SLOTS and not frame.group and not by_item:
        # Long rows suit the prefetcher, as long as the slots stay in the first-level cache.
        bytes_an_item = sum(var.type.bits // 8 for var in lowering.slots)
        capacity *= max(1, _SLOT_BYTES // capacity // max(bytes_an_item, 4))
    items = ops.mul(ops.sub(frame.last, frame.first), ops.integer(capacity) if frame.group else frame.width)
    body, copies = privatize(program, prune(frame.over_groups(body)), items)
    arrays = {
        var: n * (capacity if by_item and var.type.space == "private" else 1) for var, n in program.arrays.items()
    }
    arrays |= dict.fromkeys(lowering.slots.values(), capacity) | dict.fromkeys(cutter.cells, 1) | copies
    if any(map(ops.is_wide_product, ir.operations(program.body))):
        from hal_core.compiler.host import widen

        body, strips = widen.widen(body)
        arrays, dialect = arrays | strips, replace(dialect, prelude=dialect.prelude + widen.PRELUDE)
    source = emit(
        replace(program, body=keep_order(program, body, arrays.keys()), arrays=arrays),
        dialect,
        "void hal_groups(const hal_params *params, u64 *report, i64 first, i64 last)",
        "const hal_params p = *params;",
        {frame.first: "first", frame.last: "last", frame.width: "p.launch[0]"},
        one_thread_a_group=True,
    )
    return HostSource(source.text, source.sites, frame.group, capacity, cost)


class _Frame:
    """The loop over groups, and the kernel's ids in terms of it and of the lanes."""

    def __init__(self, program: Program, rank: int) -> None:
        ids = program.ids
        ids = Ids(ids.position[:rank], ids.local[:rank], ids.group[:rank], ids.extent[:rank], ids.valid)
        self.group = program.group if program.uses_group else None
        self.first, self.last = Var(ir.I64, "first", (0, MAX_SIZE)), Var(ir.I64, "last", (0, MAX_SIZE))
        self.width = Var(ir.I64, "width", (1, _WIDEST))
        self.head: list[Stmt] = []
        sizes: list[Value] = (
            [ops.integer(n) for n in self.group] if self.group else [*[ops.ONE] * (rank - 1), self.width]
        )
        self.counts = list(map(ops.ceil_div, ids.extent, sizes))
        most = ids.extent[0].high
        self.places = [Var(ir.I64, "group", (0, most // size.low)) for size in sizes]
        origins = list(map(ops.mul, self.places, sizes))
        if not self.group:
            self.head.append(Stmt("let", (origins[-1],), (Var(ir.I64, "origin", (0, most)),)))
            origins[-1] = self.head[-1].results[0]
        self.lanes: list[Span] = []
        local: list[Value] = []
        for axis, (size, origin, extent) in enumerate(zip(sizes, origins, ids.extent, strict=True)):
            if size is ops.ONE and (self.lanes or axis < rank - 1):
                local.append(ops.ZERO)
                continue
            stop = size
            if not program.padded and not program.cooperative:
                stop = Var(ir.I64, "count", (1, size.high))
                self.head.append(Stmt("let", (ops.make("min", size, ops.sub(extent, origin)),), (stop,)))
            self.lanes.append(Span(Var(ir.I64, "lane", (0, size.high - 1)), ops.ZERO, stop, frozenset()))
            local.append(self.lanes[-1].index)
        self.slot = ops.linear_index(local, [ops.ONE, *sizes[1:]] if self.group else [ops.ONE] * len(sizes))
        positions = list(map(ops.add, origins, local))
        self.ids: dict[Value, Value] = dict(
            zip((*ids.position, *ids.local, *ids.group), (*positions, *local, *self.places), strict=True)
        )
        self.ids[ids.valid] = ops.conjoin(map(ops.lt, positions, ids.extent))
        self.landmarks = Landmarks.of(program, ir.free_of(origins))

    def over_groups(self, body: Block) -> Block:
        """Count through the groups like an odometer, which needs no division after the first."""
        counts = [Var(ir.I64, "groups", (1, MAX_SIZE)) for _ in self.counts]
        before = [Stmt("let", (count,), (var,)) for count, var in zip(self.counts, counts, strict=True)]
        nexts: list[Value] = []
        carry: Value = ops.TRUE
        for place, count in reversed(list(zip(self.places, counts, strict=True))):
            stepped = ops.add(place, ops.cast(carry, ir.I64))
            carry = ops.make("eq", stepped, count)
            nexts.insert(0, stepped if place is self.places[0] else ops.select(carry, ops.ZERO, stepped))
        block = Block((*self.head, *body.body), (ops.TRUE, *nexts), (Var(ir.I64, "turn"), *self.places))
        operands = (self.first, self.last, *ops.unravel(self.first, list(counts)))
        return Block((*before, Stmt("loop", operands, tuple(Var(ir.I64) for _ in nexts), (block,), "groups")))


def _spread_private(block: Block, slot: Value, capacity: int) -> Block:
    """Interleave the items' private arrays, so that one element of all of them is a vector."""
    body = []
    for stmt in block.body:
        if stmt.op in ("load", "store") and stmt.operands[0].type.space == "private":
            pointer, offset, *rest = stmt.operands
            stmt = replace(stmt, operands=(pointer, ops.add(ops.mul(offset, ops.integer(capacity)), slot), *rest))
        body.append(replace(stmt, blocks=tuple(_spread_private(inner, slot, capacity) for inner in stmt.blocks)))
    return replace(block, body=tuple(body))


_COSTS = {"atomic": 40, "div": 2, "sqrt": 2, "floordiv": 20, "mod": 20, "quot": 20, "rem": 20}


def _cost(block: Block) -> float:
    total = 0.0
    for stmt in block.body:
        inner = sum(map(_cost, stmt.blocks))
        if stmt.op == "loop":
            most = ops.sub(stmt.operands[1], stmt.operands[0]).high
            inner = math.inf if most > 1 << 32 else inner * max(most, 1)
        elif stmt.op != "check":
            floats = [op for op in ir.operations(Block((), stmt.operands)) if op.type.kind == "f" or op.name in _COSTS]
            inner += sum(_COSTS.get(op.name, 0.5 if op.name in VECTOR_OPERATIONS else 60) for op in floats)
        total += inner + _COSTS.get(stmt.op, stmt.op in ("load", "store"))
    return total

"""Rewrites chains of 32-by-32-bit products, such as Philox's, in explicit vectors.

x86 has one instruction for a vector of them, which gcc's vectoriser does not find. So a loop over lanes is cut into
strips. For each strip, vector code first puts the chains' results into arrays, and the rest of the body reads those.
It takes only 64-bit arithmetic on the lane's number and on what all lanes share, which is safe to do early.
"""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.cpu.regions import slots_for
from hal_core.compiler.ir import Block, Let, Load, Loop, LoopMode, Op, Stmt, Value, Var, Verbatim, ops
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify

PRELUDE = """#ifdef __AVX512F__
typedef u64 hal_vector __attribute__((vector_size(64)));
#define HAL_LANES (hal_vector){0, 1, 2, 3, 4, 5, 6, 7}
#elif defined(__AVX2__)
typedef u64 hal_vector __attribute__((vector_size(32)));
#define HAL_LANES (hal_vector){0, 1, 2, 3}
#else
typedef u64 hal_vector;
#define HAL_LANES 0
#endif
#define HAL_ALL(x) ((hal_vector){0} + (u64)(x))
static inline __attribute__((always_inline)) hal_vector hal_mul_wide(hal_vector a, hal_vector b) {
#ifdef __AVX2__
  hal_vector product;
  __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(a), "v"(b));
  return product;
#else
  return (a & 0xffffffff) * (b & 0xffffffff);
#endif
}
"""
"""`hal_mul_wide` multiplies the low halves of its operands."""

_STRIP = 64
_FEWEST = 8
"""Fewer products than this do not pay for the trip through memory."""

_LOW_HALF = ir.U32.range[1]
_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}


class _Chains:
    """The values in a loop's body that vectors can compute, each after its operands."""

    def __init__(self, block: Block) -> None:
        self.index, self.inner = block.params[0], ir.defined(block)
        self.operands: dict[Value, tuple[Value, ...]] = {self.index: ()}
        self.multiplied: set[Value] = set()
        """Those with a widening product in them."""
        for stmt in block.body:
            for op in ir.operations(Block((stmt,))):
                if _has_vector_form(op):
                    self._add(op, tuple(map(_unmasked, op.args)) if ops.is_wide_product(op) else op.args)
            if isinstance(stmt, Let):
                self._add(stmt.results[0], stmt.operands)

    def _add(self, value: Value, operands: tuple[Value, ...]) -> None:
        varying = [x for x in operands if not self.inner.isdisjoint(x.free)]
        if varying and all(x in self.operands for x in varying):
            self.operands[value] = operands
            if ops.is_wide_product(value) or not self.multiplied.isdisjoint(varying):
                self.multiplied.add(value)

    def fill(self, arrays: dict[Value, Var], first: Value, count: Value) -> Stmt:
        """C that stores each value in its array, for `count` lanes from `first` and on to the end of a vector."""
        needed = set(arrays)
        for value in reversed(self.operands):
            if value in needed:
                needed.update(self.operands[value])
        scalars = {x: f"{{{k}}}" for k, x in enumerate(dict.fromkeys((first, count, *arrays.values())))}
        names = {value: f"w{k}" for k, value in enumerate(self.operands)}

        def vector(x: Value) -> str:
            return names.get(x) or f"HAL_ALL({scalars.setdefault(x, f'{{{len(scalars)}}}')})"

        lines = [f"for (i64 at = 0; at < {scalars[count]}; at += sizeof(hal_vector) / 8) {{{{"]
        for value in filter(needed.__contains__, self.operands):
            args = [vector(x) for x in self.operands[value]] or [f"HAL_ALL({scalars[first]} + at) + HAL_LANES"]
            lines.append(f"  hal_vector {names[value]} = {_spelled(value, args)};")
        lines += [f"  *(hal_vector *)({scalars[array]} + at) = {names[value]};" for value, array in arrays.items()]
        return Verbatim([*lines, "}}"], list(scalars))


def _has_vector_form(op: Op) -> bool:
    if not all(x.type in (ir.I64, ir.U64) for x in (op, *op.args)):
        return False
    if op.name in ("shl", "shr"):
        return op.type is ir.U64 and ops.known(op.args[1]) in range(64)
    return op.name in _INFIX or op.name == "cast"


def _unmasked(factor: Value) -> Value:
    mask = ops.is_op(factor, "and")
    return mask.args[0] if mask and ops.known(mask.args[1]) == _LOW_HALF else factor


def _spelled(value: Value, args: list[str]) -> str:
    if not isinstance(value, Op) or value.name == "cast":
        return args[0]
    if ops.is_wide_product(value):
        return f"hal_mul_wide({args[0]}, {args[1]})"
    return f"{args[0]} {_INFIX[value.name]} {args[1]}"


def _in_strips(loop: Loop, lengths: dict[Var, int]) -> Stmt:
    block, start, stop = loop.block, loop.start, loop.stop
    chains = _Chains(block)
    if sum(map(ops.is_wide_product, chains.operands)) < _FEWEST:
        return loop
    index, strip = block.params[0], ops.integer(_STRIP)
    strips = ops.ceil_div(ops.sub(ops.make("max", start, stop), start), strip)
    number = Var(ir.I64, "strip", (0, strips.high))
    first = Var(ir.I64, "first", (index.low, index.high))
    end = ops.make("min", ops.add(first, strip), stop)

    # Every product's result is offered as a load. Pruning leaves those that the rest of the body reads.
    loaded = {x: Var(x.type, "wide", (x.low, x.high)) for x in chains.operands if x in chains.multiplied}
    arrays = {value: slots_for(var) for value, var in loaded.items()}
    loads = [Load(var, arrays[value], ops.sub(index, first)) for value, var in loaded.items()]
    rest = prune(simplify(block.with_body((*loads, *block.body)), dict(loaded), unroll=False))
    arrays = {value: array for value, array in arrays.items() if array in rest.free}
    lengths.update(dict.fromkeys(arrays.values(), _STRIP))
    body = (
        Let(first, ops.add(start, ops.mul(number, strip))),
        chains.fill(arrays, first, ops.sub(end, first)),
        loop.replace((first, end), blocks=[rest]),
    )
    return Loop(ops.ZERO, strips, Block(body, (ops.TRUE,), (number,)), mode=LoopMode.ITEMS)


def widen(body: Block) -> tuple[Block, dict[Var, int]]:
    """The new body, and the arrays that it needs with their lengths. Its code needs `PRELUDE`."""
    lengths: dict[Var, int] = {}

    def visit(block: Block) -> Block:
        statements = [
            _in_strips(stmt, lengths)
            if isinstance(stmt, Loop) and stmt.mode is LoopMode.LANES and not stmt.results
            else stmt.map_blocks(visit)
            for stmt in block.body
        ]
        return block.with_body(statements)

    return visit(body), lengths

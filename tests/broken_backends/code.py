"""Defects in generated code: a dialect's spelling, a group operation, or a pass over the IR."""

from dataclasses import replace

import numpy as np

import hal_core as hal
from hal_core.plugin import codegen
from hal_core.plugin.codegen import ir, ops

from .base import Executable
from .catalog import broken

SIGNED = ("int8", "int16", "int32", "int64")


def spelling(operation, types, template, prelude=""):
    """C, with another spelling of one operation."""
    changed = {f"{operation}.{name}": template for name in types}
    return replace(codegen.C, operations=codegen.C.operations | changed, prelude=codegen.C.prelude + prelude)


class Rewriting(Executable):
    """Replaces each statement by the list that `rewrite` returns."""

    def __init__(self, program, device):
        super().__init__(replace(program, body=self.block(program.body)), device)

    def block(self, block):
        inner = [stmt.map_blocks(self.block) for stmt in block.body]
        return block.with_body(new for stmt in inner for new in self.rewrite(stmt))


@broken("launch.arithmetic")
class DivisionTruncates(Executable):
    dialect = spelling("floordiv", SIGNED, "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1}")


@broken("launch.arithmetic")
class RemainderTakesTheDividendsSign(Executable):
    dialect = spelling("mod", SIGNED, "{1} == 0 || {1} == -1 ? 0 : {0} % {1}")


@broken("launch.arithmetic", "crashed")
class LeastIntegerOverMinusOneTraps(Executable):
    dialect = spelling("floordiv", SIGNED, "{1} ? {0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0)) : 0")


@broken("launch.arithmetic")
class RightShiftDropsTheSign(Executable):
    dialect = spelling("shr", ["int32"], "(u32){0} >> ({1} & 31)")


@broken("launch.arithmetic")
class UnsignedComparesAsSigned(Executable):
    dialect = spelling("lt", ["uint32"], "(i32){0} < (i32){1}")


@broken("launch.functions")
class RoundTakesHalvesAwayFromZero(Executable):
    dialect = spelling("rint", ["float32", "float64"], "__builtin_round({0})")


@broken("launch.functions")
class DoubleExpIsSinglePrecision(Executable):
    dialect = spelling("exp", ["float64"], "__builtin_expf({0})")


@broken("launch.arithmetic.exact")
class DivisionMultipliesByTheReciprocal(Executable):
    dialect = spelling("div", ["float32"], "{0} * (1.0f / {1})")


@broken("launch.functions.*fma*")
class FmaRoundsTwice(Executable):
    dialect = spelling("fma", ["float32", "float64"], "{0} * {1} + {2}")


@broken("launch.arithmetic.exact")
class SubnormalProductsAreFlushed(Executable):
    dialect = spelling("mul", ["float32"], "__builtin_fabsf({0} * {1}) < 0x1p-126f ? {0} * {1} * 0 : {0} * {1}")


@broken("launch.arguments")
class NegativeIndicesCountFromTheStart(Executable):
    dialect = spelling("wrap", ["int64"], "{0} < 0 ? -{0} - 1 : {0}")


@broken("launch.atomics.none_is_lost")
class AtomicAddIsNotAtomic(Executable):
    """Each thread's first updates are slow, as under contention, so that the race does not depend on luck."""

    dialect = spelling(
        "atomic_add",
        [*SIGNED, "uint32", "uint64"],
        "({{ {T} old = *{0}; if (updates++ < 8) usleep(2000); *{0} = old + {1}; old; }})",
        "int usleep(unsigned);\nstatic __thread i64 updates;\n",
    )


@broken("launch.atomics")
class AtomicAddReturnsTheNewValue(Executable):
    dialect = spelling("atomic_add", SIGNED, "__atomic_add_fetch({0}, {1}, __ATOMIC_RELAXED)")


@broken("launch.atomics.*float32*")
class AtomicMaxComparesFloatsAsIntegers(Executable):
    dialect = spelling(
        "atomic_max",
        ["float32"],
        "max_of_bits({0}, {1})",
        """static f32 max_of_bits(f32 *at, f32 x) {
  union { f32 f; i32 i; } old, next = {x};
  do old.f = *(volatile f32 *)at;
  while (old.i < next.i && !__sync_bool_compare_and_swap((i32 *)at, old.i, next.i));
  return old.f;
}
""",
    )


@broken("launch.atomics")
class CompareAndSwapAlwaysSwaps(Rewriting):
    def rewrite(self, stmt):
        if isinstance(stmt, ir.Atomic) and stmt.operation == "cas":
            return [ir.Atomic(*stmt.results, "exchange", stmt.pointer, stmt.offset, stmt.operands[3])]
        return [stmt]


@broken("launch.groups")
class BarrierDoesNothing(Rewriting):
    def rewrite(self, stmt):
        return [] if isinstance(stmt, ir.Barrier) else [stmt]


@broken("launch.faults")
class AssertsAreCompiledOut(Rewriting):
    def rewrite(self, stmt):
        return [] if isinstance(stmt, ir.Check) and stmt.site.error is AssertionError else [stmt]


@broken("launch.faults")
class DivisorsAreNotChecked(Rewriting):
    def rewrite(self, stmt):
        return [] if isinstance(stmt, ir.Check) and stmt.site.error is ZeroDivisionError else [stmt]


@broken("launch.collectives")
class BroadcastIgnoresItsSource(Rewriting):
    def rewrite(self, stmt):
        if isinstance(stmt, ir.Collective) and stmt.operation == "broadcast":
            return [stmt.replace((stmt.operands[0], ops.ZERO))]
        return [stmt]


def _gather(value):
    tile = hal.shared(hal.group_size(), type(value))
    hal.barrier()
    tile[hal.local_id()] = value
    hal.barrier()
    return tile


def _fold(value, first, stop, combine):
    tile = _gather(value)
    total = tile[first]
    for k in range(first + 1, stop):
        total = combine(total, tile[k])
    hal.barrier()
    return total


def sum_of_whole_waves(value):
    return _fold(value, 0, hal.group_size() // 32 * 32 or hal.group_size(), np.add)


def _add_in_11_bits(a, b):
    return hal.bitcast(hal.bitcast(a + b, np.int32) & -(1 << 13), np.float32) if type(a) is np.float32 else a + b


def sum_in_11_bits(value):
    return _fold(value, 0, hal.group_size(), _add_in_11_bits)


def scan_within_a_wave(value):
    return _fold(value, hal.local_id() // 32 * 32, hal.local_id() + 1, np.add)


def max_of_numbers(value):
    return _fold(value, 0, hal.group_size(), np.fmax)


@broken("launch.collectives")
class GroupSumDropsAPartialWave(Executable):
    functions = (("group_sum", sum_of_whole_waves),)


@broken("launch.reductions.a_long")
class GroupSumKeepsElevenBits(Executable):
    functions = (("group_sum", sum_in_11_bits),)


@broken("launch.collectives.whole_waves")
class GroupScanRestartsInEachWave(Executable):
    functions = (("group_scan", scan_within_a_wave),)


@broken("launch.collectives.nan")
class GroupMaxIgnoresNan(Executable):
    functions = (("group_max", max_of_numbers),)

"""The verifier rejects each kind of malformed IR, and the pipeline says which pass made it."""

import pytest

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, ops, statements
from hal_core.compiler.ir.ops import ONE, TRUE, ZERO
from hal_core.compiler.ir.verify import InvalidIR, verify
from hal_core.compiler.passes import pipeline
from hal_core.compiler.target import CPU

from .programs import traced

INPUTS = ARRAY, N, X = ir.Var(ir.pointer(ir.F32, "global")), ir.Var(ir.I64), ir.Var(ir.F32)
WHOLE, OTHER, INDEX, REAL, WORD = map(ir.Var, (ir.I64, ir.I64, ir.I64, ir.F32, ir.U32))
TABLE, SITE = ir.Table(ir.F32, (ops.const(ir.F32, 1),)), ir.Site("", 0, "", (), None)
LANE, REPORTED = ops.cast(N, ir.I32), ops.cast(N, ir.U64)


def loop(stop=N, yields=(TRUE, OTHER), params=(INDEX, OTHER), initial=(ZERO,)):
    return ir.Loop(ZERO, stop, Block((), yields, params), initial, [WHOLE])


def let(name, type, *args):
    return ir.Let(ir.Var(type), ir.Op(name, type, args, None))


def branch(condition=TRUE, otherwise=(ZERO,)):
    return ir.If(condition, Block((ir.Let(OTHER, N),), (OTHER,)), Block((), otherwise), [WHOLE])


STATEMENTS = {
    "an undefined operand": (ir.Let(WHOLE, N), ir.Let(WHOLE, OTHER), "not defined"),
    "a use in its own definition": (ir.Let(WHOLE, N), ir.Let(WHOLE, WHOLE), "not defined"),
    "a yield from the other side": (branch(), branch(otherwise=(OTHER,)), "not defined in a yield"),
    "a second definition": (ir.Let(WHOLE, N), ir.Let(N, ONE), "defined again"),
    "a parameter that hides a variable": (loop(), loop(params=(N, OTHER)), "defined again in a block"),
    "a let of another type": (ir.Let(REAL, X), ir.Let(REAL, N), "should be"),
    "a load of another type": (ir.Load(REAL, TABLE, N), ir.Load(WHOLE, TABLE, N), "should be"),
    "a narrow offset": (ir.Load(REAL, ARRAY, N), ir.Load(REAL, ARRAY, LANE), "should be"),
    "a load from a number": (ir.Load(REAL, ARRAY, N), ir.Load(REAL, N, N), "should be"),
    "a store of another type": (ir.Store(ARRAY, N, X), ir.Store(ARRAY, N, N), "should be"),
    "a store to constants": (ir.Store(ARRAY, N, X), ir.Store(TABLE, N, X), "should be"),
    "a short cas": (ir.Atomic(REAL, "cas", ARRAY, N, X, X), ir.Atomic(REAL, "cas", ARRAY, N, X), "should be"),
    "a check of a number": (ir.Check(TRUE, [], SITE), ir.Check(N, [], SITE), "should be"),
    "a fault's float": (ir.Check(TRUE, [REPORTED], SITE), ir.Check(TRUE, [X], SITE), "should be"),
    "a print's float": (ir.Print([REPORTED], SITE), ir.Print([X], SITE), "should be"),
    "a broadcast with no source": (
        ir.Collective(REAL, "broadcast", [X, N], SITE),
        ir.Collective(REAL, "broadcast", [X], SITE),
        "should be",
    ),
    "a shuffle of a float": (ir.Shuffle(WORD, ops.cast(N, ir.U32), LANE), ir.Shuffle(WORD, X, LANE), "should be"),
    "a reduction with no guard": (ir.Reduce(WHOLE, "max", N, TRUE), ir.Reduce(WHOLE, "max", N, N), "should be"),
    "a branch on a number": (branch(), branch(N), "should be"),
    "a side that yields nothing": (branch(), branch(otherwise=()), "should be"),
    "a loop to a float": (loop(), loop(stop=X), "should be"),
    "a loop with no first value": (loop(), loop(initial=()), "should be"),
    "a loop with no index": (loop(), loop(params=(OTHER,)), "should be"),
    "a loop that does not say whether to go on": (loop(), loop(yields=(OTHER,)), "should be"),
    "a sum of two types": (let("add", ir.I64, N, N), let("add", ir.I64, N, X), "should be"),
    "a comparison of two types": (let("lt", ir.BOOL, N, N), let("lt", ir.BOOL, N, X), "should be"),
    "a select on a number": (let("select", ir.F32, TRUE, X, X), let("select", ir.F32, N, X, X), "should be"),
    "a cast of two values": (let("cast", ir.F32, N), let("cast", ir.F32, N, N), "should be"),
}


@pytest.mark.parametrize("fault", STATEMENTS)
def test_a_malformed_statement_is_rejected_and_its_mended_form_is_not(fault):
    mended, malformed, message = STATEMENTS[fault]
    verify(Block((mended,)), INPUTS)
    with pytest.raises(InvalidIR, match=message):
        verify(Block((malformed,)), INPUTS)


@pytest.mark.parametrize("stmt", [branch(), loop()], ids=["if", "loop"])
def test_only_its_results_outlive_a_block(stmt):
    verify(Block((stmt,), (WHOLE,)), INPUTS)
    with pytest.raises(InvalidIR, match="not defined"):
        verify(Block((stmt,), (OTHER,)), INPUTS)


def test_the_error_names_the_broken_pass_and_the_kernel(monkeypatch):
    def doubling(x):
        x[0] *= 2

    def harmless(lowering):
        lowering.body = lowering.body.with_body(lowering.body.body)

    def drop_loads(lowering):
        lowering.body = lowering.body.with_body(stmt for stmt in lowering.body.body if not isinstance(stmt, ir.Load))

    monkeypatch.setenv("HAL_VERIFY_IR", "1")
    with pytest.raises(InvalidIR, match="in kernel doubling, after drop_loads"):
        pipeline.run([harmless, drop_loads, harmless], pipeline.Lowering(traced(doubling), CPU))


def test_every_statement_class_has_a_row_of_effects():
    classes = {each for each in vars(statements).values() if isinstance(each, type) and issubclass(each, ir.Stmt)}
    assert ir.EFFECTS.keys() == classes - {ir.Stmt, ir.Access}

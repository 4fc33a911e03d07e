"""Prints lowered IR as one function in a C-family dialect. No text of the user's reaches it but cleaned names."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hal_core.compiler import ir, ops, report
from hal_core.compiler.dialect import Dialect
from hal_core.compiler.ir import Block, Const, Op, Stmt, Value, Var
from hal_core.compiler.packing import fields
from hal_core.compiler.passes.simplify import substitute
from hal_core.compiler.program import Program, Site
from hal_core.compiler.spellings import TYPEDEFS, Speller, ctype

STACK_BYTES = 96 * 1024
"""A CPU keeps this much of a group's arrays on the stack, and the rest in thread-local storage."""

_STRAIGHT = frozenset({"let", "load", "store", "if"})


@dataclass(frozen=True)
class Source:
    """Generated code, and the sites that its reports refer to by number."""

    text: str
    sites: tuple[Site, ...]


def emit(
    program: Program,
    dialect: Dialect,
    signature: str,
    opening: str,
    inputs: Mapping[Var, str],
    one_thread_a_group: bool = False,
) -> Source:
    """`opening` and `signature` must provide `p`, a `hal_params`, and `report`. `inputs` spell the free variables."""
    if program.math == "exact":
        exact = {name.removeprefix("exact_"): text for name, text in dialect.operations.items() if "exact_" in name}
        dialect = replace(dialect, operations={**dialect.operations, **exact})
    emitter = _Emitter(dialect, one_thread_a_group)
    members, sources = [], dict(inputs)
    for k, var in enumerate(fields(program)):
        spare = 8 - var.type.bits // 8
        members.append(f"  {ctype(var.type)} a{k};{f' u8 pad{k}[{spare}];' if spare else ''}\n")
        sources[var] = f"p.a{k}"
    for var, text in sources.items():
        if var in program.body.free:
            emitter.define(var, text)
    for var in ir.ordered(program.body.free):
        if isinstance(var, ir.Table):
            elements = ", ".join(emitter.values(var.elements))
            emitter.line(f"static const {ctype(var.elements[0].type)} {emitter.name(var)}[] = {{{elements}}};")
    for var, length in program.arrays.items():
        if var in program.body.free:
            emitter.array(var, length)
    emitter.block(program.body)
    words = "".join(f" u64 word{k} = 0;" for k in range(emitter.fault_words or 0))
    start, end = ("", "") if emitter.fault_words is None else (f"  u32 site = 0;{words}\n", emitter.fault_handler())
    text = (
        f"{TYPEDEFS}{dialect.prelude}\n"
        "typedef struct {\n  u64 *report; u32 *flag; u64 *log; u64 kernel; i64 launch[4];\n"
        f"{''.join(members)}}} hal_params;\n\n"
        f"{''.join(emitter.speller.helpers.values())}\n"
        f"{signature} {{\n  {opening}\n{start}  {{\n{''.join(emitter.lines)}  }}\n{end}}}\n"
    )
    return Source(text, tuple(emitter.sites))


def _may_square(block: Block) -> bool:
    """Whether a loop multiplies two integers that both change in it."""
    inner = ir.defined(block)
    products = (op for op in ir.operations(block) if op.name == "mul" and op.type.integral)
    return any(all(not inner.isdisjoint(arg.free) for arg in op.args) for op in products)


class _Emitter:
    def __init__(self, dialect: Dialect, one_thread_a_group: bool) -> None:
        self.dialect = dialect
        self.one_thread_a_group = one_thread_a_group
        self.speller = Speller(dialect)
        self.lines: list[str] = []
        self.depth = 2
        self.count = self.stack = 0
        self.visible: dict[Value, str] = {}
        self.hidden: list[tuple[Value, str | None]] = []
        self.sites: dict[Site, int] = {}
        self.fault_words: int | None = None

    def line(self, text: str) -> None:
        self.lines.append(f"{'  ' * min(self.depth, 16)}{text}\n")

    @contextlib.contextmanager
    def scope(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self.depth += 1
        mark = len(self.hidden)
        yield
        while len(self.hidden) > mark:
            value, outer = self.hidden.pop()
            del self.visible[value]
            if outer:
                self.visible[value] = outer
        self.depth -= 1
        self.line("}")

    def name(self, value: Value) -> str:
        self.count += 1
        hint = re.sub("[^A-Za-z0-9]+", "_", value.name).strip("_")[:24] if isinstance(value, Var) else ""
        self.hidden.append((value, self.visible.get(value)))
        self.visible[value] = name = f"v{self.count}{'_' * bool(hint)}{hint}"
        return name

    def define(self, value: Value, text: str) -> str:
        name = self.name(value)
        self.line(f"{ctype(value.type)} {name} = {text};")
        return name

    def array(self, var: Var, length: int) -> None:
        assert var.type.element
        element, size, name = ctype(var.type.element), length * var.type.element.bits // 8, self.name(var)
        if not self.one_thread_a_group:
            storage = self.dialect.shared if var.type.space == "shared" else ""
            self.line(f"{storage} {element} {name}[{length}] __attribute__((aligned(16)));".strip())
        elif self.stack + size <= STACK_BYTES:
            self.stack += size
            self.line(f"{element} {name}[{length}] __attribute__((aligned(64)));")
        else:  # Finding thread-local storage is a call, which gcc would repeat at every access if it saw the origin.
            self.line(f"static __thread {element} {name}_kept[{length}] __attribute__((aligned(64)));")
            self.line(f'{element} *{name} = {name}_kept; __asm__("" : "+r"({name}));')

    def value(self, value: Value) -> str:
        """A name or literal for the value. Whatever is not yet in scope is computed first."""
        if isinstance(value, Const):
            return self.speller.constant(value)
        pending = [value]
        while value not in self.visible:
            op = pending[-1]
            assert isinstance(op, Op), f"{op} is used where it is not defined"
            missing = [arg for arg in op.args if arg not in self.visible and not isinstance(arg, Const)]
            pending += reversed(missing)
            if not missing and pending.pop() not in self.visible:
                self.define(op, self.speller.operation(op, self.values(op.args)))
        return self.visible[value]

    def values(self, values: Sequence[Value]) -> list[str]:
        return [self.value(value) for value in values]

    def block(self, block: Block) -> None:
        for stmt in block.body:
            getattr(self, f"_{stmt.op}")(stmt)

    def _assign(self, targets: Sequence[str], values: Sequence[Value]) -> None:
        """Set all the targets at once, though some of the values may be among them."""
        moves = [(target, x) for target, x in zip(targets, values, strict=True) if not ops.is_undefined(x)]
        texts = [self.value(x) for _, x in moves]
        texts = [self.define(Var(x.type), t) if t in targets else t for t, (_, x) in zip(texts, moves, strict=True)]
        for (target, _), text in zip(moves, texts, strict=True):
            self.line(f"{target} = {text};")

    def _let(self, stmt: Stmt) -> None:
        self.define(stmt.results[0], self.value(stmt.operands[0]))

    def _load(self, stmt: Stmt) -> None:
        (result,), (pointer, offset) = stmt.results, self.values(stmt.operands)
        self.define(result, f"{f'({ctype(result.type)})' * (result.type.kind == 'p')}{pointer}[{offset}]")

    def _store(self, stmt: Stmt) -> None:
        pointer, offset, value = self.values(stmt.operands)
        self.line(f"{pointer}[{offset}] = {'(u64)' * (stmt.operands[2].type.kind == 'p')}{value};")

    def _atomic(self, stmt: Stmt) -> None:
        pointer, offset, *args = self.values(stmt.operands)
        contended = not self.one_thread_a_group or stmt.operands[0].type.space == "global"
        (result,) = stmt.results
        self.define(result, self.speller.atomic(stmt.detail, result.type, f"({pointer} + {offset})", args, contended))

    def _shuffle(self, stmt: Stmt) -> None:
        self.define(stmt.results[0], self.speller.apply("shuffle", ir.U32, self.values(stmt.operands)))

    def _verbatim(self, stmt: Stmt) -> None:
        """`detail` holds lines that a pass has spelled itself, with `{0}`, `{1}`, ... for the operands."""
        operands = self.values(stmt.operands)
        for line in stmt.detail:
            self.line(line.format(*operands))

    def _barrier(self, stmt: Stmt) -> None:
        self.line(self.dialect.barrier)

    def _if(self, stmt: Stmt) -> None:
        condition = self.value(stmt.operands[0])
        targets = [self.define(result, "0") for result in stmt.results]
        for head, block in zip((f"if ({condition})", "else"), stmt.blocks, strict=True):
            if head != "else" or block.body or block.yields:
                with self.scope(head):
                    self.block(block)
                    self._assign(targets, block.yields)

    def _loop(self, stmt: Stmt) -> None:
        (block,) = stmt.blocks
        start, stop, *firsts = self.values(stmt.operands)
        targets = list(map(self.define, stmt.results, firsts))
        counter = self.name(Var(block.params[0].type, block.params[0].name))
        if stmt.detail == "lanes" and all(inner.contains <= _STRAIGHT for inner in block.body):
            self.line(self.dialect.simd)
        test = "" if stmt.operands[1] is ops.FOREVER else f"{counter} < {stop}"
        with self.scope(f"for ({ctype(block.params[0].type)} {counter} = {start}; {test}; ++{counter})"):
            for param, text in zip(block.params, (counter, *targets), strict=True):
                self.define(param, text)
            if self.one_thread_a_group and stmt.detail not in ("lanes", "rows", "groups") and _may_square(block):
                self.line('__asm__("");')  # gcc 12 would vectorise `v *= v` as if it were a product of other factors.
            self._turn(block, targets)

    def _turn(self, block: Block, targets: Sequence[str]) -> None:
        """A loop's body. One that ends by branching on whether to go on is given back its early `break`."""
        again, *nexts = block.yields
        last = block.body[-1] if block.body else Stmt("")
        if last.op == "if" and set(ops.conjuncts(last.operands[0])) <= set(ops.conjuncts(again)):
            self.block(Block(block.body[:-1]))
            (condition,), (going, leaving) = last.operands, last.blocks
            with self.scope(f"if (!{self.value(condition)})"):
                self.block(leaving)
                known: dict[Value, Value] = {
                    **dict(zip(last.results, leaving.yields, strict=True)),
                    condition: ops.FALSE,
                }
                self._assign(targets, [substitute(x, known) for x in nexts])
                self.line("break;")
            known = {
                **dict(zip(last.results, going.yields, strict=True)),
                **dict.fromkeys(ops.conjuncts(condition), ops.TRUE),
            }
            return self._turn(Block(going.body, tuple(substitute(x, known) for x in block.yields)), targets)
        self.block(block)
        text = self.value(again)
        self._assign(targets, nexts)
        if again is not ops.TRUE:
            self.line(f"if (!{text}) break;")

    def _site(self, stmt: Stmt) -> int:
        return self.sites.setdefault(stmt.detail, len(self.sites))

    def _check(self, stmt: Stmt) -> None:
        condition, *words = stmt.operands
        self.fault_words = max(self.fault_words or 0, len(words))
        with self.scope(f"if (!{self.speller.apply('likely', ir.BOOL, [self.value(condition)])})"):
            settings = "".join(f" word{k} = {text};" for k, text in enumerate(self.values(words)))
            self.line(f"site = {self._site(stmt)};{settings} goto fault;")

    def _poll(self, stmt: Stmt) -> None:
        self.line(f"if (((volatile u64 *)report)[{report.LATEST}] == p.kernel) {{ {self.dialect.abort} }}")

    def _print(self, stmt: Stmt) -> None:
        record = ["p.kernel", str(self._site(stmt)), *self.values(stmt.operands)]
        with self.scope(""):
            reserve = self.speller.atomic("add", ir.U64, f"(report + {report.CURSOR})", [f"{len(record)}ULL"])
            self.line(f"u64 at = {reserve};")
            stores = "".join(f" p.log[at + {k}] = {word};" for k, word in enumerate(record))
            self.line(f"if (at + {len(record)} <= {report.LOG_WORDS}) {{{stores} }}")
            self.line(f"else if (at < {report.LOG_WORDS}) p.log[at] = {report.LOG_END}ULL;")
            self.line("if (p.flag) *(volatile u32 *)p.flag = 1;")

    def fault_handler(self) -> str:
        claim = self.speller.atomic("cas", ir.U64, f"(report + {report.FAULTED})", ["0ULL", "1ULL"])
        words = "".join(f" report[{report.WORDS + k}] = word{k};" for k in range(self.fault_words or 0))
        return (
            "  return;\nfault:\n"
            f"  if ({claim} == 0) {{ report[{report.KERNEL}] = p.kernel; report[{report.SITE}] = site;{words} }}\n"
            f"  ((volatile u64 *)report)[{report.LATEST}] = p.kernel;\n"
            "  if (p.flag) *(volatile u32 *)p.flag = 1;\n"
            f"  {self.dialect.abort}\n"
        )

"""Renders lowered IR as one function in a C-family dialect. Of the user's text, only sanitised names reach it."""

from __future__ import annotations

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hal_core.compiler import ir, report
from hal_core.compiler.ir import Block, Const, Id, Op, Site, Value, Var, ops
from hal_core.compiler.passes.simplify import substitute
from hal_core.compiler.program import Program
from hal_core.compiler.render.dialect import Dialect
from hal_core.compiler.render.expressions import TYPEDEFS, Expressions, ctype


@dataclass(frozen=True)
class Source:
    """Generated code, and the sites that its reports refer to by number."""

    text: str
    sites: tuple[Site, ...]


class Renderer(ABC):
    """The base of the C-family renderers. A statement of class `Name` is printed by the method `_name`."""

    def __init__(self, program: Program, dialect: Dialect) -> None:
        if program.math == "exact":
            exact = {name.removeprefix("exact_"): text for name, text in dialect.operations.items() if "exact_" in name}
            dialect = replace(dialect, operations={**dialect.operations, **exact})
        self.program, self.dialect = program, dialect
        self.expressions = Expressions(dialect)
        self.lines: list[str] = []
        self.depth = 2
        self.count = 0
        self.visible: dict[Value, str] = {}
        self.hidden: list[tuple[Value, str | None]] = []
        self.sites: dict[Site, int] = {}
        self.fault_words: int | None = None

    @abstractmethod
    def id(self, var: Id) -> str:
        """The expression for one of the target's ids."""

    @abstractmethod
    def array(self, var: Var, element: str, length: int) -> None:
        """Declare a shared or private array."""

    def contended(self, atomic: ir.Atomic) -> bool:
        """Whether another thread can reach the element."""
        return True

    def before_loop(self, loop: ir.Loop) -> None:
        return

    def within_loop(self, loop: ir.Loop) -> None:
        return

    def source(self, signature: str, opening: str) -> Source:
        """The whole text. Between them, `signature` and `opening` must provide `p`, a `hal_params`, and `report`."""
        self._declare_inputs()
        self.block(self.program.body)
        members = "".join(
            f"  {ctype(var.type)} a{k};{f' u8 pad{k}[{8 - var.type.bits // 8}];' * (var.type.bits < 64)}\n"
            for k, var in enumerate(self.program.fields)
        )
        words = "".join(f" u64 word{k} = 0;" for k in range(self.fault_words or 0))
        start, end = ("", "") if self.fault_words is None else (f"  u32 site = 0;{words}\n", self._fault_handler())
        text = (
            f"{TYPEDEFS}{self.dialect.prelude}\n"
            "typedef struct {\n  u64 *report; u32 *flag; u64 *log; u64 kernel; i64 launch[4];\n"
            f"{members}}} hal_params;\n\n"
            f"{''.join(self.expressions.helpers.values())}\n"
            f"{signature} {{\n  {opening}\n{start}  {{\n{''.join(self.lines)}  }}\n{end}}}\n"
        )
        return Source(text, tuple(self.sites))

    def _declare_inputs(self) -> None:
        free, fields = self.program.body.free, self.program.fields
        for var in ir.ordered(free.difference(fields)):
            if isinstance(var, Id):
                self.define(var, self.id(var))
        for k, var in enumerate(fields):
            if var in free:
                self.define(var, f"p.a{k}")
        for var in ir.ordered(free):
            if isinstance(var, ir.Table):
                elements = ", ".join(self.values(var.elements))
                self.line(f"static const {ctype(var.elements[0].type)} {self.name(var)}[] = {{{elements}}};")
        for var, length in self.program.arrays.items():
            if var in free and var.type.element:
                self.array(var, ctype(var.type.element), length)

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

    def value(self, value: Value) -> str:
        """A name or literal for the value. Whatever is not yet in scope is computed first."""
        if isinstance(value, Const):
            return self.expressions.constant(value)
        pending = [value]
        while value not in self.visible:
            op = pending[-1]
            assert isinstance(op, Op), f"{op} is used where it is not defined"
            missing = [arg for arg in op.args if arg not in self.visible and not isinstance(arg, Const)]
            pending += reversed(missing)
            if not missing and pending.pop() not in self.visible:
                self.define(op, self.expressions.operation(op, self.values(op.args)))
        return self.visible[value]

    def values(self, values: Sequence[Value]) -> list[str]:
        return [self.value(value) for value in values]

    def block(self, block: Block) -> None:
        for stmt in block.body:
            getattr(self, f"_{type(stmt).__name__.lower()}")(stmt)

    def _assign(self, targets: Sequence[str], values: Sequence[Value]) -> None:
        """Set all the targets at once, though some of the values may be among them."""
        moves = [(target, x) for target, x in zip(targets, values, strict=True) if not ops.is_undefined(x)]
        texts = [self.value(x) for _, x in moves]
        texts = [self.define(Var(x.type), t) if t in targets else t for t, (_, x) in zip(texts, moves, strict=True)]
        for (target, _), text in zip(moves, texts, strict=True):
            self.line(f"{target} = {text};")

    def _let(self, stmt: ir.Let) -> None:
        self.define(stmt.results[0], self.value(stmt.operands[0]))

    def _load(self, stmt: ir.Load) -> None:
        (result,), (pointer, offset) = stmt.results, self.values(stmt.operands)
        self.define(result, f"{f'({ctype(result.type)})' * (result.type.kind == 'p')}{pointer}[{offset}]")

    def _store(self, stmt: ir.Store) -> None:
        pointer, offset, value = self.values(stmt.operands)
        self.line(f"{pointer}[{offset}] = {'(u64)' * (stmt.operands[2].type.kind == 'p')}{value};")

    def _atomic(self, stmt: ir.Atomic) -> None:
        pointer, offset, *args = self.values(stmt.operands)
        (result,), at = stmt.results, f"({pointer} + {offset})"
        self.define(result, self.expressions.atomic(stmt.operation, result.type, at, args, self.contended(stmt)))

    def _shuffle(self, stmt: ir.Shuffle) -> None:
        self.define(stmt.results[0], self.expressions.apply("shuffle", ir.U32, self.values(stmt.operands)))

    def _verbatim(self, stmt: ir.Verbatim) -> None:
        operands = self.values(stmt.operands)
        for line in stmt.lines:
            self.line(line.format(*operands))

    def _barrier(self, stmt: ir.Barrier) -> None:
        self.line(self.dialect.barrier)

    def _if(self, stmt: ir.If) -> None:
        condition = self.value(stmt.operands[0])
        targets = [self.define(result, "0") for result in stmt.results]
        for head, block in zip((f"if ({condition})", "else"), stmt.blocks, strict=True):
            if head != "else" or block.body or block.yields:
                with self.scope(head):
                    self.block(block)
                    self._assign(targets, block.yields)

    def _loop(self, stmt: ir.Loop) -> None:
        block = stmt.block
        start, stop, *firsts = self.values(stmt.operands)
        targets = list(map(self.define, stmt.results, firsts))
        counter = self.name(Var(block.params[0].type, block.params[0].name))
        self.before_loop(stmt)
        test = "" if stmt.stop is ops.FOREVER else f"{counter} < {stop}"
        with self.scope(f"for ({ctype(block.params[0].type)} {counter} = {start}; {test}; ++{counter})"):
            for param, text in zip(block.params, (counter, *targets), strict=True):
                self.define(param, text)
            self.within_loop(stmt)
            self._iteration(block, targets)

    def _iteration(self, block: Block, targets: Sequence[str]) -> None:
        """A loop's body. One that ends by branching on whether to go on is given back its early `break`."""
        again, *nexts = block.yields
        last = block.body[-1] if block.body else None
        if isinstance(last, ir.If) and set(ops.conjuncts(last.condition)) <= set(ops.conjuncts(again)):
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
            return self._iteration(Block(going.body, tuple(substitute(x, known) for x in block.yields)), targets)
        self.block(block)
        text = self.value(again)
        self._assign(targets, nexts)
        if again is not ops.TRUE:
            self.line(f"if (!{text}) break;")

    def _site(self, stmt: ir.Check | ir.Print) -> int:
        return self.sites.setdefault(stmt.site, len(self.sites))

    def _check(self, stmt: ir.Check) -> None:
        condition, *words = stmt.operands
        self.fault_words = max(self.fault_words or 0, len(words))
        with self.scope(f"if (!{self.expressions.apply('likely', ir.BOOL, [self.value(condition)])})"):
            settings = "".join(f" word{k} = {text};" for k, text in enumerate(self.values(words)))
            self.line(f"site = {self._site(stmt)};{settings} goto fault;")

    def _poll(self, stmt: ir.Poll) -> None:
        self.line(f"if (((volatile u64 *)report)[{report.LATEST}] == p.kernel) {{ {self.dialect.abort} }}")

    def _print(self, stmt: ir.Print) -> None:
        record = ["p.kernel", str(self._site(stmt)), *self.values(stmt.operands)]
        with self.scope(""):
            reserve = self.expressions.atomic("add", ir.U64, f"(report + {report.CURSOR})", [f"{len(record)}ULL"])
            self.line(f"u64 at = {reserve};")
            stores = "".join(f" p.log[at + {k}] = {word};" for k, word in enumerate(record))
            self.line(f"if (at + {len(record)} <= {report.LOG_WORDS}) {{{stores} }}")
            self.line(f"else if (at < {report.LOG_WORDS}) p.log[at] = {report.LOG_END}ULL;")
            self.line("if (p.flag) *(volatile u32 *)p.flag = 1;")

    def _fault_handler(self) -> str:
        claim = self.expressions.atomic("cas", ir.U64, f"(report + {report.FAULTED})", ["0ULL", "1ULL"])
        words = "".join(f" report[{report.WORDS + k}] = word{k};" for k in range(self.fault_words or 0))
        return (
            "  return;\nfault:\n"
            f"  if ({claim} == 0) {{ report[{report.KERNEL}] = p.kernel; report[{report.SITE}] = site;{words} }}\n"
            f"  ((volatile u64 *)report)[{report.LATEST}] = p.kernel;\n"
            "  if (p.flag) *(volatile u32 *)p.flag = 1;\n"
            f"  {self.dialect.abort}\n"
        )

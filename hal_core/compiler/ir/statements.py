"""The statements of the IR, the table of their effects, and walks over them.

Statements are immutable. Each keeps its parts in `operands`, `results` and `blocks`, for passes that treat all alike,
and names them in properties. They are plain classes because sixteen dataclasses would slow a process's first launch.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from hal_core.caching import cached_property
from hal_core.compiler.ir.sites import Site
from hal_core.compiler.ir.values import Op, Value, Var, free_of

AtomicOperation: TypeAlias = Literal["add", "sub", "min", "max", "and", "or", "xor", "exchange", "cas"]
CollectiveOperation: TypeAlias = Literal["sum", "min", "max", "scan", "broadcast"]


class Effect(enum.Enum):
    """What a statement may do besides defining its results."""

    READS = "reads memory"
    WRITES = "writes memory"
    ATOMIC = "races with other items, by design"
    FAULTS = "ends the item with an error"
    POLLS = "ends the item if another has faulted"
    PRINTS = "adds to the kernel's output"
    SYNCHRONIZES = "waits for the whole group"
    SHUFFLES = "needs the whole wave"
    COMBINES = "needs the whole group's values"
    FOR_EACH_ITEM = "stands for a loop over the group"
    LOOPS = "repeats"


class LoopMode(enum.Enum):
    """What the passes know of a loop."""

    PLAIN = "the user's own"
    COLD = "seldom run, so not worth optimising"
    LOCKSTEP = "run by the whole group in step"
    LANES = "over items that are independent, to be vectorised"
    ITEMS = "over items, with no promise to the vectoriser"
    GROUPS = "over groups"


@dataclass(frozen=True, eq=False)
class Block:
    """Statements, the values that they yield to the statement around them, and the variables that it gives them."""

    body: tuple[Stmt, ...] = ()
    yields: tuple[Value, ...] = ()
    params: tuple[Var, ...] = ()

    @cached_property
    def free(self) -> frozenset[Var]:
        """The variables that it takes from outside."""
        needed = set(free_of(self.yields))
        for stmt in reversed(self.body):
            needed.difference_update(stmt.results)
            needed.update(stmt.free)
        return frozenset(needed.difference(self.params))

    @cached_property
    def effects(self) -> frozenset[Effect]:
        return frozenset().union(*[stmt.effects for stmt in self.body])

    def with_body(self, body: Iterable[Stmt]) -> Block:
        return Block(tuple(body), self.yields, self.params)

    def __str__(self) -> str:
        lines = [f"({_list(self.params)}) {{" if self.params else "{"]
        lines += [f"  {line}" for stmt in self.body for line in str(stmt).splitlines()]
        return "\n".join([*lines, *([f"  yield {_list(self.yields)}"] if self.yields else []), "}"])


class Stmt:
    """What all statements have."""

    operands: tuple[Value, ...] = ()
    results: tuple[Var, ...] = ()
    blocks: tuple[Block, ...] = ()

    @cached_property
    def free(self) -> frozenset[Var]:
        """The variables that it takes from outside."""
        return free_of(self.operands).union(*[block.free for block in self.blocks])

    @cached_property
    def effects(self) -> frozenset[Effect]:
        """Its own, and those of every statement in it."""
        return EFFECTS[type(self)].union(*[block.effects for block in self.blocks])

    def replace(
        self,
        operands: Iterable[Value] | None = None,
        results: Iterable[Var] | None = None,
        blocks: Iterable[Block] | None = None,
    ) -> Self:
        """A copy with other parts."""
        copy = object.__new__(type(self))
        copy.__dict__ = {name: part for name, part in vars(self).items() if name not in ("free", "effects")}
        copy.operands = self.operands if operands is None else tuple(operands)
        copy.results = self.results if results is None else tuple(results)
        copy.blocks = self.blocks if blocks is None else tuple(blocks)
        return copy

    def map_blocks(self, change: Callable[[Block], Block]) -> Self:
        return self.replace(blocks=map(change, self.blocks)) if self.blocks else self

    def _label(self) -> str:
        return ""

    def __str__(self) -> str:
        head = f"{_list(self.results)} = " if self.results else ""
        name = type(self).__name__.lower() + (f"[{label}]" if (label := self._label()) else "")
        return " ".join([f"{head}{name} {_list(self.operands)}", *map(str, self.blocks)])


class Let(Stmt):
    """Computes a costly value here, and names it."""

    def __init__(self, result: Var, value: Value) -> None:
        self.results, self.operands = (result,), (value,)


class Access(Stmt):
    """A statement on the element at `offset`, which counts elements from `pointer`."""

    @property
    def pointer(self) -> Value:
        return self.operands[0]

    @property
    def offset(self) -> Value:
        return self.operands[1]

    def at(self, pointer: Value, offset: Value) -> Self:
        """The same access to another element."""
        return self.replace((pointer, offset, *self.operands[2:]))


class Load(Access):
    """Reads an element."""

    def __init__(self, result: Var, pointer: Value, offset: Value) -> None:
        self.results, self.operands = (result,), (pointer, offset)


class Store(Access):
    """Writes an element."""

    def __init__(self, pointer: Value, offset: Value, value: Value) -> None:
        self.operands = (pointer, offset, value)


class Atomic(Access):
    """Updates an element in one step, and gives its old value. "cas" takes the expected value and the new one."""

    def __init__(self, result: Var, operation: AtomicOperation, pointer: Value, offset: Value, *values: Value) -> None:
        self.results, self.operation, self.operands = (result,), operation, (pointer, offset, *values)

    def _label(self) -> str:
        return self.operation


class Check(Stmt):
    """Faults at `site` unless the condition holds. `words` are the uint64 values that the message reports."""

    def __init__(self, condition: Value, words: Sequence[Value], site: Site) -> None:
        self.operands, self.site = (condition, *words), site

    @property
    def condition(self) -> Value:
        return self.operands[0]

    @property
    def words(self) -> tuple[Value, ...]:
        return self.operands[1:]


class Print(Stmt):
    """Logs the uint64 values that the message of `site` reports."""

    def __init__(self, words: Sequence[Value], site: Site) -> None:
        self.operands, self.site = tuple(words), site


class Barrier(Stmt):
    """Waits for all items of the group, which then see each other's writes."""

    def __init__(self, site: Site) -> None:
        self.site = site


class Collective(Stmt):
    """A group operation, which is a barrier too. "broadcast" takes the value and the source item."""

    def __init__(self, result: Var, operation: CollectiveOperation, operands: Sequence[Value], site: Site) -> None:
        self.results, self.operation, self.operands, self.site = (result,), operation, tuple(operands), site

    def _label(self) -> str:
        return self.operation


_NOTHING = Block()


class If(Stmt):
    """Runs one of two blocks, which yields the results. If `some_take_it`, an item of the group takes the first."""

    def __init__(
        self,
        condition: Value,
        then: Block,
        otherwise: Block = _NOTHING,
        results: Sequence[Var] = (),
        some_take_it: bool = False,
    ) -> None:
        self.operands, self.blocks, self.results = (condition,), (then, otherwise), tuple(results)
        self.some_take_it = some_take_it

    @property
    def condition(self) -> Value:
        return self.operands[0]


class Loop(Stmt):
    """Counts from `start` to `stop` in steps of 1, and carries values from each iteration to the next.

    Its block takes the index and the carried values. It yields whether to go on, and their next values. The results
    are their last.
    """

    def __init__(
        self,
        start: Value,
        stop: Value,
        block: Block,
        initial: Sequence[Value] = (),
        results: Sequence[Var] = (),
        mode: LoopMode = LoopMode.PLAIN,
    ) -> None:
        self.operands, self.blocks, self.results, self.mode = (start, stop, *initial), (block,), tuple(results), mode

    @property
    def start(self) -> Value:
        return self.operands[0]

    @property
    def stop(self) -> Value:
        return self.operands[1]

    @property
    def initial(self) -> tuple[Value, ...]:
        return self.operands[2:]

    @property
    def block(self) -> Block:
        return self.blocks[0]

    @property
    def index(self) -> Var:
        return self.blocks[0].params[0]

    @property
    def again(self) -> Value:
        """Whether to go on after an iteration."""
        return self.blocks[0].yields[0]

    @property
    def control(self) -> tuple[Value, ...]:
        """The values that decide how often it runs."""
        return (*self.operands[:2], self.again)

    def in_mode(self, mode: LoopMode) -> Loop:
        copy = self.replace()
        copy.mode = mode
        return copy

    def _label(self) -> str:
        return "" if self.mode is LoopMode.PLAIN else self.mode.name.lower()


class Poll(Stmt):
    """Ends this item if any item of the launch has faulted."""


class Shuffle(Stmt):
    """Gives the uint32 `value` of another `lane` of the wave."""

    def __init__(self, result: Var, value: Value, lane: Value) -> None:
        self.results, self.operands = (result,), (value, lane)


class Reduce(Stmt):
    """On a CPU: combines a value over the items of the group for which `guard` holds."""

    def __init__(self, result: Var, operation: Literal["max", "or"], value: Value, guard: Value) -> None:
        self.results, self.operation, self.operands = (result,), operation, (value, guard)

    def _label(self) -> str:
        return self.operation


class Region(Stmt):
    """On a CPU: runs a block for each item for which `guard` holds. Its variables live on for later regions."""

    def __init__(self, guard: Value, block: Block) -> None:
        self.operands, self.blocks = (guard,), (block,)


class Assign(Stmt):
    """In a `Region`: sets variables that have a value for each item, all at once."""

    def __init__(self, targets: Sequence[Var], values: Sequence[Value]) -> None:
        self.targets, self.operands = tuple(targets), tuple(values)


class Verbatim(Stmt):
    """Lines of C that fill arrays with gcc's vectors, with `{0}`, `{1}` and so on for the operands."""

    def __init__(self, lines: Sequence[str], operands: Sequence[Value]) -> None:
        self.lines, self.operands = tuple(lines), tuple(operands)


EFFECTS: dict[type[Stmt], frozenset[Effect]] = {
    Let: frozenset(),
    If: frozenset(),
    Loop: frozenset({Effect.LOOPS}),
    Load: frozenset({Effect.READS}),
    Store: frozenset({Effect.WRITES}),
    Atomic: frozenset({Effect.READS, Effect.WRITES, Effect.ATOMIC}),
    Check: frozenset({Effect.FAULTS}),
    Poll: frozenset({Effect.POLLS}),
    Print: frozenset({Effect.PRINTS}),
    Barrier: frozenset({Effect.SYNCHRONIZES}),
    Collective: frozenset({Effect.SYNCHRONIZES}),
    Shuffle: frozenset({Effect.SHUFFLES}),
    Reduce: frozenset({Effect.COMBINES}),
    Region: frozenset({Effect.FOR_EACH_ITEM}),
    Assign: frozenset({Effect.FOR_EACH_ITEM}),
    Verbatim: frozenset({Effect.WRITES, Effect.LOOPS}),
}
"""Each kind of statement's own effects. Passes ask for these, so a new kind needs only its row."""


def _list(values: Iterable[Value]) -> str:
    return ", ".join(map(repr, values))


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for stmt in body:
        yield stmt
        for block in stmt.blocks:
            yield from walk(block.body)


def defined(block: Block) -> set[Var]:
    """Every variable that a block defines, at any depth."""
    variables = set(block.params)
    for stmt in walk(block.body):
        variables.update(stmt.results, *[inner.params for inner in stmt.blocks])
    return variables


def operations(block: Block) -> Iterator[Op]:
    """Each operation that a block uses, once, after its own operands."""
    seen: set[Value] = set()

    def visit(values: Iterable[Value]) -> Iterator[Op]:
        for value in values:
            if isinstance(value, Op) and value not in seen:
                seen.add(value)
                yield from visit(value.args)
                yield value

    for stmt in walk(block.body):
        yield from visit(stmt.operands)
        for inner in stmt.blocks:
            yield from visit(inner.yields)
    yield from visit(block.yields)
